"""Three balls bouncing in a box, seen as 30 by 30 grey images (section 4.3)."""

from itertools import combinations

import numpy as np

from refh.arrays import Array, Floats, namespace
from refh.recording import Recording

BIN_S = 0.05
"""The paper's frames have no duration. This one plays at a natural speed."""

BALLS, RADIUS, BOX, PIXELS = 3, 1.2, 10.0, 30
SPEED = 0.5
"""The norm of all six velocity components together, per frame."""

SUBSTEPS = 2
_PAIRS = list(combinations(range(BALLS), 2))


def simulate(trials: int, frames: int, rng: np.random.Generator) -> Recording:
    """Images without behaviour: the task is to predict the next one."""
    images = np.concatenate([render(trial) for trial in move(trials, frames, rng)])
    trial = np.repeat(np.arange(trials), frames)
    return Recording(images, BIN_S, trial=trial, image_shape=(PIXELS, PIXELS))


def move(trials: int, frames: int, rng: np.random.Generator) -> Floats:
    """The centres of the balls, as (trials, frames, ball, xy)."""
    position = _place(trials, rng)
    velocity: Floats = rng.normal(size=position.shape)
    velocity *= SPEED / np.linalg.norm(velocity, axis=(1, 2), keepdims=True)
    centres = np.empty((trials, frames, BALLS, 2), dtype=np.float32)
    for t in range(frames):
        centres[:, t] = position
        for _ in range(SUBSTEPS):
            position = position + velocity / SUBSTEPS
            velocity = bounce(position, velocity)
    return centres


def bounce(position: Floats, velocity: Floats) -> Floats:
    """The (trials, ball, xy) velocities after elastic collisions with the walls and each other."""
    velocity = np.where(position < RADIUS, np.abs(velocity), velocity)
    velocity = np.where(position > BOX - RADIUS, -np.abs(velocity), velocity)
    for i, j in _PAIRS:
        gap = position[:, i] - position[:, j]
        distance = np.linalg.norm(gap, axis=1, keepdims=True)
        normal = gap / distance
        closing = ((velocity[:, i] - velocity[:, j]) * normal).sum(1, keepdims=True)
        # Balls that overlap but already move apart are left alone, or they would stick.
        exchange = np.where((distance < 2 * RADIUS) & (closing < 0), closing, 0) * normal
        velocity[:, i] -= exchange
        velocity[:, j] += exchange
    return velocity


def render(centres: Array) -> Array:
    """(frames, ball, xy) centres as (frames, 900) pixels, on NumPy or torch."""
    xp = namespace(centres)
    grid = (xp.arange(PIXELS, dtype=centres.dtype, device=centres.device) + 0.5) * (BOX / PIXELS)
    squares = ((centres[..., None] - grid) / RADIUS) ** 2
    reach = squares[:, :, 1, :, None] + squares[:, :, 0, None, :]
    # Past 2.5 a ball adds under 1e-16, and denormal pixels would slow every later product.
    brightness = xp.exp(-((reach.clip(None, 2.5) ** 2) ** 2)) * (reach < 2.5)
    return brightness.sum(1).clip(None, 1).reshape(len(centres), -1)


def _place(trials: int, rng: np.random.Generator) -> Floats:
    position = np.empty((trials, BALLS, 2))
    overlapping = np.ones(trials, dtype=bool)
    while overlapping.any():
        position[overlapping] = rng.uniform(RADIUS, BOX - RADIUS, (overlapping.sum(), BALLS, 2))
        gaps = [np.linalg.norm(position[:, i] - position[:, j], axis=1) for i, j in _PAIRS]
        overlapping = np.min(gaps, axis=0) < 2 * RADIUS
    return position

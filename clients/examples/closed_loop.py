"""A closed loop: a simulated user steers a cursor to eight targets through the service.

The cursor's target tells what the user intends, so each frame has a label, and the decoder goes on
learning from those.

python closed_loop.py record calibration.npz
refh-fit calibration.npz --out cursor.safetensors
refh-serve cursor.safetensors &
python closed_loop.py run http://127.0.0.1:8000
"""

import sys
import time
from importlib.util import find_spec
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from refh_client import Client, Cursor, UnreachableError

Vector: TypeAlias = NDArray[np.float64]

BIN_S = 0.05
DEADLINE_S = 0.04
NEURONS = 32
TUNING_DEPTH = 0.5
SPEED = 1.5
SLOWING_DISTANCE = 0.3
TARGETS = 8
TARGET_RADIUS = 0.15
GIVE_UP_S = 5
CALIBRATION_REACHES = 120
BINS_PER_REACH = 25
SMOOTHING_S = 0.05
OUTPUTS = ["vel_x", "vel_y"]

rng = np.random.default_rng(0)


def points_on_circle(points: int) -> Vector:
    """Return (points, 2) positions that are evenly spaced on the unit circle."""
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def distance(position: Vector, target: Vector) -> float:
    """Return how far the cursor is from the target."""
    return float(np.linalg.norm(target - position))


def intended_velocity(position: Vector, target: Vector) -> Vector:
    """Return the velocity that the user wants: straight at the target, and slower near it."""
    return SPEED * (target - position) / max(distance(position, target), SLOWING_DISTANCE)


def read_counts(velocity: Vector) -> NDArray[np.int64]:
    """Simulate one bin of cosine-tuned neurons. On a rig, this is where you read the counts."""
    preferred_directions = points_on_circle(NEURONS)
    return rng.poisson(np.exp(TUNING_DEPTH * preferred_directions @ velocity))


def record(path: str) -> None:
    """Save a calibration block, in which the cursor moves by itself and the user follows it."""
    cursor = Cursor(BIN_S)
    velocities = []
    for target in rng.uniform(-1, 1, (CALIBRATION_REACHES, 2)):
        for _ in range(BINS_PER_REACH):
            velocity = intended_velocity(cursor.position, target)
            velocities.append(velocity)
            cursor.update(velocity)
    np.savez(
        path,
        counts=[read_counts(velocity) for velocity in velocities],
        bin_s=BIN_S,
        behavior=velocities,
        behavior_names=OUTPUTS,
    )


def decode(client: Client, counts: NDArray[np.int64], intended: Vector) -> Vector:
    """Return one frame's decoded velocity, or zero if the service does not answer in time."""
    label = dict(zip(OUTPUTS, intended, strict=True))
    try:
        step = client.observe("cursor", counts, include=["decoded"], behavior=label)
    except UnreachableError:
        return np.zeros(len(OUTPUTS))
    decoded = dict(zip(step.output_names, np.asarray(step.decoded), strict=True))
    return np.array([decoded[name] for name in OUTPUTS])


def run(url: str) -> None:
    """Steer the cursor from the centre to each target in real time, and print how it went."""
    cursor = Cursor(BIN_S, smoothing_s=SMOOTHING_S, max_speed=2 * SPEED, bounds=(-1.5, 1.5))
    has_websockets = find_spec("websockets") is not None
    with Client(url, binary=True, websocket=has_websockets) as client:
        client.open("cursor", bin_s=BIN_S, learn=True, fresh=True)
        client.deadline_s = DEADLINE_S
        due = time.monotonic()
        for target in points_on_circle(TARGETS):
            cursor.reset()
            bins = 0
            while distance(cursor.position, target) > TARGET_RADIUS and bins * BIN_S < GIVE_UP_S:
                due += BIN_S
                time.sleep(max(due - time.monotonic(), 0))
                intended = intended_velocity(cursor.position, target)
                cursor.update(decode(client, read_counts(intended), intended))
                bins += 1
            outcome = "missed" if distance(cursor.position, target) > TARGET_RADIUS else "hit"
            print(f"{outcome} {target.round(1)} after {bins * BIN_S:.2f} s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", path]:
            record(path)
        case ["run", url]:
            run(url)
        case _:
            sys.exit(__doc__)

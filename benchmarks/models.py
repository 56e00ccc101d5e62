"""Models for timing. The cost of a step does not depend on what a model has learned."""

import numpy as np

import refh
import training

HIDDEN = 288


def noise(channels: int, frames: int = 3000) -> refh.Recording:
    """The behaviour is not linear in the counts, so a harmonium's decoder keeps its perceptron."""
    counts = np.random.default_rng(0).poisson(2, (frames, channels))
    halves = counts.reshape(frames, 2, -1)[:, :, :8].sum(2)
    return refh.Recording(counts, 0.05, behavior=abs(halves - 16.0))


def untrained(recording: refh.Recording, kind: str = "refh", hidden: int = HIDDEN) -> refh.Model:
    return training.fit_model(
        recording, model=kind, hidden=hidden, updates=1, holdout=0, device="cpu"
    )

"""Fitting the behaviour read-out: ridge regression, from moments gathered in one pass."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, signal

from refh.arrays import Floats
from refh.models import Dynamics
from refh.readouts import Decoder
from training.data import VALIDATION, TrainingData

DECAYS_PER_50_MS = (0.0, 0.6, 0.9)
PENALTIES = np.logspace(-4, 2, 19)
"""In units of the mean variance of the features."""


def running_averages(bin_s: float) -> list[float]:
    return [decay ** (bin_s / 0.05) for decay in DECAYS_PER_50_MS]


def no_decoder(features: int) -> Decoder:
    empty = np.zeros(0, dtype=np.float32)
    return Decoder(empty.reshape(features, 0), np.zeros(features, np.float32), empty, empty, 1)


def fit_decoder(
    dynamics: Dynamics, data: TrainingData, centre: Floats, decays: Sequence[float]
) -> tuple[Decoder, float]:
    """The decoder, and its mean R² on the validation frames before it was refitted on all."""
    features, terms, outputs = len(centre), len(decays), data.labels.shape[1]
    # Outputs that are labelled in the same frames share their moments.
    sharing: dict[bytes, list[int]] = {}
    for output, column in enumerate(data.labels.T):
        sharing.setdefault(np.isfinite(column).tobytes(), []).append(output)
    ridges = [(k, _Ridge(data.labels[:, k], terms * features)) for k in sharing.values()]

    carried = np.zeros((terms, 1, features), dtype=np.float32)
    for frames, starts_trial, block in data.features(dynamics):
        if starts_trial:
            carried[:] = 0
        averages = []
        for term, decay in enumerate(decays):
            average, carried[term] = signal.lfilter(
                [1 - decay], [1, -decay], block - centre, axis=0, zi=carried[term]
            )
            averages.append(average)
        design = np.hstack(averages, dtype=np.float32)
        for _, ridge in ridges:
            ridge.add(frames, design)

    W = np.empty((terms * features, outputs))
    mean, r2 = np.empty(outputs), np.empty(outputs)
    for k, ridge in ridges:
        W[:, k], mean[k], r2[k] = ridge.solve()
    W = np.hstack([(1 - d) * part for d, part in zip(decays, np.split(W, terms), strict=True)])
    decoder = Decoder(W, centre, np.repeat(decays, outputs), mean, terms)
    return decoder.map(lambda array: array.astype(np.float32)), float(r2.mean())


class _Ridge:
    """Second moments of [features, 1, labels], kept apart for the early and the late frames."""

    def __init__(self, labels: Floats, width: int) -> None:
        self._width = width
        labelled = np.isfinite(labels[:, 0])
        self._mean = labels[labelled].mean(0, dtype=np.float64)
        self._labels = (labels - self._mean).astype(np.float32)
        late = np.cumsum(labelled) > (1 - VALIDATION) * labelled.sum()
        self._parts = labelled & ~late, labelled & late
        size = width + 1 + labels.shape[1]
        self._moments = np.zeros((2, size, size))

    def add(self, frames: slice, design: Floats) -> None:
        rows = np.hstack([design, np.ones_like(design[:, :1]), self._labels[frames]])
        for moments, part in zip(self._moments, self._parts, strict=True):
            if part[frames].any():
                chosen = rows[part[frames]].astype(np.float64)
                moments += chosen.T @ chosen

    def solve(self) -> tuple[Floats, Floats, Floats]:
        """Each output's weights, intercept and validation R², at its best penalty."""
        f = self._width
        early, late = self._moments
        mean, covariance = self._statistics(early)
        unit = np.trace(covariance[:f, :f]) / f + 1e-12
        values, vectors = linalg.eigh(covariance[:f, :f], driver="evd")
        rotated = vectors.T @ covariance[:f, f + 1 :]
        errors = []
        for penalty in PENALTIES * unit:
            W = vectors @ (rotated / (values + penalty)[:, None])
            residual = np.vstack([W, mean[f + 1 :] - mean[:f] @ W, -np.eye(W.shape[1])])
            errors.append((residual * (late @ residual)).sum(0) / late[f, f])
        best = np.argmin(errors, axis=0)
        spread = np.diag(self._statistics(late)[1])[f + 1 :]
        r2 = 1 - np.min(errors, axis=0) / np.maximum(spread, 1e-30)

        mean, covariance = self._statistics(early + late)
        W = np.empty_like(rotated)
        for choice in np.unique(best):
            ridged = covariance[:f, :f] + PENALTIES[choice] * unit * np.eye(f)
            targets = covariance[:f, f + 1 :][:, best == choice]
            W[:, best == choice] = linalg.cho_solve(linalg.cho_factor(ridged), targets)
        return W, self._mean + mean[f + 1 :] - mean[:f] @ W, r2

    def _statistics(self, moments: Floats) -> tuple[Floats, Floats]:
        frames = moments[self._width, self._width]
        mean = moments[self._width] / frames
        return mean, moments / frames - np.outer(mean, mean)

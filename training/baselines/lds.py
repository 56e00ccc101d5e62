"""Inference in a linear-Gaussian system, in float64: x_t = x_{t-1} A + noise of covariance Q.

An observation y = x C + noise of covariance R enters as its precision J = C R⁻¹ C' and its
information h = y R⁻¹ C', so nothing the size of a frame is ever inverted here.
"""

from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.models.kalman import Kalman


class System(NamedTuple):
    A: Floats
    Q: Floats
    first_mean: Floats
    first_covariance: Floats


class Filtered(NamedTuple):
    """Means are (T, B, D). Covariances are (T, B or 1, D, D), as J was."""

    means: Floats
    covariances: Floats
    prior_means: Floats
    prior_covariances: Floats
    log_evidence: float
    """log p(y), less log p(y | x = 0), which does not depend on the system."""


class Smoothed(NamedTuple):
    """Like `Filtered`. `lagged[t]` is the covariance of x_t with x_{t+1}."""

    means: Floats
    covariances: Floats
    lagged: Floats


def condition(prior: Floats, J: Floats) -> Floats:
    """(P⁻¹ + J)⁻¹, in a form that allows a singular P."""
    posterior = np.linalg.solve(np.eye(prior.shape[-1]) + prior @ J, prior)
    return (posterior + posterior.mT) / 2


def run_filter(system: System, J: Floats, h: Floats) -> Filtered:
    """J is (T, B or 1, D, D) and h is (T, B, D): B sequences of T frames."""
    A, Q, mean, covariance = system
    means, prior_means = np.empty_like(h), np.empty_like(h)
    covariances, priors = np.empty(J.shape), np.empty(J.shape)
    for t in range(len(h)):
        prior_means[t], priors[t] = mean, covariance
        covariances[t] = condition(priors[t], J[t])
        means[t] = mean + _times(h[t] - _times(prior_means[t], J[t]), covariances[t])
        mean, covariance = means[t] @ A, A.T @ covariances[t] @ A + Q
    residual = h - _times(prior_means, J)
    quadratic = (prior_means * (h + residual)).sum() + (residual * (means - prior_means)).sum()
    volume = np.linalg.slogdet(np.eye(len(A)) + priors @ J)[1].mean(1).sum() * h.shape[1]
    return Filtered(means, covariances, prior_means, priors, float(quadratic - volume) / 2)


def run_smoother(system: System, filtered: Filtered) -> Smoothed:
    """Rauch, Tung and Striebel's backward pass."""
    means, covariances = filtered.means.copy(), filtered.covariances.copy()
    priors = filtered.prior_covariances
    gains = np.linalg.solve(priors[1:], system.A.T @ covariances[:-1])
    for t in reversed(range(len(gains))):
        means[t] += _times(means[t + 1] - filtered.prior_means[t + 1], gains[t])
        covariances[t] += gains[t].mT @ (covariances[t + 1] - priors[t + 1]) @ gains[t]
    return Smoothed(means, covariances, gains.mT @ covariances[1:])


def moment(left: Floats, right: Floats, covariances: Floats) -> Floats:
    """E[left' right], averaged over frames and sequences."""
    left, right = left.reshape(-1, left.shape[-1]), right.reshape(-1, right.shape[-1])
    average: Floats = left.T @ right / len(left) + covariances.mean((0, 1))
    return average


def maximise(smoothed: Smoothed) -> System:
    """EM's M step for the dynamics."""
    means, covariances, lagged = smoothed
    cross = moment(means[:-1], means[1:], lagged)
    A = np.linalg.solve(moment(means[:-1], means[:-1], covariances[:-1]), cross)
    Q = moment(means[1:], means[1:], covariances[1:]) - A.T @ cross
    first = means[0].mean(0)
    spread = moment(means[0] - first, means[0] - first, covariances[:1])
    return System(A, (Q + Q.T) / 2, first, spread)


def steady_state(A: Floats, Q: Floats, C: Floats, d: Floats, weights: Floats) -> Kalman:
    """The filter whose gain has converged. `weights` is R⁻¹ C'."""
    J = C @ weights
    posterior = condition(Q, J)
    for _ in range(10_000):
        previous, posterior = posterior, condition(A.T @ posterior @ A + Q, J)
        if np.abs(posterior - previous).max() <= 1e-10 * np.abs(posterior).max():
            break
    return Kalman(A, C, d, weights @ posterior).map(lambda array: array.astype(np.float32))


def _times(vectors: Floats, matrices: Floats) -> Floats:
    """(..., B, D) rows times (..., B or 1, D, D) matrices."""
    if matrices.shape[-3] == 1:
        return vectors @ matrices[..., 0, :, :]
    product: Floats = np.einsum("...i,...ij->...j", vectors, matrices)
    return product

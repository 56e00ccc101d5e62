"""Penalised Poisson regression of many channels on the same uncorrelated features.

Each channel is a convex problem of its own. They are solved side by side with conjugate gradients,
so that they share the matrix products, and each has its own direction and length of step.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from training.learning.products import quick_products

_INTERCEPT_PENALTY = 1e-7
"""Next to nothing, but it keeps the intercept of a silent channel finite."""

_MAX_LOG_GAIN = 20
"""Keeps a rate finite in a frame whose features lie far outside those that were fitted."""

_MAX_LOG_CHANGE = 1.5
"""While no log rate rises by more than about 1.79, a Newton step is sure to lower the loss."""

_TINY = 1e-30


class Effort(NamedTuple):
    """A fit stops once under `tolerance` nats a spike seem left to gain, or after `iterations`."""

    tolerance: float
    iterations: int


class PoissonData(NamedTuple):
    """The data of a Poisson regression, whose rates are exposure * exp(x W)."""

    x: Tensor  # (T, 1 + P): a column of ones, and then the features
    y: Tensor  # (T, N): the counts, or zero where unobserved
    exposure: Tensor  # (T, N): the channel's mean, or zero where unobserved

    def rows(self, rows: slice) -> "PoissonData":
        """Return a range of the frames."""
        return PoissonData(x=self.x[rows], y=self.y[rows], exposure=self.exposure[rows])

    def rates(self, log_gain: Tensor) -> Tensor:
        """Return the (T, N) rates, given x W."""
        return log_gain.clamp(max=_MAX_LOG_GAIN).exp_().mul_(self.exposure)

    def loss(self, W: Tensor) -> float:
        """Return the mean negative log-likelihood of a frame, up to a constant.

        A frame's loss is the sum over its channels of rate - y (x W).
        """
        log_gain = self.x @ W
        losses = self.rates(log_gain) - self.y * log_gain
        return float(losses.sum(1).double().mean())


def minimise(
    start: Tensor, data: PoissonData, variances: Tensor, penalty: float, effort: Effort
) -> Tensor:
    """Return the (1 + P, N) weights that minimise the loss plus penalty |W|² / 2.

    Args:
        start: The weights to start from. Row 0 is the intercept, which is hardly penalised.
        data: The frames to fit.
        variances: The (1 + P,) mean squares of the columns of `data.x`.
        penalty: The ridge penalty.
        effort: When to stop.
    """
    penalties = torch.full_like(variances, penalty)[:, None]
    penalties[0] = _INTERCEPT_PENALTY
    mean_rates = data.exposure.mean(0)
    curvature = variances[:, None] * mean_rates + penalties

    W = start.clone()
    direction = torch.zeros_like(W)
    last_gradient = torch.zeros_like(W)
    last_size = torch.ones_like(mean_rates)
    with quick_products(W.numel()):
        log_gain = data.x @ W
        for _ in range(effort.iterations):
            rates = data.rates(log_gain)
            gradient = data.x.T @ (rates - data.y) / len(data.x) + penalties * W
            scaled = gradient / curvature
            size = (scaled * gradient).sum(0)
            if size.sum() / 2 < effort.tolerance * mean_rates.sum():
                break

            # Polak and Ribière's rule says how much of the last direction to keep.
            kept = (scaled * (gradient - last_gradient)).sum(0) / (last_size + _TINY)
            direction = kept.clamp(min=0) * direction - scaled
            last_gradient = gradient
            last_size = size

            change = data.x @ direction
            slope = (gradient * direction).sum(0)
            bend = (rates * change.square()).mean(0) + (penalties * direction.square()).sum(0)
            step = -slope / (bend + _TINY)
            largest_rise = (step * change).amax(0)
            step /= (largest_rise / _MAX_LOG_CHANGE).clamp(min=1)
            W += step * direction
            log_gain += step * change
    return W

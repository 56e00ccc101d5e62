"""Fitting the next-frame read-out, with its penalty chosen on the end of the training part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refh.arrays import to_numpy
from refh.readouts import Predictor
from training.learning.data import VALIDATION, TrainingData
from training.readouts.poisson import Effort, PoissonData, minimise
from training.readouts.transitions import Transitions

MAX_FEATURES = 1024
"""Only the first this many features are used."""

PENALTIES = np.logspace(2, -4, 13)
"""The ridge penalties to try, largest first, in units of the mean variance of the features."""

_CARRIES = (0.0, 0.5, 1.0)
"""The multiples of the current frame that a linear prediction can start from."""

_SEARCH = Effort(tolerance=1e-5, iterations=12)
_FINAL = Effort(tolerance=1e-7, iterations=40)
"""How exactly a Poisson regression is solved to compare penalties, and then at the best one."""


class _Features(NamedTuple):
    """Centred features in the eigenbasis of their covariance, and the penalties to try on them."""

    x: Tensor  # (T, P)
    variances: Tensor  # (P,)
    penalties: list[float]


class _Regression(NamedTuple):
    """Weights on `_Features.x`, with the other values that a `Predictor` needs."""

    W: Tensor  # (P, N)
    b: Tensor  # (N,)
    carry: float = 0.0


def fit_predictor(sample: Transitions, data: TrainingData, device: str) -> Predictor:
    """Regress each next frame on the features, in the way that the data's family asks for."""
    x = torch.tensor(sample.features[:, :MAX_FEATURES], device=device)
    following = torch.tensor(sample.following, device=device)
    mean = torch.tensor(data.mean, device=device)

    # In the eigenbasis of the features, the curvature is nearly diagonal for every channel.
    centre = x.mean(0)
    x -= centre
    variances, basis = torch.linalg.eigh((x.T @ x).double() / len(x))
    variances = variances.clamp(min=0).float()
    basis = basis.float()
    x = x @ basis
    penalties = PENALTIES * (float(variances.mean()) + 1e-12)
    features = _Features(x=x, variances=variances, penalties=penalties.tolist())

    fits: list[_Regression] = []
    carries: Sequence[float] = _CARRIES
    # A predictor has one carry, which the last block of columns chooses.
    for family, columns in reversed(data.family.blocks()):
        own = following[:, columns]
        if not family.predicts_natural:
            current = torch.tensor(sample.counts[:, columns], device=device)
            own = torch.where(own.isnan(), mean[columns], own)
            fits.insert(0, _fit_linear(features, current, following=own, carries=carries))
            carries = [fits[0].carry]
        elif family.has_poisson_likelihood:
            fits.insert(0, _fit_poisson(features, following=own, mean=mean[columns]))
        else:
            raise NotImplementedError(
                f"the {family.name} family has no regression for its natural parameter"
            )

    W = basis @ (fits[0].W if len(fits) == 1 else torch.cat([fit.W for fit in fits], dim=1))
    b = torch.cat([fit.b for fit in fits]) - centre @ W
    return Predictor(W=to_numpy(W), b=to_numpy(b), cap=data.cap, carry=fits[-1].carry)


def _fit_linear(
    features: _Features, current: Tensor, following: Tensor, carries: Sequence[float]
) -> _Regression:
    """Fit following = carry * current + x W + b, at the carry that validates best."""
    fits = []
    errors = []
    for carry in carries:
        W, b, error = _fit_ridge(features, following - carry * current)
        fits.append(_Regression(W=W, b=b, carry=carry))
        errors.append(error)
    return fits[errors.index(min(errors))]


def _fit_ridge(features: _Features, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """Fit y = x W + b at the best penalty. Return W, b and that penalty's validation error."""
    x = features.x
    b = y.mean(0)
    y = y - b
    cut = int(len(x) * (1 - VALIDATION))
    Cxx = (x[:cut].T @ x[:cut] / cut).double()
    Cxy = (x[:cut].T @ y[:cut] / cut).double()
    identity = torch.eye(len(Cxx), device=x.device)

    errors = []
    for penalty in features.penalties:
        W = torch.linalg.solve(Cxx + penalty * identity, Cxy)
        residuals = x[cut:] @ W.float() - y[cut:]
        errors.append(float(residuals.square().mean()))
    best_penalty = features.penalties[errors.index(min(errors))]

    # Over all the frames the features are uncorrelated, so the solve is a division.
    W = x.T @ y / len(x) / (features.variances + best_penalty)[:, None]
    return W, b, min(errors)


def _fit_poisson(features: _Features, following: Tensor, mean: Tensor) -> _Regression:
    """Fit log(rate) = x W + b, lowering the penalty until the validation loss stops falling.

    While it is being fitted, the intercept is row 0 of the weights, as an offset from log(mean).
    """
    ones = torch.ones_like(features.x[:, :1])
    everything = PoissonData(
        x=torch.cat([ones, features.x], dim=1),
        y=following.nan_to_num(),
        exposure=~following.isnan() * mean,
    )
    variances = torch.cat([features.variances.new_ones(1), features.variances])
    cut = int(len(following) * (1 - VALIDATION))
    training = everything.rows(slice(None, cut))
    validation = everything.rows(slice(cut, None))
    # The curvature of the loss grows with the rates, so the penalties do too.
    penalties = [penalty * float(mean.mean()) for penalty in features.penalties]

    best_W = variances.new_zeros(len(variances), len(mean))
    best_penalty = penalties[0]
    least_loss = np.inf
    for penalty in penalties:
        W = minimise(best_W, training, variances, penalty, _SEARCH)
        loss = validation.loss(W)
        if loss >= least_loss:
            break
        best_W = W
        best_penalty = penalty
        least_loss = loss

    W = minimise(best_W, everything, variances, best_penalty, _FINAL)
    return _Regression(W=W[1:], b=W[0] + mean.log())

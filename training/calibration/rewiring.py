"""Moving a model's weights to the channels of a new session, without learning anything.

A common channel keeps its weights. An absent one is held at its mean for ever. A new one gets
weights of zero, and is predicted to be at its mean.
"""

from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.core import Core
from refh.families import Family
from refh.models import Dynamics
from refh.models.averages import Averages
from refh.models.blend import Blend
from refh.models.harmonium import Harmonium
from refh.models.kalman import Kalman
from refh.models.recurrent import Recurrent
from refh.models.wiener import Wiener
from refh.readouts import Decoder, Predictor, intercepts_at
from training.calibration.channels import ChannelMatch
from training.calibration.scale import Scale
from training.learning.data import TrainingData
from training.readouts.monitor import fit_monitor


class _Move(NamedTuple):
    """The channels, the model's scale on its own and on the session's, and the session's caps."""

    match: ChannelMatch
    old: Scale
    new: Scale
    cap: Floats
    family: Family

    def absent_drive(self, weights: Floats) -> Floats:
        """Return what the absent channels add through (N, H) weights, when at their means."""
        drive: Floats = (self.old.mean * self.match.is_absent) @ weights
        return drive


def can_rewire(dynamics: Dynamics) -> bool:
    """Say whether this file knows where a kind keeps the weights of each channel."""
    return _move_dynamics.dispatch(type(dynamics)) is not _move_dynamics.dispatch(Dynamics)


def rewired(core: Core, match: ChannelMatch, data: TrainingData) -> tuple[Core, Scale]:
    """Return the model for the session's channels, and its scale.

    It has no tracker, no guards and no uncertainty.
    """
    old = Scale.of_model(core)
    pairs = zip(old, Scale.of_data(data), strict=True)
    new = Scale(*[match.moved(own, for_new=measured) for own, measured in pairs])
    move = _Move(match=match, old=old, new=new, cap=data.cap, family=data.family)

    filler = replace(
        core.filler,
        L=match.moved(core.filler.L),
        noise=match.moved(core.filler.noise, for_new=new.variance),
        mean=match.moved(core.filler.mean, for_new=new.mean),
    )
    moved = replace(
        core,
        family=data.family,
        dynamics=_move_dynamics(core.dynamics, move),
        predictor=_move_predictor(core, move),
        decoder=_move_decoder(core, move),
        filler=filler,
        monitor=fit_monitor(data),
        mean_counts=new.mean,
        tracker=None,
        guards=None,
        uncertainty=None,
    )

    origins = core.parts(core.origins)
    moved_origins = moved.with_filter(
        moved.parts(moved.initial_state(len(core.origins))),
        dynamics=_move_features(origins.dynamics.T, core.dynamics, match).T,
        traces=origins.traces,
        prediction=match.moved(core.own_prediction(core.origins), for_new=new.mean, axis=1),
    )
    return replace(moved, origins=moved_origins), new


def _move_decoder(core: Core, move: _Move) -> Decoder:
    """Move a decoder, whose inputs are the features and then, if it has a ceiling, the counts."""
    decoder = core.decoder
    match = move.match
    first_count = len(decoder.centre) - len(decoder.ceiling)
    has_counts = len(decoder.ceiling) > 0

    def moved(rows: Floats, for_new: Any = 0) -> Floats:
        """Move an array that has a row for each input."""
        of_features = _move_features(rows[:first_count], core.dynamics, match)
        if not has_counts:
            return of_features
        return np.concatenate([of_features, match.moved(rows[first_count:], for_new=for_new)])

    ceiling = decoder.ceiling
    if has_counts:
        ceiling = match.moved(ceiling, for_new=move.new.ceiling)
    centre = moved(decoder.centre, for_new=move.new.mean)
    return replace(decoder.with_input_rows(moved), centre=centre, ceiling=ceiling)


def _move_predictor(core: Core, move: _Move) -> Predictor:
    """Move a predictor, which may read only the first of the features."""
    predictor = core.predictor
    match = move.match
    W = predictor.W
    if _features_are_channels(core.dynamics):
        W = np.pad(W, [(0, -len(W) % len(match.old_ids)), (0, 0)])
        W = _move_features(W, core.dynamics, match)
    at_mean = intercepts_at(move.new.mean, move.family, predictor.carry)
    return replace(
        predictor,
        W=match.moved(W, axis=1),
        b=match.moved(predictor.b, for_new=at_mean),
        cap=match.moved(predictor.cap, for_new=move.cap),
    )


def _features_are_channels(dynamics: Dynamics) -> bool:
    """Say whether a kind's state and features are blocks of N standardised counts."""
    return isinstance(dynamics, Wiener | Averages)


def _move_features(rows: Floats, dynamics: Dynamics, match: ChannelMatch) -> Floats:
    """Move an array that has a row for each feature, if those belong to channels."""
    if not _features_are_channels(dynamics):
        return rows
    blocks = np.split(rows, len(rows) // len(match.old_ids))
    return np.concatenate([match.moved(block) for block in blocks])


@singledispatch
def _move_dynamics(dynamics: Dynamics, move: _Move) -> Dynamics:
    """Return the dynamics for the session's channels. Each kind has its own function below."""
    raise TypeError(f"the channels of a {type(dynamics).__name__} cannot be moved")


@_move_dynamics.register
def _move_harmonium(harmonium: Harmonium, move: _Move) -> Dynamics:
    return replace(
        harmonium,
        W_yz=move.match.moved(harmonium.W_yz),
        b_z=harmonium.b_z + move.absent_drive(harmonium.W_yz),
        b_y=move.match.moved(harmonium.b_y, for_new=move.family.natural(move.new.mean)),
        cap_y=move.match.moved(harmonium.cap_y, for_new=move.cap),
    )


@_move_dynamics.register
def _move_recurrent(network: Recurrent, move: _Move) -> Dynamics:
    b_in = network.b_in.copy()
    b_in[0] += move.absent_drive(network.W_in)
    return replace(network, W_in=move.match.moved(network.W_in), b_in=b_in)


@_move_dynamics.register
def _move_blend(blend: Blend, move: _Move) -> Dynamics:
    return Blend.of(_move_dynamics(blend.harmonium, move), _move_dynamics(blend.network, move))


@_move_dynamics.register
def _move_kalman(kalman: Kalman, move: _Move) -> Dynamics:
    """Move a Kalman filter. An absent channel has no innovation, as if it were as predicted."""
    return replace(
        kalman,
        C=move.match.moved(kalman.C, axis=1),
        d=move.match.moved(kalman.d, for_new=move.new.mean),
        K=move.match.moved(kalman.K),
    )


@_move_dynamics.register
def _move_wiener(wiener: Wiener, move: _Move) -> Dynamics:
    return replace(
        wiener,
        mean=move.match.moved(wiener.mean, for_new=move.new.mean),
        sd=move.match.moved(wiener.sd, for_new=move.new.sd),
    )


@_move_dynamics.register
def _move_averages(averages: Averages, move: _Move) -> Dynamics:
    return replace(
        averages,
        mean=move.match.moved(averages.mean, for_new=move.new.mean),
        sd=move.match.moved(averages.sd, for_new=move.new.sd),
        ceiling=move.match.moved(averages.ceiling, for_new=move.new.ceiling),
    )

"""Completing a model: fitting everything around its dynamics, once those are learned."""

from dataclasses import replace

import numpy as np

from refh.checkpoint import is_finite
from refh.core import Core
from refh.errors import DivergenceError
from refh.models import Dynamics
from refh.models.blend import Blend
from refh.watchdog import Watchdog
from training.learning.data import TrainingData
from training.learning.targets import outputs_for, sharpened
from training.readouts.choosing import decoder_for
from training.readouts.decoder import Fit
from training.readouts.filler import fit_filler, with_trust
from training.readouts.inputs import Inputs
from training.readouts.monitor import fit_monitor
from training.readouts.predictor import fit_predictor
from training.readouts.transitions import Transitions
from training.readouts.uncertainty import error_spreads, with_uncertainty

ORIGINS = 32
"""The number of states that a model keeps for generation to start from."""

_WARM_UP_FRAMES = 50
"""Each of those states follows this many frames of the data."""

_MIN_FEATURE_RANGE = 1e-6

# A model has diverged if its filtered frames are this many times worse than the mean rates. A
# share of each squared value is allowed on top, for data that hardly varies about its mean.
_MAX_ERROR_RATIO = 2
_ALLOWED_RELATIVE_ERROR = 0.05


def add_readouts(
    dynamics: Dynamics, data: TrainingData, device: str, seed: int = 0, fit: Fit | None = None
) -> Core:
    """Fit the decoder, predictor, filler, monitor and uncertainty, and return the complete model.

    A kind that is solved together with its decoder passes that as `fit`.

    Raises:
        DivergenceError: If the dynamics learned nothing useful, or the result is not finite.
    """
    sample = Transitions.sample(_predicting(dynamics), data)
    if fit is None:
        _check_learned(_predicting(dynamics), sample, data)
        fit = decoder_for(dynamics, data, seed, device, sample.features)
    core = with_origins(_assemble(dynamics, fit, sample, data, device), data)
    return with_uncertainty(core, data, error_spreads(core.outputs, fit.estimates, fit.targets))


def draft_without_decoder(dynamics: Dynamics, data: TrainingData, device: str) -> Core:
    """Return a model that decodes nothing, and is good only for inferring missing counts."""
    dynamics = _predicting(dynamics)
    sample = Transitions.sample(dynamics, data)
    _check_learned(dynamics, sample, data)
    decoder = Inputs.plain(sample.features.mean(0)).empty_decoder()
    no_labels = data.labels[:, :0]
    unlabelled = data.relabelled((), outputs_for(no_labels, names=(), types=()), no_labels)
    fit = Fit(decoder, estimates=no_labels, targets=no_labels)
    return _assemble(dynamics, fit, sample, unlabelled, device)


def _predicting(dynamics: Dynamics) -> Dynamics:
    """Return the part of the dynamics that the next frame is predicted from."""
    return dynamics.harmonium if isinstance(dynamics, Blend) else dynamics


def _assemble(
    dynamics: Dynamics, fit: Fit, sample: Transitions, data: TrainingData, device: str
) -> Core:
    """Fit the predictor, the filler and the monitor, and return a model that has no origins yet."""
    predictor = fit_predictor(sample, data, device)
    expected = predictor.predict(sample.features, sample.counts, data.family)
    recording = data.recording
    core = Core(
        family=data.family,
        dynamics=dynamics,
        predictor=predictor,
        decoder=fit.decoder,
        outputs=sharpened(data.outputs, fit.estimates, fit.targets),
        filler=fit_filler(sample.following - expected, data.mean),
        monitor=fit_monitor(data),
        watchdog=Watchdog.for_bins(recording.bin_s, images=recording.image_shape is not None),
        mean_counts=data.mean,
        origins=np.zeros(0),
    )
    return with_trust(core, data)


def with_origins(core: Core, data: TrainingData) -> Core:
    """Give the model its states at frames spread evenly over the data, for generation to start at.

    This is the last step of a fit, so it also checks that the model is finite.
    """
    observed = np.concatenate([np.arange(start, stop) for start, stop in data.stretches()])
    trial_starts = np.array([start for start, _ in data.recording.segments()])
    # The very first and last frames are left out.
    evenly_spaced = np.linspace(0, len(observed) - 1, ORIGINS + 2).astype(int)[1:-1]

    states = []
    for last in observed[evenly_spaced]:
        trial_start = trial_starts[trial_starts <= last][-1]
        first = max(trial_start, last - _WARM_UP_FRAMES)
        state = core.initial_state(1)
        for counts in data.filled(slice(first, last + 1)):
            state = core.step_complete(state, counts[None])
        states.append(state)

    core = replace(core, origins=np.concatenate(states))
    if not is_finite(core):
        raise DivergenceError("the fit is not finite, and nothing was saved; check the recording")
    return core


def _check_learned(dynamics: Dynamics, sample: Transitions, data: TrainingData) -> None:
    """Refuse dynamics that are saturated, or that cannot give back a frame that they just saw.

    Finite weights can still be useless in these ways.
    """
    features = sample.features
    if not np.isfinite(features).all() or np.ptp(features, axis=0).max() < _MIN_FEATURE_RANGE:
        raise _diverged("the hidden units do not follow the input")

    filtered = dynamics.filtered(features, data.family)
    if filtered is None:
        return
    counts = sample.counts
    error = np.mean((counts - filtered) ** 2)
    error_of_mean = np.mean((counts - data.mean) ** 2 + _ALLOWED_RELATIVE_ERROR * counts**2)
    if error > _MAX_ERROR_RATIO * error_of_mean:
        raise _diverged("the model explains its training data far worse than the mean rates do")


def _diverged(symptom: str) -> DivergenceError:
    """Build the error for a training run that went wrong in this way."""
    return DivergenceError(
        f"training diverged: {symptom}, and nothing was saved; "
        "try a lower learning rate, such as --rate-scale 0.3, or more --updates"
    )

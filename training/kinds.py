"""How each kind is learned, and the read-outs that every kind then gets."""

from dataclasses import replace
from typing import Any

import numpy as np

from refh.arrays import Floats
from refh.checkpoint import is_finite
from refh.core import Core
from refh.errors import DivergenceError
from refh.models import Dynamics
from refh.readouts import Decoder
from training.baselines.em import EMLearner
from training.baselines.kalman import fit_kalman
from training.baselines.recurrent import RecurrentLearner
from training.baselines.wiener import fit_wiener
from training.data import TrainingData
from training.decoder import fit_decoder, no_decoder, running_averages
from training.harmonium.learner import HarmoniumLearner, Material
from training.harmonium.recipes import choose_recipe
from training.loop import Learner, ResumeFile, train
from training.options import HARMONIUMS, NETWORKS, Options
from training.predictor import Transitions, fit_predictor
from training.progress import Reporter

ORIGINS = 32
_RUN_IN = 50


def learn(
    data: TrainingData,
    options: Options,
    device: str,
    reporter: Reporter,
    file: ResumeFile | None,
    resume: bool,
) -> tuple[Core, dict[str, Any]]:
    """A model, and the sizes and settings that were chosen for it."""
    decoder: Decoder | None = None
    dynamics: Dynamics
    if options.model == "kalman":
        dynamics, decoder, details = fit_kalman(data)
    elif options.model == "wiener":
        dynamics, decoder, details = fit_wiener(data)
    else:
        learner = _learner(data, options, device)
        train(learner, reporter, file, resume)
        dynamics = learner.result()
        hidden = dynamics.features(np.zeros((1, dynamics.size))).shape[1]
        details = {"hidden": hidden, "updates": learner.total}
    reporter.note("Fitting the read-outs.")
    return add_readouts(dynamics, data, device, decoder), details


def add_readouts(
    dynamics: Dynamics, data: TrainingData, device: str, decoder: Decoder | None = None
) -> Core:
    """The supervised filters are solved together with their decoder, and bring it along."""
    sample = Transitions.sample(dynamics, data)
    if decoder is None:
        _check_learned(dynamics, sample, data)
        centre, decays = sample.features.mean(0), running_averages(data.recording.bin_s)
        if data.output_names:
            decoder, _ = fit_decoder(dynamics, data, centre, decays)
        else:
            decoder = no_decoder(len(centre))
    predictor = fit_predictor(sample, data, device)
    core = Core(data.family, dynamics, predictor, decoder, data.mean, origins=np.zeros(0))
    core = replace(core, origins=_origins(core, data))
    if not is_finite(core):
        raise DivergenceError("the fit is not finite, and nothing was saved; check the recording")
    return core


def _learner(data: TrainingData, options: Options, device: str) -> Learner:
    if options.model in HARMONIUMS:
        shape = data.channels, len(data), data.recording.image_shape is not None
        recipe = choose_recipe(options.recipe, options.model, data.family, *shape)
        recipe = recipe.adjusted(options.hidden, options.updates, options.rate_scale)
        return HarmoniumLearner(options.model, recipe, Material.of(data, device), options.seed)
    if options.model in NETWORKS:
        return RecurrentLearner(data, options, device)
    return EMLearner(data, options)


def _check_learned(dynamics: Dynamics, sample: Transitions, data: TrainingData) -> None:
    """Finite weights can still be useless: saturated, or unable to give back a frame just seen."""
    features, counts = sample.features, sample.counts
    if not np.isfinite(features).all() or np.ptp(features, axis=0).max() < 1e-6:
        symptom = "the hidden units do not follow the input"
    elif (filtered := dynamics.filtered(features, data.family)) is not None and (
        np.mean((counts - filtered) ** 2)
        > 2 * np.mean((counts - data.mean) ** 2 + 0.05 * counts**2)
    ):
        symptom = "the model explains its training data far worse than the mean rates do"
    else:
        return
    raise DivergenceError(
        f"training diverged: {symptom}, and nothing was saved; "
        "try a lower --rate-scale, or more --updates"
    )


def _origins(core: Core, data: TrainingData) -> Floats:
    """The states at frames spread evenly over the data."""
    frames = np.concatenate([np.arange(*stretch) for stretch in data.stretches()])
    starts = np.array([start for start, _ in data.recording.segments()])
    ends = frames[np.linspace(0, len(frames) - 1, ORIGINS + 2).astype(int)[1:-1]]
    states = []
    for end in ends:
        state = core.initial_state(1)
        start = max(starts[starts <= end][-1], end - _RUN_IN)
        for counts in data.recording.frames(slice(start, end + 1)):
            state = core.step(state, counts[None])
        states.append(state)
    return np.concatenate(states)

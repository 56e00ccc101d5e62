"""Choosing the decoder that suits a kind: its inputs, and whether it has a perceptron."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from refh.arrays import Floats
from refh.models import Dynamics
from refh.models.averages import Averages
from refh.models.blend import Blend
from refh.models.harmonium import Harmonium
from refh.models.recurrent import Recurrent
from refh.readouts import running_average_decays
from training.learning.data import MIN_LABELS, TrainingData
from training.readouts.decoder import Fit, PerceptronOptions, fit_decoder
from training.readouts.dropping import has_labels_to_spare, with_dropped_channels
from training.readouts.inputs import Inputs
from training.readouts.mixing import mixed
from training.readouts.recipes import FEW_LABELS, Recipe, recipe_for
from training.readouts.transitions import Transitions

PERCEPTRON_DECAYS_PER_50_MS = (0.0, 0.6, 0.85, 0.96)
_WIDEST_BIN_S = 0.05
"""Wider bins get the decays of this width, or the averages would span too few frames."""

COMPONENTS = 96
"""A perceptron reads this many principal components of the hidden means."""

_WHITENING = 0.25
"""Each is divided by this power of its variance, which is half-way to equal variances."""

_VARIANCE_FLOOR = 0.1
"""This share of the mean variance is added to each feature's before it is standardised."""

_FRAMES_FOR_COMPONENTS = 20_000


def decoder_for(
    dynamics: Dynamics, data: TrainingData, seed: int, device: str, features: Floats | None = None
) -> Fit:
    """Fit the decoder that suits these dynamics.

    `features` is a (T, F) sample of their features, from labelled frames or not, if one is at hand.
    For a blend it is of the rEFH's.
    """
    if isinstance(dynamics, Blend):
        of_harmonium = decoder_for(dynamics.harmonium, data, seed, device, features)
        return mixed(of_harmonium, decoder_for(dynamics.network, data, seed, device), data)
    if features is None:
        features = Transitions.sample(dynamics, data).features

    recipe = recipe_for(dynamics, data)
    inputs = _linear_inputs(dynamics, data, features, recipe)
    perceptron = None
    if isinstance(dynamics, Averages):
        # The perceptron is all that this kind learns, so it is tried with any number of labels.
        own = _newest_frame(inputs, data)
        perceptron = PerceptronOptions(own, seed, device, min_labels=0, recipe=recipe)
    elif isinstance(dynamics, Harmonium):
        own = _components_and_counts(inputs, data, features, recipe)
        perceptron = PerceptronOptions(own, seed, device, min_labels=FEW_LABELS, recipe=recipe)
    if recipe.drops_channels and has_labels_to_spare(data):
        data = with_dropped_channels(data, seed)
    fit = fit_decoder(dynamics, data, inputs, perceptron)
    return _unseen_by_network(fit, data) if isinstance(dynamics, Recurrent) else fit


def _linear_inputs(
    dynamics: Dynamics, data: TrainingData, features: Floats, recipe: Recipe
) -> Inputs:
    """Choose the ridge fit's inputs, centred and scaled by a (T, F) sample of the features."""
    centre = features.mean(0)
    if isinstance(dynamics, Averages):
        return Inputs.plain(centre)  # These features are running averages already.
    decays = running_average_decays(data.recording.bin_s, recipe.decays_per_50_ms)
    if not isinstance(dynamics, Harmonium):
        return Inputs.plain(centre, decays)

    # A harmonium has never seen a label, so the counts may hold something that it discarded.
    variance = features.var(0)
    feature_scale = (variance + _VARIANCE_FLOOR * variance.mean()) ** -0.5
    weights = np.full_like(data.sd, recipe.counts_scale)
    weights[len(data.recording.channel_ids) :] = recipe.real_valued_scale
    return Inputs(
        centre=np.append(centre, data.mean),
        scale=np.concatenate([feature_scale, weights / data.sd]),
        decays=decays,
        ceiling=data.ceiling,
    )


def _components_and_counts(
    linear: Inputs, data: TrainingData, features: Floats, recipe: Recipe
) -> Inputs:
    """Return a perceptron's inputs: the hidden means' principal components, and the z-scores."""
    units = features.shape[1]
    feature_scale = linear.scale[:units]
    some_features = features[:: len(features) // _FRAMES_FOR_COMPONENTS + 1]
    standardised = (some_features - linear.centre[:units]) * feature_scale
    covariance = standardised.T @ standardised / len(standardised)
    strongest = [max(units - COMPONENTS, 0), units - 1]
    variances, directions = linalg.eigh(covariance, subset_by_index=strongest)
    # Hidden units that saturate or repeat one another leave directions with no variance.
    variances = np.maximum(variances, 1e-6 * variances[-1])
    gains = variances**-_WHITENING
    gains /= np.sqrt(np.mean(variances * gains**2))
    weights = np.full_like(data.sd, recipe.perceptron_counts_scale)
    weights[len(data.recording.channel_ids) :] = recipe.real_valued_scale
    return replace(
        linear,
        scale=np.concatenate([feature_scale, weights / data.sd]),
        basis=linalg.block_diag(directions * gains, np.eye(data.channels)).astype(np.float32),
        decays=_perceptron_decays(data),
    )


def _newest_frame(linear: Inputs, data: TrainingData) -> Inputs:
    """Return a perceptron's inputs for `Averages`, whose first N features are the z-scores."""
    basis = np.eye(len(linear.centre), data.channels, dtype=np.float32)
    return replace(linear, basis=basis, decays=_perceptron_decays(data))


def _perceptron_decays(data: TrainingData) -> list[float]:
    """Return the decays per frame of a perceptron's averages."""
    bin_s = min(data.recording.bin_s, _WIDEST_BIN_S)
    return running_average_decays(bin_s, PERCEPTRON_DECAYS_PER_50_MS)


def _unseen_by_network(fit: Fit, data: TrainingData) -> Fit:
    """Leave out the estimates of frames whose labels a recurrent network has learned from.

    A target keeps all its estimates if too few would be left.
    """
    first, _ = data.network_validation()
    is_known = np.isfinite(fit.estimates + fit.targets)
    has_enough = is_known[first:].sum(axis=0) >= MIN_LABELS
    estimates = fit.estimates.copy()
    estimates[:first, has_enough] = np.nan
    return replace(fit, estimates=estimates)

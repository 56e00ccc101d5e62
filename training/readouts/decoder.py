"""Fitting the behaviour read-out: ridge regression, blended with a perceptron if that helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from refh.models import Dynamics
from refh.readouts import Decoder
from training.learning.data import VALIDATION, TrainingData
from training.readouts.drift import SlowDrift
from training.readouts.dropping import with_dropped_counts
from training.readouts.inputs import Inputs
from training.readouts.recipes import ONE_SESSION, Recipe
from training.readouts.ridge import Linear, Moments, cross_validated

_LEAST_SHARE = 0.5
"""A perceptron that helps gets at least this. Validation underrates it, as it goes on to learn."""

_FRAMES_FOR_COPIES = 4000
"""With fewer labelled frames, noisy copies cost accuracy more often than they add to it."""


@dataclass(frozen=True)
class Fit:
    """A fitted decoder, with out-of-sample estimates by which it can be judged.

    Attributes:
        decoder: Fitted to all the labelled frames.
        estimates: (T, R) for all the frames, each from a fit of the same form that had not seen
            its frame. They are NaN where there was no such fit.
        targets: The (T, R) true values.
    """

    decoder: Decoder
    estimates: Floats
    targets: Floats

    def validation_r2(self) -> float:
        """Return the R² of the estimates, averaged over the targets."""
        truth = np.where(np.isnan(self.estimates), np.nan, self.targets).astype(np.float64)
        errors = np.nanmean((self.estimates - truth) ** 2, axis=0)
        variances = np.maximum(np.nanvar(truth, axis=0), 1e-30)
        return float(np.mean(1 - errors / variances))


@dataclass(frozen=True)
class PerceptronOptions:
    """How to try a perceptron, which needs a target with more than `min_labels` labelled frames."""

    inputs: Inputs
    seed: int
    device: str
    min_labels: int
    recipe: Recipe = ONE_SESSION


def fit_decoder(
    dynamics: Dynamics,
    data: TrainingData,
    inputs: Inputs,
    perceptron: PerceptronOptions | None = None,
) -> Fit:
    """Fit a decoder from the inputs that `dynamics` gives on the data to the data's targets.

    Data with no targets gets a decoder with none.
    """
    if data.labels.shape[1] == 0:
        return Fit(inputs.empty_decoder(), estimates=data.labels, targets=data.labels)

    recipe = ONE_SESSION if perceptron is None else perceptron.recipe
    groups = group_by_labelled_frames(data.labels)
    label_counts = np.isfinite(data.labels).sum(0)
    moments = {
        index: Moments(data.labels[:, columns], inputs.width)
        for index, columns in enumerate(groups)
        if label_counts[columns[0]] > recipe.cross_validated_labels
    }
    drift = SlowDrift(frames=len(data), bin_s=data.recording.bin_s, width=inputs.width)
    accumulators: list[Moments | SlowDrift] = [drift, *moments.values()]
    kept = _frames_to_keep(data, inputs, recipe)
    design = _design_matrix(dynamics, data, inputs, kept, accumulators)
    targets = data.labels[kept]

    linear = Linear(np.empty((inputs.width, targets.shape[1])), np.empty(targets.shape[1]))
    estimates = np.full(data.labels.shape, np.nan, dtype=np.float32)
    for index, columns in enumerate(groups):
        if index in moments:
            rows = moments[index].is_validation[kept]
            fit, training_fit = moments[index].solve()
            group_estimates = training_fit(design[rows])
        else:
            rows = np.isfinite(targets[:, columns[0]])
            fit, group_estimates = _fit_few_labels(
                design[rows], targets[rows][:, columns], inputs, drift
            )
        linear.W[:, columns] = fit.W
        linear.b[columns] = fit.b
        estimates[np.ix_(np.flatnonzero(kept)[rows], columns)] = group_estimates

    ridge = Fit(inputs.decoder(linear), estimates=estimates, targets=data.labels)
    if perceptron is None or label_counts.max() <= perceptron.min_labels:
        return ridge
    del design
    return _blend_with_perceptron(ridge, dynamics, data, perceptron)


def group_by_labelled_frames(targets: Floats) -> list[list[int]]:
    """Group the columns of (T, R) targets that are labelled in the same frames, to share a fit."""
    groups: dict[bytes, list[int]] = {}
    for column, values in enumerate(targets.T):
        labelled = np.isfinite(values).tobytes()
        groups.setdefault(labelled, []).append(column)
    return list(groups.values())


def _frames_to_keep(data: TrainingData, inputs: Inputs, recipe: Recipe) -> NDArray[np.bool_]:
    """Mark the frames whose inputs are to be held in memory.

    They are every labelled frame of a target with few labels, and as many of the others as the
    recipe allows.
    """
    labelled = np.isfinite(data.labels)
    has_few_labels = labelled.sum(0) <= recipe.cross_validated_labels
    kept = np.asarray(labelled[:, has_few_labels].any(1))
    candidates = np.flatnonzero(labelled.any(1))
    capacity = max(recipe.max_values // inputs.width, recipe.cross_validated_labels)
    evenly_spaced = np.linspace(0, len(candidates) - 1, min(capacity, len(candidates)))
    kept[candidates[evenly_spaced.astype(int)]] = True
    return kept


def _design_matrix(
    dynamics: Dynamics,
    data: TrainingData,
    inputs: Inputs,
    kept: NDArray[np.bool_],
    accumulators: Sequence[Moments | SlowDrift] = (),
) -> Floats:
    """Filter the data once, and return the inputs of the `kept` frames, one row for each.

    The `accumulators` are given every frame, kept or not.
    """
    design = np.empty((kept.sum(), inputs.width), dtype=np.float32)
    row_of_frame = np.cumsum(kept, dtype=np.intp) - 1
    for frames, block in inputs.blocks(dynamics, data):
        wanted = kept[frames]
        design[row_of_frame[frames][wanted]] = block[wanted]
        for accumulator in accumulators:
            accumulator.add(frames, block)
    return design


def _fit_few_labels(
    design: Floats, targets: Floats, inputs: Inputs, drift: SlowDrift
) -> tuple[Linear, Floats]:
    """Fit with the drifting directions damped. Return the map and its cross-validated estimates."""
    fit, estimates = cross_validated(drift.damp(design), targets, inputs.weightings())
    # The damping is a symmetric matrix S, so (x S) W = x (S W) gives weights for the plain inputs.
    return Linear(drift.damp(fit.W.T).T, fit.b), estimates


def _blend_with_perceptron(
    ridge: Fit, dynamics: Dynamics, data: TrainingData, options: PerceptronOptions
) -> Fit:
    """Give a perceptron the share of each target that validation shows it to deserve.

    The perceptron learns without the validation frames, the shares are chosen on those, and then
    it goes on to learn from all the frames. If every share is zero, `ridge` is returned.
    """
    # Imported here, so that a linear fit does not import torch through this module.
    from training.readouts.perceptron import Perceptron

    recipe = options.recipe
    inputs = options.inputs
    kept = _frames_to_keep(data, inputs, recipe)
    frames = np.flatnonzero(kept)
    versions = _versions_of(data, options, len(frames))
    averages: Floats = np.empty((len(versions), len(frames), inputs.width), dtype=np.float32)
    for index, version in enumerate(versions):
        averages[index] = _design_matrix(dynamics, version, inputs, kept)
    averages = averages.reshape(len(versions), len(frames), len(inputs.decays), -1)

    network = Perceptron(averages, data.labels[kept], options.seed, options.device)
    updates = network.default_updates(recipe.max_updates)
    cut = int(len(frames) * (1 - VALIDATION))
    network.train(cut, updates)

    validation = frames[cut:]
    ridge_estimates = ridge.estimates[validation]
    difference = network.estimate(slice(cut, None)) - ridge_estimates
    errors = []
    candidates = np.array(recipe.shares)
    for share in candidates:
        blend = ridge_estimates + share * difference
        errors.append(np.nansum((blend - ridge.targets[validation]) ** 2, axis=0))
    shares = candidates[np.argmin(errors, axis=0)]
    if not shares.any():
        return ridge
    shares[shares > 0] = np.maximum(shares[shares > 0], _LEAST_SHARE)

    network.train(len(frames), updates)
    decoder = network.added_to(scaled(ridge.decoder, 1 - shares), inputs, shares)
    estimates = np.where(shares > 0, np.nan, ridge.estimates)
    estimates[validation] = ridge_estimates + shares * difference
    return Fit(decoder, estimates=estimates, targets=ridge.targets)


def _versions_of(data: TrainingData, options: PerceptronOptions, frames: int) -> list[TrainingData]:
    """Return the data, and as many copies with counts dropped as the recipe has room for."""
    if frames < _FRAMES_FOR_COPIES:
        return [data]
    recipe = options.recipe
    copies = min(recipe.noisy_copies, recipe.max_values // (frames * options.inputs.width) - 1)
    return [data] + [with_dropped_counts(data, [options.seed, copy]) for copy in range(copies)]


def scaled(decoder: Decoder, factors: Floats) -> Decoder:
    """Return a newly fitted decoder with each of its R targets multiplied by a factor."""
    factors = factors.astype(np.float32)
    return replace(
        decoder,
        W=decoder.W * np.tile(factors, decoder.terms),
        b=decoder.b * factors,
        W_last=decoder.W_last * factors if decoder.has_perceptron else None,
    )

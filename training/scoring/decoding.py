"""Scoring decoded outputs against their labels: values, angles and categories each in their way."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.fields import by_class
from refh.model import Model
from refh.outputs import wrapped
from refh.recording import PERIODS, Recording
from training.learning.lead import with_labels_ahead
from training.scoring.clicks import click_scores

_RESTING_SHARE = 0.5

_MIN_PROBABILITY = 1e-6
"""Keeps the log loss finite when the true class was given no chance."""


class Losses(NamedTuple):
    """Each frame's loss, which is zero where there is no label.

    R² = 1 - sum(model) / sum(constant).

    Attributes:
        model: (T,), of the decoded output.
        constant: (T,), of the best constant for these very frames.
    """

    model: Floats
    constant: Floats


@dataclass(frozen=True)
class DecodedOutput:
    """One output of a model over T frames, beside its labels.

    Attributes:
        name: The output's name.
        type: `value`, `category`, or the unit of an angle.
        truth: The (T,) labels, NaN where there is none.
        decoded: The (T,) decoded values.
        training_mean: The mean value or angle in training, or the (C,) frequencies of the classes.
        classes: For a category, the (C,) numbers of its classes.
        probabilities: For a category, the (T, C) probabilities of its classes. Otherwise None.
        class_names: For a category, the names of its classes.
        bin_s: The width of a frame.
    """

    name: str
    type: str
    truth: Floats
    decoded: Floats
    training_mean: Floats
    classes: Floats
    probabilities: Floats | None
    class_names: tuple[str, ...]
    bin_s: float

    def baseline(self) -> "DecodedOutput":
        """Return the same frames as a trivial model decodes them, by giving the training mean."""
        if self.probabilities is None:
            return replace(self, decoded=np.broadcast_to(self.training_mean, self.truth.shape))
        commonest = self.classes[self.training_mean.argmax()]
        return replace(
            self,
            decoded=np.broadcast_to(commonest, self.truth.shape),
            probabilities=np.broadcast_to(self.training_mean, self.probabilities.shape),
        )

    def losses(self) -> Losses:
        """Return the losses from which R² follows. All are zero if the labels never vary."""
        labelled = np.isfinite(self.truth)
        truth = self.truth[labelled].astype(np.float64)
        losses = Losses(model=np.zeros(len(labelled)), constant=np.zeros(len(labelled)))
        if len(truth) == 0 or np.ptp(truth) == 0:
            return losses

        if self.probabilities is not None:
            found = _brier_scores(truth, self.probabilities[labelled], self.classes)
        elif self.type == "value":
            found = _squared_errors(truth, self.decoded[labelled])
        else:
            found = _cosine_distances(truth, self.decoded[labelled], PERIODS[self.type])
        losses.model[labelled] = found.model
        losses.constant[labelled] = found.constant
        return losses

    def r2(self) -> float | None:
        """Return R², which is circular for an angle and the Brier skill score for a category.

        It is None if there are no labels, or if they are constant.
        """
        losses = self.losses()
        total = float(losses.constant.sum())
        if total == 0:
            return None
        return 1 - float(losses.model.sum()) / total

    def angle_scores(self) -> dict[str, float | None]:
        """Return an angle's mean absolute error, in its own unit, and its R²."""
        labelled = np.isfinite(self.truth)
        period = PERIODS[self.type]
        difference = self.decoded[labelled] - self.truth[labelled]
        return {"mean_error": _mean_or_none(abs(wrapped(difference, period))), "r2": self.r2()}

    def category_scores(self) -> dict[str, float | None]:
        """Return a category's accuracy, its log loss in nats, and its R²."""
        assert self.probabilities is not None
        labelled = np.isfinite(self.truth)
        truth = self.truth[labelled]
        one_hot = truth[:, None] == self.classes
        true_class_probability = (self.probabilities[labelled] * one_hot).sum(1)
        log_losses = -np.log(np.maximum(true_class_probability, _MIN_PROBABILITY))
        return {
            "accuracy": _mean_or_none(self.decoded[labelled] == truth),
            "log_loss": _mean_or_none(log_losses),
            "r2": self.r2(),
        }

    def click_scores(self) -> dict[str, dict[str, float | None]]:
        """Score each class of a category as a click, but for the one in which the user rests.

        That class had at least half of the frames in training. Without one, there are no clicks.
        """
        if self.training_mean.max() < _RESTING_SHARE:
            return {}
        labelled = np.isfinite(self.truth)
        scores = {}
        for index, (name, number) in enumerate(zip(self.class_names, self.classes, strict=True)):
            if index != self.training_mean.argmax():
                is_decoded = self.decoded == number
                scores[name] = click_scores(self.truth == number, is_decoded, labelled, self.bin_s)
        return scores


def _squared_errors(truth: Floats, decoded: Floats) -> Losses:
    """Return the losses of a value. The best constant is the mean."""
    return Losses(model=(truth - decoded) ** 2, constant=(truth - truth.mean()) ** 2)


def _cosine_distances(truth: Floats, decoded: Floats, period: float) -> Losses:
    """Return the losses of an angle, 1 - cos(error). The best constant is the circular mean."""
    radians_per_unit = math.tau / period
    true_angle = truth * radians_per_unit
    circular_mean = np.angle(np.exp(1j * true_angle).sum())
    return Losses(
        model=1 - np.cos(true_angle - decoded * radians_per_unit),
        constant=1 - np.cos(true_angle - circular_mean),
    )


def _brier_scores(truth: Floats, probabilities: Floats, classes: Floats) -> Losses:
    """Return the losses of a category. The best constant is the frequencies of the classes."""
    one_hot = truth[:, None] == classes
    # A class that training never saw has no column. Its probability of zero is wrong by one.
    unseen = ~one_hot.any(1)
    return Losses(
        model=((one_hot - probabilities) ** 2).sum(1) + unseen,
        constant=((one_hot - one_hot.mean(0)) ** 2).sum(1) + unseen,
    )


def _mean_or_none(values: Floats) -> float | None:
    """Return the mean, or None if there are no values."""
    return float(values.mean(dtype=np.float64)) if len(values) else None


def labels_for(model: Model, recording: Recording) -> Floats:
    """Return the recording's (T, K) labels for the model's K outputs, matched by name.

    Angles are converted to the model's unit, and classes to its numbers. An output that the
    recording lacks is NaN throughout. If the model has a lead, row t is what it aims at in frame t.
    """
    info = model.info
    recording = with_labels_ahead(recording, info.lead_s)
    labels = np.full((len(recording), len(info.output_names)), np.nan, dtype=np.float32)
    for index, name in enumerate(info.output_names):
        if name not in recording.behavior_names:
            continue
        column = recording.behavior_names.index(name)
        values = recording.behavior[:, column]
        model_type = info.output_types[index]
        recorded_type = recording.behavior_types[column]
        if model_type in PERIODS and recorded_type in PERIODS:
            values = values * (PERIODS[model_type] / PERIODS[recorded_type])
        if model_type == "category" and recording.category_names.get(name):
            values = renumber_classes(values, recording.category_names[name], model, index)
        labels[:, index] = values
    return labels


def renumber_classes(
    values: Floats, class_names: Sequence[str], model: Model, output: int
) -> Floats:
    """Turn indices into a recording's `class_names` into the model's numbers for those names.

    Each recording numbers its own classes. Those that the model does not know get numbers after
    its own.
    """
    outputs = model.core.outputs
    model_names = model.info.categories[model.info.output_names[output]]
    model_numbers = dict(zip(model_names, outputs.numbers[outputs.places[output]], strict=True))
    first_unused = max(model_numbers.values()) + 1
    numbers = np.array(
        [model_numbers.get(name, first_unused + index) for index, name in enumerate(class_names)]
    )
    labelled = ~np.isnan(values)
    renumbered = np.full(len(values), np.nan)
    renumbered[labelled] = numbers[values[labelled].astype(int)]
    return renumbered


def decoded_outputs(
    model: Model,
    truth: Floats,
    decoded: Floats,
    probabilities: Floats | None,
    names: Collection[str],
) -> list[DecodedOutput]:
    """Split a model's results by output, and return those of the outputs in `names`.

    Args:
        model: The model that gave the results.
        truth: (T, K) labels, as `labels_for` gives them.
        decoded: (T, K).
        probabilities: One column for each class of each category, or None if there are none.
        names: The outputs that are wanted.
    """
    outputs = model.core.outputs
    categories = {} if probabilities is None else by_class(probabilities, model.info)
    decoded_mean = outputs.decode(outputs.mean[None])[0]

    found = []
    for index, name in enumerate(model.info.output_names):
        if name not in names:
            continue
        place = outputs.places[index]
        if name in categories:
            class_probabilities = np.stack(list(categories[name].values()), axis=1)
            training_mean = outputs.mean[place]
        else:
            class_probabilities = None
            training_mean = decoded_mean[index]
        output = DecodedOutput(
            name=name,
            type=outputs.types[index],
            truth=truth[:, index],
            decoded=decoded[:, index],
            training_mean=training_mean,
            classes=outputs.numbers[place],
            probabilities=class_probabilities,
            class_names=model.info.categories.get(name, ()),
            bin_s=model.info.bin_s,
        )
        found.append(output)
    return found


def output_scores(outputs: Sequence[DecodedOutput]) -> dict[str, Any]:
    """Return the decoding part of a model's scores. `mean_r2` covers the values alone."""
    values = [output for output in outputs if output.type == "value"]
    angles = [output for output in outputs if output.type in PERIODS]
    categories = [output for output in outputs if output.type == "category"]
    return {
        "r2": {output.name: output.r2() for output in values},
        "mean_r2": mean_r2(values),
        "angles": {output.name: output.angle_scores() for output in angles},
        "angle_units": {output.name: output.type for output in angles},
        "categories": {output.name: output.category_scores() for output in categories},
        "clicks": {output.name: output.click_scores() for output in categories},
    }


def mean_r2(outputs: Sequence[DecodedOutput]) -> float | None:
    """Return the mean R² of the outputs that have one, or None if none has."""
    scores = [output.r2() for output in outputs]
    known = [r2 for r2 in scores if r2 is not None]
    return float(np.mean(known)) if known else None

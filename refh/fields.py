"""The output fields of a frame: one table that says what each is and how it is computed.

The library's `Step`, the service's `include`, its JSON replies and its OpenAPI page all follow
`TABLE`. To add a field, write its function, give it a row, and add its attribute to `Step`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from refh.arrays import Array, Floats, namespace
from refh.checkpoint import ModelInfo
from refh.core import Core, Reading
from refh.watchdog import ALERTS, alert_names

FieldValues: TypeAlias = dict[str, Any]
"""By field name, an array with a row for each frame, or None if the model cannot give the field."""


@dataclass(frozen=True)
class Step:
    """The outputs for one frame. For many frames, each field has time as its first axis.

    Attributes:
        decoded: (K,) behaviour, in the order of `model.info.output_names`.
        filtered: (N,) expected counts of this frame; None if the kind has none.
        prediction: (N,) expected counts of the next frame.
        hidden: The hidden means; None if the kind has none.
        surprise: Nats per observed channel under the previous prediction; NaN for a lost frame.
        probabilities: By category and then by class; empty if the model decodes no category.
        alerts: The names of what is wrong with the input, such as `no_input`. For many frames, a
            list of those for each.
        decoded_sd: (K,) standard deviations of the errors in `decoded`, with NaN for a category;
            None if the checkpoint has no measure of them.
    """

    decoded: Floats
    filtered: Floats | None
    prediction: Floats
    hidden: Floats | None
    surprise: Floats
    probabilities: dict[str, dict[str, Floats]] = field(default_factory=dict)
    alerts: list[Any] = field(default_factory=list)
    decoded_sd: Floats | None = None


@dataclass(slots=True)
class Transition:
    """What the fields of B frames are computed from.

    Attributes:
        expected: The (B, N) prediction from before the frames.
        counts: The (B, N) frames, with NaN for a missing count.
        reading: The states after the frames, with their decoder's targets and filtered counts.
    """

    expected: Array
    counts: Array
    reading: Reading


@dataclass(frozen=True)
class OutputField:
    """One field of a frame's outputs.

    Attributes:
        name: Its name in `Step`, in `include` and in a reply.
        description: What the OpenAPI page says about it.
        per: What it has one number for. JSON gives outputs and classes by name, and a service
            gives channels in the sender's order. `alert` is one number for all the alerts.
        compute: Returns its values, with a row for each frame, or None if the model has none.
        by_default: Whether a request that has no `include` gets it.
        comes_with: The field that brings it along, if it is not asked for by its own name.
            Such a field is left out, and is not null, when the model has none.
        optional: Whether JSON may give null for it.
        always: Whether every reply has it, whatever `include` says.
    """

    name: str
    description: str
    per: Literal["output", "class", "channel", "unit", "frame", "alert"]
    compute: Callable[[Core, Transition], Array | None]
    by_default: bool = False
    comes_with: str | None = None
    optional: bool = False
    always: bool = False


def _decoded(core: Core, transition: Transition) -> Array:
    return core.outputs.decode(transition.reading.targets)


def _decoded_sd(core: Core, transition: Transition) -> Array | None:
    if core.uncertainty is None:
        return None
    return core.uncertainty.decoded_sd(transition.reading.state[:, core.places.uncertainty])


def _probabilities(core: Core, transition: Transition) -> Array | None:
    return core.outputs.probabilities(transition.reading.targets)


def _filtered(core: Core, transition: Transition) -> Array | None:
    return transition.reading.filtered


def _prediction(core: Core, transition: Transition) -> Array:
    return transition.reading.state[:, core.places.prediction]


def _hidden(core: Core, transition: Transition) -> Array | None:
    return core.dynamics.hidden(transition.reading.state[:, core.places.dynamics])


def _surprise(core: Core, transition: Transition) -> Array:
    """Return the mean negative log-likelihood of the observed channels, or NaN if none was."""
    xp = namespace(transition.counts)
    observed = ~xp.isnan(transition.counts)
    nats = core.nll(transition.reading.state, transition.counts, transition.expected)
    total = xp.where(observed, nats, 0).sum(1)
    channels = observed.sum(1, dtype=total.dtype)
    return total / xp.where(channels > 0, channels, xp.nan)


def _alerts(core: Core, transition: Transition) -> Array:
    return transition.reading.state[:, core.alerts_column]


_ROWS = (
    OutputField(
        name="decoded",
        description="Behaviour, in the recording's own units.",
        per="output",
        compute=_decoded,
        by_default=True,
    ),
    OutputField(
        name="probabilities",
        description="By category and class. It comes with `decoded`, if there is a category.",
        per="class",
        compute=_probabilities,
        comes_with="decoded",
    ),
    OutputField(
        name="filtered",
        description="Expected counts of this frame, and any features in their own units.",
        per="channel",
        compute=_filtered,
        by_default=True,
        optional=True,
    ),
    OutputField(
        name="prediction",
        description="Expected counts of the next frame, and any features in their own units.",
        per="channel",
        compute=_prediction,
        by_default=True,
    ),
    OutputField(
        name="hidden",
        description="The hidden means.",
        per="unit",
        compute=_hidden,
        optional=True,
    ),
    OutputField(
        name="surprise",
        description="Nats per observed channel.",
        per="frame",
        compute=_surprise,
        optional=True,
    ),
    OutputField(
        name="decoded_sd",
        description="The standard deviation of each decoded value's error. A category's is null.",
        per="output",
        compute=_decoded_sd,
        optional=True,
    ),
    OutputField(
        name="alerts",
        description=f"What is wrong with the input, of {', '.join(ALERTS)}. Absent if nothing is.",
        per="alert",
        compute=_alerts,
        always=True,
    ),
)

TABLE: dict[str, OutputField] = {row.name: row for row in _ROWS}

FIELDS = tuple(row.name for row in _ROWS if row.comes_with is None and not row.always)
"""The names that `include` takes."""

DEFAULT_FIELDS = tuple(row.name for row in _ROWS if row.by_default)


def compute_fields(core: Core, transition: Transition, wanted: Collection[str]) -> FieldValues:
    """Compute the wanted fields, and those that come with them, in the table's order."""
    values: FieldValues = {}
    for row in _ROWS:
        if row.always or row.name in wanted:
            values[row.name] = row.compute(core, transition)
        elif row.comes_with in wanted:
            companion = row.compute(core, transition)
            if companion is not None:
                values[row.name] = companion
    return values


def with_targets(values: FieldValues, core: Core, targets: Array) -> FieldValues:
    """Return the fields with `decoded`, and what comes with it, computed from other targets."""
    replaced = dict(values)
    if "decoded" in values:
        replaced["decoded"] = core.outputs.decode(targets)
    if "probabilities" in values:
        replaced["probabilities"] = core.outputs.probabilities(targets)
    return replaced


def allocate_like(values: FieldValues, frames: int) -> FieldValues:
    """Return uninitialised arrays for the same fields, with room for this many frames."""
    allocated: FieldValues = {}
    for name, rows in values.items():
        if rows is None:
            allocated[name] = None
        else:
            allocated[name] = np.empty((frames, *rows.shape[1:]), dtype=rows.dtype)
    return allocated


def copy_into(destination: FieldValues, frames: slice, values: FieldValues) -> None:
    """Copy the rows of each field to these frames of the destination."""
    for name, rows in values.items():
        if rows is not None:
            destination[name][frames] = rows


def select_rows(values: FieldValues, rows: int | slice | list[int]) -> FieldValues:
    """Return these rows of each field."""
    return {name: None if array is None else array[rows] for name, array in values.items()}


def by_class(probabilities: Floats, info: ModelInfo) -> dict[str, dict[str, Any]]:
    """Split the last axis of `probabilities` by category, and then by class."""
    columns = iter(np.moveaxis(probabilities, -1, 0))
    named = {}
    for category, classes in info.categories.items():
        named[category] = {name: next(columns) for name in classes}
    return named


def by_name(alerts: Floats) -> list[Any]:
    """Return the names of one frame's alerts, or a list of those for each of many frames."""
    if alerts.ndim == 0:
        return alert_names(float(alerts))
    return [alert_names(number) for number in alerts.tolist()]


def as_step(values: FieldValues, info: ModelInfo) -> Step:
    """Turn the fields of one frame, or of many, into the `Step` that the library returns."""
    attributes: FieldValues = values.copy()
    attributes["alerts"] = by_name(attributes["alerts"])
    if "probabilities" in attributes:
        attributes["probabilities"] = by_class(attributes["probabilities"], info)
    return Step(**attributes)

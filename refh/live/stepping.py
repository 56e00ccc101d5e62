"""Advancing one stream under its options: with its exclusions, its tracking and its learner."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from refh.arrays import Floats, as_bytes, as_rows
from refh.backends import INNER, Result, restarted
from refh.fields import FieldValues, with_targets
from refh.live.journal import StreamState
from refh.live.learner import Learner
from refh.live.options import Options
from refh.live.scoring import LabelScores
from refh.model import Model
from refh.pausing import Pausable


class Advanced(NamedTuple):
    """What T frames did to a stream.

    Attributes:
        state: The stream's state after them.
        result: What the backend computed, with the learner's decoded values in its outputs.
        targets: The (T, R) targets of those values as bytes, or empty if there is no learner.
    """

    state: StreamState
    result: Result
    targets: bytes


def advance(
    model: Model,
    options: Options,
    state: StreamState,
    counts: Floats,
    fields: tuple[str, ...],
    labels: Floats | None = None,
    new_trial: bool = False,
) -> Pausable[Advanced]:
    """Advance a stream by checked (T, N) counts and (T, K) labels, and pause between the frames.

    The outputs have `decoded` as well as the wanted fields, because a journal keeps it.
    """
    backend = model.backend_for(options.track)
    filter_state = restarted(backend.core, state.filter) if new_trial else state.filter
    counts = without_excluded(counts, options, model)
    fields = with_decoded(fields)
    if labels is None and not state.learner:
        result = yield from backend.scan(filter_state, counts, fields)
        return Advanced(StreamState(result.states[0]), result, targets=b"")

    learner = Learner(model.design, state)
    if new_trial:
        learner.restart()
    outputs = model.core.outputs
    truth = None if labels is None else outputs.encode(labels)
    targets = np.empty((len(counts), len(outputs.mean)), dtype=np.float32)

    has_started = bool(state.learner)

    def learn_from(t: int, step: Result) -> None:
        """Correct one frame's targets, and give the learner its label."""
        nonlocal has_started
        frame = step.outputs.pop("frames")
        plain = step.outputs.pop("targets")[0]
        label = None if truth is None or all(map(math.isnan, truth[t].tolist())) else truth[t]
        # The learner starts with the first label, however the frames are split into requests.
        has_started = has_started or label is not None
        if has_started:
            after = as_rows(step.states[0])
            targets[t] = learner.step(after, frame, plain, label, options.learn)
        else:
            targets[t] = plain

    result = yield from backend.scan(filter_state, counts, (*fields, *INNER), learn_from)
    result.outputs = with_targets(result.outputs, model.core, targets)
    after = learner.state(result.states[0]) if has_started else StreamState(result.states[0])
    return Advanced(after, result, as_bytes(targets))


def without_excluded(counts: Floats, options: Options, model: Model) -> Floats:
    """Return (T, N) counts in the model's order, with NaN for the excluded channels."""
    if not options.exclude:
        return counts
    masked = counts.copy()
    masked[:, [model.columns[name] for name in options.exclude]] = np.nan
    return masked


def with_decoded(fields: tuple[str, ...]) -> tuple[str, ...]:
    """Return the wanted fields and `decoded`, which a journal keeps."""
    return fields if "decoded" in fields else (*fields, "decoded")


def only_wanted(outputs: FieldValues, fields: Collection[str]) -> FieldValues:
    """Return the outputs without `decoded` and what comes with it, unless that was wanted."""
    if "decoded" in fields:
        return outputs
    unwanted = ("decoded", "probabilities")
    return {name: values for name, values in outputs.items() if name not in unwanted}


def scores_of(model: Model, state: StreamState) -> LabelScores | None:
    """Return a stream's recent scores, or None if it has had no label."""
    return Learner(model.design, state).scores() if state.learner else None

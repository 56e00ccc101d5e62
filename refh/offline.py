"""Running a model over a recording, with the same backend and numbers as a live stream."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from refh.backends import Backend, initial_state, restarted
from refh.checkpoint import ModelInfo, family_of
from refh.errors import RecordingError
from refh.families import Family
from refh.fields import FieldValues, allocate_like, copy_into
from refh.pausing import run_to_end
from refh.recording import Recording

_BLOCK_FRAMES = 1024
"""Frames that are converted and scanned at a time, which bounds the memory taken."""


def check_suits(info: ModelInfo, recording: Recording) -> None:
    """Refuse a recording with another bin width, or with values that the model cannot observe."""
    check_frames_suit(recording, info.bin_s, family_of(info))
    check_same_sorts(recording, info.channel_ids, info.feature_ids, "the recording", "the model")


def check_same_sorts(
    recording: Recording, ids: Sequence[str], feature_ids: Sequence[str], name: str, other: str
) -> None:
    """Refuse a recording that has counts where some `other` has a feature, or the reverse."""
    shared = set(ids) & set(recording.input_ids)
    differing = shared & (set(feature_ids) ^ set(recording.feature_ids))
    if differing:
        channel = min(differing)
        sorts = ["counts", "a real-valued feature"]
        own, others = sorts if channel in feature_ids else reversed(sorts)
        raise RecordingError(
            f"channel {channel!r} is {own} in {name}, and {others} in {other}; "
            "read the same variables with --features for both"
        )


def check_frames_suit(recording: Recording, bin_s: float, family: Family) -> None:
    """Do what `check_suits` does, for a model that is yet to be trained."""
    if not np.isclose(recording.bin_s, bin_s, rtol=1e-3, atol=0):
        raise RecordingError(
            f"the recording has {recording.bin_s * 1000:g} ms bins and the model "
            f"{bin_s * 1000:g} ms; use a model trained at that width"
        )
    counts = recording.counts
    if counts.size == 0:
        return
    family = family.of_column(0)
    has_fractions = counts.dtype.kind == "f"
    in_range = family.smallest <= counts.min() and counts.max() <= family.largest
    if not in_range or (family.integer_valued and has_fractions):
        raise RecordingError(f"each value must be {family.expects} for a {family.name} model")


def columns_of(info: ModelInfo, recording: Recording) -> list[int]:
    """Return the recording's column for each of the model's channels.

    Raises:
        RecordingError: The recording does not suit the model, or has other channels.
    """
    check_suits(info, recording)
    column_by_id = {name: column for column, name in enumerate(recording.input_ids)}
    fix = "use a model trained on these channels, or calibrate this one"
    for name in info.channel_ids:
        if name not in column_by_id:
            raise RecordingError(
                f"the recording has {len(column_by_id)} channels and lacks {name!r}, one of the "
                f"model's {len(info.channel_ids)}; {fix}"
            )
    if len(column_by_id) != len(info.channel_ids):
        raise RecordingError(
            f"the recording has {len(column_by_id)} channels and the model "
            f"{len(info.channel_ids)}; {fix}"
        )
    return [column_by_id[name] for name in info.channel_ids]


def scan_recording(
    backend: Backend, info: ModelInfo, recording: Recording, fields: Collection[str], first: int = 0
) -> Iterator[tuple[slice, FieldValues]]:
    """Yield the outputs from frame `first` on, a block at a time, with the frames of each block.

    The recording is one stream, whose filter restarts with each trial. The frames before `first`
    are filtered too, but give no outputs.
    """
    columns = columns_of(info, recording)
    state = initial_state(backend.core)
    for trial_start, trial_stop in recording.segments():
        edges = {*range(trial_start, trial_stop, _BLOCK_FRAMES), trial_stop}
        if trial_start < first < trial_stop:
            edges.add(first)
        if trial_start > 0:
            state = restarted(backend.core, state)
        for start, stop in pairwise(sorted(edges)):
            is_wanted = start >= first
            frames = recording.frames(slice(start, stop)).take(columns, axis=1)
            result = run_to_end(backend.scan(state, frames, fields if is_wanted else ()))
            state = result.states[0]
            if is_wanted:
                yield slice(start, stop), result.outputs


def gather(blocks: Iterable[tuple[slice, FieldValues]], frames: int) -> FieldValues:
    """Join blocks of outputs into one array of `frames` rows for each field."""
    gathered: FieldValues = {}
    for place, outputs in blocks:
        if not gathered:
            gathered = allocate_like(outputs, frames)
        copy_into(gathered, place, outputs)
    return gathered

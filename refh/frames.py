"""The check that every frame passes before it touches a stream.

Checked frames are float32, with NaN for a missing value. A NaN that a caller sends is refused:
it is far more often a bug upstream than a statement, so missing values are spelled `None`.
"""

import reprlib
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, TypeGuard

import numpy as np

from refh.arrays import Floats
from refh.errors import FrameError
from refh.families import Family, FrameRules
from refh.mixed_family import WithFeatures

_LARGEST_BYTE = 255


def check_frame(counts: Any, family: Family, channel_ids: Sequence[str], where: str = "") -> Floats:
    """Check one frame and return it as (N,). `None` and masked entries are missing.

    Raises:
        FrameError: The frame is not valid. The message begins with `where`.
    """
    if isinstance(counts, np.ndarray) and counts.ndim == 1:
        # A huge array would make a far larger list.
        _check_length(counts, family, channel_ids, where)
        if type(counts) is np.ndarray and counts.dtype.kind in "iu":
            frame = _convert_if_small(counts.tolist(), family.rules_for(channel_ids))
            if frame is not None:
                return frame
    values = counts.tolist() if hasattr(counts, "tolist") else counts
    if not isinstance(values, list | tuple):
        raise FrameError(
            f"{where}expected a list of {len(channel_ids)} counts, got {reprlib.repr(values)}"
        )
    _check_length(values, family, channel_ids, where)
    rules = family.rules_for(channel_ids)
    frame = _convert_if_plainly_valid(values, rules)
    if frame is not None:
        return frame
    for index, value in enumerate(values):
        if value is not None and not _is_valid(value, rules.of_column(index)):
            name = channel_ids[index]
            channel = str(index) if name == str(index) else f"{index} ({name!r})"
            raise FrameError(
                f"{where}channel {channel} is {reprlib.repr(value)}, but must be "
                f"{rules.of_column(index).expects}, or null if it is missing (None in Python)"
            )
    return np.array([np.nan if value is None else value for value in values], dtype=np.float32)


def check_frames(frames: Any, family: Family, channel_ids: Sequence[str]) -> Floats:
    """Check frames and return them as (T, N). Every count of a `None` frame is missing."""
    rows = np.asanyarray(frames) if hasattr(frames, "__array__") else frames
    if not isinstance(rows, list | tuple) and np.ndim(rows) == 0:
        raise FrameError(f"expected a list of frames, got {reprlib.repr(frames)}")
    if _is_plainly_valid_array(rows, family, channel_ids):
        return rows.astype(np.float32, order="C")
    checked = np.full((len(rows), len(channel_ids)), np.nan, dtype=np.float32)
    for t, row in enumerate(rows):
        if row is not None:
            checked[t] = check_frame(row, family, channel_ids, where=f"frame {t}: ")
    return checked


def _is_plainly_valid_array(
    rows: Any, family: Family, channel_ids: Sequence[str]
) -> TypeGuard[Floats]:
    """Say whether frames are a plain (T, N) array of valid numbers, without a loop over them."""
    if type(rows) is not np.ndarray or rows.dtype.kind not in "iuf":
        return False
    if rows.shape[1:] != (len(channel_ids),):
        return False
    return bool(family.rules_for(channel_ids).is_valid(rows.astype(np.float64)).all())


def _check_length(
    counts: Sequence[Any] | Floats, family: Family, channel_ids: Sequence[str], where: str
) -> None:
    if len(counts) != len(channel_ids):
        fix = "send one count for each channel"
        if isinstance(family, WithFeatures):
            fix = f"send {family.counts} counts and {len(family.feature_ids)} features in one row"
        if len(counts) > 0 and isinstance(counts[0], list | tuple):
            fix = "send several frames with `observe_many`, or as `frames` in JSON"
        raise FrameError(
            f"{where}got {len(counts)} counts, but the model has {len(channel_ids)} channels; {fix}"
        )


def _convert_if_plainly_valid(values: Sequence[Any], rules: FrameRules) -> Floats | None:
    """Convert a frame of valid Python numbers and Nones without a loop, or else return None."""
    types = set(map(type, values))
    if types == {int}:
        small = _convert_if_small(values, rules)
        if small is not None:
            return small
    if types <= {int, float, NoneType}:
        with suppress(OverflowError):
            frame = np.array(values, dtype=np.float64)  # None becomes NaN, which is not valid.
            missing = values.count(None) if NoneType in types else 0
            if np.count_nonzero(rules.is_valid(frame)) + missing == len(frame):
                return frame.astype(np.float32)
    return None


def _convert_if_small(integers: Sequence[int], rules: FrameRules) -> Floats | None:
    """Convert a frame of integers if they are the usual small counts, or else return None."""
    if not rules.accepts_integers_up_to(_LARGEST_BYTE):
        return None
    try:  # `bytes` checks and converts them several times faster than NumPy.
        return np.frombuffer(bytes(integers), np.uint8).astype(np.float32)
    except ValueError:
        return None


def _is_valid(value: Any, family: Family) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        return False
    if not family.smallest <= value <= family.largest:
        return False
    return not family.integer_valued or bool(value == int(value))

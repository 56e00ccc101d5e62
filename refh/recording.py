"""Binned counts and what was recorded beside them: what every reader returns."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refh.arrays import Floats
from refh.errors import RecordingError
from refh.families import MAX_COUNT
from refh.files import PathLike, write_atomically

FORMAT_VERSION = 1

PERIODS = {"radians": math.tau, "degrees": 360.0}
BEHAVIOR_TYPES = ("value", *PERIODS, "category")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Recording:
    """A checked recording of T frames and N channels.

    Args:
        counts: (T, N) counts per bin, or values from 0 to 1 for a Bernoulli model.
        bin_s: The width of a bin in seconds.
        behavior: (T, K) values to decode, NaN where unlabelled.
        behavior_names: K distinct names; `behavior_0`, ... by default.
        behavior_types: For each, `value` (the default), `radians`, `degrees` or `category`.
        category_names: By output, the texts that a category's numbers 0, 1, ... stand for.
        channel_ids: N distinct ids; `"0"`, `"1"`, ... by default.
        observed: (T, N), false where a count is unknown.
        start_s: The time at which the first bin starts.
        trial: (T,). A filter restarts wherever this changes.
        image_shape: (height, width), if each frame is an image.
        notes: What a reader chose, in sentences. They are not saved.
    """

    counts: NDArray[Any]
    bin_s: float
    behavior: Floats
    behavior_names: tuple[str, ...]
    behavior_types: tuple[str, ...]
    category_names: dict[str, tuple[str, ...]]
    channel_ids: tuple[str, ...]
    observed: NDArray[np.bool_] | None
    start_s: float
    trial: NDArray[Any] | None
    image_shape: tuple[int, ...] | None
    notes: tuple[str, ...]

    def __init__(
        self,
        counts: ArrayLike,
        bin_s: float,
        *,
        behavior: ArrayLike | None = None,
        behavior_names: Sequence[str] | None = None,
        behavior_types: Sequence[str] | None = None,
        category_names: Mapping[str, Sequence[str]] | None = None,
        channel_ids: Sequence[str] | None = None,
        observed: ArrayLike | None = None,
        start_s: float = 0.0,
        trial: ArrayLike | None = None,
        image_shape: Sequence[int] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        table = _numbers(counts, "counts")
        if table.ndim != 2 or 0 in table.shape:
            raise RecordingError(f"counts has shape {table.shape}; expected (frames, channels)")
        frames, channels = table.shape
        mask = check_observed(observed, table.shape)
        labels = _check_behavior(behavior, table.shape)
        outputs = _names(behavior_names, labels.shape[1], "behavior_names", "behavior_")
        if mask is not None and table.any(where=~mask):
            table = np.where(mask, table, 0)
        fields = {
            "counts": check_counts(table),
            "bin_s": seconds(bin_s, "bin_s"),
            "behavior": labels,
            "behavior_names": outputs,
            "behavior_types": _check_types(behavior_types, len(outputs)),
            "category_names": _check_category_names(category_names or {}, outputs, labels),
            "channel_ids": _names(channel_ids, channels, "channel_ids", ""),
            "observed": mask,
            "start_s": seconds(start_s, "start_s"),
            "trial": check_trial(trial, frames),
            "image_shape": _check_image_shape(image_shape, channels),
            "notes": tuple(notes),
        }
        self.__dict__.update(fields)
        if self.bin_s <= 0:
            raise RecordingError(f"bin_s is {self.bin_s}; expected a positive width in seconds")

    def __len__(self) -> int:
        return len(self.counts)

    def __repr__(self) -> str:
        return (
            f"Recording({len(self)} frames of {len(self.channel_ids)} channels, "
            f"bin_s={self.bin_s:g}, behavior={list(self.behavior_names)})"
        )

    def __getitem__(self, frames: slice) -> "Recording":
        """A stretch of consecutive frames, such as `recording[:1000]`."""
        if not isinstance(frames, slice) or frames.step not in (None, 1):
            raise TypeError("a recording is indexed by a slice of consecutive frames")
        return replace(
            self,
            counts=self.counts[frames],
            behavior=self.behavior[frames],
            observed=None if self.observed is None else self.observed[frames],
            start_s=self.start_s + frames.indices(len(self))[0] * self.bin_s,
            trial=None if self.trial is None else self.trial[frames],
        )

    def segments(self) -> list[tuple[int, int]]:
        """The (start, stop) of each trial; one pair if there are no trials."""
        if self.trial is None:
            return [(0, len(self))]
        changes = np.flatnonzero(self.trial[1:] != self.trial[:-1])
        return list(pairwise([0, *(int(t) + 1 for t in changes), len(self)]))

    def frames(self, index: Any = slice(None)) -> Floats:
        """`counts[index]` as float32, with NaN where unobserved."""
        values: Floats = self.counts[index].astype(np.float32)
        if self.observed is not None:
            values[~self.observed[index]] = np.nan
        return values

    def fingerprint(self) -> str:
        """A hash of the counts, by which a checkpoint recognises its training data."""
        digest = hashlib.sha256(f"{self.counts.shape}{self.counts.dtype}".encode())
        digest.update(self.counts.data)
        return digest.hexdigest()

    def save(self, path: PathLike) -> None:
        """Write the native `.npz`."""
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if v is not None}
        del arrays["notes"]
        if texts := arrays.pop("category_names"):
            arrays["category_names"] = json.dumps(texts)
        if not self.behavior_names:
            del arrays["behavior"], arrays["behavior_names"], arrays["behavior_types"]
        with write_atomically(path) as file:
            np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def _numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise RecordingError(f"{name} is ragged; give rows of equal length") from error
    if array.dtype.kind not in "biuf":
        raise RecordingError(f"{name} holds {array.dtype} values; expected numbers")
    return array


def seconds(value: ArrayLike, name: str) -> float:
    array = _numbers(value, name)
    if array.size != 1 or not np.isfinite(array).all():
        raise RecordingError(f"{name} must be one finite number of seconds")
    return float(str(array.flat[0] + 0))  # By way of text, so that a float32 0.05 stays 0.05.


def check_counts(counts: NDArray[Any]) -> NDArray[Any]:
    """Whole counts become uint16 and values from 0 to 1 float32, however they were stored."""
    lowest, highest = counts.min(), float(counts.max())
    if not (lowest >= 0 and highest <= MAX_COUNT):
        bad = ~((counts >= 0) & (counts.astype(np.float64) <= MAX_COUNT))
        fix = f"counts run from 0 to {MAX_COUNT}; mark unknown ones in `observed`"
    else:
        whole = counts.astype(np.uint16, order="C", copy=False)
        if counts.dtype.kind != "f" or np.array_equal(whole, counts):
            return whole
        if highest <= 1:
            return counts.astype(np.float32, order="C", copy=False)
        bad = whole != counts
        fix = "give whole spike counts per bin, not rates or smoothed values"
    frame, channel = np.argwhere(bad)[0]
    raise RecordingError(f"frame {frame}, channel {channel} is {counts[frame, channel]}: {fix}")


def check_observed(observed: ArrayLike | None, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
    if observed is None:
        return None
    mask = _numbers(observed, "observed").astype(bool, copy=False)
    if mask.shape != shape:
        raise RecordingError(f"observed has shape {mask.shape}; expected that of counts, {shape}")
    return None if mask.all() else mask


def _check_behavior(behavior: ArrayLike | None, shape: tuple[int, ...]) -> Floats:
    if behavior is None:
        return np.empty((shape[0], 0), dtype=np.float32)
    labels = _numbers(behavior, "behavior")
    labels = labels[:, None] if labels.ndim == 1 else labels
    if labels.ndim != 2 or len(labels) != shape[0]:
        raise RecordingError(
            f"behavior has shape {labels.shape} and counts {shape}; both need one row per frame, "
            "so transpose whichever has time along its columns"
        )
    if (np.abs(labels.astype(np.float64)) > 1e15).any():
        raise RecordingError("behavior holds infinite or huge values; use NaN where unlabelled")
    return labels.astype(np.float32, copy=False)


def _check_types(types: Sequence[str] | None, outputs: int) -> tuple[str, ...]:
    if types is None or set(types) <= {"value"}:
        return ("value",) * outputs
    if len(types) != outputs or not set(types) <= set(BEHAVIOR_TYPES):
        raise RecordingError(
            f"behavior_types is {list(types)[:8]}; give each of the {outputs} outputs one of "
            f"{', '.join(BEHAVIOR_TYPES)}"
        )
    return tuple(map(str, types))


def _check_category_names(
    texts: Mapping[str, Sequence[str]], outputs: tuple[str, ...], labels: Floats
) -> dict[str, tuple[str, ...]]:
    for name, kinds in texts.items():
        column = labels[:, outputs.index(name)] if name in outputs else np.array([-1])
        if not np.isin(column[~np.isnan(column)], np.arange(len(kinds))).all():
            raise RecordingError(
                f"category_names has {len(kinds)} texts for {name!r}; expected an output of that "
                f"name, numbered from 0 to {len(kinds) - 1}"
            )
    return {name: tuple(map(str, kinds)) for name, kinds in texts.items()}


def check_trial(trial: ArrayLike | None, frames: int) -> NDArray[Any] | None:
    if trial is None:
        return None
    labels = np.asarray(trial)
    if labels.shape != (frames,):
        raise RecordingError(f"trial has shape {labels.shape}; expected one per frame, ({frames},)")
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise RecordingError("trial holds NaN; give the frames between trials a number such as -1")
    return labels


def _check_image_shape(shape: Sequence[int] | None, channels: int) -> tuple[int, ...] | None:
    if shape is None:
        return None
    sides = _numbers(shape, "image_shape")
    if (
        sides.shape != (2,)
        or sides.dtype.kind == "f"
        or sides.min() < 1
        or sides.prod() != channels
    ):
        raise RecordingError(f"image_shape must be the height and width of {channels} pixels")
    return tuple(sides.tolist())


def _names(names: Sequence[str] | None, count: int, what: str, prefix: str) -> tuple[str, ...]:
    if names is None:
        return tuple(f"{prefix}{index}" for index in range(count))
    texts = tuple(
        name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        for name in np.ravel(names).tolist()
    )
    if len(texts) != count:
        raise RecordingError(f"{what} has {len(texts)} entries for {count} columns; give one each")
    if repeated := [name for name, times in Counter(texts).items() if times > 1]:
        raise RecordingError(f"{what} has {repeated[0]!r} more than once; make them distinct")
    return texts

"""The entries of a journal, and their bytes. docs/storage.md defines those.

Every stream has a journal of its last seconds, which holds `Frames` alone. A recording is a journal
that begins with a `Setup`, and has another at each change of model or options.
"""

import json
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refh.arrays import FLOAT32, FLOAT_BYTES, Floats, as_bytes
from refh.errors import RecordingError
from refh.live.options import Options

RECENT_S = 20.0
_MOST_RECENT_FRAMES = 2000
"""A stream's journal keeps that many seconds, but no more than this many frames."""

_JOINED_FRAMES = 64
"""So many frames of a usual array fill a page of SQLite's, which a smaller entry would take too."""

# An entry's first byte. A new layout takes a new number.
_FRAMES = 1
_SETUP = 2

_FRAMES_HEAD = struct.Struct("<BBHIIqd8s")  # kind, flags, K, T, N, seq, received, model hash
_FRAMES_HEADS = np.dtype(
    [
        ("kind", "u1"),
        ("flags", "u1"),
        ("outputs", "<u2"),
        ("frames", "<u4"),
        ("channels", "<u4"),
        ("seq", "<i8"),
        ("received", "<f8"),
        ("model_hash", "V8"),
    ]
)
"""The same head, for an array of them."""

_SETUP_HEAD = struct.Struct("<BIII")  # kind; the lengths of the text, the filter and the learner

# The flags of a `Frames` entry.
_NEW_TRIAL = 1
_SKIPPED = 2
_FLOAT_COUNTS = 4
_HAS_BEHAVIOR = 8
_HAS_TIMES = 16

_MISSING_BYTE = 255
"""Counts under this take one byte each, and this value marks a missing one."""

_FLOAT64 = np.dtype("<f8")


Entries: TypeAlias = NDArray[np.uint8]
"""Written entries of one length, as a row of bytes for each of many streams."""


class StreamState(NamedTuple):
    """All that a stream remembers.

    Attributes:
        filter: The model's state, as a backend takes it.
        learner: What the learner changes with every frame. It is empty until the first label.
        learned: What it changes a few times a second, which is large. It is empty until then.
    """

    filter: bytes
    learner: bytes = b""
    learned: bytes = b""


@dataclass(slots=True)
class Frames:
    """T consecutive frames of one request, and what they were decoded as.

    Attributes:
        seq: The index of the first.
        received: When they were applied, in seconds since 1970.
        model_hash: The model that decoded them, whose K outputs are the columns below.
        counts: (T, N), as sent and in the sender's order, with NaN where missing.
        decoded: (T, K).
        alerts: (T,), as `refh.watchdog.alert_names` takes them.
        behavior: (T, K) labels with NaN where there is none, or None if there is none at all.
        time_s: (T,) timestamps of the sender's, in the same way.
        new_trial: Whether the filter restarted before the first.
        skipped: Whether nobody sent them, and a jump in `seq` showed them to be lost.
    """

    seq: int
    received: float
    model_hash: str
    counts: Floats
    decoded: Floats
    alerts: Floats
    behavior: Floats | None = None
    time_s: Floats | None = None
    new_trial: bool = False
    skipped: bool = False

    @property
    def next_seq(self) -> int:
        """The index of the frame after the last."""
        return self.seq + len(self.counts)

    def since(self, seq: int) -> "Frames":
        """Return those of the frames whose index is at least `seq`."""
        return self if seq <= self.seq else self._part(seq - self.seq, len(self.counts))

    def before(self, seq: int) -> "Frames":
        """Return those of the frames whose index is under `seq`."""
        return self if seq >= self.next_seq else self._part(0, seq - self.seq)

    def in_pieces(self, frames: int) -> list["Frames"]:
        """Return the same frames as entries of at most this many."""
        if len(self.counts) <= frames:
            return [self]
        return [self._part(start, start + frames) for start in range(0, len(self.counts), frames)]

    def _part(self, start: int, stop: int) -> "Frames":
        rows = slice(start, stop)
        return replace(
            self,
            seq=self.seq + start,
            counts=self.counts[rows],
            decoded=self.decoded[rows],
            alerts=self.alerts[rows],
            behavior=None if self.behavior is None else self.behavior[rows],
            time_s=None if self.time_s is None else self.time_s[rows],
            new_trial=self.new_trial and start == 0,
        )

    def to_bytes(self) -> bytes:
        """Write the entry."""
        counts, flags = _packed(self.counts)
        flags += _NEW_TRIAL * self.new_trial + _SKIPPED * self.skipped
        blocks = [counts.tobytes(), as_bytes(self.decoded), as_bytes(self.alerts)]
        if self.behavior is not None:
            flags += _HAS_BEHAVIOR
            blocks.append(as_bytes(self.behavior))
        frames, channels = self.counts.shape
        outputs = self.decoded.shape[1]
        model_hash = bytes.fromhex(self.model_hash)
        head = _FRAMES_HEAD.pack(
            _FRAMES, flags, outputs, frames, channels, self.seq, self.received, model_hash
        )
        raw = head + b"".join(blocks)
        return raw if self.time_s is None else with_times(raw, self.time_s)


def entry_for_each_row(rows: Frames, seqs: ArrayLike, new_trials: ArrayLike = False) -> Entries:
    """Write an entry for each of many streams, whose frames are the rows of one `Frames`.

    They have no label and no timestamp. This is many times as fast as writing them singly.
    """
    counts, flags = _packed(rows.counts)
    heads = np.empty(len(counts), _FRAMES_HEADS)
    model_hash = bytes.fromhex(rows.model_hash)
    outputs = rows.decoded.shape[1]
    heads[:] = (_FRAMES, flags, outputs, 1, counts.shape[1], 0, rows.received, model_hash)
    heads["seq"] = seqs
    heads["flags"][np.asarray(new_trials)] += _NEW_TRIAL
    numbers = np.concatenate([rows.decoded, rows.alerts[:, None]], axis=1, dtype=FLOAT32)
    blocks = [heads[:, None], np.ascontiguousarray(counts), numbers]
    return np.concatenate([block.view(np.uint8) for block in blocks], axis=1)


def joined_entries(steps: Sequence[Entries]) -> Iterator[tuple[list[int], Entries]]:
    """Join consecutive results of `entry_for_each_row` for the same streams, without new trials.

    Yields:
        For each piece of the frames, the `seq` that follows it in each stream, and their entries.
    """
    # Counts that do not fit a byte make a longer entry, which cannot be joined to a short one.
    for _, alike in groupby(steps, key=lambda entries: entries.shape[1]):
        run = list(alike)
        for start in range(0, len(run), _JOINED_FRAMES):
            piece = np.stack(run[start : start + _JOINED_FRAMES], axis=1)
            streams, frames, size = piece.shape
            heads = piece[:, -1, : _FRAMES_HEAD.size].copy().view(_FRAMES_HEADS)
            next_seqs = heads["seq"] + 1
            heads["seq"] = next_seqs - frames
            heads["frames"] = frames
            alerts_start = size - FLOAT_BYTES
            decoded_start = alerts_start - FLOAT_BYTES * int(heads["outputs"][0, 0])
            _, *blocks = np.split(piece, [_FRAMES_HEAD.size, decoded_start, alerts_start], axis=2)
            flat = [heads.view(np.uint8), *(block.reshape(streams, -1) for block in blocks)]
            yield next_seqs.ravel().tolist(), np.concatenate(flat, axis=1)


def with_times(raw: bytes, time_s: Floats) -> bytes:
    """Add (T,) timestamps to a written `Frames` that has none. They are its last block."""
    kind, flags = raw[:2]
    return bytes([kind, flags + _HAS_TIMES]) + raw[2:] + time_s.astype(_FLOAT64).tobytes()


@dataclass(frozen=True)
class Setup:
    """The model, the options and the state with which the following frames were decoded.

    Attributes:
        cause: `start` of the recording, a change of `model` or of `options`, or a `reset`.
        seq: The index of the next frame.
        received: When it took effect, in seconds since 1970.
        model: The name under which the model was served. It is empty in the library.
        model_hash: Its weights.
        options: The stream's options.
        layout: What the frames' columns mean, as `layout_of` gives it.
        state: The stream's state.
    """

    cause: str
    seq: int
    received: float
    model: str
    model_hash: str
    options: Options
    layout: dict[str, Any]
    state: StreamState

    def to_bytes(self) -> bytes:
        """Write the entry."""
        fields = vars(self) | {"options": vars(self.options)}
        del fields["state"]
        text = json.dumps(fields).encode()
        head = _SETUP_HEAD.pack(_SETUP, len(text), len(self.state.filter), len(self.state.learner))
        return b"".join([head, text, *self.state])


Entry: TypeAlias = Frames | Setup


@lru_cache
def recent_frames(bin_s: float) -> int:
    """Return how many frames a stream's journal keeps."""
    return min(math.ceil(RECENT_S / bin_s), _MOST_RECENT_FRAMES)


def read_entry(raw: bytes) -> Entry:
    """Read an entry of either kind."""
    if raw[0] == _FRAMES:
        return read_frames(raw)
    if raw[0] == _SETUP:
        return _read_setup(raw)
    raise RecordingError("a newer refh wrote this journal; upgrade refh")


def read_frames(raw: bytes) -> Frames:
    """Read an entry that is known to be `Frames`."""
    _, flags, outputs, frames, channels, seq, received, model_hash = _FRAMES_HEAD.unpack_from(raw)
    offset = _FRAMES_HEAD.size

    def take(dtype: Any, *shape: int) -> Any:
        """Return a view of the next block."""
        nonlocal offset
        block = np.ndarray(shape, dtype, raw, offset)
        offset += block.nbytes
        return block

    if flags & _FLOAT_COUNTS:
        counts = take(FLOAT32, frames, channels)
    else:
        small = take(np.uint8, frames, channels)
        counts = np.where(small == _MISSING_BYTE, np.float32(np.nan), small)
    return Frames(
        seq=seq,
        received=received,
        model_hash=model_hash.hex(),
        counts=counts,
        decoded=take(FLOAT32, frames, outputs),
        alerts=take(FLOAT32, frames),
        behavior=take(FLOAT32, frames, outputs) if flags & _HAS_BEHAVIOR else None,
        time_s=take(_FLOAT64, frames) if flags & _HAS_TIMES else None,
        new_trial=bool(flags & _NEW_TRIAL),
        skipped=bool(flags & _SKIPPED),
    )


def _read_setup(raw: bytes) -> Setup:
    _, *sizes = _SETUP_HEAD.unpack_from(raw)
    blocks = "".join(f"{size}s" for size in sizes)
    text, filter_state, learner = struct.unpack_from(blocks, raw, _SETUP_HEAD.size)
    learned = raw[_SETUP_HEAD.size + sum(sizes) :]
    fields = json.loads(text)
    fields["options"] = Options.from_json(fields["options"])
    return Setup(**fields, state=StreamState(filter_state, learner, learned))


def _packed(counts: Floats) -> tuple[NDArray[Any], int]:
    """Return the counts as they are stored, and the flag for that: one byte each, if they fit."""
    limited = np.fmin(counts, _MISSING_BYTE)  # This turns NaN into that value too.
    small = np.maximum(limited, 0).astype(np.uint8)
    if np.count_nonzero((small != limited) | (counts >= _MISSING_BYTE)):
        return counts.astype(FLOAT32, copy=False), _FLOAT_COUNTS
    return small, 0

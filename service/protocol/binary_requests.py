"""Parsing requests in the binary form, which docs/binary.md defines."""

import math
import struct
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from refh.arrays import FLOAT32, FLOAT_BYTES
from service import limits
from service.problems import Problem
from service.protocol.binary_versions import INCLUDED, MAGIC, NO_SEQ, SLOTS
from service.protocol.json_text import most_values
from service.protocol.observation import (
    BulkFrames,
    LabelColumns,
    Observation,
)
from service.protocol.packed_counts import PackedCounts

# The flags of a request's head, which say what follows the counts.
_HAS_MASK = 1
_HAS_TIMES = 2

# The flags of a request's entry.
_REFUSE_GAP = 1
_NEW_TRIAL = 2
_KNOWN_FLAGS = {1: _REFUSE_GAP, 2: _REFUSE_GAP | _NEW_TRIAL}
_FLAGS_IN_WORDS = {1: "on_gap 0 or 1", 2: "flags from 0 to 3"}

_REQUEST_HEAD = struct.Struct("<2sBBBBHIIII")
_REQUEST_ENTRY = struct.Struct("<q16sB7x")  # seq, incarnation, flags

_REQUEST_ENTRIES = np.dtype(
    [("seq", "<i8"), ("incarnation", "S16"), ("flags", "u1"), ("zeros", "V7")]
)
"""The same entry, for an array of them."""


_DTYPES: dict[int, np.dtype[Any]] = {1: np.dtype("<u2"), 2: np.dtype("<f4")}
_TIME_DTYPE = np.dtype("<f8")
_LONGEST_UTF8_CHARACTER = 4
_NO_INCARNATION = bytes(16)


class _Head(NamedTuple):
    """The fields of `_REQUEST_HEAD`."""

    magic: bytes
    version: int
    dtype_code: int
    include: int
    flags: int
    labels: int
    streams: int
    frames: int
    channels: int
    text_length: int


class Message(NamedTuple):
    """The parts of a request. `times` and `labels` have a row for each stream, if it has them."""

    head: _Head
    entries: bytes
    counts: PackedCounts
    times: Any
    labels: Any
    label_names: list[str]
    text: bytes
    model: str | None
    streams: list[str]


def parse_observation(raw: bytes, stream: str) -> Observation:
    """Parse a message that has frames of one stream."""
    (request,) = observations_in(_parse(raw, stream))
    return request


def parse_bulk(raw: bytes) -> Message:
    """Parse a message that has one frame for each of the streams that it names."""
    return _parse(raw, None)


def observations_in(message: Message) -> Iterator[Observation]:
    """Yield each stream's share of a request."""
    head = message.head
    single = head.frames == 1
    fields = _included_fields(head.include, head.version)
    entries = _REQUEST_ENTRY.iter_unpack(message.entries)
    version = head.version
    unknown_flags = ~_KNOWN_FLAGS[version]
    for index, (seq, incarnation, flags) in enumerate(entries):
        if not NO_SEQ <= seq < limits.SEQ or flags & unknown_flags:
            raise _malformed(
                f"entry {index} needs a seq from -1 to 2^53 - 1, and {_FLAGS_IN_WORDS[version]}"
            )
        request = Observation(message.streams[index], message.counts, single, fields)
        request.index = index
        request.model = message.model
        request.binary_version = version
        request.refuse_gap = flags & _REFUSE_GAP != 0
        request.new_trial = flags & _NEW_TRIAL != 0
        if seq != NO_SEQ:
            request.seq = seq
        if incarnation != _NO_INCARNATION:
            request.incarnation = incarnation.decode("latin-1")
        if message.times is not None:
            row = message.times[index].tolist()
            request.time_s = [None if math.isnan(time_s) else time_s for time_s in row]
        if head.labels:
            request.behavior = LabelColumns(message.labels[index], message.label_names)
        yield request


def arrays_in(message: Message) -> BulkFrames | None:
    """Return a bulk message as arrays, or None if it has more than frames, or a faulty entry."""
    entries = np.frombuffer(message.entries, _REQUEST_ENTRIES)
    if message.times is not None or message.labels is not None:
        return None
    if entries["flags"].max() > _REFUSE_GAP or entries["seq"].min() < NO_SEQ:
        return None
    if entries["seq"].max() >= limits.SEQ:
        return None
    return BulkFrames(
        key=message.text,
        streams=message.streams,
        counts=message.counts,
        fields=_included_fields(message.head.include, message.head.version),
        seqs=entries["seq"],
        incarnations=entries["incarnation"],
        model=message.model,
    )


def _parse(raw: bytes, route_stream: str | None) -> Message:
    """Parse a request. If the route names no stream, the message names one for each frame."""
    is_bulk = route_stream is None
    head = _parse_head(raw, is_bulk)
    dtype = _DTYPES[head.dtype_code]
    shape = (head.streams * head.frames, head.channels)
    size = shape[0] * shape[1]
    values_start = _REQUEST_HEAD.size + head.streams * _REQUEST_ENTRY.size
    mask_start = values_start + size * dtype.itemsize
    has_mask = bool(head.flags & _HAS_MASK)
    has_times = bool(head.flags & _HAS_TIMES)
    times_start = mask_start + size * has_mask
    labels_start = times_start + shape[0] * _TIME_DTYPE.itemsize * has_times
    text_start = labels_start + shape[0] * head.labels * FLOAT_BYTES
    length = text_start + head.text_length
    if len(raw) != length:
        raise _malformed(f"it has {len(raw)} bytes, and its head describes {length}")

    values = np.ndarray(shape, dtype, raw, values_start)
    mask = np.ndarray(shape, np.uint8, raw, mask_start) if has_mask else None
    counts = PackedCounts(values, mask, head.frames)
    times = None
    if has_times:
        times = np.ndarray((head.streams, head.frames), _TIME_DTYPE, raw, times_start)
    text = raw[text_start:]
    labels = None
    label_names = []
    if head.labels:
        text, _, last_line = text.rpartition(b"\n")
        label_names = _parse_label_names(last_line, head.labels)
        labels = np.ndarray((head.streams, head.frames, head.labels), FLOAT32, raw, labels_start)
    model, streams = _parse_text(text, head.streams if is_bulk else 0)
    if route_stream is not None:
        streams = [route_stream]
    entries = raw[_REQUEST_HEAD.size : values_start]
    return Message(head, entries, counts, times, labels, label_names, text, model, streams)


def _parse_head(raw: bytes, is_bulk: bool) -> _Head:
    """Read a request's head, and refuse one that is malformed or over a limit."""
    if len(raw) < _REQUEST_HEAD.size or not raw.startswith(MAGIC):
        raise _malformed(f"it must begin with a {_REQUEST_HEAD.size}-byte head, and that with 'rf'")
    head = _Head._make(_REQUEST_HEAD.unpack_from(raw))
    if head.version not in SLOTS:
        detail = (
            f"got binary version {head.version}, and this refh reads 1 to {max(SLOTS)}; "
            "send one of those, or JSON"
        )
        raise Problem(422, "unsupported_version", detail)
    include_limit = 2 ** len(INCLUDED[head.version])
    if head.dtype_code not in _DTYPES or head.include >= include_limit:
        raise _malformed(f"its type must be 1 or 2, and include under {include_limit}")
    if head.version == 1 and (head.flags > _HAS_MASK or head.labels):
        raise _malformed("in version 1, its mask must be 0 or 1, and the next two bytes 0")
    if head.flags > _HAS_MASK | _HAS_TIMES:
        raise _malformed("the flags of its head must be from 0 to 3")

    must_be_one = head.frames if is_bulk else head.streams
    if must_be_one != 1 or head.streams * head.frames * head.channels == 0:
        expected = "one frame of each stream" if is_bulk else "frames of one stream"
        raise _malformed(
            f"got {head.streams} streams, {head.frames} frames and {head.channels} channels; "
            f"expected {expected}"
        )
    if head.streams > limits.ROWS:
        raise limits.too_many("streams", head.streams, limits.ROWS)
    if head.frames > limits.FRAMES:
        raise limits.too_many("frames", head.frames, limits.FRAMES)
    longest_ids = head.streams * limits.ID_LENGTH * _LONGEST_UTF8_CHARACTER
    if head.text_length > longest_ids + limits.SETTINGS_BYTES:
        raise _malformed(f"its text has {head.text_length} bytes, which is more than its ids need")
    return head


def _parse_text(raw: bytes, id_lines: int) -> tuple[str | None, list[str]]:
    """Return the model's name, if there is one, and the streams' ids."""
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        raise _malformed("its text is not UTF-8") from None
    model, *streams = text.split("\n", maxsplit=id_lines + 1)
    if len(streams) != id_lines:
        raise _malformed(
            f"its text must be a model's name or nothing, then {id_lines} lines of ids"
        )
    if len(model) > limits.NAME_LENGTH:
        raise _malformed(f"its model's name has over {limits.NAME_LENGTH} characters")
    return model or None, streams


def _parse_label_names(line: bytes, count: int) -> list[str]:
    """Return the names of the columns of labels."""
    problem = _malformed(f"its text must end with a line that lists {count} distinct names in JSON")
    if most_values(line) > limits.SETTINGS_VALUES:
        raise problem
    try:
        names = orjson.loads(line)
    except orjson.JSONDecodeError:
        raise problem from None
    is_texts = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not is_texts or not len(names) == len(set(names)) == count:
        raise problem
    return list(names)


@cache
def _included_fields(include: int, version: int) -> tuple[str, ...]:
    return tuple(name for bit, name in enumerate(INCLUDED[version]) if include & (1 << bit))


def _malformed(why: str) -> Problem:
    return Problem(422, "invalid_binary", f"the binary message is malformed: {why}")

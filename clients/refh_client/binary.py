"""The binary form of observe requests and their replies, which docs/binary.md defines."""

import json
import struct
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from refh_client.annotations import NO_ANNOTATIONS, Annotations
from refh_client.counts import Counts
from refh_client.errors import ServiceError
from refh_client.fields import FIELDS, Field, Layout, include_flags
from refh_client.numbering import NumberedFrames
from refh_client.results import Acknowledgement, Floats, Json, Step, StreamResult

MEDIA_TYPE = "application/vnd.refh"

VERSION = 2
FIRST_VERSION = 1
"""It has no `new_trial`, `behavior`, `time_s`, `alerts` or `decoded_sd`."""

_MAGIC = b"rf"
_REFUSE_GAP = 1
_NEW_TRIAL = 2
_HAS_MASK = 1
_HAS_TIMES = 2
_MAX_LABEL_COLUMNS = 2**16 - 1
_UINT16_COUNTS = 1
_FLOAT32_COUNTS = 2
_OK = 200
_NO_SEQ = -1
_SEQ_LIMIT = 2**53
_FLOAT32 = np.dtype("<f4")

_SLOT_NAMES = (
    "decoded",
    "filtered",
    "prediction",
    "hidden",
    "surprise",
    "probabilities",
    "alerts",
    "decoded_sd",
)
"""The fields of a binary reply, in its order. A later service may add more, which are skipped."""
_FIRST_VERSION_SLOTS = 6
_SLOTS = tuple(field for name in _SLOT_NAMES for field in FIELDS if field.name == name)

_REQUEST_HEADER = struct.Struct("<2sBBBBHIIII")
"""Magic, version, dtype, include, flags, label columns, streams, frames, channels, text's size."""
_REQUEST_ENTRY = struct.Struct("<q16sB7x")
"""For each stream: seq, incarnation, flags."""
_SECTION_HEADER = struct.Struct("<2sBBH2xII")
"""Magic, version, slots, status, streams, frames. Each slot's width and the text's size follow."""
_SIZE_BYTES = 4
_SECTION_ENTRY = struct.Struct("<IIq16s")
"""For each stream: place in the request, missed, seq, incarnation."""


class _Section(NamedTuple):
    """The header of one section of a reply, with the offsets at which its parts start."""

    status: int
    streams: int
    frames: int
    widths: list[int]
    entries_start: int
    values_start: int
    text_start: int
    end: int


def pack(
    counts: Counts,
    numbered: Sequence[NumberedFrames],
    *,
    include: Sequence[str],
    model: str | None = None,
    stream_ids: Sequence[str] = (),
    annotations: Annotations = NO_ANNOTATIONS,
    version: int = VERSION,
) -> bytes | None:
    """Encode a request for the frames of one stream, or for one frame of each of `stream_ids`.

    `numbered` has one entry for each stream. Return None if the binary form cannot express the
    request. The client then sends JSON, which can express it or lets the service say what is wrong.
    """
    flags = include_flags(include)
    names = [model or "", *stream_ids]
    if flags is None or not all(name.isprintable() for name in names):
        return None

    if version == FIRST_VERSION and "decoded_sd" in include:
        return None

    label_names, label_values = _label_table(annotations.behavior)
    labels = _pack_optional(label_values, "<f4")
    times = _pack_optional(annotations.time_s, "<f8")
    if labels is None or times is None or len(label_names) > _MAX_LABEL_COLUMNS:
        return None
    if label_names:
        names.append(json.dumps(label_names))
    text = "\n".join(names).encode()

    entries = []
    for frames in numbered:
        if not _NO_SEQ <= frames.seq < _SEQ_LIMIT:
            return None
        incarnation = (frames.incarnation or "").encode()
        entry_flags = _REFUSE_GAP * frames.refuse_gap + _NEW_TRIAL * frames.new_trial
        entries.append(_REQUEST_ENTRY.pack(frames.seq, incarnation, entry_flags))

    dtype_code, values = _pack_values(counts.values)
    mask = b"" if counts.missing is None else counts.missing.tobytes()
    rows, channels = counts.values.shape
    streams = len(numbered)
    header = _REQUEST_HEADER.pack(
        _MAGIC,
        version,
        dtype_code,
        flags,
        _HAS_MASK * bool(mask) + _HAS_TIMES * bool(times),
        len(label_names),
        streams,
        rows // streams,
        channels,
        len(text),
    )
    return b"".join([header, *entries, values, mask, times, labels, text])


def unpack(raw: bytes, include: Sequence[str], single: bool) -> Iterator[tuple[int, StreamResult]]:
    """Decode a reply, and yield each stream's place in the request together with its result.

    `include` is what the request asked for. If `single` is true, each stream sent one frame, and
    the arrays get no time axis.
    """
    offset = 0
    while offset < len(raw):
        section = _read_section(raw, offset)
        text = _read_text(raw, section)
        entries = _SECTION_ENTRY.iter_unpack(raw[section.entries_start : section.values_start])
        offset = section.end
        if section.status != _OK:
            for place, *_ in entries:
                yield place, ServiceError(section.status, text)
            continue
        outputs = _read_outputs(raw, section, text, include, single)
        has_outputs = outputs[0]["decoded"] is not None or outputs[0]["decoded_sd"] is not None
        output_names = tuple(text["output_names"]) if has_outputs else ()
        for (place, missed, seq, incarnation), fields in zip(entries, outputs, strict=True):
            step = Step(
                seq=seq,
                missed=missed,
                output_names=output_names,
                model_hash=text.get("model_hash"),
                **fields,
            )
            yield place, Acknowledgement(step, incarnation.decode())


def read_refusal(raw: bytes) -> ServiceError | None:
    """Return the error in the reply for one stream, or None if the frames were applied.

    Raises:
        ValueError: `raw` is not a binary reply.
    """
    section = _read_section(raw, 0)
    if section.status == _OK:
        return None
    return ServiceError(section.status, _read_text(raw, section))


def _pack_values(values: Floats) -> tuple[int, bytes]:
    """Return a dtype's code and the values in it. That is uint16 if it holds them exactly."""
    with np.errstate(invalid="ignore"):
        integers = values.astype("<u2")
    if (integers == values).all():
        return _UINT16_COUNTS, integers.tobytes()
    return _FLOAT32_COUNTS, values.tobytes()


def _label_table(labels: Sequence[Json | None]) -> tuple[list[str], list[Any]]:
    """Return every name that the labels have, and each frame's values for those names in turn."""
    names = list(dict.fromkeys(name for label in labels for name in label or ()))
    values = [(label or {}).get(name) for label in labels for name in names]
    return names, values


def _pack_optional(values: Sequence[Any], dtype: str) -> bytes | None:
    """Write numbers with NaN for None, or return None if any is not a finite number of the dtype.

    A class's name is one such value, and only JSON can carry it.
    """
    if not values:
        return b""
    largest = float(np.finfo(dtype).max)
    for value in values:
        is_number = type(value) in (int, float) and abs(value) <= largest
        if value is not None and not is_number:
            return None
    return np.array(values, dtype=dtype).tobytes()


def _read_section(raw: bytes, offset: int) -> _Section:
    """Read the header at `offset`. Raise ValueError if no section starts there."""
    sizes_start = offset + _SECTION_HEADER.size
    try:
        magic, version, slots, status, streams, frames = _SECTION_HEADER.unpack_from(raw, offset)
        if version == FIRST_VERSION:
            slots = _FIRST_VERSION_SLOTS
        *widths, text_size = struct.unpack_from(f"<{slots + 1}I", raw, sizes_start)
    except struct.error:
        raise ValueError("the reply is shorter than a section's header") from None
    if magic != _MAGIC:
        raise ValueError("the reply is not in the binary form")
    entries_start = sizes_start + (slots + 1) * _SIZE_BYTES
    values_start = entries_start + streams * _SECTION_ENTRY.size
    text_start = values_start + streams * frames * sum(widths) * _FLOAT32.itemsize
    return _Section(
        status=status,
        streams=streams,
        frames=frames,
        widths=widths,
        entries_start=entries_start,
        values_start=values_start,
        text_start=text_start,
        end=text_start + text_size,
    )


def _read_text(raw: bytes, section: _Section) -> Json:
    """Parse the JSON that ends a section. It describes the model, or the problem."""
    text: Json = json.loads(raw[section.text_start : section.end].decode())
    return text


def _read_outputs(
    raw: bytes, section: _Section, model: Json, include: Sequence[str], single: bool
) -> list[dict[str, Any]]:
    """Return the output fields of each stream in a section, by name."""
    outputs: list[dict[str, Any]] = [{} for _ in range(section.streams)]
    axes = (section.streams,) if single else (section.streams, section.frames)
    offset = section.values_start
    widths = chain(section.widths, repeat(0))  # An earlier service has fewer slots.
    for field, width in zip(_SLOTS, widths, strict=False):
        if _is_absent(field, width, include, model):
            for fields in outputs:
                fields[field.name] = _absent_value(field, section.frames, single)
            continue
        # The copy is writable, and does not keep the rest of the reply in memory.
        block = np.ndarray((*axes, width), _FLOAT32, buffer=raw, offset=offset).copy()
        offset += block.nbytes
        if field.layout in (Layout.SCALAR, Layout.NAMES):
            block = block[..., 0]
        for row, fields in enumerate(outputs):
            if field.layout is Layout.BY_CLASS:
                fields[field.name] = _by_class(block[row], model["categories"])
            elif field.layout is Layout.NAMES:
                fields[field.name] = _by_bit(block[row], model["alert_names"])
            else:
                fields[field.name] = block[row]
    return outputs


def _is_absent(field: Field, width: int, include: Sequence[str], model: Json) -> bool:
    """Tell whether a reply lacks a field. A model without outputs decodes an empty array."""
    if width > 0:
        return False
    if model["output_names"]:
        return True
    return field.layout is not Layout.BY_OUTPUT or field.name not in include


def _absent_value(field: Field, frames: int, single: bool) -> Any:
    """Return what a step holds for a field that the reply lacks."""
    if field.layout is Layout.BY_CLASS:
        return {}
    if field.layout is Layout.NAMES:
        return [] if single else [[] for _ in range(frames)]
    return None


def _by_bit(values: Floats, names: list[str]) -> list[Any]:
    """Return the names whose bits are set in one frame's number, or such a list for each frame."""
    if values.ndim > 0:
        return [_by_bit(value, names) for value in values]
    bits = int(values)
    return [name for bit, name in enumerate(names) if bits & 2**bit]


def _by_class(values: Floats, categories: dict[str, list[str]]) -> dict[str, dict[str, Floats]]:
    """Name the entries of the last axis of `values`, which has each category's classes in turn."""
    columns = iter(values.T)
    named = {}
    for category, classes in categories.items():
        named[category] = {name: next(columns) for name in classes}
    return named

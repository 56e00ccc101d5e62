"""Writing replies in the binary form, which docs/binary.md defines."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import orjson

from refh.arrays import FLOAT_BYTES, as_bytes
from refh.fields import FieldValues
from refh.model import Model
from refh.watchdog import ALERTS
from service.problems import Problem
from service.protocol.binary_versions import MAGIC, NO_SEQ, SLOTS
from service.protocol.observation import (
    BulkObserved,
    Observed,
)

_SECTION_HEADS = {  # magic, version, number of slots, status, S, T, widths, text length
    version: struct.Struct(f"<2sBBH2xII{len(slots)}II") for version, slots in SLOTS.items()
}
_SECTION_ENTRY = struct.Struct("<IIq16s")  # place in the request, missed, seq, incarnation

_SECTION_ENTRIES = np.dtype(
    [("place", "<u4"), ("missed", "<u4"), ("seq", "<i8"), ("incarnation", "S16")]
)
"""The same entry, for an array of them."""

_PIECE_BYTES = 2**16


def encode_observed(observed: Observed) -> list[bytes]:
    """Write a result as one section of a reply, in pieces, in the version of its request."""
    version = observed.requests[0].binary_version
    first = observed.changes[0].new
    assert first.last
    streams = len(observed.changes)
    frames = first.next_seq - first.last.seq

    entries = []
    for request, change in zip(observed.requests, observed.changes, strict=True):
        last = change.new.last
        assert last
        incarnation = change.new.incarnation.encode()
        entries.append(_SECTION_ENTRY.pack(request.index, last.missed, last.seq, incarnation))

    text = _describe_model(observed.model, first.model, version)
    return _section(version, streams, frames, b"".join(entries), observed.outputs, text)


def encode_bulk_observed(observed: BulkObserved, version: int) -> list[bytes]:
    """Write the reply to `BulkFrames`, in pieces."""
    streams = len(observed.seqs)
    entries = np.zeros(streams, _SECTION_ENTRIES)
    entries["place"] = np.arange(streams)
    entries["seq"] = observed.seqs
    entries["incarnation"] = observed.incarnations
    text = _describe_model(observed.model, observed.name, version)
    return _section(version, streams, 1, entries.tobytes(), observed.outputs, text)


def encode_refusal(problem: Problem, version: int, index: int = 0) -> bytes:
    """Write the refusal of the request's stream number `index` as one section of a reply."""
    text = _padded(problem.body())
    widths = [0] * len(SLOTS[version])
    head = _section_head(version, problem.status, streams=1, frames=0, widths=widths, text=text)
    return head + _SECTION_ENTRY.pack(index, 0, NO_SEQ, b"") + text


def encode_bulk(
    groups: list[Observed], refused: dict[int, Problem], version: int
) -> Iterator[bytes]:
    """Write the reply to `POST /observe`, in pieces."""
    sections = chain(
        chain.from_iterable(map(encode_observed, groups)),
        (encode_refusal(problem, version, index) for index, problem in refused.items()),
    )
    piece = bytearray()
    for section in sections:
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
        piece += section
    yield bytes(piece)


def _section(
    version: int, streams: int, frames: int, entries: bytes, outputs: FieldValues, text: bytes
) -> list[bytes]:
    """Write a section with these outputs, in pieces."""
    blocks = []
    widths = []
    for name in SLOTS[version]:
        values = outputs.get(name)
        if values is None or (name == "alerts" and not np.count_nonzero(values)):
            widths.append(0)
        else:
            blocks.append(as_bytes(values))
            widths.append(values.size // (streams * frames))
    head = _section_head(version, 200, streams, frames, widths, text)
    section = b"".join([head, entries, *blocks, text])
    return [section[start : start + _PIECE_BYTES] for start in range(0, len(section), _PIECE_BYTES)]


def _section_head(
    version: int, status: int, streams: int, frames: int, widths: list[int], text: bytes
) -> bytes:
    """Write the head of a section. Version 1 has a zero in place of the number of slots."""
    slots = 0 if version == 1 else len(widths)
    head = _SECTION_HEADS[version]
    return head.pack(MAGIC, version, slots, status, streams, frames, *widths, len(text))


@lru_cache(64)
def _describe_model(model: Model, name: str, version: int) -> bytes:
    """Return the text that ends a section."""
    description: dict[str, Any] = {
        "model": name,
        "model_hash": model.hash,
        "output_names": model.info.output_names,
        "categories": model.info.categories,
    }
    if "alerts" in SLOTS[version]:
        description["alert_names"] = ALERTS
    return _padded(orjson.dumps(description))


def _padded(text: bytes) -> bytes:
    """Pad a section's text with spaces, so that the next section's numbers are aligned."""
    return text + b" " * (-len(text) % FLOAT_BYTES)

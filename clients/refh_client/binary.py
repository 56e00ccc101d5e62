"""The binary form of an observe exchange, which the manual's page on formats defines."""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refh_client.errors import ServiceError
from refh_client.numbering import Asking
from refh_client.results import Answer, Step

MEDIA_TYPE = "application/vnd.refh"
FIELDS = ("decoded", "filtered", "prediction", "hidden", "surprise")

_REQUEST = struct.Struct("<2sBBBB2xIIII")
_ASKING = struct.Struct("<q16sB7x")
_SECTION = struct.Struct("<2sBxH2xII6II")
_ANSWER = struct.Struct("<IIq16s")
REFUSAL_HEAD = _SECTION.size + _ANSWER.size


@dataclass(frozen=True)
class Counts:
    """(T, N) float32, with zero where `missing`."""

    values: Any
    missing: Any

    @classmethod
    def of(cls, frames: Any) -> "Counts | None":
        """None unless it is a table of numbers. JSON then carries it, to be refused by name."""
        try:
            if not isinstance(frames, np.ndarray) or frames.dtype == object:
                frames = _table(frames)
            if frames.ndim != 2 or not frames.size or frames.dtype.kind not in "iuf":
                return None
            with np.errstate(over="ignore"):
                return cls(np.ma.filled(frames, 0).astype("<f4"), np.ma.getmaskarray(frames))
        except (TypeError, ValueError, StopIteration):
            return None

    @classmethod
    def stack(cls, parts: Sequence["Counts | None"]) -> "Counts | None":
        given = [part for part in parts if part]
        if len(given) < len(parts) or len({part.values.shape for part in given}) != 1:
            return None
        return cls(np.vstack([p.values for p in given]), np.vstack([p.missing for p in given]))

    def to_bytes(self) -> bytes:
        return bytes(self.values.tobytes() + (self.missing.tobytes() * bool(self.missing.any())))


def _table(frames: Any) -> Any:
    if all(type(row) is np.ndarray and row.dtype != object for row in frames):
        return np.array(frames)
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in frames]
    width = len(next(row for row in rows if row is not None))
    rows = [[None] * width if row is None else row for row in rows]
    if any(isinstance(value, bool) for row in rows for value in row):
        raise TypeError
    missing = [[value is None for value in row] for row in rows]
    return np.ma.masked_array([[0 if v is None else v for v in row] for row in rows], missing)


def pack(
    counts: Counts, askings: Sequence[Asking], names: Sequence[str], include: Sequence[str]
) -> bytes | None:
    """`names` is the model's or "", then any ids. None if only JSON can say it."""
    if not (set(include) <= set(FIELDS) and all(name.isprintable() for name in names)):
        return None
    if not all(-1 <= asking.seq < 2**53 for asking in askings):
        return None
    rows, channels = counts.values.shape
    text, bits = "\n".join(names).encode(), sum(1 << FIELDS.index(name) for name in set(include))
    sizes = len(askings), rows // len(askings), channels, len(text)
    with np.errstate(invalid="ignore"):
        short = counts.values.astype("<u2")
    if whole := bool((short == counts.values).all()):
        counts = Counts(short, counts.missing)
    head = _REQUEST.pack(b"rf", 1, 1 if whole else 2, bits, bool(counts.missing.any()), *sizes)
    entries = (_ASKING.pack(a.seq, (a.incarnation or "").encode(), a.refuse_gap) for a in askings)
    return b"".join([head, *entries, counts.to_bytes(), text])


def unpack(raw: bytes, include: Sequence[str], single: bool) -> Iterator[tuple[int, Answer]]:
    """Each stream's place in the request, and its answer."""
    offset = 0
    while offset < len(raw):
        _, _, status, streams, frames, *widths, text = _SECTION.unpack_from(raw, offset)
        start = offset + _SECTION.size
        offset = start + streams * _ANSWER.size
        entries, blocks = _ANSWER.iter_unpack(raw[start:offset]), []
        shape = (streams * frames,) if single else (streams, frames)
        for width in widths:
            block = np.frombuffer(raw, "<f4", streams * frames * width, offset).copy()
            blocks.append(block.reshape(*shape, width))
            offset += block.nbytes
        about = json.loads(raw[offset : (offset := offset + text)])
        for row, (index, missed, seq, incarnation) in enumerate(entries):
            if status != 200:
                yield index, ServiceError(status, about)
            else:
                step = _step(seq, missed, [block[row] for block in blocks], about, include)
                yield index, (step, incarnation.decode())


def _step(seq: int, missed: int, blocks: list[Any], about: Any, include: Sequence[str]) -> Step:
    decoded, filtered, prediction, hidden, surprise = (
        block if block.size else None for block in blocks[:-1]
    )
    names, probabilities = (), {}
    if "decoded" in include:
        names, decoded, columns = tuple(about["output_names"]), blocks[0], iter(blocks[-1].T)
        for name, kinds in about["categories"].items():
            probabilities[name] = {kind: next(columns) for kind in kinds}
    surprise = None if surprise is None else surprise[..., 0][()]
    return Step(seq, missed, names, decoded, filtered, prediction, hidden, surprise, probabilities)

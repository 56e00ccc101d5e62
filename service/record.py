"""One stream as a store keeps it, and the versioned bytes that SQLite and Redis hold."""

import struct
from dataclasses import dataclass, field, replace

import numpy as np
import orjson

from refh.arrays import Floats
from refh.errors import RefhError

FORMAT_VERSION = 1
_HEAD = struct.Struct("<HqqdqI16sIIIII")
"""Of one size, so that SQLite can write a record over the last. docs/formats.md has the fields."""

_FLOAT = np.dtype("<f4")


class StoreError(RefhError):
    """The store cannot be read or written just now."""


@dataclass(slots=True)
class LastRequest:
    """Enough to recognise a repeat of the last request, and to answer it again."""

    seq: int
    missed: int
    frame: bytes
    """Its last frame."""
    expected: bytes
    """The prediction of that frame."""
    reading: bytes = b""
    """Its decoder's targets and filtered counts, if the batch that it was in rounded them."""
    digest: bytes = b""
    """Of its frames, if there were several."""
    start: bytes = b""
    """The state before its frames, if there were several."""


@dataclass(slots=True)
class Record:
    """A state is a row of little-endian float32, and means nothing under another `model_hash`.

    A record is never changed. It is not frozen, because that triples the cost of making one.
    """

    incarnation: str
    next_seq: int
    model: str
    model_hash: str
    state: bytes
    written: float
    """When, in seconds since 1970."""
    channel_ids: tuple[str, ...] | None = None
    """The sender's order, if it is not the model's."""
    lost: int = 0
    """Frames of this incarnation that were skipped or null."""
    last: LastRequest | None = None
    _version: str = field(default="", init=False, compare=False)

    @property
    def live(self) -> bool:
        return bool(self.state)

    @property
    def version(self) -> str:
        """What a compare-and-swap compares. The time tells two histories apart after a rollback."""
        if not self._version:
            self._version = f"{self.incarnation}:{self.next_seq}:{int(self.written * 1e6)}"
        return self._version

    def row(self) -> Floats:
        return as_rows(self.state)

    def expired(self) -> "Record":
        """What is left of an idle stream, so that its id cannot start again unnoticed."""
        return replace(
            self, incarnation=f"{self.incarnation}-", state=b"", channel_ids=None, last=None
        )

    def to_bytes(self) -> bytes:
        last = self.last or _NO_REQUEST
        text = orjson.dumps((self.incarnation, self.model, self.model_hash, self.channel_ids))
        head = _HEAD.pack(
            *(FORMAT_VERSION, self.next_seq, self.lost, self.written),
            *(last.seq, last.missed, last.digest),
            *(len(text), len(self.state), len(last.frame), len(last.reading), len(last.start)),
        )
        parts = self.state, last.frame, last.expected, last.reading, last.start
        return b"".join((head, text, *parts))

    @classmethod
    def from_bytes(cls, raw: bytes) -> "Record":
        if (version := int.from_bytes(raw[:2], "little")) != FORMAT_VERSION:
            raise StoreError(
                f"a stream has format version {version}, and this refh reads {FORMAT_VERSION}; "
                "upgrade refh"
            )
        _, next_seq, lost, written, seq, missed, digest, *sizes = _HEAD.unpack_from(raw)
        layout = "{0}s{1}s{2}s{2}s{3}s{4}s".format(*sizes)
        text, state, frame, expected, reading, start = struct.unpack_from(layout, raw, _HEAD.size)
        incarnation, model, model_hash, ids = orjson.loads(text)
        last = LastRequest(seq, missed, frame, expected, reading, digest if start else b"", start)
        identity = incarnation, next_seq, model, model_hash
        return cls(*identity, state, written, ids and tuple(ids), lost, last if frame else None)


_NO_REQUEST = LastRequest(0, 0, b"", b"")


def as_rows(raw: bytes, rows: int = 1) -> Floats:
    return np.frombuffer(raw, _FLOAT).reshape(rows, -1)


def as_bytes(values: Floats) -> bytes:
    return values.astype(_FLOAT, copy=False).tobytes()


def each_as_bytes(rows: Floats) -> list[bytes]:
    if len(rows) == 1 or not rows.size:
        return [as_bytes(rows)] * len(rows)
    return list(np.ascontiguousarray(rows, _FLOAT).view(f"V{4 * rows.shape[1]}").ravel().tolist())

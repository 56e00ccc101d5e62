"""One stream as a store keeps it, and the versioned bytes that SQLite and Redis hold."""

import struct
from dataclasses import dataclass, replace

import numpy as np
import orjson

from refh.arrays import Floats
from refh.errors import RefhError

FORMAT_VERSION = 1
_HEAD = struct.Struct("<HII")
"""The version, the length of the JSON that follows, and the length of the state after that."""


class StoreError(RefhError):
    """The store cannot be read or written just now."""


@dataclass(frozen=True, slots=True)
class LastRequest:
    """Enough to recognise a repeat of the last request, and to answer it again."""

    seq: int
    digest: str
    missed: int
    state: bytes
    """The state just before its first frame."""


@dataclass(frozen=True, slots=True)
class Record:
    """A state is a row of little-endian float32, and means nothing under another `model_hash`."""

    incarnation: str
    next_seq: int
    model: str
    model_hash: str
    state: bytes
    written: float
    """When, in seconds since 1970."""
    channel_ids: tuple[str, ...] | None = None
    """The sender's order, if it is not the model's."""
    last: LastRequest | None = None

    @property
    def live(self) -> bool:
        return bool(self.state)

    @property
    def version(self) -> str:
        """What a compare-and-swap compares."""
        return f"{self.incarnation}:{self.next_seq}"

    def row(self) -> Floats:
        return state_row(self.state)

    def expired(self) -> "Record":
        """What is left of an idle stream, so that its id cannot start again unnoticed."""
        return replace(
            self, incarnation=f"{self.incarnation}-", state=b"", channel_ids=None, last=None
        )

    def to_bytes(self) -> bytes:
        last = self.last
        fields = [self.incarnation, self.next_seq, self.model, self.model_hash, self.written]
        head = orjson.dumps(
            [*fields, self.channel_ids, last and [last.seq, last.digest, last.missed]]
        )
        lengths = _HEAD.pack(FORMAT_VERSION, len(head), len(self.state))
        return b"".join([lengths, head, self.state, last.state if last else b""])

    @classmethod
    def from_bytes(cls, raw: bytes) -> "Record":
        version, head, size = _HEAD.unpack_from(raw)
        if version != FORMAT_VERSION:
            raise StoreError(
                f"a stream has format version {version}, and this refh reads {FORMAT_VERSION}; "
                "upgrade refh"
            )
        start = _HEAD.size + head
        incarnation, seq, model, model_hash, written, ids, last = orjson.loads(
            raw[_HEAD.size : start]
        )
        last = last and LastRequest(last[0], last[1], last[2], raw[start + size :])
        state = raw[start : start + size]
        return cls(incarnation, seq, model, model_hash, state, written, ids and tuple(ids), last)


def state_row(state: bytes) -> Floats:
    return np.frombuffer(state, dtype="<f4")[None]


def state_bytes(state: Floats) -> bytes:
    return state.astype("<f4", copy=False).tobytes()

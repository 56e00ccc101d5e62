"""A request to advance a stream and its result, whatever the route or the encoding."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from refh.families import Family
from refh.fields import DEFAULT_FIELDS, FieldValues, select_rows
from refh.model import Model
from refh.pausing import Pausable
from service.stores import Change


class Counts(Protocol):
    """The counts of a message, which cannot be checked until the stream's model is known."""

    frames: int
    """How many frames the message has for each of its streams."""

    def checked(self, index: int, family: Family, channel_ids: Sequence[str]) -> bytes:
        """Return the frames of the message's stream number `index` as float32, NaN where missing.

        Raises:
            FrameError: They are not valid for this family and these channels.
        """


class BulkCounts(Protocol):
    """The counts of a request with one frame for each of B streams."""

    def all_checked(self, family: Family, channel_ids: Sequence[str]) -> Pausable[Floats | None]:
        """Return the (B, N) frames as float32 with NaN where missing, or None if any is faulty."""


class LabelColumns(NamedTuple):
    """One stream's labels in a binary message: (T, C) values with NaN for none, and the C names."""

    values: Floats
    names: list[str]


@dataclass(slots=True)
class LongMessage:
    """A message whose frames are left for a worker process to parse, and how it is written."""

    pieces: list[bytes]
    encoding: "Encoding"


@dataclass(slots=True, eq=False)
class Observation:
    """One stream's share of an observe request.

    Attributes:
        stream: The stream's id.
        counts: Its frames, or the entire message if that is too long for the event loop.
        single: Whether it is one frame, and not a list of frames.
        fields: The output fields that the reply is to have.
        seq: The index of the first frame, if the sender numbers them.
        refuse_gap: Whether a `seq` that jumps ahead is refused, and not filled with lost frames.
        incarnation: The incarnation that the stream must still have, if the sender gave one.
        model: The name of the model that the stream must run on, if the sender gave one.
        index: Its place in a request for many streams.
        new_trial: Whether the filter restarts before the first frame, after any gap.
        binary_version: The version of the binary form that it came in, or 0 for JSON.
        behavior: Its unchecked labels, if it has any: `LabelColumns`, or a list for its frames.
        time_s: Its unchecked list of timestamps, if it has one.
    """

    stream: str
    counts: Counts | LongMessage
    single: bool = True
    fields: tuple[str, ...] = DEFAULT_FIELDS
    seq: int | None = None
    refuse_gap: bool = False
    incarnation: str | None = None
    model: str | None = None
    index: int = 0
    new_trial: bool = False
    binary_version: int = 0
    behavior: Any = None
    time_s: Any = None


@dataclass(slots=True)
class Observed:
    """The result of one frame of each of several streams, or of several frames of one stream.

    The streams share a model, an order of channels and the wanted fields.

    Attributes:
        model: The model that the streams run on.
        requests: One for each stream.
        changes: For each stream, its record before and after. A repeat has the same record twice.
        outputs: A row for each frame, with the channels in the sender's order.
        encoded: For a long message, the reply that the worker wrote. `outputs` is then empty.
    """

    model: Model
    requests: Sequence[Observation]
    changes: Sequence[Change]
    outputs: FieldValues
    encoded: list[bytes] | None = None

    def select(self, rows: list[int]) -> "Observed":
        """Return the result of some of the streams, each of which has one frame."""
        requests = [self.requests[row] for row in rows]
        changes = [self.changes[row] for row in rows]
        return Observed(self.model, requests, changes, select_rows(self.outputs, rows))

    def split(self) -> list["Observed"]:
        """Return each stream's own result. Each stream has one frame."""
        if len(self.requests) == 1:
            return [self]
        results = []
        for row, request in enumerate(self.requests):
            outputs = select_rows(self.outputs, slice(row, row + 1))
            results.append(Observed(self.model, [request], [self.changes[row]], outputs))
        return results


class BulkFrames(NamedTuple):
    """A request with one frame for each of B streams and nothing beside it, as arrays.

    Attributes:
        key: It is the same for requests that name the same model and streams in the same order.
        streams: Their ids.
        counts: Their frames.
        fields: The output fields that the reply is to have.
        seqs: (B,). Each frame's index, or -1 if the sender gave none.
        incarnations: (B,). The incarnation that each stream must have, or empty bytes.
        model: The name of the model that they must run on, if the sender gave one.
    """

    key: bytes
    streams: Sequence[str]
    counts: BulkCounts
    fields: tuple[str, ...]
    seqs: NDArray[np.int64]
    incarnations: NDArray[np.bytes_]
    model: str | None


class BulkObserved(NamedTuple):
    """The result of `BulkFrames`: the model with its name, and a row for each stream."""

    model: Model
    name: str
    seqs: NDArray[np.int64]
    incarnations: NDArray[np.bytes_]
    outputs: FieldValues


@dataclass(frozen=True)
class Encoding:
    """How one stream's request and its reply are written: as JSON, or in the binary form.

    Attributes:
        media_type: The Content-Type of a reply.
        parse: Reads a request, given its bytes and its stream's id.
        encode: Writes the reply in pieces, each of which is quick to write.
        check_size: Refuses a long request that would take too much memory to parse, given its
            bytes and the most values that a frame can have. None if parsing takes no memory.
    """

    media_type: str
    parse: Callable[[bytes, str], Observation]
    encode: Callable[[Observed], Iterable[bytes]]
    check_size: Callable[[bytes, int], None] | None = None

"""A request to advance a stream and its result, whatever the route or the encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from refh.arrays import Floats
from refh.model import Model
from service.record import Record

DEFAULT_FIELDS = ("decoded", "filtered", "prediction")

Outputs: TypeAlias = dict[str, Floats | None]


@dataclass(slots=True)
class Observation:
    stream: str
    values: Any
    """Unchecked: JSON's frame or list of frames, or a binary message's `Packed` counts."""
    single: bool = True
    fields: tuple[str, ...] = DEFAULT_FIELDS
    seq: int | None = None
    refuse_gap: bool = False
    incarnation: str | None = None
    model: str | None = None
    index: int = 0
    """Its place in a request for many streams."""
    message: "Message | None" = None
    """Set if it is too long for the frame path, so that a worker reads it again."""


@dataclass(slots=True)
class Message:
    pieces: list[bytes]
    binary: bool


@dataclass(slots=True)
class Observed:
    """One frame of each of several streams that share a model and options, or frames of one.

    The outputs have a row for each frame, with channels in the sender's order.
    """

    model: Model
    requests: Sequence[Observation]
    records: Sequence[Record]
    outputs: Outputs
    encoded: list[bytes] | None = None
    """In place of the outputs, the reply that a worker made."""

    def only(self, rows: list[int]) -> "Observed":
        place = slice(rows[0], rows[0] + 1) if len(rows) == 1 else rows
        return Observed(
            self.model,
            [self.requests[row] for row in rows],
            [self.records[row] for row in rows],
            {name: v if v is None else v[place] for name, v in self.outputs.items()},
        )

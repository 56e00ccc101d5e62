"""The table of output fields, which drives `include`, the JSON parser and the binary form.

To add a field, add a row to `FIELDS` and an attribute of the same name to `results.Step`. Put
the attribute last, with a default.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Layout(Enum):
    """How a field arranges its values for one frame."""

    SCALAR = auto()
    """One number. JSON has null for NaN."""
    VECTOR = auto()
    """A list of numbers. JSON has null if the model does not compute the field."""
    BY_OUTPUT = auto()
    """One number for each decoded output, of which there may be none. JSON names them."""
    BY_CLASS = auto()
    """One number for each class of each category. JSON names both."""
    NAMES = auto()
    """A list of names. JSON leaves out an empty one, and the binary form has a bit for each."""


@dataclass(frozen=True)
class Field:
    """One output of a step.

    Attributes:
        name: Its name in `include`, in JSON and in `Step`.
        layout: How it arranges its values.
        include_bit: Its flag in a binary request, or None if it has none. An `include` that names
            such a field is sent as JSON.
        default: Whether the service sends it when a request has no `include`.
    """

    name: str
    layout: Layout
    include_bit: int | None
    default: bool = False


FIELDS = (
    Field("decoded", Layout.BY_OUTPUT, include_bit=1, default=True),
    Field("filtered", Layout.VECTOR, include_bit=2, default=True),
    Field("prediction", Layout.VECTOR, include_bit=4, default=True),
    Field("hidden", Layout.VECTOR, include_bit=8),
    Field("surprise", Layout.SCALAR, include_bit=16),
    Field("decoded_sd", Layout.BY_OUTPUT, include_bit=32),
    Field("probabilities", Layout.BY_CLASS, include_bit=None),  # It comes with `decoded`.
    Field("alerts", Layout.NAMES, include_bit=None),  # Every reply has it.
)

DEFAULT_INCLUDE = tuple(field.name for field in FIELDS if field.default)

_INCLUDE_BITS = {field.name: field.include_bit for field in FIELDS}


def include_flags(include: Sequence[str]) -> int | None:
    """Return `include` as the flags of a binary request, or None if some name has no flag."""
    flags = 0
    for name in include:
        bit = _INCLUDE_BITS.get(name)
        if bit is None:
            return None
        flags |= bit
    return flags

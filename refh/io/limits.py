"""The most that a file may ask for. Each is checked before the memory is taken."""

import math
from collections.abc import Sequence

from refh.errors import RecordingError

ARRAY_BYTES = 16 * 2**30
DEPTH = 32
NODES = 500_000
"""Variables, groups and cells in one file."""

CHANNELS = 100_000
COLUMNS = 1_000_000
LINE_BYTES = 16 * 2**20

SMALL = 2**24
"""An array of fewer values than this is never refused for being mostly empty."""

EMPTINESS = 20_000
"""A larger one may have this many values for each spike, stored value or byte behind it."""


def check_array(what: str, shape: Sequence[int], itemsize: int, stored: int, fix: str) -> None:
    """Refuse an array that is too large, or that `stored` items cannot plausibly stand for."""
    values, sides = math.prod(int(side) for side in shape), " by ".join(f"{n:,.15g}" for n in shape)
    if values * itemsize > ARRAY_BYTES:
        raise RecordingError(
            f"{what} would take {sides} values, over the limit of {ARRAY_BYTES >> 30} GiB; {fix}"
        )
    if values > max(SMALL, EMPTINESS * stored):
        raise RecordingError(f"{what} would take {sides} values, nearly all of them empty; {fix}")


class Budget:
    """Counts the nodes of one walk through a file."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, depth: int, nodes: int = 1) -> None:
        self._spent += nodes
        fix = "save the spikes and behaviour in a file of their own"
        if depth > DEPTH:
            raise RecordingError(f"it is nested more than {DEPTH} levels deep; {fix}")
        if self._spent > NODES:
            raise RecordingError(f"it holds more than {NODES:,} variables and cells; {fix}")

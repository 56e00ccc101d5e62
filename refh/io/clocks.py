"""Finding the variable that gives the time of each row of another."""

from collections.abc import Collection

import numpy as np

from refh.errors import RecordingError
from refh.io import names
from refh.io.choice import is_steady
from refh.io.options import NONE, UnclearError
from refh.io.variables import Clock, Contents, Matrix, finite, is_whole


def find_clock(
    contents: Contents, matrix: Matrix, key: str | None, flag: str, taken: Collection[str] = ()
) -> tuple[Clock, int] | None:
    """The clock that `key` names, or the evident one, and its length."""
    if key == NONE:
        return None
    if key:
        vector = contents.matrix(key, flag)
        if len(vector.sides) != 1 or vector.size not in matrix.shape:
            raise RecordingError(
                f"{flag} {key} is {vector.summary()} and {matrix.key} is {matrix.summary()}; "
                "expected one time for each frame"
            )
        return _clock(vector), vector.size
    if matrix.clock:
        return matrix.clock, -1
    found = [v for v in clocks(contents) if v.size in matrix.shape and v.key != matrix.key]
    found = [vector for vector in found if vector.key not in taken]
    if not found:
        return None
    best = max(_closeness(vector.key, matrix.key) for vector in found)
    first, *others = (v for v in found if _closeness(v.key, matrix.key) == best)
    if rivals := [v.key for v in others if not np.array_equal(v.peek.ravel(), first.peek.ravel())]:
        raise UnclearError(
            f"{names.listed([first.key, *rivals])} could each be the clock of {matrix.key}; "
            f"pick one with {flag} KEY",
            [flag, first.key],
        )
    return _clock(first), first.size


def clocks(contents: Contents) -> list[Matrix]:
    if contents.clocks is None:
        vectors = [v for v in contents.matrices() if len(v.sides) == 1 and not (v.clock or v.role)]
        found = [v for v in vectors if names.is_time(v.key) and _mostly_rises(v)]
        if contents.table and not found:
            found = [v for v in vectors[:2] if is_steady(v) and not is_whole(v.peek)][:1]
        contents.clocks = found
    return contents.clocks


def _mostly_rises(vector: Matrix) -> bool:
    steps = np.diff(finite(vector.peek.ravel()).astype(np.float64))
    return not vector.texts and bool((steps > 0).sum() > (steps < 0).sum())


def _closeness(clock: str, key: str) -> tuple[int, int, int]:
    """`hand_t` goes with `hand_pos`, a clock with its own group, and a plain `t` with the rest."""
    groups = [names.parent(name).split(".") for name in (clock, key)]
    shared = names.shared_start(groups[0], groups[1])
    own = [word for word in names.words(clock) if not (names.is_time(word) or names.tick_s(word))]
    stems = {word[:3] for word in names.words(key)}
    alike = sum(1 if word[:3] in stems else -1 for word in own)
    if own and names.is_behavior("_".join(own)) and names.is_behavior(key):
        alike = max(alike, 0) + 1
    return shared - len(groups[0]), shared, alike


def _clock(vector: Matrix) -> Clock:
    return Clock(vector.key, lambda: vector.load().ravel(), names.tick_s(vector.key))

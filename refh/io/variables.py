"""What every reader returns: the variables of a source, by dotted key, loaded only when used."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refh.errors import RecordingError
from refh.io import limits, names
from refh.io.options import UnclearError

Values: TypeAlias = NDArray[Any]
Role: TypeAlias = Literal["counts", "behavior", "other"] | None
"""What the format says that a variable is. `other` is used only when asked for by name."""

_PEEK = 2**21


@dataclass(frozen=True, eq=False)
class Clock:
    """The time of each row of a matrix."""

    key: str
    times: Callable[[], Values]
    tick_s: float | None = None
    """Seconds in one unit of `times`, if the source states it."""
    step_s: float | None = None
    """The exact spacing, if the source states it."""
    stops: Values | None = None
    """Each row holds until then, as a trial's target does."""

    @classmethod
    def regular(cls, key: str, start_s: float, step_s: float, rows: int) -> "Clock":
        return cls(key, lambda: start_s + np.arange(rows) * step_s, 1.0, step_s)


@dataclass(eq=False)
class Matrix:
    """An array of numbers. `fetch` takes a slice for each axis."""

    key: str
    shape: tuple[int, ...]
    fetch: Callable[[tuple[slice, ...]], Values]
    role: Role = None
    time_axis: int | None = None
    clock: Clock | None = None
    columns: Sequence[str] | None = None
    observed: Values | None = None
    trial: Values | None = None
    types: Sequence[str] | None = None
    """For each column, an entry of `Recording.behavior_types`."""
    texts: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """For each column that held text, the texts that its numbers index."""
    values: str | None = None
    """`checked` for counts that this project wrote, and `native` for others in its layout."""
    members: Sequence["Matrix"] = ()
    """The variables that this was put together from."""
    fault: str | None = None
    """Why it cannot be used, such as a cell of a table that is not a number."""

    @classmethod
    def of(cls, key: str, array: Any, **details: Any) -> "Matrix":
        return cls(key, tuple(array.shape), array.__getitem__, **details)

    @classmethod
    def of_texts(cls, key: str, texts: Sequence[str], which: Values | None = None) -> "Matrix":
        """A column of text, as categories. `which` picks the rows, and -1 is a missing one."""
        kinds = sorted({text.strip() for text in texts} - {""}, key=names.natural)
        code = {text: float(index) for index, text in enumerate(kinds)}
        codes = np.array([*(code.get(text.strip(), np.nan) for text in texts), np.nan], np.float32)
        column = codes[:-1] if which is None else codes[which]
        return cls.of(key, column, types=["category"], texts={0: tuple(kinds)})

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sides(self) -> tuple[int, ...]:
        """The shape without its ones, which MATLAB adds freely."""
        return tuple(side for side in self.shape if side != 1)

    def load(self) -> Values:
        if self.fault:
            raise RecordingError(self.fault)
        return np.asarray(self.fetch((slice(None),) * len(self.shape)))

    @cached_property
    def peek(self) -> Values:
        """Enough to judge by: all of a small array, and the start of a large one."""
        keep = list(self.shape)
        while math.prod(keep) > _PEEK:
            longest = keep.index(max(keep))
            keep[longest] = (keep[longest] + 1) // 2
        return np.asarray(self.fetch(tuple(slice(side) for side in keep)))

    def summary(self) -> str:
        sides = " by ".join(map(str, self.shape)) if self.sides else "one number"
        return f"{sides}, as text" if self.texts else sides


@dataclass(frozen=True, eq=False)
class Spikes:
    times: Values
    unit: Values
    """For each spike, an index into `ids`."""
    ids: Sequence[str]

    @classmethod
    def of_trains(cls, trains: Sequence[Matrix], ids: Sequence[str]) -> "Spikes":
        """NaN pads the shorter columns of a table, and is no spike."""
        total = sum(train.size for train in trains)
        limits.check_array("the spike times", [total], 8, total, "split the recording")
        times, lengths, end = np.empty(total), [], 0
        for train in trains:
            values = train.load().ravel()
            values = values[~np.isnan(values)]
            times[end : end + len(values)] = values
            lengths.append(len(values))
            end += len(values)
        return cls(times[:end], np.repeat(index_range(len(trains)), lengths), ids)


@dataclass(eq=False)
class Trains:
    """The spike times of several units."""

    key: str
    size: int
    load: Callable[[], Spikes]
    role: Role = None
    members: Sequence[Matrix] = ()
    """The variables that this was put together from."""
    tick_s: float | None = None
    in_samples: bool = False
    """The format says that the times are sample numbers."""
    named: bool = True
    """False if the ids are only positions."""
    quality: dict[str, str] = field(default_factory=dict)
    """A label such as `good`, by id."""
    intervals: list[Values] | None = None
    """For each unit, the (start, stop) rows in which it was observed."""

    def summary(self) -> str:
        return f"{self.size:,} values in trains"


@dataclass(eq=False)
class Words:
    key: str
    texts: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.texts)

    def summary(self) -> str:
        return "text" if len(self.texts) == 1 else f"{len(self.texts)} texts"


@dataclass(eq=False)
class Unread:
    """Something that is never loaded. `reason` follows its name in a sentence, with the fix."""

    key: str
    reason: str

    def summary(self) -> str:
        return f"not read: it {self.reason}"


Variable: TypeAlias = Matrix | Trains | Words | Unread


@dataclass(eq=False)
class Contents:
    format: str
    variables: dict[str, Variable] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    table: bool = False
    """The variables are the columns of one table."""
    header: bool = True
    invalid: Values | None = None
    """(start, stop) rows in which nothing was observed."""
    image_shape: Any = None
    clocks: list[Matrix] | None = None
    """The variables that could be clocks, once they have been looked for."""

    def add(self, *variables: Variable) -> None:
        self.variables.update({variable.key: variable for variable in variables})

    def matrices(self) -> list[Matrix]:
        return [v for v in self.variables.values() if isinstance(v, Matrix) and v.size]

    def find(self, key: str, flag: str) -> list[Variable]:
        """The variable that a key names, or all those under a group or matching a pattern.

        The end of a key is enough if it is unique, and `/` may stand for the dots.
        """
        found = self.matches(key, flag)
        if not found:
            raise RecordingError(
                f"{flag} names {key!r}, which it does not hold; choose from "
                f"{names.nearest(key, list(self.variables))}"
            )
        usable = [variable for variable in found if not isinstance(variable, Unread)]
        if not usable and isinstance(first := found[0], Unread):
            raise RecordingError(f"{first.key} {first.reason}")
        return list(usable)

    def matrix(self, key: str, flag: str) -> Matrix:
        first, *others = self.find(key, flag)
        is_group = any(not other.key.startswith(f"{first.key}.") for other in others)
        if is_group or not isinstance(first, Matrix):
            raise RecordingError(f"{flag} names {key!r}; expected numbers, in one array")
        return first

    def matches(self, key: str, flag: str) -> list[Variable]:
        if key in self.variables:
            return [self.variables[key]]
        wanted = f".{key.strip('/').replace('/', '.')}.".casefold()
        groups: dict[str, list[Variable]] = {}
        for variable in self.variables.values():
            path = f".{variable.key}.".casefold()
            if "*" in key:
                if fnmatchcase(path, wanted.replace("[", "[[]")):
                    groups.setdefault(key, []).append(variable)
            elif (place := path.rfind(wanted)) >= 0:
                groups.setdefault(variable.key[: place + len(wanted) - 2], []).append(variable)
        if exact := [group for group in groups if f".{group}.".casefold() == wanted]:
            return groups[exact[0]]
        if len(groups) > 1:
            raise UnclearError(
                f"{flag} {key} could be any of {names.listed(groups)}; give the whole key",
                [flag, next(iter(groups))],
            )
        return next(iter(groups.values()), [])


def index_range(count: int) -> Values:
    """0 to `count` - 1 in a small type, because there is one for every spike."""
    if count > limits.CHANNELS:
        raise RecordingError(
            f"it has {count:,} units, over the limit of {limits.CHANNELS:,}; "
            "check which variable holds the unit ids"
        )
    return np.arange(count, dtype=np.uint16 if count < 2**16 else np.int32)


def finite(values: Values) -> Values:
    return values[np.isfinite(values)]


def is_whole(values: Values) -> bool:
    """Whether every value, NaN aside, is a whole number."""
    return values.dtype.kind != "f" or not (np.floor(values) < values).any()

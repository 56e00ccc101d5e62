"""Which variables are the behaviour, with the name, type and clock of each column."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from refh.errors import RecordingError
from refh.io import names
from refh.io.binned import time_first
from refh.io.choice import is_steady, looks_like_spikes
from refh.io.clocks import clocks, find_clock
from refh.io.options import NONE, SECONDS, ReadOptions, UnclearError, split_keys
from refh.io.variables import Clock, Contents, Matrix, Trains, Values, Words, finite, is_whole

_WIDEST = 64
"""Wider variables are decoded only when they are asked for."""


@dataclass(frozen=True, eq=False)
class Column:
    """One output. Without a clock it has one value for each row of the counts."""

    name: str
    key: str
    values: Values
    clock: Clock | None
    type: str
    texts: tuple[str, ...]


class Behavior:
    """Chooses among the variables of `contents` that are not `taken`."""

    def __init__(
        self, contents: Contents, taken: Collection[str], options: ReadOptions, notes: list[str]
    ) -> None:
        self._contents, self._options, self._notes = contents, options, notes
        self._taken = set(taken)
        self._separate = options.behavior_file is not None
        self.left_out: list[str] = []
        """Candidates, if there were too many to choose from."""

    def lengths(self) -> dict[int, str]:
        """The longer side of each variable that may be behaviour."""
        keys = split_keys(self._options.behavior)
        asked = [v for key in keys for v in self._contents.matches(key, "--behavior")]
        found = [v for v in asked if isinstance(v, Matrix)] or self._possible()
        return {max(v.sides[-2:]): v.key for v in found if v.sides and not self._contents.table}

    def columns(self, rows: int | None, counts_clock: str | None) -> list[Column]:
        """`rows` is the number of rows of binned counts, and None for spike times."""
        options = self._options
        keys = split_keys(options.behavior)
        if options.behavior is None:
            keys = split_keys(options.angles) + split_keys(options.categories)
            evident = [c for v in self._evident(rows) for c in self._split(v, rows, counts_clock)]
            keys = [key for key in keys if not any(key in (c.name, c.key) for c in evident)]
        else:
            evident = []
        columns = evident + [c for key in keys for c in self._find(key, rows, counts_clock)]
        columns = list({(column.key, column.name): column for column in columns}.values())
        if len({column.name for column in columns}) < len(columns):
            columns = [
                replace(c, name=f"{names.parent(c.key)}.{c.name}".strip(".")) for c in columns
            ]
        return self._typed(columns)

    def _possible(self) -> list[Matrix]:
        contents = self._contents
        matrices = [v for v in contents.matrices() if v.key not in self._taken]
        if contents.format != "NWB" and (declared := [v for v in matrices if v.role == "behavior"]):
            return declared
        skipped = {vector.key for vector in clocks(contents)}
        return [
            v
            for v in matrices
            if v.role in (None, "behavior")
            and v.sides
            and v.size <= _WIDEST * max(v.sides) * (v.sides[0] if len(v.sides) == 3 else 1)
            and not (v.key in skipped or v.texts or names.is_spikes(v.key))
            and not (names.is_trial(v.key) or names.is_time(v.key) or names.is_row_number(v.key))
            and not (contents.table and is_steady(v) and is_whole(v.peek) and v.key[:3] == "col")
        ]

    def _evident(self, rows: int | None) -> list[Matrix]:
        sizes = {
            rows,
            *(vector.size for vector in clocks(self._contents) if vector.key not in self._taken),
        }
        options, found = self._options, self._possible()
        if not (self._separate or options.behavior_rate or options.behavior_time):
            found = [v for v in found if v.clock or v.role or sizes & _lengths(v)]
            found = [v for v in found if v.role or not looks_like_spikes(v)]
        if len(found) == 1 or (found and self._contents.table):
            if self._contents.format not in ("native recording", "recording"):
                self._notes.append(
                    f"The behaviour is {names.listed(v.key for v in found)}: nothing else in it "
                    f"could be (see --behavior, which also takes {NONE})."
                )
            return found
        keys = [variable.key for variable in found]
        if self._separate and not (options.angles or options.categories):
            raise UnclearError(
                f"the behaviour could be {names.listed(keys or self._contents.variables)}; "
                "pick with --behavior KEY[,KEY]",
                ["--behavior", keys[0] if keys else "KEY"],
            )
        if found and not (options.angles or options.categories):
            self.left_out = keys
            self._notes.append(
                f"The behaviour is left out, because it could be any of {names.listed(keys, 20)}. "
                f"To decode some, add for example: --behavior {keys[-1]}"
            )
        return []

    def _find(self, key: str, rows: int | None, counts_clock: str | None) -> list[Column]:
        contents = self._contents
        if key not in contents.variables:
            for matrix in contents.matrices():
                named = matrix.key not in self._taken and key in self._named_columns(matrix)
                if named or key.rpartition("_")[0] in (matrix.key, names.leaf(matrix.key)):
                    split = self._split(matrix, rows, counts_clock)
                    if found := [column for column in split if column.name == key]:
                        return found
            if not contents.matches(key, "--behavior"):
                if Path(key).is_file():
                    raise RecordingError(f"--behavior takes keys; use --behavior-file for {key}")
                named_columns = [n for v in self._possible() for n in self._named_columns(v)]
                choices = [*named_columns, *(v.key for v in self._possible()), *contents.variables]
                raise RecordingError(
                    f"it has no behaviour {key!r}; choose from {names.nearest(key, choices)}"
                )
        matched = contents.find(key, "--behavior")
        columns = []
        for variable in matched:
            if isinstance(variable, Words) and len(matched) == 1:
                variable = Matrix.of_texts(variable.key, variable.texts)
            if isinstance(variable, Trains) and len(matched) == 1:
                variable = _by_trial(variable)
            if isinstance(variable, Matrix) and (len(matched) == 1 or variable in self._possible()):
                columns += self._split(variable, rows, counts_clock)
        if not columns:
            raise RecordingError(f"{key} holds nothing to decode; pick another with --behavior")
        return columns

    def _split(self, matrix: Matrix, rows: int | None, counts_clock: str | None) -> list[Column]:
        options = self._options
        if not matrix.size:
            raise RecordingError(f"{matrix.key} is empty; pick another with --behavior")
        clock, length = find_clock(
            self._contents, matrix, options.behavior_time, "--behavior-time"
        ) or (None, rows or -1)
        shared = clock and clock.key == counts_clock and not self._separate
        if shared or len(matrix.sides) == 3 or (matrix.trial is not None and rows):
            clock = None
        axis, sides = matrix.time_axis, matrix.sides[-2:]
        if axis is None:
            axis = int(
                len(sides) == 2
                and length != sides[0]
                and (length == sides[1] or sides[1] > sides[0])
            )
        values, _ = time_first(matrix, matrix.load(), axis)
        if values.ndim != 2:
            raise RecordingError(
                f"{matrix.key} has shape {matrix.shape}; expected (frames, outputs)"
            )
        if options.behavior_rate:
            clock = Clock.regular("--behavior-rate", 0, 1 / options.behavior_rate, len(values))
        elif clock is None and len(values) != rows:
            clock, values = self._own_clock(matrix, values, rows)
        if clock and options.behavior_time_unit:
            clock = replace(clock, tick_s=SECONDS[options.behavior_time_unit])
        titles, width = self._titles(matrix, values.shape[1]), values.shape[1]
        if len(types := matrix.types or ["value"] * width) != width:
            raise RecordingError(f"behavior_types has {len(types)} entries for {width} columns")
        columns = [
            Column(title, matrix.key, values[:, k], clock, types[k], matrix.texts.get(k, ()))
            for k, title in enumerate(titles)
        ]
        varied = [column for column in columns if np.ptp(np.append(*_ends(column.values))) > 0]
        if varied and len(varied) < width and matrix.columns is None and matrix.key != "behavior":
            constant = [column.name for column in columns if column not in varied]
            self._notes.append(f"Left out of the behaviour as constant: {names.listed(constant)}.")
            return varied
        return columns

    def _own_clock(self, matrix: Matrix, values: Values, rows: int | None) -> tuple[Clock, Values]:
        first = values[:, 0].astype(np.float64)
        if values.shape[1] > 1 and len(first) > 4 and _rises(first):
            self._notes.append(
                f"The first column of {matrix.key} rises, and is taken as its clock."
            )
            return Clock(f"the first column of {matrix.key}", lambda: first), values[:, 1:]
        beside = "the spikes are times" if rows is None else f"the counts have {rows:,} frames"
        raise UnclearError(
            f"{matrix.key} has shape {matrix.shape} and no clock, and {beside}; name its times "
            "with --behavior-time KEY, or give --behavior-rate HZ if it starts at zero",
            ["--behavior-rate", "HZ"],
        )

    def _named_columns(self, matrix: Matrix) -> Sequence[str]:
        """From the matrix itself, or from a list beside it, as `forcelabels` is to `forcedata`."""
        if matrix.columns is not None:
            return [] if all(name.isdigit() for name in matrix.columns) else matrix.columns
        if self._contents.table:
            return []
        least = len(matrix.key) - len(names.leaf(matrix.key)) + 3
        for other in self._contents.variables.values():
            if isinstance(other, Words) and names.shared_start(other.key, matrix.key) >= least:
                width = len(other.texts)
                if width in matrix.sides and len(set(other.texts) - {""}) == width:
                    return other.texts
        return []

    def _titles(self, matrix: Matrix, width: int) -> Sequence[str]:
        if len(titles := self._named_columns(matrix)) == width:
            return titles
        if titles and matrix.columns:
            raise RecordingError(
                f"behavior_names has {len(titles)} entries for {width} columns; give one each"
            )
        stem = matrix.key if self._contents.table else names.leaf(matrix.key)
        stem = "behavior" if stem == "array" else stem
        if width == 1 and stem != "behavior":
            return [stem]
        return [f"{stem}_{index}" for index in range(width)]

    def _typed(self, columns: list[Column]) -> list[Column]:
        for flag, keys in (
            ("--angles", self._options.angles),
            ("--categories", self._options.categories),
        ):
            for key in split_keys(keys):
                keyed = {v.key for v in self._contents.matches(key, flag)}
                places = [k for k, c in enumerate(columns) if c.name == key or c.key in keyed]
                if not places:
                    known = names.listed(column.name for column in columns)
                    raise RecordingError(f"{flag} names {key!r}, and the behaviour is {known}")
                for k in places:
                    kind = "category" if flag == "--categories" else self._angle_unit(columns[k])
                    columns[k] = replace(columns[k], type=kind)
        return columns

    def _angle_unit(self, column: Column) -> str:
        if column.type in ("radians", "degrees"):
            return column.type
        reach = float(np.abs(np.append(*_ends(column.values))).max())
        unit = "degrees" if reach > 2.1 * np.pi else "radians"
        self._notes.append(f"{column.name} reaches {reach:.4g}, so it is taken to be in {unit}.")
        return unit


def _rises(values: Values) -> bool:
    steps = np.diff(values)
    return bool(np.mean(steps >= 0) > 0.99 and np.mean(steps > 0) > 0.4)


def _lengths(matrix: Matrix) -> set[int]:
    sides = matrix.sides
    return {sides[0] * side for side in sides[1:]} if len(sides) == 3 else set(sides)


def _ends(values: Values) -> tuple[float, float]:
    known = finite(values)
    return (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)


def _by_trial(cell: Trains) -> Matrix:
    """A cell with one vector of behaviour for each trial."""
    return Matrix.of(cell.key, np.concatenate([member.load().ravel() for member in cell.members]))

"""Which variables are the behaviour: those that were asked for, or the only one that could be."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from refh.errors import RecordingError
from refh.io import hints, names
from refh.io.behavior.columns import (
    Column,
    apply_types,
    split_into_columns,
    stated_column_names,
)
from refh.io.behavior.timing import CountsTiming
from refh.io.clocks import always_rises, is_regular, possible_clocks
from refh.io.contents import NWB, Contents
from refh.io.errors import AmbiguityError
from refh.io.numeric import all_integers
from refh.io.options import NONE, ReadOptions, split_keys
from refh.io.spikes.selection import looks_like_spikes
from refh.io.trial_groups import join_vectors
from refh.io.variables import Matrix, SpikeTrains, Strings, Variable

_MOST_OUTPUTS = 64
"""A variable with more columns than this is decoded only when it is asked for."""

_AXIS = re.compile(r"[xyz]|v[xyz]|\d+")
_MOST_COORDINATES = 3


class BehaviorSelector:
    """Chooses the behaviour among the variables of `contents` whose keys are not `taken`.

    Attributes:
        undecided_keys: The candidates, if there were too many to choose from.
    """

    def __init__(
        self, contents: Contents, taken: set[str], options: ReadOptions, notes: list[str]
    ) -> None:
        self._contents = contents
        self._taken = taken
        self._options = options
        self._notes = notes
        self.undecided_keys: list[str] = []

    def lengths(self) -> dict[int, str]:
        """Return the key of each variable that may be behaviour, by the length of its longer side.

        The time axis of binned counts is likely to have one of these lengths.
        """
        requested: list[Variable] = []
        for key in split_keys(self._options.behavior):
            requested += self._contents.match(key, "--behavior")
        matrices = [variable for variable in requested if isinstance(variable, Matrix)]
        if not matrices:
            matrices = self._candidates()
        if self._contents.is_table:
            return {}
        return {max(matrix.squeezed_shape[-2:]): matrix.key for matrix in matrices if matrix.rank}

    def select(self, counts: CountsTiming) -> list[Column]:
        """Return the columns to decode, with distinct names."""
        options = self._options
        columns: list[Column] = []
        if options.behavior is None:
            for matrix in self._evident(counts):
                columns += self._split(matrix, counts)
            # Whatever is named as an angle or a category is decoded too.
            found = {column.name for column in columns} | {column.key for column in columns}
            typed_keys = split_keys(options.angles) + split_keys(options.categories)
            keys = [key for key in typed_keys if key not in found]
        else:
            keys = split_keys(options.behavior)
        for key in keys:
            columns += self._requested(key, counts)
        return apply_types(_with_distinct_names(columns), self._contents, options, self._notes)

    def _split(self, matrix: Matrix, counts: CountsTiming) -> list[Column]:
        """Load a variable as columns."""
        return split_into_columns(matrix, self._contents, counts, self._options, self._notes)

    def _candidates(self) -> list[Matrix]:
        """Return the variables that the format declares as behaviour, or else all that could be."""
        matrices = [item for item in self._contents.matrices() if item.key not in self._taken]
        declared = [matrix for matrix in matrices if matrix.role == "behavior"]
        if declared and self._contents.format != NWB:  # In NWB, any other series could be too.
            return declared
        clock_keys = {vector.key for vector in possible_clocks(self._contents)}
        return [
            matrix
            for matrix in matrices
            if matrix.key not in clock_keys and _could_be_behavior(matrix, self._contents)
        ]

    def _evident(self, counts: CountsTiming) -> list[Matrix]:
        """Return the only candidate, or all those of a table. Several others give none."""
        options = self._options
        has_own_file = options.behavior_file is not None
        candidates = self._candidates()
        if not (has_own_file or options.behavior_rate or options.behavior_time):
            candidates = self._with_known_times(candidates, counts)
        keys = [matrix.key for matrix in candidates]

        if len(candidates) == 1 or (candidates and self._contents.is_table):
            if not self._contents.is_native:
                self._notes.append(
                    f"The behaviour is {names.listed(keys)}: nothing else in it could be "
                    f"(see --behavior, which also takes {NONE})."
                )
            return candidates
        if options.angles or options.categories:  # Those options name the behaviour.
            return []
        if has_own_file:
            raise AmbiguityError(
                f"the behaviour could be {names.listed(keys or self._contents.variables)}; "
                "pick with --behavior KEY[,KEY]",
                ["--behavior", example_behavior(keys) if keys else "KEY"],
            )
        if keys:
            self.undecided_keys = keys
            self._notes.append(
                "The behaviour is left out, because it could be any of "
                f"{names.listed(keys, most=20)}. To decode some, add for example: "
                f"--behavior {example_behavior(keys)}"
            )
        return []

    def _with_known_times(self, candidates: list[Matrix], counts: CountsTiming) -> list[Matrix]:
        """Keep the candidates that a clock or the counts' rows can time, and are not spikes."""
        timed_lengths = {counts.rows}
        for vector in possible_clocks(self._contents):
            if vector.key not in self._taken:
                timed_lengths.add(vector.size)
        kept = []
        for matrix in candidates:
            is_timed = matrix.clock is not None or bool(timed_lengths & matrix.possible_lengths)
            if matrix.role or (is_timed and not looks_like_spikes(matrix)):
                kept.append(matrix)
        return kept

    def _requested(self, key: str, counts: CountsTiming) -> list[Column]:
        """Return the columns that a key names: one column, one variable, or a group of them."""
        if key not in self._contents.variables:
            columns = self._columns_named(key, counts)
            if columns:
                return columns
            if not self._contents.match(key, "--behavior"):
                self._refuse_unknown(key)

        variables = self._contents.find(key, "--behavior")
        if len(variables) == 1:
            variables = [_as_matrix(variables[0])]
        else:
            candidates = self._candidates()
            left_out = [item.key for item in variables if item not in candidates]
            variables = [variable for variable in variables if variable in candidates]
            if variables and left_out:
                self._notes.append(f"Left out of {key} as not behaviour: {names.listed(left_out)}.")
        columns = []
        for variable in variables:
            if isinstance(variable, Matrix):
                columns += self._split(variable, counts)
        if not columns:
            raise RecordingError(f"{key} holds nothing to decode; pick another with --behavior")
        return columns

    def _columns_named(self, name: str, counts: CountsTiming) -> list[Column]:
        """Find a column by the name that the source gives it, or by a name such as `hand_0`."""
        stem = name.rpartition("_")[0]
        for matrix in self._contents.matrices():
            is_free = matrix.key not in self._taken
            is_stated = is_free and name in stated_column_names(matrix, self._contents)
            if is_stated or stem in (matrix.key, names.leaf(matrix.key)):
                columns = [column for column in self._split(matrix, counts) if column.name == name]
                if columns:
                    return columns
        return []

    def _refuse_unknown(self, key: str) -> NoReturn:
        """Raise an error that lists the behaviour that the source does have."""
        if Path(key).is_file():
            raise RecordingError(f"--behavior takes keys; use --behavior-file for {key}")
        candidates = self._candidates()
        choices: list[str] = []
        for matrix in candidates:
            choices += stated_column_names(matrix, self._contents)
        choices += [matrix.key for matrix in candidates]
        for variable in self._contents.variables.values():
            is_one_number = isinstance(variable, Matrix) and variable.rank == 0
            if variable.key not in self._taken and not is_one_number:
                choices.append(variable.key)
        fix = "it holds nothing else to decode, so give --behavior-file or leave out --behavior"
        if choices:
            fix = f"choose from {names.listed_by_similarity(key, choices)}"
        raise RecordingError(f"it has no behaviour {key!r}; {fix}")


def example_behavior(keys: list[str]) -> str:
    """Return the last key, with those that differ from it only in their axis, as `x` and `y` do."""

    def without_axis(key: str) -> tuple[str, ...]:
        """Return a key's group and the words of its name, without an axis or a number."""
        kept = [word for word in names.words(key) if not _AXIS.fullmatch(word)]
        return (names.parent(key), *kept)

    return ",".join(key for key in keys if without_axis(key) == without_axis(keys[-1]))


def _could_be_behavior(matrix: Matrix, contents: Contents) -> bool:
    """Say whether a variable's role, shape and name all allow it to be behaviour."""
    if matrix.role not in (None, "behavior") or matrix.rank == 0 or matrix.is_text:
        return False
    trials = matrix.squeezed_shape[0] if matrix.rank == 3 else 1
    if matrix.size > _MOST_OUTPUTS * max(matrix.squeezed_shape) * trials:
        return False
    if hints.is_spikes(matrix.key):
        return False
    # With fractions, `index` is a finger and `run` a speed.
    if hints.is_time(matrix.key) or (
        hints.is_bookkeeping(matrix.key) and all_integers(matrix.preview)
    ):
        return False
    is_timed_table = contents.is_table and bool(possible_clocks(contents))
    if is_timed_table and not hints.is_behavior(matrix.key) and is_regular(matrix.preview):
        return False
    # A table's unnamed columns are `col1`, `col2` and so on, and one may be its row numbers.
    is_unnamed = contents.is_table and matrix.key.startswith("col")
    return not (is_unnamed and always_rises(matrix) and all_integers(matrix.preview))


def _as_matrix(variable: Variable) -> Variable:
    """Turn texts into a category, and a cell with a vector for each trial into one matrix."""
    if isinstance(variable, Strings):
        return Matrix.from_texts(variable.key, variable.texts)
    if isinstance(variable, SpikeTrains):
        joined = join_vectors(variable)
        lengths = {member.size for member in variable.members}
        if len(lengths) == 1 and max(lengths) <= _MOST_COORDINATES:  # Such as each trial's target.
            values = joined.load().reshape(len(variable.members), -1)
            return Matrix.from_array(variable.key, values, time_axis=0)
        return joined
    return variable


def _with_distinct_names(columns: list[Column]) -> list[Column]:
    """Drop repeated columns. If names still clash, put each column's group before its name."""
    columns = list({(column.key, column.name): column for column in columns}.values())
    if len({column.name for column in columns}) == len(columns):
        return columns
    return [
        replace(column, name=f"{names.parent(column.key)}.{column.name}".strip("."))
        for column in columns
    ]

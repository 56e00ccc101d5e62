"""Which variable holds the spikes: the one that was asked for, or the only one that could."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from refh.errors import RecordingError
from refh.io import events, names
from refh.io.options import ReadOptions, UnclearError, split_keys
from refh.io.variables import Contents, Matrix, Trains, Unread, Values, Words, finite, is_whole

_NEGLIGIBLE = 0.02
"""Beside the largest candidate, one with under this share of its values is a list of ids."""


def choose_counts(contents: Contents, options: ReadOptions, notes: list[str]) -> Matrix | Trains:
    if keys := split_keys(options.counts):
        return _asked_for(contents, keys, options)
    found = candidates(contents, options)
    if len(found) > 1:
        listing = names.listed(f"{v.key!r} ({v.summary()})" for v in found)
        raise UnclearError(
            f"several variables could hold the spikes: {listing}; pick one with --counts KEY",
            ["--counts", found[0].key],
        )
    if not found:
        unread = [f"{v.key} {v.reason}" for v in contents.variables.values() if type(v) is Unread]
        listing = names.listed(f"{k!r} ({v.summary()})" for k, v in contents.variables.items())
        raise RecordingError(
            f"nothing in it looks like spike counts or spike times, and {unread[0]}"
            if unread
            else f"nothing in it looks like spike counts or spike times; it holds "
            f"{listing or 'no variables'}, so pick one with --counts KEY"
        )
    if options.unit_ids:
        return _asked_for(contents, [found[0].key], options)
    chosen = found[0]
    if chosen.role != "counts" or contents.format == "NWB":
        what = "spike times" if isinstance(chosen, Trains) else "counts"
        parts = names.listed((member.key for member in chosen.members if member.key), 4)
        notes.append(
            f"The {what} come from {parts or chosen.key}: nothing else in it looks like spikes."
        )
    return chosen


def candidates(contents: Contents, options: ReadOptions) -> list[Matrix | Trains]:
    """What could hold the spikes, the largest first."""
    variables = [
        v for v in contents.variables.values() if isinstance(v, Matrix | Trains) and v.size
    ]
    declared = [v for v in variables if v.role == "counts"]
    if declared and contents.format != "NWB":
        return declared
    others = _behavior_keys(contents, options)
    trains = [t for t in events.find_trains(contents) if t.key not in others]
    used = others | {member.key for train in trains for member in train.members}
    free = [v for v in variables if v.role is None and v.key not in used]
    if contents.table:
        columns = [v for v in free if isinstance(v, Matrix)]
        return [*trains] or _table_counts(columns, contents.header, options)
    if declared:
        free = [v for v in free if names.is_spikes(v.key)]
    found = [*declared, *trains, *(v for v in free if looks_like_spikes(v))]
    largest = max((v.size for v in found), default=0)
    found = [v for v in found if v.size >= _NEGLIGIBLE * largest or _is_named_spikes(v)]
    if not found:  # Rates or unsorted times, which the steps that follow convert or explain.
        found = [v for v in free if isinstance(v, Trains) or len(v.sides) > 1 or len(free) == 1]
        found = [v for v in found if len(found) == 1 or not names.is_behavior(v.key)]
        found = [v for v in found if names.is_spikes(v.key)] or found
    return sorted(found, key=lambda v: -v.size)


def ids_beside(contents: Contents, key: str, count: int) -> list[str] | None:
    """Distinct ids for `count` channels, from a list such as `unit_ids` near `key`."""
    for other in contents.variables.values():
        group = names.parent(other.key)
        if not (names.is_unit_id(other.key) and f"{key}.".startswith(group and f"{group}.")):
            continue
        ids: Sequence[object] = other.texts if isinstance(other, Words) else ()
        if isinstance(other, Matrix) and other.sides == (count,) and other.key != key:
            ids = other.peek.ravel().tolist() if is_whole(other.peek) and not other.texts else ()
        texts = [names.id_text(value) for value in ids]
        if len(set(texts)) == len(texts) == count:
            return texts
    return None


def _asked_for(contents: Contents, keys: list[str], options: ReadOptions) -> Matrix | Trains:
    if not options.unit_ids:
        for trains in events.find_trains(contents):
            if [trains.key] == keys:
                return trains
    found = [v for key in keys for v in contents.find(key, "--counts") if type(v) is not Words]
    matrices = [v for v in found if isinstance(v, Matrix)]
    if len(found) == 1 and isinstance(found[0], Trains):
        return found[0]
    if not matrices or len(matrices) < len(found):
        raise RecordingError(
            f"--counts names {names.listed(v.key for v in found) or 'text'}; expected one set of "
            "spike times, or arrays of counts"
        )
    first = matrices[0]
    if options.unit_ids:
        ids = [contents.find(key, "--unit-ids")[0] for key in split_keys(options.unit_ids)]
        if ids and getattr(ids[0], "size", 0) == first.size:
            return events.paired(first, ids)
        raise RecordingError(
            f"--unit-ids needs one id for each of {first.key}'s {first.size} times"
        )
    if len(matrices) == 1 and (spikes := events.as_trains(first, contents)):
        return spikes
    if all(len(matrix.sides) <= 1 for matrix in matrices) and (
        len({matrix.size for matrix in matrices}) > 1 or any(map(events.looks_like_train, matrices))
    ):
        return events.gathered(",".join(keys), matrices)
    if not first.size:
        raise RecordingError(f"{first.key} is empty; pick another variable with --counts")
    if len(matrices) == 1 and not contents.table:
        return first
    return _side_by_side(matrices, ",".join(keys), contents.header, contents.table)


def _behavior_keys(contents: Contents, options: ReadOptions) -> set[str]:
    """What the options have given another job."""
    keys = split_keys(options.time) + split_keys(options.trials)
    if options.behavior_file is None:
        for more in (options.behavior, options.angles, options.categories, options.behavior_time):
            keys += split_keys(more)
    return {variable.key for key in keys for variable in contents.matches(key, "--behavior")}


def _is_named_spikes(variable: Matrix | Trains) -> bool:
    return bool(variable.role) or (names.is_spikes(variable.key) and not _is_ids(variable.key))


def _is_ids(key: str) -> bool:
    return bool({"id", "ids", "index", "map"} & set(names.words(key))) or key.endswith("IDs")


def looks_like_spikes(variable: Matrix | Trains) -> bool:
    if names.is_behavior(variable.key):
        return False
    if isinstance(variable, Trains):
        some = sorted(variable.members, key=lambda member: -member.size)[:20]
        rising = sum(map(events.looks_like_train, some))
        return rising > sum(member.size > 2 for member in some) / 2
    if len(variable.sides) not in (2, 3) or _is_ids(variable.key):
        return False
    values = finite(variable.peek)
    if not values.size or values.min() < 0 or not is_whole(values):
        return False
    varies = values.min() < values.max() or variable.peek.size < variable.size
    # Counts, and rates in Hz, reach down to zero. Pixel positions and sample numbers do not.
    return bool(varies and (values.min() == 0 or values.mean() < 50))


def _table_counts(
    columns: list[Matrix], header: bool, options: ReadOptions
) -> list[Matrix | Trains]:
    """The columns of whole numbers, unless a name or a steady rise gives them another job."""
    free = [
        column
        for index, column in enumerate(columns)
        if not (column.texts or (index < 2 and is_steady(column)))
        and not any(is_(column.key) for is_ in (names.is_time, names.is_trial, names.is_row_number))
    ]
    whole = [column for column in free if _is_mostly_counts(column.peek)]
    # Single letters name channels as often as they name axes.
    lettered = sum(len(column.key) == 1 for column in whole) > 3
    free = [c for c in free if (lettered and len(c.key) == 1) or not names.is_behavior(c.key)]
    whole = [column for column in free if _is_mostly_counts(column.peek)]
    if len(whole) > len(free) / 2:
        stems = {names.words(column.key)[:-1] for column in whole if header} - {()}
        keys = {column.key for column in whole}
        free = [c for c in free if c.key in keys or names.words(c.key)[:-1] in stems]
    return [_side_by_side(free, "table", header, table=True)] if free else []


def is_steady(vector: Matrix) -> bool:
    """Whether it rises at every row, as a clock or a row number does."""
    values = vector.peek.ravel().astype(np.float64)
    return len(values) > 4 and bool((np.diff(values) > 0).all())


def _is_mostly_counts(values: Values) -> bool:
    """A stray value must be reported as a fault, and not turn its channel into behaviour."""
    known = values[~np.isnan(values)].astype(np.float64)
    return not known.size or bool(np.mean((known >= 0) & (np.floor(known) == known)) > 0.9)


def _side_by_side(parts: Sequence[Matrix], key: str, header: bool, table: bool) -> Matrix:
    """Columns, or matrices such as one for each brain area, as one matrix."""
    first = parts[0]
    if text := next((part.key for part in parts if part.texts), None):
        raise RecordingError(f"{text} holds text; leave it out of --counts")
    vectors = all(len(part.sides) <= 1 for part in parts)
    shapes = [(part.size, 1) if vectors else part.shape for part in parts]
    shared = [axis for axis in (0, 1) if len({shape[axis : axis + 1] for shape in shapes}) == 1]
    if not shared or any(len(shape) != 2 for shape in shapes):
        sizes = names.listed(f"{part.key} is {part.summary()}" for part in parts)
        raise RecordingError(f"{sizes}; --counts can only join variables with the same frames")
    axis = 0 if vectors else max(shared, key=lambda axis: first.shape[axis])
    widths = [shape[1 - axis] for shape in shapes]

    @cache
    def joined() -> Values:
        blocks = [part.load().reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        return np.concatenate(blocks, 1 - axis)

    length, one_group = shapes[0][axis], len({names.parent(part.key) for part in parts}) == 1
    shape = (sum(widths), length) if axis else (length, sum(widths))
    matrix = Matrix(key, shape, lambda index: joined()[index], members=parts)
    matrix.clock, matrix.trial = first.clock, first.trial
    if header:
        matrix.time_axis, matrix.columns = axis, []
        for part, width in zip(parts, widths, strict=True):
            name = names.leaf(part.key) if one_group and not table else part.key
            matrix.columns += [name] if vectors else [f"{name}_{n}" for n in range(width)]
    return matrix

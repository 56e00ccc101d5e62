"""Spike times that a file spreads over several variables, put together as `Trains`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from refh.errors import RecordingError
from refh.io import limits, names
from refh.io.variables import (
    Contents,
    Matrix,
    Spikes,
    Trains,
    Values,
    Variable,
    Words,
    finite,
    index_range,
    is_whole,
)

_CHUNK = 2**18


def spikes_of(times: Values, labels: Values, what: str, texts: Sequence[str] = ()) -> Spikes:
    """From each spike's time and its unit's number, which may stand for one of `texts`."""
    if len(times) != len(labels):
        raise RecordingError(
            f"{what} have {len(times):,} and {len(labels):,} entries; expected one each per spike"
        )
    if times.dtype.kind not in "iuf" or labels.dtype.kind not in "iuf":
        raise RecordingError(f"{what} must both hold numbers")
    if unknown := int((~np.isfinite(labels) | np.isnan(times)).sum()):
        raise RecordingError(
            f"{unknown} spikes in {what} lack a unit or a time; mend or remove them"
        )
    chunks = [slice(first, first + _CHUNK) for first in range(0, len(labels), _CHUNK)]
    found = np.unique(np.concatenate([labels[:0], *(np.unique(labels[part]) for part in chunks)]))
    unit = np.empty(len(labels), dtype=index_range(len(found)).dtype)
    table = None
    if len(found) and is_whole(found) and found[0] >= 0 and found[-1] < limits.SMALL:
        table = np.searchsorted(found, np.arange(int(found[-1]) + 1))  # Quicker than a search each.
    for part in chunks:
        own = labels[part]
        unit[part] = np.searchsorted(found, own) if table is None else table[own.astype(np.intp)]
    return Spikes(
        times, unit, [texts[int(n)] if texts else names.id_text(n) for n in found.tolist()]
    )


def paired(times: Matrix, units: Sequence[Variable], repeats: Matrix | None = None) -> Trains:
    """A unit is named by one variable, or by several, such as electrode and unit."""
    what = f"{times.key} and {units[0].key}"

    def load() -> Spikes:
        spikes, *others = (_labelled(times.load().ravel(), unit, what) for unit in units)
        for other in others:
            spikes = _combined(spikes, other, what)
        if repeats is None:
            return spikes
        number = repeats.load().ravel()
        if not (is_whole(number) and number.min() >= 0 and number.max() < 2**16):
            raise RecordingError(f"{repeats.key} is not a count of spikes; remove that column")
        picks = np.repeat(np.arange(len(number)), number.astype(np.int64))
        return Spikes(spikes.times[picks], spikes.unit[picks], spikes.ids)

    members = [v for v in (times, *units, repeats) if isinstance(v, Matrix)]
    return Trains(times.key, times.size, load, members=members, tick_s=names.tick_s(times.key))


def gathered(key: str, trains: Sequence[Matrix]) -> Trains:
    """One variable for each unit, which is named by the parts in which their keys differ."""
    paths = [train.key.split(".") for train in trains]
    shared = set.intersection(*(set(enumerate(path)) for path in paths)) if paths[1:] else set()
    ids = [".".join(p for i, p in enumerate(path) if (i, p) not in shared) for path in paths]
    size = sum(train.size for train in trains)
    return Trains(key, size, lambda: Spikes.of_trains(trains, ids), members=trains)


def as_trains(variable: Matrix, contents: Contents) -> Trains | None:
    """The spikes that a variable holds, with whatever beside it names their units."""
    if variable.clock or variable.role:
        return None
    if len(variable.sides) == 2:
        return _two_columns(variable)
    if len(variable.sides) > 2 or not (variable.sides or contents.table):
        return None
    index = contents.variables.get(f"{variable.key}_index")
    if isinstance(index, Matrix):
        return _ragged(variable, index)
    if not (names.is_time(variable.key) or names.is_spikes(variable.key)):
        return None
    beside = [
        other
        for other in contents.variables.values()
        if other is not variable
        and names.parent(other.key) == names.parent(variable.key)
        and (isinstance(other, Words) or (isinstance(other, Matrix) and len(other.sides) <= 1))
        and other.size == variable.size
    ]
    units = [other for other in beside if names.is_unit_id(other.key) and _repeats(other)]
    if not units or names.is_unit_id(variable.key):
        return None
    if not names.is_time(variable.key) and any(names.is_time(other.key) for other in beside):
        return None
    counts = [v for v in beside if names.words(v.key)[-1:] in (("count",), ("counts",))]
    repeats = counts[0] if counts and isinstance(counts[0], Matrix) else None
    curated = [unit for unit in units if "template" not in unit.key.lower()]
    trains = paired(variable, curated or units, repeats)
    for other in beside:
        if names.is_trial(other.key) and isinstance(other, Matrix):
            trains = _on_one_clock(trains, variable, other)
    return trains


def find_trains(contents: Contents) -> Iterator[Trains]:
    """Every evident set of spike times that is not already one variable."""
    matrices = [m for m in contents.variables.values() if isinstance(m, Matrix)]
    used: set[str] = set()
    for matrix in matrices:
        if matrix.size and (trains := as_trains(matrix, contents)):
            used |= {member.key for member in trains.members}
            yield trains
    if contents.table and not used and len(matrices) == 2:
        for times, units in (matrices, matrices[::-1]):
            # Under titles that say nothing, only the order tells times from behaviour.
            ordered = not contents.header or (np.diff(times.peek * 1.0) < 0).sum() < times.size / 10
            if (
                ordered
                and not times.texts
                and (units.texts or _is_times_and_units(times.peek, units.peek))
            ):
                yield paired(times, [units])
                return
    # Variables whose keys differ in one part: `units.*`, or `units.*.times`.
    families: defaultdict[str, list[Matrix]] = defaultdict(list)
    for matrix in matrices:
        if len(matrix.sides) <= 1 and not (matrix.key in used or matrix.role or matrix.clock):
            path = matrix.key.split(".")
            for place in {len(path) - 1, max(len(path) - 2, 0)}:
                families[".".join([*path[:place], "*", *path[place + 1 :]])].append(matrix)
    for key, members in families.items():
        likely = [member for member in members if looks_like_train(member)]
        if len(likely) > max(len(members) / 2, 1) and len(set(map(_spikes_in, likely))) > 1:
            stems = {names.words(member.key)[:1] for member in likely}
            few = [m for m in members if _spikes_in(m) < 5 and names.words(m.key)[:1] in stems]
            chosen = {member.key for member in (*likely, *few)}
            yield gathered(key, [member for member in members if member.key in chosen])


def looks_like_train(vector: Matrix) -> bool:
    """Rising, at the irregular intervals of a neuron and not the steady ones of a clock."""
    steps = np.diff(finite(vector.peek.ravel()).astype(np.float64))
    if len(steps) < 2 or steps.min() < 0 or np.median(steps) == 0 or vector.texts:
        return False
    return bool(np.median(abs(steps - np.median(steps))) > 0.05 * np.median(steps))


def _spikes_in(vector: Matrix) -> int:
    return len(finite(vector.peek)) if vector.peek.size == vector.size else vector.size


def _repeats(ids: Variable) -> bool:
    """Row numbers are named like ids too, but never repeat."""
    if isinstance(ids, Matrix):
        return is_whole(ids.peek) and (len(np.unique(ids.peek)) < ids.peek.size or ids.size < 10)
    return True


def _labelled(times: Values, units: Variable, what: str) -> Spikes:
    if isinstance(units, Words):
        units = Matrix.of_texts(units.key, units.texts)
    if not isinstance(units, Matrix):
        raise RecordingError(f"{units.key} does not hold one unit id for each spike")
    return spikes_of(times, units.load().ravel(), what, units.texts.get(0, ()))


def _combined(first: Spikes, second: Spikes, what: str) -> Spikes:
    pairs = spikes_of(
        first.times, first.unit.astype(np.int64) * len(second.ids) + second.unit, what
    )
    for alone in (second, first):
        if len(alone.ids) == len(pairs.ids):
            return alone
    parts = (divmod(int(pair), len(second.ids)) for pair in pairs.ids)
    return replace(pairs, ids=[f"{first.ids[a]}:{second.ids[b]}" for a, b in parts])


def _on_one_clock(trains: Trains, times: Matrix, trial: Matrix) -> Trains:
    def load() -> Spikes:
        _, which = np.unique(trial.load().ravel(), return_inverse=True)
        first, last = np.full(which.max() + 1, np.inf), np.full(which.max() + 1, -np.inf)
        np.fmin.at(first, which, times.load().ravel())
        np.fmax.at(last, which, times.load().ravel())
        order = np.argsort(first)
        if (first[order][1:] < last[order][:-1]).sum() > (len(first) - 1) / 2:
            raise RecordingError(
                f"{times.key} starts again with each {trial.key}, so the trials would be summed; "
                "add each trial's start time to its spikes"
            )
        return trains.load()

    return replace(trains, load=load)


def _two_columns(matrix: Matrix) -> Trains | None:
    if min(matrix.sides) != 2 or matrix.time_axis is not None or names.is_behavior(matrix.key):
        return None
    axis = 1 if matrix.shape[-1] == 2 else 0
    named = names.is_spikes(matrix.key) or {"array", "events"} & set(names.words(matrix.key))
    pair = np.moveaxis(matrix.peek, axis, 0).reshape(2, -1) if named else ()
    for times in (0, 1) if named else ():
        if _is_times_and_units(pair[times], pair[1 - times]):

            def load(times: int = times) -> Spikes:
                both = np.moveaxis(matrix.load(), axis, 0).reshape(2, -1)
                return spikes_of(both[times], both[1 - times], f"the two columns of {matrix.key}")

            return Trains(matrix.key, matrix.size // 2, load, members=[matrix])
    return None


def _is_times_and_units(times: Values, units: Values) -> bool:
    """Ids repeat and times hardly do. Times that rise in even steps are a clock beside counts."""
    times, units = finite(times).astype(np.float64), finite(units)
    if not (len(times) and is_whole(units)):
        return False
    steps = np.diff(times)
    if len(steps) > 3 and steps.min() > 0 and np.ptp(steps) < 0.1 * steps.min():
        return False
    return not is_whole(times) or len(np.unique(times)) > max(2 * len(np.unique(units)), 50)


def _ragged(times: Matrix, index: Matrix) -> Trains:
    """All the units' spikes in a row, and where each unit's end, as NWB keeps them."""

    def load() -> Spikes:
        lengths: Values = np.diff(index.load().ravel().astype(np.int64), prepend=0)
        if lengths.sum() != times.size or (lengths < 0).any():
            raise RecordingError(f"{index.key} does not say where each unit of {times.key} ends")
        unit = np.repeat(index_range(len(lengths)), lengths)
        return Spikes(times.load().ravel(), unit, [str(n) for n in range(len(lengths))])

    return Trains(times.key, times.size, load, members=[times, index], named=False)

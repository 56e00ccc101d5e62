"""From a matrix that is already binned to frames: its axes, its width, its values and its gaps."""

import math

import numpy as np

from refh.errors import RecordingError
from refh.families import MAX_COUNT
from refh.io import limits, names
from refh.io.clocks import find_clock
from refh.io.grid import Frames
from refh.io.options import NONE, ReadOptions, UnclearError
from refh.io.variables import Clock, Contents, Matrix, Values, finite, is_whole
from refh.recording import check_counts, check_observed, check_trial

_FASTEST_HZ = 1000
"""No population fires this fast on average, so larger values are not counts."""

_WIDTH_NAMES = {"dt", "bin", "binsize", "binwidth", "binlen", "binlength", "timestep"}


def frames_of(
    matrix: Matrix,
    contents: Contents,
    lengths: dict[int, str],
    options: ReadOptions,
    notes: list[str],
) -> tuple[Frames, str | None]:
    """One frame for each of the matrix's rows, and the key of their clock.

    `lengths` names variables, such as behaviour, by a length that the time axis may share.
    """
    members = {member.key for member in matrix.members}
    clock, length = find_clock(contents, matrix, options.time, "--time", members) or (None, -1)
    if clock and length > 0:
        lengths = {length: clock.key}
    axis = _time_axis(matrix, lengths, options, notes)
    values, trial = time_first(matrix, matrix.load(), axis)
    if len(values.shape) != 2 or values.shape[1] > limits.CHANNELS:
        raise RecordingError(
            f"{matrix.key} has shape {matrix.shape}; expected (frames, channels), with at most "
            f"{limits.CHANNELS:,} channels"
        )
    observed = matrix.observed
    if observed is not None:
        observed = check_observed(observed, matrix.shape)
        observed = None if observed is None else time_first(matrix, observed, axis)[0]
    if matrix.values is None and values.dtype.kind == "f" and (unknown := np.isnan(values)).any():
        notes.append(f"{unknown.sum():,} counts are empty or NaN, and are marked unobserved.")
        observed = ~unknown if observed is None else observed & ~unknown
    if observed is not None:
        values = np.where(observed, values, 0)

    trial = check_trial(trial, len(values))
    if (labels := _trial_labels(contents, len(values), options, notes)) is not None:
        trial = labels
    rows, bin_s = _row_times(clock, len(values), trial, contents, options, notes)
    ids = None if matrix.columns is None else list(matrix.columns)
    counts = _as_counts(values, matrix, bin_s, options, notes)
    return Frames(counts, bin_s, rows, ids, observed, trial), clock.key if clock else None


def _trial_labels(
    contents: Contents, rows: int, options: ReadOptions, notes: list[str]
) -> Values | None:
    """A variable with the trial of each frame."""
    found = [v for v in contents.matrices() if names.is_trial(v.key)]
    if options.trials:
        found = [] if options.trials == NONE else [contents.matrix(options.trials, "--trials")]
    for vector in found:
        if vector.sides == (rows,):
            notes.append(f"The filter restarts wherever {vector.key} changes (see --trials).")
            return np.nan_to_num(vector.load().ravel(), nan=-1)
    return None


def time_first(matrix: Matrix, values: Values, axis: int) -> tuple[Values, Values | None]:
    """(frames, columns), and the trial of each frame. With three axes the first is the trial."""
    if len(matrix.sides) == 3:
        trials = values.reshape(matrix.sides).swapaxes(1, 1 + axis)
        trial = np.repeat(np.arange(len(trials)), trials.shape[1])
        return trials.reshape(-1, trials.shape[2]), trial
    if len(matrix.sides) <= 1 and (matrix.time_axis is None or values.ndim < 2):
        return values.reshape(-1, 1), matrix.trial
    if values.ndim > 2:
        values = values.reshape(matrix.sides if len(matrix.sides) > 1 else (-1, 1))
    return (values.T if axis else values), matrix.trial


def spread(frames: Frames, notes: list[str]) -> Frames:
    """With an unobserved frame for each one that the clock skips."""
    steps = np.maximum(np.rint(np.diff(frames.starts) / frames.bin_s), 1)
    if (steps == 1).all():
        return frames
    shape = int(min(steps.sum() + 1, 1e30)), frames.counts.shape[1]
    fix = "mend its times, or ignore them with --time none and --bin-ms"
    limits.check_array("filling the gaps in its clock", shape, 3, frames.counts.size // 200, fix)
    place = np.append(0, np.cumsum(steps)).astype(np.int64)
    counts, observed = np.zeros(shape, frames.counts.dtype), np.zeros(shape, dtype=bool)
    counts[place] = frames.counts
    observed[place] = True if frames.observed is None else frames.observed
    notes.append(
        f"Its clock has {(steps > 1).sum():,} gaps; their {shape[0] - len(place):,} frames are "
        "marked unobserved."
    )
    before = np.searchsorted(place, np.arange(shape[0]), "right") - 1
    trial = None if frames.trial is None else frames.trial[before]
    starts = np.interp(np.arange(shape[0]), place, frames.starts)
    return Frames(counts, frames.bin_s, starts, frames.ids, observed, trial)


def _time_axis(
    matrix: Matrix, lengths: dict[int, str], options: ReadOptions, notes: list[str]
) -> int:
    if options.time_axis:
        return ("rows", "columns").index(options.time_axis)
    if matrix.time_axis is not None or len(matrix.sides) not in (2, 3):
        return matrix.time_axis or 0
    shape, (rows, columns) = matrix.sides, matrix.sides[-2:]
    if matrix.trial is not None:
        lengths = {len(matrix.trial): "trial"}
    elif matrix.columns is not None and rows != columns and len(matrix.columns) in (rows, columns):
        lengths = {rows + columns - len(matrix.columns): "the side without ids"}
    matches = [axis for axis, side in enumerate((rows, columns)) if side in lengths]
    if matches:
        axis = max(matches, key=lambda axis: (rows, columns)[axis])
        if axis:
            notes.append(
                f"{matrix.key} is channels by time, since its {columns:,} columns match "
                f"{lengths[columns]}; it is transposed."
            )
        return axis
    # The native form is frames by channels, so only a shape far from that is doubted.
    wide = columns > (max(4 * rows, 99) if matrix.values else rows)
    if wide or len(shape) == 3:
        order = "with trials first, " if len(shape) == 3 else ""
        raise UnclearError(
            f"{matrix.key} has shape {shape}, and nothing in it says which axis is time; "
            f"{order}give --time-axis columns if it is channels by time, or else rows",
            ["--time-axis", "columns" if columns > rows else "rows"],
        )
    if not matrix.values:
        notes.append(f"Its {rows:,} rows are taken as frames, being the longer side (--time-axis).")
    return 0


def _row_times(
    clock: Clock | None,
    rows: int,
    trial: Values | None,
    contents: Contents,
    options: ReadOptions,
    notes: list[str],
) -> tuple[Values, float]:
    """When each row starts, and the width of a bin."""
    if clock is None:
        bin_s = _stated_width(contents, options, notes)
        return np.arange(rows) * bin_s, bin_s
    times = clock.times().astype(np.float64).ravel()
    if clock.step_s is not None:
        if not 1e-6 <= clock.step_s <= 3600:
            raise RecordingError(
                f"{clock.key} gives bins of {clock.step_s} s; expected a positive width"
            )
        return times[:1] + np.arange(rows) * clock.step_s, float(f"{clock.step_s:.12g}")
    ignore = "mend it, or ignore it with --time none and give --bin-ms"
    if trial is not None and len(times) != rows and not rows % max(len(times), 1):
        times = np.tile(times, rows // len(times))
    if len(times) != rows or rows < 2 or not np.isfinite(times).all():
        raise RecordingError(
            f"{clock.key} does not give a time for each of {rows} frames; {ignore}"
        )
    steps = np.diff(times)
    within = np.full(rows - 1, True) if trial is None else trial[1:] == trial[:-1]
    if not within.any() or (steps[within] <= 0).any():
        row = int(np.argmax(within & (steps <= 0))) + 1
        raise RecordingError(f"{clock.key} repeats or runs backwards at frame {row}; {ignore}")
    usual = float(np.median(steps[within]))
    single = within & (abs(steps / usual - 1) < 0.5)
    if single.sum() < within.sum() / 2 or (steps[within] <= usual / 2).any():
        raise RecordingError(f"{clock.key} is too irregular to be the times of bins; {ignore}")
    step = _simplest(steps[single])
    tick = options.tick_s or clock.tick_s or _evident_tick(clock.key, step, options)
    bin_s = float(f"{step * tick:.12g}")
    notes.append(f"{clock.key} gives the start of each bin, and a width of {bin_s * 1000:g} ms.")
    if (steps <= 0).any():  # Each trial has its own clock, so the trials are laid end to end.
        times = np.append(0, np.cumsum(np.where(within, steps, step)))
    return times * tick, bin_s


def _simplest(steps: Values) -> float:
    """The roundest width that the steps allow, given their jitter."""
    mean = float(steps.mean())
    doubt = max(2 * float(np.ptp(steps)) / len(steps) ** 0.75, 1e-7 * mean)
    for digits in range(1, 8):
        for step in (float(f"{mean:.{digits}g}"), 1 / float(f"{1 / mean:.{digits}g}")):
            if abs(step - mean) <= doubt:
                return step
    return mean


def _evident_tick(key: str, step: float, options: ReadOptions) -> float:
    if step < 1:
        return 1.0
    if options.bin_s is not None:
        for tick in (1.0, 1e-3, 1e-6):
            if math.isclose(step * tick, options.bin_s, rel_tol=1e-3):
                return tick
        if step == 1:  # Frame numbers.
            return options.bin_s
    raise UnclearError(
        f"{key} rises by {step:g} a frame, which is a long bin in seconds; give its --time-unit "
        "(s, ms or us) or --sample-rate",
        ["--time-unit", "ms"],
    )


def _stated_width(contents: Contents, options: ReadOptions, notes: list[str]) -> float:
    if options.sample_rate:
        return 1 / options.sample_rate
    stated = {}
    for scalar in (v for v in contents.matrices() if v.size == 1):
        tick, found = names.tick_s(scalar.key), names.words(scalar.key)
        if "".join(found[: -1 if tick else None]) in _WIDTH_NAMES:
            value = float(str(scalar.peek.flat[0] + 0))
            if 1e-6 <= value * (tick or 1) < 1:
                stated[value * (tick or 1)] = scalar.key
    if len(stated) == 1:
        bin_s, key = stated.popitem()
        notes.append(f"{key} gives a bin width of {bin_s * 1000:g} ms.")
        return bin_s
    if options.bin_s is None:
        raise UnclearError(
            "it has no clock and does not state its bin width (`bin_s`); give it with --bin-ms",
            ["--bin-ms", "MS"],
        )
    return options.bin_s


def _as_counts(
    values: Values, matrix: Matrix, bin_s: float, options: ReadOptions, notes: list[str]
) -> Values:
    """Counts as they are, and rates in Hz as the counts that they were made from."""
    key, said = matrix.key, options.values
    if matrix.values == "checked" or said in ("counts", "fractions"):
        return check_counts(values)
    levels = np.unique(finite(values[:: max(values.size // 2**21, 1)])).astype(np.float64)
    spikes = levels[levels != 0] * bin_s
    evident = len(spikes) > 1 or np.count_nonzero(values) >= 20
    if said == "hz" or (bin_s < 1 and evident and (_off_whole(spikes) < 0.01).all()):
        exact = np.clip(values.astype(np.float32) * np.float32(bin_s), -1, 2 * MAX_COUNT)
        if values.size and not _off_whole(exact[exact != 0]).max(initial=0) < 0.01:
            raise RecordingError(
                f"{key} times {bin_s:g} s is not whole, so it is smoothed or has another width; "
                "give the raw counts, or the right --bin-ms"
            )
        notes.append(f"{key} is in Hz (all multiples of {1 / bin_s:g}), and is turned into counts.")
        return check_counts(np.rint(exact))
    if matrix.values is None and len(levels) and (levels[0] < 0 or not is_whole(levels)):
        frame, channel = np.argwhere((values < 0) | (np.floor(values) < values))[0]
        name = repr(matrix.columns[channel]) if matrix.columns else channel
        raise RecordingError(
            f"frame {frame}, channel {name} of {key} is {values[frame, channel]:g}, which is not a "
            "count: smoothed, z-scored and scaled values cannot be turned back; give raw counts "
            "or spike times (or --values fractions, for a Bernoulli model)"
        )
    counts = check_counts(values)
    if counts.dtype.kind == "u" and len(spikes) > 2:
        factor, hertz = int(np.gcd.reduce(levels.astype(np.int64))), counts.mean() / bin_s
        if factor > 1 or hertz > _FASTEST_HZ:
            why = (
                f"holds only multiples of {factor}" if factor > 1 else f"would mean {hertz:,.0f} Hz"
            )
            raise UnclearError(
                f"{key} {why} in {bin_s * 1000:g} ms bins, so it looks like rates or a scaling; "
                "give the raw counts or the right --bin-ms, or --values counts if they are counts",
                ["--values", "counts"],
            )
    return counts


def _off_whole(spikes: Values) -> Values:
    """How far each is from a whole number of at least one."""
    return np.asarray(abs(spikes - np.maximum(np.rint(spikes), 1)))

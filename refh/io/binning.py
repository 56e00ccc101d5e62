"""From spike times to frames: their unit, the span of the recording, and the counts."""

from dataclasses import dataclass

import numpy as np

from refh.errors import RecordingError
from refh.families import MAX_COUNT
from refh.io import limits, names
from refh.io.grid import EDGE, Frames, bin_index, bins_until, covered
from refh.io.options import ReadOptions, UnclearError
from refh.io.variables import Spikes, Trains, Values, finite, is_whole

_CHUNK, _BAND = 2**16, 32
_SAMPLE = 100_000

MISMATCH = 200
"""Two clocks whose ends differ by this factor are not in the same unit."""

_SLOWEST_HZ = 0.2
"""If even the busiest unit fires less over a long recording, its times are not in seconds."""

_STRAY = 0.1
"""Spikes that go on after the behaviour, at under this share of the rate before, are strays."""

_WAIT = 20
"""After this many mean intervals without a spike from any unit, nobody was recording."""


@dataclass(frozen=True)
class _Times:
    """A summary in seconds. `sample` is thinned evenly, and has `weight` spikes for each."""

    first: float
    last: float
    sample: Values
    weight: float

    @property
    def wait_s(self) -> float:
        return max(_WAIT * float(np.ptp(self.sample)) / len(self.sample) / self.weight, 1.0)


def bin_spikes(
    trains: Trains,
    spikes: Spikes,
    behavior: tuple[float, float] | None,
    options: ReadOptions,
    notes: list[str],
) -> Frames:
    """`behavior` is the span of the behaviour's clock, if there is one."""
    sample = finite(spikes.times[:: max(len(spikes.times) // _SAMPLE, 1)].astype(np.float64))
    if not len(sample):
        raise RecordingError(f"{trains.key} holds no spikes; check the recording")
    tick = options.tick_s or trains.tick_s
    if tick is None:
        _check_seconds(trains, spikes, sample, behavior)
        tick = 1.0
    first, last = (float(pick.reduce(spikes.times)) * tick for pick in (np.fmin, np.fmax))
    times = _Times(first, last, sample * tick, len(spikes.times) / len(sample))
    bin_s = options.bin_s or options.spike_bin_s
    start_s, frames = _span(times, trains, behavior, bin_s, options)
    shape = int(min(frames, 1e30)), len(spikes.ids)
    limits.check_array(
        f"binning from {start_s:g} s to {start_s + frames * bin_s:g} s at {bin_s * 1000:g} ms",
        shape,
        2,
        len(spikes.times),
        "leave stray spikes out with --start-s and --stop-s, or give the times' --time-unit or "
        "--sample-rate",
    )
    counts, outside = count_spikes(spikes, tick, start_s, bin_s, shape[0])
    stop_s, default = start_s + frames * bin_s, "" if options.bin_s else " (see --bin-ms)"
    notes.append(
        f"{len(spikes.times):,} spikes of {len(spikes.ids):,} units are binned at "
        f"{bin_s * 1000:g} ms{default}, from {start_s:.10g} s to {stop_s:.10g} s."
    )
    if outside:
        notes.append(f"{outside:,} spikes outside that span are dropped (see --start-s, --stop-s).")
    observed = None
    if trains.intervals is not None:
        observed = _observed(trains.intervals, start_s, bin_s, shape[0])
    elif len(active := np.flatnonzero(counts.any(1))) > 100:
        pause = int(np.argmax(np.diff(active)))
        since, until = start_s + active[pause : pause + 2] * bin_s
        if until - since > max(10 * _WAIT * float(np.median(np.diff(active))) * bin_s, 10):
            notes.append(
                f"No unit fires from {since:.10g} s to {until:.10g} s, which is read as silence. "
                "If nothing was recorded then, leave it out with --start-s or --stop-s."
            )
    return Frames(counts, bin_s, start_s + np.arange(frames) * bin_s, list(spikes.ids), observed)


def count_spikes(
    spikes: Spikes, tick_s: float, start_s: float, bin_s: float, frames: int
) -> tuple[Values, int]:
    """The (frames, units) counts, and how many spikes fell outside. Their order does not matter."""
    units = len(spikes.ids)
    counts, kept = np.zeros((frames, units), dtype=np.uint16), 0
    if (spikes.unit[1:] < spikes.unit[:-1]).any():
        kept = _add(counts, spikes.times, spikes.unit, tick_s, start_s, bin_s)
    else:  # Unit by unit, each spike lands on another page of memory. A narrow band is quicker.
        for first in range(0, units, _BAND):
            last = min(first + _BAND, units) - 1
            bounds = np.array([first, last], dtype=spikes.unit.dtype)
            part = slice(
                spikes.unit.searchsorted(bounds[0]), spikes.unit.searchsorted(bounds[1], "right")
            )
            band = np.zeros((frames, last + 1 - first), dtype=np.uint16)
            kept += _add(
                band, spikes.times[part], spikes.unit[part] - first, tick_s, start_s, bin_s
            )
            counts[:, first : last + 1] = band
    if counts.sum(dtype=np.int64) != kept:
        raise RecordingError(f"a bin holds over {MAX_COUNT} spikes of one unit; lower --bin-ms")
    return counts, len(spikes.times) - kept


def _add(
    counts: Values, times: Values, unit: Values, tick_s: float, start_s: float, bin_s: float
) -> int:
    kept = 0
    for first in range(0, len(times), _CHUNK):
        part = slice(first, first + _CHUNK)
        index = bin_index(times[part].astype(np.float64) * tick_s, start_s, bin_s)
        inside = (index >= 0) & (index < len(counts))
        cells = index[inside].astype(np.int64) * counts.shape[1] + unit[part][inside]
        np.add.at(counts.reshape(-1), cells, np.uint16(1))
        kept += len(cells)
    return kept


def _check_seconds(
    trains: Trains, spikes: Spikes, sample: Values, behavior: tuple[float, float] | None
) -> None:
    """Times with no stated unit are seconds only if nothing speaks against it."""
    end, middle = float(sample.max()), float(np.median(sample))
    ratio = end / behavior[1] if behavior and behavior[1] > 0 else None
    span = float(np.ptp(np.percentile(sample, [25, 75]))) * 2
    if trains.in_samples:
        why = "are sample numbers, and no params.py states their sample_rate"
    elif ratio and behavior and middle > MISMATCH / 2 * behavior[1]:
        why = f"run to {end:,.0f} and the behaviour to {behavior[1]:g} s, {ratio:,.0f} times less"
    elif is_whole(sample) and (len(sample) >= 20 or middle > 1000):
        why = f"are whole numbers up to {end:,.0f}, so not seconds"
    elif span > 1000 and len(sample) >= 100 and _busiest(spikes) / span < _SLOWEST_HZ:
        why = f"run to {end:,.0f}; were those seconds, no unit would fire at {_SLOWEST_HZ} Hz"
    else:
        return
    samples = trains.in_samples or (ratio > 3000 if ratio else _busiest(spikes) < 1e-3 * span)
    if samples:
        raise UnclearError(
            f"the spike times in {trains.key} {why}; they look like sample numbers, so give "
            "--sample-rate HZ (or --time-unit s, ms or us)",
            ["--sample-rate", "HZ"],
        )
    raise UnclearError(
        f"the spike times in {trains.key} {why}; they look like milliseconds, so give "
        "--time-unit ms (or s, us, or --sample-rate HZ)",
        ["--time-unit", "ms"],
    )


def _busiest(spikes: Spikes) -> float:
    step = max(len(spikes.unit) // _SAMPLE, 1)
    return float(np.bincount(spikes.unit[::step]).max() * step)


def _span(
    times: _Times,
    trains: Trains,
    behavior: tuple[float, float] | None,
    bin_s: float,
    options: ReadOptions,
) -> tuple[float, float]:
    """The start in seconds, and the number of bins."""
    stated = finite(np.concatenate([np.zeros(0), *map(np.ravel, trains.intervals or ())]))
    start_s = options.start_s
    if start_s is None:
        # On a multiple of the width, where a live binner that starts at zero has its edges.
        begin = float(stated.min()) if len(stated) else times.first * (times.first > times.wait_s)
        if behavior and not len(stated) and 0 < begin - behavior[0] < times.wait_s:
            begin = max(behavior[0], 0)
        start_s = float(bin_index(begin, 0, bin_s)) * bin_s
    if options.stop_s is not None:
        frames = float(bin_index(options.stop_s, start_s, bin_s))
    elif len(stated):
        frames = bins_until(float(stated.max()), start_s, bin_s)
    else:
        frames = float(bin_index(times.last, start_s, bin_s)) + 1
        if behavior and _ends_with(times, start_s, behavior[1]):
            frames = bins_until(behavior[1], start_s, bin_s)
    if not frames >= 1:
        raise RecordingError(
            f"its spikes lie from {times.first:g} s to {times.last:g} s, and no whole bin lies "
            f"after {start_s:g} s; set the span with --start-s and --stop-s"
        )
    return start_s, frames


def _ends_with(times: _Times, start_s: float, end_s: float) -> bool:
    """Whether the recording ends with the behaviour. If firing goes on, so does it, unlabelled."""
    if times.last <= end_s:
        return end_s - times.last < times.wait_s
    after = (times.sample > end_s).sum()
    before = ((times.sample >= start_s) & (times.sample <= end_s)).sum()
    sparse = after * (end_s - start_s) < _STRAY * before * (times.last - end_s)
    return bool(before and after < before and (sparse or after * times.weight <= 3))


def _observed(intervals: list[Values], start_s: float, bin_s: float, frames: int) -> Values | None:
    """A bin is observed if it lies wholly within a unit's intervals."""
    masks: dict[bytes, Values] = {}
    for spans in intervals:
        if spans.tobytes() not in masks:
            bins = (spans[np.argsort(spans[:, 0])].astype(np.float64) - start_s) / bin_s
            reach = np.fmax.accumulate(bins[:, 1])
            opens = np.append(True, bins[1:, 0] > reach[:-1] + EDGE)[: len(bins)]
            first, stop = bins[opens, 0], reach[np.roll(opens, -1)]
            masks[spans.tobytes()] = covered(np.ceil(first - EDGE), np.floor(stop + EDGE), frames)
    if all(mask.all() for mask in masks.values()):
        return None
    if len(masks) == 1:
        return np.broadcast_to(masks.popitem()[1][:, None], (frames, len(intervals)))
    return np.stack([masks[spans.tobytes()] for spans in intervals], axis=1)


def pick_units(ids: list[str], quality: dict[str, str], wanted: list[str]) -> list[int]:
    """The positions of the units with one of the `wanted` labels or ids."""
    labels = [quality.get(name, "unsorted" if quality else "").lower() for name in ids]
    known = {*labels, *ids, "all"} - {""}
    if unknown := [word for word in wanted if word not in known and word.lower() not in labels]:
        have = f"labels {names.listed(sorted(set(labels)))}" if quality else "no labels"
        raise RecordingError(
            f"--units names {unknown[0]!r}, and the units have {have} and ids {names.listed(ids)}; "
            "choose from those"
        )
    lowered = {word.lower() for word in wanted}
    pairs = enumerate(zip(ids, labels, strict=True))
    return [n for n, (name, label) in pairs if {"all", label} & lowered or name in wanted]

"""Behaviour on its own clock, as one value for each bin. No sample from after a bin is used."""

from collections.abc import Sequence

import numpy as np

from refh.errors import RecordingError
from refh.io.behavior import Column
from refh.io.binning import MISMATCH
from refh.io.grid import EDGE, Frames
from refh.io.options import UnclearError
from refh.io.variables import Clock, Values, finite
from refh.recording import PERIODS

_HOLD = 1.5
"""A bin with no sample takes the last one, if that is under this many sampling periods old."""


def seconds_of(clock: Clock) -> Values:
    return clock.times().ravel().astype(np.float64) * (clock.tick_s or 1)


def span_of(columns: Sequence[Column]) -> tuple[float, float] | None:
    """From the first sample to one period after the last, over the columns with a clock."""
    spans = []
    for clock in {
        column.clock for column in columns if column.clock and column.clock.stops is None
    }:
        if len(times := np.unique(finite(seconds_of(clock)))):
            spans.append((float(times[0]), float(times[-1]) + _period(times)))
    return (min(a for a, _ in spans), max(b for _, b in spans)) if spans else None


def align(
    columns: Sequence[Column], frames: Frames, rows: Values | None, notes: list[str]
) -> Values:
    """(frames, outputs). `rows` times a column that goes row by row with the counts."""
    aligned = np.empty((len(frames.starts), len(columns)))
    placings: dict[Clock | None, _Placing] = {}
    for k, column in enumerate(columns):
        clock = column.clock
        if clock is None and rows is frames.starts:
            aligned[:, k] = column.values
            continue
        if clock not in placings:
            times = seconds_of(clock) if clock else np.asarray(rows)
            if len(times) != len(column.values):
                raise RecordingError(
                    f"{column.key} has {len(column.values):,} samples and {len(times):,} times; "
                    "expected one time for each"
                )
            placings[clock] = _Placing(times, clock.stops if clock else None, frames)
            if clock:
                _report(column, clock, times, placings[clock], frames, notes)
        aligned[:, k] = placings[clock].values(column)
    return aligned


class _Placing:
    """Where each sample of one clock goes."""

    def __init__(self, times: Values, stops: Values | None, frames: Frames) -> None:
        order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        times, ends = times[order] + EDGE * frames.bin_s, frames.starts + frames.bin_s
        bins = np.searchsorted(frames.starts, times, "right") - 1
        inside = (bins >= 0) & (times < ends[bins]) & (stops is None)
        self._samples, self._bins = order[inside], bins[inside]
        ends = np.minimum(ends, np.append(frames.starts[1:], np.inf))
        latest = np.searchsorted(times, ends) - 1
        self.has = np.full(len(ends), False)
        """The bins that get a value."""
        if len(times):
            self._latest = order[latest]
            if stops is None:
                fresh = ends - times[latest] <= _HOLD * _period(np.unique(times))
                fresh[self._bins] = True
            else:
                fresh = ends - frames.bin_s / 2 < stops[self._latest]
            self.has = fresh & (latest >= 0)

    def values(self, column: Column) -> Values:
        """The mean of each bin's samples. A category, and a bin with none, take the latest."""
        if not self.has.any():
            return np.full(len(self.has), np.nan)
        result = np.where(self.has, column.values[self._latest], np.nan).astype(np.float64)
        if column.type == "category":
            return result
        samples = column.values[self._samples].astype(np.float64)
        known = ~np.isnan(samples)
        bins, samples = self._bins[known], samples[known]
        number = np.bincount(bins, minlength=len(result))
        result[bins] = samples
        if period := PERIODS.get(column.type):  # The mean of the turns from one of the bin's own.
            turns = (samples - result[bins] + period / 2) % period - period / 2
            mean = result + np.bincount(bins, turns, len(result)) / np.maximum(number, 1)
            start = -period / 2 if (samples < 0).any() else 0
            return np.where(number > 1, (mean - start) % period + start, result)
        sums = np.bincount(bins, samples, len(result))
        return np.where(number > 1, sums / np.maximum(number, 1), result)


def _period(times: Values) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 0.0


def _report(
    column: Column, clock: Clock, times: Values, placing: _Placing, frames: Frames, notes: list[str]
) -> None:
    known, end = finite(times), float(frames.starts[-1]) + frames.bin_s
    first, last = (float(known.min()), float(known.max())) if len(known) else (np.nan, np.nan)
    spans = (
        f"{column.key} runs from {first:.10g} to {last:.10g} and the spikes from "
        f"{frames.starts[0]:.10g} s to {end:.10g} s"
    )
    too_long = last - first > MISMATCH * end or _period(np.unique(known)) >= 1 < last / end / 2
    if clock.tick_s is None and (too_long or (not placing.has.any() and last > MISMATCH * end)):
        raise UnclearError(
            f"{spans}; its times look like milliseconds, so give --behavior-time-unit ms "
            "(or s or us)",
            ["--behavior-time-unit", "ms"],
        )
    if not placing.has.any():
        raise RecordingError(f"{spans}, so they never meet; put both on one clock")
    notes.append(
        f"{column.key} is aligned by {clock.key}, and labels {placing.has.mean():.1%} of the bins."
    )

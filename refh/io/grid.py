"""The bins of a recording, and the one rule that puts a time in one of them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from refh.errors import RecordingError
from refh.families import MAX_COUNT
from refh.io.variables import Values

EDGE = 1e-6
"""A time this many bins short of an edge is on it: in floats, 0.58 / 0.02 falls short of 29."""


def bin_index(times: Values | float, start_s: float, bin_s: float) -> Values:
    """Bins are half-open: a time on an edge is in the later one. The client has this rule too."""
    return np.asarray(np.floor((np.asarray(times, dtype=np.float64) - start_s) / bin_s + EDGE))


def bins_until(stop_s: float, start_s: float, bin_s: float) -> float:
    """How many bins it takes to cover the time before `stop_s`."""
    return float(np.ceil((stop_s - start_s) / bin_s - EDGE))


@dataclass(frozen=True)
class Frames:
    """Counts on their way to becoming a `Recording`."""

    counts: Values
    bin_s: float
    starts: Values
    """When each bin starts, which on a real clock is not exactly regular."""
    ids: list[str] | None
    observed: Values | None = None
    trial: Values | None = None

    def merged(self, bins: int) -> "Frames":
        """Sums of `bins` frames. Those left over at the end of each trial are dropped."""
        edges = np.array([0, len(self.counts)])
        if self.trial is not None:
            edges = np.union1d(edges, np.flatnonzero(self.trial[1:] != self.trial[:-1]) + 1)
        first = np.concatenate([np.arange(a, b - bins + 1, bins) for a, b in pairwise(edges)])
        if not len(first):
            raise RecordingError("it is shorter than one bin of that width; lower --bin-ms")
        counts = np.zeros((len(first), self.counts.shape[1]), dtype=np.uint32)
        observed = None if self.observed is None else np.ones(counts.shape, dtype=bool)
        for offset in range(bins):
            counts += self.counts[first + offset]
            if observed is not None and self.observed is not None:
                observed &= self.observed[first + offset]
        if counts.max() > MAX_COUNT:
            raise RecordingError(f"a bin would hold over {MAX_COUNT} spikes; lower --bin-ms")
        trial = None if self.trial is None else self.trial[first]
        return Frames(counts, self.bin_s * bins, self.starts[first], self.ids, observed, trial)

    def without(self, spans: Values) -> "Frames":
        """With every bin that overlaps one of the (start, stop) rows marked unobserved."""
        slack = EDGE * self.bin_s
        first = np.searchsorted(self.starts + self.bin_s, spans[:, 0] + slack, "right")
        valid = ~covered(first, np.searchsorted(self.starts, spans[:, 1] - slack), len(self.starts))
        observed = np.broadcast_to(valid[:, None], self.counts.shape)
        return replace(
            self, observed=observed if self.observed is None else observed & self.observed
        )


def covered(first: Values, stop: Values, frames: int) -> Values:
    """Which frames lie in any of the ranges."""
    first, stop = (np.clip(np.nan_to_num(x), 0, frames).astype(np.int64) for x in (first, stop))
    real = first < stop
    opened = np.bincount(first[real], minlength=frames + 1)
    return np.cumsum(opened - np.bincount(stop[real], minlength=frames + 1))[:frames] > 0

"""Prometheus metrics. A label is a route, a status or a served model, and never a stream.

What a frame touches is a plain tally, because the library's locks would add a tenth to its cost.
"""

import time
from bisect import bisect_left
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from refh.model import Model
from service.catalog import Catalog
from service.record import Record

_SECONDS = (2.5e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.5, 2, 10)
_HEALTH_EVERY = 128
"""Frames between two looks at a stream's drift."""

_RECENT_S = 60.0


class _Histogram:
    def __init__(self, edges: Sequence[float] = _SECONDS) -> None:
        self._edges, self._counts, self.total = edges, [0] * (len(edges) + 1), 0.0

    def add(self, value: float) -> None:
        self._counts[bisect_left(self._edges, value)] += 1
        self.total += value

    def buckets(self) -> list[tuple[str, float]]:
        names = [*(str(float(edge)) for edge in self._edges), "+Inf"]
        return list(zip(names, accumulate(self._counts), strict=True))


class Metrics(Collector):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self.registry = catalog, CollectorRegistry()
        self._seconds: defaultdict[str, _Histogram] = defaultdict(_Histogram)
        self._replies: defaultdict[tuple[str, int], int] = defaultdict(int)
        self._frames: defaultdict[str, int] = defaultdict(int)
        self._missed: defaultdict[str, int] = defaultdict(int)
        self._alarms: dict[str, tuple[str, float]] = {}
        self.batch_size = _Histogram([4**power for power in range(8)])
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "refh", "registry": self.registry}
        self.repeats = Counter("repeated_requests", "Answered again, and not applied.", **own)
        self.streams = Gauge("streams", "Live streams in the store, of every replica.", **own)
        self.store_up = Gauge("store_up", "1 if the store took the last probe's write.", **own)
        drifting = "Streams with a drift alarm that sent frames here in the last minute."
        self._drifting = Gauge("drifting_streams", drifting, ["model"], **own)
        Gauge("models", "Models served.", **own).set_function(lambda: len(catalog.models))
        refused = Gauge("refused_checkpoints", "Checkpoint files that failed to load.", **own)
        refused.set_function(lambda: catalog.refused_files)

    def replied(self, route: str, status: int, seconds: float) -> None:
        self._seconds[route].add(seconds)
        self._replies[route, status] += 1

    def observed(self, model: Model, changes: Sequence[tuple[str, Record, Record]]) -> None:
        """Streams of one model, before and after a write."""
        name, frames, lost = changes[0][2].model, 0, 0
        name = name if name in self._catalog.models else "(retired)"
        for stream, old, new in changes:
            frames += (applied := new.next_seq - old.next_seq)
            lost += new.lost - old.lost
            if new.next_seq % _HEALTH_EVERY < applied:
                self.forget(stream)
                if model.core.monitor.drifts(new.row()[0, model.core.places.monitor]):
                    self._alarms[stream] = name, time.monotonic()
        self._frames[name] += frames
        self._missed[name] += lost

    def forget(self, stream: str) -> None:
        self._alarms.pop(stream, None)

    def drop_old_alarms(self) -> None:
        since = time.monotonic() - _RECENT_S
        self._alarms = {stream: alarm for stream, alarm in self._alarms.items() if alarm[1] > since}

    def collect(self) -> Iterator[Metric]:
        """Every served model has its series, even if they are zero."""
        drifting = Tally(name for name, _ in self._alarms.values())
        self._drifting.clear()
        frames, missed = (
            CounterMetricFamily(f"refh_{name}", text, labels=["model"])
            for name, text in (
                ("frames", "Frames applied, lost ones included."),
                ("missed_frames", "Frames skipped by seq, or null."),
            )
        )
        for name in sorted({*self._catalog.models, *self._frames}):
            self._drifting.labels(name).set(drifting[name])
            frames.add_metric([name], self._frames[name])
            missed.add_metric([name], self._missed[name])
        replies = CounterMetricFamily("refh_requests", "Replies.", labels=["route", "status"])
        for (route, status), count in self._replies.items():
            replies.add_metric([route, str(status)], count)
        seconds = HistogramMetricFamily("refh_request_seconds", "Time to reply.", labels=["route"])
        for route, histogram in self._seconds.items():
            seconds.add_metric([route], histogram.buckets(), histogram.total)
        sizes = HistogramMetricFamily("refh_batch_size", "Frames in one step.")
        sizes.add_metric([], self.batch_size.buckets(), self.batch_size.total)
        yield from (frames, missed, replies, seconds, sizes)

"""Prometheus metrics. A label is a route, a status or a served model, and never a stream."""

import time
from collections import Counter as Tally
from functools import cache
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from refh.arrays import Floats
from refh.model import Model, health_of
from service.catalog import Catalog
from service.record import Record

_SECONDS = (2.5e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.5, 2, 10)
_HEALTH_EVERY = 32
"""Frames between two looks at a stream's health."""

_RECENT_S = 60.0


class Metrics:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self.registry = catalog, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "refh", "registry": self.registry}
        seconds = Histogram("request_seconds", "Time to reply.", ["route"], buckets=_SECONDS, **own)
        replies = Counter("requests", "Replies.", ["route", "status"], **own)
        frames = Counter("frames", "Frames applied, lost ones included.", ["model"], **own)
        missed = Counter("missed_frames", "Frames skipped by seq, or null.", ["model"], **own)
        self._seconds, self._replies = cache(seconds.labels), cache(replies.labels)
        self._frames, self._missed = cache(frames.labels), cache(missed.labels)
        sizes = [4**power for power in range(8)]
        self.batch_size = Histogram("batch_size", "Frames in one step.", buckets=sizes, **own)
        self.repeats = Counter("repeated_requests", "Answered again, and not applied.", **own)
        self.streams = Gauge("streams", "Live streams in the store, of every replica.", **own)
        self.store_up = Gauge("store_up", "1 if the store took the last probe's write.", **own)
        drifting = "Streams with a drift alarm that sent frames here in the last minute."
        self._drifting = Gauge("drifting_streams", drifting, ["model"], **own)
        Gauge("models", "Models served.", **own).set_function(lambda: len(catalog.models))
        refused = Gauge("refused_checkpoints", "Checkpoint files that failed to load.", **own)
        refused.set_function(lambda: catalog.refused_files)
        self._alarms: dict[str, tuple[str, float]] = {}

    def replied(self, route: str, status: int, seconds: float) -> None:
        self._seconds(route).observe(seconds)
        self._replies(route, status).inc()

    def observed(
        self, stream: str, record: Record, model: Model, frames: Floats, missed: int
    ) -> None:
        name, applied = self._label(record.model), len(frames) + missed
        self._frames(name).inc(applied)
        if lost := missed + int(np.isnan(frames).all(1).sum()):
            self._missed(name).inc(lost)
        if record.next_seq % _HEALTH_EVERY < applied:
            self.forget(stream)
            if health_of(model, record.row()).drift:
                self._alarms[stream] = name, time.monotonic()

    def forget(self, stream: str) -> None:
        self._alarms.pop(stream, None)

    def refresh(self) -> None:
        """Drop old alarms, and give every served model its series even if they are zero."""
        since = time.monotonic() - _RECENT_S
        self._alarms = {stream: alarm for stream, alarm in self._alarms.items() if alarm[1] > since}
        drifting = Tally(name for name, _ in self._alarms.values())
        self._drifting.clear()
        for name in {*self._catalog.models, *drifting}:
            self._drifting.labels(name).set(drifting[name])
            self._frames(name), self._missed(name)

    def _label(self, name: str) -> str:
        return name if name in self._catalog.models else "(retired)"

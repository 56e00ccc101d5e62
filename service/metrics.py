"""Prometheus metrics. A label is a route, a status or a served model, and never a stream."""

import collections
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from refh.arrays import Floats, as_rows
from refh.model import Model
from service.catalog import Catalog
from service.stores import Change

_SECONDS_BUCKETS = (2.5e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.5, 2, 10)
_BATCH_BUCKETS = tuple(4**power for power in range(8))

_DRIFT_EVERY = 128
"""The frames between two looks at a stream's drift."""

_ALARM_S = 60.0
"""A stream stops counting as drifting once it has not been looked at for this long."""

_RETIRED = "(retired)"
"""The label of every model whose file is gone."""


class _Alarm(NamedTuple):
    """The label of a drifting stream's model, and when the drift was last seen."""

    model: str
    time: float


class Metrics:
    """Everything that `GET /metrics` reports."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._alarms: dict[str, _Alarm] = {}
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        common: dict[str, Any] = {"namespace": "refh", "registry": self._registry}

        self.batch_size = Histogram(
            "batch_size", "Frames in one step.", buckets=_BATCH_BUCKETS, **common
        )
        self.repeats = Counter("repeated_requests", "Answered again, and not applied.", **common)
        self.streams = Gauge("streams", "Live streams in the store, of every replica.", **common)
        self.recorded_bytes = Gauge("recorded_bytes", "What counts towards the quota.", **common)
        self.store_up = Gauge("store_up", "1 if the store took the last probe's write.", **common)
        self._drifting = Gauge(
            "drifting_streams",
            "Streams with a drift alarm that sent frames here in the last minute.",
            ["model"],
            **common,
        )
        models = Gauge("models", "Models served.", **common)
        models.set_function(lambda: len(catalog.models))
        refused = Gauge("refused_checkpoints", "Checkpoint files that failed to load.", **common)
        refused.set_function(lambda: catalog.refused_files)

        # Finding a series by its labels costs more than updating it, so each is found once.
        frames = Counter("frames", "Frames applied, lost ones included.", ["model"], **common)
        self._frames_of = cache(frames.labels)
        missed = Counter("missed_frames", "Frames skipped by seq, or null.", ["model"], **common)
        self._missed_of = cache(missed.labels)
        self._counters_by_model = (frames, missed)
        self._served = catalog.models
        requests = Counter("requests", "Replies.", ["route", "status"], **common)
        self._requests_of = cache(requests.labels)
        seconds = Histogram(
            "request_seconds", "Time to reply.", ["route"], buckets=_SECONDS_BUCKETS, **common
        )
        self._seconds_of = cache(seconds.labels)

    def count_reply(self, route: str, status: int, seconds: float) -> None:
        """Count one reply, and the time that it took."""
        self._seconds_of(route).observe(seconds)
        self._requests_of(route, status).inc()

    def count_frames(self, model: Model, changes: Sequence[Change]) -> None:
        """Count the frames that were committed to streams of one model, and look for drift."""
        name = changes[0].new.model
        label = self._label_for(name)
        frames = 0
        lost = 0
        for change in changes:
            new = change.new
            applied = new.next_seq
            lost += new.lost
            if change.old is not None:
                applied -= change.old.next_seq
                lost -= change.old.lost
            frames += applied
            passed_a_multiple = new.next_seq % _DRIFT_EVERY < applied
            if passed_a_multiple:
                self.look_for_drift([change.stream], as_rows(new.state), model, name)
        self._frames_of(label).inc(frames)
        if lost:
            self._missed_of(label).inc(lost)

    def count_batch(self, name: str, frames: int) -> None:
        """Count one step of a cohort on the model with this name."""
        self.batch_size.observe(frames)
        self._frames_of(self._label_for(name)).inc(frames)

    def look_for_drift(
        self, streams: Sequence[str], states: Floats, model: Model, name: str
    ) -> None:
        """Raise or clear the alarm of each stream, given their (B, S) states."""
        drifts = model.core.monitor.drifts(states[:, model.core.places.monitor])
        for stream, (is_drifting,) in zip(streams, drifts.tolist(), strict=True):
            if is_drifting:
                self._alarms[stream] = _Alarm(self._label_for(name), time.monotonic())
            else:
                self.clear_alarm(stream)

    def clear_alarm(self, stream: str) -> None:
        """Stop counting a stream as drifting."""
        self._alarms.pop(stream, None)

    def drop_old_alarms(self) -> None:
        """Clear the alarms of streams that have stopped sending frames here."""
        oldest = time.monotonic() - _ALARM_S
        self._alarms = {
            stream: alarm for stream, alarm in self._alarms.items() if alarm.time > oldest
        }

    def drop_retired_models(self) -> None:
        """Remove the series of the models whose files have gone since the last call."""
        served = self._catalog.models
        for name in self._served.keys() - served.keys():
            for counter in self._counters_by_model:
                counter.labels(name)  # Older versions of the library remove only what exists.
                counter.remove(name)
            self._frames_of.cache_clear()
            self._missed_of.cache_clear()
        self._served = served

    def render(self) -> bytes:
        """Return the metrics in Prometheus's text format. Every served model has its series."""
        drifting = collections.Counter(alarm.model for alarm in self._alarms.values())
        self._drifting.clear()
        for label in sorted({*self._catalog.models, *drifting}):
            self._drifting.labels(label).set(drifting[label])
            self._frames_of(label).inc(0)
            self._missed_of(label).inc(0)
        return generate_latest(self._registry)

    def _label_for(self, name: str) -> str:
        return name if name in self._catalog.models else _RETIRED

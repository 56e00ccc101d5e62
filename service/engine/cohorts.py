"""This process's cohorts: forming them, stepping them, and saving their members' records."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import compress

from refh.arrays import stack_rows
from refh.pausing import pause
from service.engine.backends import BackendChooser
from service.engine.cohort import Cohort, can_form
from service.engine.locks import StreamLocks
from service.engine.repository import Repository
from service.metrics import Metrics
from service.protocol.observation import BulkFrames, BulkObserved
from service.stores import Change
from service.stores.base import SharingStore
from service.stores.errors import StoreError
from service.stores.record import Pending, Record

SAVE_EVERY = 256
"""The most frames between two saves of a member's record, which bounds the replay after a crash."""

LEAST_MEMBERS = 8

_MOST_BYTES = 2**28
"""What all the cohorts may hold. Further streams take their frames row by row."""

_UNUSED_S = 2.0
_REMEMBERED_REQUESTS = 1024


class Cohorts:
    """Applies the bulk requests that can be applied as arrays.

    Like a cached record, a cohort is trusted only for a step that the store checks by a write.
    """

    def __init__(
        self, repository: Repository, backends: BackendChooser, locks: StreamLocks, metrics: Metrics
    ) -> None:
        self._repository = repository
        self._backends = backends
        self._locks = locks
        self._metrics = metrics
        store = repository.store
        self._store = store if isinstance(store, SharingStore) else None
        self._by_key: dict[bytes, Cohort] = {}
        self._by_stream: dict[str, Cohort] = {}
        self._last_used: dict[Cohort, float] = {}
        self._seen: dict[int, None] = {}  # The hashes of the latest requests' keys, in order.
        repository.in_memory = self._record_of

    async def observe(self, request: BulkFrames) -> BulkObserved | None:
        """Apply every row of a request, or else none of them and return None."""
        cohort = self._by_key.get(request.key)
        if cohort is None:
            cohort = self._form(request, self._cached_records(request))
        elif cohort.frames >= SAVE_EVERY:
            cohort = self._form(request, await self._save(cohort))
        if cohort is None:
            return None
        async with cohort.lock:
            if cohort not in self._last_used:  # It was saved while this request waited.
                return None
            self._last_used[cohort] = time.monotonic()
            return await self._step(cohort, request)

    async def release(self, streams: Iterable[str]) -> None:
        """Save and end the cohorts of these streams, so that their rows can be applied singly."""
        if self._by_stream:
            for cohort in {self._by_stream[each] for each in streams if each in self._by_stream}:
                await self._save(cohort)

    async def save_unused(self, unused_s: float = _UNUSED_S) -> None:
        """Save and end the cohorts that have had no request for this long."""
        for cohort in list(self._last_used):
            if time.monotonic() - self._last_used.get(cohort, 0) >= unused_s:
                await self._save(cohort)

    def _cached_records(self, request: BulkFrames) -> list[Record]:
        """Return the cached records of a request's streams, if those have come together before."""
        streams = request.streams
        if self._store is None or len(streams) < LEAST_MEMBERS or not self._was_seen(request.key):
            return []
        cached = map(self._repository.cached, dict.fromkeys(streams))
        return [record for record in cached if record is not None]

    def _form(self, request: BulkFrames, records: list[Record]) -> Cohort | None:
        """Make a cohort of a request's streams, if these are all their records and suit one."""
        streams = request.streams
        if len(records) < len(streams) or not can_form(records):
            return None
        if not self._by_stream.keys().isdisjoint(streams):
            return None
        model = self._repository.models.loaded(records[0].model_hash)
        held = sum(cohort.size for cohort in self._last_used)
        if model is None or held + Cohort.size_of(records) > _MOST_BYTES:
            return None

        states = stack_rows([record.state for record in records])
        slab = self._backends.slab(model, records[0].settings.options.track, states)
        cohort = Cohort(request.key, streams, records, model, slab)
        self._by_key[request.key] = cohort
        self._by_stream |= dict.fromkeys(streams, cohort)
        self._last_used[cohort] = time.monotonic()
        return cohort

    def _was_seen(self, key: bytes) -> bool:
        """Note a request's streams, and say whether they came in a recent one too."""
        was_seen = hash(key) in self._seen
        self._seen[hash(key)] = None
        if len(self._seen) > _REMEMBERED_REQUESTS:
            del self._seen[next(iter(self._seen))]
        return was_seen

    async def _step(self, cohort: Cohort, request: BulkFrames) -> BulkObserved | None:
        """Plan, run and commit one frame of each member, unless something stands in the way."""
        assert self._store is not None
        repository = self._repository
        counts = await cohort.next_counts(request)
        if counts is None or repository.idle_timer.has_run_out(cohort.written):
            return None
        outputs = await cohort.compute(counts, request.fields)
        if not self._locks.are_free(cohort.row_of):  # A member's own request has the right of way.
            return None
        try:
            is_written = await cohort.commit(self._store, counts, outputs, repository.clock())
        except StoreError:  # Each row then gets its own refusal, or finds that it was written.
            return None
        if not is_written:
            return None
        repository.last_write_failed = False
        if cohort.frames == 1:
            repository.forget_cached(cohort.streams)
        self._metrics.count_batch(cohort.name, len(cohort.streams))
        return cohort.observed(outputs, request.fields)

    async def _save(self, cohort: Cohort) -> list[Record]:
        """End a cohort. Write and return the present record of each member that has not left.

        If the store is out of reach, the members' frames stay pending, and are replayed later.
        """
        saved: list[Record] = []
        async with cohort.lock:
            if cohort not in self._last_used:
                return saved
            try:
                with suppress(StoreError):
                    for part in cohort.parts() if cohort.frames else []:
                        saved += await self._save_part(cohort, part)
                        await pause()
            finally:
                del self._last_used[cohort]
                del self._by_key[cohort.key]
                for stream in cohort.streams:
                    del self._by_stream[stream]
        return saved

    async def _save_part(self, cohort: Cohort, rows: slice) -> list[Record]:
        """Write the present records of some members, and return those that the store took."""
        streams = cohort.streams[rows]
        records = await cohort.records(rows)
        changes = [
            Change(stream, old, replace(old)) for stream, old in zip(streams, records, strict=True)
        ]
        written = list(compress(changes, await self._repository.swap_all(changes)))
        if written:
            states = stack_rows([change.new.state for change in written])
            ids = [change.stream for change in written]
            self._metrics.look_for_drift(ids, states, cohort.model, cohort.name)
        return [change.new for change in written]

    async def _record_of(self, stream: str, pending: Pending) -> Record | None:
        """Return a member's present record, if a cohort here has just these pending frames."""
        cohort = self._by_stream.get(stream)
        if cohort is None or cohort.pending_of(cohort.row_of[stream]) != pending:
            return None
        row = cohort.row_of[stream]
        (record,) = await cohort.records(slice(row, row + 1))
        return record

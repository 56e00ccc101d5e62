"""The store as the engine uses it: with a cache of records, expiry, and a limit on streams."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from refh.backends import initial_state
from refh.live.journal import recent_frames
from refh.model import Model
from refh.pausing import run_yielding
from service import limits
from service.catalog import Catalog
from service.engine.idleness import IdleTimer
from service.engine.pending import outlined, replayed
from service.engine.pinned import PinnedModels
from service.engine.quota import Quota
from service.engine.record_cache import RecordCache
from service.engine.stream_limit import StreamLimit
from service.problems import Problem
from service.stores import Change, Store
from service.stores.errors import StoreError
from service.stores.record import Pending, Record

EXPIRED_STREAMS = 10_000
"""The store remembers this many expired streams: the latest."""

_INCARNATION_BYTES = 8

_PAGE = 50
"""Other requests are served between pages of this many records."""

_SWEEP_PAUSE_S = 0.02
_FORGET_PAUSE_S = 0.005


class Repository:
    """Reads and writes the records of streams.

    Attributes:
        store: The authority on every stream.
        catalog: The models that new streams can open.
        models: The models that open streams are pinned to.
        quota: The bound on the store's recordings.
        idle_s: A stream expires when it has not been written for this long.
        clock: Returns the time in seconds since 1970.
        idle_timer: Measures how long a stream has not been written.
        last_write_failed: Whether the store raised an error at the last write of frames.
        in_memory: Returns the present record of a stream with these pending frames, if this process
            has it without a replay.
    """

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        idle_s: float = limits.IDLE_S,
        max_streams: int = limits.STREAMS,
        clock: Callable[[], float] = time.time,
        quota_mb: float = limits.RECORDING_MB,
    ) -> None:
        self.store = store
        self.catalog = catalog
        self.models = PinnedModels(store, catalog)
        self.quota = Quota(store, quota_mb)
        self.idle_s = idle_s
        self.clock = clock
        self.idle_timer = IdleTimer(clock, idle_s)
        self.last_write_failed = False
        self.in_memory: Callable[[str, Pending], Awaitable[Record | None]] | None = None
        self._limit = StreamLimit(store, max_streams)
        self._cache = RecordCache()

    def cached(self, stream: str) -> Record | None:
        """Return the record that this process last wrote, unless it is idle or long ago.

        Another replica may have written the stream since. Only `swap_all` can tell.
        """
        record = self._cache.get(stream)
        if record is None or self.is_idle(record):
            return None
        return record

    def forget_cached(self, streams: Iterable[str]) -> None:
        """Drop the cached records of streams that have gone on without them."""
        for stream in streams:
            self._cache.drop(stream)

    def age_cache(self) -> None:
        """Drop the cached records that have not been written since the previous call."""
        self._cache.age()

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        """Compare-and-swap live records in one commit, and say which ones were written.

        A change that adds a stream must come alone, and is refused at the limit on streams.
        """
        for change in changes:
            if change.old is not None and change.old.pending is not None:
                # Its pending frames now go to its own journal, which must not grow by them.
                model = await self.models.get(change.old.model_hash)
                change.drop_before = max(change.old.next_seq - recent_frames(model.info.bin_s), 0)
        try:
            if len(changes) == 1 and changes[0].adds_a_stream:
                async with self._limit.place():
                    written = await self.store.swap_all(changes)
            else:
                written = await self.store.swap_all(changes)
        except StoreError:
            self.last_write_failed = True
            raise
        self.last_write_failed = False
        for change, was_written in zip(changes, written, strict=True):
            if was_written:
                self._cache.put(change.stream, change.new)
                if change.recorded:
                    self.quota.count(change.recorded)
            else:
                self._cache.drop(change.stream)
        return written

    async def find(self, stream: str) -> Record | None:
        """Return a stream's record from the store, live or expired, or None if there is none.

        An idle stream's expiry is written before it is reported, so that all replicas agree on it.
        """
        record = await self._present(stream)
        while record is not None and self.is_idle(record):
            await self.store.swap_all([Change(stream, record, record.expired())])
            record = await self._present(stream)
        return record

    async def _present(self, stream: str) -> Record | None:
        """Return a stream's record with any frames that it has had in a shared journal."""
        saved = await self.store.get(stream)
        while saved is not None and saved.pending is not None:
            record = await self.in_memory(stream, saved.pending) if self.in_memory else None
            if record is not None:
                return record
            entries = await self.store.journal(stream, saved.next_seq)
            again = await self.store.get(stream)
            # While the saved record stands, its pending frames can only grow.
            if again is not None and again.version == saved.version:
                model = await self.models.get(saved.model_hash)
                return await run_yielding(replayed(saved, entries, model))
            saved = again
        return saved

    async def get(self, stream: str) -> Record:
        """Return a live stream's record from the store, or refuse with 404 or 410."""
        return require_live(stream, await self.find(stream))

    def is_idle(self, record: Record) -> bool:
        """Say whether a stream is due to expire."""
        return self.idle_timer.has_run_out(record.written) and record.live

    def fresh(self, name: str | None) -> tuple[Record, Model]:
        """Return the unwritten record of a new stream on a served model, and that model."""
        name, model = self.catalog.choose(name)
        return self.new_incarnation(name, model, initial_state(model.core), next_seq=0), model

    def new_incarnation(self, name: str, model: Model, state: bytes, next_seq: int) -> Record:
        """Return an unwritten record with an incarnation of its own."""
        return Record(
            incarnation=secrets.token_hex(_INCARNATION_BYTES),
            next_seq=next_seq,
            model=name,
            model_hash=model.hash,
            state=state,
            written=self.clock(),
        )

    async def admit(self, old: Record | None, model: Model) -> None:
        """Prepare for a new incarnation: check that there is room for it, and store its model."""
        if old is None or not old.live:
            await self._limit.check_room()
        await self.models.keep(model)

    async def pages(
        self, after: str = "", size: int = _PAGE
    ) -> AsyncIterator[list[tuple[str, Record]]]:
        """Yield the store's live streams in order of id, a few at a time.

        Some may be idle, and a cohort's members are only `outlined`.
        """
        size = min(size, _PAGE)
        while True:
            page = await self.store.page(after, size)
            yield [(stream, outlined(record)) for stream, record in page]
            if len(page) < size:
                return
            after, _ = page[-1]
            await asyncio.sleep(0)

    async def sweep(self) -> int:
        """Expire the idle streams that nobody asks about, and count them.

        The expired streams and the checkpoints that are beyond their bounds are removed too.
        """
        expired = 0
        hashes_in_use = set()
        async for page in self.pages():
            expired += await self._expire_idle(page)
            await self._correct_future_times(page)
            for _, record in page:
                hashes_in_use |= {record.model_hash, (record.answered_by or record).model_hash}
            await asyncio.sleep(_SWEEP_PAUSE_S)
        while await self.store.forget_expired(keep=EXPIRED_STREAMS, limit=_PAGE):
            await asyncio.sleep(_FORGET_PAUSE_S)
        await self.models.prune(hashes_in_use)
        return expired

    async def _expire_idle(self, page: Sequence[tuple[str, Record]]) -> int:
        idle = await self._those_that(self.is_idle, page)
        changes = [Change(stream, record, record.expired()) for stream, record in idle]
        return sum(await self.store.swap_all(changes)) if changes else 0

    async def _those_that(
        self, test: Callable[[Record], bool], page: Sequence[tuple[str, Record]]
    ) -> list[tuple[str, Record]]:
        """Return the streams of a page that pass a test, with records from which to change them."""
        found = []
        for stream, listed in page:
            record = await self._present(stream) if listed.is_behind and test(listed) else listed
            if record is not None and test(record):
                found.append((stream, record))
        return found

    async def _correct_future_times(self, page: Sequence[tuple[str, Record]]) -> None:
        """Date to the present the records from before the clock was set far back, so they age."""
        ahead = await self._those_that(
            lambda each: self.idle_timer.is_far_ahead(each.written), page
        )
        changes = [
            Change(stream, record, replace(record, written=self.clock()))
            for stream, record in ahead
        ]
        if changes:
            await self.store.swap_all(changes)


def require_live(stream: str, record: Record | None) -> Record:
    """Return a live record. Refuse an absent stream with 404, and an expired one with 410."""
    if record is None:
        raise unknown_stream(stream)
    if not record.live:
        detail = f"stream {stream!r} expired while idle; open it again with PUT, or DELETE it"
        raise Problem(410, "expired_stream", detail)
    return record


def unknown_stream(stream: str) -> Problem:
    """Return the refusal for a stream that does not exist."""
    detail = f"there is no stream {stream!r}; open it with PUT, or send its first frame"
    return Problem(404, "unknown_stream", detail)


def write_conflict(**extra: int) -> Problem:
    """Return the refusal for a write that lost to another writer's."""
    detail = "another writer changed the stream first; read its next_seq and go on from it"
    return Problem(409, "write_conflict", detail, **extra)

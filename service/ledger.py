"""The store as the engine sees it: streams that expire, and weights that outlive their files."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence

from refh.checkpoint import checkpoint_bytes, parse_checkpoint
from refh.errors import CheckpointError
from refh.model import Model
from service import limits
from service.catalog import Catalog
from service.problems import Problem
from service.record import Record, StoreError
from service.stores import Change, Store

_RETIRED = 16
"""Models that are no longer served, and are kept loaded for their open streams."""

_RECENT = 2 * limits.ROWS

_SWEEP_PAGE, _SWEEP_PAUSE_S = 50, 0.02


class Ledger:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        idle_s: float = limits.IDLE_S,
        max_streams: int = limits.STREAMS,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store, self.catalog, self.idle_s, self.clock = store, catalog, idle_s, clock
        self._max_streams = max_streams
        self._retired: dict[str, Model] = {}
        self._recent: dict[str, Record] = {}
        self._older: dict[str, Record] = {}

    def recent(self, stream: str) -> Record | None:
        """What this process last wrote. Only a compare-and-swap can tell that it still holds."""
        return self._recent.get(stream) or self._older.get(stream)

    def age(self) -> None:
        """Let go of the records that have not been written since the last call."""
        self._older, self._recent = self._recent, {}

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        written = await self.store.swap_all(changes)
        if len(self._recent) >= _RECENT:
            self.age()
        for (stream, _, new), done in zip(changes, written, strict=True):
            if done:
                self._recent[stream] = new
            else:
                self._recent.pop(stream, None)
                self._older.pop(stream, None)
        return written

    async def find(self, stream: str) -> Record | None:
        """Live, expired or absent. Expiry is written first, so that every replica agrees on it."""
        while (record := await self.store.get(stream)) and self.is_idle(record):
            await self.store.swap_all([(stream, record, record.expired())])
        return record

    async def get(self, stream: str) -> Record:
        return live(stream, await self.find(stream))

    def is_idle(self, record: Record) -> bool:
        return record.live and self.clock() - record.written > self.idle_s

    def begin(self, name: str, model: Model, state: bytes, next_seq: int = 0) -> Record:
        """A new incarnation, which is not yet written."""
        return Record(secrets.token_hex(8), next_seq, name, model.hash, state, self.clock())

    async def admit(self, old: Record | None, model: Model) -> None:
        """Before an incarnation is written: there is room for it, and its weights are stored."""
        if not (old and old.live) and await self.store.count() >= self._max_streams:
            detail = f"{self._max_streams} streams are open, which is the limit; delete some"
            raise Problem(429, "too_many_streams", detail)
        if not await self.store.has_model(model.hash):
            await self.store.put_model(model.hash, checkpoint_bytes(model.core, model.info))

    async def write(self, stream: str, old: Record | None, new: Record) -> None:
        if await self.swap_all([(stream, old, new)]) != [True]:
            raise write_conflict()

    def loaded(self, model_hash: str) -> Model | None:
        return self.catalog.by_hash(model_hash) or self._retired.get(model_hash)

    async def model(self, model_hash: str) -> Model:
        if model := self.catalog.by_hash(model_hash):
            return model
        if (model := self._retired.pop(model_hash, None)) is None:
            if (checkpoint := await self.store.get_model(model_hash)) is None:
                detail = f"no model has the hash {model_hash}; serve that checkpoint again"
                raise Problem(409, "unknown_model_hash", detail)
            try:
                model = await asyncio.to_thread(lambda: Model(*parse_checkpoint(checkpoint)))
            except CheckpointError as error:
                raise StoreError(f"the stored model {model_hash}: {error}") from error
        self._retired[model_hash] = model
        if len(self._retired) > _RETIRED:
            del self._retired[next(iter(self._retired))]
        return model

    async def sweep(self) -> int:
        """Expire the idle streams that nobody asks about, a few at a time. Returns how many."""
        after, expired = "", 0
        while page := await self.store.page(after, _SWEEP_PAGE):
            if idle := [(id_, old, old.expired()) for id_, old in page if self.is_idle(old)]:
                expired += sum(await self.store.swap_all(idle))
            after = page[-1][0]
            await asyncio.sleep(_SWEEP_PAUSE_S)
        return expired


def live(stream: str, record: Record | None) -> Record:
    if record is None:
        raise unknown_stream(stream)
    if not record.live:
        detail = f"stream {stream!r} expired while idle; open it again with PUT, or DELETE it"
        raise Problem(410, "expired_stream", detail)
    return record


def unknown_stream(stream: str) -> Problem:
    detail = f"there is no stream {stream!r}; open it with PUT, or send its first frame"
    return Problem(404, "unknown_stream", detail)


def write_conflict(**extra: int) -> Problem:
    detail = "another writer changed the stream first; read its next_seq and go on from it"
    return Problem(409, "write_conflict", detail, **extra)

"""The work beside the requests: watching the files and the store, and expiring idle streams."""

import asyncio
import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from service.engine import Engine
from service.logs import log
from service.record import StoreError

WATCH_S = 1.0
PROBE_S = 5.0
LONGEST_SWEEP_S = 600.0
_YOUNG_OBJECTS = 10_000


class Upkeep:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._ledger = engine, engine.ledger
        self.draining = False
        self._fault: str | None = None
        self._probing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        jobs = {
            self._watch: WATCH_S,
            self.store_fault: PROBE_S,
            self._sweep: min(max(self._ledger.idle_s / 4, WATCH_S), LONGEST_SWEEP_S),
        }
        await self.store_fault()
        tasks = [asyncio.create_task(_repeat(job, period)) for job, period in jobs.items()]
        _settle_memory()
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for part in (self._engine.workers, self._engine.rollout_workers, self._ledger.store):
                await part.close()
            log.info("Stopped")

    async def store_fault(self) -> str | None:
        """Why the store takes no writes just now. Callers at one time share a probe."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
        await asyncio.shield(self._probing)
        return self._fault

    async def _probe(self) -> None:
        metrics, store = self._engine.metrics, self._ledger.store
        try:
            await store.probe()
            metrics.streams.set(await store.count())
            if self._fault:
                log.info("The store is back", extra={"store": store.name})
            self._fault = None
        except StoreError as error:
            if not self._fault:
                log.error("The store is out of reach", extra={"cause": str(error)})
            self._fault = str(error)
        metrics.store_up.set(self._fault is None)

    async def _watch(self) -> None:
        self._engine.metrics.drop_old_alarms()
        self._ledger.age()
        await asyncio.to_thread(self._take_up_files)

    def _take_up_files(self) -> None:
        self._engine.catalog.refresh()
        self._engine.runner.prepare(self._engine.catalog.models.values())

    async def _sweep(self) -> None:
        if not self._fault and (expired := await self._ledger.sweep()):
            log.info("Idle streams expired", extra={"streams": expired})


def _settle_memory() -> None:
    # A full collection would walk every module and model, and hold up frames meanwhile.
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    # Once it has freed a block this large, glibc reuses smaller ones, and does not map each afresh.
    bytes(2**24)


async def _repeat(job: Callable[[], Awaitable[object]], period_s: float) -> None:
    while True:
        await asyncio.sleep(period_s)
        try:
            await job()
        except Exception:  # The next round may succeed.
            log.exception("A background job failed")

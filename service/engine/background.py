"""The tasks beside the requests: watching the files and the store, and expiring idle streams."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from service.engine import downloads, idleness, memory
from service.engine.engine import Engine
from service.logs import log
from service.stores.errors import StoreError

_WATCH_S = 1.0
_PROBE_S = 5.0
_PROBE_WRITE_S = 1.0
"""While all is well a probe writes at most this often, because anyone may ask for one."""

_CLEAN_UP_S = 60.0
_LONGEST_SWEEP_S = 600.0
_SWEEPS_PER_IDLE_TIME = 4


class BackgroundTasks:
    """Runs the periodic tasks, and knows whether the service is ready for requests.

    Attributes:
        draining: Whether the service has been told to stop.
    """

    def __init__(self, engine: Engine) -> None:
        self.draining = False
        self._engine = engine
        self._repository = engine.repository
        self._store_fault: str | None = None
        self._probing: asyncio.Task[None] | None = None
        self._last_probe_write = -math.inf

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        """Run the tasks for as long as the application lives, then close what the engine holds."""
        await self.store_fault()
        await _clean_up_downloads()
        self._repository.idle_timer.tick()
        sweep_s = self._repository.idle_s / _SWEEPS_PER_IDLE_TIME
        sweep_s = min(max(sweep_s, _WATCH_S), _LONGEST_SWEEP_S)
        tasks = [
            asyncio.create_task(_repeat(self._tick, idleness.TICK_S)),
            asyncio.create_task(_repeat(_clean_up_downloads, _CLEAN_UP_S)),
            asyncio.create_task(_repeat(self._watch, _WATCH_S)),
            asyncio.create_task(_repeat(self._engine.cohorts.save_unused, _WATCH_S)),
            asyncio.create_task(_repeat(self.store_fault, _PROBE_S)),
            asyncio.create_task(_repeat(self._sweep, sweep_s)),
        ]
        memory.tune_for_serving()
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._engine.cohorts.save_unused(unused_s=0)
            await self._engine.frame_workers.close()
            await self._engine.rollout_workers.close()
            await self._repository.store.close()
            log.info("Stopped")

    async def store_fault(self) -> str | None:
        """Return why the store takes no writes just now, or None. Callers share one probe."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
        await asyncio.shield(self._probing)
        return self._store_fault

    async def _probe(self) -> None:
        """Try the store, and log when the store goes out of reach or comes back."""
        metrics = self._engine.metrics
        store = self._repository.store
        try:
            if self._is_time_to_write():
                self._last_probe_write = time.monotonic()
                await store.probe()
                self._repository.last_write_failed = False
            metrics.streams.set(await store.count())
            await self._repository.quota.refresh()
            metrics.recorded_bytes.set(self._repository.quota.used_bytes)
        except StoreError as error:
            if self._store_fault is None:
                log.error("The store is out of reach", extra={"cause": str(error)})
            self._store_fault = str(error)
        else:
            if self._store_fault is not None:
                log.info("The store is back", extra={"store": store.name})
            self._store_fault = None
        metrics.store_up.set(self._store_fault is None)

    def _is_time_to_write(self) -> bool:
        is_in_doubt = self._store_fault is not None or self._repository.last_write_failed
        return is_in_doubt or time.monotonic() - self._last_probe_write >= _PROBE_WRITE_S

    async def _tick(self) -> None:
        self._repository.idle_timer.tick()

    async def _watch(self) -> None:
        self._engine.metrics.drop_old_alarms()
        self._engine.metrics.drop_retired_models()
        self._repository.models.unload_unused()
        self._repository.age_cache()
        await asyncio.to_thread(self._take_up_files)

    def _take_up_files(self) -> None:
        catalog = self._engine.catalog
        catalog.refresh()
        self._engine.backends.prepare(catalog.models.values())

    async def _sweep(self) -> None:
        if self._store_fault is not None:
            return
        try:
            expired = await self._repository.sweep()
        except StoreError as error:
            log.warning("The search for idle streams was cut short", extra={"cause": str(error)})
        else:
            if expired:
                log.info("Idle streams expired", extra={"streams": expired})


async def _clean_up_downloads() -> None:
    await asyncio.to_thread(downloads.remove_abandoned_folders)


async def _repeat(task: Callable[[], Awaitable[object]], period_s: float) -> None:
    """Run a task for ever, with a pause before each round. A round that fails is logged."""
    while True:
        await asyncio.sleep(period_s)
        try:
            await task()
        except Exception:
            log.exception("A background job failed")

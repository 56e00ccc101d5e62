"""The engine's frames a second in binary bulk requests: `python -m benchmarks.bulk`.

It includes all but the socket: the parsing, the commit to SQLite, the saved states and the reply.
"""

import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from threadpoolctl import threadpool_limits
from typer import Option

import refh
from benchmarks.models import noise, untrained
from benchmarks.serving.contenders import packed
from refh.command import run
from refh.devices import Device, resolve_device
from service import limits
from service.catalog import Catalog
from service.engine import memory
from service.engine.backends import BackendChooser
from service.engine.cohorts import SAVE_EVERY
from service.engine.engine import Engine
from service.engine.repository import Repository
from service.http.exchanges import of_binary_bulk
from service.metrics import Metrics
from service.stores.sqlite import SqliteStore

_CHANNELS = 96

_WARM_UP_REQUESTS = 3
"""The first opens the streams, and the second makes them a cohort."""


def bulk(
    streams: Annotated[int, Option(min=1, max=limits.ROWS)] = limits.ROWS,
    device: Device = "auto",
    requests: Annotated[int, Option(min=1, max=10_000)] = SAVE_EVERY,
) -> None:
    """Print the frames a second over some requests, and the median and the longest request."""
    chosen = resolve_device(device)
    recording = noise(_CHANNELS)
    frames = np.resize(recording.counts, (streams, _CHANNELS))
    message = packed(frames, [str(number) for number in range(streams)])
    with TemporaryDirectory() as folder, threadpool_limits(1, "blas"):
        work = _time_requests(untrained(recording), chosen, Path(folder), message, requests)
        seconds = asyncio.run(work)
    print(
        f"{streams} streams on {chosen}: {streams * len(seconds) / sum(seconds):,.0f} frames a "
        f"second. A request takes {np.median(seconds) * 1e3:.1f} ms, "
        f"and at most {max(seconds) * 1e3:.0f} ms."
    )


async def _time_requests(
    model: refh.Model, device: str, folder: Path, message: bytes, requests: int
) -> list[float]:
    """Apply the same message many times, and return the seconds of each after the warm-up."""
    catalog = Catalog({"model": model})
    store = SqliteStore(folder / "streams.db", fsync=False)
    backends = BackendChooser(device if device == "cuda" else None)
    backends.prepare([model])
    engine = Engine(Repository(store, catalog), backends, Metrics(catalog))
    memory.tune_for_serving()
    seconds = []
    try:
        for _ in range(_WARM_UP_REQUESTS + requests):
            began = time.perf_counter()
            await asyncio.create_task(of_binary_bulk(engine, [message]))
            seconds.append(time.perf_counter() - began)
        record = await engine.repository.get("0")
        if record.next_seq != len(seconds):
            raise RuntimeError("a row was refused")
    finally:
        await store.close()
    return seconds[_WARM_UP_REQUESTS:]


if __name__ == "__main__":
    run(bulk)

"""Whether a real-time loop keeps its deadline through outages: `python -m benchmarks.deadline`.

Each client sends frames at a fixed rate, while the service is first stopped with SIGSTOP and then
killed and started again. A bare timer runs beside it, because no call can end on time while the
operating system leaves its thread waiting.
"""

import asyncio
import gc
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

from benchmarks.models import noise, untrained
from benchmarks.processes import TRANSPORTS, Daemon, service, wait_until
from refh.command import run
from refh_client import AsyncClient, Client, Step, UnreachableError

_STREAM = "loop"


@dataclass
class Loop:
    """A paced sender, and what came of its calls.

    Attributes:
        durations_s: How long each call took.
        steps: When each call that succeeded began, and its step.
    """

    frames: Iterator[Any]
    bin_s: float
    deadline_s: float
    stop: threading.Event = field(default_factory=threading.Event)
    durations_s: list[float] = field(default_factory=list)
    steps: list[tuple[float, Step]] = field(default_factory=list)

    def send_blocking(self, url: str, is_binary: bool) -> None:
        """Send frames with `Client` until `stop` is set."""
        with Client(url, binary=is_binary, websocket=is_binary) as client:
            client.open(_STREAM, fresh=True)
            client.deadline_s = self.deadline_s
            for pause_s in self._pauses():
                time.sleep(pause_s)
                began = time.perf_counter()
                with suppress(UnreachableError):
                    self.steps.append((began, client.observe(_STREAM, next(self.frames))))
                self.durations_s.append(time.perf_counter() - began)

    def send_in_asyncio(self, url: str, is_binary: bool) -> None:
        """Send frames with `AsyncClient` until `stop` is set."""
        asyncio.run(self._send_awaited(url, is_binary))

    def wait_for_step(self) -> float:
        """Wait until a call that begins from now on succeeds, and return how late it began."""
        now = time.perf_counter()
        wait_until(lambda: self.steps and self.steps[-1][0] >= now)
        return min(began for began, _ in self.steps if began >= now) - now

    def _pauses(self) -> Iterator[float]:
        """Yield the time until each frame is due."""
        due = time.perf_counter()
        while not self.stop.is_set():
            due += self.bin_s
            yield max(due - time.perf_counter(), 0)

    async def _send_awaited(self, url: str, is_binary: bool) -> None:
        async with AsyncClient(url, binary=is_binary, websocket=is_binary) as client:
            await client.open(_STREAM, fresh=True)
            client.deadline_s = self.deadline_s
            for pause_s in self._pauses():
                await asyncio.sleep(pause_s)
                began = time.perf_counter()
                with suppress(UnreachableError):
                    self.steps.append((began, await client.observe(_STREAM, next(self.frames))))
                self.durations_s.append(time.perf_counter() - began)


def deadline(
    channels: Annotated[int, Option(min=16)] = 96,
    bin_ms: Annotated[float, Option(help="The time between frames.", min=1)] = 20,
    deadline_ms: Annotated[float, Option(min=1)] = 15,
    outage_s: Annotated[float, Option(help="How long the service is stopped.", min=0.1)] = 10,
) -> None:
    """Print how long each client's calls take through outages, and how soon its stream goes on."""
    recording = noise(channels)
    with TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "model.safetensors"
        untrained(recording).save(checkpoint)
        gc.freeze()  # A collection over all that training has imported would pause the loop.
        with service(Path(folder), checkpoint, "--device", "cpu") as daemon:
            for client in ("Client", "AsyncClient"):
                for transport, is_binary in TRANSPORTS.items():
                    print(f"{client}, {transport}")
                    loop = Loop(cycle(recording.counts), bin_ms / 1000, deadline_ms / 1000)
                    _measure(daemon, loop, client == "AsyncClient", is_binary, outage_s)


def _measure(daemon: Daemon, loop: Loop, is_async: bool, is_binary: bool, outage_s: float) -> None:
    """Run a loop through a stall and a restart, and print its figures."""
    send = loop.send_in_asyncio if is_async else loop.send_blocking
    with ThreadPoolExecutor(2) as threads:
        sending = threads.submit(send, daemon.url, is_binary)
        timer = threads.submit(_timer_delays_s, loop)
        try:
            loop.wait_for_step()
            time.sleep(outage_s / 2)
            usual_ms = 1000 * np.median(loop.durations_s)

            daemon.process.send_signal(signal.SIGSTOP)
            time.sleep(outage_s)
            daemon.process.send_signal(signal.SIGCONT)
            after_stall_s = loop.wait_for_step()

            daemon.kill()
            daemon.start()
            after_restart_s = loop.wait_for_step()
        finally:
            loop.stop.set()
            sending.result()

    durations_ms = 1000 * np.array(loop.durations_s)
    overruns = np.count_nonzero(durations_ms > 1000 * loop.deadline_s)
    lost = sum(step.missed for _, step in loop.steps)
    delays_ms = 1000 * np.array(timer.result())
    print(f"  the median call before the outages: {usual_ms:.2f} ms")
    print(f"  calls: {len(durations_ms)}, over the deadline: {overruns}, {_tail(durations_ms)}")
    print(f"  a bare timer woke late by: {_tail(delays_ms)}")
    print(f"  steps: {len(loop.steps)}, frames that they reported lost: {lost}")
    print(f"  went on {after_stall_s:.2f} s after a stall, {after_restart_s:.2f} s after a restart")


def _timer_delays_s(loop: Loop) -> list[float]:
    """Sleep for a bin again and again while the loop runs, and return how late each sleep ended."""
    delays_s = []
    while not loop.stop.is_set():
        due = time.perf_counter() + loop.bin_s
        time.sleep(loop.bin_s)
        delays_s.append(time.perf_counter() - due)
    return delays_s


def _tail(milliseconds: NDArray[np.float64]) -> str:
    """Describe the longest of some times."""
    return f"p99 {np.percentile(milliseconds, 99):.1f} ms, longest {milliseconds.max():.1f} ms"


if __name__ == "__main__":
    run(deadline)

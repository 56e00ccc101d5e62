"""Every acknowledged frame is applied exactly once: `python -m benchmarks.chaos CHECKPOINT`.

Streams send frames through the ordinary client while servers are killed at random moments. Every
output must equal, to the last bit, that of the same frames sent to an undisturbed service.
"""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
from typer import Argument

import refh
from benchmarks.processes import Daemon, scaled, service, serving, wait_until
from refh.command import run
from refh_client import Client

_FIELDS = ["decoded", "prediction", "surprise"]
_PAUSE_S = 0.04


class Sender:
    """One stream: frames and chunks, whole or not, in either encoding, on HTTP or a socket."""

    def __init__(self, name: str, mean: Any, seed: int) -> None:
        self.name, self._mean, self._rng = name, mean, np.random.default_rng(seed)
        self._binary, self._websocket = bool(seed & 1), bool(seed & 2)
        self.frames: list[Any] = []
        self.outputs: list[Any] = []

    def run(self, url: str, stop: threading.Event) -> None:
        rng = self._rng
        with Client(url, retry_s=120, binary=self._binary, websocket=self._websocket) as client:
            while not stop.is_set():
                counts = rng.poisson(self._mean, (rng.choice([1, 1, 1, 7]), len(self._mean)))
                lost = rng.random(counts.shape) < rng.choice([0, 0, 0, 0, 0.2, 1])
                frames = np.ma.masked_array(counts, lost).tolist()
                if len(frames) == 1:
                    step = client.observe(self.name, frames[0], include=_FIELDS)
                else:
                    step = client.observe_many(self.name, frames, include=_FIELDS)
                self.outputs += _rows(step)
                self.frames += frames
                time.sleep(rng.uniform(0, 2 * _PAUSE_S))
            if (seq := client.stream(self.name)["next_seq"]) != len(self.frames):
                raise AssertionError(f"{self.name} is at {seq} after {len(self.frames)} frames")

    def differs(self, client: Client) -> bool:
        chunks = (self.frames[t : t + 2000] for t in range(0, len(self.frames), 2000))
        calm = [
            row for c in chunks for row in _rows(client.observe_many(self.name, c, include=_FIELDS))
        ]
        return calm != self.outputs


def _rows(step: Any) -> list[bytes]:
    columns = (getattr(step, name).reshape(np.size(step.surprise), -1) for name in _FIELDS)
    return [row.tobytes() for row in np.nan_to_num(np.hstack(list(columns)), nan=-1)]


def disturbed(
    url: str, checkpoint: Path, victims: Sequence[Daemon], streams: int, kills: int
) -> dict[str, int]:
    mean, stop, luck = refh.load(checkpoint).core.mean_counts, threading.Event(), random.Random(0)
    senders = [Sender(f"stream-{n}", mean, n) for n in range(streams)]
    with ThreadPoolExecutor(streams) as threads:
        running = [threads.submit(sender.run, url, stop) for sender in senders]

        def all_moved() -> Callable[[], bool]:
            marks = [len(sender.frames) for sender in senders]
            pairs = list(zip(senders, marks, running, strict=True))
            return lambda: all(len(s.frames) > mark or task.done() for s, mark, task in pairs)

        try:
            for kill in range(kills):
                wait_until(all_moved())
                time.sleep(luck.uniform(0, 0.3))
                victims[kill % len(victims)].kill()
                victims[kill % len(victims)].start()
            wait_until(all_moved())
        finally:
            stop.set()
        for task in running:
            task.result()
    with serving(checkpoint) as calm, Client(calm) as client:
        wrong = sum(sender.differs(client) for sender in senders)
    return {"kills": kills, "frames": sum(len(s.frames) for s in senders), "wrong streams": wrong}


def one_service(checkpoint: Path, folder: Path, streams: int, kills: int) -> dict[str, int]:
    with service(folder, checkpoint) as only:
        return disturbed(only.url, checkpoint, [only], streams, kills)


def replicas(checkpoint: Path, folder: Path, streams: int, kills: int) -> dict[str, int]:
    with scaled(folder, checkpoint) as (proxy, both, redis):
        return disturbed(proxy.url, checkpoint, [*both, redis], streams, kills)


def chaos(
    checkpoint: Annotated[Path, Argument(help="Any checkpoint of counts.")],
    streams: int = 32,
    kills: int = 100,
) -> None:
    for title, scenario in (("SQLite", one_service), ("nginx, two replicas and Redis", replicas)):
        with TemporaryDirectory() as folder:
            result = scenario(checkpoint.absolute(), Path(folder), streams, kills)
        print(f"{title}: {result}", flush=True)
        if result["wrong streams"]:
            raise SystemExit(1)


if __name__ == "__main__":
    run(chaos)

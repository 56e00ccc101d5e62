"""Memory over many frames, and over many streams: `python -m benchmarks.endurance CHECKPOINT`.

Latency at the two numbers of streams is taken from two services that run side by side, in turns.
"""

import http.client
import json
import random
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument

import refh
from benchmarks.processes import Daemon, service
from refh.command import run


class Rig:
    """A bare connection, so that the client's own cost hides as little as possible."""

    def __init__(self, daemon: Daemon, frame: list[int]) -> None:
        self._connection, self._frame = http.client.HTTPConnection("127.0.0.1", daemon.port), frame

    def observe(self, stream: object, frames: int = 1) -> float:
        body = json.dumps(
            {"counts": self._frame} if frames == 1 else {"frames": [self._frame] * frames}
        )
        began = time.perf_counter()
        self._connection.request("POST", f"/streams/{stream}/observe", body.encode())
        response = self._connection.getresponse()
        if (text := response.read()) and response.status != 200:
            raise RuntimeError(text)
        return time.perf_counter() - began

    def megabytes(self) -> float:
        self._connection.request("GET", "/metrics")
        text = self._connection.getresponse().read().decode()
        return float(text.partition("\nprocess_resident_memory_bytes ")[2].split()[0]) / 1e6


def many_frames(rig: Rig, frames: int) -> str:
    """Nine requests in ten carry one frame, and the tenth carries 91."""
    sizes = []
    for _ in range(10):
        for request in range(frames // 100):
            rig.observe(request % 32, 1 if request % 10 else 91)
        sizes.append(rig.megabytes())
    return f"{sizes[0]:.1f} MB after {frames // 10:,} frames, {sizes[-1]:.1f} MB after {frames:,}"


def many_streams(few: Rig, many: Rig, streams: int) -> str:
    rigs, luck = {streams // 10: few, streams: many}, random.Random(0)
    empty, times = few.megabytes(), {number: list[float]() for number in rigs}
    for number, rig in rigs.items():
        for stream in range(number):
            rig.observe(stream)
    for _ in range(20):
        for number, rig in rigs.items():
            times[number] += [rig.observe(luck.randrange(number)) for _ in range(200)]
    less, more = (rig.megabytes() - empty for rig in (few, many))
    slower = median(times[streams]) / median(times[streams // 10])
    return (
        f"{less:.1f} MB for {streams // 10:,} streams and {more:.1f} MB for {streams:,}, above "
        f"{empty:.0f} MB for none; median latency {slower:.2f} times as long"
    )


def endurance(
    checkpoint: Annotated[Path, Argument(help="Any checkpoint of counts.")],
    frames: int = 1_000_000,
    streams: int = 100_000,
    stores: str = "sqlite,memory",
) -> None:
    frame = refh.load(checkpoint).core.mean_counts.round().astype(int).tolist()
    for store in stores.split(","):
        with TemporaryDirectory() as folder:
            first, second, third = (
                service(
                    Path(folder),
                    checkpoint.absolute(),
                    "--store",
                    "memory" if store == "memory" else f"sqlite:///{n}.db",
                )
                for n in range(3)
            )
            if frames:
                with first:
                    print(f"{store}: {many_frames(Rig(first, frame), frames)}", flush=True)
            if streams:
                with second, third:
                    rigs = Rig(second, frame), Rig(third, frame)
                    print(f"{store}: {many_streams(*rigs, streams)}", flush=True)


if __name__ == "__main__":
    run(endurance)

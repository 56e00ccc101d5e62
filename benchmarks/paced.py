"""The Python client's round trips at a rig's pace: `python -m benchmarks.paced`.

A process that sleeps between frames answers more slowly than one that is kept busy.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.models import noise, untrained
from benchmarks.processes import TRANSPORTS, service
from refh.arrays import Floats
from refh.command import run
from refh_client import Client

_WARM_UP_FRAMES = 20


def paced(
    channels: Annotated[int, Option(min=16)] = 1024,
    hertz: Annotated[float, Option(min=1, max=1000)] = 100,
    seconds: Annotated[float, Option(min=0.1, max=600)] = 20,
) -> None:
    """Print the median and the p99 of one stream's round trips, on each transport."""
    recording = noise(channels)
    frames = np.resize(recording.counts, (_WARM_UP_FRAMES + round(hertz * seconds), channels))
    with TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "model.safetensors"
        untrained(recording).save(checkpoint)
        with service(Path(folder), checkpoint, "--device", "cpu") as daemon:
            for title, is_binary in TRANSPORTS.items():
                with Client(daemon.url, binary=is_binary, websocket=is_binary) as client:
                    times = _round_trips(client, frames, hertz)[_WARM_UP_FRAMES:]
                median_ms, p99_ms = np.percentile(times, [50, 99]) * 1000
                print(
                    f"{title}, {channels} channels: median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms"
                )


def _round_trips(client: Client, frames: Floats, hertz: float) -> list[float]:
    """Send each frame when it is due, and return the seconds of each call."""
    client.open("paced", fresh=True)
    times = []
    start = time.perf_counter()
    for index, counts in enumerate(frames):
        time.sleep(max(start + index / hertz - time.perf_counter(), 0))
        began = time.perf_counter()
        client.observe("paced", counts)
        times.append(time.perf_counter() - began)
    return times


if __name__ == "__main__":
    run(paced)

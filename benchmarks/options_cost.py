"""What recording and learning add to a frame's round trip: `python -m benchmarks.options_cost`."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Option

import refh
from benchmarks.models import noise, untrained
from benchmarks.processes import TRANSPORTS, service
from benchmarks.ratios import Ratio, in_turns
from benchmarks.serving import load
from refh.command import run
from refh_client import Client


def options_cost(
    channels: Annotated[int, Option(min=16)] = 96,
    rounds: Annotated[int, Option(min=1, max=100)] = 21,
    seconds: Annotated[float, Option(help="Of one turn.", min=0.01, max=5)] = 0.25,
) -> None:
    """Print the client's round trip with recording, labels and learning, over that without."""
    recording = noise(channels)
    with TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "model.safetensors"
        untrained(recording).save(checkpoint)
        with service(Path(folder), checkpoint, "--device", "cpu") as daemon:
            for title, is_binary in TRANSPORTS.items():
                with Client(daemon.url, binary=is_binary, websocket=is_binary) as client:
                    print(f"{title}, {channels} channels")
                    _compare(client, recording, rounds, seconds)


def _compare(client: Client, recording: refh.Recording, rounds: int, seconds: float) -> None:
    """Time a plain stream in turns with one that records and learns, and print the ratios."""
    client.open("off")
    client.open("on", learn=True, record=True)
    turns = {}
    for stream in ("off", "on"):
        frames = cycle(_requests(recording, labelled=stream == "on"))
        exchange = partial(_send_next, client, stream, frames)
        turns[stream] = partial(load.time_exchanges, exchange, seconds)
    results = in_turns(turns, rounds)
    for statistic in ("median", "p99"):
        on, off = ([getattr(turn, statistic) for turn in results[name]] for name in ("on", "off"))
        print(f"  {statistic}: {median(on) * 1e3:.2f} ms, which is {Ratio.of(on, off)}")
    print(f"  {client.stream('on')['scores']}")
    for stream in ("off", "on"):
        client.delete(stream)


def _requests(recording: refh.Recording, labelled: bool) -> list[dict[str, Any]]:
    """Return the arguments of `observe` for each frame."""
    requests = []
    for t, counts in enumerate(recording.counts):
        request: dict[str, Any] = {"counts": counts}
        if labelled:
            values = recording.behavior[t].tolist()
            request["behavior"] = dict(zip(recording.behavior_names, values, strict=True))
            request["time_s"] = t * recording.bin_s
        requests.append(request)
    return requests


def _send_next(client: Client, stream: str, requests: Iterator[dict[str, Any]]) -> None:
    client.observe(stream, **next(requests))


if __name__ == "__main__":
    run(options_cost)

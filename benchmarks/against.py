"""Time this tree in turns with another, such as that of a release, on the other's checkpoint."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Annotated, TypeVar

from typer import Argument, Option

from benchmarks.models import HIDDEN, noise
from benchmarks.processes import ROOT, Daemon, command, environment, service
from benchmarks.ratios import Ratio, in_turns
from benchmarks.serving import load
from benchmarks.serving.contenders import packed
from refh.arrays import Floats
from refh.command import run
from refh.errors import OptionError
from service.protocol import binary_form

T = TypeVar("T")

_CONNECTIONS = 64
_BULK_STREAMS = 256

_BULK_TURN_FACTOR = 10
"""A turn of bulk requests is this much longer, so that it includes the saving of the states."""

_FITS = {"m1_reach": "refh", "pmd_trials": "wiener"}

Measure = Callable[[int, float], float]
"""Loads the service at a port for some seconds, and returns the seconds that a frame took."""


def _measures(counts: Floats) -> dict[str, Measure]:
    """Return each measure by its title. Every release reads version 1 of the binary form."""
    body = json.dumps({"counts": counts[0].tolist()}).encode()
    singles = [load.post(f"/streams/{number}/observe", body) for number in range(_CONNECTIONS)]
    ids = [f"bulk-{number}" for number in range(_BULK_STREAMS)]
    binary_bulk = load.post("/observe", packed(counts, ids, version=1), binary_form.MEDIA_TYPE)
    rows = [{"stream": name, "counts": counts[row].tolist()} for row, name in enumerate(ids)]
    json_bulk = load.post("/observe", json.dumps({"streams": rows}).encode())
    return {
        "HTTP, one stream": partial(_round_trip, "/streams/one/observe", body),
        "Socket, one stream": partial(
            _round_trip, "/streams/one/ws", packed(counts, [], version=1)
        ),
        f"HTTP, {_CONNECTIONS} connections": partial(_under_load, singles, 1),
        f"Bulk binary, {_BULK_STREAMS} streams": partial(_under_load, [binary_bulk], len(ids)),
        f"Bulk JSON, {_BULK_STREAMS} streams": partial(_under_load, [json_bulk], len(ids)),
    }


def _round_trip(path: str, body: bytes, port: int, seconds: float) -> float:
    """Return the median round trip of one request after another."""
    middle, _ = load.latency(partial(load.bare, port, path, body), seconds)
    return middle


def _under_load(requests: list[bytes], frames_each: int, port: int, seconds: float) -> float:
    """Return the seconds for each frame, while every request is sent over and over."""
    if frames_each > 1:
        seconds *= _BULK_TURN_FACTOR
    return 1 / (frames_each * load.throughput(port, requests, seconds))


def _run_in(tree: Path, folder: Path, line: list[str]) -> tuple[float, str]:
    """Run a command on a tree's code, and return the seconds that it took and its output."""
    variables = environment(PYTHONPATH=str(tree.absolute()))
    began = time.perf_counter()
    done = subprocess.run(line, env=variables, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began, done.stdout.decode()


@dataclass(frozen=True)
class _Trees:
    """Two trees to compare. Each public method prints some of this one's times over the other's."""

    trees: dict[str, Path]
    folder: Path
    checkpoint: Path
    counts: Floats
    rounds: int
    seconds: float

    def library(self) -> None:
        """Time `Stream.observe` and `Model.filter`."""
        script = str(Path(__file__).with_name("library_times.py"))
        line = [sys.executable, "-P", script, str(self.checkpoint), str(self.seconds)]
        results = self._in_turns(lambda tree: json.loads(_run_in(tree, self.folder, line)[1]))
        for title in results["this"][0]:
            times = {name: [each[title] for each in own] for name, own in results.items()}
            _print_times(title, times, "µs a frame")

    def serving(self) -> None:
        """Time each kind of load, on SQLite and in memory."""
        for store in ("sqlite:///streams.db", "memory"):
            with ExitStack() as running:
                ports = {
                    tree: running.enter_context(self._service(tree, store)).port
                    for tree in self.trees.values()
                }
                for title, measure in _measures(self.counts).items():
                    calls = {
                        name: partial(measure, ports[tree], self.seconds)
                        for name, tree in self.trees.items()
                    }
                    _print_times(f"{store}, {title}", in_turns(calls, self.rounds), "µs a frame")

    def start(self) -> None:
        """Time a service from its start until it is ready. The first start is not counted."""

        def seconds_to_start(tree: Path) -> float:
            began = time.perf_counter()
            with self._service(tree, "sqlite:///streams.db"):
                return time.perf_counter() - began

        seconds_to_start(ROOT)
        _print_times("Start to ready", self._in_turns(seconds_to_start), "s")

    def fits(self, recordings: Path) -> None:
        """Time the whole command of each of `_FITS`."""
        for name, kind in _FITS.items():
            data = next(recordings.absolute().rglob(f"{name}.npz"))
            line = command("training.fit", data, "--model", kind, "--device", "cpu", "--json")
            line += ["--out", "fitted.safetensors"]
            results = self._in_turns(partial(_run_in, folder=self.folder, line=line))
            times = {name: [seconds for seconds, _ in own] for name, own in results.items()}
            _print_times(f"Fitting {kind} to {name}", times, "s")

    def _in_turns(self, measure: Callable[[Path], T]) -> dict[str, list[T]]:
        calls = {name: partial(measure, tree) for name, tree in self.trees.items()}
        return in_turns(calls, self.rounds)

    def _service(self, tree: Path, store: str) -> Daemon:
        """Return a tree's service, in a folder of its own."""
        arguments = [self.checkpoint, "--device", "cpu", "--store", store]
        return service(Path(mkdtemp(dir=self.folder)), *arguments, PYTHONPATH=str(tree.absolute()))


def _print_times(title: str, times: dict[str, list[float]], unit: str) -> None:
    """Print both trees' median times, and the ratio of this one's to the other's."""
    scale = 1 if unit == "s" else 1e6
    this, other = (median(times[name]) * scale for name in ("this", "other"))
    ratio = Ratio.of(times["this"], times["other"])
    print(f"{title}: {this:.3g} against {other:.3g} {unit}, {ratio}", flush=True)


def against(
    other: Annotated[Path, Argument(help="A folder with another version of the source.")],
    parts: str = "library,serving,start",
    fits: Annotated[Path | None, Option(help="A folder of recordings, to time fits on.")] = None,
    channels: Annotated[int, Option(min=1)] = 96,
    rounds: Annotated[int, Option(min=1, max=100)] = 7,
    seconds: Annotated[float, Option(help="Of one turn.", min=0.01, max=5)] = 0.25,
) -> None:
    """Print this tree's times over the other's. Below 1, this tree is faster.

    \b
    Example:
      git worktree add ../release c3bd1ed
      python -m benchmarks.against ../release
    """
    if not (other / "service" / "__main__.py").exists():
        raise OptionError(f"{other} has no service/ folder; give a checkout of refh")
    recording = noise(channels)
    with TemporaryDirectory() as name:
        folder = Path(name)
        recording.save(folder / "data.npz")
        checkpoint = folder / "model.safetensors"
        sizes = ["--hidden", HIDDEN, "--updates", 1, "--holdout", 0, "--device", "cpu"]
        _run_in(other, folder, command("training.fit", "data.npz", "--out", checkpoint, *sizes))

        trees = {"this": ROOT, "other": other}
        compared = _Trees(trees, folder, checkpoint, recording.counts, rounds, seconds)
        for part in filter(None, parts.split(",")):
            getattr(compared, part)()
        if fits is not None:
            compared.fits(fits)


if __name__ == "__main__":
    run(against)

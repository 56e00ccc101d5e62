"""`make bench`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

import refh
from benchmarks.models import noise, untrained
from benchmarks.serving import contenders, load, report
from benchmarks.serving.contenders import FLOOR, PEERS, STORED
from benchmarks.serving.measures import Measures
from refh.command import run


def measure(checkpoint: Path, measures: Measures, parts: list[str], peers: list[str]) -> None:
    model, frames = refh.load(checkpoint), measures.frames
    with TemporaryDirectory() as folder, contenders.ours(Path(folder), checkpoint) as ours:
        for name in ours.keys() - {FLOOR}:
            ours[name].check(model, frames)
        # The peers poll while they are idle, so they start only when they are needed.
        if "latency" in parts:
            measures.latency(ours)
            measures.latency(ours, load.library)
        if "bulk" in parts:
            measures.bulk(ours)
        if "beside" in parts:
            measures.beside_long_work(ours[STORED])
        with contenders.others(peers, Path(folder), checkpoint, frames[0]) as others:
            for contender in others.values():
                contender.check(model, frames)
            if "latency" in parts and others:
                measures.latency({FLOOR: ours[FLOOR]} | others)
            if "throughput" in parts:
                measures.throughput(ours | others)
            if "capacity" in parts:
                measures.capacity(ours | others)


def bench(
    out: Annotated[Path, Option(help="For the results, and the models.")] = Path("runs/bench"),
    channels: str = "96,960",
    parts: str = "latency,bulk,beside,throughput,capacity",
    peers: str = ",".join(PEERS),
    rounds: Annotated[int, Option(min=1, max=50)] = 5,
    seconds: Annotated[float, Option(help="Of one turn.", min=0.01, max=5)] = 1.0,
) -> None:
    """Measure the service beside an empty route and its peers, on loopback.

    \b
    Example:
      python -m benchmarks.serving --channels 96 --peers plain
    """
    contenders.check_installed(chosen := [name for name in peers.split(",") if name])
    out.mkdir(parents=True, exist_ok=True)
    for width in map(int, channels.split(",")):
        recording, checkpoint = noise(width), out.absolute() / f"model-{width}.safetensors"
        if not checkpoint.exists():
            untrained(recording).save(checkpoint)
        measures = Measures(recording.counts, rounds, seconds)
        measure(checkpoint, measures, parts.split(","), chosen)
        print(f"{width} channels; every contender's outputs agree\n{report.text(measures)}\n")
        if measures.ratios:
            report.write(measures, out / f"{width}-channels")


if __name__ == "__main__":
    run(bench)

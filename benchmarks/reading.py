"""Time and memory to read, bin and train on a large recording: `python -m benchmarks.reading`.

The recording has 1,000 units and 30 million spikes in an hour, and is compared with its first
tenth. Each measurement is a fresh process, and memory is its peak above what its imports took.
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy.io import savemat

import refh
import training
from refh.command import run
from refh.io.options import ReadOptions
from refh.io.reading import Reading

UNITS, RATE = 1000, 30_000


def write(folder: Path, spikes: int) -> dict[str, Path]:
    rng, seconds = np.random.default_rng(0), spikes * 3600 / 30e6
    samples = np.sort(rng.integers(0, int(seconds * RATE), spikes))
    units = rng.integers(0, UNITS, spikes, dtype=np.int32)
    paths = {name: folder / name for name in ("kilosort", "nwb", "mat", "csv")}
    paths["kilosort"].mkdir(parents=True)
    np.save(paths["kilosort"] / "spike_times.npy", samples)
    np.save(paths["kilosort"] / "spike_clusters.npy", units)
    (paths["kilosort"] / "params.py").write_text(f"sample_rate = {RATE}\n")
    times = samples / RATE
    pd.DataFrame({"unit": units, "time": times.round(6)}).to_csv(paths["csv"], index=False)
    times, ends = times[np.argsort(units, kind="stable")], np.cumsum(np.bincount(units))
    with h5py.File(paths["nwb"], "w") as file:
        file.attrs["neurodata_type"] = "NWBFile"
        columns = {"id": np.arange(UNITS), "spike_times": times, "spike_times_index": ends}
        file.create_group("units").update(columns)
        clock = np.arange(0, seconds, 0.01)
        file.create_group("acquisition/hand").update(data=np.sin(clock), timestamps=clock)
    trains = np.empty(UNITS, dtype=object)
    trains[:] = np.split(times, ends[:-1])
    savemat(paths["mat"], {"spikes": trains}, appendmat=False)
    return paths


def _peak() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts at the parent's.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def read(path: Path) -> tuple[float, int, int]:
    """Seconds, peak bytes, and the bytes of the counts."""
    before, began = _peak(), time.perf_counter()
    recording = Reading(path, ReadOptions()).run()
    return time.perf_counter() - began, _peak() - before, recording.counts.nbytes


def fit(path: Path, hidden: int) -> tuple[int, int]:
    """The frames, and the peak bytes of a short fit above those of the loaded recording."""
    recording = refh.read(path)
    training.fit_model(recording[:200], hidden=8, updates=25, device="cpu")
    before = _peak()
    training.fit_model(recording, hidden=hidden, updates=200, device="cpu")
    return len(recording), _peak() - before


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def reading(spikes: int = 30_000_000, rounds: int = 3, hidden: int = 400) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        small, large = (_apart(write, folder / str(n), n) for n in (spikes // 10, spikes))
        for kind in large:
            runs = [(_apart(read, small[kind]), _apart(read, large[kind])) for _ in range(rounds)]
            tenth, whole = (median(pair[size][0] for pair in runs) for size in (0, 1))
            peak, counts = max(pair[1][1] for pair in runs), runs[0][1][2]
            print(
                f"{kind}: {whole:.1f} s, {whole / tenth:.1f} times a tenth's; peak memory "
                f"{peak / 1e6:.0f} MB, which is the counts plus "
                f"{(peak - counts) / (8 * spikes):.2f} times the spike times",
                flush=True,
            )
        sizes = []
        for share in (2, 1):
            whole = Reading(large["nwb"], ReadOptions()).run()
            whole[: len(whole) // share].save(folder / "native.npz")
            sizes.append(_apart(fit, folder / "native.npz", hidden))
        (few, less), (many, more) = sizes
        print(
            f"training: {more / 1e6:.0f} MB above the recording, growing by "
            f"{(more - less) / (many - few):.0f} bytes a frame; a frame's hidden state takes "
            f"{4 * hidden} and its counts as floats {4 * UNITS}"
        )


if __name__ == "__main__":
    run(reading)

"""Measure accuracy with default options, through a service: `python -m benchmarks.accuracy`.

Each model trains on the first 80% of a recording. All of the recording is then streamed, and the
last 20% is scored. Checkpoints are kept in `--out`, so an interrupted run resumes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import signal
from typer import Argument, Option

import refh
import training
from benchmarks.processes import serving
from benchmarks.variations import VARIATIONS, ten_bin_wiener
from refh.arrays import Floats
from refh.command import run
from refh.models import KINDS
from refh.models.harmonium import Harmonium
from refh.simulate import oscillator
from refh_client import Client
from training.learning.data import first_held_out
from training.paper import filters
from training.scoring.scores import bits_per_spike, r_squared

SCORED = {"m1_reach": ("vel_x", "vel_y"), "wrist_day0": ("force_x", "force_y")}
"""The outputs that are scored in each real recording."""

SEEDS = {"m1_reach": (0, 1, 2), "wrist_day0": (0,), "oscillator": (0, 1, 2)}
"""The seeds with which the rEFH is trained on each recording."""

HOLDOUT = 0.2
_NEVER_RESTART_FRAMES = 2**30

CHUNK_FRAMES = 100
"""A longer request goes to a worker of low priority, which a busy machine would starve."""

_SENT_BACK = ("decoded", "decoded_sd", "filtered", "prediction")

_WARM_UP_S = 7
_RECOVERY_S = 10
_CHECKED_S = 2
_RECOVERED_SD = 0.1

_PHASE_STEP_FRAMES = 11
"""Each disturbance ends this much later than the last, at another phase of the filter's restart."""


class _Disturbance(NamedTuple):
    """A stretch of `frames` in which each count becomes `count * scale + offset`."""

    frames: int
    scale: int
    offset: int


class Bench:
    """The recordings and their checkpoints. Each method without arguments prints one table.

    Attributes:
        out: The folder of checkpoints.
        data: The recordings that have been read or made so far, by name.
    """

    def __init__(self, recordings: Path, out: Path) -> None:
        self.out = out
        self.data = {"oscillator": refh.read("sim:oscillator")}
        self._files = {path.stem: path for path in recordings.rglob("*.npz")}

    def recording(self, name: str) -> refh.Recording:
        """Return the recording with this name, and read it if this is its first use."""
        if name not in self.data:
            self.data[name] = refh.read(self._files[name])
        return self.data[name]

    def kept(self, name: str, make: Callable[[], refh.Model]) -> Path:
        """Return the path of the checkpoint with this name, and make it if it is not there."""
        path = self.out / f"{name}.safetensors"
        if not path.exists():
            make().save(path)
        return path

    def checkpoint(
        self, name: str, kind: str = "refh", seed: int = 0, recipe: str = "tuned"
    ) -> Path:
        """Return the path of a model of the named recording."""
        return self.kept(
            f"{name}-{kind}-{recipe}-{seed}",
            lambda: training.fit_model(self.recording(name), model=kind, seed=seed, recipe=recipe),
        )

    def score(self, name: str, path: Path, outputs: tuple[str, ...]) -> tuple[float, float]:
        """Return the held-out mean R² over `outputs`, and the next-frame bits per spike."""
        recording = self.recording(name)
        first = first_held_out(len(recording), HOLDOUT)
        served = stream(path, recording)
        columns = [recording.behavior_names.index(output) for output in outputs]
        r2 = mean_r2(recording.behavior[first:, columns], served["decoded"][first:, columns])
        counts = recording.frames()[first:]
        predicted = served["prediction"][first - 1 : -1]
        bits = bits_per_spike(counts, predicted, refh.load(path).core.mean_counts)
        return r2, float(np.array(bits))

    def position_error(self, path: Path) -> float:
        """Return the MSE of the oscillator's position, divided by that of the optimal filter.

        The position is read as the centre of mass of `filtered`.
        """
        test = self.recording("oscillator_test")
        position = oscillator.centre_of_mass(stream(path, test)["filtered"])
        optimal = filters.mse(filters.OPTIMAL, filters.Observations.of(test))
        return oscillator.position_mse(position, test.behavior[:, 0]) / optimal

    def kinds(self) -> None:
        """Print the scores of every kind of model on the real recordings."""
        for name, outputs in SCORED.items():
            for kind in KINDS:
                seeds = SEEDS[name] if kind == "refh" else (0,)
                for seed in seeds:
                    r2, bits = self.score(name, self.checkpoint(name, kind, seed), outputs)
                    print(f"{name} {kind} seed {seed}: R² {r2:.3f}, {bits:.4f} bits/spike")

    def variations(self) -> None:
        """Print the R² of the rEFH and of a Wiener filter on altered copies of the recordings."""
        for source, outputs in SCORED.items():
            for label, vary in VARIATIONS.items():
                name = f"{source}-{label}"
                self.data[name] = vary(self.recording(source), np.random.default_rng(0))
                r2, _ = self.score(name, self.checkpoint(name), outputs)
                wiener_r2 = ten_bin_wiener(self.recording(name), outputs)
                print(f"{name}: rEFH {r2:.3f}, Wiener {wiener_r2:.3f}")

    def oscillator(self) -> None:
        """Print how close each harmonium comes to the optimal filter of the oscillator."""
        fits = [("refh", seed, "tuned") for seed in SEEDS["oscillator"]]
        fits += [("refh", 0, "paper"), ("trbm", 0, "tuned"), ("rtrbm", 0, "tuned")]
        for fit in fits:
            kind, seed, recipe = fit
            path = self.checkpoint("oscillator", kind=kind, seed=seed, recipe=recipe)
            ratio = self.position_error(path)
            print(f"oscillator {fit}: {ratio:.2f} times the optimal filter's MSE")

    def recovery(self) -> None:
        """Print how many disturbances leave a lasting error, with and without the restarts."""
        for name, seeds in SEEDS.items():
            served = [refh.load(self.checkpoint(name, seed=seed)) for seed in seeds]
            variants = {
                "as served": served,
                "Eq. 12 alone": [without_restarts(model) for model in served],
            }
            for label, models in variants.items():
                errors = np.concatenate([disturb(model, self.recording(name)) for model in models])
                lasting = np.count_nonzero(errors > _RECOVERED_SD)
                print(
                    f"{name}, {label}: {lasting} of {len(errors)} disturbances "
                    f"last ten seconds; the worst leaves {errors.max():.3f} s.d."
                )

    def samples(self) -> None:
        """Print the firing rate of long samples, and the period of the oscillator's."""
        for name, seeds in SEEDS.items():
            for seed in seeds:
                with client_of(self.checkpoint(name, seed=seed)) as client:
                    frames = client.generate(steps=10_000, samples=4, seed=0).frames
                ratio = frames.mean() / self.recording(name).counts.mean()
                line = f"{name} seed {seed}: samples fire at {ratio:.2f} of the data's rate"
                if name == "oscillator":
                    line += f", period {dominant_period(frames):.1f} s"
                print(line)


@contextmanager
def client_of(checkpoint: Path) -> Iterator[Client]:
    """Serve a checkpoint, and yield a client of that service."""
    with serving(checkpoint) as url, Client(url) as client:
        yield client


def stream(checkpoint: Path, recording: refh.Recording) -> dict[str, Floats]:
    """Serve a checkpoint, and do what `send` does."""
    with client_of(checkpoint) as client:
        return send(client, "scored", recording)


def send(
    client: Client, name: str, recording: refh.Recording, labels: Sequence[Any] | None = None
) -> dict[str, Floats]:
    """Send a recording as one stream, with a label for each frame if given. Return the outputs.

    Each array has time as its first axis. A field that the model lacks is left out.
    """
    counts = np.ma.masked_invalid(recording.frames())
    steps = []
    for trial_start, trial_stop in recording.segments():
        for start in range(trial_start, trial_stop, CHUNK_FRAMES):
            rows = slice(start, min(start + CHUNK_FRAMES, trial_stop))
            behavior = None if labels is None else labels[rows]
            starts_trial = start == trial_start > 0
            step = client.observe_many(
                name, counts[rows], new_trial=starts_trial, behavior=behavior, include=_SENT_BACK
            )
            steps.append(step)
    outputs = {}
    for field in _SENT_BACK:
        chunks = [getattr(step, field) for step in steps]
        if chunks[0] is not None:
            outputs[field] = np.concatenate(chunks)
    return outputs


def served_r2(
    path: Path, recording: refh.Recording, first: int, outputs: tuple[str, ...] | None = None
) -> float:
    """Serve a checkpoint, stream a recording, and return the mean R² from frame `first` on.

    The mean is over `outputs`, or over all of the model's.
    """
    decoded = stream(path, recording)["decoded"]
    decoded_names = refh.load(path).info.output_names
    names = outputs or decoded_names
    truth = recording.behavior[first:, [recording.behavior_names.index(name) for name in names]]
    return mean_r2(truth, decoded[first:, [decoded_names.index(name) for name in names]])


def mean_r2(truth: Floats, decoded: Floats) -> float:
    """Return the mean R² over the columns of (T, K) values."""
    scores = [r_squared(*columns) for columns in zip(truth.T, decoded.T, strict=True)]
    return float(np.mean(np.array(scores)))


def without_restarts(model: refh.Model) -> refh.Model:
    """Return a copy of a harmonium whose filter never restarts, which is the paper's Eq. 12."""
    assert isinstance(model.core.dynamics, Harmonium)
    dynamics = replace(model.core.dynamics, restart_frames=_NEVER_RESTART_FRAMES)
    return refh.Model(replace(model.core, dynamics=dynamics), model.info)


def disturb(model: refh.Model, recording: refh.Recording, places: int = 12) -> Floats:
    """Disturb the counts at several places in the held-out part, and measure what that leaves.

    Each place gets a burst, a silence and a tripled rate, one at a time. For each of those
    `3 * places` runs, return the largest change in any decoded output from ten to twelve seconds
    after the disturbance, in units of that output's standard deviation.
    """
    second = round(1 / recording.bin_s)
    disturbances = [
        _Disturbance(frames=1, scale=0, offset=500),
        _Disturbance(frames=2 * second, scale=0, offset=0),
        _Disturbance(frames=2 * second, scale=3, offset=0),
    ]
    held_out = recording[first_held_out(len(recording), HOLDOUT) :]
    trials = held_out.segments()
    output_sd = recording.behavior.std(axis=0)

    errors = []
    for place in range(places):
        # The excerpts are spread over the trials, and along each trial.
        disturbance_end = _WARM_UP_S * second + _PHASE_STEP_FRAMES * place
        length = disturbance_end + (_RECOVERY_S + _CHECKED_S) * second
        trial_start, trial_stop = trials[place % len(trials)]
        spare_frames = trial_stop - trial_start - length
        start = trial_start + spare_frames * place // places
        counts = held_out.counts[start : start + length].astype(np.int64)
        undisturbed = model.filter(counts).decoded
        for disturbance in disturbances:
            rows = slice(disturbance_end - disturbance.frames, disturbance_end)
            changed = counts.copy()
            changed[rows] = counts[rows] * disturbance.scale + disturbance.offset
            error_sd = np.abs(model.filter(changed).decoded - undisturbed) / output_sd
            errors.append(error_sd[-_CHECKED_S * second :].max())
    return np.array(errors)


def dominant_period(frames: Floats) -> float:
    """Return the period in seconds at the peak of the position's spectrum.

    `frames` is (samples, steps, 15) counts of the oscillator's population.
    """
    position = oscillator.centre_of_mass(frames)
    hertz, power = signal.welch(position, fs=1 / oscillator.BIN_S, nperseg=2000, nfft=20_000)
    mean_power = power.mean(axis=0)
    peak = 1 + mean_power[1:].argmax()  # The first entry is at 0 Hz.
    return float(1 / hertz[peak])


def command_of(bench_class: type[Bench], every_table: str) -> Callable[..., None]:
    """Return a command that prints tables. `every_table` lists their methods, with commas."""

    def measure(
        recordings: Annotated[Path, Argument(help="The folder of m1_reach.npz and the rest.")],
        out: Annotated[Path, Option(help="Where the checkpoints are kept.")],
        tables: str = every_table,
    ) -> None:
        """Print the tables, and first train any model that they need and --out lacks."""
        bench = bench_class(recordings, out)
        for table in tables.split(","):
            print_table = getattr(bench, table)
            print_table()

    return measure


if __name__ == "__main__":
    run(command_of(Bench, "kinds,variations,oscillator,recovery,samples"))

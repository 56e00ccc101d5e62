"""`python -m benchmarks.speed`: how fast the computation is, without a server.

Most figures are ratios of two timings that are taken in turns, so that a noisy machine affects
both alike. The GPU rows need a CUDA device, and are skipped without one.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from typer import Option

import refh
import training
from benchmarks.models import HIDDEN, noise, untrained
from benchmarks.ratios import Ratio, in_turns, race
from refh.command import run
from refh.fields import DEFAULT_FIELDS
from refh.models.harmonium import GIBBS_SWEEPS, Harmonium
from refh.simulate import balls
from service.engine.backends import break_even, step_seconds
from service.engine.torch_backend import TorchBackend
from training.harmonium.learner import UPDATES_PER_BLOCK, HarmoniumData, HarmoniumLearner
from training.harmonium.recipes import Rates, choose_recipe
from training.learning.data import TrainingData
from training.learning.products import quick_products

STREAMS = 256
"""The size of the batch whose step is timed on the CPU."""

GPU_STREAMS = (1, 16, 64, 256, 1024, 8192)

CHANNELS = 96
MANY_CHANNELS = 171
LARGE_HIDDEN = 400
GENERATED_FRAMES = 100

FEW_ROUNDS = 7
"""The rounds of a race whose calls are slow."""

KEPT_SHARE = 0.7
"""Each copy of a channel in a widened recording keeps this share of the spikes, at random."""


def speed(
    parts: str = "products,peers,generation,gpu",
    channels: Annotated[str, Option(help="For the products.")] = "96,960",
    fit: Annotated[Path | None, Option(help="A recording on which to time whole fits.")] = None,
    widen: Annotated[int, Option(help="A factor on that recording's channels.", min=1)] = 1,
    fit_rounds: Annotated[int, Option(min=1)] = 3,
) -> None:
    """Time steps, training updates, generation and entire fits, without a server."""
    if "products" in parts:
        for count in map(int, channels.split(",")):
            print(f"{count} channels, {HIDDEN} hidden units")
            time_step(count)
            time_update(count)
    if "peers" in parts:
        time_peers_of_a_step()
    if "generation" in parts:
        time_generation()
    if fit is not None:
        time_fits(_widened(refh.read(fit), widen), fit_rounds)
    if "gpu" not in parts:
        return
    if not torch.cuda.is_available():
        print("There is no CUDA device, so the GPU rows are skipped.")
        return
    print(f"On {torch.cuda.get_device_name()}, with torch {torch.__version__}")
    time_serving_on_gpu()
    time_learning_on_gpu()


def time_step(channels: int) -> None:
    """Print the cost of a served step, against that of its matrix products alone."""
    recording = noise(channels)
    model = untrained(recording)
    core = model.core
    harmonium = core.dynamics
    assert isinstance(harmonium, Harmonium)
    states = core.initial_state(STREAMS)
    counts = recording.frames(slice(STREAMS))
    matrices = [
        harmonium.W_uz,
        harmonium.W_uz,  # For the younger copy of the state.
        harmonium.W_yz,
        harmonium.W_yz.T,
        core.predictor.W,
        core.decoder.W,
    ]
    decoder = core.decoder
    if decoder.has_perceptron:
        matrices += [decoder.W_project, decoder.W_first, *decoder.W_deeper, decoder.W_last]
    products = [(np.ones((STREAMS, len(matrix)), np.float32), matrix) for matrix in matrices]
    with threadpool_limits(1, "blas"):
        products_s, batch_s, alone_s = race(
            lambda: [rows @ matrix for rows, matrix in products],
            partial(model.backend.advance, states, counts, DEFAULT_FIELDS),
            partial(model.backend.advance, states[:1], counts[:1], DEFAULT_FIELDS),
        )
    frame_us = median(batch_s) / STREAMS * 1e6
    alone_us = median(alone_s) * 1e6
    print(
        f"  A step of {STREAMS} streams, {frame_us:.1f} us a frame (alone, {alone_us:.0f}), "
        f"over its bare products: {Ratio.of(batch_s, products_s)}"
    )


def time_peers_of_a_step() -> None:
    """Print the cost of one stream's step in ONNX Runtime and NumPy, over the compiled step's."""
    # These need the extra `onnx`, which the other parts do not.
    from benchmarks.graphs import session_of
    from training.onnx_graph import export_step, state_size

    recording = noise(CHANNELS)
    model = untrained(recording)
    counts = recording.frames(slice(1))
    state = model.core.initial_state(1)
    session = session_of(export_step(model).SerializeToString())
    inputs = {"state": np.zeros((1, state_size(model)), np.float32), "counts": counts}
    with threadpool_limits(1, "blas"):
        compiled_s, onnx_s, numpy_s = race(
            partial(model.backend.advance, state, counts, DEFAULT_FIELDS),
            partial(session.run, None, inputs),
            lambda: model.core.read(model.core.step(state, counts)),
        )
    print(f"One stream's step, {CHANNELS} channels: compiled, {median(compiled_s) * 1e6:.0f} us")
    for title, seconds in {"ONNX Runtime": onnx_s, "The array code on NumPy": numpy_s}.items():
        print(
            f"  {title}, {median(seconds) * 1e6:.0f} us: {Ratio.of(seconds, compiled_s)} times that"
        )


def time_update(channels: int) -> None:
    """Print the cost of an rEFH's training update, against that of its matrix products alone."""
    learner = _endless_learner(noise(channels), "tuned", hidden=HIDDEN, device="cpu")
    y = torch.rand(learner.recipe.batch_size, channels)
    u = torch.rand(learner.recipe.batch_size, HIDDEN)
    W_yz = torch.rand(channels, HIDDEN)
    W_uz = torch.rand(HIDDEN, HIDDEN)
    upward = [(u, W_uz), (y, W_yz)]
    with_dropout = [(y, W_yz)]
    downward = [(u, W_uz.T), (u, W_yz.T)]
    statistics = [(u.T, u), (y.T, u)]
    products = upward + with_dropout + downward + upward + statistics + statistics
    with quick_products(HIDDEN**2):
        products_s, update_s = race(
            lambda: [left @ right for left, right in products], learner.update
        )
    print(
        f"  A training update, {median(update_s) * 1e3:.2f} ms, over its bare products: "
        f"{Ratio.of(update_s, products_s)}"
    )


def time_generation() -> None:
    """Print the cost of a TRBM's forward generation, against an rEFH's reverse generation."""
    print(f"One generated step, {LARGE_HIDDEN} hidden units, one CPU thread")
    recordings = {f"{CHANNELS} channels": noise(CHANNELS), "balls": _images()}
    for name, recording in recordings.items():
        reverse_model = untrained(recording, "refh", LARGE_HIDDEN)
        forward_model = untrained(recording, "trbm", LARGE_HIDDEN)
        with threadpool_limits(1, "blas"):
            reverse_s, forward_s = race(
                partial(reverse_model.generate, GENERATED_FRAMES, seed=0),
                partial(forward_model.generate, GENERATED_FRAMES, seed=0),
                rounds=FEW_ROUNDS,
            )
        ratio = Ratio.of(forward_s, reverse_s)
        print(f"  {name}: a forward TRBM at {GIBBS_SWEEPS} sweeps costs {ratio} reverse")


def time_fits(recording: refh.Recording, rounds: int) -> None:
    """Print the time of the default rEFH's fit, against that of the default GRU's."""

    def seconds_to_fit(kind: str) -> float:
        began = time.perf_counter()
        training.fit_model(recording, model=kind, device="cpu")
        return time.perf_counter() - began

    untrained(noise(8), "gru", hidden=8)  # This pays for torch's imports, so that neither fit does.
    times = in_turns({kind: partial(seconds_to_fit, kind) for kind in ("refh", "gru")}, rounds)
    print(
        f"The default rEFH's fit of {recording.counts.shape[1]} channels, "
        f"{median(times['refh']):.0f} s, over the GRU's: {Ratio.of(times['refh'], times['gru'])}"
    )


def time_serving_on_gpu() -> None:
    """Print the speed of a served step on the GPU against the CPU's, for batches of each size."""
    print(
        f"A batch with its transfers, {CHANNELS} channels, {HIDDEN} hidden units; "
        "the CPU has one thread"
    )
    model = untrained(noise(CHANNELS))
    device = TorchBackend(model.core, "cuda")
    for streams in GPU_STREAMS:
        timers = {
            "cpu": partial(step_seconds, model.backend, streams),
            "gpu": partial(step_seconds, device, streams),
        }
        with threadpool_limits(1, "blas"):
            cpu_s, gpu_s = in_turns(timers, rounds=FEW_ROUNDS).values()
        print(
            f"  {streams:5} streams: {median(gpu_s) * 1e3:.2f} ms, {streams / median(gpu_s):,.0f} "
            f"frames/s, {Ratio.of(cpu_s, gpu_s)} times the CPU's speed"
        )
    with threadpool_limits(1, "blas"):
        print(f"  --device auto uses the GPU from {break_even(model, device)} streams")


def time_learning_on_gpu() -> None:
    """Print the speed of an rEFH's training update on the GPU against the CPU's, by recipe."""
    print(f"One rEFH update, {LARGE_HIDDEN} hidden units; the CPU has two threads")
    torch.set_num_threads(2)
    recordings = {"tuned": noise(MANY_CHANNELS), "paper": _images()}
    for recipe_name, recording in recordings.items():
        on_cpu = _endless_learner(recording, recipe_name, hidden=LARGE_HIDDEN, device="cpu")
        on_gpu = _endless_learner(recording, recipe_name, hidden=LARGE_HIDDEN, device="cuda")
        # On the GPU an update is only queued. A block of them ends by waiting for the device.
        cpu_s, block_s = race(on_cpu.update, on_gpu.advance, rounds=FEW_ROUNDS)
        gpu_s = [seconds / UPDATES_PER_BLOCK for seconds in block_s]
        print(
            f"  {recipe_name}: {median(gpu_s) * 1e3:.2f} ms, {Ratio.of(cpu_s, gpu_s)} times as fast"
        )


def _endless_learner(
    recording: refh.Recording, recipe_name: str, hidden: int, device: str
) -> HarmoniumLearner:
    """Return an rEFH's learner that will neither finish nor diverge while it is being timed."""
    data = TrainingData(recording)
    recipe = choose_recipe(
        recipe_name, "refh", data.family, channels=data.channels, frames=len(data)
    )
    tiny_rates = Rates._make(1e-6 for _ in recipe.rates)
    recipe = replace(recipe, hidden=hidden, updates=10**6, static_updates=0, rates=tiny_rates)
    return HarmoniumLearner("refh", recipe, HarmoniumData.of(data, device), seed=0)


def _images() -> refh.Recording:
    """Return a short recording of bouncing balls."""
    return balls.simulate(10, 100, np.random.default_rng(0))


def _widened(recording: refh.Recording, copies: int) -> refh.Recording:
    """Return a recording with this many copies of each channel, each with its own spikes."""
    if copies == 1:
        return recording
    counts = np.random.default_rng(0).binomial(np.tile(recording.counts, copies), KEPT_SHARE)
    return refh.Recording(counts, recording.bin_s, behavior=recording.behavior)


if __name__ == "__main__":
    run(speed)

"""Costs as ratios, each taken side by side in one run: `python -m benchmarks.speed`.

The GPU rows need a CUDA device, and are skipped without one.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import refh
import training
from refh.core import FIELDS
from refh.families import POISSON
from refh.simulate import balls
from service.torch_step import TorchStep
from training.data import TrainingData
from training.harmonium.learner import BLOCK, HarmoniumLearner, Material
from training.harmonium.recipes import choose_recipe

ROUNDS = 7


def race(*contenders: Callable[[], object], seconds: float = 0.05) -> list[float]:
    """The median seconds a call of each, over alternating rounds after one of warm-up."""
    times = np.empty((ROUNDS + 1, len(contenders)))
    for row in times:
        for index, call in enumerate(contenders):
            began, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() - began < seconds:
                call()
                calls += 1
            row[index] = (time.perf_counter() - began) / calls
    return list(np.median(times[1:], axis=0))


def noise(channels: int) -> refh.Recording:
    """The cost of a step does not depend on what the model has learned."""
    rng = np.random.default_rng(0)
    return refh.Recording(rng.poisson(2, (3000, channels)), 0.05, behavior=rng.random((3000, 2)))


def untrained(recording: refh.Recording, kind: str, hidden: int) -> refh.Model:
    return training.fit_model(
        recording, model=kind, hidden=hidden, updates=1, holdout=0, device="cpu"
    )


def generation() -> None:
    print("One generated step, 400 hidden units, one CPU thread")
    images = balls.simulate(10, 100, np.random.default_rng(0))
    for name, recording in (("96 channels", noise(96)), ("balls", images)):
        models = [untrained(recording, kind, 400) for kind in ("refh", "trbm")]
        with threadpool_limits(1, "blas"):
            reverse, forward = race(*(partial(model.generate, 100, seed=0) for model in models))
        print(
            f"  {name}: reverse rEFH {reverse * 1e4:.0f} us, "
            f"forward TRBM at 50 sweeps {forward / reverse:.0f} times that"
        )


def serving() -> None:
    print("A batched step with transfers, 96 channels, 288 hidden units; NumPy has one thread")
    model = untrained(noise(96), "refh", 288)
    step, fields = TorchStep(model, "cuda"), FIELDS[:3]
    for batch in (1, 16, 64, 256, 1024, 8192):
        states, counts = model.core.initial_state(batch), np.ones((batch, 96), np.float32)
        with threadpool_limits(1, "blas"):
            cpu, gpu = race(
                *(partial(f, states, counts, fields) for f in (model.core.advance, step))
            )
        print(
            f"  {batch:5} streams: CUDA {gpu * 1e3:.2f} ms ({batch / gpu:,.0f} frames/s), "
            f"{cpu / gpu:.2f} times NumPy's speed"
        )


def learning() -> None:
    print("One rEFH update, 400 hidden units; the CPU has two threads")
    torch.set_num_threads(2)
    images = balls.simulate(10, 100, np.random.default_rng(0))
    for name, recording in (("tuned", noise(171)), ("paper", images)):
        data = TrainingData(recording)
        recipe = choose_recipe(name, "refh", data.family, data.channels, len(data))
        recipe = replace(recipe, hidden=400, updates=10**6, static_updates=0, rates=(1e-6,) * 5)
        learners = [
            HarmoniumLearner("refh", recipe, Material.of(data, d), 0) for d in ("cpu", "cuda")
        ]
        cpu, gpu = race(learners[0].update, learners[1].advance)
        gpu /= BLOCK
        what = "171 channels" if data.family is POISSON else "balls"
        print(f"  {name} recipe, {what}: CUDA {gpu * 1e3:.2f} ms, {cpu / gpu:.0f} times as fast")


def main() -> None:
    generation()
    if not torch.cuda.is_available():
        print("There is no CUDA device, so the GPU rows are skipped.")
        return
    print(f"On {torch.cuda.get_device_name()}, with torch {torch.__version__}")
    serving()
    learning()


if __name__ == "__main__":
    main()

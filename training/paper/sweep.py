"""Doing the runs of a sweep: on local processes, on a Ray cluster, or side by side on one GPU."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import torch
from threadpoolctl import threadpool_limits

from refh.errors import DivergenceError, OptionError
from training.harmonium.learner import HarmoniumLearner
from training.harmonium.recipes import choose_recipe
from training.paper import balls, oscillator
from training.paper.runs import Result, Run

_EXPERIMENTS = {"oscillator": oscillator, "balls": balls}


def execute(run: Run) -> tuple[Run, Result]:
    """On one thread, so that the result does not depend on the worker that it lands on."""
    torch.set_num_threads(1)
    began = time.monotonic()
    with threadpool_limits(1):
        if run.kind == "em":
            return run, oscillator.run_em(run) | {"device": "cpu"}
        learner = _learner([run], "cpu")
        while learner.done < learner.total:
            learner.update()
        timing = {"seconds": time.monotonic() - began, "device": "cpu", "side_by_side": 1}
        return run, _score(learner, [run])[0] | timing


def on_processes(runs: list[Run], jobs: int | None) -> Iterator[tuple[Run, Result]]:
    if runs:
        workers = min(jobs or os.cpu_count() or 1, len(runs))
        # Leaving the block kills the workers, so Ctrl-C does not wait for their runs.
        ignore_ctrl_c = signal.signal, (signal.SIGINT, signal.SIG_IGN)
        with multiprocessing.get_context("spawn").Pool(workers, *ignore_ctrl_c) as pool:
            yield from pool.imap_unordered(execute, runs)


def on_ray(runs: list[Run], address: str) -> Iterator[tuple[Run, Result]]:
    """Every node needs the same refh installed, but no shared disk."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise OptionError('--ray needs Ray; install it with pip install ".[ray]"') from error
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise OptionError(f"cannot join Ray at {address}: {error}; check `ray status`") from error
    try:
        task = ray.remote(num_cpus=1)(execute)
        pending = [task.remote(run) for run in runs]
        while pending:
            done, pending = ray.wait(pending)
            yield ray.get(done[0])
    finally:
        ray.shutdown()


def on_gpu(runs: list[Run], show: Callable[[float], None]) -> Iterator[tuple[Run, Result]]:
    """The seeds of a setting are one population, and each population has a CUDA stream.

    One small model leaves nearly all of a GPU idle, so all populations of a length advance in turn.
    """
    torch.set_float32_matmul_precision("high")
    settings: dict[Run, list[Run]] = {}
    for run in runs:
        settings.setdefault(run.setting, []).append(run)
    learners = [(_learner(members, "cuda"), members) for members in settings.values()]
    finished = 0
    for total in sorted({learner.total for learner, _ in learners}):
        group = [pair for pair in learners if pair[0].total == total]
        count = sum(len(members) for _, members in group)
        torch.cuda.synchronize()
        began, streams = time.monotonic(), [torch.cuda.Stream() for _ in group]  # type: ignore[no-untyped-call]
        for update in range(total):
            for (learner, _), stream in zip(group, streams, strict=True):
                torch.cuda.set_stream(stream)
                learner.update()
            if update % 200 == 0:
                show(finished + count * update / total)
        torch.cuda.set_stream(torch.cuda.default_stream())
        torch.cuda.synchronize()
        timing = {
            "seconds": time.monotonic() - began,
            "device": torch.cuda.get_device_name(),
            "side_by_side": count,
        }
        torch.linalg.eigh(torch.eye(2, device="cuda"))  # Its first call is not safe in threads.
        with (
            ThreadPoolExecutor(8, initializer=torch.cuda.synchronize) as threads,
            threadpool_limits(2, "blas"),
        ):
            scores = threads.map(lambda pair: _score(*pair), group)
            for (_, members), results in zip(group, scores, strict=True):
                for run, result in zip(members, results, strict=True):
                    yield run, result | timing
        finished += count


def _learner(runs: list[Run], device: str) -> HarmoniumLearner:
    run = runs[0]
    material = _EXPERIMENTS[run.experiment].material(device)
    shape = len(material.mean), len(material.frames.values), run.experiment == "balls"
    recipe = choose_recipe(run.recipe, run.kind, material.family, *shape)
    recipe = recipe.adjusted(run.hidden, run.updates, None)
    # Every size gets its own stream of random numbers, or the boxes would not be independent.
    seed = run.seed * 10_000 + run.hidden
    fused = device == "cuda" and find_spec("triton") is not None
    return HarmoniumLearner(run.kind, recipe, material, seed, len(runs), fused)


def _score(learner: HarmoniumLearner, runs: list[Run]) -> list[Result]:
    """A run that diverged is a result too: it is counted, and never silently repeated."""
    diverged: Result = {"diverged": True}
    try:
        results = _EXPERIMENTS[runs[0].experiment].score(learner, runs)
    except DivergenceError:
        return [diverged] * len(runs)
    flags = learner.diverged().tolist()
    return [diverged if flag else result for flag, result in zip(flags, results, strict=True)]

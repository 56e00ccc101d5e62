"""Contenders measured in turns, and the ratio of two of them with its spread."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Ratio:
    """Over the rounds, each of which measured both sides."""

    median: float
    least: float
    most: float

    @classmethod
    def of(cls, above: Sequence[float], below: Sequence[float]) -> "Ratio":
        return cls(*np.percentile(np.divide(above, below), [50, 0, 100]).tolist())

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.least:.2f} to {self.most:.2f})"


def in_turns(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Every other round goes backwards, so that a drift favours nobody."""
    results: dict[str, list[T]] = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            results[name].append(contenders[name]())
    return results


def race(*calls: Callable[[], object], rounds: int = 15, seconds: float = 0.1) -> list[list[float]]:
    """The seconds a call of each, in every round but a first one that warms up."""

    def timed(call: Callable[[], object]) -> Callable[[], float]:
        def measure() -> float:
            began, count = time.perf_counter(), 0
            while not count or time.perf_counter() - began < seconds:
                call()
                count += 1
            return (time.perf_counter() - began) / count

        return measure

    results = in_turns({str(n): timed(call) for n, call in enumerate(calls)}, rounds + 1)
    return [times[1:] for times in results.values()]

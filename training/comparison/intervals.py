"""Block-bootstrap intervals, and a verdict that they can bear.

Neighbouring frames are not independent, so whole blocks are resampled. Every kind gets the same
blocks, which makes the interval of a difference far narrower than the two intervals suggest.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refh.arrays import Floats

DRAWS, LEVEL = 2000, 0.95
BLOCK_S, SHORTEST_BLOCK_S, LEAST_BLOCKS = 10.0, 2.0, 8


@dataclass(frozen=True)
class Estimate:
    value: float
    draws: Floats | None
    """None if there were too few blocks to resample."""

    def as_json(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "interval": None if self.draws is None else _interval(self.draws),
        }


class Bootstrap:
    def __init__(self, informative: Floats, bin_s: float, seed: int) -> None:
        """Blocks are cut from the `informative` frames, such as the labelled ones."""
        self._frames = np.flatnonzero(informative)
        seconds = len(self._frames) * bin_s
        blocks = int(min(max(seconds / BLOCK_S, 2 * LEAST_BLOCKS), seconds / SHORTEST_BLOCK_S, 500))
        self.blocks = max(min(blocks, len(self._frames)), 1)
        self.block_s = seconds / self.blocks
        self._block = np.arange(len(self._frames)) * self.blocks // max(len(self._frames), 1)
        chances = np.full(self.blocks, 1 / self.blocks)
        self._times = np.random.default_rng(seed).multinomial(self.blocks, chances, DRAWS)

    def ratio(self, top: Floats, bottom: Floats) -> Estimate:
        """Of the sums of two numbers that each frame has."""
        a, b = (np.bincount(self._block, x[self._frames], self.blocks) for x in (top, bottom))
        with np.errstate(all="ignore"):
            value, draws = a.sum() / b.sum(), (self._times @ a) / (self._times @ b)
        return Estimate(float(value), draws if self.blocks >= LEAST_BLOCKS else None)


def mean_of(estimates: list[Estimate]) -> Estimate:
    draws = [estimate.draws for estimate in estimates if estimate.draws is not None]
    value = float(np.mean([estimate.value for estimate in estimates]))
    return Estimate(value, np.mean(draws, axis=0) if draws else None)


def verdict(scores: dict[str, Estimate], measure: str) -> dict[str, Any]:
    """A kind wins if its lead over each of the others has an interval above zero."""
    best, *others = sorted(scores, key=lambda kind: -scores[kind].value)
    first, leads = scores[best], {}
    for kind in others:
        other = scores[kind]
        draws = None if first.draws is None or other.draws is None else first.draws - other.draws
        leads[kind] = Estimate(first.value - other.value, draws).as_json()
    tied = [
        kind for kind, lead in leads.items() if not lead["interval"] or lead["interval"][0] <= 0
    ]
    winner = None
    if first.value <= 0:
        text = f"No kind beats a constant on {measure}, so the data cannot tell which is best."
    elif not others:
        text = f"Only {best} was scored on {measure}, so there is nothing to compare it with."
    elif first.draws is None:
        text = (
            f"The held-out part is too short, so the data cannot tell which is best on {measure}."
        )
    elif tied:
        text = (
            f"The data cannot tell which is best on {measure}: {best} leads with "
            f"{first.value:.3f}, but not clearly over {', '.join(tied)}."
        )
    else:
        winner, lead = best, leads[others[0]]
        text = (
            f"{best} wins on {measure} with {first.value:.3f}, ahead of {others[0]} by "
            f"{lead['value']:.3f} ({LEVEL:.0%} interval {lead['interval'][0]:.3f} to "
            f"{lead['interval'][1]:.3f})."
        )
    return {"winner": winner, "leader": best, "tied": tied, "leads": leads, "text": text}


def _interval(draws: Floats) -> list[float] | None:
    known = draws[np.isfinite(draws)]
    tails = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
    return np.quantile(known, tails).tolist() if len(known) else None

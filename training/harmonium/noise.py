"""The random numbers of an update."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from refh.families import POISSON

_POOL = 2**20
_LEVELS, _QUANTILES = 512, 4096
_LOWEST, _HIGHEST = -9.0, 5.0
"""The log-rates of the Poisson table. Below, a count of one is rarer than any of its quantiles."""


class Noise:
    """Exact draws, each of them new, in the shape of an (M, B, units) tensor."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def uniform(self, like: Tensor) -> Tensor:
        return torch.empty_like(like).uniform_(generator=self.generator)

    def normal(self, like: Tensor) -> Tensor:
        return torch.empty_like(like).normal_(generator=self.generator)

    def poisson(self, natural: Tensor, cap: Tensor) -> Tensor:
        # A NaN here would raise before divergence could be reported.
        return torch.poisson(POISSON.mean(natural, cap).nan_to_num_(), self.generator)


class PooledNoise(Noise):
    """For the CPU, where drawing costs half as much as all the matrix products.

    Each draw is a random stretch of numbers that were drawn once. A count is looked up in a table
    of quantiles, for a rate that is rounded by at most 1.4%.
    """

    def __init__(self, generator: torch.Generator, cap: Tensor) -> None:
        super().__init__(generator)
        self._uniform = torch.rand(2 * _POOL, generator=generator)
        self._normal = torch.randn(2 * _POOL, generator=generator)
        self._quantile = torch.randint(_QUANTILES, (2 * _POOL,), generator=generator)
        self._first = torch.zeros((), dtype=torch.int64)
        self._table = _poisson_quantiles() if cap.max() <= _HIGHEST else None

    def uniform(self, like: Tensor) -> Tensor:
        return self._stretch(self._uniform, like) if like.numel() < _POOL else super().uniform(like)

    def normal(self, like: Tensor) -> Tensor:
        return self._stretch(self._normal, like) if like.numel() < _POOL else super().normal(like)

    def poisson(self, natural: Tensor, cap: Tensor) -> Tensor:
        if self._table is None or natural.numel() >= _POOL:
            return super().poisson(natural, cap)
        step = (_HIGHEST - _LOWEST) / (_LEVELS - 1)
        level = torch.minimum(natural, cap).sub_(_LOWEST - step / 2).div_(step).long()
        place = self._stretch(self._quantile, natural).add(
            level.clamp_(0, _LEVELS - 1), alpha=_QUANTILES
        )
        return self._table.take(place).float()

    def _stretch(self, pool: Tensor, like: Tensor) -> Tensor:
        first = int(self._first.random_(_POOL, generator=self.generator))
        _, rows, columns = like.shape
        return pool.as_strided(like.shape, (rows * columns, columns, 1), first)


def _poisson_quantiles() -> Tensor:
    rates = np.exp(np.linspace(_LOWEST, _HIGHEST, _LEVELS))
    cumulative = special.pdtr(np.arange(math.ceil(1.5 * rates[-1])), rates[:, None])
    middles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return torch.tensor(np.stack([row.searchsorted(middles) for row in cumulative])).byte()

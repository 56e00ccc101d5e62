"""The exponential families that a model can observe."""

from abc import ABC, abstractmethod

import numpy as np

from refh.arrays import Array, Floats, log_factorial, namespace, sigmoid

MAX_COUNT = 65_535
"""The largest count in one bin. Far above any real one, and it fits in 16 bits."""

MEAN_FLOOR = 1e-5
"""No event is given less than this expectation, so that every likelihood is finite."""


class Family(ABC):
    name: str
    largest: float
    whole: bool
    expects: str

    def __reduce__(self) -> str:
        """There is one of each, in every process."""
        return self.name.upper()

    @abstractmethod
    def mean(self, natural: Array, cap: Array) -> Array:
        """E[y] from the natural parameter, which `cap` bounds from above."""

    @abstractmethod
    def natural(self, mean: Array) -> Array:
        """The inverse of `mean`."""

    @abstractmethod
    def nll(self, y: Array, mean: Array) -> Array:
        """-log p(y | mean) in nats, element by element."""

    @abstractmethod
    def sample(self, mean: Floats, rng: np.random.Generator) -> Floats:
        """One draw for each element."""

    @abstractmethod
    def cap(self, largest_seen: Floats) -> Floats:
        """A bound on each channel's natural parameter that keeps a model from running away."""

    def clip(self, mean: Array) -> Array:
        """The nearest expectation at which every likelihood is finite."""
        return mean.clip(MEAN_FLOOR, self.largest - MEAN_FLOOR)


class Poisson(Family):
    name = "poisson"
    largest = MAX_COUNT
    whole = True
    expects = f"a whole number from 0 to {MAX_COUNT}"

    def mean(self, natural: Array, cap: Array) -> Array:
        xp = namespace(natural)
        return xp.exp(xp.minimum(natural, cap))

    def natural(self, mean: Array) -> Array:
        return namespace(mean).log(self.clip(mean))

    def nll(self, y: Array, mean: Array) -> Array:
        return mean - y * self.natural(mean) + log_factorial(y)

    def sample(self, mean: Floats, rng: np.random.Generator) -> Floats:
        return rng.poisson(mean).astype(np.float32)

    def cap(self, largest_seen: Floats) -> Floats:
        return np.log1p(largest_seen, dtype=np.float32)


class Bernoulli(Family):
    """Also takes values between 0 and 1, such as grey levels, as they are."""

    name = "bernoulli"
    largest = 1
    whole = False
    expects = "a number from 0 to 1"

    def mean(self, natural: Array, cap: Array) -> Array:
        return sigmoid(namespace(natural).minimum(natural, cap))

    def natural(self, mean: Array) -> Array:
        p = self.clip(mean)
        return namespace(p).log(p / (1 - p))

    def nll(self, y: Array, mean: Array) -> Array:
        xp, p = namespace(mean), self.clip(mean)
        return -y * xp.log(p) - (1 - y) * xp.log1p(-p)

    def sample(self, mean: Floats, rng: np.random.Generator) -> Floats:
        return (rng.random(mean.shape, dtype=np.float32) < mean).astype(np.float32)

    def cap(self, largest_seen: Floats) -> Floats:
        return np.full(largest_seen.shape, 30, dtype=np.float32)


POISSON = Poisson()
BERNOULLI = Bernoulli()
FAMILIES: dict[str, Family] = {family.name: family for family in (POISSON, BERNOULLI)}

"""An rEFH and a GRU that filter the same frames. Only the decoder reads the GRU."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from refh.arrays import Array, Floats, join
from refh.families import Family
from refh.models.base import Dynamics
from refh.models.harmonium import REFH
from refh.models.recurrent import GRU


@dataclass(frozen=True, eq=False)
class Blend(REFH):
    """The fields of an rEFH, and then those of a GRU.

    The state is the GRU's and then the rEFH's, which so ends with its age as it does alone. The
    features are the rEFH's and then the GRU's, so that the predictor reads the first of them.
    """

    W_in: Array
    W_up: Array
    W_hh: Array
    b_in: Array
    b_hh: Array

    @classmethod
    def of(cls, harmonium: Dynamics, network: Dynamics) -> "Blend":
        """Put an rEFH and a GRU together."""
        return cls(**_fields_of(REFH, harmonium), **_fields_of(GRU, network))

    @cached_property
    def harmonium(self) -> REFH:
        """The rEFH alone."""
        return REFH(**_fields_of(REFH, self))

    @cached_property
    def network(self) -> GRU:
        """The GRU alone."""
        return GRU(**_fields_of(GRU, self))

    @property
    def network_features(self) -> slice:
        """Where the GRU's features lie among the blend's."""
        return slice(len(self.b_z), len(self.b_z) + self.network.units)

    @property
    def size(self) -> int:
        return self.network.size + self.harmonium.size

    def step(self, state: Array, counts: Array) -> Array:
        memory, own = self._split(state)
        return join([self.network.step(memory, counts), self.harmonium.step(own, counts)])

    def features(self, state: Array) -> Array:
        memory, own = self._split(state)
        return join([self.harmonium.features(own), self.network.features(memory)])

    def hidden(self, state: Array) -> Array:
        _, own = self._split(state)
        return self.harmonium.features(own)

    def filtered(self, state: Array, family: Family) -> Array:
        return self.down(self.hidden(state), family)

    def draw_next(
        self, state: Floats, prediction: Floats, family: Family, rng: np.random.Generator
    ) -> Floats:
        _, own = self._split(state)
        return self.harmonium.draw_next(own, prediction, family, rng)

    def _split(self, state: Array) -> tuple[Array, Array]:
        """Return views of the GRU's part of the states, and of the rEFH's."""
        return state[:, : self.network.size], state[:, self.network.size :]


def _fields_of(cls: type[Dynamics], dynamics: Dynamics) -> dict[str, Any]:
    """Return what `dynamics` has for each field of a class."""
    return {field.name: getattr(dynamics, field.name) for field in fields(cls)}

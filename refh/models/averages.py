"""Running averages of the counts: the state of the `mlp` baseline, whose decoder does the rest."""

from dataclasses import dataclass

from refh.arrays import Array, namespace
from refh.models.base import Dynamics


@dataclass(frozen=True, eq=False)
class Averages(Dynamics):
    """The state is D averages of the standardised frame, one for each of `decays`."""

    mean: Array  # (N,)
    sd: Array  # (N,)
    ceiling: Array  # (N,): an artefact is cut to this
    decays: Array  # (D, 1)

    @property
    def size(self) -> int:
        return len(self.decays) * len(self.mean)

    def step(self, state: Array, counts: Array) -> Array:
        frame = (namespace(counts).minimum(counts, self.ceiling) - self.mean) / self.sd
        before = state.reshape(-1, len(self.decays), len(self.mean))
        after = self.decays * before + (1 - self.decays) * frame[:, None]
        return after.reshape(-1, self.size)

    def features(self, state: Array) -> Array:
        return state

    def hidden(self, state: Array) -> None:
        return None

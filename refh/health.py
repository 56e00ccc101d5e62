"""Whether a stream still looks like the data that its model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refh.arrays import Array, Floats, join, namespace
from refh.weights import Weights


@dataclass(frozen=True)
class Health:
    """A stream's recent frames, against limits learned from the training data.

    Attributes:
        drift: The rates of the whole population have moved. Calibrate the model.
        silent: The ids of channels that have stopped firing. Send them as missing.
        noisy: The ids of channels that fire far more than they did.
    """

    drift: bool
    silent: tuple[str, ...]
    noisy: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Monitor(Weights):
    """The state is each channel's running rate less its mean, then its frames without a spike."""

    mean: Array  # (N,): of the training counts
    sd: Array  # (N,): of the same, by which a calibration compares sessions
    ceiling: Array  # (N,): one artefact must not make every channel noisy
    lowest: Array  # (N,): rates
    highest: Array  # (N,)
    longest: Array  # (N,): frames without a spike
    weight: float
    """Of the newest frame in a running rate."""
    floor: float
    """Added to rates before their ratio is taken, so that sparse channels do not decide."""
    drift_limit: float

    def step(self, state: Array, counts: Array, missing: Array | None) -> Array:
        """A missing count tells nothing about its channel."""
        xp, channels = namespace(state), len(self.mean)
        excess, quiet = state[:, :channels], state[:, channels:]
        excess = excess + self.weight * (xp.minimum(counts, self.ceiling) - self.mean - excess)
        after = join([excess, (quiet + 1) * (counts == 0)])
        return after if missing is None else xp.where(join([missing, missing]), state, after)

    def drift(self, excess: Floats) -> Floats:
        """The mean absolute log ratio of the running rates to the training rates."""
        return np.asarray(np.abs(np.log1p(excess / (self.mean + self.floor))).mean(-1))

    def drifts(self, state: Floats) -> bool:
        return bool(self.drift(state[: len(self.mean)]) > self.drift_limit)

    def health(self, state: Floats, channel_ids: Sequence[str]) -> Health:
        excess, quiet = np.split(state, 2)
        rate = self.mean + excess
        silent, noisy = (quiet > self.longest) | (rate < self.lowest), rate > self.highest
        silent_ids, noisy_ids = (
            tuple(channel_ids[index] for index in np.flatnonzero(flags).tolist())
            for flags in (silent, noisy & ~silent)
        )
        return Health(self.drifts(state), silent_ids, noisy_ids)

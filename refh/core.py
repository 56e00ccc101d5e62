"""The one path of every frame: pure, batch-first functions of flat states, on NumPy or torch."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from refh.arrays import Array, join, namespace
from refh.families import Family
from refh.health import Monitor
from refh.missing import Filler
from refh.models.base import Dynamics
from refh.outputs import Outputs
from refh.readouts import Decoder, Predictor
from refh.weights import Weights

FIELDS = ("decoded", "filtered", "prediction", "hidden", "surprise", "probabilities")

_USUAL_SDS = 3


class Parts(NamedTuple):
    """Views of a state, which is these side by side."""

    dynamics: Array
    prediction: Array
    traces: Array
    monitor: Array


@dataclass(frozen=True, eq=False)
class Core:
    family: Family
    dynamics: Dynamics
    predictor: Predictor
    decoder: Decoder
    outputs: Outputs
    filler: Filler
    monitor: Monitor
    mean_counts: Array  # (N,): what a new stream expects
    origins: Array  # (M, S): states met in training, from which generation starts

    def groups(self) -> dict[str, Weights]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Weights)}

    def map(self, convert: Callable[[Array], Array]) -> "Core":
        """The same model with every array converted, for example moved to a GPU."""
        groups: dict[str, Any] = {name: group.map(convert) for name, group in self.groups().items()}
        return replace(
            self, mean_counts=convert(self.mean_counts), origins=convert(self.origins), **groups
        )

    def initial_state(self, batch: int) -> Array:
        like, shape = self.mean_counts, (batch, self._places[-1].stop)
        state = namespace(like).zeros(shape, dtype=like.dtype, device=like.device)
        self.parts(state).prediction[:] = like
        return state

    def parts(self, state: Array) -> Parts:
        return Parts(*[state[:, place] for place in self._places])

    def step(self, state: Array, counts: Array) -> Array:
        """The state after (B, N) counts. A NaN is missing, and is inferred."""
        inner, expected, traces, monitor = self.parts(state)
        xp = namespace(state)
        missing = xp.isnan(counts)
        if missing.any():
            # One channel unlike its training self can drive the predictions of the missing ones
            # to their caps, where they hold each other up. A frame lost whole has no such channel.
            usual = xp.minimum(expected, self.monitor.mean + _USUAL_SDS * self.monitor.sd)
            expected = xp.where(missing.all(1)[:, None], expected, usual)
            counts = self.filler.fill(counts, expected, missing, self.family)
        else:
            missing = None
        inner = self.dynamics.step(inner, counts)
        features = self.dynamics.features(inner)
        prediction = self.predictor.predict(features, counts, self.family)
        traces = self.decoder.step(traces, features, counts)
        return join([inner, prediction, traces, self.monitor.step(monitor, counts, missing)])

    def decode(self, traces: Array) -> Array:
        return self.outputs.decode(self.decoder.targets(traces))

    def advance(
        self, state: Array, counts: Array, fields: Collection[str]
    ) -> tuple[Array, dict[str, Array | None]]:
        """The next state, and the wanted `FIELDS`. One that the model cannot give is None."""
        after = self.step(state, counts)
        inner, prediction, traces, _ = self.parts(after)
        outputs: dict[str, Array | None] = {}
        if "decoded" in fields:
            outputs["decoded"] = self.decode(traces)
        if "filtered" in fields:
            outputs["filtered"] = self.dynamics.filtered(inner, self.family)
        if "prediction" in fields:
            outputs["prediction"] = prediction
        if "hidden" in fields:
            outputs["hidden"] = self.dynamics.hidden(inner)
        if "surprise" in fields:
            outputs["surprise"] = self._surprise(self.parts(state).prediction, counts)
        if "probabilities" in fields:
            outputs["probabilities"] = self.outputs.probabilities(self.decoder.targets(traces))
        return after, outputs

    def _surprise(self, expected: Array, counts: Array) -> Array:
        """Nats per observed channel; NaN for a frame with none."""
        xp = namespace(counts)
        seen = ~xp.isnan(counts)
        total = xp.where(seen, self.family.nll(counts, expected), 0).sum(1)
        number = seen.sum(1, dtype=total.dtype)
        return total / xp.where(number > 0, number, xp.nan)

    @cached_property
    def _places(self) -> list[slice]:
        channels = len(self.mean_counts)
        sizes = 0, self.dynamics.size, channels, len(self.decoder.decay), 2 * channels
        return [slice(*bounds) for bounds in pairwise(accumulate(sizes))]

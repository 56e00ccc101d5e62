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

FIELDS = ("decoded", "filtered", "prediction", "hidden", "surprise")

_USUAL_SDS = 3


class Parts(NamedTuple):
    """Views of a state, which is these side by side."""

    dynamics: Array
    prediction: Array
    traces: Array
    monitor: Array


class Reading(NamedTuple):
    """States, and those outputs of them that take a matrix product, if they were wanted."""

    state: Array
    targets: Array | None
    filtered: Array | None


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
        like, shape = self.mean_counts, (batch, self.places[-1].stop)
        state = namespace(like).zeros(shape, dtype=like.dtype, device=like.device)
        self.parts(state).prediction[:] = like
        return state

    def parts(self, state: Array) -> Parts:
        return Parts(*[state[:, place] for place in self.places])

    def step(self, state: Array, counts: Array) -> Array:
        """The state after (B, N) counts. A NaN is missing, and is inferred."""
        partial = namespace(counts).isnan(counts).any()
        return (self.step_partial if partial else self.step_whole)(state, counts)

    def step_whole(self, state: Array, counts: Array, missing: Array | None = None) -> Array:
        """For counts without a NaN. `missing` marks any that were inferred."""
        inner, _, traces, monitor = self.parts(state)
        inner = self.dynamics.step(inner, counts)
        features = self.dynamics.features(inner)
        prediction = self.predictor.predict(features, counts, self.family)
        traces = self.decoder.step(traces, features, counts)
        return join([inner, prediction, traces, self.monitor.step(monitor, counts, missing)])

    def step_partial(self, state: Array, counts: Array) -> Array:
        """For any counts. A row without a NaN gets what `step_whole` gives it."""
        missing = namespace(counts).isnan(counts)
        usual = self.monitor.mean + _USUAL_SDS * self.monitor.sd
        filled = self.filler.fill(counts, self.parts(state).prediction, usual, missing, self.family)
        return self.step_whole(state, filled, missing)

    def targets(self, state: Array) -> Array:
        return self.decoder.targets(self.parts(state).traces)

    def filtered(self, state: Array) -> Array | None:
        return self.dynamics.filtered(self.parts(state).dynamics, self.family)

    def decode(self, traces: Array) -> Array:
        return self.outputs.decode(self.decoder.targets(traces))

    def read(self, state: Array) -> Reading:
        return Reading(state, self.targets(state), self.filtered(state))

    def report(
        self, expected: Array, counts: Array, reading: Reading, fields: Collection[str]
    ) -> dict[str, Array | None]:
        """The wanted `FIELDS` of a step. One that the model cannot give is None.

        `expected` is the prediction from before the step, and only `surprise` needs it. A model
        that decodes a category adds `probabilities` to `decoded`.
        """
        outputs: dict[str, Array | None] = {}
        if "decoded" in fields:
            outputs["decoded"] = self.outputs.decode(reading.targets)
            if "category" in self.outputs.types:
                outputs["probabilities"] = self.outputs.probabilities(reading.targets)
        if "filtered" in fields:
            outputs["filtered"] = reading.filtered
        if "prediction" in fields:
            outputs["prediction"] = reading.state[:, self.places.prediction]
        if "hidden" in fields:
            outputs["hidden"] = self.dynamics.hidden(reading.state[:, self.places.dynamics])
        if "surprise" in fields:
            outputs["surprise"] = self._surprise(expected, counts)
        return outputs

    def _surprise(self, expected: Array, counts: Array) -> Array:
        """Nats per observed channel; NaN for a frame with none."""
        xp = namespace(counts)
        seen = ~xp.isnan(counts)
        total = xp.where(seen, self.family.nll(counts, expected), 0).sum(1)
        number = seen.sum(1, dtype=total.dtype)
        return total / xp.where(number > 0, number, xp.nan)

    @cached_property
    def places(self) -> Parts:
        """The slice of a state that each part takes."""
        channels = len(self.mean_counts)
        sizes = 0, self.dynamics.size, channels, len(self.decoder.decay), 2 * channels
        return Parts(*(slice(*bounds) for bounds in pairwise(accumulate(sizes))))

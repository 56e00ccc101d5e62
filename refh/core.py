"""The one path of every frame: pure, batch-first functions of flat states, on NumPy or torch."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

from refh.arrays import Array, join, namespace
from refh.families import Family
from refh.models.base import Dynamics
from refh.readouts import Decoder, Predictor

FIELDS = ("decoded", "filtered", "prediction", "hidden", "surprise")


@dataclass(frozen=True, eq=False)
class Core:
    """A state is one row: the dynamics' state, the prediction, then the decoder's traces."""

    family: Family
    dynamics: Dynamics
    predictor: Predictor
    decoder: Decoder
    mean_counts: Array  # (N,): what a new stream expects
    origins: Array  # (M, S): states met in training, from which generation starts

    def map(self, convert: Callable[[Array], Array]) -> "Core":
        """The same model with every array converted, for example moved to a GPU."""
        return replace(
            self,
            dynamics=self.dynamics.map(convert),
            predictor=self.predictor.map(convert),
            decoder=self.decoder.map(convert),
            mean_counts=convert(self.mean_counts),
            origins=convert(self.origins),
        )

    def initial_state(self, batch: int) -> Array:
        like = self.mean_counts
        shape = (batch, self._bounds[1] + len(self.decoder.decay))
        state = namespace(like).zeros(shape, dtype=like.dtype, device=like.device)
        self.parts(state)[1][:] = like
        return state

    def parts(self, state: Array) -> tuple[Array, Array, Array]:
        """Views of the dynamics' state, the prediction and the traces."""
        first, second = self._bounds
        return state[:, :first], state[:, first:second], state[:, second:]

    def step(self, state: Array, counts: Array) -> Array:
        """The state after (B, N) counts. A NaN is missing, and its prediction stands in for it."""
        xp = namespace(state)
        inner, expected, traces = self.parts(state)
        counts = xp.where(xp.isnan(counts), expected, counts)
        inner = self.dynamics.step(inner, counts)
        features = self.dynamics.features(inner)
        prediction = self.predictor.predict(features, counts, self.family)
        return join([inner, prediction, self.decoder.step(traces, features)])

    def advance(
        self, state: Array, counts: Array, fields: Collection[str]
    ) -> tuple[Array, dict[str, Array | None]]:
        """The next state, and the wanted `FIELDS`. One that the kind cannot give is None."""
        after = self.step(state, counts)
        inner, prediction, traces = self.parts(after)
        outputs: dict[str, Array | None] = {}
        if "decoded" in fields:
            outputs["decoded"] = self.decoder.decode(traces)
        if "filtered" in fields:
            outputs["filtered"] = self.dynamics.filtered(inner, self.family)
        if "prediction" in fields:
            outputs["prediction"] = prediction
        if "hidden" in fields:
            outputs["hidden"] = self.dynamics.hidden(inner)
        if "surprise" in fields:
            outputs["surprise"] = self._surprise(self.parts(state)[1], counts)
        return after, outputs

    def _surprise(self, expected: Array, counts: Array) -> Array:
        """Nats per observed channel; NaN for a frame with none."""
        xp = namespace(counts)
        seen = ~xp.isnan(counts)
        total = xp.where(seen, self.family.nll(counts, expected), 0).sum(1)
        number = seen.sum(1, dtype=total.dtype)
        return total / xp.where(number > 0, number, xp.nan)

    @cached_property
    def _bounds(self) -> tuple[int, int]:
        return self.dynamics.size, self.dynamics.size + len(self.mean_counts)

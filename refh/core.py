"""The step that every frame takes, as pure functions of a batch of states, on NumPy or torch.

B is the number of streams in a batch, N the number of channels, and S the length of a state. Any
real-valued features are the last of the channels, and "counts" stands for them too.

This is the step's definition. The CPU runs the same as compiled code, which is in `refh.kernels`.
A change to a stage needs the same change in the module of its name there.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from refh.arrays import Array, Floats, join, namespace, split_columns
from refh.families import Family
from refh.guards import Guards
from refh.health import Monitor
from refh.missing import Filler
from refh.models.base import Dynamics
from refh.outputs import Outputs
from refh.readouts import Decoder, Predictor
from refh.recentring import Recentring
from refh.scaling import Scaler
from refh.screening import screen
from refh.tracking import Tracker
from refh.uncertainty import Uncertainty
from refh.watchdog import Watchdog, WatchdogState
from refh.weights import Slot, Stage, Weights

T = TypeVar("T")

_USUAL_SDS = 3
"""A count is usual up to this many standard deviations above its channel's mean."""

_LARGEST_IN_A_STATE = 1e12
"""Far above anything in a real state, and far enough below float32's limit for the next step."""


class Parts(NamedTuple, Generic[T]):
    """One item for each stage. A state is the stages' numbers side by side, in this order.

    Stored states depend on the order. A new stage must have size zero in a model whose checkpoint
    lacks it, so that the states of that model's open streams keep their layout.
    """

    dynamics: T
    prediction: T  # of the next frame, on the sender's scale
    traces: T
    monitor: T
    watchdog: T
    tracker: T
    guards: T
    own_prediction: T  # the same on the model's scale, if there is a tracker
    scaler: T
    uncertainty: T
    recentring: T


@dataclass(slots=True)
class Reading:
    """States, with the outputs of them that take a matrix product.

    Attributes:
        state: The (B, S) states.
        targets: The decoder's (B, R) targets.
        filtered: The (B, N) filtered counts, or None if the kind has none.
    """

    state: Array
    targets: Array
    filtered: Array | None

    def products(self) -> Array:
        """Return the targets and the filtered counts side by side. `Core.reading_of` undoes it."""
        if self.filtered is None:
            return self.targets
        return join([self.targets, self.filtered])


@dataclass(frozen=True, eq=False)
class Core:
    """All the weights of a model, and the step that they make together.

    A model has both a tracker and guards, or neither. Models of images have neither, and nor have
    those from checkpoints of format version 1. Re-centring needs a tracker that follows the rates.
    A complete model of real-valued features has a scaler, and a tracker.
    """

    family: Family
    dynamics: Dynamics
    predictor: Predictor
    decoder: Decoder
    outputs: Outputs
    filler: Filler
    monitor: Monitor
    watchdog: Watchdog
    mean_counts: Array  # (N,): the frame that a new stream expects, with its features scaled
    origins: Array  # (M, S): states met in training, from which generation starts
    tracker: Tracker | None = None
    guards: Guards | None = None
    recentring: Recentring | None = None
    scaler: Scaler | None = None
    uncertainty: Uncertainty | None = None

    @property
    def stages(self) -> Parts[Stage]:
        """The groups of weights that own a part of the state."""
        lacking = Slot(self.mean_counts[:0])
        return Parts(
            dynamics=self.dynamics,
            prediction=self.predictor,
            traces=self.decoder,
            monitor=self.monitor,
            watchdog=self.watchdog,
            tracker=self.tracker or lacking,
            guards=self.guards or lacking,
            own_prediction=lacking if self.tracker is None else Slot(self.tracker.mean),
            scaler=self.scaler or lacking,
            uncertainty=self.uncertainty or lacking,
            recentring=self.recentring or lacking,
        )

    @cached_property
    def places(self) -> Parts[slice]:
        """The columns of a state that each stage owns."""
        places = []
        start = 0
        for stage in self.stages:
            places.append(slice(start, start + stage.size))
            start += stage.size
        return Parts(*places)

    @cached_property
    def size(self) -> int:
        """The length of one state."""
        return sum(stage.size for stage in self.stages)

    @cached_property
    def alerts_column(self) -> int:
        """The column of a state that holds the last frame's alerts."""
        return int(self.places.watchdog.start) + WatchdogState._fields.index("alerts")

    @cached_property
    def idle_column(self) -> int:
        """The column of a state that counts the frames since the last one with input."""
        return int(self.places.watchdog.start) + WatchdogState._fields.index("idle")

    @property
    def mean_frame(self) -> Array:
        """The (N,) frame that a new stream expects, in the sender's units."""
        if self.scaler is None:
            return self.mean_counts
        counts = self.mean_counts[: -self.scaler.features]
        return namespace(counts).concatenate([counts, self.scaler.centre])

    @property
    def feature_spreads(self) -> Array:
        """The spreads that a new stream expects of its features. A constant one's is zero."""
        if self.scaler is None:
            return self.mean_counts[:0]
        return self.scaler.spread(self.scaler.start)[0] * self.scaler.varies

    @property
    def own_mean(self) -> Array:
        """The (N,) mean frame on the model's scale."""
        return self.mean_counts if self.tracker is None else self.tracker.mean

    @property
    def own_sd(self) -> Array:
        """The (N,) standard deviations on the model's scale."""
        return self.monitor.sd if self.tracker is None else self.tracker.variance**0.5

    @property
    def own_ceiling(self) -> Array:
        """The (N,) largest counts that the model is to be given, on its scale."""
        return self.monitor.ceiling if self.guards is None else self.guards.ceiling

    def typical_frame(self) -> Floats:
        """Return a valid (N,) frame that is near the mean: the same with its counts rounded."""
        frame = np.array(self.mean_frame)
        counts = len(frame) - (0 if self.scaler is None else self.scaler.features)
        frame[:counts] = frame[:counts].round()
        return frame

    def groups(self) -> dict[str, Weights]:
        """Return every group of weights, by the name of its field."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Weights)}

    def map(self, convert: Callable[[Array], Array]) -> "Core":
        """Return the same model with every array converted, for example moved to a GPU."""
        groups: dict[str, Any] = {name: group.map(convert) for name, group in self.groups().items()}
        return replace(
            self, mean_counts=convert(self.mean_counts), origins=convert(self.origins), **groups
        )

    def without_recentring(self) -> "Core":
        """Return the model with its decoder's targets left as they are."""
        origins = np.delete(self.origins, self.places.recentring, axis=1)
        return replace(self, recentring=None, origins=origins)

    def with_uncertainty(self, uncertainty: Uncertainty | None) -> "Core":
        """Return the model with this uncertainty or with none, and origins that suit it."""
        changed = replace(self, uncertainty=uncertainty)
        starts = changed.parts(changed.initial_state(len(self.origins)))
        parts = self.parts(self.origins)._replace(uncertainty=starts.uncertainty)
        return replace(changed, origins=join(list(parts)))

    def with_scaler(self, scaler: Scaler | None) -> "Core":
        """Return the tracked model with this scaler or with none, and origins that suit it."""
        if scaler is None and self.scaler is None:
            return self
        changed = replace(self, scaler=scaler)
        starts = changed.parts(changed.initial_state(len(self.origins)))
        parts = self.parts(self.origins)._replace(scaler=starts.scaler)
        origins = changed.with_filter(parts, parts.dynamics, parts.traces, parts.own_prediction)
        return replace(changed, origins=origins)

    def initial_state(self, batch: int) -> Array:
        """Return the (`batch`, S) states of new streams."""
        xp = namespace(self.mean_counts)
        mean_frame = self.mean_frame
        row = xp.concatenate([stage.initial_state(mean_frame) for stage in self.stages])
        return xp.tile(row, (batch, 1))

    def is_possible(self, state: Floats) -> bool:
        """Say whether a stream could have reached this (S,) state."""
        bounds = np.full(self.size, _LARGEST_IN_A_STATE)
        # These parts can be in a feature's own units, and their stages bound them.
        bounds[self.places.prediction] = np.inf
        bounds[self.places.scaler] = np.inf
        with np.errstate(invalid="ignore"):
            if not (np.abs(state) < bounds).all():
                return False
        stages = zip(self.stages, self.places, strict=True)
        return all(stage.is_possible(state[place], self.family) for stage, place in stages)

    def parts(self, state: Array) -> Parts[Array]:
        """Return a view of each stage's columns of (B, S) states."""
        return Parts(*[state[:, place] for place in self.places])

    def step(self, state: Array, counts: Array) -> Array:
        """Return the states after (B, N) counts. A NaN is a missing count, and is inferred."""
        frame, state = self.split_screened(self.screen(state, counts))
        if namespace(frame).isnan(frame).any():
            return self.step_partial(state, frame)
        return self.step_complete(state, frame)

    def screen(self, state: Array, counts: Array) -> Array:
        """Do the first half of a step: guard and track the counts, as `refh.screening` describes.

        Returns:
            The (B, N) frames for the model and the (B, S) states, side by side. The second half is
            `step_partial` if those frames have a NaN, and otherwise `step_complete`.
        """
        screened = screen(self, self.parts(state), counts)
        return join([screened.frame, *screened.state])

    def split_screened(self, screened: Array) -> list[Array]:
        """Return views of the frames and of the states in what `screen` returned."""
        return split_columns(screened, [len(self.mean_counts), self.size])

    def step_complete(self, state: Array, frame: Array) -> Array:
        """Filter (B, N) frames that are on the model's scale, and have no NaN."""
        before = self.parts(state)
        dynamics = self.dynamics.step(before.dynamics, frame)
        features = self.dynamics.features(dynamics)
        traces = self.decoder.step(before.traces, features, frame)
        prediction = self.predictor.predict(features, frame, self.family)
        return self.with_filter(before, dynamics, traces, prediction)

    def step_partial(self, state: Array, frame: Array) -> Array:
        """Infer the missing counts, then filter. A whole row gets what `step_complete` gives."""
        return self.step_filled(state, self.fill(state, frame))

    def step_filled(self, state: Array, frame: Array) -> Array:
        """Filter frames that `fill` returned.

        A stream that has come to rest keeps a new filter, so that it starts afresh with its input.
        """
        after = self.step_complete(state, frame)
        new = self.parts(self.restart(state))
        dynamics = self.dynamics.forgotten(self.parts(after).dynamics, new.dynamics)
        at_rest = join(list(new._replace(dynamics=dynamics)))
        return namespace(state).where(self.watchdog.is_at_rest(new.watchdog), at_rest, after)

    def fill(self, state: Array, frame: Array) -> Array:
        """Return (B, N) frames on the model's scale, with each NaN replaced by its expectation."""
        return self.filler.fill(
            frame,
            expected=self.own_prediction(state),
            usual=self.usual,
            missing=namespace(frame).isnan(frame),
            family=self.family,
        )

    def restart(self, state: Array) -> Array:
        """Return the states with a new stream's filter, as at the start of a trial.

        Tracking and health go on.
        """
        before = self.parts(state)
        xp = namespace(state)
        return self.with_filter(
            before,
            dynamics=xp.zeros_like(before.dynamics) + self._new.dynamics,
            traces=xp.zeros_like(before.traces),
            prediction=xp.zeros_like(before.prediction) + self.own_mean,
        )

    def own_prediction(self, state: Array) -> Array:
        """Return the (B, N) expectation of the next frame, on the model's scale."""
        parts = self.parts(state)
        return parts.prediction if self.tracker is None else parts.own_prediction

    def targets(self, state: Array) -> Array:
        """Return the decoder's (B, R) targets, from which `Outputs` gives the behaviour."""
        parts = self.parts(state)
        targets = self.decoder.targets(parts.traces)
        if self.recentring is not None:
            targets = self.recentring.correct(parts.recentring, targets)
        return self.faded(targets, parts.watchdog)

    def faded(self, targets: Array, watchdog_state: Array) -> Array:
        """Return (B, R) targets, drawn to their training means as far as a stream is at rest."""
        liveness = self.watchdog.liveness(watchdog_state)
        return liveness * targets + (1 - liveness) * self.outputs.mean

    def filtered(self, state: Array) -> Array | None:
        """Return the (B, N) expected counts of the last frame, or None if the kind has none."""
        parts = self.parts(state)
        filtered = self.dynamics.filtered(parts.dynamics, self.family)
        if filtered is None or self.tracker is None:
            return filtered
        return self._to_sender(parts, filtered)

    def nll(self, state: Array, frames: Array, expected: Array) -> Array:
        """Return -log p(frames | expected) in nats, for (B, N) values in the sender's units.

        A feature's is taken on the model's scale, so that it does not depend on those units.
        """
        if self.scaler is not None:
            scaler_state = state[:, self.places.scaler]
            frames = self.scaler.frames_to_model(scaler_state, frames)
            expected = self.scaler.means_to_model(scaler_state, expected)
        return self.family.nll(frames, expected)

    def decode(self, traces: Array) -> Array:
        """Return the (B, K) behaviour for the decoder's traces."""
        return self.outputs.decode(self.decoder.targets(traces))

    def read(self, state: Array) -> Reading:
        """Compute the outputs of the states that take a matrix product."""
        return Reading(state, targets=self.targets(state), filtered=self.filtered(state))

    def reading_of(self, state: Array, products: Array) -> Reading:
        """Rebuild a reading from its states and from what `Reading.products` returned."""
        width = len(self.outputs.mean)
        has_filtered = products.shape[1] > width
        filtered = products[:, width:] if has_filtered else None
        return Reading(state, targets=products[:, :width], filtered=filtered)

    def with_filter(
        self, parts: Parts[Array], dynamics: Array, traces: Array, prediction: Array
    ) -> Array:
        """Join the parts into states with this filter. `prediction` is on the model's scale."""
        parts = parts._replace(dynamics=dynamics, traces=traces, prediction=prediction)
        if self.tracker is not None:
            sent = self._to_sender(parts, prediction)
            parts = parts._replace(prediction=sent, own_prediction=prediction)
        return join(list(parts))

    def _to_sender(self, parts: Parts[Array], expected: Array) -> Array:
        """Map (B, N) expected frames from the model's scale to the sender's."""
        assert self.tracker is not None
        tracked = self.tracker.to_sender(parts.tracker, expected, self.family)
        if self.scaler is None:
            return tracked
        return self.scaler.means_to_sender(parts.scaler, tracked)

    @cached_property
    def _new(self) -> Parts[Array]:
        """The parts of one new stream's state."""
        return self.parts(self.initial_state(1))

    @cached_property
    def usual(self) -> Array:
        """The (N,) counts that the channels seldom exceed, on the model's scale."""
        return self.own_mean + _USUAL_SDS * self.own_sd

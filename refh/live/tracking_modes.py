"""A model under each value of a stream's `track` option. All of them share one layout of state."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from refh.arrays import Array, Floats, join
from refh.core import Core
from refh.live.options import Track
from refh.recentring import Recentring
from refh.scaling import Scaler, ScalerState
from refh.tracking import Tracked, Tracker

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _HeldTracker(Tracker):
    """A tracker whose statistics and correction stay as they are."""

    is_held = True

    def step(
        self, state: Array, counts: Array, z: Array, counted: Array, is_change: Array
    ) -> Tracked:
        unused = 0 * state[:, :1]
        return Tracked(state, weight=unused, gate=unused)


@dataclass(frozen=True, eq=False)
class _HeldRecentring(Recentring):
    """A re-centring whose statistics and correction stay as they are."""

    is_held = True

    def step(self, state: Array, targets: Array, weight: Array, gate: Array) -> Array:
        return state


@dataclass(frozen=True, eq=False)
class _HeldScaler(Scaler):
    """A scaler whose centres and spreads stay as they are."""

    is_held = True

    def follow(
        self, parts: ScalerState, sent: Array, log_size: Array, usable: Array, has_stepped: Array
    ) -> tuple[ScalerState, Array, Array]:
        never = usable & ~usable
        return parts, never, never


def with_track(core: Core, track: Track | None) -> Core:
    """Return the model that steps a stream with this option. None gives the model itself."""
    if core.tracker is None or track is None or track is core.tracker.follows:
        return core
    if track != "hold":
        scaler = None if core.scaler is None else replace(core.scaler, follows=bool(track))
        return replace(core, tracker=replace(core.tracker, follows=bool(track)), scaler=scaler)
    scaler = None if core.scaler is None else _as(_HeldScaler, core.scaler)
    recentring = None if core.recentring is None else _as(_HeldRecentring, core.recentring)
    return replace(
        core, tracker=_as(_HeldTracker, core.tracker), recentring=recentring, scaler=scaler
    )


def with_correction_in_force(core: Core, state: Floats) -> Floats:
    """Return (B, S) states with the correction that this model draws from their statistics.

    A step does that too, but only for the frame after it.
    """
    if core.tracker is None or core.tracker.is_held:
        return state
    parts = core.parts(state)
    statistics = core.tracker.parts(parts.tracker)
    age = statistics.evidence.max(axis=1, keepdims=True)
    tracked = core.tracker.corrected(statistics, age, weight=0)
    parts = parts._replace(tracker=tracked.state)
    if core.scaler is not None and not core.scaler.follows:
        uncorrected = core.scaler.uncorrected(core.scaler.parts(parts.scaler))
        parts = parts._replace(scaler=join(list(uncorrected)))
    if core.recentring is not None:
        recentring = core.recentring.step(parts.recentring, core.recentring.mean, 0, tracked.gate)
        parts = parts._replace(recentring=recentring)
    after: Floats = core.with_filter(parts, parts.dynamics, parts.traces, parts.own_prediction)
    return after


def _as(subclass: type[T], weights: Any) -> T:
    """Return the same weights as an instance of a subclass."""
    return subclass(**{field.name: getattr(weights, field.name) for field in fields(weights)})

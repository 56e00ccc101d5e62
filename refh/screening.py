"""Screening: all that happens to a frame before the model sees it.

    counts as sent -> guards -> monitor -> tracker -> counts on the model's scale -> watchdog

Real-valued features pass through the scaler first. A model without a tracker and guards is given
the counts as they were sent.
"""

from typing import TYPE_CHECKING, NamedTuple

from refh.arrays import Array, join, namespace, row_sums
from refh.guards import Frame
from refh.tracking import Tracked

if TYPE_CHECKING:
    from refh.core import Core, Parts

FADED_RATIO = 0.05
"""A channel under this share of its rate in training has lost its neurons, and is inferred."""


class Screened(NamedTuple):
    """The (B, N) frames for the model, NaN where they are to be inferred, and the next states."""

    frame: Array
    state: "Parts[Array]"


def screen(core: "Core", before: "Parts[Array]", counts: Array) -> Screened:
    """Screen (B, N) counts that are NaN where missing. The filter's own parts are left alone."""
    xp = namespace(counts)
    missing = xp.isnan(counts)
    if core.tracker is None or core.guards is None:
        monitor = core.monitor.step(before.monitor, counts, missing)
        raised = {
            "bad_channels": _any(core.monitor.dead(monitor) & ~missing, like=counts),
            "drift": core.monitor.drifts(monitor),
        }
        watchdog = core.watchdog.step(before.watchdog, _any(~missing, like=counts), raised)
        uncertainty = _uncertainty_step(core, before, missing)
        after = before._replace(monitor=monitor, watchdog=watchdog, uncertainty=uncertainty)
        return Screened(counts, after)

    was_sent = ~missing
    observed = was_sent
    scaled = None
    if core.scaler is not None:
        scaled = core.scaler.step(before.scaler, counts[:, -core.scaler.features :])
        counts = _with_features(counts, scaled.values)
        missing = xp.isnan(counts)
        observed = ~missing
        forgotten = _with_features(xp.zeros_like(missing), scaled.has_jumped)
        tracker = core.tracker.forgetting(before.tracker, forgotten)
        before = before._replace(scaler=scaled.state, tracker=tracker)

    sent = xp.where(missing, 0, counts)
    frame = Frame(
        counts=core.tracker.of_counts(sent),
        observed=observed,
        z=core.tracker.standardise(before.tracker, sent),
        expected=core.tracker.of_counts(core.tracker.parts(before.tracker).mean),
        mapped=core.tracker.to_model(before.tracker, sent),
    )
    frames_so_far = core.watchdog.parts(before.watchdog).frames
    verdict = core.guards.step(before.guards, frame, frames_so_far)
    activity = sent if scaled is None else _with_features(sent, scaled.activity)
    monitor = core.monitor.step(before.monitor, activity, ~verdict.genuine)
    tracked = core.tracker.step(before.tracker, sent, frame.z, verdict.counted, verdict.is_change)

    dead = core.monitor.dead(monitor)
    has_faded = core.tracker.rate_ratios(before.tracker) < FADED_RATIO
    usable = verdict.trusted & ~(dead | has_faded)
    raised = {
        "burst": verdict.is_burst,
        "bad_channels": _any(
            (unruly_channels(core, before.scaler, verdict.wild) | dead) & was_sent, like=counts
        ),
        "drift": has_drifted(core, before.scaler, monitor),
    }
    after = before._replace(
        monitor=monitor,
        watchdog=core.watchdog.step(before.watchdog, _any(usable, like=counts), raised),
        tracker=tracked.state,
        guards=verdict.state,
        uncertainty=_uncertainty_step(core, before, ~usable),
        recentring=_recentring_step(core, before, tracked),
    )
    cut = xp.minimum(frame.mapped, core.guards.ceiling)
    return Screened(xp.where(usable, cut, xp.nan), after)


def unruly_channels(core: "Core", scaler_state: Array, wild: Array) -> Array:
    """Return (B, N) flags for the guards' `wild` channels, and for features beyond their limits."""
    if core.scaler is None:
        return wild
    astray = core.scaler.astray(scaler_state)
    return wild | _with_features(namespace(wild).zeros_like(wild), astray)


def has_drifted(core: "Core", scaler_state: Array, monitor_state: Array) -> Array:
    """Return (B, 1) flags for the streams whose rates or features have moved."""
    drifts = core.monitor.drifts(monitor_state)
    return drifts if core.scaler is None else drifts | core.scaler.drifts(scaler_state)


def _with_features(frames: Array, features: Array) -> Array:
    """Return (B, N + M) frames with these (B, M) columns in place of their last."""
    return join([frames[:, : -features.shape[1]], features])


def _uncertainty_step(core: "Core", before: "Parts[Array]", missing: Array) -> Array:
    """Tell the uncertainty which channels the model lacks in this frame, if the model has one."""
    if core.uncertainty is None:
        return before.uncertainty
    return core.uncertainty.step(before.uncertainty, missing)


def _recentring_step(core: "Core", before: "Parts[Array]", tracked: Tracked) -> Array:
    """Give the last frame's targets to the re-centring, if the model has one."""
    if core.recentring is None:
        return before.recentring
    targets = core.decoder.targets(before.traces)
    return core.recentring.step(before.recentring, targets, tracked.weight, tracked.gate)


def _any(flags: Array, like: Array) -> Array:
    """Return (B, 1) flags that say whether any of each row's flags is true."""
    return row_sums(flags, like) > 0

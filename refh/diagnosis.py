"""A stream's health in words: which channels have gone wrong, and what to do about it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from refh.arrays import Floats
from refh.core import Core
from refh.health import Health
from refh.screening import has_drifted, unruly_channels

_TOO_EARLY = "Health is not judged yet, because the stream has had too little input."
_NO_INPUT = "Health is not judged, because no usable counts are arriving. Check the headstage."

_TRACKED_ADVICE = {
    "drift": "The rates have moved, and tracking corrects for that. To decode better still, "
    "calibrate on a minute of labelled movement.",
    "silent": "The silent channels are already treated as missing. Check their electrodes.",
    "weak": "Go on sending the weak channels, which tracking rescales or leaves out.",
    "noisy": "Go on sending the noisy channels, which tracking rescales or leaves out. Check "
    "their electrodes.",
}

_UNTRACKED_ADVICE = {
    "drift": "The rates have moved, and this stream does not track them. Turn tracking on if the "
    "model has it, or else calibrate, with a minute of labelled movement if you can.",
    "silent": "Exclude the silent channels, and check their electrodes.",
    "weak": "Calibrate the model, so that it rescales the weak channels.",
    "noisy": "Check the noisy channels' electrodes. Exclude one that is faulty, or else "
    "calibrate the model.",
}


def diagnose(
    core: Core, state: Floats, channel_ids: Sequence[str], excluded: Sequence[str] = ()
) -> Health:
    """Judge the stream that has this (1, S) state. An excluded channel is not named."""

    def named(flags: Floats) -> tuple[str, ...]:
        """Return the ids of the channels that have these (1, N) flags."""
        return tuple(name for name in compress(channel_ids, flags[0]) if name not in excluded)

    parts = core.parts(state)
    noisy = core.monitor.noisy(parts.monitor)
    if core.guards is not None:
        noisy = noisy | unruly_channels(core, parts.scaler, core.guards.wild(parts.guards))
    health = Health(
        drift=bool(has_drifted(core, parts.scaler, parts.monitor).item()),
        silent=named(core.monitor.dead(parts.monitor)),
        noisy=named(noisy),
        weak=named(core.monitor.weak(parts.monitor)),
    )

    is_tracked = core.tracker is not None and core.tracker.follows
    advice_by_finding = _TRACKED_ADVICE if is_tracked else _UNTRACKED_ADVICE
    advice = tuple(text for name, text in advice_by_finding.items() if getattr(health, name))
    if core.watchdog.is_at_rest(parts.watchdog).item():
        return replace(health, judged=False, advice=(_NO_INPUT, *advice))
    if core.watchdog.parts(parts.watchdog).frames.item() < core.watchdog.judge_frames:
        return replace(health, judged=False, advice=(_TOO_EARLY, *advice))
    return replace(health, advice=advice)

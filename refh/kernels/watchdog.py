"""The kernels of `refh.watchdog`."""

from typing import NamedTuple

from refh.arrays import Floats
from refh.kernels.compiling import kernel
from refh.kernels.functions import clip
from refh.kernels.weights import Count
from refh.watchdog import ALERTS, WatchdogState

_IDLE = WatchdogState._fields.index("idle")
FRAMES = WatchdogState._fields.index("frames")
_ALERTS = WatchdogState._fields.index("alerts")

_NO_INPUT = 2 ** ALERTS.index("no_input")
BURST = 2 ** ALERTS.index("burst")
BAD_CHANNELS = 2 ** ALERTS.index("bad_channels")
DRIFT = 2 ** ALERTS.index("drift")


class WatchdogWeights(NamedTuple):
    """The fields of a `Watchdog`."""

    alert_frames: Count
    coast_frames: Count
    fade_frames: Count


@kernel
def step(weights: WatchdogWeights, state: Floats, has_input: bool, raised: int) -> None:
    """Do what `Watchdog.step` does. `raised` is the sum of the other stages' alerts."""
    state[_IDLE] = 0 if has_input else state[_IDLE] + 1
    state[FRAMES] += has_input
    state[_ALERTS] = raised + _NO_INPUT * (state[_IDLE] >= weights.alert_frames)


@kernel
def liveness(weights: WatchdogWeights, state: Floats) -> float:
    """Do what `Watchdog.liveness` does. It is zero just when the stream is at rest."""
    return 1 - clip((state[_IDLE] - weights.coast_frames) / weights.fade_frames, 0.0, 1.0)

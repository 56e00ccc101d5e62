"""The kernel of `refh.guards`."""

from typing import NamedTuple

from refh.arrays import Flags, Floats
from refh.guards import FAR_OVER, PATIENCE_SHARE, WILD_SHARE, WILD_WEIGHT
from refh.kernels.compiling import kernel
from refh.kernels.functions import clip
from refh.kernels.weights import Number, Vector


class GuardsWeights(NamedTuple):
    """The fields of a `Guards`."""

    ceiling: Vector
    burst_level: Number
    least_patience: Number
    most_patience: Number
    blank_spikes: Number


class Channels(NamedTuple):
    """Room for what screening finds out about each channel of one frame. Each is (N,).

    The names are those of `refh.guards.Frame`, `refh.guards.Verdict` and `refh.screening.screen`.
    """

    sent: Floats
    z: Floats
    mapped: Floats
    activity: Floats
    was_sent: Flags
    observed: Flags
    genuine: Flags
    counted: Flags
    usable: Flags
    unruly: Flags
    dead: Flags


@kernel
def step(
    weights: GuardsWeights,
    state: Floats,
    channels: Channels,
    means: Floats,
    counts: int,
    frames_so_far: float,
) -> tuple[bool, bool]:
    """Do what `Guards.step` does. The first `counts` channels are counts, with these running means.

    It sets `genuine` and `counted`, with the trusted channels as `usable` and the wild ones as
    `unruly`. It returns `is_burst` and `is_change`.
    """
    size = len(weights.ceiling)
    burst_frames = size
    missed_spikes = size + 1

    voters = 0
    high = 0
    for n in range(size):
        voters += channels.observed[n]
        high += channels.observed[n] & (channels.z[n] > weights.burst_level)
    is_high = 2 * high > max(voters, size / 2)
    state[burst_frames] = state[burst_frames] + 1 if is_high else 0
    patience = clip(PATIENCE_SHARE * frames_so_far, weights.least_patience, weights.most_patience)
    is_burst = is_high and state[burst_frames] <= patience

    firing = 0
    for n in range(counts):
        firing += channels.sent[n] != 0
    if firing:
        state[missed_spikes] = 0
    else:
        for n in range(counts):
            state[missed_spikes] += means[n] * channels.observed[n]
    blank = counts if state[missed_spikes] > weights.blank_spikes else 0

    for n in range(size):
        genuine = channels.observed[n] & (not is_burst) & (n >= blank)
        is_over = genuine & (channels.mapped[n] > weights.ceiling[n])
        state[n] = state[n] * (1 - WILD_WEIGHT) + WILD_WEIGHT * is_over
        is_wild = state[n] > WILD_SHARE
        is_near = channels.mapped[n] <= FAR_OVER * weights.ceiling[n]
        channels.genuine[n] = genuine
        channels.counted[n] = genuine & (is_high | (not is_over))
        channels.usable[n] = genuine & (not is_wild) & is_near
        channels.unruly[n] = is_wild
    return is_burst, is_high and not is_burst

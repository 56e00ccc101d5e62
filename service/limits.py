"""The most that one request, or all of them together, may ask for."""

BODY_BYTES = 64 * 2**20
FRAMES = 10_000
"""In one request, and in one gap."""

STEPS = 10_000
SAMPLES = 1_000
ROLLOUT_FRAMES = 100_000
"""Steps times samples."""

REPLY_VALUES = 25_000_000
"""Numbers in one reply."""

ID_LENGTH = 128
STREAMS = 100_000
IDLE_S = 86_400.0
PAGE = 1_000
WAITING_PER_STREAM = 256
WAITING_ROLLOUTS = 16
IN_FLIGHT = 16_384
IN_FLIGHT_BYTES = 4 * BODY_BYTES
"""Of the bodies that are being read."""

BODY_S = 60.0
"""For a body to arrive, so that a stalled sender does not keep its share of those bytes."""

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
PAGE = 1_000
WAITING_PER_STREAM = 256
WAITING_ROLLOUTS = 16

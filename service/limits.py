"""The most that one request, or all of them together, may ask for."""

from service.problems import Problem

BODY_BYTES = 64 * 2**20
FRAMES = 10_000
"""In one request, and in one gap."""

ROWS = 8192
"""Streams in one request, and in one batch on a GPU."""

SEQ = 2**53
STEPS = 10_000
SAMPLES = 1_000
ROLLOUT_FRAMES = 100_000
"""Steps times samples."""

REPLY_VALUES = 25_000_000
"""Numbers in one reply."""

ID_LENGTH = 128
ID_RULE = f"1 to {ID_LENGTH} printable characters, without a slash"
STREAMS = 100_000
IDLE_S = 86_400.0
PAGE = 1_000
WAITING_PER_STREAM = 256
WAITING_JOBS = 64
IN_FLIGHT = 16_384
IN_FLIGHT_BYTES = 4 * BODY_BYTES
"""Of the bodies that are being read, and again of those that wait for a worker."""

BODY_S = 60.0
"""For a body to arrive, so that a stalled sender does not keep its share of those bytes."""

INLINE_BYTES, INLINE_FRAMES = 2**16, 128
"""A message or a forecast beyond either goes to a worker process."""


def too_many(streams: int, frames: int) -> Problem:
    what, number, most = ("streams", streams, ROWS) if streams > 1 else ("frames", frames, FRAMES)
    detail = f"got {number} {what}, and the limit is {most}; send them in parts"
    return Problem(413, "too_large", detail)

"""The most that one request, or all of them together, may ask for."""

from service.problems import Problem

BODY_BYTES = 64 * 2**20
"""The size of one HTTP body, or of one message on a socket."""

FRAMES = 10_000
"""The frames in one request, and in one gap."""

ROWS = 8192
"""The streams in one request, and in one batch on a GPU."""

SEQ = 2**53
"""Every `seq` is below this, so that JSON's numbers hold it exactly."""

STEPS = 10_000
"""The steps of one forecast or sample."""

SAMPLES = 1_000
"""The trajectories that one request may sample."""

ROLLOUT_FRAMES = 100_000
"""Steps times samples."""

REPLY_VALUES = 25_000_000
"""The numbers in one reply."""

ID_LENGTH = 128
ID_RULE = f"1 to {ID_LENGTH} printable characters, without a slash"

STREAMS = 100_000
"""The default of `--max-streams`."""

IDLE_S = 86_400.0
"""The default of `--idle-s`."""

RECORDING_MB = 2_000.0
"""The default of `--recording-quota-mb`."""

RECORDINGS = 10_000
"""The recordings in a store."""

DOWNLOADS = 4
"""The recordings that one process converts or sends at once."""

PAGE = 1_000
"""The streams or the recordings in one page of a list."""

WAITING_PER_STREAM = 256
"""The requests that hold or wait for one stream's lock."""

WAITING_JOBS = 64
"""The jobs that run in, or wait for, one pool of workers."""

JOB_S = 3600.0
"""The time for one job in a worker."""

WORKER_SILENCE_S = 10.0
"""A worker that gives no sign of life for this long is replaced."""

LONG_GAPS = 4
"""The gaps of over `INLINE_FRAMES` that are filled at once. The others wait."""

LONG_READS = 2
"""The lists, checkpoints, polls of the dashboard and changes of model in work at once."""

IN_FLIGHT = 16_384
"""The requests and open sockets of the entire service, if it may open as many files."""

MESSAGES_BYTES = 128 * 2**20
"""What all long messages and their replies may take, from their first byte to their last."""

FRAMES_IN_WORK = 10_240
WAITING_FOR_ROOM = 256
"""The frames of long requests in work outside the workers, and the requests that wait."""

BUFFERS_BYTES = 64 * 2**20
"""What all connections may hold of input that is not yet parsed, and of output that is not read."""

HEAD_BYTES = 2**16
HEADERS = 200
"""The size of a request's line and headers, and the number of those."""

FIRST_REQUEST_S = 30.0
"""The time for a new connection to send the head of a request."""

KEEP_ALIVE_S = 600.0
"""A rig pauses between trials, and its first frame afterwards should not pay for a connection."""

BODY_S = 60.0
"""The time for a body or a message to arrive, and for a client to take a piece of its reply."""

SETTINGS_BYTES = 2**20
SETTINGS_VALUES = 20_000
"""A body without frames may have this many bytes and values more than a served model needs."""

SPARE_VALUES = 500_000
"""A long JSON body may have this many values more than `FRAMES` frames with their labels."""

NAME_LENGTH = 1024
"""The characters of a name or an id in a request that are even looked at."""

SHORT_BYTES = 2**15
SHORT_FRAMES = 16
"""A message within both of these is never refused for lack of memory, and never waits for it."""

UNFRAGMENTED_BYTES = 2**20
"""A longer reply on a socket is sent as one message in several fragments."""

INLINE_BYTES = 2**18
INLINE_FRAMES = 1024
"""A message or a forecast beyond either of these goes to a worker process.

Starting a worker takes a second, so it is worth it only for work that takes about as long.
"""


def too_many(what: str, number: int, limit: int) -> Problem:
    """Return the refusal of a request that has too many streams or frames."""
    detail = f"got {number} {what}, and the limit is {limit}; send them in parts"
    return Problem(413, "too_large", detail)

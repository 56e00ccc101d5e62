"""The rows of a JSON request for many streams as arrays, which is how a cohort takes them."""

import re
from collections.abc import Sequence

import numpy as np
import orjson

from refh.arrays import Floats, stack_rows
from refh.errors import FrameError
from refh.families import Family
from refh.pausing import Pausable
from service.protocol.binary_versions import NO_SEQ
from service.protocol.json_form import Row
from service.protocol.observation import BulkFrames, LongMessage, Observation

_INCARNATION = re.compile("[0-9a-f]{16}")

_VALUES_AT_ONCE = 2**13
"""Other requests are served each time that about this many counts have been checked."""


class _RowCounts:
    """The counts of the rows, as `BulkCounts`."""

    def __init__(self, requests: Sequence[Observation]) -> None:
        self._requests = requests

    def all_checked(self, family: Family, channel_ids: Sequence[str]) -> Pausable[Floats | None]:
        rows_at_once = max(_VALUES_AT_ONCE // len(channel_ids), 1)
        frames: list[bytes] = []
        for request in self._requests:
            if frames and len(frames) % rows_at_once == 0:
                yield
            assert not isinstance(request.counts, LongMessage)
            try:
                frames.append(request.counts.checked(request.index, family, channel_ids))
            except FrameError:
                return None
        return stack_rows(frames)


def arrays_in(rows: Sequence[Row]) -> BulkFrames | None:
    """Return the rows as arrays, or None unless each is a plain frame for the same model."""
    requests = [row.parsed for row in rows if isinstance(row.parsed, Observation)]
    if not rows or len(requests) < len(rows) or any(row.stream is None for row in rows):
        return None
    model = requests[0].model
    if not all(request.model == model and _is_plain(request) for request in requests):
        return None
    streams = [request.stream for request in requests]
    seqs = [NO_SEQ if request.seq is None else request.seq for request in requests]
    incarnations = [request.incarnation or "" for request in requests]
    return BulkFrames(
        key=orjson.dumps([model, streams]),
        streams=streams,
        counts=_RowCounts(requests),
        fields=requests[0].fields,
        seqs=np.array(seqs, np.int64),
        incarnations=np.array(incarnations, "S16"),
        model=model,
    )


def _is_plain(request: Observation) -> bool:
    """Say whether a row brings only a frame, and no incarnation or one that can be real."""
    if request.new_trial or request.behavior is not None or request.time_s is not None:
        return False
    given = request.incarnation
    return given is None or _INCARNATION.fullmatch(given) is not None

"""What any request does to a stream: the next frames, a repeat, a gap, or a conflict.

It is a pure generator that pauses between frames, so it runs in slices here or whole in a worker.
"""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from refh.core import Reading
from refh.model import Model, advance, scan
from refh.slices import Sliced
from service import limits
from service.intake import checked_frames, for_sender
from service.observation import Observation, Observed, Outputs
from service.problems import Problem
from service.record import LastRequest, Record, as_bytes, as_rows


def transition(
    model: Model, record: Record, request: Observation, repeat_only: bool
) -> Sliced[Observed | None]:
    """A repeat gives back the same record. Anything else gives None if `repeat_only`."""
    core, fields = model.core, request.fields
    frames = checked_frames(request, record, model)
    final, several = as_bytes(frames[-1]), len(frames) > 1
    digest = hashlib.blake2b(as_bytes(frames), digest_size=16).digest() if several else b""

    last = record.last
    if last and (request.seq, final, digest) == (last.seq, last.frame, last.digest):
        if several:
            _, outputs = yield from scan(model, as_rows(last.start), frames, fields)
        else:  # Not stepped again, because the first time may have been in a batch.
            outputs = last_outputs(model, record, fields)
        return Observed(model, [request], [record], for_sender(outputs, record, model))
    if repeat_only:
        return None

    missed = _missed_before(request, record.next_seq)
    start = record.row()
    if missed:
        unseen = np.broadcast_to(np.float32(np.nan), (missed, frames.shape[1]))
        start, _ = yield from scan(model, start, unseen, ())
    before, early = (yield from scan(model, start, frames[:-1], fields)) if several else (start, {})
    state, outputs = advance(model, before, frames[-1:], fields)
    outputs |= {k: np.concatenate([v, outputs[k]]) for k, v in early.items() if v is not None}
    seq, expected = record.next_seq + missed, as_bytes(core.parts(before).prediction)
    record = replace(
        record,
        next_seq=seq + len(frames),
        state=as_bytes(state),
        lost=record.lost + missed + int(np.isnan(frames).all(1).sum()),
        last=LastRequest(seq, missed, final, expected, b"", digest, as_bytes(start) * several),
    )
    return Observed(model, [request], [record], for_sender(outputs, record, model))


def last_outputs(model: Model, record: Record, fields: Collection[str]) -> Outputs:
    """Those of a stream's last frame, to the last bit."""
    assert record.last
    core, last = model.core, record.last
    if last.reading:
        targets, filtered = np.split(as_rows(last.reading), [len(core.outputs.mean)], axis=1)
        reading = Reading(record.row(), targets, filtered if filtered.size else None)
    else:
        reading = model.stepper.read(record.row(), fields)
    return core.report(as_rows(last.expected), as_rows(last.frame), reading, fields)


def _missed_before(request: Observation, next_seq: int) -> int:
    """How many frames were lost before a request that is not a repeat."""
    missed = 0 if request.seq is None else request.seq - next_seq
    if missed < 0:
        reason = "those frames were already applied"
    elif missed and request.refuse_gap:
        reason = "on_gap is refuse"
    elif missed > limits.FRAMES:
        reason = f"a gap is limited to {limits.FRAMES} frames"
    else:
        return missed
    detail = f"got seq {request.seq}, expected {next_seq}, and {reason}; go on from {next_seq}"
    raise Problem(409, "seq_conflict", detail, expected_seq=next_seq)

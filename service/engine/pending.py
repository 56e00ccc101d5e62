"""Adding to a saved record the frames that its stream has had in a shared journal since."""

from dataclasses import replace

import numpy as np

from refh.arrays import as_bytes, as_rows
from refh.channels import in_model_order
from refh.live.journal import read_frames
from refh.live.stepping import without_excluded
from refh.model import Model
from refh.pausing import Pausable
from service.stores.record import LastRequest, Pending, Record

_ENTRIES_AT_ONCE = 64


def after_pending(
    saved: Record, pending: Pending, state: bytes, frame: bytes, expected: bytes, products: bytes
) -> Record:
    """Return a stream's present record, given its state and the parts of its last request."""
    next_seq = saved.next_seq + pending.frames
    record = Record(
        incarnation=saved.incarnation,
        next_seq=next_seq,
        model=saved.model,
        model_hash=saved.model_hash,
        state=state,
        written=pending.written,
        channel_ids=saved.channel_ids,
        lost=saved.lost,
        last=LastRequest(next_seq - 1, missed=0, frame=frame, expected=expected, products=products),
        settings=saved.settings,
    )
    record.pending = pending
    return record


def replayed(saved: Record, entries: list[bytes], model: Model) -> Pausable[Record]:
    """Filter a stream's pending frames again, from the journal's entries after its saved record.

    The CPU gives a frame the same bits in any batch, so this is the state that the stream had.
    """
    assert saved.pending is not None
    rows = []
    for raw in entries[: saved.pending.frames]:
        rows.append(read_frames(raw).counts)
        if len(rows) % _ENTRIES_AT_ONCE == 0:
            yield
    frames = in_model_order(np.concatenate(rows), saved.channel_ids, model.info.channel_ids)
    options = saved.settings.options
    backend = model.backend_for(options.track)
    result = yield from backend.scan(saved.state, without_excluded(frames, options, model), ())
    expected = as_rows(result.previous[0])[:, model.core.places.prediction]
    last_frame = as_bytes(frames[-1])
    return after_pending(
        saved, saved.pending, result.states[0], last_frame, as_bytes(expected), b""
    )


def outlined(saved: Record) -> Record:
    """Return a record with the present `next_seq` and time, for a list.

    A member's state stays as it was saved. So it `is_behind`, and no store takes a change from it.
    """
    pending = saved.pending
    if pending is None:
        return saved
    record = replace(saved, next_seq=saved.next_seq + pending.frames, written=pending.written)
    record.pending = pending._replace(saved_version=record.version)
    return record

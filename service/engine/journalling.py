"""Adding entries to a change: for its stream's journal, and for the stream's recording."""

from collections.abc import Sequence
from dataclasses import replace

from refh.live.changing import layout_of
from refh.live.journal import Frames, Setup, read_frames, recent_frames
from refh.model import Model
from refh.pausing import collect
from service.stores import Change, Store
from service.stores.record import Record

_ENTRY_FRAMES = 32
"""A longer request makes several entries, so that any page of entries is quick to read."""

_DROP_EVERY = 64
"""A journal's old entries are dropped once in this many frames, so most frames only add one."""

_ENTRIES_AT_ONCE = 100


def add_frames(change: Change, entries: Sequence[Frames], model: Model) -> None:
    """Add a request's frames to a change whose new record is not yet shared."""
    kept_frames = recent_frames(model.info.bin_s)
    first_wanted = change.new.next_seq - kept_frames if change.new.recording is None else 0
    written = []
    for entry in entries:
        for piece in entry.in_pieces(_ENTRY_FRAMES):
            if piece.next_seq > first_wanted:
                written.append((piece.next_seq, piece.to_bytes()))
    add_entries(change, written, change.new.next_seq - entries[0].seq, kept_frames)


def add_entries(
    change: Change, entries: list[tuple[int, bytes]], frames: int, kept_frames: int
) -> None:
    """Add written entries, each after the `seq` that follows it, to such a change.

    The request has that many `frames`, and the stream's journal keeps its last `kept_frames`.
    """
    new = change.new
    first_kept = new.next_seq - kept_frames
    change.journal = entries
    if frames > kept_frames:
        change.journal = [(next_seq, raw) for next_seq, raw in entries if next_seq > first_kept]
    if new.next_seq % _DROP_EVERY < frames and first_kept > 0:
        change.drop_before = first_kept
    if new.recording is not None:
        change.recorded = [raw for _, raw in entries]
        size = sum(map(len, change.recorded))
        new.recording = new.recording.extended(len(entries), size, frames)


def with_setup(change: Change, cause: str, model: Model) -> Change:
    """Return the change with the new model, options and state noted in a running recording."""
    new = change.new
    if new.recording is None:
        return change
    setup = Setup(
        cause=cause,
        seq=new.next_seq,
        received=new.written,
        model=new.model,
        model_hash=new.model_hash,
        options=new.settings.options,
        layout=layout_of(model, new.channel_ids or model.info.channel_ids),
        state=new.stream_state,
    )
    raw = setup.to_bytes()
    new = replace(new, recording=new.recording.extended(1, len(raw), frames=0))
    return Change(change.stream, change.old, new, recorded=[raw])


async def read_recent(
    store: Store, stream: str, record: Record, model: Model, seq: int = 0
) -> list[Frames]:
    """Return a stream's frames from `seq` up to its record's, as far as its journal keeps them."""
    first = max(seq, record.next_seq - recent_frames(model.info.bin_s))
    entries = await collect(map(read_frames, await store.journal(stream, first)), _ENTRIES_AT_ONCE)
    stop = record.next_seq
    return [entry.since(first).before(stop) for entry in entries if max(entry.seq, first) < stop]

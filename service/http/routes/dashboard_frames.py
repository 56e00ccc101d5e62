"""The frames that the dashboard draws, from a stream's journal.

A journal has each frame's counts, label, decoded values and alerts. The rates, the hidden means,
the surprise and `decoded_sd` are computed here, by running those frames through the model again.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from refh.backends import initial_state, restarted
from refh.channels import in_model_order
from refh.fields import FieldValues
from refh.live.journal import Frames, recent_frames
from refh.live.options import Track
from refh.live.stepping import without_excluded
from refh.model import Model
from refh.pausing import Pausable, run_yielding
from refh.watchdog import alert_names
from service.engine.journalling import read_recent
from service.protocol import json_text
from service.stores import Store
from service.stores.record import Record

_RECOMPUTED = ("filtered", "prediction", "hidden", "surprise", "decoded_sd")

_LEAST_WINDOW_FRAMES = 30

_REMEMBERED_STREAMS = 16
_REMEMBERED_STATES = 16
"""The states at the last polls are kept for that many streams, and this many for each."""


def window_frames(model: Model) -> int:
    """Return how many frames the page shows. The journal's earlier half warms the filter."""
    return max(recent_frames(model.info.bin_s) // 2, _LEAST_WINDOW_FRAMES)


@dataclass(frozen=True)
class _Start:
    """A filter's state before the frame `seq`, and the `track` option with which to go on."""

    seq: int
    state: bytes
    track: Track | None


class FrameReader:
    """Reads streams' last frames, and remembers the states that it has seen on the way.

    From such a state, the next frames give the sender's numbers again. Without one, the filter
    starts afresh some seconds earlier, and gives nearly those numbers.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[tuple[str, str], deque[_Start]] = {}  # The last one used comes last.

    async def read(
        self, stream: str, record: Record, model: Model, seq: int
    ) -> list[orjson.Fragment]:
        """Return the JSON of each frame from `seq` on that the record's model decoded."""
        first = max(seq, record.next_seq - window_frames(model))
        start = self._remember(record, first)
        if first >= record.next_seq:
            return []

        entries = await read_recent(self._store, stream, record, model, start.seq if start else 0)
        now = await self._store.get(stream)
        if not entries or now is None or now.incarnation != record.incarnation:
            return []  # If the stream has started again meanwhile, these are not the record's.
        for entry in entries:
            if entry.model_hash != model.hash:
                first = max(first, entry.next_seq)
        if start is None or start.seq != entries[0].seq:
            start = _warm_start(record, model, entries[0].seq)
        return await run_yielding(_recompute(entries, start, record, model, first))

    def _remember(self, record: Record, seq: int) -> _Start | None:
        """Keep a record's state, and return the latest kept one that is not after `seq`."""
        key = (record.incarnation, record.model_hash)
        states = self._seen.pop(key, None) or deque(maxlen=_REMEMBERED_STATES)
        self._seen[key] = states
        if len(self._seen) > _REMEMBERED_STREAMS:
            del self._seen[next(iter(self._seen))]

        track = record.settings.options.track
        present = _Start(record.next_seq, record.state, track)
        if present not in states:
            states.append(present)
        usable = [start for start in reversed(states) if start.seq <= seq and start.track == track]
        return max(usable, key=lambda start: start.seq, default=None)


def _warm_start(record: Record, model: Model, seq: int) -> _Start:
    """Return a state from which to filter the journal, which begins at `seq`."""
    track = record.settings.options.track
    if seq == 0 and track != "hold":
        return _Start(seq, initial_state(model.core), track)
    # A filter forgets within seconds, and tracking does not. So the present correction is held.
    return _Start(seq, restarted(model.core, record.state), "hold")


def _recompute(
    entries: Sequence[Frames], start: _Start, record: Record, model: Model, first: int
) -> Pausable[list[orjson.Fragment]]:
    """Filter the entries, pausing after each frame, and write those from `first` on."""
    backend = model.backend_for(start.track)
    state = start.state
    written = []
    # The entries of one request were received at the same moment.
    request_ends = {entry.received: entry.next_seq for entry in entries}
    for entry in entries:
        if entry.new_trial:
            state = restarted(backend.core, state)
        counts = in_model_order(entry.counts, record.channel_ids, model.info.channel_ids)
        for t in range(len(counts)):
            is_wanted = entry.seq + t >= first
            frame = without_excluded(counts[t : t + 1], record.settings.options, model)
            result = backend.step([state], frame, _RECOMPUTED if is_wanted else ())
            state = result.states[0]
            if is_wanted:
                body = _journalled(entry, t, request_ends[entry.received], model)
                body |= _recomputed(result.outputs)
                body["counts"] = counts[t]
                written.append(orjson.Fragment(json_text.dumps(body)))
            yield
    return written


def _journalled(entry: Frames, t: int, request_end: int, model: Model) -> dict[str, Any]:
    """Return what an entry says about its frame `t`. A request's frames are a bin apart."""
    later_frames = request_end - 1 - (entry.seq + t)
    return {
        "seq": entry.seq + t,
        "received": entry.received - later_frames * model.info.bin_s,
        "time_s": None if entry.time_s is None else entry.time_s[t],
        "decoded": entry.decoded[t],
        "behavior": None if entry.behavior is None else entry.behavior[t],
        "alerts": alert_names(entry.alerts[t]),
    }


def _recomputed(outputs: FieldValues) -> dict[str, Any]:
    """Return the outputs of one step that the page draws. It has one plot of rates."""
    rates = "prediction" if outputs["filtered"] is None else "filtered"
    drawn = (rates, "hidden", "surprise", "decoded_sd")
    return {name: outputs[name][0] for name in drawn if outputs[name] is not None}

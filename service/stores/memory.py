"""Streams that last as long as the process."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice

from refh.live.journal import Entries, joined_entries
from refh.live.recordings import RecordingInfo
from service.stores.base import Change, SharedStep, Usage
from service.stores.record import Pending, Record


@dataclass
class _Shared:
    """A shared journal: the places of its present members, and the entries of each frame."""

    places: dict[str, int]
    written: float = 0.0
    steps: list[Entries] = field(default_factory=list)
    is_open: bool = True


class MemoryStore:
    """A `SharingStore` in dictionaries."""

    name = "memory"

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._live_ids: list[str] = []  # In order.
        self._expired_ids: dict[str, None] = {}  # In order of expiry.
        self._models: dict[str, bytes] = {}
        self._model_uses: dict[str, int] = {}
        self._use_numbers = count()
        self._journals: dict[str, list[tuple[int, bytes]]] = {}
        self._recordings: dict[str, RecordingInfo] = {}
        self._recorded: dict[str, list[bytes]] = {}
        self._shared: dict[str, _Shared] = {}
        self._shared_id_of: dict[str, str] = {}

    async def get(self, stream: str) -> Record | None:
        return self._saved(stream) if stream in self._records else None

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        written = []
        joined: dict[str, list[tuple[list[int], Entries]]] = {}
        for change in changes:
            stored = self._records.get(change.stream)
            if change.stream in self._shared_id_of:
                matches = self._leave(change, joined)
            else:
                matches = stored is change.old or _same_version(stored, change.old)
            written.append(matches)
            if matches:
                self._records[change.stream] = change.new
                self._add_entries(change)
                stays_live = stored is not None and stored.state and change.new.state
                if not stays_live:
                    self._update_ids(change.stream, stored, change.new)
        return written

    async def append_shared(self, steps: Sequence[SharedStep], written: float) -> bool:
        if not all(map(self._can_take, steps)):
            return False
        for step in steps:
            if step.position == 0:
                places = {stream: place for place, (stream, _) in enumerate(step.members)}
                self._shared[step.journal] = _Shared(places)
                self._shared_id_of |= dict.fromkeys(places, step.journal)
            self._shared[step.journal].steps.append(step.entries)
            self._shared[step.journal].written = written
        return True

    async def delete(self, stream: str) -> bool:
        self._end_membership(stream)
        stored = self._records.pop(stream, None)
        self._journals.pop(stream, None)
        self._update_ids(stream, stored, None)
        return stored is not None

    async def forget_expired(self, keep: int, limit: int) -> int:
        surplus = max(len(self._expired_ids) - keep, 0)
        oldest = list(islice(self._expired_ids, min(surplus, limit)))
        for stream in oldest:
            del self._expired_ids[stream]
            del self._records[stream]
        return len(oldest)

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        first = bisect.bisect_right(self._live_ids, after)
        return [(stream, self._saved(stream)) for stream in self._live_ids[first : first + limit]]

    async def count(self) -> int:
        return len(self._live_ids)

    async def journal(self, stream: str, seq: int) -> list[bytes]:
        entries = [entry for next_seq, entry in self._journals.get(stream, ()) if next_seq > seq]
        if stream in self._shared_id_of:
            shared = self._shared[self._shared_id_of[stream]]
            first = max(seq - self._records[stream].next_seq, 0)
            entries += [step[shared.places[stream]].tobytes() for step in shared.steps[first:]]
        return entries

    async def recording(self, recording_id: str) -> RecordingInfo | None:
        return self._recordings.get(recording_id)

    async def recordings(self, after: str, limit: int) -> list[RecordingInfo]:
        return sorted(info for info in self._recordings.values() if info.id > after)[:limit]

    async def recorded(self, recording: RecordingInfo, start: int, stop: int) -> list[bytes]:
        return self._recorded.get(recording.id, [])[start:stop]

    async def delete_recording(self, recording: RecordingInfo) -> None:
        self._recordings.pop(recording.id, None)
        self._recorded.pop(recording.id, None)

    async def usage(self) -> Usage:
        return Usage(len(self._recordings), sum(info.bytes for info in self._recordings.values()))

    async def use_model(self, model_hash: str) -> bool:
        if model_hash not in self._models:
            return False
        self._model_uses[model_hash] = next(self._use_numbers)
        return True

    async def get_model(self, model_hash: str) -> bytes | None:
        return self._models.get(model_hash)

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        self._models[model_hash] = checkpoint
        await self.use_model(model_hash)

    async def model_uses(self) -> dict[str, int]:
        return dict(self._model_uses)

    async def delete_model(self, model_hash: str, last_use: int) -> bool:
        if self._model_uses.get(model_hash) != last_use:
            return False
        del self._model_uses[model_hash]
        del self._models[model_hash]
        return True

    async def probe(self) -> None:
        """Do nothing, because memory is always within reach."""

    async def close(self) -> None:
        self._records.clear()

    def _saved(self, stream: str) -> Record:
        """Return a stream's saved record, with a note of its pending frames if it has any."""
        record = self._records[stream]
        journal = self._shared_id_of.get(stream)
        if journal is not None:
            shared = self._shared[journal]
            record = replace(record)
            record.pending = Pending(journal, len(shared.steps), shared.written, record.version)
        return record

    def _can_take(self, step: SharedStep) -> bool:
        """Say whether a step is the next one of its shared journal."""
        if step.position == 0:
            return all(
                stream not in self._shared_id_of
                and _same_version(self._records.get(stream), record)
                for stream, record in step.members
            )
        shared = self._shared.get(step.journal)
        return shared is not None and shared.is_open and len(shared.steps) == step.position

    def _leave(self, change: Change, joined: dict[str, list[tuple[list[int], Entries]]]) -> bool:
        """Take a member out of its shared journal if its change has all its frames, and say so.

        `joined` keeps each journal's joined entries for its other members.
        """
        old = change.old
        if old is None or old.is_behind or old.pending != self._saved(change.stream).pending:
            return False
        journal = self._shared_id_of[change.stream]
        shared = self._shared[journal]
        if journal not in joined:
            joined[journal] = list(joined_entries(shared.steps))
        place = shared.places[change.stream]
        own = self._journals.setdefault(change.stream, [])
        own += [(seqs[place], entries[place].tobytes()) for seqs, entries in joined[journal]]
        self._end_membership(change.stream)
        return True

    def _end_membership(self, stream: str) -> None:
        """Close a stream's shared journal, if it has one, and remove that once it has no member."""
        journal = self._shared_id_of.pop(stream, None)
        if journal is not None:
            shared = self._shared[journal]
            shared.is_open = False
            del shared.places[stream]
            if not shared.places:
                del self._shared[journal]

    def _add_entries(self, change: Change) -> None:
        """Write the entries of a change whose record was written."""
        if change.ends_incarnation:
            self._journals.pop(change.stream, None)
        if change.journal or change.drop_before:
            journal = self._journals.setdefault(change.stream, [])
            if change.drop_before:
                journal[:] = [pair for pair in journal if pair[0] > change.drop_before]
            journal.extend(change.journal)
        recording = change.new.recording
        if recording is not None and change.recorded:
            self._recordings[recording.id] = recording
            self._recorded.setdefault(recording.id, []).extend(change.recorded)

    def _update_ids(self, stream: str, before: Record | None, after: Record | None) -> None:
        """Keep the ids of the live and of the expired streams in step with a stream's record."""
        was_live = before is not None and before.live
        is_live = after is not None and after.live
        self._expired_ids.pop(stream, None)
        if after is not None and not is_live:
            self._expired_ids[stream] = None
        if is_live and not was_live:
            bisect.insort(self._live_ids, stream)
        elif was_live and not is_live:
            del self._live_ids[bisect.bisect_left(self._live_ids, stream)]


def _same_version(first: Record | None, second: Record | None) -> bool:
    return first is not None and second is not None and first.version == second.version

"""A cohort: streams that keep sending their frames in one bulk request, and so advance as arrays.

Their states are one slab, their sequence is checked in one pass, and a step is durable once its
frames are in the store's shared journals. Their records are brought up to date now and then.
"""

import asyncio
import secrets
from collections.abc import Sequence

import numpy as np

from refh.arrays import Floats, split_rows
from refh.channels import in_model_order, outputs_in_sender_order
from refh.fields import FieldValues
from refh.live.journal import Frames, entry_for_each_row
from refh.live.stepping import only_wanted, with_decoded, without_excluded
from refh.model import Model
from refh.pausing import run_yielding
from refh.slabs import Slab
from service.engine.pending import after_pending
from service.protocol.observation import BulkFrames, BulkObserved
from service.stores.base import SharedStep, SharingStore
from service.stores.record import Pending, Record

JOURNAL_MEMBERS = 64
"""Each shared journal has up to this many members, so that reading one member's frames is quick."""

_JOURNAL_ID_BYTES = 8


def can_form(records: Sequence[Record]) -> bool:
    """Say whether streams are alike enough for a cohort, and need only their model's step."""
    first = records[0]
    common = (first.model, first.model_hash, first.channel_ids, first.settings)
    return not first.settings.recording_full and all(
        (record.model, record.model_hash, record.channel_ids, record.settings) == common
        and not record.learner
        and record.recording is None
        for record in records
    )


class Cohort:
    """The streams of one bulk request, from their saved records on.

    Attributes:
        key: That of their `BulkFrames`.
        streams: Their ids, in the request's order.
        row_of: The place of each in that order.
        model: The model that they run on.
        name: The name under which it was served.
        frames: How many frames each has had since its record was saved.
        written: When the last of those was written.
        size: About how many bytes the cohort holds.
        lock: A request holds it while it steps or saves the cohort.
    """

    def __init__(
        self,
        key: bytes,
        streams: Sequence[str],
        records: Sequence[Record],
        model: Model,
        slab: Slab,
    ) -> None:
        self.key = key
        self.streams = streams
        self.row_of = {stream: row for row, stream in enumerate(streams)}
        self.model = model
        self.name = records[0].model
        self.frames = 0
        self.written = min(record.written for record in records)
        self.size = self.size_of(records)
        self.lock = asyncio.Lock()
        self._saved = records
        self._slab = slab
        self._first_seqs = np.array([record.next_seq for record in records])
        self._incarnations = np.array([record.incarnation for record in records], dtype="S16")
        self._journals = [secrets.token_hex(_JOURNAL_ID_BYTES) for _ in self.parts()]
        self._last_frames: Floats | None = None
        self._sender_ids = records[0].channel_ids
        self._options = records[0].settings.options

    @staticmethod
    def size_of(records: Sequence[Record]) -> int:
        """Return about how many bytes a cohort holds: each state as saved, as it is, and next."""
        return 3 * len(records) * len(records[0].state)

    def parts(self) -> list[slice]:
        """Return the rows of each shared journal."""
        starts = range(0, len(self.streams), JOURNAL_MEMBERS)
        return [slice(start, start + JOURNAL_MEMBERS) for start in starts]

    async def next_counts(self, request: BulkFrames) -> Floats | None:
        """Return a request's checked counts if each row is simply its stream's next frame.

        Anything else, such as a gap, a repeat or a fault, is left to `service.engine.sequence`.
        """
        is_next = (request.seqs < 0) | (request.seqs == self._first_seqs + self.frames)
        is_current = (request.incarnations == b"") | (request.incarnations == self._incarnations)
        if request.model not in (None, self.name) or not (is_next & is_current).all():
            return None
        model = self.model
        sender_ids = self._sender_ids or model.info.channel_ids
        counts = await run_yielding(request.counts.all_checked(model.core.family, sender_ids))
        # A null frame is counted in its stream's record.
        if counts is None or np.isnan(counts[np.isnan(counts[:, 0])]).all(axis=1).any():
            return None
        return counts

    async def compute(self, counts: Floats, fields: tuple[str, ...]) -> FieldValues:
        """Step the streams by the counts that `next_counts` returned, but change nothing yet."""
        frames = in_model_order(counts, self._sender_ids, self.model.info.channel_ids)
        masked = without_excluded(frames, self._options, self.model)
        return await run_yielding(self._slab.step(masked, with_decoded(fields)))

    async def commit(
        self, store: SharingStore, counts: Floats, outputs: FieldValues, now: float
    ) -> bool:
        """Write the step that was computed last, and keep it if the store takes it."""
        rows = Frames(0, now, self.model.hash, counts, outputs["decoded"], outputs["alerts"])
        entries = entry_for_each_row(rows, self._first_seqs + self.frames)
        steps = []
        for journal, part in zip(self._journals, self.parts(), strict=True):
            members = (
                [] if self.frames else list(zip(self.streams[part], self._saved[part], strict=True))
            )
            steps.append(SharedStep(journal, self.frames, entries[part], members))
        if not await store.append_shared(steps, now):
            return False
        self._slab.keep()
        self._last_frames = counts
        self.frames += 1
        self.written = now
        return True

    def observed(self, outputs: FieldValues, fields: tuple[str, ...]) -> BulkObserved:
        """Return the result of the step that was just committed."""
        model_ids = self.model.info.channel_ids
        outputs = outputs_in_sender_order(only_wanted(outputs, fields), self._sender_ids, model_ids)
        seqs = self._first_seqs + self.frames - 1
        return BulkObserved(self.model, self.name, seqs, self._incarnations, outputs)

    def pending_of(self, row: int) -> Pending:
        """Return what the store says of a member's frames, unless it has left."""
        journal = self._journals[row // JOURNAL_MEMBERS]
        return Pending(journal, self.frames, self.written, self._saved[row].version)

    async def records(self, rows: slice) -> list[Record]:
        """Return the present records of some members. The cohort must have had a frame."""
        own = await run_yielding(self._slab.rows(rows))
        assert self._last_frames is not None
        frames = in_model_order(
            self._last_frames[rows], self._sender_ids, self.model.info.channel_ids
        )
        blocks = map(split_rows, (own.states, frames, own.expected, own.products))
        return [
            after_pending(self._saved[row], self.pending_of(row), *parts)
            for row, *parts in zip(range(len(self.streams))[rows], *blocks, strict=True)
        ]

"""The life of a stream: opening it, advancing it one request at a time, and ending it."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from refh.arrays import Floats
from refh.model import Model
from service import snapshots
from service.intake import Slices, checked_frames, sender_order
from service.ledger import Ledger, live, unknown_stream, write_conflict
from service.metrics import Metrics
from service.problems import Problem
from service.record import LastRequest, Record, state_bytes, state_row
from service.runners import Outputs, Runner
from service.schemas import DEFAULT_FIELDS, ObserveRequest, OpenRequest, Snapshot
from service.sequence import is_repeat, missed_before
from service.turns import Turns


@dataclass(frozen=True, slots=True)
class Observed:
    """Per-channel outputs are in the model's order."""

    record: Record
    model: Model
    seq: int
    missed: int
    outputs: list[Outputs]


class Engine:
    def __init__(self, ledger: Ledger, runner: Runner, metrics: Metrics) -> None:
        self.ledger, self.catalog, self.metrics = ledger, ledger.catalog, metrics
        self._runner, self._turns = runner, Turns()

    async def observe(self, stream: str, request: ObserveRequest) -> Observed:
        async with self._turns.take(stream):
            if observed := await self._observe(stream, request, may_write=True):
                return observed
            # The write that won may be this very request, sent earlier to another replica.
            if observed := await self._observe(stream, request, may_write=False):
                return observed
            raise write_conflict(expected_seq=(await self.ledger.get(stream)).next_seq)

    async def _observe(
        self, stream: str, request: ObserveRequest, may_write: bool
    ) -> Observed | None:
        """None if the frames were not applied, because another writer came first."""
        stored = await self.ledger.find(stream)
        if stored is None and not request.seq and request.incarnation is None:
            record, model = self.fresh(request.model)
        else:
            record = live(stream, stored)
            model = await self.ledger.model(record.model_hash)
        self.check_model(record, request.model)
        if request.incarnation not in (None, record.incarnation):
            detail = "the stream has been reset or replaced since that incarnation; reopen it"
            raise Problem(409, "stale_incarnation", detail, expected_seq=record.next_seq)
        fields: Collection[str] = DEFAULT_FIELDS if request.include is None else request.include
        frames = await checked_frames(request, record, model, fields)
        if model.info.categories and "decoded" in fields:
            fields = [*fields, "probabilities"]
        digest = hashlib.blake2b(frames.data, digest_size=16).hexdigest()

        if (last := record.last) and is_repeat(last, request.seq, digest):
            _, outputs = await self._run(model, last.state, frames, fields)
            self.metrics.repeats.inc()
            return Observed(record, model, last.seq, last.missed, outputs)
        if not may_write:
            return None
        if stored is None:
            await self.ledger.admit(None, model)
        before = record.state
        if missed := missed_before(request, record.next_seq):
            lost = np.broadcast_to(np.float32(np.nan), (missed, frames.shape[1]))
            before, _ = await self._run(model, before, lost, ())
        state, outputs = await self._run(model, before, frames, fields)
        seq = record.next_seq + missed
        last, now = LastRequest(seq, digest, missed, before), self.ledger.clock()
        record = replace(record, next_seq=seq + len(frames), state=state, written=now, last=last)
        if not await self.ledger.store.swap(stream, stored, record):
            return None
        self.metrics.observed(stream, record, model, frames, missed)
        return Observed(record, model, seq, missed, outputs)

    async def open(self, stream: str, request: OpenRequest) -> tuple[Record, bool]:
        """The stream, and whether this made it."""
        async with self._turns.take(stream):
            stored = await self.ledger.find(stream)
            if stored is None or not stored.live:
                was = stored.model if stored and stored.model in self.catalog.models else None
                record, model = self.fresh(request.model or was)
                record = replace(record, channel_ids=sender_order(request, model))
                return await self._begin(stream, stored, record, model), True
            self.check_model(stored, request.model)
            order = sender_order(request, await self.ledger.model(stored.model_hash))
            if request.channel_ids is not None and order != stored.channel_ids:
                detail = "the stream is open with another order of channels; delete it first"
                raise Problem(409, "options_conflict", detail)
            return stored, False

    async def reset(self, stream: str) -> Record:
        """The sender keeps its order of channels and its bin width, whatever the checkpoint's."""
        async with self._turns.take(stream):
            stored = await self.ledger.get(stream)
            was = (await self.ledger.model(stored.model_hash)).info
            record, model = self.fresh(stored.model)
            ids = list(stored.channel_ids or was.channel_ids)
            try:
                order = sender_order(OpenRequest(channel_ids=ids, bin_s=was.bin_s), model)
            except Problem:
                detail = (
                    f"{stored.model!r} now has other channels or another bin width than the "
                    "stream; delete the stream, and open it again"
                )
                raise Problem(409, "options_conflict", detail) from None
            return await self._begin(stream, stored, replace(record, channel_ids=order), model)

    async def restore(self, stream: str, snapshot: Snapshot) -> tuple[Record, bool]:
        """The stream, and whether there was no live one before."""
        snapshots.check_whole(snapshot)
        model = await self.ledger.model(snapshot.model_hash)
        state = snapshots.state_of(snapshot, model)
        order = sender_order(OpenRequest(channel_ids=snapshot.channel_ids), model)
        # Here the same weights may have another name, or the same name other weights.
        served = [name for name, other in self.catalog.models.items() if other.hash == model.hash]
        name = served[0] if served and snapshot.model not in served else snapshot.model
        record = replace(
            self.ledger.begin(name, model, state, snapshot.next_seq), channel_ids=order
        )
        async with self._turns.take(stream):
            stored = await self.ledger.find(stream)
            return await self._begin(stream, stored, record, model), not (stored and stored.live)

    async def delete(self, stream: str) -> None:
        async with self._turns.take(stream):
            if not await self.ledger.store.delete(stream):
                raise unknown_stream(stream)
            self.metrics.forget(stream)

    def check_model(self, record: Record, name: str | None) -> None:
        if name not in (None, record.model):
            self.catalog.choose(name)
            detail = f"the stream runs on {record.model!r}; use another id for another model"
            raise Problem(409, "model_conflict", detail)

    def fresh(self, name: str | None) -> tuple[Record, Model]:
        name, model = self.catalog.choose(name)
        return self.ledger.begin(name, model, state_bytes(model.core.initial_state(1))), model

    async def _begin(self, stream: str, old: Record | None, new: Record, model: Model) -> Record:
        await self.ledger.admit(old, model)
        await self.ledger.write(stream, old, new)
        self.metrics.forget(stream)
        return new

    async def _run(
        self, model: Model, start: bytes, frames: Floats, fields: Collection[str]
    ) -> tuple[bytes, list[Outputs]]:
        state, results, slices = state_row(start)[0], [], Slices()
        for counts in frames:
            state, outputs = await self._runner.step(model, state, counts, fields)
            results.append(outputs)
            await slices.pause()
        return state_bytes(state), results

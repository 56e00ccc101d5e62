"""The life of a stream: opening it, advancing it one request at a time, and ending it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from refh.model import Model
from refh.slices import giving_way
from service import messages, snapshots
from service.batcher import Batcher, Row
from service.intake import check_id, sender_order
from service.ledger import Ledger, live, unknown_stream, write_conflict
from service.metrics import Metrics
from service.observation import Observation, Observed
from service.problems import Problem, as_problem
from service.record import Record, as_bytes
from service.runner import Runner
from service.schemas import OpenRequest, Snapshot
from service.transition import transition
from service.turns import Turns
from service.workers import Workers

_TOGETHER = 32
"""Rows of one request that are not the usual frame, and wait for the store at one time."""

_LOOP_TURNS = 4
"""From a frame's socket to its reply. A frame then waits for one part of a request, not several."""


class Engine:
    def __init__(self, ledger: Ledger, runner: Runner, metrics: Metrics) -> None:
        self.ledger, self.catalog, self.metrics = ledger, ledger.catalog, metrics
        self.runner, self._turns, self._batcher = runner, Turns(), Batcher(ledger, runner, metrics)
        # Two pools, so that frames never queue behind samples.
        self.workers, self.rollout_workers = Workers(), Workers()

    async def observe(self, request: Observation) -> Observed:
        stream, ledger = request.stream, self.ledger
        await self._turns.take(stream)
        try:
            if request.single and not request.message:
                record = ledger.recent(stream) or await ledger.find(stream)
                row = self._batcher.row(request, record, ledger.clock())
                if row and (observed := await self._batcher.advance(row)):
                    return observed
            # The second try is for a write that lost to this very request, sent to another replica.
            for repeat_only in (False, True):
                if observed := await self._observe(request, repeat_only):
                    return observed
            raise write_conflict(expected_seq=(await ledger.get(stream)).next_seq)
        finally:
            self._turns.release(stream)

    async def observe_each(
        self, requests: Sequence[Observation]
    ) -> tuple[list[Observed], dict[int, Problem]]:
        """One frame of each stream. Returns the results, and the refusals by `index`."""
        groups: list[Observed] = []
        refused, left, size = _twice(requests), list[Observation](), self.runner.most_at_once
        requests = [r for r in requests if r.index not in refused] if refused else requests
        for first in range(0, len(requests), size):
            for _ in range(_LOOP_TURNS if first else 0):
                await asyncio.sleep(0)
            part = requests[first : first + size]
            try:
                groups += (done := await self._advance_usual(part))
            except Exception as error:
                refused |= dict.fromkeys((r.index for r in part), as_problem(error))
                continue
            if sum(len(group.requests) for group in done) < len(part):
                applied = {r.index for group in done for r in group.requests}
                left += [r for r in part if r.index not in applied]

        async def alone(request: Observation) -> None:
            try:
                check_id(request.stream)
                groups.append(await self.observe(request))
            except Exception as error:
                refused[request.index] = as_problem(error)

        for first in range(0, len(left), _TOGETHER):
            await asyncio.gather(*map(alone, left[first : first + _TOGETHER]))
        return groups, refused

    async def _advance_usual(self, requests: Sequence[Observation]) -> list[Observed]:
        rows: list[Row] = []
        recent, now = self.ledger.recent, self.ledger.clock()
        try:
            for request in requests:
                row = self._batcher.row(request, recent(request.stream), now)
                if row and self._turns.take_if_free(request.stream):
                    rows.append(row)
            return await self._batcher.advance_all(rows, exact=False) if rows else []
        finally:
            for row in rows:
                self._turns.release(row[0].stream)

    async def _observe(self, request: Observation, repeat_only: bool) -> Observed | None:
        """None if the frames were not applied, because another writer came first."""
        stream, stored = request.stream, await self.ledger.find(request.stream)
        if stored is None and not request.seq and request.incarnation is None:
            record, model = self.fresh(request.model)
        else:
            record = live(stream, stored)
            model = await self.ledger.model(record.model_hash)
        self.check_model(record, request.model)
        if request.incarnation not in (None, record.incarnation):
            detail = "the stream has been reset or replaced since that incarnation; reopen it"
            raise Problem(409, "stale_incarnation", detail, expected_seq=record.next_seq)

        if message := request.message:
            asked = message.pieces, stream, message.binary, record, repeat_only
            after, encoded = await self.workers.run(messages.answer, model, *asked)
            observed = after and Observed(model, [request], [after], {}, encoded)
        else:
            observed = await giving_way(transition(model, record, request, repeat_only))
        if not observed:
            return None
        if observed.records[0].next_seq == record.next_seq:
            self.metrics.repeats.inc()
            return observed
        if stored is None:
            await self.ledger.admit(None, model)
        after = replace(observed.records[0], written=self.ledger.clock())
        if await self.ledger.swap_all([(stream, stored, after)]) != [True]:
            return None
        self.metrics.observed(model, [(stream, record, after)])
        return observed

    async def open(self, stream: str, request: OpenRequest) -> tuple[Record, bool]:
        """The stream, and whether this made it."""
        async with self._turns.holding(stream):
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
        async with self._turns.holding(stream):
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
        async with self._turns.holding(stream):
            stored = await self.ledger.find(stream)
            return await self._begin(stream, stored, record, model), not (stored and stored.live)

    async def delete(self, stream: str) -> None:
        async with self._turns.holding(stream):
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
        return self.ledger.begin(name, model, as_bytes(model.core.initial_state(1))), model

    async def _begin(self, stream: str, old: Record | None, new: Record, model: Model) -> Record:
        await self.ledger.admit(old, model)
        await self.ledger.write(stream, old, new)
        self.metrics.forget(stream)
        return new


def _twice(requests: Sequence[Observation]) -> dict[int, Problem]:
    """Refusals for the rows whose stream has an earlier one."""
    first = {request.stream: request.index for request in reversed(requests)}
    if len(first) == len(requests):
        return {}
    detail = "an earlier row is for the same stream; send one frame of each stream in a request"
    problem = Problem(422, "duplicate_stream", detail)
    return {r.index: problem for r in requests if first[r.stream] != r.index}

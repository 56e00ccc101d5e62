"""The usual frame, the next one of a live stream, stepped and written with whatever else waits."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from refh.errors import FrameError
from refh.model import Model
from service.intake import checked_frame, for_sender
from service.ledger import Ledger
from service.metrics import Metrics
from service.observation import Observation, Observed
from service.record import LastRequest, Record, as_bytes, as_rows
from service.runner import Runner
from service.stores import Change

Row: TypeAlias = tuple[Observation, Record, Model, bytes]
"""A request, its stream as last seen, and its checked frame."""

Advance: TypeAlias = tuple[str, Record, Record]

_NAN = as_bytes(np.full(1, np.nan))


class Batcher:
    """Frames that arrive during one batch make up the next. It never waits for more.

    It works from records that may be out of date. The store's compare-and-swap then refuses the
    write, and the request is left to `transition`, like every request that is not the usual one.
    """

    def __init__(self, ledger: Ledger, runner: Runner, metrics: Metrics) -> None:
        self._ledger, self._runner, self._metrics = ledger, runner, metrics
        self._waiting: list[tuple[Row, asyncio.Future[Observed | None]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._latest = ""

    def row(self, request: Observation, record: Record | None, now: float) -> Row | None:
        if (
            record is not None
            and request.seq in (None, record.next_seq)
            and request.incarnation in (None, record.incarnation)
            and request.model in (None, record.model)
            and record.state
            and now - record.written <= self._ledger.idle_s
            and (model := self._ledger.loaded(record.model_hash))
        ):
            try:
                return request, record, model, checked_frame(request, record, model)
            except FrameError:
                pass
        return None

    async def advance(self, row: Row) -> Observed | None:
        # Two frames in a row from one stream: it is probably alone, and need not look for others.
        alone, self._latest = row[0].stream == self._latest, row[0].stream
        if alone and not self._draining:
            groups = await self.advance_all([row], exact=True)
            return groups[0] if groups else None
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((row, future))
        self._draining = self._draining or asyncio.create_task(self._drain())
        result: Observed | None = await future
        return result

    async def advance_all(self, rows: Sequence[Row], exact: bool) -> list[Observed]:
        """Those that were applied, in one write."""
        groups: defaultdict[Any, list[Row]] = defaultdict(list)
        for row in rows:
            request, record, model, _ = row
            groups[model, record.model, record.channel_ids, request.fields].append(row)
        stepped, changes, results = [], list[Change](), []
        for group in groups.values():
            stepped.append(both := self._step(group, exact))
            changes += both[1]
        written = await self._ledger.swap_all(changes)
        for observed, own in stepped:
            done, written = written[: len(own)], written[len(own) :]
            if False in done:
                if not (kept := [n for n, applied in enumerate(done) if applied]):
                    continue
                observed, own = observed.only(kept), [own[n] for n in kept]
            self._metrics.observed(observed.model, own)
            results.append(observed)
        return results

    def _step(self, rows: list[Row], exact: bool) -> tuple[Observed, list[Advance]]:
        first, sample, model, _ = rows[0]
        core, fields, now = model.core, first.fields, self._ledger.clock()
        requests, streams, before, frames = [], [], [], []
        for request, old, _, frame in rows:
            requests.append(request)
            streams.append(request.stream)
            before.append(old.state)
            frames.append(frame)
        counts = as_rows(b"".join(frames), len(rows))
        self._metrics.batch_size.add(len(rows))
        reading, states, kept = self._runner.step(model, streams, before, counts, fields, exact)

        place, lost_whole = core.places.prediction, _NAN * counts.shape[1]
        start, stop, after, changes = 4 * place.start, 4 * place.stop, [], []
        for n, (request, old, _, frame) in enumerate(rows):
            new = Record(
                old.incarnation,
                old.next_seq + 1,
                old.model,
                old.model_hash,
                states[n],
                now,
                old.channel_ids,
                old.lost + (frame == lost_whole),
                LastRequest(old.next_seq, 0, frame, old.state[start:stop], kept[n]),
            )
            after.append(new)
            changes.append((request.stream, old, new))
        expected = as_rows(b"".join(before), len(rows))[:, place] if "surprise" in fields else None
        outputs = for_sender(core.report(expected, counts, reading, fields), sample, model)
        return Observed(model, requests, after, outputs), changes

    async def _drain(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                await self._settle(batch)
        finally:
            self._draining = None

    async def _settle(self, batch: list[tuple[Row, "asyncio.Future[Observed | None]"]]) -> None:
        try:
            groups = await self.advance_all([row for row, _ in batch], exact=True)
        except Exception as error:  # Each request reports it.
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        results = {
            request.stream: group.only([n]) if len(batch) > 1 else group
            for group in groups
            for n, request in enumerate(group.requests)
        }
        for row, future in batch:
            if not future.done():
                future.set_result(results.get(row[0].stream))

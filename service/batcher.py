"""The usual frame, the next one of a live stream, stepped and written with whatever else waits."""

import asyncio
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

Row: TypeAlias = tuple[Observation, Record, Model, bytes]
"""A request, its stream as last seen, and its checked frame."""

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
        groups: dict[Any, list[Row]] = {}
        for row in rows:
            request, record, model, _ = row
            key = model, record.model, record.channel_ids, request.fields
            groups.setdefault(key, []).append(row)
        results: list[Observed] = []
        changes: list[tuple[str, Record, Record]] = []
        for group in groups.values():
            results.append(self._step(group, exact, changes))
        written = await self._ledger.swap_all(changes)
        if False in written:
            flags = iter(written)
            kept = [[n for n in range(len(each.records)) if next(flags)] for each in results]
            results = [each.only(rows) for each, rows in zip(results, kept, strict=True) if rows]
            changes = [change for change, done in zip(changes, written, strict=True) if done]
        for observed in results:
            self._metrics.observed(observed.model, changes[: len(observed.records)])
            del changes[: len(observed.records)]
        return results

    def _step(
        self, rows: list[Row], exact: bool, changes: list[tuple[str, Record, Record]]
    ) -> Observed:
        requests, records, (model, *_), frames = zip(*rows, strict=True)
        core, fields, now = model.core, requests[0].fields, self._ledger.clock()
        streams, before = [r.stream for r in requests], [r.state for r in records]
        counts = as_rows(b"".join(frames), len(rows))
        self._metrics.batch_size.add(len(rows))
        reading, states = self._runner.step(model, streams, before, counts, fields, exact)

        place = core.places.prediction
        place, lost_whole = slice(4 * place.start, 4 * place.stop), _NAN * counts.shape[1]
        expected = [state[place] for state in before]
        after = [
            Record(
                old.incarnation,
                old.next_seq + 1,
                old.model,
                old.model_hash,
                state,
                now,
                old.channel_ids,
                old.lost + (frame == lost_whole),
                LastRequest(old.next_seq, 0, frame, prediction),
            )
            for old, state, frame, prediction in zip(records, states, frames, expected, strict=True)
        ]
        changes += zip(streams, records, after, strict=True)
        predictions = as_rows(b"".join(expected), len(rows)) if "surprise" in fields else None
        outputs = core.report(predictions, counts, reading, fields)
        return Observed(model, requests, after, for_sender(outputs, records[0], model))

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

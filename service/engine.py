"""The life of a stream: opening it, advancing it one request at a time, and ending it."""

import asyncio
import hashlib
import math
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from refh.arrays import Floats
from refh.frames import check_frame
from refh.model import Model
from service import limits
from service.catalog import Catalog
from service.problems import Problem
from service.runners import Outputs, Runner
from service.schemas import DEFAULT_FIELDS, ObserveRequest, OpenRequest
from service.sequence import is_repeat, missed_before
from service.store import LastRequest, Record, Store
from service.turns import Turns

_SLICE_S = 0.001
"""A long request lets the others run after this much work."""


@dataclass(frozen=True, slots=True)
class Observed:
    """Per-channel outputs are in the model's order."""

    record: Record
    seq: int
    missed: int
    outputs: list[Outputs]


class Engine:
    def __init__(self, catalog: Catalog, store: Store, runner: Runner) -> None:
        self.catalog, self.store, self._runner = catalog, store, runner
        self._turns = Turns()

    async def observe(self, stream: str, request: ObserveRequest) -> Observed:
        fields: Collection[str] = DEFAULT_FIELDS if request.include is None else request.include
        async with self._turns.take(stream):
            stored = await self.store.get(stream)
            if stored is None and (request.seq or request.incarnation is not None):
                raise _unknown(stream)
            record = stored or await self._new(request.model)
            self.check_model(record, request.model)
            if request.incarnation not in (None, record.incarnation):
                detail = "the stream has been reset or replaced since that incarnation; reopen it"
                raise Problem(409, "stale_incarnation", detail, expected_seq=record.next_seq)
            model = self.catalog.by_hash(record.model_hash)
            frames = await _checked_frames(request, record, model, fields)
            if model.info.categories and "decoded" in fields:
                fields = [*fields, "probabilities"]
            digest = hashlib.blake2b(frames.data, digest_size=16).digest()

            if (last := record.last) and is_repeat(last, request.seq, digest):
                _, outputs = await self._run(model, last.state, frames, fields)
                return Observed(record, last.seq, last.missed, outputs)
            before = record.state
            if missed := missed_before(request, record.next_seq):
                lost = np.broadcast_to(np.float32(np.nan), (missed, frames.shape[1]))
                before, _ = await self._run(model, before, lost, ())
            state, outputs = await self._run(model, before, frames, fields)
            seq = record.next_seq + missed
            last = LastRequest(seq, digest, missed, before)
            record = replace(record, next_seq=seq + len(frames), state=state, last=last)
            await self._write(stream, stored, record)
            return Observed(record, seq, missed, outputs)

    async def open(self, stream: str, request: OpenRequest) -> tuple[Record, bool]:
        """The stream, and whether this made it."""
        async with self._turns.take(stream):
            stored = await self.store.get(stream)
            record = stored or await self._new(request.model)
            self.check_model(record, request.model)
            order = _sender_order(request, self.catalog.by_hash(record.model_hash))
            if stored is None:
                record = replace(record, channel_ids=order)
                await self._write(stream, None, record)
            elif request.channel_ids is not None and order != stored.channel_ids:
                detail = "the stream is open with another order of channels; delete it first"
                raise Problem(409, "options_conflict", detail)
            return record, stored is None

    async def reset(self, stream: str) -> Record:
        async with self._turns.take(stream):
            stored = await self.get(stream)
            record = replace(self._fresh(stored.model), channel_ids=stored.channel_ids)
            await self._write(stream, stored, record)
            return record

    async def delete(self, stream: str) -> None:
        async with self._turns.take(stream):
            if not await self.store.delete(stream):
                raise _unknown(stream)

    async def get(self, stream: str) -> Record:
        if (record := await self.store.get(stream)) is None:
            raise _unknown(stream)
        return record

    def check_model(self, record: Record, name: str | None) -> None:
        if name not in (None, record.model):
            self.catalog.choose(name)
            detail = f"the stream runs on {record.model!r}; use another id for another model"
            raise Problem(409, "model_conflict", detail)

    async def _new(self, name: str | None) -> Record:
        if await self.store.count() >= limits.STREAMS:
            detail = f"{limits.STREAMS} streams are open, which is the limit; delete some"
            raise Problem(429, "too_many_streams", detail)
        return self._fresh(name)

    def _fresh(self, name: str | None) -> Record:
        name, model = self.catalog.choose(name)
        state = model.core.initial_state(1).tobytes()
        return Record(secrets.token_hex(8), 0, name, model.hash, state)

    async def _write(self, stream: str, old: Record | None, new: Record) -> None:
        if not await self.store.swap(stream, old, new):
            detail = "another writer changed the stream first; read its next_seq and go on from it"
            raise Problem(409, "write_conflict", detail)

    async def _run(
        self, model: Model, start: bytes, frames: Floats, fields: Collection[str]
    ) -> tuple[bytes, list[Outputs]]:
        state: Floats = np.frombuffer(start, dtype=np.float32)
        results, slices = [], _Slices()
        for counts in frames:
            state, outputs = await self._runner.step(model, state, counts, fields)
            results.append(outputs)
            await slices.pause()
        return state.tobytes(), results


class _Slices:
    def __init__(self) -> None:
        self._since = time.perf_counter()

    async def pause(self) -> None:
        if time.perf_counter() - self._since > _SLICE_S:
            await asyncio.sleep(0)
            self._since = time.perf_counter()


async def _checked_frames(
    request: ObserveRequest, record: Record, model: Model, fields: Collection[str]
) -> Floats:
    """(T, N) in the model's order of channels."""
    family, ids = model.core.family, record.channel_ids or model.info.channel_ids
    if (request.counts is None) == (request.frames is None):
        raise Problem(422, "invalid_request", "give either `counts` (one frame) or `frames`")
    if request.frames is None:
        frames = check_frame(request.counts, family, ids)[None]
    else:
        rows = request.frames
        if not isinstance(rows, list) or not rows:
            raise Problem(422, "invalid_request", "`frames` must be a list of one or more frames")
        width = max(len(fields), 1) * len(ids)
        if len(rows) > (most := min(limits.FRAMES, limits.REPLY_VALUES // width)):
            detail = f"got {len(rows)} frames, and the limit is {most}; send them in parts"
            raise Problem(413, "too_large", detail)
        frames, slices = np.full((len(rows), len(ids)), np.nan, dtype=np.float32), _Slices()
        for t, row in enumerate(rows):
            if row is not None:
                frames[t] = check_frame(row, family, ids, f"frame {t}: ")
            await slices.pause()
    if record.channel_ids:
        frames = frames.take(positions(model.info.channel_ids, ids), axis=1)
    return frames


def positions(wanted: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    index = {name: position for position, name in enumerate(among)}
    return [index[name] for name in wanted]


def _sender_order(request: OpenRequest, model: Model) -> tuple[str, ...] | None:
    """Checks the options against the model. None is the model's own order."""
    info = model.info
    if request.bin_s is not None and not math.isclose(request.bin_s, info.bin_s, rel_tol=1e-3):
        detail = (
            f"the stream has {request.bin_s * 1000:g} ms bins and the model "
            f"{info.bin_s * 1000:g} ms; rebin, or use a model trained at that width"
        )
        raise Problem(422, "bin_mismatch", detail)
    if request.channel_ids is None or (ids := tuple(request.channel_ids)) == info.channel_ids:
        return None
    if sorted(ids) != sorted(info.channel_ids):
        absent, unknown = set(info.channel_ids) - set(ids), set(ids) - set(info.channel_ids)
        detail = (
            f"got {len(ids)} channel ids, and the model has {len(info.channel_ids)} (lacking "
            f"{sorted(absent)[:5]}, unknown {sorted(name[:40] for name in unknown)[:5]}); "
            "declare each of the model's once, and send null for a channel that you lack"
        )
        raise Problem(422, "channel_mismatch", detail)
    return ids


def _unknown(stream: str) -> Problem:
    detail = f"there is no stream {stream!r}; open it with PUT, or send its first frame"
    return Problem(404, "unknown_stream", detail)

"""Streams in Redis, on one server or a cluster, for replicas to share."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import orjson

from refh import versions
from refh.live.recordings import RecordingInfo
from service.stores import redis_keys as keys
from service.stores.base import Change, Usage
from service.stores.errors import StoreError
from service.stores.record import Record
from service.stores.redis_connection import Connection

VERSION_KEY = "refh:format_version"
"""The version of the layout of the keys. Version 1 does not have this key."""

_KEYS_AT_ONCE = 500

_HOLD_MS = 50
"""A hold lapses after this long, so a replica that dies with one delays a sender no longer."""

_HOLD_POLL_S = 0.001


async def _add_indexes(redis: Any) -> None:
    """Migrate version 1, which does not list its checkpoints or its expired streams.

    The other keys of version 2 are made when they are needed.
    """
    model_prefix = keys.model_key("")
    calls = []
    async for raw in redis.scan_iter(match="refh:*", count=_KEYS_AT_ONCE):
        key = raw.decode()
        _, _, stream = key.partition("}:stream:")
        if stream:
            calls.append(keys.index_if_expired_call(stream))
        elif key.startswith(model_prefix):
            await redis.sadd(keys.MODELS_KEY, key.removeprefix(model_prefix))
        if len(calls) == _KEYS_AT_ONCE:
            await _eval_all(redis, calls)
            calls = []
    await _eval_all(redis, calls)


MIGRATIONS: Mapping[int, Callable[[Any], Awaitable[None]]] = {1: _add_indexes}
"""A migration takes the Redis client. Two replicas may run it at once, or one may run it again."""

_LIVE_KEYS = keys.in_each_shard("live")
_EXPIRED_KEYS = keys.in_each_shard("expired")
_INFO_KEYS = keys.in_each_shard("recordings")


class RedisStore:
    """A `HoldingStore` in Redis."""

    def __init__(self, address: str) -> None:
        self._connection = Connection(address, self._migrate)
        self.name = self._connection.name

    async def get(self, stream: str) -> Record | None:
        async with self._connection.client() as redis:
            raw, learned = await redis.hmget(keys.stream_key(stream), "record", "learned")
        return None if raw is None else Record.from_bytes(raw, learned)

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        calls = [keys.swap_call(change) for change in changes]
        async with self._connection.client() as redis:
            answers = await _eval_all(redis, calls)
        while keys.HELD in answers:
            await asyncio.sleep(_HOLD_POLL_S)
            rows = [row for row, answer in enumerate(answers) if answer == keys.HELD]
            async with self._connection.client() as redis:
                later_answers = await _eval_all(redis, [calls[row] for row in rows])
            for row, answer in zip(rows, later_answers, strict=True):
                answers[row] = answer
        return [bool(written) for written in answers]

    async def hold(self, stream: str) -> None:
        async with self._connection.client() as redis:
            await redis.set(keys.hold_key(stream), 1, px=_HOLD_MS, nx=True)

    async def delete(self, stream: str) -> bool:
        async with self._connection.client() as redis:
            return bool(await redis.eval(*keys.delete_call(stream)))

    async def forget_expired(self, keep: int, limit: int) -> int:
        surplus = sum(await self._for_each("zcard", _EXPIRED_KEYS)) - keep
        wanted = min(surplus, limit)
        if wanted <= 0:
            return 0
        by_shard = await self._for_each("zrange", _EXPIRED_KEYS, 0, wanted - 1, withscores=True)
        oldest = islice(heapq.merge(*by_shard, key=lambda scored: scored[1]), wanted)
        calls = [keys.forget_if_expired_call(stream.decode()) for stream, _ in oldest]
        async with self._connection.client() as redis:
            return sum(await _eval_all(redis, calls))

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        found: list[tuple[str, Record]] = []
        while len(found) < limit:  # It loops again only if streams end meanwhile.
            streams = await self._first_ids(_LIVE_KEYS, after, limit - len(found))
            if not streams:
                break
            stream_keys = [keys.stream_key(stream) for stream in streams]
            raws = await self._for_each("hget", stream_keys, "record")
            for stream, raw in zip(streams, raws, strict=True):
                record = Record.from_bytes(raw) if raw else None
                if record is not None and record.live:
                    found.append((stream, record))
            after = streams[-1]
        return found

    async def count(self) -> int:
        return int(sum(await self._for_each("zcard", _LIVE_KEYS)))

    async def journal(self, stream: str, seq: int) -> list[bytes]:
        async with self._connection.client() as redis:
            return list(await redis.zrangebyscore(keys.journal_key(stream), f"({seq}", "+inf"))

    async def recording(self, recording_id: str) -> RecordingInfo | None:
        found = await self._recordings_among([recording_id])
        return found[0] if found else None

    async def recordings(self, after: str, limit: int) -> list[RecordingInfo]:
        ids = await self._first_ids(keys.in_each_shard("recording_ids"), after, limit)
        return await self._recordings_among(ids) if ids else []

    async def recorded(self, recording: RecordingInfo, start: int, stop: int) -> list[bytes]:
        key = keys.recorded_key(recording.stream, recording.id)
        async with self._connection.client() as redis:
            return list(await redis.lrange(key, start, stop - 1)) if stop > start else []

    async def delete_recording(self, recording: RecordingInfo) -> None:
        async with self._connection.client() as redis:
            await redis.eval(*keys.delete_recording_call(recording))

    async def usage(self) -> Usage:
        counts = await self._for_each("hlen", _INFO_KEYS)
        sizes = await self._for_each("get", keys.in_each_shard("recorded_bytes"))
        return Usage(sum(counts), sum(int(size or 0) for size in sizes))

    async def use_model(self, model_hash: str) -> bool:
        async with self._connection.client() as redis:
            pipeline = redis.pipeline(transaction=False)
            pipeline.incr(keys.USES_KEY)
            pipeline.sadd(keys.MODELS_KEY, model_hash)
            use, _ = await pipeline.execute()
            is_held = bool(await redis.eval(*keys.use_model_call(model_hash, use)))
            if not is_held:
                await redis.srem(keys.MODELS_KEY, model_hash)
        return is_held

    async def get_model(self, model_hash: str) -> bytes | None:
        async with self._connection.client() as redis:
            checkpoint: bytes | None = await redis.get(keys.model_key(model_hash))
        return checkpoint

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        async with self._connection.client() as redis:
            await redis.set(keys.model_key(model_hash), checkpoint)
        await self.use_model(model_hash)

    async def model_uses(self) -> dict[str, int]:
        async with self._connection.client() as redis:
            hashes = [raw.decode() for raw in await redis.smembers(keys.MODELS_KEY)]
        uses = await self._for_each("get", [keys.last_use_key(model) for model in hashes])
        return {model: int(use or 0) for model, use in zip(hashes, uses, strict=True)}

    async def delete_model(self, model_hash: str, last_use: int) -> bool:
        async with self._connection.client() as redis:
            if not await redis.eval(*keys.delete_model_call(model_hash, last_use)):
                return False
            # If another replica has just stored it again, its next use lists it again.
            await redis.srem(keys.MODELS_KEY, model_hash)
        return True

    async def probe(self) -> None:
        await self._for_each("set", keys.in_each_shard("probe"), 1)

    async def close(self) -> None:
        await self._connection.close()

    async def _first_ids(self, sets: list[str], after: str, limit: int) -> list[str]:
        """Return the first ids after `after` among several sorted sets of ids."""
        by_shard = await self._for_each("zrangebylex", sets, f"({after}", "+", 0, limit)
        return [raw.decode() for raw in islice(heapq.merge(*by_shard), limit)]

    async def _recordings_among(self, ids: list[str]) -> list[RecordingInfo]:
        """Look for recordings in every shard, and return those that exist in order."""
        found = []
        for raws in await self._for_each("hmget", _INFO_KEYS, ids):
            found += [RecordingInfo(*orjson.loads(raw)) for raw in raws if raw is not None]
        return sorted(found)

    async def _for_each(
        self, command: str, names: list[str], *arguments: object, **options: object
    ) -> list[Any]:
        """Run one command for each key in one round trip, and return the answers."""
        async with self._connection.client() as redis:
            pipeline = redis.pipeline(transaction=False)
            for key in names:
                getattr(pipeline, command)(key, *arguments, **options)
            return list(await pipeline.execute())

    async def _migrate(self, redis: Any) -> None:
        """Bring the layout of the keys to the current version, or refuse a newer one."""
        version = int(await redis.get(VERSION_KEY) or versions.FIRST_VERSION)
        if not versions.is_readable(version, MIGRATIONS):
            reason = versions.describe_unreadable(version, MIGRATIONS)
            raise StoreError(f"Redis at {self.name} {reason}")
        for step in range(version, versions.current_version(MIGRATIONS)):
            await MIGRATIONS[step](redis)
            await redis.set(VERSION_KEY, step + 1)


async def _eval_all(redis: Any, calls: Sequence[tuple[object, ...]]) -> list[int]:
    """Run scripts in one round trip, and return their answers."""
    if len(calls) == 1:
        return [await redis.eval(*calls[0])]
    pipeline = redis.pipeline(transaction=False)
    for arguments in calls:
        pipeline.execute_command("EVAL", *arguments)
    return list(await pipeline.execute())

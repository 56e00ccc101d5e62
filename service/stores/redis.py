"""Streams in Redis, on one server or a cluster, for replicas to share.

A stream is a hash of its version and record. Streams fall into shards, each with a sorted set of
its live ids. A shard's keys share a hash tag, so one script changes both, even on a cluster.
"""

import asyncio
import heapq
import zlib
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis import asyncio as client
from redis import exceptions
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from refh.errors import OptionError
from service.record import Record, StoreError
from service.stores.base import Change

T = TypeVar("T")

SHARDS = 16
"""Part of the stored format."""

TIMEOUT_S = 2.0
_CONNECTIONS = 64

_SWAP = """
if (redis.call('HGET', KEYS[1], 'version') or '') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'record', ARGV[3])
if ARGV[5] == '1' then redis.call('ZADD', KEYS[2], 0, ARGV[4])
else redis.call('ZREM', KEYS[2], ARGV[4]) end
return 1
"""
_DELETE = """
redis.call('ZREM', KEYS[2], ARGV[1])
return redis.call('DEL', KEYS[1])
"""


class RedisStore:
    def __init__(self, address: str) -> None:
        self._address = address
        try:
            parts = urlsplit(address)
            self.name = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}"
            self._redis: Any = client.Redis.from_url(address, **self._settings())
        except ValueError as error:
            raise OptionError(
                "--store is not a Redis address; expected redis://[:PASSWORD@]HOST:PORT[/DB]"
            ) from error
        self._asked_for_cluster = False
        self._slots = asyncio.Semaphore(_CONNECTIONS)

    def _settings(self) -> dict[str, Any]:
        # Sent again, a write whose reply was lost would look like another writer's.
        return {
            "socket_timeout": TIMEOUT_S,
            "socket_connect_timeout": TIMEOUT_S,
            "retry": Retry(NoBackoff(), 0),
        }

    async def get(self, stream: str) -> Record | None:
        raw = await self._call(lambda redis: redis.hget(_keys(stream)[0], "record"))
        return None if raw is None else Record.from_bytes(raw)

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        calls = [
            (*_keys(id_), old.version if old else "", new.version, new.to_bytes(), id_, +new.live)
            for id_, old, new in changes
        ]

        async def run(redis: Any) -> list[Any]:
            if len(calls) == 1:
                return [await redis.eval(_SWAP, 2, *calls[0])]
            pipeline = redis.pipeline(transaction=False)
            for call in calls:
                pipeline.execute_command("EVAL", _SWAP, 2, *call)
            return list(await pipeline.execute())

        return [bool(done) for done in await self._call(run)]

    async def delete(self, stream: str) -> bool:
        return bool(await self._call(lambda redis: redis.eval(_DELETE, 2, *_keys(stream), stream)))

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        found: list[tuple[str, Record]] = []
        while len(found) < limit:  # More than once only if streams end meanwhile.
            shards = await self._each("zrangebylex", _INDEXES, f"({after}", "+", 0, limit)
            ids = [raw.decode() for raw in islice(heapq.merge(*shards), limit - len(found))]
            if not ids:
                break
            rows = await self._each("hget", [_keys(stream)[0] for stream in ids], "record")
            records = (
                (id_, Record.from_bytes(raw)) for id_, raw in zip(ids, rows, strict=True) if raw
            )
            found += [(stream, record) for stream, record in records if record.live]
            after = ids[-1]
        return found

    async def count(self) -> int:
        return int(sum(await self._each("zcard", _INDEXES)))

    async def has_model(self, model_hash: str) -> bool:
        return bool(await self._call(lambda redis: redis.exists(f"refh:model:{model_hash}")))

    async def get_model(self, model_hash: str) -> bytes | None:
        raw: bytes | None = await self._call(lambda redis: redis.get(f"refh:model:{model_hash}"))
        return raw

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        await self._call(lambda redis: redis.set(f"refh:model:{model_hash}", checkpoint))

    async def probe(self) -> None:
        await self._each("set", [f"refh:{{{shard}}}:probe" for shard in range(SHARDS)], 1)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _each(self, command: str, keys: list[str], *arguments: object) -> list[Any]:
        async def run(redis: Any) -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for key in keys:
                getattr(pipeline, command)(key, *arguments)
            return list(await pipeline.execute())

        return await self._call(run)

    async def _call(self, work: Callable[[Any], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(2 * TIMEOUT_S), self._slots:
                if not self._asked_for_cluster:
                    await self._find_cluster()
                return await work(self._redis)
        except exceptions.AuthenticationError as error:
            raise StoreError("Redis refuses the password; check the one in --store") from error
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            # Redis quotes the command that it refuses, and with it a stream's state.
            cause = "".join(str(error).rpartition("caused error: ")[2].split(" script: ")[:1])[:120]
            raise StoreError(f"Redis at {self.name}: {cause or 'no answer in time'}") from error

    async def _find_cluster(self) -> None:
        single = self._redis
        is_cluster = (await single.info("cluster")).get("cluster_enabled")
        if not self._asked_for_cluster:
            self._asked_for_cluster = True
            if is_cluster:
                self._redis = client.RedisCluster.from_url(self._address, **self._settings())
                await single.aclose(close_connection_pool=False)


def _keys(stream: str) -> tuple[str, str]:
    shard = zlib.crc32(stream.encode()) % SHARDS
    return f"refh:{{{shard}}}:stream:{stream}", _INDEXES[shard]


_INDEXES = [f"refh:{{{shard}}}:live" for shard in range(SHARDS)]

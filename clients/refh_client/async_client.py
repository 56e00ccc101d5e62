"""The client for asyncio."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

import httpx

from refh_client.call import Call, Reply, socket_of
from refh_client.calls import Calls
from refh_client.connection import DEFAULT_URL, Attempts, Patience, settings
from refh_client.errors import ServiceError
from refh_client.results import Forecast, Json, Samples, Step
from refh_client.sockets import AsyncSockets

T = TypeVar("T")


class AsyncClient:
    """It has the arguments and the methods of `Client`, to be awaited."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        ca_file: str | None = None,
        timeout_s: float = 10.0,
        retry_s: float | None = None,
        binary: bool = False,
        websocket: bool = False,
    ) -> None:
        chosen = settings(url, api_key, ca_file, timeout_s)
        self._sockets = AsyncSockets(chosen) if websocket else None
        self._http = httpx.AsyncClient(**chosen)
        self._calls, self._patience = Calls(binary), Patience(retry_s)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def observe(
        self,
        stream: str,
        counts: Any,
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
        seq: int | None = None,
    ) -> Step:
        return await self._observe(stream, "counts", counts, model, include, seq)

    async def observe_many(
        self,
        stream: str,
        frames: Any,
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
        seq: int | None = None,
    ) -> Step:
        return await self._observe(stream, "frames", frames, model, include, seq)

    async def observe_each(
        self,
        frames: Mapping[str, Any],
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
    ) -> dict[str, Step | ServiceError]:
        async with AsyncExitStack() as held:
            for stream in sorted(frames):
                await held.enter_async_context(self._turns[stream])
                if find := self._calls.find(stream):
                    await self._send(find)
            return await self._send(self._calls.observe.each(frames, model, include))

    async def predict(self, stream: str, steps: int = 1) -> Forecast:
        return await self._send(self._calls.predict(stream, steps))

    async def generate(
        self,
        steps: int,
        samples: int = 1,
        *,
        seed: int | None = None,
        model: str | None = None,
        stream: str | None = None,
        direction: str | None = None,
    ) -> Samples:
        call = self._calls.generate(steps, samples, seed, model, stream, direction)
        return await self._send(call)

    async def open(
        self,
        stream: str,
        *,
        model: str | None = None,
        channel_ids: Sequence[str] | None = None,
        bin_s: float | None = None,
    ) -> Json:
        return await self._send(self._calls.open(stream, model, channel_ids, bin_s))

    async def reset(self, stream: str) -> Json:
        return await self._send(self._calls.reset(stream))

    async def delete(self, stream: str) -> None:
        if self._sockets:
            await self._sockets.close(socket_of(stream))
        await self._send(self._calls.delete(stream))

    async def snapshot(self, stream: str) -> Json:
        return await self._send(self._calls.snapshot(stream))

    async def restore(self, stream: str, snapshot: Json) -> Json:
        return await self._send(self._calls.restore(stream, snapshot))

    async def stream(self, stream: str) -> Json:
        return await self._send(self._calls.stream(stream))

    async def streams(self, after: str | None = None, limit: int | None = None) -> Json:
        return await self._send(self._calls.streams(after, limit))

    async def models(self) -> list[Json]:
        return await self._send(self._calls.models())

    async def model(self, name: str) -> Json:
        return await self._send(self._calls.model(name))

    async def close(self) -> None:
        if self._sockets:
            await self._sockets.close()
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _observe(self, stream: str, *arguments: Any) -> Step:
        async with self._turns[stream]:
            if find := self._calls.find(stream):
                await self._send(find)
            return await self._send(self._calls.observe.one(stream, *arguments))

    async def _send(self, call: Call[T]) -> T:
        attempts = Attempts(self._patience, self._http.base_url)
        while True:
            try:
                if (pause := attempts.after_reply(reply := await self._exchange(call))) is None:
                    return call.result(reply, attempts.retried)
            except ServiceError as error:
                pause = attempts.after_refusal(error)
            except httpx.TransportError as error:
                pause = attempts.after_error(error)
            await asyncio.sleep(pause)

    async def _exchange(self, call: Call[Any]) -> Reply:
        if self._sockets and call.socket:
            seconds = call.seconds(self._http.timeout.read)
            return await self._sockets.exchange(call.socket, call.body, seconds)
        response = await self._http.send(call.request(self._http))
        return Reply(response.status_code, response.content)

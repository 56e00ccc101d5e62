"""The two clients. `AsyncClient` has the methods of `Client`, to be awaited."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import httpx

from refh_client.calls import Call, Calls
from refh_client.errors import ClientError, UnreachableError
from refh_client.results import Forecast, Json, Samples, Step

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A keep-alive connection to a service. Refusals raise `ServiceError`."""

    def __init__(self, url: str = DEFAULT_URL, *, timeout_s: float = 60.0) -> None:
        self._http, self._calls = httpx.Client(**_settings(url, timeout_s)), Calls()

    def observe(
        self,
        stream: str,
        counts: Any,
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
        seq: int | None = None,
    ) -> Step:
        """Advance a stream by one frame. `None` or a masked entry marks a missing count.

        With `seq`, the frame's index, repeating a call whose reply was lost is safe.
        """
        return self._send(self._calls.observe(stream, "counts", counts, model, include, seq))

    def observe_many(
        self,
        stream: str,
        frames: Any,
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
        seq: int | None = None,
    ) -> Step:
        """Advance a stream by (T, N) counts, up to 10,000 frames, all or none of them."""
        return self._send(self._calls.observe(stream, "frames", frames, model, include, seq))

    def predict(self, stream: str, steps: int = 1) -> Forecast:
        return self._send(self._calls.predict(stream, steps))

    def generate(
        self,
        steps: int,
        samples: int = 1,
        *,
        seed: int | None = None,
        model: str | None = None,
        stream: str | None = None,
        direction: str | None = None,
    ) -> Samples:
        """Sample trajectories, from `stream`'s state if given."""
        return self._send(self._calls.generate(steps, samples, seed, model, stream, direction))

    def open(
        self,
        stream: str,
        *,
        model: str | None = None,
        channel_ids: Sequence[str] | None = None,
        bin_s: float | None = None,
    ) -> Json:
        """Create a stream, or take up a live one. The service checks the options."""
        return self._send(self._calls.open(stream, model, channel_ids, bin_s))

    def reset(self, stream: str) -> Json:
        return self._send(self._calls.reset(stream))

    def delete(self, stream: str) -> None:
        self._send(self._calls.delete(stream))

    def stream(self, stream: str) -> Json:
        return self._send(self._calls.stream(stream))

    def streams(self, after: str | None = None, limit: int | None = None) -> Json:
        """One page: `streams`, and `next` to pass as `after`."""
        return self._send(self._calls.streams(after, limit))

    def models(self) -> list[Json]:
        return self._send(self._calls.models())

    def model(self, name: str) -> Json:
        return self._send(self._calls.model(name))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[T]) -> T:
        try:
            return call.result(self._http.send(call.request(self._http)))
        except httpx.TransportError as error:
            raise _unreachable(self._http.base_url, error) from error


class AsyncClient:
    def __init__(self, url: str = DEFAULT_URL, *, timeout_s: float = 60.0) -> None:
        self._http, self._calls = httpx.AsyncClient(**_settings(url, timeout_s)), Calls()

    async def observe(
        self,
        stream: str,
        counts: Any,
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
        seq: int | None = None,
    ) -> Step:
        return await self._send(self._calls.observe(stream, "counts", counts, model, include, seq))

    async def observe_many(
        self,
        stream: str,
        frames: Any,
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
        seq: int | None = None,
    ) -> Step:
        return await self._send(self._calls.observe(stream, "frames", frames, model, include, seq))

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
        await self._send(self._calls.delete(stream))

    async def stream(self, stream: str) -> Json:
        return await self._send(self._calls.stream(stream))

    async def streams(self, after: str | None = None, limit: int | None = None) -> Json:
        return await self._send(self._calls.streams(after, limit))

    async def models(self) -> list[Json]:
        return await self._send(self._calls.models())

    async def model(self, name: str) -> Json:
        return await self._send(self._calls.model(name))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send(self, call: Call[T]) -> T:
        try:
            return call.result(await self._http.send(call.request(self._http)))
        except httpx.TransportError as error:
            raise _unreachable(self._http.base_url, error) from error


def _settings(url: str, timeout_s: float) -> dict[str, Any]:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ClientError(f"{url!r} is not a service's address; expected one like {DEFAULT_URL}")
    return {
        "base_url": address,
        "timeout": timeout_s,
        # Shorter than the service's, so that it never closes a connection as a frame goes out.
        "limits": httpx.Limits(keepalive_expiry=300),
        # A proxy in the environment must not be handed frames meant for this machine.
        "trust_env": address.host not in ("127.0.0.1", "localhost", "::1"),
    }


def _unreachable(url: httpx.URL, error: httpx.TransportError) -> UnreachableError:
    return UnreachableError(
        f"no reply from {url} ({str(error) or type(error).__name__}); "
        "check that `python -m service FILE` is running there"
    )

"""The client. `AsyncClient` mirrors it, and a test holds their signatures equal."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import httpx

from refh_client.call import Call, Reply, socket_of
from refh_client.calls import Calls
from refh_client.connection import DEFAULT_URL, Attempts, Patience, settings
from refh_client.errors import ServiceError
from refh_client.results import Forecast, Json, Samples, Step
from refh_client.sockets import Sockets

T = TypeVar("T")


class Client:
    """A keep-alive connection that numbers each stream's frames, and retries safely.

    Args:
        api_key: Default: `REFH_API_KEY` in the environment.
        ca_file: A PEM file of the authorities to trust, for a lab's own certificate.
        timeout_s: For one attempt. A call gets 10 ms more for each frame that it asks for.
        retry_s: How long to keep trying while the service is down or busy. Default: 30, but 2
            until it has answered once.
        binary: Send frames and their replies in the binary form, and not as JSON.
        websocket: Carry `observe` on one WebSocket for each stream. It needs `websockets`.
    """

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
        self._sockets = Sockets(chosen) if websocket else None
        self._http = httpx.Client(**chosen)
        self._calls, self._patience = Calls(binary), Patience(retry_s)
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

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

        Give `seq`, the frame's index, only if you may drop frames: those skipped count as lost.
        """
        return self._observe(stream, "counts", counts, model, include, seq)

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
        return self._observe(stream, "frames", frames, model, include, seq)

    def observe_each(
        self,
        frames: Mapping[str, Any],
        *,
        model: str | None = None,
        include: Sequence[str] | None = None,
    ) -> dict[str, Step | ServiceError]:
        """One frame for each of many streams, by id. A refused row gives its error, unraised."""
        with ExitStack() as held:
            for stream in sorted(frames):
                held.enter_context(self._turns[stream])
                if find := self._calls.find(stream):
                    self._send(find)
            return self._send(self._calls.observe.each(frames, model, include))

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
        if self._sockets:
            self._sockets.close(socket_of(stream))
        self._send(self._calls.delete(stream))

    def snapshot(self, stream: str) -> Json:
        return self._send(self._calls.snapshot(stream))

    def restore(self, stream: str, snapshot: Json) -> Json:
        return self._send(self._calls.restore(stream, snapshot))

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
        if self._sockets:
            self._sockets.close()
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _observe(self, stream: str, *arguments: Any) -> Step:
        with self._turns[stream]:
            if find := self._calls.find(stream):
                self._send(find)
            return self._send(self._calls.observe.one(stream, *arguments))

    def _send(self, call: Call[T]) -> T:
        attempts = Attempts(self._patience, self._http.base_url)
        while True:
            try:
                if (pause := attempts.after_reply(reply := self._exchange(call))) is None:
                    return call.result(reply, attempts.retried)
            except ServiceError as error:
                pause = attempts.after_refusal(error)
            except httpx.TransportError as error:
                pause = attempts.after_error(error)
            time.sleep(pause)

    def _exchange(self, call: Call[Any]) -> Reply:
        if self._sockets and call.socket:
            seconds = call.seconds(self._http.timeout.read)
            return self._sockets.exchange(call.socket, call.body, seconds)
        response = self._http.send(call.request(self._http))
        return Reply(response.status_code, response.content)

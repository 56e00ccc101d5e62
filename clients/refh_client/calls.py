"""Each exchange with the service, without the I/O, so that both clients share one definition."""

import json
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from refh_client.errors import ClientError, ServiceError
from refh_client.numbering import Place
from refh_client.results import (
    Forecast,
    Json,
    Samples,
    Step,
    parse_forecast,
    parse_samples,
    parse_step,
)

T = TypeVar("T")

_SECONDS_PER_STEP = 0.01


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    parse: Callable[[Json], T]
    body: str | None = None
    query: Json = field(default_factory=dict)
    steps: int = 0
    """How many frames the service has to compute, which earns the call more time."""
    refused: Callable[[ServiceError, bool], T] | None = None
    """Given a refusal, and whether an earlier attempt may have been applied. It may raise."""

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return http.build_request(
            self.method,
            self.path,
            content=self.body,
            params=_given(self.query),
            headers={"content-type": "application/json"} if self.body else None,
            timeout=(http.timeout.read or 0) + self.steps * _SECONDS_PER_STEP,
        )

    def result(self, response: httpx.Response, retried: bool) -> T:
        try:
            reply = {} if response.status_code == httpx.codes.NO_CONTENT else response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            detail = f"{response.url} did not answer as a refh service does; check the address"
            raise ServiceError(response.status_code, {"detail": detail})
        if response.is_success:
            return self.parse(reply)
        error = ServiceError(response.status_code, reply)
        if self.refused and response.is_client_error:
            return self.refused(error, retried)
        raise error


class Calls:
    """Numbers each stream's frames, so that a retry is safe and a restart is never silent."""

    def __init__(self) -> None:
        self._places: dict[str, Place] = {}

    def find(self, stream: str) -> Call[object] | None:
        """What has to be asked before the first frame: a live stream goes on from where it is."""

        def absent(error: ServiceError, _: bool) -> None:
            if error.code != "unknown_stream":
                raise error
            self._places[stream] = Place(None, 0)

        if stream in self._places:
            return None
        return Call("GET", _path("streams", stream), self._remember, refused=absent)

    def observe(
        self,
        stream: str,
        key: str,
        values: Any,
        model: str | None,
        include: Sequence[str] | None,
        seq: int | None,
    ) -> Call[Step]:
        place, frames = self._places[stream], _json(values)
        number = len(values) if key == "frames" and isinstance(values, Sized) else 1
        sent = place.send(frames, number, seq)
        on_gap = "fill" if sent.seq > place.next_seq else "refuse"
        fields = {"model": model, "include": include, "incarnation": place.incarnation}
        head = _json(_given(fields | {"seq": sent.seq, "on_gap": on_gap}))

        def applied(reply: Json) -> Step:
            self._places[stream] = Place(reply["incarnation"], sent.seq + number)
            return parse_step(reply)

        def refused(error: ServiceError, retried: bool) -> Step:
            if not retried:
                self._places[stream] = place
            raise error

        self._places[stream] = replace(place, doubtful=sent)
        path, body = f"{_path('streams', stream)}/observe", f'{head[:-1]},"{key}":{frames}}}'
        steps = number + min(max(sent.seq - place.next_seq, 0), 10_000)
        return Call("POST", path, applied, body, steps=steps, refused=refused)

    def open(
        self, stream: str, model: str | None, channel_ids: Sequence[str] | None, bin_s: float | None
    ) -> Call[Json]:
        body = _json(_given({"model": model, "channel_ids": channel_ids, "bin_s": bin_s}))
        return Call("PUT", _path("streams", stream), self._remember, body)

    def reset(self, stream: str) -> Call[Json]:
        return Call("POST", f"{_path('streams', stream)}/reset", self._remember)

    def delete(self, stream: str) -> Call[None]:
        def gone(error: ServiceError, retried: bool) -> None:
            if not (retried and error.code == "unknown_stream"):
                raise error

        self._places.pop(stream, None)
        return Call("DELETE", _path("streams", stream), lambda _: None, refused=gone)

    def snapshot(self, stream: str) -> Call[Json]:
        return Call("GET", f"{_path('streams', stream)}/snapshot", dict)

    def restore(self, stream: str, snapshot: Json) -> Call[Json]:
        return Call("PUT", f"{_path('streams', stream)}/snapshot", self._remember, _json(snapshot))

    def stream(self, stream: str) -> Call[Json]:
        return Call("GET", _path("streams", stream), dict)

    def streams(self, after: str | None, limit: int | None) -> Call[Json]:
        return Call("GET", "/streams", dict, query={"after": after, "limit": limit})

    def models(self) -> Call[list[Json]]:
        return Call("GET", "/models", lambda reply: list(reply["models"]))

    def model(self, name: str) -> Call[Json]:
        return Call("GET", _path("models", name), dict)

    def predict(self, stream: str, steps: int) -> Call[Forecast]:
        path = f"{_path('streams', stream)}/predict"
        return Call("GET", path, parse_forecast, query={"steps": steps}, steps=steps)

    def generate(
        self,
        steps: int,
        samples: int,
        seed: int | None,
        model: str | None,
        stream: str | None,
        direction: str | None,
    ) -> Call[Samples]:
        source = {"model": model, "stream": stream, "direction": direction}
        query = {"steps": steps, "samples": samples, "seed": seed, **source}
        return Call("GET", "/generate", parse_samples, query=query, steps=steps * samples)

    def _remember(self, reply: Json) -> Json:
        self._places[reply["stream"]] = Place(reply["incarnation"], reply["next_seq"])
        return reply


def _path(collection: str, name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ClientError(f"{name!r} cannot be a name: use one that is not empty and has no slash")
    return f"/{collection}/{quote(name, safe='')}"


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _json(value: Any) -> str:
    """A NaN goes out as it is, so that the service's refusal can name its channel."""
    return json.dumps(value, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    """NumPy arrays and scalars. A masked entry becomes null."""
    if not hasattr(value, "tolist"):
        raise ClientError(f"cannot send a {type(value).__name__}; use a list or a NumPy array")
    return value.tolist()

"""Each exchange with the service, without the I/O, so that both clients share one definition."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from refh_client.errors import ClientError, ServiceError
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


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    parse: Callable[[Json], T]
    body: Json | None = None
    query: Json = field(default_factory=dict)

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        content, headers = None, {}
        if self.body is not None:
            # A NaN goes out as it is, so that the service's refusal can name its channel.
            content = json.dumps(_given(self.body), separators=(",", ":"), default=_plain)
            headers["content-type"] = "application/json"
        return http.build_request(
            self.method, self.path, content=content, params=_given(self.query), headers=headers
        )

    def result(self, response: httpx.Response) -> T:
        try:
            reply = {} if response.status_code == httpx.codes.NO_CONTENT else response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            detail = f"{response.url} did not answer as a refh service does; check the address"
            raise ServiceError(response.status_code, {"detail": detail})
        if not response.is_success:
            raise ServiceError(response.status_code, reply)
        return self.parse(reply)


class Calls:
    """Remembers each stream's incarnation, so that a restart is an error and never silent."""

    def __init__(self) -> None:
        self._incarnations: dict[str, str] = {}

    def observe(
        self,
        stream: str,
        key: str,
        values: Any,
        model: str | None,
        include: Sequence[str] | None,
        seq: int | None,
    ) -> Call[Step]:
        incarnation = self._incarnations.get(stream)
        body = {key: values, "model": model, "include": include, "seq": seq}
        return Call(
            "POST",
            f"{_path('streams', stream)}/observe",
            lambda reply: parse_step(self._remember(reply)),
            body | {"incarnation": incarnation},
        )

    def open(
        self, stream: str, model: str | None, channel_ids: Sequence[str] | None, bin_s: float | None
    ) -> Call[Json]:
        body = {"model": model, "channel_ids": channel_ids, "bin_s": bin_s}
        return Call("PUT", _path("streams", stream), self._remember, body)

    def reset(self, stream: str) -> Call[Json]:
        return Call("POST", f"{_path('streams', stream)}/reset", self._remember)

    def delete(self, stream: str) -> Call[None]:
        self._incarnations.pop(stream, None)
        return Call("DELETE", _path("streams", stream), lambda _: None)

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
        return Call("GET", path, parse_forecast, query={"steps": steps})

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
        return Call("GET", "/generate", parse_samples, query=query)

    def _remember(self, reply: Json) -> Json:
        self._incarnations[reply["stream"]] = reply["incarnation"]
        return reply


def _path(collection: str, name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ClientError(f"{name!r} cannot be a name: use one that is not empty and has no slash")
    return f"/{collection}/{quote(name, safe='')}"


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _plain(value: Any) -> Any:
    """NumPy arrays and scalars. A masked entry becomes null."""
    if not hasattr(value, "tolist"):
        raise ClientError(f"cannot send a {type(value).__name__}; use a list or a NumPy array")
    return value.tolist()

"""One exchange with the service, without the I/O, so that both clients share one definition."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from refh_client import binary
from refh_client.errors import ClientError, ServiceError
from refh_client.results import Json

T = TypeVar("T")

_SECONDS_PER_STEP = 0.01


@dataclass(frozen=True)
class Reply:
    """As HTTP would give it, whatever carried it."""

    status: int
    content: bytes


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    parse: Callable[[Any], T]
    """Given the reply's JSON, or its bytes if the body was binary."""
    body: str | bytes | None = None
    query: Json = field(default_factory=dict)
    steps: int = 0
    """How many frames the service has to compute, which earns the call more time."""
    refused: Callable[[ServiceError, bool], T] | None = None
    """Given a refusal, and whether an earlier attempt may have been applied. It may raise."""
    socket: str | None = None
    """The path of a WebSocket that can carry it."""

    def seconds(self, least: float | None) -> float:
        return (least or 0) + self.steps * _SECONDS_PER_STEP

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        kind = binary.MEDIA_TYPE if isinstance(self.body, bytes) else "application/json"
        return http.build_request(
            self.method,
            self.path,
            content=self.body,
            params=given(self.query),
            headers={"content-type": kind} if self.body else None,
            timeout=self.seconds(http.timeout.read),
        )

    def result(self, reply: Reply, retried: bool) -> T:
        if reply.status == 200 and isinstance(self.body, bytes) and reply.content[:2] == b"rf":
            return self.parse(reply.content)
        try:
            fields = {} if reply.status == httpx.codes.NO_CONTENT else json.loads(reply.content)
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            detail = f"{self.path} did not answer as a refh service does; check the address"
            raise ServiceError(reply.status, {"detail": detail})
        if httpx.codes.is_success(reply.status):
            return self.parse(fields)
        error = ServiceError(reply.status, fields)
        if self.refused and httpx.codes.is_client_error(reply.status):
            return self.refused(error, retried)
        raise error


def path_of(collection: str, name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ClientError(f"{name!r} cannot be a name: use one that is not empty and has no slash")
    return f"/{collection}/{quote(name, safe='')}"


def socket_of(stream: str) -> str:
    return f"{path_of('streams', stream)}/ws"


def given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def to_json(value: Any) -> str:
    """A NaN goes out as it is, so that the service's refusal can name its channel."""
    return json.dumps(value, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    """NumPy arrays and scalars. A masked entry becomes null."""
    if not hasattr(value, "tolist"):
        raise ClientError(f"cannot send a {type(value).__name__}; use a list or a NumPy array")
    return value.tolist()

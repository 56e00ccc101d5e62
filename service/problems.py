"""Refusals, as RFC 9457 problem details with a stable `code`."""

from functools import partial
from http import HTTPStatus
from typing import Any

import orjson

from refh.errors import FrameError, RefhError
from service.logs import log
from service.record import StoreError

MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    # Apart, because Chromium would not ask for a password if they shared a header.
    401: [
        (b"www-authenticate", b'Basic realm="refh: the password is the API key"'),
        (b"www-authenticate", b"Bearer"),
    ],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}


class Problem(RefhError):
    def __init__(self, status: int, code: str, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.status, self.code, self.extra = status, code, extra

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Problem, **self.extra), (self.status, self.code, str(self))

    def fields(self) -> dict[str, Any]:
        return {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "code": self.code,
            "detail": str(self).encode(errors="backslashreplace").decode(),
            **self.extra,
        }

    def body(self) -> bytes:
        return orjson.dumps(self.fields())

    def headers(self) -> list[tuple[bytes, bytes]]:
        return _HEADERS.get(self.status, [])


def invalid(errors: Any) -> Problem:
    """From pydantic's list of errors, without the input that it would echo."""
    parts = [
        f"{'.'.join(str(part)[:40] for part in error['loc']) or 'body'}: {error['msg']}"
        for error in errors[:3]
    ]
    return Problem(422, "invalid_request", "; ".join(parts))


def as_problem(error: Exception) -> Problem:
    """One that nobody raised on purpose is logged."""
    match error:
        case Problem():
            return error
        case StoreError():
            detail = f"the store is out of reach ({error}); send the same request again shortly"
            return Problem(503, "store_unavailable", detail)
        case FrameError():
            return Problem(422, "invalid_frame", str(error))
        case RefhError():
            return Problem(422, "invalid_request", str(error))
    log.error("A request failed", exc_info=error)
    return Problem(500, "internal_error", "the service failed; its log has the cause")

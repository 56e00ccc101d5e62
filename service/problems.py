"""Refusals, as RFC 9457 problem details with a stable `code`."""

from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from refh.errors import FrameError, RefhError
from service.record import StoreError

MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="refh: the password is the API key", Bearer'},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class Problem(RefhError):
    def __init__(self, status: int, code: str, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.status, self.code, self.extra = status, code, extra

    def response(self) -> Response:
        body = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "code": self.code,
            "detail": str(self).encode(errors="backslashreplace").decode(),
            **self.extra,
        }
        return Response(orjson.dumps(body), self.status, _HEADERS.get(self.status), MEDIA_TYPE)


def invalid(errors: Any) -> Problem:
    """From pydantic's list of errors, without the input that it would echo."""
    parts = [
        f"{'.'.join(str(part)[:40] for part in error['loc']) or 'body'}: {error['msg']}"
        for error in errors[:3]
    ]
    return Problem(422, "invalid_request", "; ".join(parts))


def install_handlers(app: FastAPI) -> None:
    for kind in (RefhError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    response = _as_problem(error).response()
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _as_problem(error: Exception) -> Problem:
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
        case RequestValidationError():
            return invalid(error.errors())
        case ClientDisconnect():
            return Problem(400, "invalid_request", "the connection closed before the body ended")
        case HTTPException(status_code=404):
            return Problem(404, "not_found", "there is no such route; /docs lists them")
        case HTTPException(status_code=405):
            return Problem(405, "method_not_allowed", "this route takes another method; see /docs")
        case HTTPException():
            return Problem(error.status_code, "invalid_request", str(error.detail))
    return Problem(500, "internal_error", "the service failed; its log has the cause")

"""FastAPI's own errors, and those of the routes, as problem details."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from refh.errors import RefhError
from service.bodies import refuse
from service.problems import Problem, as_problem, invalid


def install_handlers(app: FastAPI) -> None:
    for kind in (RefhError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            problem = invalid(error.errors())
        case HTTPException(status_code=404):
            problem = Problem(404, "not_found", "there is no such route; /docs lists them")
        case HTTPException(status_code=405):
            problem = Problem(405, "method_not_allowed", "it takes another method; see /docs")
        case HTTPException():
            problem = Problem(error.status_code, "invalid_request", str(error.detail))
        case _:
            problem = as_problem(error)
    response = refuse(problem)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response

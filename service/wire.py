"""JSON in and out. The standard encoder would cost more than a step, so this uses orjson."""

import asyncio
import json
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from refh.arrays import Floats
from refh.model import Model, by_kind, health_of
from service import limits
from service.engine import Observed
from service.intake import positions
from service.problems import Problem, invalid
from service.record import Record

Body = TypeVar("Body", bound=BaseModel)


class Bodies:
    """Reads requests' JSON, and bounds the memory that they take together."""

    def __init__(self) -> None:
        self._held = 0

    async def read(self, request: Request, schema: type[Body]) -> Body:
        """An empty body is an empty object."""
        raw = bytearray()
        self._check(int(request.headers.get("content-length", 0)), 0)
        try:
            async with asyncio.timeout(limits.BODY_S):
                async for chunk in request.stream():
                    self._check(len(raw), len(chunk))
                    raw += chunk
                    self._held += len(chunk)
        except TimeoutError:
            detail = f"the body took over {limits.BODY_S:g} s to arrive; send it again"
            raise Problem(408, "timeout", detail) from None
        finally:
            self._held -= len(raw)
        try:
            return schema.model_validate(_parse(raw or bytearray(b"{}")))
        except ValidationError as error:
            raise invalid(error.errors()) from None

    def _check(self, size: int, more: int) -> None:
        if size + more > limits.BODY_BYTES:
            detail = f"the body is over {limits.BODY_BYTES >> 20} MiB; send fewer frames at a time"
            raise Problem(413, "too_large", detail)
        if size and self._held + more > limits.IN_FLIGHT_BYTES:
            raise Problem(429, "overloaded", "too many large bodies are arriving; retry shortly")


def _parse(raw: bytearray) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        try:
            # Python and MATLAB write NaN and Infinity. Read them, to refuse them by channel.
            return json.loads(raw)
        except (ValueError, RecursionError):
            detail = f'the body is not JSON ({error.msg}); send an object such as {{"counts": [0]}}'
            raise Problem(422, "invalid_json", detail) from None


def reply(body: Any, status: int = 200) -> Response:
    content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(content, status, media_type="application/json")


def stream_body(stream: str, record: Record) -> dict[str, Any]:
    return _identity(stream, record) | {"next_seq": record.next_seq}


def health_body(record: Record, model: Model) -> dict[str, Any]:
    return {"health": asdict(health_of(model, record.row()))}


def observed_body(stream: str, observed: Observed, single: bool) -> dict[str, Any]:
    model = observed.model
    body, names = _identity(stream, observed.record), model.info.output_names
    order = _sender_columns(observed.record, model)
    if observed.missed:
        body["missed"] = observed.missed
    results = []
    for seq, outputs in enumerate(observed.outputs, observed.seq):
        result: dict[str, Any] = {"seq": seq, **outputs}
        if "decoded" in result:
            result["decoded"] = dict(zip(names, result["decoded"], strict=True))
        if "probabilities" in result:
            result["probabilities"] = by_kind(result["probabilities"], model.info)
        for name in ("filtered", "prediction") if order else ():
            if result.get(name) is not None:
                result[name] = result[name][order]
        results.append(result)
    return body | (results[0] if single else {"results": results})


def by_name(decoded: Floats, model: Model) -> list[dict[str, Any]]:
    return [dict(zip(model.info.output_names, row, strict=True)) for row in decoded]


def in_sender_order(values: Floats, record: Record | None, model: Model) -> Floats:
    order = _sender_columns(record, model)
    return np.take(values, order, axis=-1) if order else values


def _sender_columns(record: Record | None, model: Model) -> list[int] | None:
    if record is None or record.channel_ids is None:
        return None
    return positions(record.channel_ids, model.info.channel_ids)


def _identity(stream: str, record: Record) -> dict[str, Any]:
    return {
        "stream": stream,
        "incarnation": record.incarnation,
        "model": record.model,
        "model_hash": record.model_hash,
    }

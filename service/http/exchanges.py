"""From a message with frames to its reply, both in pieces: parse it, apply it, and encode.

Whatever would hold up the event loop goes to a worker process, or is done with pauses.
"""

import asyncio

from refh.pausing import collect
from service import limits
from service.engine import long_messages
from service.engine.bulk import observe_bulk
from service.engine.engine import Engine
from service.http import long_bulk
from service.problems import Problem
from service.protocol import (
    binary_replies,
    binary_requests,
    binary_versions,
    json_arrays,
    json_form,
)
from service.protocol.observation import Encoding, Observation

_JSON_ROWS_AT_ONCE = 64
_BINARY_ROWS_AT_ONCE = 512


async def of_one_stream(
    engine: Engine, stream: str, body: list[bytes], encoding: Encoding
) -> list[bytes]:
    """Apply one stream's message, and return the reply."""
    if sum(map(len, body)) > limits.INLINE_BYTES:
        width = await long_messages.widest_frame(engine.repository, stream)
        workers = engine.frame_workers
        request = await long_messages.parse_in_worker(body, stream, encoding, width, workers)
    else:
        request = await long_messages.parse_here(body, stream, encoding, engine.budget)
    observed = await engine.observe(request)
    return observed.encoded or await collect(encoding.encode(observed))


async def of_binary_bulk(engine: Engine, body: list[bytes]) -> list[bytes]:
    """Apply a binary message for many streams, and return the reply."""
    if sum(map(len, body)) > limits.INLINE_BYTES:
        raw = await asyncio.to_thread(b"".join, body)  # A large join releases the GIL.
    else:
        raw = b"".join(body)
    body.clear()
    version = binary_versions.reply_version(raw)
    message = binary_requests.parse_bulk(raw)
    await engine.budget.wait_for_room(len(message.streams))
    frames = binary_requests.arrays_in(message)
    observed = None if frames is None else await engine.cohorts.observe(frames)
    if observed is not None:
        return binary_replies.encode_bulk_observed(observed, version)
    requests = await collect(binary_requests.observations_in(message), _BINARY_ROWS_AT_ONCE)
    result = await observe_bulk(engine, requests)
    return await collect(binary_replies.encode_bulk(result.groups, result.refused, version))


async def of_json_bulk(engine: Engine, body: list[bytes]) -> list[bytes]:
    """Apply a JSON message for many streams, and return the reply."""
    size = sum(map(len, body))
    if size > limits.INLINE_BYTES:
        width = await long_messages.widest_frame(engine.repository)
        rows = await long_bulk.parse_rows(body, width, engine.frame_workers)
    else:
        await long_messages.prepare_to_parse(engine.budget, size)
        rows = await collect(json_form.parse_bulk(b"".join(body)), _JSON_ROWS_AT_ONCE)
    await engine.budget.wait_for_room(len(rows))
    frames = json_arrays.arrays_in(rows)
    observed = None if frames is None else await engine.cohorts.observe(frames)
    if frames is not None and observed is not None:
        return await collect(json_form.encode_bulk_observed(frames.streams, observed))

    requests = [row.parsed for row in rows if isinstance(row.parsed, Observation)]
    result = await observe_bulk(engine, requests)
    for index, row in enumerate(rows):
        if isinstance(row.parsed, Problem):
            result.refused[index] = row.parsed
    ids = [row.stream for row in rows]
    return await collect(json_form.encode_bulk(ids, result.groups, result.refused))

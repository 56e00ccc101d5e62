"""What the dashboard says about streams, in its list and above its plots."""

import asyncio
from dataclasses import asdict
from typing import Any

from refh.arrays import as_rows
from refh.live.outlook import health_of
from refh.model import Model
from refh.watchdog import alert_names
from service.engine.pending import outlined
from service.engine.repository import Repository
from service.protocol.json_form import stream_body
from service.stores.record import Record

_LISTED = 50
_SEARCHED = 1000
"""The list has that many streams: the most recently active among this many, in order of id."""


async def list_streams(repository: Repository, prefix: str) -> dict[str, Any]:
    """Return the streams whose ids start with the prefix, and whether there are `more`."""
    found = await _starting_with(repository, prefix)
    live = [(stream, record) for stream, record in found if not repository.is_idle(record)]
    live.sort(key=lambda pair: _last_frame_time(pair[1]) or 0, reverse=True)
    rows = []
    for stream, listed in live[:_LISTED]:
        record = listed
        if listed.is_behind:
            present = await repository.find(stream)
            record = present if present is not None and present.live else listed
        # A list does not load the checkpoints that are no longer served.
        model = repository.models.loaded(record.model_hash)
        rows.append(summarise(stream, record, model, repository.clock()))
        await asyncio.sleep(0)
    return {"streams": rows, "more": len(live) > _LISTED or len(found) >= _SEARCHED}


def summarise(stream: str, record: Record, model: Model | None, now: float) -> dict[str, Any]:
    """Return where a stream stands, and how it is. Without its model, `health` is None."""
    last_frame_time = _last_frame_time(record)
    health = None
    alerts = []
    if model is not None:
        health = asdict(health_of(model, record.settings.options, record.state))
        alerts = alert_names(as_rows(record.state)[0, model.core.alerts_column])
    if record.settings.recording_full:
        alerts.append("recording_full")
    return stream_body(stream, record) | {
        "idle_s": None if last_frame_time is None else max(now - last_frame_time, 0),
        "health": health,
        "alerts": alerts,
        "recording": None if record.recording is None else record.recording.shown(running=True),
    }


def _last_frame_time(record: Record) -> float | None:
    """Return when a stream last had a frame, if it has. A change of options is not a frame."""
    after_frame = record.answered_by or record
    return None if after_frame.last is None else after_frame.written


async def _starting_with(repository: Repository, prefix: str) -> list[tuple[str, Record]]:
    """Return the first live streams whose ids start with the prefix."""
    found = []
    exact = await repository.store.get(prefix) if prefix else None
    if exact is not None and exact.live:
        found.append((prefix, outlined(exact)))
    async for page in repository.pages(after=prefix):
        matching = [(stream, record) for stream, record in page if stream.startswith(prefix)]
        found += [(stream, record.without_learner()) for stream, record in matching]
        if len(matching) < len(page) or len(found) >= _SEARCHED:
            break
    return found

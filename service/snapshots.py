"""A stream's state as JSON that a user can keep, and the checks before one is restored."""

import base64
import hashlib
import json
from typing import Any

import numpy as np

from refh.model import Model
from service.problems import Problem
from service.record import Record, as_rows
from service.schemas import SNAPSHOT_VERSION, Snapshot

_LARGEST = 1e12
"""Far above anything in a real state, and far enough below float32's limit for the next step."""


def export(record: Record) -> dict[str, Any]:
    fields = {
        "format": "refh-snapshot",
        "format_version": SNAPSHOT_VERSION,
        "model": record.model,
        "model_hash": record.model_hash,
        "next_seq": record.next_seq,
        "channel_ids": record.channel_ids,
        "state": base64.b64encode(record.state).decode(),
    }
    return fields | {"checksum": checksum(fields)}


def checksum(fields: dict[str, Any]) -> str:
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def check_whole(snapshot: Snapshot) -> None:
    if checksum(snapshot.model_dump(exclude={"checksum"})) != snapshot.checksum:
        raise _damaged("it does not match its checksum")
    if snapshot.format_version != SNAPSHOT_VERSION or not snapshot.model.isprintable():
        raise _damaged("no refh wrote it")


def state_of(snapshot: Snapshot, model: Model) -> bytes:
    """One bad number would ruin a stream for good, so the state must be one that could arise."""
    core = model.core
    try:
        state = base64.b64decode(snapshot.state, validate=True)
    except ValueError:
        raise _damaged("its state is not base64") from None
    if len(state) != core.initial_state(1).nbytes:
        raise _damaged("its state has the wrong length for the model")
    row = as_rows(state)
    parts = core.parts(row)
    with np.errstate(invalid="ignore"):
        bounded = (np.abs(row) < _LARGEST).all()
    rates = core.monitor.mean + core.monitor.floor + parts.monitor[0, : len(core.mean_counts)]
    possible = bounded and parts.prediction.min() >= 0 and rates.min() > 0
    if not possible or parts.prediction.max() > core.family.largest + 2:
        raise _damaged("its state holds impossible values")
    return state


def _damaged(why: str) -> Problem:
    detail = f"the snapshot is damaged: {why}; send it exactly as GET returned it"
    return Problem(422, "invalid_snapshot", detail)

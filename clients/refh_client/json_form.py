"""Write requests as JSON, and turn JSON replies into results."""

import json
from typing import Any

import numpy as np

from refh_client.errors import ClientError, ServiceError
from refh_client.fields import FIELDS, Field, Layout
from refh_client.numbering import NumberedFrames
from refh_client.results import Acknowledgement, Floats, Forecast, Json, Samples, Step, StreamResult

MEDIA_TYPE = "application/json"


def encode(value: Any) -> str:
    """Write `value`, which may hold NumPy arrays, as compact JSON.

    A NaN is written as it is, so that the service's refusal can name its channel.
    """
    return json.dumps(value, separators=(",", ":"), default=_to_builtin)


def without_none(values: Json) -> Json:
    """Drop the entries that are None, for which the service then uses its defaults."""
    return {name: value for name, value in values.items() if value is not None}


def sequence_fields(frames: NumberedFrames) -> Json:
    """Return the fields of a request that put `frames` in sequence."""
    fields: Json = {"seq": frames.seq, "on_gap": "refuse" if frames.refuse_gap else "fill"}
    if frames.incarnation is not None:
        fields["incarnation"] = frames.incarnation
    if frames.new_trial:  # It is left out otherwise, because an older service would refuse it.
        fields["new_trial"] = True
    return fields


def parse_error(row: Json) -> ServiceError | None:
    """Return the error in one row of the reply to a bulk request, if it has one."""
    problem = row.get("error")
    return ServiceError(problem["status"], problem) if problem else None


def parse_stream_result(reply: Json) -> StreamResult:
    """Parse the reply to one stream's frames, or one row of the reply to a bulk request."""
    error = parse_error(reply)
    if error is not None:
        return error
    single = "results" not in reply
    frames = [reply] if single else reply["results"]
    fields = {field.name: _parse_field(field, frames, single) for field in FIELDS}
    step = Step(
        seq=frames[0]["seq"],
        missed=reply.get("missed", 0),
        output_names=tuple(frames[0].get("decoded") or frames[0].get("decoded_sd") or ()),
        model_hash=reply.get("model_hash"),
        **fields,
    )
    return Acknowledgement(step, reply["incarnation"])


def parse_forecast(reply: Json) -> Forecast:
    """Parse the reply to `GET /streams/{id}/predict`."""
    return Forecast(
        output_names=tuple(reply["decoded"][0]),
        prediction=np.array(reply["prediction"], dtype=np.float32),
        decoded=_stack_named(reply["decoded"]),
    )


def parse_samples(reply: Json) -> Samples:
    """Parse the reply to `GET /generate`."""
    return Samples(
        model=reply["model"],
        direction=reply["direction"],
        seed=reply["seed"],
        output_names=tuple(reply["decoded"][0][0]),
        frames=np.array(reply["frames"], dtype=np.float32),
        decoded=np.stack([_stack_named(sample) for sample in reply["decoded"]]),
    )


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy array or scalar to Python's own types. A masked entry becomes None."""
    if not hasattr(value, "tolist"):
        raise ClientError(f"cannot send a {type(value).__name__}; use a list or a NumPy array")
    return value.tolist()


def _parse_field(field: Field, frames: list[Json], single: bool) -> Any:
    """Gather one field from each frame's reply. If `single` is true, leave out the time axis."""
    if field.layout is Layout.NAMES:
        names = [frame.get(field.name, []) for frame in frames]
        return names[0] if single else names
    if field.name not in frames[0]:
        return {} if field.layout is Layout.BY_CLASS else None
    rows = [frame[field.name] for frame in frames]
    if field.layout is Layout.BY_CLASS:
        return _parse_by_class(rows, single)
    if rows[0] is None and field.layout is not Layout.SCALAR:
        return None
    if field.layout is Layout.BY_OUTPUT:
        values = _stack_named(rows)
    else:
        values = np.array(rows, dtype=np.float32)  # A null becomes NaN.
    return values[0] if single else values


def _parse_by_class(rows: list[Json], single: bool) -> dict[str, dict[str, Floats]]:
    """Turn each frame's `[category][class]` numbers into `[category][class]` arrays over time."""
    named = {}
    for category, classes in rows[0].items():
        table = _stack_named([row[category] for row in rows])
        columns = table[0] if single else table.T
        named[category] = dict(zip(classes, columns, strict=True))
    return named


def _stack_named(rows: list[dict[str, float]]) -> Floats:
    """Stack T objects that have the same K keys into a (T, K) array."""
    return np.array([list(row.values()) for row in rows], dtype=np.float32)

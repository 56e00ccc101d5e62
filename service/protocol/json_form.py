"""Requests that carry frames, and their replies, as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from refh.arrays import Floats, as_bytes
from refh.families import Family
from refh.fields import DEFAULT_FIELDS, TABLE, by_class
from refh.frames import check_frame, check_frames
from refh.model import Model
from refh.watchdog import alert_names
from service import limits
from service.problems import Problem
from service.protocol.json_text import check_size, dumps, loads, with_lists
from service.protocol.observation import BulkObserved, Encoding, Observation, Observed
from service.protocol.schemas import BulkRequest, BulkRow, ObserveRequest, validate
from service.stores.record import Record

MEDIA_TYPE = "application/json"


@dataclass(slots=True)
class OneFrame:
    """The `counts` of a request, as `Counts`."""

    values: Any
    frames: int = 1

    def checked(self, index: int, family: Family, channel_ids: Sequence[str]) -> bytes:
        return as_bytes(check_frame(self.values, family, channel_ids))


class FrameList:
    """The `frames` of a request, as `Counts`."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.frames = len(values)

    def checked(self, index: int, family: Family, channel_ids: Sequence[str]) -> bytes:
        return as_bytes(check_frames(self.values, family, channel_ids))


class Row(NamedTuple):
    """One row of a request for many streams.

    Attributes:
        stream: The stream that it names, or None if that is not printable text.
        parsed: Its request, or its fault if it is not well formed.
    """

    stream: str | None
    parsed: Observation | Problem


def parse_observation(raw: bytes, stream: str) -> Observation:
    """Parse the body of `POST /streams/{id}/observe`."""
    body = validate(loads(raw), ObserveRequest)
    single = body.counts is not None
    if single == (body.frames is not None):
        raise Problem(422, "invalid_request", "give either `counts` (one frame) or `frames`")
    if not single and not (isinstance(body.frames, list) and body.frames):
        raise Problem(422, "invalid_request", "`frames` must be a list of one or more frames")
    return Observation(
        stream=stream,
        counts=OneFrame(body.counts) if single else FrameList(body.frames),
        single=single,
        fields=_wanted_fields(body.include),
        seq=body.seq,
        refuse_gap=body.on_gap == "refuse",
        incarnation=body.incarnation,
        model=body.model,
        new_trial=body.new_trial,
        behavior=_as_list(body.behavior) if single else body.behavior,
        time_s=_as_list(body.time_s) if single else body.time_s,
    )


def encode_observed(observed: Observed, uniform: bool = False) -> Iterable[bytes]:
    """Write the reply to `POST /streams/{id}/observe`, in pieces.

    If `uniform`, and any of its `results` has `alerts`, they all get that key. MATLAB reads a list
    of objects as a struct array only if they all have the same keys, and programs that were written
    before there were alerts depend on getting one.
    """
    if observed.requests[0].single:
        return [dumps(_frame_reply(observed, 0))]
    record = observed.changes[0].new
    last = record.last
    assert last
    all_have_alerts = uniform and observed.outputs["alerts"].any()

    def result_of(row: int) -> bytes:
        result: dict[str, Any] = {}
        _add_frame(result, observed, row=row, seq=last.seq + row)
        if all_have_alerts:
            result.setdefault("alerts", [])
        return dumps(result)

    results = map(result_of, range(record.next_seq - last.seq))
    return with_lists(_reply_head(observed, 0), results=results)


ENCODING = Encoding(MEDIA_TYPE, parse_observation, encode_observed, check_size)
MATLAB_ENCODING = replace(ENCODING, encode=partial(encode_observed, uniform=True))


def parse_bulk(raw: bytes) -> Iterator[Row]:
    """Parse the body of `POST /observe`, row by row. A row that is not well formed fails alone."""
    body = validate(loads(raw), BulkRequest)
    if len(body.streams) > limits.ROWS:
        raise limits.too_many("streams", len(body.streams), limits.ROWS)
    fields = _wanted_fields(body.include)
    for index, value in enumerate(body.streams):
        try:
            row = validate(value, BulkRow)
        except Problem as problem:
            yield Row(_printable_id(value), problem.bare())
            continue
        request = Observation(
            stream=row.stream,
            counts=OneFrame(row.counts),
            fields=fields,
            seq=row.seq,
            refuse_gap=row.on_gap == "refuse",
            incarnation=row.incarnation,
            model=body.model if row.model is None else row.model,
            index=index,
            new_trial=row.new_trial,
            behavior=_as_list(row.behavior),
            time_s=_as_list(row.time_s),
        )
        yield Row(_printable_id(value), request)


def encode_bulk(
    ids: list[str | None], groups: list[Observed], refused: dict[int, Problem]
) -> Iterator[bytes]:
    """Write the reply to `POST /observe` in pieces, with the rows in the request's order."""
    places = {}
    for group in groups:
        for row, request in enumerate(group.requests):
            places[request.index] = (group, row)

    def result_of(index: int) -> dict[str, Any]:
        if index in refused:
            return {"stream": ids[index], "error": refused[index].fields()}
        return _frame_reply(*places[index])

    return with_lists({}, results=(dumps(result_of(index)) for index in range(len(ids))))


def encode_bulk_observed(streams: Sequence[str], observed: BulkObserved) -> Iterator[bytes]:
    """Write the reply to `BulkFrames`, in pieces."""
    seqs = observed.seqs.tolist()
    incarnations = observed.incarnations.astype(str).tolist()

    def result_of(row: int) -> bytes:
        body = _identity(streams[row], incarnations[row], observed.name, observed.model.hash)
        _add_frame(body, observed, row=row, seq=seqs[row])
        return dumps(body)

    return with_lists({}, results=map(result_of, range(len(streams))))


def stream_body(stream: str, record: Record) -> dict[str, Any]:
    """Return the reply that says where a stream stands."""
    body = _identity(stream, record.incarnation, record.model, record.model_hash)
    return body | {"next_seq": record.next_seq}


def by_output(decoded: Floats, model: Model) -> dict[str, Any]:
    """Name each of one frame's decoded values."""
    return dict(zip(model.info.output_names, decoded, strict=False))


def _reply_head(observed: Observed, index: int) -> dict[str, Any]:
    """Return what the reply for stream number `index` of a result has once, and not by frame."""
    record = observed.changes[index].new
    assert record.last
    stream = observed.requests[index].stream
    body = _identity(stream, record.incarnation, record.model, record.model_hash)
    if record.last.missed:
        body["missed"] = record.last.missed
    return body


def _frame_reply(observed: Observed, index: int) -> dict[str, Any]:
    """Return the reply for stream number `index` of a result that has one frame of each."""
    last = observed.changes[index].new.last
    assert last
    body = _reply_head(observed, index)
    _add_frame(body, observed, row=index, seq=last.seq)
    return body


def _add_frame(body: dict[str, Any], observed: Observed | BulkObserved, row: int, seq: int) -> None:
    """Add one frame's index and output fields to a body."""
    body["seq"] = seq
    for name, values in observed.outputs.items():
        per = TABLE[name].per
        if values is None:
            body[name] = None
        elif per == "output":
            body[name] = by_output(values[row], observed.model)
        elif per == "class":
            body[name] = by_class(values[row], observed.model.info)
        elif per == "alert":
            if values[row]:
                body[name] = alert_names(values[row])
        else:
            body[name] = values[row]


def _identity(stream: str, incarnation: str, model: str, model_hash: str) -> dict[str, Any]:
    return {"stream": stream, "incarnation": incarnation, "model": model, "model_hash": model_hash}


def _as_list(value: Any) -> list[Any] | None:
    """Return what came with one frame as a list with an entry for each frame, if anything did."""
    return None if value is None else [value]


def _wanted_fields(include: list[str] | None) -> tuple[str, ...]:
    """Return the fields that `include` names, each once."""
    if include is None:
        return DEFAULT_FIELDS
    return tuple(dict.fromkeys(include))


def _printable_id(row: Any) -> str | None:
    """Return the id in a row that may be malformed, if a reply can repeat it."""
    stream = row.get("stream") if isinstance(row, dict) else None
    if isinstance(stream, str) and len(stream) <= limits.NAME_LENGTH and stream.isprintable():
        return stream
    return None

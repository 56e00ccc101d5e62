"""The calls that carry frames. They are numbered, so a retry is safe and no restart is silent."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from refh_client import binary
from refh_client.binary import Counts
from refh_client.call import Call, given, path_of, socket_of, to_json
from refh_client.errors import ServiceError
from refh_client.numbering import Asking, Place
from refh_client.results import Answer, Json, Step, parse_answer

_DEFAULT_FIELDS = binary.FIELDS[:3]


class Observing:
    def __init__(self, places: dict[str, Place], as_binary: bool) -> None:
        self._places, self._as_binary = places, as_binary

    def one(
        self,
        stream: str,
        key: str,
        values: Any,
        model: str | None,
        include: Sequence[str] | None,
        seq: int | None,
    ) -> Call[Step]:
        """`key` is `counts` or `frames`."""
        place, single, path = self._places[stream], key == "counts", path_of("streams", stream)
        counts = Counts.of(_as_frames(values) if single else values)
        number = len(values) if not single and isinstance(values, Sized) else 1
        asking = place.ask(counts.to_bytes() if counts else to_json(values), number, seq)
        fields = _DEFAULT_FIELDS if include is None else include
        packed = self._as_binary and counts and binary.pack(counts, [asking], [model or ""], fields)
        body = packed or to_json(_row(asking, model=model, include=include) | {key: values})

        def applied(reply: Any) -> Step:
            answer = (
                next(binary.unpack(reply, fields, single))[1] if packed else parse_answer(reply)
            )
            assert not isinstance(answer, ServiceError)
            self._places[stream] = Place(answer[1], asking.seq + number)
            return answer[0]

        def refused(error: ServiceError, retried: bool) -> Step:
            if not retried:
                self._places[stream] = place
            raise error

        self._places[stream] = replace(place, doubtful=asking)
        steps = number + min(max(asking.seq - place.next_seq, 0), 10_000)
        socket = socket_of(stream) if single else None
        return Call("POST", f"{path}/observe", applied, body, {}, steps, refused, socket)

    def each(
        self, frames: Mapping[str, Any], model: str | None, include: Sequence[str] | None
    ) -> Call[dict[str, Step | ServiceError]]:
        streams, before = list(frames), {stream: self._places[stream] for stream in frames}
        parts = [Counts.of(_as_frames(values)) for values in frames.values()]
        askings = [
            before[stream].ask(part.to_bytes() if part else to_json(frames[stream]), 1, None)
            for stream, part in zip(streams, parts, strict=True)
        ]
        fields = _DEFAULT_FIELDS if include is None else include
        counts = Counts.stack(parts) if self._as_binary else None
        packed = counts and binary.pack(counts, askings, [model or "", *streams], fields)
        rows = (
            _row(a, stream=s) | {"counts": frames[s]} for a, s in zip(askings, streams, strict=True)
        )
        body = packed or to_json(given({"streams": list(rows), "model": model, "include": include}))

        def answered(reply: Any) -> dict[str, Step | ServiceError]:
            answers: dict[int, Answer] = dict(
                binary.unpack(reply, fields, single=True)
                if packed
                else enumerate(map(parse_answer, reply["results"]))
            )
            for answer in answers.values():
                if isinstance(answer, ServiceError) and answer.status == 503:
                    raise answer
            results: dict[str, Step | ServiceError] = {}
            for index, stream in enumerate(streams):
                if not isinstance(answer := answers[index], ServiceError):
                    results[stream] = answer[0]
                    self._places[stream] = Place(answer[1], askings[index].seq + 1)
                    continue
                results[stream] = answer
                if answer.status < 500:
                    self._places[stream] = before[stream]
            return results

        def refused(error: ServiceError, retried: bool) -> dict[str, Step | ServiceError]:
            if not retried:
                self._places.update(before)
            raise error

        for stream, asking in zip(streams, askings, strict=True):
            self._places[stream] = replace(before[stream], doubtful=asking)
        return Call("POST", "/observe", answered, body, {}, len(streams), refused)


def _as_frames(frame: Any) -> Any:
    return frame[None] if isinstance(frame, np.ndarray) and frame.dtype != object else [frame]


def _row(asking: Asking, **more: Any) -> Json:
    on_gap = "refuse" if asking.refuse_gap else "fill"
    return given({"seq": asking.seq, "on_gap": on_gap, "incarnation": asking.incarnation, **more})

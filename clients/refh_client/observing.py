"""The operations that carry frames.

Each one converts its frames, takes its streams' locks, and numbers the frames. `delivery` then has
them sent, and decides from the replies where the client stands in each stream.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import httpx
import numpy as np

from refh_client import annotations, binary, compatibility, counts, json_form
from refh_client.annotations import Annotations
from refh_client.counts import Counts
from refh_client.delivery import Delivery, Sent
from refh_client.errors import ClientError, ServiceError, UnreachableError
from refh_client.fields import DEFAULT_INCLUDE
from refh_client.known_streams import KnownStreams
from refh_client.messages import Lock, Operation, Request, Response, socket_path, stream_path
from refh_client.numbering import GivenFrames, NumberedFrames
from refh_client.results import Step, StreamResult, in_order
from refh_client.retries import Attempts

_Encode: TypeAlias = Callable[[int], bytes | str]
"""Returns a request's body, given the version to use if that is in the binary form."""


class Observer:
    """The frame-carrying operations of one client."""

    def __init__(self, known: KnownStreams, *, use_binary: bool) -> None:
        self._known = known
        self._positions = known.positions
        self._use_binary = use_binary
        self._binary_version = compatibility.BinaryVersion()

    def observe(
        self,
        stream: str,
        values: Any,
        *,
        single: bool,
        model: str | None,
        include: Sequence[str] | None,
        seq: int | None,
        new_trial: bool = False,
        behavior: Any = None,
        time_s: Any = None,
    ) -> Operation[Step]:
        """Advance one stream. `values` is one frame if `single` is true, and otherwise many."""
        if not _is_flag(new_trial):
            raise ClientError("new_trial must be True or False; it applies to the first frame")
        if seq is not None and seq < 0:
            raise ClientError(f"seq is {seq}; expected a frame's index, from 0")
        path = f"{stream_path(stream)}/observe"
        table = counts.from_frame(values) if single else counts.from_frames(values)
        length = len(values) if not single and isinstance(values, Sized) else 1
        if single:
            annotated = annotations.for_frame(behavior, time_s)
        else:
            annotated = annotations.for_frames(behavior, time_s, length)
        given = GivenFrames(
            content=_content(table, values, annotated),
            length=length,
            seq=None if seq is None else int(seq),
            new_trial=bool(new_trial),
        )

        numbered = yield from self._number({stream: given})
        frames = numbered[stream]
        encode = partial(
            self._encode,
            values,
            table,
            frames,
            annotated,
            single=single,
            model=self._model_to_name(model, numbered),
            include=include,
        )
        new_fields = _new_fields([frames], annotated)
        request = Request(
            "POST",
            path,
            body=self._body(encode, new_fields),
            frames=length,
            socket_path=socket_path(stream) if single else None,
        )

        def send(_waiting: Mapping[str, NumberedFrames]) -> Operation[Sent]:
            """Send the frames, and parse the reply."""
            attempts = Attempts(self._known.retry_policy, request)
            response = yield from self._send(attempts, encode, new_fields)
            result: StreamResult
            if response.refusal_code is not None:
                result = compatibility.explained(response.error(), new_fields)
            elif isinstance(response.content, bytes):
                _, result = next(binary.unpack(response.content, _or_default(include), single))
            else:
                result = json_form.parse_stream_result(response.result(request))
            return Sent({stream: result}, attempts.retried)

        delivery = Delivery(self._known, numbered, model=model, channels={})
        results = yield from delivery.run(send)
        step = self._step_of(stream, results[stream])
        if isinstance(step, ServiceError):
            raise step
        return step

    def observe_each(
        self,
        frames: Mapping[str, Any],
        *,
        model: str | None,
        include: Sequence[str] | None,
        new_trial: bool | Collection[str] = False,
        behavior: Any = None,
        time_s: Any = None,
    ) -> Operation[dict[str, Step | ServiceError]]:
        """Advance many streams by one frame each, in one request."""
        starting = _streams_that_start_a_trial(new_trial, frames)
        annotated = annotations.for_streams(behavior, time_s, frames)
        places = {stream: place for place, stream in enumerate(frames)}
        rows = {}
        given = {}
        channels = {}
        for stream, frame in frames.items():
            rows[stream] = counts.from_frame(frame)
            content = _content(rows[stream], frame, annotated.of_frame(places[stream]))
            given[stream] = GivenFrames(content, length=1, new_trial=stream in starting)
            channels[stream] = len(frame) if rows[stream] is not None else 0

        numbered = yield from self._number(given)

        def send(waiting: Mapping[str, NumberedFrames]) -> Operation[Sent]:
            """Send the frames of the streams that wait."""
            own_annotations = annotated.of_frames([places[stream] for stream in waiting])
            encode = partial(
                self._encode_each,
                {stream: frames[stream] for stream in waiting},
                [rows[stream] for stream in waiting],
                waiting,
                own_annotations,
                model=self._model_to_name(model, waiting),
                include=include,
            )
            new_fields = _new_fields(waiting.values(), own_annotations)
            return self._send_each(list(waiting), encode, new_fields, include)

        delivery = Delivery(self._known, numbered, model=model, channels=channels)
        results = yield from delivery.run(send)
        return {stream: self._step_of(stream, result) for stream, result in results.items()}

    def _number(self, given: Mapping[str, GivenFrames]) -> Operation[dict[str, NumberedFrames]]:
        """Lock the streams, find out where they stand, and give the frames their places.

        If that fails, the frames count as lost, unless the service has refused the call.
        """
        unsent = self._known.unsent
        try:
            yield Lock(given)
            yield from self._known.look_up_positions(given)
        except (ClientError, GeneratorExit) as error:
            if not _is_refusal(error):
                for stream, frames in given.items():
                    unsent.add(stream, frames)
            raise

        numbered = {}
        for stream, frames in given.items():
            self._positions[stream] = unsent.number(stream, self._positions[stream])
            numbered[stream] = self._positions[stream].number(frames)
        return numbered

    def _model_to_name(self, model: str | None, streams: Iterable[str]) -> str | None:
        """Return the `model` that a request for these streams must name, if any."""
        must_name = any(self._positions[stream].must_name(model) for stream in streams)
        return model if must_name else None

    def _step_of(self, stream: str, result: StreamResult) -> Step | ServiceError:
        """Return a result as the user gets it.

        Each output keeps its column when the stream is moved to a model with another order of them.
        Otherwise a rig that reads `decoded[0]` would steer along the wrong axis.
        """
        if isinstance(result, ServiceError):
            return result
        step = result.step
        kept_order = self._positions[stream].output_names
        if step.output_names in ((), kept_order):
            return step
        names = tuple(name for name in kept_order if name in step.output_names)
        return in_order(step, names)

    def _body(self, encode: _Encode, new_fields: list[str]) -> bytes | str:
        """Encode a request in the form that the service is expected to read."""
        return encode(self._binary_version.choose(bool(new_fields)))

    def _encode(
        self,
        values: Any,
        table: Counts | None,
        numbered: NumberedFrames,
        annotated: Annotations,
        version: int,
        *,
        single: bool,
        model: str | None,
        include: Sequence[str] | None,
    ) -> bytes | str:
        """Encode a request for one stream. `table` is `values` converted."""
        if self._use_binary and table is not None:
            packed = binary.pack(
                table,
                [numbered],
                include=_or_default(include),
                model=model,
                annotations=annotated,
                version=version,
            )
            if packed is not None:
                return packed
        fields = json_form.sequence_fields(numbered)
        fields |= json_form.without_none({"model": model, "include": include})
        fields["counts" if single else "frames"] = values
        fields |= annotated.fields_of_frame(0) if single else annotated.fields()
        return json_form.encode(fields)

    def _encode_each(
        self,
        frames: Mapping[str, Any],
        rows: Sequence[Counts | None],
        numbered: Mapping[str, NumberedFrames],
        annotated: Annotations,
        version: int,
        *,
        model: str | None,
        include: Sequence[str] | None,
    ) -> bytes | str:
        """Encode a bulk request. `rows` holds `frames` converted, in the same order."""
        table = counts.stack(rows) if self._use_binary else None
        # The binary form gives every stream every name, which a stream's own model may not know.
        if table is not None and annotated.share_names():
            packed = binary.pack(
                table,
                list(numbered.values()),
                include=_or_default(include),
                model=model,
                stream_ids=list(frames),
                annotations=annotated,
                version=version,
            )
            if packed is not None:
                return packed
        entries = []
        for place, (stream, frame) in enumerate(frames.items()):
            entry = json_form.sequence_fields(numbered[stream]) | annotated.fields_of_frame(place)
            entry["stream"] = stream
            entry["counts"] = frame
            entries.append(entry)
        fields = {"streams": entries, "model": model, "include": include}
        return json_form.encode(json_form.without_none(fields))

    def _send_each(
        self,
        streams: list[str],
        encode: _Encode,
        new_fields: list[str],
        include: Sequence[str] | None,
    ) -> Operation[Sent]:
        """Send a bulk request, and parse the reply."""
        body = self._body(encode, new_fields)
        request = Request("POST", "/observe", body=body, frames=len(streams))
        attempts = Attempts(self._known.retry_policy, request)
        while True:
            response = yield from self._send(attempts, encode, new_fields)
            if response.refusal_code is not None:
                refusal = compatibility.explained(response.error(), new_fields)
                return Sent({}, attempts.retried, refusal)
            reply = response.result(request)
            if isinstance(reply, bytes):
                rows = dict(binary.unpack(reply, _or_default(include), single=True))
            else:
                rows = dict(enumerate(map(json_form.parse_stream_result, reply["results"])))
            if not attempts.retries_rows(rows.values()):
                break

        results = {}
        for place, stream in enumerate(streams):
            row = rows[place]
            if isinstance(row, ServiceError):
                row = compatibility.explained(row, new_fields)
            results[stream] = row
        return Sent(results, attempts.retried)

    def _send(
        self, attempts: Attempts, encode: _Encode, new_fields: list[str]
    ) -> Operation[Response]:
        """Send frames, in the first version of the binary form if the service knows no other."""
        response = yield from attempts.send()
        if response.refusal_code == compatibility.UNSUPPORTED_VERSION and not new_fields:
            self._binary_version.fall_back()
            body = self._body(encode, new_fields)
            attempts.request = replace(attempts.request, body=body, delay_s=0.0)
            response = yield from attempts.send()
        return response


def _is_refusal(error: BaseException) -> bool:
    """Tell whether a call failed because of what it asked, and not because the service is down."""
    if isinstance(error, ServiceError):
        return httpx.codes.is_client_error(error.status)
    return not isinstance(error, UnreachableError | GeneratorExit)


def _is_flag(value: Any) -> bool:
    """Tell whether a value is one truth value, and not a list or an array of them."""
    return isinstance(value, int | np.bool_ | np.integer)


def _streams_that_start_a_trial(new_trial: Any, streams: Collection[str]) -> set[str]:
    """Return the ids that `new_trial` stands for in a request for many streams."""
    if _is_flag(new_trial):
        return set(streams) if new_trial else set()
    if isinstance(new_trial, Mapping):
        new_trial = [stream for stream, starts in new_trial.items() if starts]
    is_collection = isinstance(new_trial, Collection) and not isinstance(new_trial, str)
    if not is_collection or not all(stream in streams for stream in new_trial):
        raise ClientError("new_trial must be True, False, or a list of ids that have a frame")
    return set(new_trial)


def _content(table: Counts | None, values: Any, annotated: Annotations) -> object:
    """Return what identifies frames when they are sent again. `table` is `values` converted.

    As in the service, their labels are part of that, and their timestamps are not.
    """
    written = json_form.encode(values) if table is None else table.to_bytes()
    return written, annotated.behavior


def _new_fields(numbered: Iterable[NumberedFrames], annotated: Annotations) -> list[str]:
    """Return the names of the fields that these frames need and an older service lacks."""
    names = list(annotated.fields())
    if any(frames.new_trial for frames in numbered):
        names.append("new_trial")
    return names


def _or_default(include: Sequence[str] | None) -> Sequence[str]:
    """Spell out the default fields, as the binary form requires."""
    return DEFAULT_INCLUDE if include is None else include

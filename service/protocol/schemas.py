"""The JSON bodies of requests and replies.

The request classes validate. The reply classes only document, because orjson writes the replies.
A class's name and docstring appear on the OpenAPI page, and the names are part of the interface.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    create_model,
)

from refh.fields import DEFAULT_FIELDS, FIELDS, TABLE, OutputField
from service import limits
from service.problems import Problem, invalid_request

Schema = TypeVar("Schema", bound=BaseModel)

_MOST_KEYS = 32
"""pydantic builds an error for each unknown key, and for each wrong item without `fail_fast`."""

Name = Annotated[str, Field(max_length=limits.NAME_LENGTH)]
Ids = Annotated[list[str], Field(fail_fast=True)]


def validate(value: Any, schema: type[Schema]) -> Schema:
    """Check parsed JSON against a request's class, or refuse it with 422."""
    if isinstance(value, dict) and len(value) > _MOST_KEYS:
        detail = f"got {len(value)} fields; give only those among {list(schema.model_fields)}"
        raise Problem(422, "invalid_request", detail)
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        raise invalid_request(error.errors()) from None


if TYPE_CHECKING:
    FieldName = str
else:
    FieldName = Literal[FIELDS]

_FRAME_SCHEMA = {"type": "array", "items": {"type": ["number", "null"], "minimum": 0}}
_FRAMES_SCHEMA = {
    "type": "array",
    "items": _FRAME_SCHEMA | {"type": ["array", "null"]},
    "minItems": 1,
    "maxItems": limits.FRAMES,
}

# pydantic lets any counts through. refh.frames checks them, which is quicker and names the channel.
_Frame = Annotated[Any, WithJsonSchema(_FRAME_SCHEMA)]
_Frames = Annotated[Any, WithJsonSchema(_FRAMES_SCHEMA)]

_LABEL_SCHEMA = {
    "type": ["object", "null"],
    "additionalProperties": {"type": ["number", "string", "null"]},
}
_TIME_SCHEMA = {"type": ["number", "null"]}
_BEHAVIOR = "What the user really did or intended, by output. A reply never uses its own frame's."
_TIME = "The sender's timestamp, which a recording keeps."


def _one_or_list(schema: dict[str, Any]) -> WithJsonSchema:
    """Document a field that has one value with `counts`, and a list of them with `frames`."""
    return WithJsonSchema({"anyOf": [schema, {"type": "array", "items": schema}]})


_Include = Annotated[
    Annotated[list[FieldName], Field(fail_fast=True)] | None,
    Field(description=f"The reply fields. Default: {', '.join(DEFAULT_FIELDS)}."),
]


class StrictRequest(BaseModel):
    # A request's class refuses unknown fields, and converts nothing.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class NumberedRequest(StrictRequest):
    # What says where a request's frames belong.
    seq: int | None = Field(None, ge=0, lt=limits.SEQ, description="The index of the first frame.")
    on_gap: Literal["fill", "refuse"] = Field("fill", description="For a seq that jumps ahead.")
    incarnation: Name | None = Field(
        None, description="From an earlier reply. 409 if the stream has since been replaced."
    )
    model: Name | None = Field(None, description="Needed to open a stream if several are served.")
    new_trial: bool = Field(
        False, description="Restart the filter before the first frame. Tracking and health go on."
    )


class ObserveRequest(NumberedRequest):
    """Give `counts` or `frames`."""

    counts: _Frame = Field(
        None, description="One frame. null marks a channel as missing, which is not zero."
    )
    frames: _Frames = Field(None, description="Frames in order. A null frame was lost.")
    behavior: Annotated[Any, _one_or_list(_LABEL_SCHEMA)] = Field(None, description=_BEHAVIOR)
    time_s: Annotated[Any, _one_or_list(_TIME_SCHEMA)] = Field(None, description=_TIME)
    include: _Include = None


class BulkRow(NumberedRequest):
    """One frame of one stream."""

    stream: str
    counts: _Frame
    behavior: Annotated[Any, WithJsonSchema(_LABEL_SCHEMA)] = Field(None, description=_BEHAVIOR)
    time_s: Annotated[Any, WithJsonSchema(_TIME_SCHEMA)] = Field(None, description=_TIME)


class BulkRequest(StrictRequest):
    """One frame for each of many streams."""

    # Each row is validated by itself, so that a bad one fails alone.
    streams: list[Annotated[Any, WithJsonSchema(BulkRow.model_json_schema())]]
    model: Name | None = Field(None, description="For the rows that name none.")
    include: _Include = None


class ConfigureRequest(StrictRequest):
    """The options that can change while a stream runs. One that is absent stays as it is."""

    model: str | None = Field(
        default=None,
        description="Moves a live stream to it, and drops what the stream has learned.",
    )
    exclude: Ids | None = Field(
        default=None, description="The ids of the channels to treat as missing."
    )
    track: bool | Literal["hold"] | None = Field(
        default=None, description="Follow the rates, hold the present correction, or apply none."
    )
    learn: bool | None = Field(
        default=None,
        description="Labelled frames improve the decoder. false keeps what is learned.",
    )
    record: bool | None = Field(default=None, description="Start a new recording, or end it.")


class OpenRequest(ConfigureRequest):
    """The options of a stream."""

    model: str | None = None
    channel_ids: Ids | None = Field(None, description="The sender's order of channels.")
    bin_s: float | None = Field(default=None, gt=0, description="Refused if it is not the model's.")


class ResetRequest(BaseModel):
    """The body is optional, and anything else in it is ignored."""

    model: str | None = Field(None, description="Moves the stream to that model.")


def _documented(field: OutputField) -> tuple[Any, Any]:
    """Return the type and the description of an output field, as `create_model` takes them."""
    types: dict[str, tuple[Any, Any]] = {
        "output": (dict[str, float], {}),
        "class": (dict[str, dict[str, float]], {}),
        "channel": (list[float], []),
        "unit": (list[float], []),
        "frame": (float, 0.0),
        "alert": (list[str], []),
    }
    json_type, default = types[field.per]
    if field.optional:
        if field.per == "output":
            json_type = dict[str, float | None]
        return json_type | None, Field(None, description=field.description)
    return json_type, Field(default, description=field.description)


if TYPE_CHECKING:

    class FrameResult(BaseModel): ...

else:
    FrameResult = create_model(
        "FrameResult",
        __doc__="The index, the included fields and any alerts of one frame.",
        seq=(int, ...),
        **{name: _documented(field) for name, field in TABLE.items()},
    )


class _StreamIdentity(BaseModel):
    stream: str
    incarnation: str
    model: str
    model_hash: str


_Missed = Annotated[int, Field(description="Frames that seq skipped. Absent if there were none.")]


class FrameReply(FrameResult, _StreamIdentity):
    """The reply to `counts`."""

    missed: _Missed = 0


class FramesReply(_StreamIdentity):
    """The reply to `frames`."""

    missed: _Missed = 0
    results: list[FrameResult]


class StreamReply(_StreamIdentity):
    """Where a stream stands."""

    next_seq: int


class Health(BaseModel):
    """A stream's recent frames, against the training data."""

    drift: bool = Field(description="The rates of the whole population have moved.")
    silent: list[str] = Field(description="The ids of channels that have stopped firing.")
    noisy: list[str] = Field(description="The ids of channels that fire far more than they did.")
    weak: list[str] = Field(description="The ids of channels that fire far less than they did.")
    judged: bool = Field(
        description="False while the stream has had too little input, or has none."
    )
    advice: list[str] = Field(description="What to do, in sentences. Empty if all is well.")


class OptionsInForce(BaseModel):
    """A stream's options."""

    model: str
    exclude: list[str]
    track: bool | Literal["hold"]
    learn: bool
    record: bool
    channel_ids: list[str] = Field(description="The order of the channels in its frames.")


class OptionsReply(StreamReply):
    """Where a stream stands, and its options."""

    options: OptionsInForce
    recording: str | None = Field(description="The id of its running recording.")


class Scores(BaseModel):
    """The mean R² over the outputs, on about the last 30 s of labelled frames."""

    with_learning: float | None = Field(description="As served. null while no label varies.")
    without_learning: float | None = Field(description="Of the model alone, on the same frames.")
    frames: int = Field(description="The labelled frames since the model was last set.")
    learned_frames: int = Field(description="Those of them that were learned from.")


class HealthReply(OptionsReply):
    """Where a stream stands, with its options, its health and its scores."""

    health: Health
    scores: Scores | None = Field(description="null until a frame has had a label.")


class StreamsReply(BaseModel):
    """One page of streams."""

    streams: list[StreamReply]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class RecordingReply(BaseModel):
    """One recording."""

    id: str
    stream: str = Field(description="The stream that it is of, which may be gone.")
    frames: int = Field(description="With those that were lost.")
    bytes: int = Field(description="What it takes of the quota.")
    started: float = Field(description="In seconds since 1970.")
    running: bool = Field(description="Whether its stream is still adding to it.")


class RecordingsReply(BaseModel):
    """One page of recordings."""

    recordings: list[RecordingReply]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class PredictReply(BaseModel):
    """The frames ahead of a stream."""

    prediction: list[list[float]] = Field(description="[step][channel]")
    decoded: list[dict[str, float]]


class GenerateReply(BaseModel):
    """Sampled trajectories."""

    model: str
    direction: Literal["reverse", "forward"]
    seed: int
    frames: list[list[list[float]]] = Field(description="[sample][step][channel], as drawn.")
    decoded: list[list[dict[str, float]]] = Field(description="[sample][step]")


class ProblemReply(BaseModel):
    """RFC 9457 problem details. `detail` names the cause and the fix, and `code` is stable."""

    type: str
    title: str
    status: int
    code: str
    detail: str


class RefusedRow(BaseModel):
    """A row that failed alone."""

    stream: str | None
    error: ProblemReply


class BulkReply(BaseModel):
    """A result for each row."""

    results: list[FrameReply | RefusedRow] = Field(description="In the order of the request.")

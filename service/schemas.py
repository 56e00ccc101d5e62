"""The bodies of requests and replies. The reply classes only document: orjson writes replies."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

from service import limits

FieldName = Literal["decoded", "filtered", "prediction", "hidden", "surprise"]

SNAPSHOT_VERSION = 1

_FRAME = {"type": "array", "items": {"type": ["number", "null"], "minimum": 0}}
_FRAMES = {
    "type": "array",
    "items": _FRAME | {"type": ["array", "null"]},
    "minItems": 1,
    "maxItems": limits.FRAMES,
}


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


# Values are checked by refh.frames, which is quicker and names the channel.
_Frame = Annotated[Any, WithJsonSchema(_FRAME)]
_Include = Annotated[
    list[FieldName] | None,
    Field(description="The reply fields. Default: decoded, filtered, prediction."),
]


class _Numbered(_Request):
    seq: int | None = Field(None, ge=0, lt=limits.SEQ, description="The index of the first frame.")
    on_gap: Literal["fill", "refuse"] = Field("fill", description="For a seq that jumps ahead.")
    incarnation: str | None = Field(
        None, description="From an earlier reply. 409 if the stream has since been replaced."
    )
    model: str | None = Field(None, description="Needed to open a stream if several are served.")


class ObserveRequest(_Numbered):
    """Give `counts` or `frames`."""

    counts: _Frame = Field(
        None, description="One frame. null marks a channel as missing, which is not zero."
    )
    frames: Annotated[Any, WithJsonSchema(_FRAMES)] = Field(
        None, description="Frames in order. A null frame was lost whole."
    )
    include: _Include = None


class BulkRow(_Numbered):
    stream: str
    counts: _Frame


class BulkRequest(_Request):
    # Each row is checked by itself, so that a bad one fails alone.
    streams: list[Annotated[Any, WithJsonSchema(BulkRow.model_json_schema())]]
    model: str | None = Field(None, description="For the rows that name none.")
    include: _Include = None


class OpenRequest(_Request):
    model: str | None = None
    channel_ids: list[str] | None = Field(None, description="The sender's order of channels.")
    bin_s: float | None = Field(default=None, gt=0, description="Refused if it is not the model's.")


class Snapshot(_Request):
    """Send it back as it came."""

    format: Literal["refh-snapshot"]
    format_version: int = Field(ge=0, lt=2**31)
    model: str = Field(max_length=255)
    model_hash: str = Field(pattern="^[0-9a-f]{16}$")
    next_seq: int = Field(ge=0, lt=limits.SEQ)
    channel_ids: list[str] | None = None
    state: str = Field(description="Little-endian float32, in base64.")
    checksum: str

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, fields: Any) -> Any:
        """First of all, because a newer snapshot may have other fields."""
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if type(version) is int and version > SNAPSHOT_VERSION:
            raise ValueError(f"this refh reads format version {SNAPSHOT_VERSION}; upgrade refh")
        return fields


class FrameResult(BaseModel):
    seq: int
    decoded: dict[str, float] = Field({}, description="Behaviour, in the recording's own units.")
    probabilities: dict[str, dict[str, float]] = Field(
        {}, description="By category and kind. It comes with `decoded`, if there is a category."
    )
    filtered: list[float] | None = Field(None, description="Expected counts of this frame.")
    prediction: list[float] = Field([], description="Expected counts of the next frame.")
    hidden: list[float] | None = Field(None, description="The hidden means.")
    surprise: float | None = Field(None, description="Nats per observed channel.")


class _StreamFields(BaseModel):
    stream: str
    incarnation: str
    model: str
    model_hash: str


class FrameReply(FrameResult, _StreamFields):
    missed: int = Field(0, description="Frames that seq skipped. Absent if there were none.")


class FramesReply(_StreamFields):
    missed: int = Field(0, description="Frames that seq skipped. Absent if there were none.")
    results: list[FrameResult]


class StreamReply(_StreamFields):
    next_seq: int


class Health(BaseModel):
    drift: bool = Field(description="The rates of the whole population have moved.")
    silent: list[str] = Field(description="The ids of channels that have stopped firing.")
    noisy: list[str] = Field(description="The ids of channels that fire far more than they did.")


class HealthReply(StreamReply):
    health: Health


class StreamsReply(BaseModel):
    streams: list[StreamReply]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class PredictReply(BaseModel):
    prediction: list[list[float]] = Field(description="[step][channel]")
    decoded: list[dict[str, float]]


class GenerateReply(BaseModel):
    model: str
    direction: Literal["reverse", "forward"]
    seed: int
    frames: list[list[list[float]]] = Field(description="[sample][step][channel], as drawn.")
    decoded: list[list[dict[str, float]]] = Field(description="[sample][step]")


class ProblemReply(BaseModel):
    type: str
    title: str
    status: int
    code: str
    detail: str


class RefusedRow(BaseModel):
    stream: str | None
    error: ProblemReply


class BulkReply(BaseModel):
    results: list[FrameReply | RefusedRow] = Field(description="In the order of the request.")

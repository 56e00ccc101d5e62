"""One stream's message in either encoding, and the same steps as jobs for a worker."""

from refh.model import Model
from refh.slices import at_once
from service import binary, limits, wire
from service.observation import Message, Observation, Observed
from service.record import Record
from service.transition import transition


def parse(raw: bytes, stream: str, is_binary: bool) -> Observation:
    request = _read(raw, stream, is_binary)
    if not request.single and len(request.values) > limits.INLINE_FRAMES:
        request.values, request.message = None, Message([raw], is_binary)
    return request


def encode(observed: Observed, is_binary: bool) -> bytes:
    return binary.section(observed) if is_binary else wire.encode(wire.observed_body(observed))


def envelope(_: object, raw: bytes, stream: str, is_binary: bool) -> tuple[Observation, bytes]:
    """All but the frames, which is what the engine needs to find the stream and its model."""
    request = _read(raw, stream, is_binary)
    request.values = None
    return request, b""


def answer(
    model: Model, raw: bytes, stream: str, is_binary: bool, record: Record, repeat_only: bool
) -> tuple[Record | None, bytes]:
    observed = at_once(transition(model, record, _read(raw, stream, is_binary), repeat_only))
    return (observed.records[0], encode(observed, is_binary)) if observed else (None, b"")


def _read(raw: bytes, stream: str, is_binary: bool) -> Observation:
    return binary.parse(raw, stream)[0] if is_binary else wire.parse_observation(raw, stream)

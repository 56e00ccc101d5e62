"""The replies of `predict` and `/generate`, as jobs for a worker."""

import numpy as np

from refh import rollout
from refh.model import Model
from refh.slices import Sliced, at_once
from service import wire
from service.intake import in_sender_order
from service.record import Record


def forecast(model: Model, record: Record, steps: int) -> Sliced[bytes]:
    ahead = yield from rollout.forecast(model.stepper, record.row(), steps)
    prediction = in_sender_order(ahead.prediction, record, model)
    return wire.encode({"prediction": prediction, "decoded": wire.by_name(ahead.decoded, model)})


def predict(model: Model, _: bytes, record: Record, steps: int) -> tuple[None, bytes]:
    return None, at_once(forecast(model, record, steps))


def generate(
    model: Model,
    _: bytes,
    record: Record | None,
    name: str,
    direction: str,
    steps: int,
    samples: int,
    seed: int | None,
) -> tuple[None, bytes]:
    state = None if record is None else record.row()
    drawn = rollout.generate(model.core, state, direction, steps, samples, seed)
    body = {
        "model": name,
        "direction": direction,
        "seed": drawn.seed,
        "frames": in_sender_order(drawn.frames, record, model).astype(np.int32),
        "decoded": [wire.by_name(sample, model) for sample in drawn.decoded],
    }
    return None, wire.encode(body)

"""Checking what a request brings against the model, before any of it touches a stream."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from refh.frames import check_frame, check_frames
from refh.model import Model
from service import limits
from service.binary import Packed
from service.observation import Observation, Outputs
from service.problems import Problem
from service.record import Record, as_bytes, as_rows
from service.schemas import OpenRequest


def checked_frame(request: Observation, record: Record, model: Model) -> bytes:
    """A single frame as float32, in the model's order of channels."""
    family, ids = model.core.family, record.channel_ids or model.info.channel_ids
    if type(values := request.values) is Packed:
        frame = values.row(request.index, family, ids)
    else:
        frame = as_bytes(check_frame(values, family, ids))
    if record.channel_ids:
        return as_bytes(as_rows(frame)[0].take(_positions(model.info.channel_ids, ids)))
    return frame


def checked_frames(request: Observation, record: Record, model: Model) -> Floats:
    """(T, N) in the model's order of channels."""
    if request.single:
        return as_rows(checked_frame(request, record, model))
    family, ids = model.core.family, record.channel_ids or model.info.channel_ids
    rows, width = request.values, max(len(request.fields), 1) * len(ids)
    if len(rows) > (most := min(limits.FRAMES, limits.REPLY_VALUES // width)):
        detail = f"got {len(rows)} frames, and the limit is {most}; send them in parts"
        raise Problem(413, "too_large", detail)
    frames = rows.all(family, ids) if type(rows) is Packed else check_frames(rows, family, ids)
    return frames.take(_positions(model.info.channel_ids, ids), 1) if record.channel_ids else frames


def in_sender_order(values: Floats, record: Record | None, model: Model) -> Floats:
    if record is None or record.channel_ids is None:
        return values
    return values.take(_positions(record.channel_ids, model.info.channel_ids), -1)


def for_sender(outputs: Outputs, record: Record, model: Model) -> Outputs:
    for name in ("filtered", "prediction") if record.channel_ids else ():
        if (values := outputs.get(name)) is not None:
            outputs[name] = in_sender_order(values, record, model)
    return outputs


@lru_cache(256)
def _positions(wanted: tuple[str, ...], among: tuple[str, ...]) -> NDArray[np.intp]:
    index = {name: position for position, name in enumerate(among)}
    return np.array([index[name] for name in wanted])


def check_id(stream: str) -> str:
    if not (0 < len(stream) <= limits.ID_LENGTH and stream.isprintable()) or "/" in stream:
        raise Problem(422, "invalid_stream_id", f"a stream's id must be {limits.ID_RULE}")
    return stream


def sender_order(request: OpenRequest, model: Model) -> tuple[str, ...] | None:
    """Checks the options against the model. None is the model's own order."""
    info = model.info
    if request.bin_s is not None and not math.isclose(request.bin_s, info.bin_s, rel_tol=1e-3):
        detail = (
            f"the stream has {request.bin_s * 1000:g} ms bins and the model "
            f"{info.bin_s * 1000:g} ms; rebin, or use a model trained at that width"
        )
        raise Problem(422, "bin_mismatch", detail)
    if request.channel_ids is None or (ids := tuple(request.channel_ids)) == info.channel_ids:
        return None
    if sorted(ids) != sorted(info.channel_ids):
        absent, unknown = set(info.channel_ids) - set(ids), set(ids) - set(info.channel_ids)
        detail = (
            f"got {len(ids)} channel ids, and the model has {len(info.channel_ids)} (lacking "
            f"{sorted(absent)[:5]}, unknown {sorted(name[:40] for name in unknown)[:5]}); "
            "declare each of the model's once, and send null for a channel that you lack"
        )
        raise Problem(422, "channel_mismatch", detail)
    return ids

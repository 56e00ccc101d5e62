"""Checking what a request brings against the model, before any of it touches a stream."""

import asyncio
import math
import time
from collections.abc import Collection

import numpy as np

from refh.arrays import Floats
from refh.frames import check_frame
from refh.model import Model
from service import limits
from service.problems import Problem
from service.record import Record
from service.schemas import ObserveRequest, OpenRequest

_SLICE_S = 0.001


class Slices:
    """Lets a long request give way to the others."""

    def __init__(self) -> None:
        self._since = time.perf_counter()

    async def pause(self) -> None:
        if time.perf_counter() - self._since > _SLICE_S:
            await asyncio.sleep(0)
            self._since = time.perf_counter()


async def checked_frames(
    request: ObserveRequest, record: Record, model: Model, fields: Collection[str]
) -> Floats:
    """(T, N) in the model's order of channels."""
    family, ids = model.core.family, record.channel_ids or model.info.channel_ids
    if (request.counts is None) == (request.frames is None):
        raise Problem(422, "invalid_request", "give either `counts` (one frame) or `frames`")
    if request.frames is None:
        frames = check_frame(request.counts, family, ids)[None]
    else:
        rows = request.frames
        if not isinstance(rows, list) or not rows:
            raise Problem(422, "invalid_request", "`frames` must be a list of one or more frames")
        width = max(len(fields), 1) * len(ids)
        if len(rows) > (most := min(limits.FRAMES, limits.REPLY_VALUES // width)):
            detail = f"got {len(rows)} frames, and the limit is {most}; send them in parts"
            raise Problem(413, "too_large", detail)
        frames, slices = np.full((len(rows), len(ids)), np.nan, dtype=np.float32), Slices()
        for t, row in enumerate(rows):
            if row is not None:
                frames[t] = check_frame(row, family, ids, f"frame {t}: ")
            await slices.pause()
    if record.channel_ids:
        frames = frames.take(positions(model.info.channel_ids, ids), axis=1)
    return frames


def positions(wanted: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    index = {name: position for position, name in enumerate(among)}
    return [index[name] for name in wanted]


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

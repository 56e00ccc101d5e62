"""Arrays, spike trains and pynapple objects that are already in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refh.errors import RecordingError
from refh.io import limits, names
from refh.io.formats import tree
from refh.io.variables import Clock, Contents, Matrix, Spikes, Trains
from refh.recording import Recording


def read_object(source: Any) -> Contents:
    if isinstance(source, Recording):
        return _recording(source)
    contents = Contents(type(source).__name__)
    if isinstance(source, Mapping) and not _is_pynapple(source):
        if all(isinstance(key, int | np.integer) for key in source):
            contents.add(_trains("units", source))
        else:
            contents.add(*tree.flatten(_node(source, 0)))
    else:
        contents.add(*tree.flatten({"array": _node(source, 0)}))
    return contents


def _node(value: Any, depth: int) -> Any:
    limits.Budget().spend(depth)
    if _is_pynapple(value):
        return _pynapple(value)
    if isinstance(value, Mapping):
        return {str(key): _node(child, depth + 1) for key, child in value.items()}
    if hasattr(value, "tocsc"):
        return tree.from_sparse(value)
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    if isinstance(value, list | tuple):
        # Rows of whole numbers are frames. Any other list of lists is spike trains.
        rows = [np.asarray(row) for row in value]
        alike = len({row.shape for row in rows}) == 1
        if not alike or (rows[0].ndim and any(row.dtype.kind == "f" for row in rows)):
            return [_node(row, depth + 1) for row in rows]
    array = np.asarray(value)
    if array.dtype == object:
        if not array.ndim:
            raise RecordingError(
                f"got a {type(value).__name__}; expected a path, an array, a list of spike trains, "
                "a dict or a pynapple object"
            )
        return [_node(item, depth + 1) for item in array.ravel()]
    node = tree.from_array(array)
    if isinstance(node, Matrix) and hasattr(value, "columns"):
        node.columns, node.time_axis = [str(name) for name in value.columns], 0
    return node


def _is_pynapple(value: Any) -> bool:
    return hasattr(value, "time_support")


def _pynapple(value: Any) -> Any:
    if hasattr(value, "items"):
        trains = _trains("", {key: train.t for key, train in value.items()})
        trains.intervals = [np.asarray(value.time_support.values)] * len(value)
        trains.tick_s = 1.0
        return trains
    if not hasattr(value, "d"):
        return [Matrix.of("", np.asarray(value.t))]
    columns = [str(name) for name in value.columns] if hasattr(value, "columns") else None
    clock = Clock("its time index", lambda: np.asarray(value.t), 1.0)
    return Matrix.of("", np.asarray(value.d), time_axis=0, clock=clock, columns=columns)


def _trains(key: str, trains: Mapping[Any, Any]) -> Trains:
    members = [Matrix.of("", np.asarray(times, dtype=np.float64)) for times in trains.values()]
    ids, size = [names.id_text(name) for name in trains], sum(train.size for train in members)
    return Trains(key, size, lambda: Spikes.of_trains(members, ids), role="counts")


def _recording(recording: Recording) -> Contents:
    counts = Matrix.of("counts", recording.counts, role="counts", time_axis=0, values="checked")
    counts.clock = Clock.regular("bin_s", recording.start_s, recording.bin_s, 1)
    counts.columns, counts.observed = recording.channel_ids, recording.observed
    counts.trial = recording.trial
    contents = Contents("recording", {"counts": counts}, image_shape=recording.image_shape)
    if columns := recording.behavior_names:
        behavior = Matrix.of("behavior", recording.behavior, role="behavior", time_axis=0)
        behavior.columns, behavior.types = columns, recording.behavior_types
        behavior.texts = {columns.index(k): v for k, v in recording.category_names.items()}
        contents.add(behavior)
    return contents

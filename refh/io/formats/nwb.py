"""NWB 2: units, time series and interval tables, read with h5py.

pynwb would follow links to other files, and builds classes from the schemas that a file carries.
"""

import posixpath
from collections import defaultdict
from typing import Any

import h5py
import numpy as np

from refh.errors import RecordingError
from refh.io import names
from refh.io.formats import hdf5
from refh.io.variables import (
    Clock,
    Contents,
    Matrix,
    Role,
    Spikes,
    Trains,
    Unread,
    Values,
    Variable,
    Words,
    index_range,
)

_NOT_BEHAVIOR = ("Electrical", "SpikeEvent", "Image", "Photon", "Clamp", "RoiResponse", "Interval")
_QUALITY = ("quality", "group", "KSLabel", "kslabel", "label", "unit_quality")
_ANGLES = {"rad": "radians", "deg": "degrees"}


def is_nwb(root: h5py.File) -> bool:
    return hdf5.text_attribute(root, "neurodata_type") == "NWBFile"


def read_nwb(root: h5py.File) -> Contents:
    found = hdf5.objects(root, skip=("/specifications", "/general"))
    children: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for path, item in found.items():
        children[posixpath.dirname(path)][posixpath.basename(path)] = item
    contents = Contents("NWB")
    for path, item in found.items():
        key, parts = hdf5.key_of(path), children[path]
        if isinstance(item, Unread):
            if posixpath.basename(path) not in ("data", "timestamps"):
                contents.add(Unread(key, item.reason))
        elif "spike_times" in parts:
            contents.add(_units(key, parts))
        elif "data" in parts and isinstance(item, h5py.Group):
            contents.add(*_series(key, item, parts))
        elif "start_time" in parts and "stop_time" in parts:
            spans = np.stack([_numbers(parts, key, n) for n in ("start_time", "stop_time")], 1)
            if path == "/intervals/invalid_times":
                contents.invalid = spans
            contents.add(Matrix.of(key, spans, role="other"), *_columns(key, parts, spans))
    return contents


def _numbers(parts: dict[str, Any], key: str, name: str) -> Values:
    node = hdf5.node(parts[name])
    if not isinstance(node, Matrix):
        why = node.reason if isinstance(node, Unread) else "is not numeric; write the file again"
        raise RecordingError(f"{key}.{name} {why}")
    return node.load()


def _ends(parts: dict[str, Any], key: str, name: str, total: int, units: int) -> Values:
    """Where each unit's rows of a ragged column end."""
    ends = _numbers(parts, key, f"{name}_index").astype(np.int64)
    if len(ends) != units or (np.diff(ends, prepend=0) < 0).any() or ends[-1:].sum() != total:
        raise RecordingError(f"{key}.{name}_index does not match {name}; write the file again")
    return ends


def _units(key: str, parts: dict[str, Any]) -> Variable:
    if isinstance(stored := parts["spike_times"], Unread):
        return Unread(key, stored.reason)
    ids = [names.id_text(value) for value in _numbers(parts, key, "id").tolist()]
    if len(set(ids)) < len(ids):  # Tables merged from several probes repeat their ids.
        ids = [f"{name}@{row}" for row, name in enumerate(ids)]

    def load() -> Spikes:
        times = _numbers(parts, key, "spike_times")
        lengths = np.diff(_ends(parts, key, "spike_times", len(times), len(ids)), prepend=0)
        return Spikes(times, np.repeat(index_range(len(ids)), lengths), ids)

    trains = Trains(key, stored.size, load, role="counts")
    for column in _QUALITY:
        if column in parts and isinstance(labels := hdf5.node(parts[column]), Words):
            trains.quality = dict(zip(ids, labels.texts, strict=False))
            break
    if "obs_intervals" in parts and (spans := _numbers(parts, key, "obs_intervals")).size:
        ends = _ends(parts, key, "obs_intervals", len(spans), len(ids))
        trains.intervals = np.split(spans.reshape(-1, 2), ends[:-1])
    return trains


def _series(key: str, group: h5py.Group, parts: dict[str, Any]) -> list[Variable]:
    data, kind = parts["data"], hdf5.text_attribute(group, "neurodata_type")
    if isinstance(stored := hdf5.node(data), Unread):
        return [Unread(key, stored.reason)]
    if not isinstance(stored, Matrix) or not stored.shape:
        return []
    if kind == "BinnedSpikes":  # The ndx-binned-spikes extension: units by bins.
        start, width = (
            group.attrs.get(f"{n}_in_ms", 0) / 1000 for n in ("start_time", "bin_width")
        )
        clock = Clock.regular("bin_width_in_ms", start, width, stored.shape[-1])
        return [Matrix(key, stored.shape, stored.fetch, "counts", time_axis=1, clock=clock)]
    if "timestamps" in parts:
        clock = Clock(f"{key}.timestamps", lambda: _numbers(parts, key, "timestamps"), 1.0)
    elif isinstance(start := parts.get("starting_time"), h5py.Dataset):
        if not (rate := float(start.attrs.get("rate", 0))) > 0:
            return [Unread(key, f"has a rate of {rate:g} Hz; write it with its rate or timestamps")]
        clock = Clock.regular(f"{key}.rate", hdf5.load(start).item(), 1 / rate, stored.shape[0])
    else:
        return []
    # By way of text, so that a float32 0.001 stays 0.001.
    scale, offset = (
        float(str(data.attrs.get(*pair))) for pair in (("conversion", 1), ("offset", 0))
    )

    def fetch(index: tuple[slice, ...]) -> Values:
        values, factor = stored.fetch(index), np.array(scale)
        if "channel_conversion" in parts and len(index) > 1:
            factor = factor * _numbers(parts, key, "channel_conversion")[index[1]]
        return values if np.all(factor == 1) and not offset else values * factor + offset

    role: Role = "behavior"
    if names.is_spikes(key) and "SpikeEvent" not in kind:
        role = None
    elif any(word in kind for word in _NOT_BEHAVIOR) or key.startswith("stimulus."):
        role = "other"
    elif not key.startswith("processing.behavior.") and not names.is_behavior(key):
        role = None
    series = Matrix(key, stored.shape, fetch, role, time_axis=0, clock=clock)
    compass = hdf5.text_attribute(group.parent, "neurodata_type") == "CompassDirection"
    if compass and (angle := _ANGLES.get(hdf5.text_attribute(data, "unit")[:3].lower())):
        series.types = [angle] * (series.size // max(series.shape[0], 1))
    return [series]


def _columns(key: str, parts: dict[str, Any], spans: Values) -> list[Matrix]:
    """Each plain column of a table of trials, as behaviour that holds through each trial."""
    clock, columns = Clock(key, lambda: spans[:, 0], 1.0, stops=spans[:, 1]), []
    for name, item in parts.items():
        if name in ("id", "start_time", "stop_time") or f"{name}_index" in parts:
            continue
        column = hdf5.node(item)
        if isinstance(column, Words):
            column = Matrix.of_texts("", column.texts)
        if isinstance(column, Matrix) and not name.endswith("_index"):
            column.key, column.role = f"{key}.{name}", "other"
            column.clock, column.time_axis = clock, 0
            columns.append(column)
    return columns

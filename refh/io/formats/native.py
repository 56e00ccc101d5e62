"""The native recording: an `.npz` whose arrays have fixed names, so that nothing is inferred."""

import json
from typing import Any

import numpy as np

from refh.errors import RecordingError
from refh.io import names
from refh.io.variables import Clock, Contents, Matrix, Words
from refh.recording import FORMAT_VERSION, seconds

_PARTS = (
    "format_version",
    "behavior_names",
    "behavior_types",
    "category_names",
    "channel_ids",
    "observed",
    "trial",
    "image_shape",
)


def apply_layout(contents: Contents) -> None:
    """Attach the arrays that describe `counts` and `behavior` to them."""
    version = _part(contents, "format_version")
    if version is not None and not np.array_equal(version, FORMAT_VERSION):
        raise RecordingError(
            f"it has format version {version}, and this refh reads {FORMAT_VERSION}; upgrade refh"
        )
    parts = {key: _part(contents, key) for key in _PARTS}
    counts = contents.matrix("counts", "the native form")
    if len(counts.shape) < 2:
        raise RecordingError(f"counts has shape {counts.shape}; expected (frames, channels)")
    contents.format, contents.image_shape = "native recording", parts["image_shape"]
    counts.role, counts.observed = "counts", parts["observed"]
    counts.columns = _texts(parts["channel_ids"])
    counts.trial = parts["trial"]
    counts.values = "native" if version is None else "checked"
    if version is not None:
        counts.time_axis = 0
    if (width := _part(contents, "bin_s")) is not None:
        start = _part(contents, "start_s")
        start_s = 0.0 if start is None else seconds(start, "start_s")
        counts.clock = Clock.regular("bin_s", start_s, seconds(width, "bin_s"), 1)
    if "behavior" in contents.variables:
        behavior = contents.matrix("behavior", "the native form")
        behavior.role, behavior.types = "behavior", _texts(parts["behavior_types"])
        behavior.columns, behavior.time_axis = _texts(parts["behavior_names"]), counts.time_axis
        if parts["category_names"] is not None:
            for name, texts in json.loads(parts["category_names"][0]).items():
                behavior.texts[list(behavior.columns or ()).index(name)] = tuple(map(str, texts))
    for key in _PARTS:
        contents.variables.pop(key, None)


def _part(contents: Contents, key: str) -> Any:
    if key not in contents.variables:
        return None
    variable = contents.find(key, "the native form")[0]
    if isinstance(variable, Words):
        return np.array(variable.texts)
    assert isinstance(variable, Matrix)
    return variable.load()


def _texts(values: Any) -> list[str] | None:
    if values is None:
        return None
    spell = str if values.dtype.kind == "U" else names.id_text
    return [spell(value) for value in values.ravel().tolist()]

"""The native recording: an `.npz` without pickle."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refh.errors import RecordingError
from refh.recording import FORMAT_VERSION, Recording

MAX_BYTES = 16 * 2**30
"""The most that one array may unpack to."""

_OPTIONAL = ("behavior", "channel_ids", "observed", "start_s", "trial", "image_shape")


def read_native(
    path: Path, counts_key: str | None, wanted: Sequence[str] | None, bin_s: float | None
) -> Recording:
    counts_key = counts_key or "counts"
    keys = {counts_key, "bin_s", "format_version", "behavior_names", *_OPTIONAL, *(wanted or ())}
    arrays, present = _load(path, keys)
    if not np.array_equal(version := arrays.get("format_version", FORMAT_VERSION), FORMAT_VERSION):
        raise RecordingError(
            f"it has format version {version}, and this refh reads {FORMAT_VERSION}; upgrade refh"
        )
    if counts_key not in arrays:
        raise RecordingError(
            f"no array called {counts_key!r}; it holds {present}, so pick one with --counts KEY"
        )
    if (width := arrays.get("bin_s", bin_s)) is None:
        raise RecordingError("it does not state its bin width (`bin_s`); give it with --bin-ms")
    options: dict[str, Any] = {key: arrays[key] for key in _OPTIONAL if key in arrays}
    if "behavior" in arrays:
        options["behavior_names"] = arrays.get("behavior_names")
    recording = Recording(arrays[counts_key], width, **options)  # type: ignore[arg-type]
    return _pick_behavior(recording, wanted, arrays, present) if wanted else recording


def _load(path: Path, keys: set[str]) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """The arrays among `keys`, and the names of all that the file holds."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            arrays = {key: _member(archive, members[key]) for key in keys & members.keys()}
            return arrays, sorted(members)
    except RecordingError:
        raise
    except FileNotFoundError as error:
        raise RecordingError("no such file; check the path") from error
    except (IsADirectoryError, PermissionError) as error:
        raise RecordingError(f"{error.strerror}; give a readable .npz file") from error
    except Exception as error:  # Damaged archives fail in many ways, in three libraries.
        raise RecordingError(
            "it is not a whole .npz file (truncated, or another format); "
            "write one with numpy.savez(path, counts=..., bin_s=...)"
        ) from error


def _member(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> NDArray[Any]:
    if item.file_size > MAX_BYTES:
        raise RecordingError(f"{item.filename} unpacks to over {MAX_BYTES >> 30} GiB; split it")
    with archive.open(item) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise RecordingError(
                f"{item.filename} is an object array, which only pickle can read; "
                "save it as a plain array of numbers or strings"
            ) from error


def _pick_behavior(
    recording: Recording,
    wanted: Sequence[str],
    arrays: Mapping[str, NDArray[Any]],
    present: list[str],
) -> Recording:
    """Each key is a named column of `behavior`, or an array of the file."""
    columns, names = [], []
    for key in wanted:
        if key in recording.behavior_names:
            columns.append(recording.behavior[:, [recording.behavior_names.index(key)]])
            names.append(key)
        elif key == "behavior" and recording.behavior_names:
            columns.append(recording.behavior)
            names += recording.behavior_names
        elif key in arrays:
            block = Recording(recording.counts, recording.bin_s, behavior=arrays[key]).behavior
            columns.append(block)
            width = block.shape[1]
            names += [key] if width == 1 else [f"{key}_{index}" for index in range(width)]
        else:
            raise RecordingError(
                f"no behaviour {key!r}; choose from the columns "
                f"{list(recording.behavior_names)} or the arrays {present}"
            )
    return replace(recording, behavior=np.hstack(columns), behavior_names=tuple(names))

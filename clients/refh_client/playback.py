"""A recording, read for replay. The service checks the counts themselves.

The client reads the native form alone. Where refh is installed too, it converts the others.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refh_client.errors import ClientError

FORMAT_VERSION = 1
_MAKE_ONE = "`refh-describe DATA --save FILE.npz` writes one, where refh is installed"


@dataclass(frozen=True)
class Playback:
    counts: "np.ma.MaskedArray[Any, Any]"
    bin_s: float
    channel_ids: list[str]
    behavior: dict[str, NDArray[np.float64]]
    starts: NDArray[np.bool_]
    """True at the first frame of each trial."""
    notes: Sequence[str] = ()


def read_playback(data: str, bin_ms: float | None, reading: Sequence[str]) -> Playback:
    """`reading` is the other reading options, as they were typed."""
    if find_spec("refh") is None:
        if reading:
            raise ClientError(f"{reading[0]} needs refh; give a native .npz, as {_MAKE_ONE}")
        return _read_native(Path(data), bin_ms and bin_ms / 1000)
    with TemporaryDirectory() as folder:
        native, width = Path(folder) / "native.npz", ["--bin-ms", str(bin_ms)] if bin_ms else []
        options = ["--save", str(native), "--json", *width, *reading]
        done = subprocess.run(
            [sys.executable, "-m", "training.describe", *options, "--", data],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2].partition(": ")[2]
            raise ClientError(reason.partition(". For example: ")[0])
        return replace(_read_native(native, None), notes=json.loads(done.stdout)["notes"])


def _read_native(path: Path, bin_s: float | None) -> Playback:
    if not path.is_file():
        raise ClientError(f"{path}: no such file; give a native .npz, as {_MAKE_ONE}")
    try:
        with np.load(path, allow_pickle=False) as file:
            return _assemble(file, bin_s)
    except ClientError as error:
        raise ClientError(f"{path}: {error}") from error
    except Exception as error:  # Damaged archives fail in many ways, in three libraries.
        raise ClientError(
            f"{path}: it is not a whole native recording (truncated, or another format); "
            f"{_MAKE_ONE}"
        ) from error


def _assemble(file: Any, bin_s: float | None) -> Playback:
    if (version := file.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ClientError(f"it has format version {version}; upgrade the client")
    if "counts" not in file or (counts := file["counts"]).ndim != 2 or not counts.size:
        raise ClientError(f"it holds {list(file)}; expected `counts`, as (frames, channels)")
    if "bin_s" not in file and bin_s is None:
        raise ClientError("it does not state its bin width (`bin_s`); give it with --bin-ms")
    frames, channels = counts.shape
    behavior = file.get("behavior", np.empty((frames, 0))).astype(np.float64)
    columns = behavior.T if behavior.ndim == 2 else behavior[None]
    trial = file.get("trial", np.zeros(frames))
    if columns.shape[1] != frames or trial.shape != (frames,):
        raise ClientError(f"`behavior` and `trial` need one row for each of its {frames} frames")
    names = file.get("behavior_names", [f"behavior_{k}" for k in range(len(columns))])
    unobserved = ~file["observed"].astype(bool) if "observed" in file else False
    return Playback(
        np.ma.masked_array(counts.astype(np.uint8) if counts.dtype == bool else counts, unobserved),
        float(np.ravel(file.get("bin_s", bin_s))[0]),
        _texts(file.get("channel_ids", range(channels))),
        dict(zip(_texts(names), columns, strict=True)),
        np.concatenate([[True], trial[1:] != trial[:-1]]),
    )


def _texts(names: Any) -> list[str]:
    values = np.ravel(names).tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]

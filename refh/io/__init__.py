"""From a path or a simulation's name to a `Recording`."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from refh.errors import RecordingError
from refh.files import PathLike
from refh.io.native import read_native
from refh.recording import Recording
from refh.simulate import SIMULATIONS


def read(
    source: PathLike,
    *,
    counts: str | None = None,
    behavior: str | Sequence[str] | None = None,
    bin_s: float | None = None,
) -> Recording:
    """Read a recording.

    Args:
        source: A native `.npz`, `sim:oscillator` or `sim:balls`.
        counts: The array that holds the counts, if it is not called `counts`.
        behavior: The arrays, or the named columns of `behavior`, to decode. Default: `behavior`.
        bin_s: The bin width in seconds, for a file that does not state it.
    """
    name = os.fspath(source)
    wanted = behavior.split(",") if isinstance(behavior, str) else behavior
    try:
        if name.startswith("sim:"):
            recording = _simulate(name, counts, wanted)
        else:
            recording = read_native(Path(name), counts, wanted, bin_s)
        if bin_s is not None and not math.isclose(bin_s, recording.bin_s, rel_tol=1e-6):
            raise RecordingError(
                f"its bins are {recording.bin_s * 1000:g} ms wide, not {bin_s * 1000:g} ms; "
                "leave the bin width out"
            )
    except RecordingError as error:
        raise RecordingError(f"{name}: {error}") from error
    return recording


def _simulate(name: str, counts: str | None, wanted: Sequence[str] | None) -> Recording:
    if name not in SIMULATIONS:
        raise RecordingError(f"no such simulation; choose {' or '.join(SIMULATIONS)}")
    if counts not in (None, "counts"):
        raise RecordingError("a simulation has one set of counts; leave --counts out")
    recording = SIMULATIONS[name]()
    if wanted is None:
        return recording
    names = recording.behavior_names
    if unknown := [key for key in wanted if key not in names]:
        raise RecordingError(f"no behaviour {unknown[0]!r}; choose from {list(names)}")
    columns = [names.index(key) for key in wanted]
    return replace(recording, behavior=recording.behavior[:, columns], behavior_names=tuple(wanted))

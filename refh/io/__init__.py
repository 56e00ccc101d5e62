"""From a lab's file, or arrays in memory, to a `Recording`.

A reader in `formats` lists what a source holds. `reading` then chooses among those variables, bins
and aligns, in the same way for every format.
"""

import logging
from collections.abc import Sequence
from typing import Any

from refh.command import printable
from refh.io.options import ReadOptions
from refh.io.reading import Reading
from refh.recording import Recording


def read(
    source: Any,
    *,
    counts: str | Sequence[str] | None = None,
    behavior: Any = None,
    bin_s: float | None = None,
    behavior_file: Any = None,
    units: str | Sequence[str] | None = None,
    unit_ids: str | None = None,
    time: str | None = None,
    time_unit: str | None = None,
    sample_rate: float | None = None,
    time_axis: str | None = None,
    values: str | None = None,
    behavior_time: str | None = None,
    behavior_time_unit: str | None = None,
    behavior_rate: float | None = None,
    angles: str | Sequence[str] | None = None,
    categories: str | Sequence[str] | None = None,
    trials: str | None = None,
    start_s: float | None = None,
    stop_s: float | None = None,
    header: bool | None = None,
) -> Recording:
    """Read a recording. Each choice made for you is in its `notes`, and goes to the `refh` logger.

    The keywords are the commands' reading options, which `python -m training.describe --help`
    explains. `bin_s` is in seconds, and `behavior` may also be an array or a pynapple object.

    Args:
        source: A file, a Kilosort or Phy folder, `sim:oscillator` or `sim:balls`; or a (T, N)
            array, a list of spike trains, a dict of either, a pynapple `TsGroup` or `TsdFrame`.
    """
    given = dict(locals())
    del given["source"]
    if not _is_keys(behavior):
        given |= {"behavior": None, "behavior_file": behavior}
    recording = Reading(source, ReadOptions(**given)).run()
    for note in recording.notes:
        logging.getLogger("refh").warning("%s", printable(note))
    return recording


def _is_keys(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(key, str) for key in value)
    return value is None or isinstance(value, str)

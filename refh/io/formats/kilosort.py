"""A Kilosort or Phy folder. `params.py` is searched as text, and never run."""

import csv
import re
from itertools import dropwhile
from pathlib import Path

from refh.errors import RecordingError
from refh.io import names
from refh.io.events import spikes_of
from refh.io.formats.layout import encoding_of
from refh.io.formats.numpy_files import load_npy
from refh.io.variables import Contents, Spikes, Trains

_TIMES = "spike_times.npy"
_CLUSTERS = ("spike_clusters.npy", "spike_templates.npy")
"""Phy's merges and splits are in the first. Before curation there may be only the second."""

_LABELS = ("cluster_group.tsv", "cluster_groups.csv", "cluster_info.tsv", "cluster_KSLabel.tsv")
"""A person's labels come before Kilosort's own."""

_RATE = re.compile(r"^\s*sample_rate\s*=\s*([^#\r\n;]*)", re.MULTILINE)
_TITLES = re.compile(r"id\b.*(group|kslabel)|(group|kslabel).*id\b", re.IGNORECASE)
_MOST_BYTES = 2**26


def is_part(path: Path) -> bool:
    """Whether this file stands for the folder that it is in."""
    if path.name not in (_TIMES, "params.py", *_CLUSTERS):
        return False
    return (path.parent / _TIMES).is_file()


def read_folder(folder: Path) -> Contents:
    contents = Contents("Kilosort or Phy folder")
    if not (folder / _TIMES).is_file():
        inner = sorted(path.parent for path in folder.glob(f"*/{_TIMES}"))
        if len(inner) != 1:
            fix = f"name one of {names.listed(inner)}" if inner else "name a file inside it"
            raise RecordingError(f"the folder has no {_TIMES}, as Kilosort's output does; {fix}")
        folder = inner[0]
        contents.notes.append(f"Reading the sorted spikes in {folder}.")
    clusters = next((folder / name for name in _CLUSTERS if (folder / name).is_file()), None)
    if clusters is None:
        raise RecordingError(f"it has neither {' nor '.join(_CLUSTERS)}; copy the whole folder")
    times = load_npy(folder / _TIMES).ravel()

    def load() -> Spikes:
        return spikes_of(times, load_npy(clusters).ravel(), f"{_TIMES} and {clusters.name}")

    trains = Trains("spike_times", len(times), load, role="counts", tick_s=_tick_s(folder))
    trains.in_samples = True
    for name in _LABELS:
        if labels := _labels(folder / name):
            trains.quality = labels
            contents.notes.append(f"The clusters' labels are those of {name}.")
            break
    contents.add(trains)
    return contents


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    if path.stat().st_size > _MOST_BYTES:
        raise RecordingError(f"{path.name} is over {_MOST_BYTES >> 20} MiB; check that file")
    raw = path.read_bytes()
    return raw.decode(encoding_of(raw) or "utf-8", "replace")


def _tick_s(folder: Path) -> float | None:
    stated = _RATE.findall(_text(folder / "params.py").replace("\r", "\n"))
    try:
        rate = float(stated[-1].strip().strip("'\""))
    except (IndexError, ValueError):
        return None
    return 1 / rate if 1e-6 <= rate <= 1e12 else None


def _labels(path: Path) -> dict[str, str]:
    lines = list(dropwhile(lambda line: not _TITLES.search(line), _text(path).splitlines()))
    mark = max("\t,;", key=lines[0].count) if lines else "\t"
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=mark)]
    titles = [title.lower().replace(" ", "_") for title in rows[0]] if rows else []
    ids = [titles.index(title) for title in ("cluster_id", "id") if title in titles]
    for column in (titles.index(title) for title in ("group", "kslabel") if title in titles):
        if ids and (labels := [r for r in rows[1:] if len(r) > max(ids[0], column) and r[column]]):
            return {names.id_text(row[ids[0]]): row[column].lower() for row in labels}
    return {}

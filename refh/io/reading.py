"""The steps from a source to a `Recording`, the same for every format."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from refh.errors import RecordingError, RefhError
from refh.io import names
from refh.io.alignment import align, span_of
from refh.io.behavior import Behavior, Column
from refh.io.binned import frames_of, spread
from refh.io.binning import bin_spikes, pick_units
from refh.io.choice import choose_counts, ids_beside
from refh.io.formats import open_source
from refh.io.grid import EDGE, Frames
from refh.io.options import NONE, ReadOptions, split_keys
from refh.io.variables import Contents, Matrix, Spikes, Trains, Values, index_range
from refh.recording import Recording


class Reading:
    """One reading of a source. What it has found so far stays here if `run` fails."""

    def __init__(self, source: Any, options: ReadOptions) -> None:
        self.source, self.options = source, options
        self.contents: Contents | None = None
        self.used: dict[str, str] = {}
        """The job of each variable that has one."""
        self.left_out: list[str] = []
        self.notes: list[str] = []

    def run(self) -> Recording:
        options, other = self.options, self.options.behavior_file
        with _explained(self.source), ExitStack() as files:
            contents = self.contents = files.enter_context(open_source(self.source, options.header))
            self.notes += contents.notes
            spikes = choose_counts(contents, options, self.notes)
            self.used = dict.fromkeys([spikes.key, *(v.key for v in spikes.members)], "spikes")
            behavior = Behavior(contents, self.used, options, self.notes)
            if other is not None:
                with _explained(other):
                    second = files.enter_context(open_source(other, None))
                behavior = Behavior(second, (), options, self.notes)
            if isinstance(spikes, Trains):
                columns, rows = behavior.columns(None, None), None
                frames = self._from_spikes(contents, spikes, columns)
            else:
                frames, clock = frames_of(spikes, contents, behavior.lengths(), options, self.notes)
                columns, rows = behavior.columns(len(frames.counts), clock), frames.starts
                self.used |= {clock: "clock"} if clock else {}
                frames = self._regular(contents, spikes, frames)
            self.left_out = behavior.left_out
            if other is None:
                self.used |= {column.key: "behaviour" for column in columns}
                self.used |= {column.clock.key: "clock" for column in columns if column.clock}
            frames = self._with_trials(contents, self._only_observed(contents, frames))
            return self._recording(contents, frames, columns, rows)

    def _from_spikes(self, contents: Contents, trains: Trains, columns: list[Column]) -> Frames:
        spikes = trains.load()
        if not trains.named and (ids := ids_beside(contents, trains.key, len(spikes.ids))):
            spikes = replace(spikes, ids=ids)
        if wanted := split_keys(self.options.units):
            kept = self._pick(list(spikes.ids), trains.quality, wanted)
            chosen, place = np.zeros(len(spikes.ids), dtype=bool), index_range(len(spikes.ids))
            chosen[kept], place[kept] = True, np.arange(len(kept))
            mine = chosen[spikes.unit]
            spikes = Spikes(
                spikes.times[mine], place[spikes.unit[mine]], [spikes.ids[n] for n in kept]
            )
            if trains.intervals is not None:
                trains = replace(trains, intervals=[trains.intervals[n] for n in kept])
        elif good := sum(trains.quality.get(name) == "good" for name in spikes.ids):
            self.notes.append(f"All units are kept; --units good keeps the {good:,} labelled so.")
        return bin_spikes(trains, spikes, span_of(columns), self.options, self.notes)

    def _pick(self, ids: list[str], quality: dict[str, str], wanted: list[str]) -> list[int]:
        kept = pick_units(ids, quality, wanted)
        others = Counter(quality.get(ids[n], "unsorted") for n in set(range(len(ids))) - set(kept))
        labels = names.listed(f"{number} {label}" for label, number in others.most_common())
        left = f", and leaves out {labels}" if quality and others else ""
        self.notes.append(f"--units keeps {len(kept):,} of {len(ids):,} units{left}.")
        return kept

    def _regular(self, contents: Contents, matrix: Matrix, frames: Frames) -> Frames:
        """With its ids and chosen units, no gap in its clock, and the bin width that was asked."""
        width = frames.counts.shape[1]
        ids = frames.ids or ids_beside(contents, matrix.key, width)
        frames = replace(frames, ids=ids)
        if wanted := split_keys(self.options.units):
            ids = ids if ids and len(ids) == width else [str(n) for n in range(width)]
            kept = self._pick(ids, {}, wanted)
            observed = None if frames.observed is None else frames.observed[:, kept]
            counts, ids = frames.counts[:, kept], [ids[n] for n in kept]
            frames = replace(frames, counts=counts, ids=ids, observed=observed)
        frames = spread(frames, self.notes)
        ratio = (self.options.bin_s or frames.bin_s) / frames.bin_s
        bins, have = max(round(ratio), 1), f"{frames.bin_s * 1000:g} ms"
        if not math.isclose(ratio, bins, rel_tol=1e-3) or (
            bins > 1 and frames.counts.dtype != "u2"
        ):
            raise RecordingError(
                f"its bins are {have} wide, not {ratio * frames.bin_s * 1000:g} ms; leave --bin-ms "
                f"out, or give a multiple of {have} for whole counts"
            )
        if bins > 1:
            self.notes.append(f"Every {bins} bins of {have} are summed into one.")
        return frames.merged(bins) if bins > 1 else frames

    def _only_observed(self, contents: Contents, frames: Frames) -> Frames:
        if contents.invalid is not None and len(contents.invalid):
            frames = frames.without(contents.invalid)
        if frames.observed is not None and contents.format not in ("native recording", "recording"):
            lost = frames.counts.sum(where=~frames.observed, dtype=np.float64)
            self.notes.append(
                f"{1 - frames.observed.mean():.1%} of the counts were not observed, which is not "
                "silence." + (f" The {lost:,.0f} spikes in those bins are dropped." if lost else "")
            )
        return frames

    def _with_trials(self, contents: Contents, frames: Frames) -> Frames:
        """Trials restart the filter, which a live stream does not do unless it too has gaps."""
        key = self.options.trials
        if key == NONE:
            return replace(frames, trial=None)
        table = contents.matrix(key, "--trials") if key else _trial_table(contents)
        if table is None or (frames.trial is not None and len(table.sides) < 2):
            return frames
        if len(table.shape) > 2 or table.shape[1:] not in ((), (1,), (2,)):
            raise RecordingError(
                f"--trials {key} is {table.summary()}; expected (start, stop) rows"
            )
        starts = np.sort(table.load().reshape(len(table.load()), -1)[:, 0])
        trial = np.searchsorted(starts, frames.starts + frames.bin_s / 2, "right") - 1
        opens = np.flatnonzero(np.diff(trial)) + 1
        if not key:
            unseen = frames.observed is not None and ~frames.observed[np.maximum(opens - 1, 0)].any(
                1
            )
            if not len(opens) or np.mean(unseen) < 0.5:
                self.notes.append(
                    f"The filter runs on through its {len(starts):,} trials, as it does live; "
                    f"--trials {table.key} restarts it at each."
                )
                return frames
        self.used[table.key] = "trials"
        self.notes.append(f"The filter restarts at each of {len(starts):,} trials (see --trials).")
        return replace(frames, trial=trial)

    def _recording(
        self, contents: Contents, frames: Frames, columns: list[Column], rows: Values | None
    ) -> Recording:
        behavior = align(columns, frames, rows, self.notes)
        recording = Recording(
            frames.counts,
            frames.bin_s,
            behavior=behavior,
            behavior_names=[column.name for column in columns],
            behavior_types=[column.type for column in columns],
            category_names={column.name: column.texts for column in columns if column.texts},
            channel_ids=frames.ids,
            observed=frames.observed,
            start_s=frames.starts[0],
            trial=frames.trial,
            image_shape=None if self.options.units else contents.image_shape,
            notes=list(dict.fromkeys(self.notes)),
        )
        start_s, stop_s, slack = self.options.start_s, self.options.stop_s, EDGE * frames.bin_s
        first = 0 if start_s is None else np.searchsorted(frames.starts, start_s - slack)
        ends = frames.starts + frames.bin_s
        stop = len(ends) if stop_s is None else np.searchsorted(ends, stop_s + slack, "right")
        if stop <= first:
            raise RecordingError(
                f"it runs from {frames.starts[0]:g} s to {ends[-1]:g} s, and no bin lies between "
                "--start-s and --stop-s; change them"
            )
        return recording if stop - first == len(recording) else recording[first:stop]


def _trial_table(contents: Contents) -> Matrix | None:
    table = contents.variables.get("intervals.trials") if contents.format == "NWB" else None
    return table if isinstance(table, Matrix) and table.size else None


@contextmanager
def _explained(source: Any) -> Iterator[None]:
    """Every failure becomes one line that starts with the file's name."""
    where = f"{names.as_text(os.fspath(source))}: " if isinstance(source, str | os.PathLike) else ""
    try:
        with np.errstate(all="ignore"):
            yield
    except RecordingError as error:
        error.args = (f"{where}{error}",)
        raise
    except RefhError:
        raise
    except PermissionError as error:
        raise RecordingError(f"{where}{error.strerror}; check who may read it") from error
    except MemoryError as error:
        raise RecordingError(f"{where}it does not fit in memory; split the recording") from error
    except Exception as error:  # Damaged files fail in many ways, in five libraries.
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise RecordingError(
            f"{where}it is damaged, truncated, or another format ({cause}); copy or export it again"
        ) from error

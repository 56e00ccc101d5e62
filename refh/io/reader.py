"""The steps from a source to a `Recording`, which are the same for every format."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from refh.io.behavior import agreement
from refh.io.behavior.alignment import align_columns, behavior_span
from refh.io.behavior.columns import Column
from refh.io.behavior.selection import BehaviorSelector
from refh.io.behavior.timing import CountsTiming, Trials
from refh.io.binned.frames import frames_from_matrix
from refh.io.binned.resampling import fill_clock_gaps, widen_bins
from refh.io.contents import Contents
from refh.io.errors import explain_failures
from refh.io.features import align_features, load_features, select_features
from refh.io.formats import open_source
from refh.io.grid import Frames
from refh.io.numeric import Values
from refh.io.options import DEFAULT_SPIKE_BIN_S, ReadOptions
from refh.io.spikes.binning import bin_spikes, bin_trials
from refh.io.spikes.loading import load_spikes
from refh.io.spikes.selection import select_spikes
from refh.io.spikes.time_unit import intervals_in_seconds
from refh.io.trial_groups import join_trial_groups
from refh.io.trials import apply_trial_table
from refh.io.units import Exclusion
from refh.io.variables import Matrix, SpikeTrains
from refh.keywords import for_caller
from refh.recording import Recording


class Reader:
    """Reads one source. What it has found stays in its attributes, even if `read` fails.

    Args:
        source: Anything that `refh.read` takes.
        options: The user's reading options.
        spike_bin_s: The width at which to bin spike times if the options give none.

    Attributes:
        contents: The source's variables, once it has been opened.
        used_as: By key, what each variable is used as: spikes, features, behaviour, clock or
            trials.
        behavior_candidates: The keys that could be the behaviour, if there were too many.
        notes: The choices made so far, in sentences.
    """

    def __init__(
        self, source: Any, options: ReadOptions, spike_bin_s: float = DEFAULT_SPIKE_BIN_S
    ) -> None:
        self.source = source
        self.options = options
        self.spike_bin_s = spike_bin_s
        self.contents: Contents | None = None
        self.used_as: dict[str, str] = {}
        self.behavior_candidates: list[str] = []
        self.notes: list[str] = []
        self._exclusion = Exclusion(options)

    def read(self) -> Recording:
        """Open the source, choose its inputs and behaviour, and put them on the same bins."""
        with explain_failures(self.source), ExitStack() as open_files:
            contents = open_files.enter_context(open_source(self.source, self.options.header))
            join_trial_groups(contents)
            self.contents = contents
            self.notes.extend(contents.notes)

            features = select_features(contents, self.options)
            self._record_use(features, "features")
            spikes = select_spikes(contents, features, self.options, self.notes)
            self._record_use(spikes, "spikes")

            behavior = self._behavior_selector(contents, open_files)
            row_times = None
            if isinstance(spikes, SpikeTrains):
                frames, timing, columns = self._read_spike_times(contents, spikes, behavior)
            else:
                matrix = spikes or features
                assert matrix is not None
                frames, timing, columns = self._read_matrix(contents, matrix, behavior)
                row_times = frames.starts
                frames = fill_clock_gaps(frames, self.notes)
                frames = widen_bins(frames, self.options.bin_s, self.notes)
            self.behavior_candidates = behavior.undecided_keys
            self._record_behavior_use(columns)

            inputs = []
            if features is not None:
                inputs = load_features(features, contents, timing, self.options, self.notes)
                kept = self._exclusion.kept([column.name for column in inputs])
                inputs = [inputs[position] for position in kept]
            self._exclusion.report(self.notes)
            agreement.check_spans([*columns, *inputs], frames, self.options)

            if contents.invalid_intervals is not None:
                contents.invalid_intervals = intervals_in_seconds(
                    contents.invalid_intervals, frames.ends[-1], self.options.time_unit_s
                )
            frames = self._mark_unobserved(contents, frames)
            frames, trials_key = apply_trial_table(frames, contents, self.options, self.notes)
            if trials_key is not None:
                self.used_as[trials_key] = "trials"
            return self._build_recording(contents, frames, inputs, columns, row_times)

    def _record_use(self, variable: Matrix | SpikeTrains | None, use: str) -> None:
        """Record what a variable, and each that it was put together from, is used as."""
        if variable is not None:
            for part in (variable, *variable.members):
                self.used_as[part.key] = use

    def _behavior_selector(self, contents: Contents, open_files: ExitStack) -> BehaviorSelector:
        """Prepare to choose the behaviour, from the behaviour's own file if there is one."""
        behavior_file = self.options.behavior_file
        if behavior_file is None:
            return BehaviorSelector(contents, set(self.used_as), self.options, self.notes)
        with explain_failures(behavior_file):
            behavior_contents = open_files.enter_context(open_source(behavior_file, header=None))
        join_trial_groups(behavior_contents)
        self.notes.extend(f"{behavior_file}: {note}" for note in behavior_contents.notes)
        return BehaviorSelector(behavior_contents, set(), self.options, self.notes)

    def _read_spike_times(
        self, contents: Contents, trains: SpikeTrains, behavior: BehaviorSelector
    ) -> tuple[Frames, CountsTiming, list[Column]]:
        """Bin spike times, and load the behaviour that goes with them."""
        options = self.options
        bin_s = options.bin_s or self.spike_bin_s
        trains, spikes = load_spikes(trains, contents, self._exclusion, options, self.notes)
        timing = CountsTiming(key=trains.key)
        if spikes.trial is None:
            # The behaviour comes first, because its clock helps to tell the spikes' unit and span.
            columns = behavior.select(timing)
            frames = bin_spikes(trains, spikes, behavior_span(columns), bin_s, options, self.notes)
            agreement.note_samples_on_edges(columns, frames, self.notes)
        else:
            frames = bin_trials(trains, spikes, bin_s, options, self.notes)
            timing = replace(timing, trials=Trials.of(frames))
            columns = behavior.select(timing)
        return frames, replace(timing, end_s=float(frames.ends[-1])), columns

    def _read_matrix(
        self, contents: Contents, matrix: Matrix, behavior: BehaviorSelector
    ) -> tuple[Frames, CountsTiming, list[Column]]:
        """Load a matrix with a frame for each row, and the behaviour that goes with it."""
        frames, time_axis, clock_key = frames_from_matrix(
            matrix, contents, behavior.lengths(), self._exclusion, self.options, self.notes
        )
        if clock_key:
            self.used_as[clock_key] = "clock"
        timing = CountsTiming(
            key=matrix.key,
            rows=len(frames.counts),
            time_axis=time_axis,
            clock_key=clock_key,
            trials=Trials.of(frames),
        )
        return frames, timing, behavior.select(timing)

    def _record_behavior_use(self, columns: list[Column]) -> None:
        """Record which of the source's variables are the behaviour and its clocks."""
        if self.options.behavior_file is not None:
            return
        for column in columns:
            self.used_as[column.key] = "behaviour"
        for column in columns:
            if column.clock:
                self.used_as[column.clock.key] = "clock"

    def _mark_unobserved(self, contents: Contents, frames: Frames) -> Frames:
        """Apply the source's invalid intervals, and note how much of it was not observed."""
        if contents.invalid_intervals is not None and len(contents.invalid_intervals):
            frames = frames.mark_unobserved(contents.invalid_intervals)
        if frames.observed is None or contents.is_native or not frames.observed.size:
            return frames
        unobserved_share = 1 - frames.observed.mean()
        note = f"{unobserved_share:.1%} of the counts were not observed, which is not silence."
        dropped = frames.counts.sum(where=~frames.observed, dtype=np.float64)
        if dropped:
            note += f" The {dropped:,.0f} spikes in those bins are dropped."
        self.notes.append(note)
        return frames

    def _build_recording(
        self,
        contents: Contents,
        frames: Frames,
        inputs: list[Column],
        columns: list[Column],
        row_times: Values | None,
    ) -> Recording:
        """Align the features and the behaviour, and keep the frames that the options ask for."""
        features = align_features(inputs, frames, row_times, self.notes)
        if contents.invalid_intervals is not None:
            features[frames.overlapping(contents.invalid_intervals)] = np.nan
        behavior = align_columns(columns, frames, row_times, self.notes)
        kept = frames.between(self.options.start_s, self.options.stop_s)
        agreement.note_frozen_behavior(
            columns, behavior[kept], frames.starts[kept], frames.bin_s, self.notes
        )

        has_every_pixel = not (self.options.units or self.options.exclude)
        recording = Recording(
            frames.counts,
            frames.bin_s,
            behavior=behavior,
            behavior_names=[column.name for column in columns],
            behavior_types=[column.type for column in columns],
            category_names={
                column.name: column.class_names for column in columns if column.class_names
            },
            channel_ids=frames.ids,
            observed=frames.observed,
            start_s=frames.starts[0],
            trial=frames.trial,
            image_shape=contents.image_shape if has_every_pixel else None,
            notes=[for_caller(note) for note in dict.fromkeys(self.notes)],
            features=features,
            feature_ids=[column.name for column in inputs],
        )
        if kept == slice(0, len(recording)):
            return recording
        return recording[kept]

"""The part of a recording that a model learns from."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from refh.compiled import dynamics_filter
from refh.errors import RecordingError
from refh.families import BERNOULLI, FAMILIES, POISSON, Family
from refh.mixed_family import family_of_frames
from refh.models import Dynamics
from refh.outputs import Outputs
from refh.recording import Recording
from training.learning.frames import constant_features, describe_no_signal, frames_seen, has_signal
from training.learning.rates import Rates
from training.learning.stretches import Stretch
from training.learning.targets import outputs_for

MIN_FRAMES = 100
"""A recording with fewer observed frames than this is refused."""

MIN_LABELS = 20
"""An output with fewer labelled frames than this is not decoded."""

VALIDATION = 0.2
"""Settings are chosen on this last share of the training part, never on the held-out part."""

NETWORK_VALIDATION = 0.1
"""A recurrent network never learns from this last share, on which it decides when to stop."""

_BLOCK_FRAMES = 2048
"""The most frames of one trial that are held as floats at a time."""

_VARIANCE_FLOOR_SHARE = 0.1
"""Each channel's variance is raised by this share of the mean variance of all the channels."""


def first_held_out(frames: int, holdout: float) -> int:
    """Return the index of the first frame that is scored and not trained on."""
    # Without the small addition, 15 * (1 - 0.2) could be rounded down to 11.
    return int(frames * (1 - holdout) + 1e-6)


class Scaling(NamedTuple):
    """The maps, `count * gain + offset`, that take each of S sessions to the model's scale."""

    session: NDArray[np.int32]  # (T,): the session of each frame
    gain: Floats  # (S, N)
    offset: Floats  # (S, N)


class TrainingData:
    """A recording of T frames and N channels, with the statistics and targets that learners need.

    The counts stay in their compact dtype, and become floats one block at a time. Take them from
    `frames` or `filled`, which give them on the model's scale, as all the statistics are. Any
    real-valued features are the last of the channels, and the recording has them scaled already.

    Attributes:
        recording: The frames to learn from.
        scaling: How its counts are mapped, if it is made of several sessions.
        family: The distribution that the model gives to each value.
        channels: N.
        seen: (T,). Whether anything was observed in each frame.
        mean: (N,). Each channel's mean over the frames in which it was observed.
        variance: (N,). Its variance over those.
        cap: (N,). The bound on each channel's natural parameter.
        ceiling: (N,). The most that a read-out takes from each channel.
        silent: The ids of the channels that are zero throughout, or constant features.
        output_names: The behaviour that has enough labels to be decoded.
        outputs: How those outputs map to the R targets of a regression.
        labels: (T, R). The targets, with NaN where a frame is unlabelled or was not observed.
    """

    def __init__(
        self, recording: Recording, family: str | None = None, scaling: Scaling | None = None
    ) -> None:
        """Check the recording. `family` is a name, and by default it follows from the data."""
        self.recording = recording
        self.scaling = scaling
        self._inferred: Floats | None = None
        self.family = choose_family(recording, family)
        self.channels: int = len(recording.input_ids)
        self.seen = frames_seen(recording)
        self._check_enough_to_learn_from()

        is_silent = ~recording.counts.any(axis=0)
        is_constant = np.append(is_silent, constant_features(recording))
        self.silent = list(compress(recording.input_ids, is_constant))
        rates = Rates.of_blocks(self._blocks(), self.channels)
        means = rates.mean.copy()
        means[np.flatnonzero(is_silent)] = self.family.silent_mean(len(self))
        self.mean: Floats = self.family.clip_mean(means).astype(np.float32)
        self.variance = rates.variance
        largest = np.max([np.nan_to_num(block).max(axis=0) for block in self._blocks()], axis=0)
        self.cap = self.family.cap(largest)
        self.ceiling = self.family.ceiling(largest)

        behavior = np.where(self.seen[:, None], recording.behavior, np.nan)
        is_decoded = np.isfinite(behavior).sum(axis=0) >= MIN_LABELS
        self.output_names = tuple(compress(recording.behavior_names, is_decoded))
        output_types = tuple(compress(recording.behavior_types, is_decoded))
        self.outputs = outputs_for(behavior[:, is_decoded], self.output_names, output_types)
        self.labels = self.outputs.encode(behavior[:, is_decoded])

    def __len__(self) -> int:
        return len(self.recording)

    @cached_property
    def sd(self) -> Floats:
        """(N,). Each channel's standard deviation, raised so that rare spikes are not blown up."""
        raised = self.variance + _VARIANCE_FLOOR_SHARE * self.variance.mean() + 1e-6
        sd: Floats = np.sqrt(raised).astype(np.float32)
        return sd

    def relabelled(self, names: Sequence[str], outputs: Outputs, targets: Floats) -> "TrainingData":
        """Return the same frames with other outputs, and with these (T, R) targets for them."""
        other = copy.copy(self)
        other.output_names = tuple(names)
        other.outputs = outputs
        other.labels = np.where(self.seen[:, None], targets, np.nan)
        return other

    def with_inferred(self, inferred: Floats) -> "TrainingData":
        """Return the same data, in which these (T, N) values stand in for the missing counts."""
        other = copy.copy(self)
        other._inferred = inferred
        return other

    def categories(self) -> dict[str, tuple[str, ...]]:
        """Return the names of each category's classes: their texts, or else their numbers."""
        class_names = {}
        for index, name in enumerate(self.output_names):
            if self.outputs.types[index] != "category":
                continue
            numbers = self.outputs.numbers[self.outputs.places[index]]
            texts = self.recording.category_names.get(name)
            if texts:
                class_names[name] = tuple(texts[int(number)] for number in numbers)
            else:
                class_names[name] = tuple(
                    np.format_float_positional(number, trim="-") for number in numbers
                )
        return class_names

    def frames(self, index: Any = slice(None)) -> Floats:
        """Return frames as float32, with NaN for a count that was not observed."""
        frames = self.recording.frames(index)
        if self.scaling is None:
            return frames
        session = self.scaling.session[index]
        scaled: Floats = frames * self.scaling.gain[session] + self.scaling.offset[session]
        return scaled

    def filled(self, index: Any = slice(None)) -> Floats:
        """Return frames with each missing count inferred, or else at its channel's mean."""
        frames = self.frames(index)
        stand_in = self.mean if self._inferred is None else self._inferred[index]
        return np.where(np.isnan(frames), stand_in, frames)

    def stretches(self) -> list[Stretch]:
        """Return the (start, stop) of each run of observed frames within one trial."""
        gap_edges = np.flatnonzero(self.seen[1:] != self.seen[:-1]) + 1
        trial_edges = np.ravel(self.recording.segments())
        edges = np.union1d(gap_edges, trial_edges).tolist()
        return [(start, stop) for start, stop in pairwise(edges) if self.seen[start]]

    def network_validation(self) -> Stretch:
        """Return the last of the labelled frames, or of all the frames if there are no labels."""
        usable = np.isfinite(self.labels).any(axis=1) if self.output_names else self.seen
        frames = np.flatnonzero(usable)
        return int(frames[int(len(frames) * (1 - NETWORK_VALIDATION))]), int(frames[-1]) + 1

    def features(self, dynamics: Dynamics) -> Iterator[tuple[slice, bool, Floats]]:
        """Filter the data from a zero state at each trial's start, and yield it block by block.

        The blocks come in the order of the recording, and none crosses the end of a trial.

        Yields:
            The block's frames, whether it is the first block of a trial, and its (frames, F)
            features.
        """
        filter_frames = dynamics_filter(dynamics)
        for trial_start, trial_stop in self.recording.segments():
            state = np.zeros((1, dynamics.size), dtype=np.float32)
            for start in range(trial_start, trial_stop, _BLOCK_FRAMES):
                frames = slice(start, min(start + _BLOCK_FRAMES, trial_stop))
                yield frames, start == trial_start, filter_frames(state, self.filled(frames))

    def _blocks(self) -> Iterator[Floats]:
        """Yield all the frames, a block at a time."""
        for start in range(0, len(self), _BLOCK_FRAMES):
            yield self.frames(slice(start, start + _BLOCK_FRAMES))

    def _check_enough_to_learn_from(self) -> None:
        """Raise a `RecordingError` if there are too few frames, or nothing happens in them."""
        frames = self.seen.sum()
        if frames < MIN_FRAMES:
            raise RecordingError(
                f"there are {frames} frames to train on, and at least {MIN_FRAMES} are "
                "needed; record more, lower any --holdout, or check that counts is (frames, "
                "channels)"
            )
        if not has_signal(self.recording):
            raise RecordingError(
                f"{describe_no_signal(self.recording, 'the training part')}; check the recording"
            )


def variance_from_sd(sd: Floats) -> Floats:
    """Return the (N,) variances from which `TrainingData.sd` was made."""
    raised = sd**2
    floor = raised.mean() * _VARIANCE_FLOOR_SHARE / (1 + _VARIANCE_FLOOR_SHARE)
    return np.asarray(np.maximum(raised - floor, 0))


def choose_family(recording: Recording, name: str | None) -> Family:
    """Return the family of the frames, given that of the counts or None for the default one."""
    if recording.image_shape and recording.feature_ids:
        raise RecordingError("a recording of images cannot have features too; leave them out")
    default = BERNOULLI if recording.image_shape else POISSON
    counts = len(recording.channel_ids)
    family = family_of_frames(name or default.name, counts, recording.feature_ids)
    if counts:
        _check_takes_counts(family.of_column(0), recording)
    return family


def _check_takes_counts(family: Family, recording: Recording) -> None:
    """Raise a `RecordingError` unless the recording's counts are valid in the family."""
    if family.integer_valued and recording.counts.dtype.kind == "f":
        raise RecordingError(
            "the counts are fractions from 0 to 1, not spike counts; "
            "give whole counts, or --family bernoulli if they are probabilities or grey levels"
        )
    extremes = np.array([recording.counts.max(), recording.counts.min()])
    out_of_range = extremes[family.clip_values(extremes.astype(np.float64)) != extremes]
    if len(out_of_range):
        suitable = [other.name for other in FAMILIES.values() if other.is_valid(extremes).all()]
        advice = f"use --family {suitable[0]}" if suitable else "check the recording"
        raise RecordingError(
            f"the counts reach {out_of_range[0]}, and a {family.name} model takes "
            f"{family.smallest} to {family.largest}; {advice}"
        )

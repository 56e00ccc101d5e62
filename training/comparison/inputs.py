"""The recordings of a comparison, which are read and checked before any training starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refh.command import note
from refh.errors import RecordingError
from refh.io.names import listed
from refh.offline import check_frames_suit
from refh.recording import PERIODS, Recording
from training.cli.arguments import Data
from training.cli.several import check_different_contents, check_different_files, read_several
from training.comparison.external import External, read_external
from training.learning.data import choose_family, first_held_out
from training.learning.frames import describe_no_signal, has_signal
from training.scoring import recognition
from training.scoring.matching import Matched, match_channels


@dataclass(frozen=True, kw_only=True)
class OtherRecording:
    """The recording of `--test`.

    Attributes:
        name: The name of its file.
        fingerprint: Of its counts as they were read.
        matched: Its frames with the models' channels.
        notes: What was chosen in reading and matching it.
    """

    name: str
    fingerprint: str
    matched: Matched
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The recordings of a comparison.

    Attributes:
        names: The names of the training recordings' files.
        recordings: Those recordings, the oldest first.
        cut: The first frame of the last one that is held out.
        test: The recording to score on, or None for the held-out part.
        training_frames_scored: How many of the scored frames are also among those trained on.
        externals: The user's own decoders, by name.
    """

    names: list[str]
    recordings: list[Recording]
    cut: int
    test: OtherRecording | None
    training_frames_scored: int
    externals: dict[str, External]


def read_inputs(
    data: Sequence[Data],
    test: Data | None,
    holdout: float,
    family: str | None,
    external_files: Mapping[str, Path],
) -> Inputs:
    """Read the recordings and any estimates, and refuse any that do not go together."""
    sources = list(data) if test is None else [*data, test]
    check_different_files(sources)
    recordings = read_several(data, name_in_notes=test is not None)
    last = recordings[-1]
    cut = first_held_out(len(last), holdout)
    signed = recognition.sign(recordings, cut)

    if test is None:
        other = None
        repeated = recognition.count_signed(signed[:-1], last, first=cut)
    else:
        as_read = test.read(last.bin_s, name_in_notes=True)
        check_different_contents(sources, [*recordings, as_read])
        other = _prepare_test(test.source, as_read, recordings, family)
        repeated = recognition.count_signed(signed, as_read)
    if repeated:
        note(recognition.warning_about(repeated))
    scored = last if other is None else other.matched.recording
    externals = {}
    for name, path in external_files.items():
        externals[name] = read_external(path, scored, first_scored=cut if other is None else 0)
        for line in externals[name].notes:
            note(line)
    return Inputs(
        names=[Path(each.source).name for each in data],
        recordings=recordings,
        cut=cut,
        test=other,
        training_frames_scored=repeated,
        externals=externals,
    )


def _prepare_test(
    source: str, as_read: Recording, recordings: Sequence[Recording], family: str | None
) -> OtherRecording:
    """Give the test recording the models' channels, check it, and say what is odd about it."""
    last = recordings[-1]
    matched = match_channels(as_read, last.input_ids, last.feature_ids, source)
    _check_frames(source, matched.recording, last, family)
    notes = [*matched.notes, *_check_labels(source, as_read, recordings)]
    for line in notes:
        note(line)
    return OtherRecording(
        name=Path(source).name,
        fingerprint=as_read.fingerprint(),
        matched=matched,
        notes=[*as_read.notes, *notes],
    )


def _check_frames(source: str, test: Recording, last: Recording, family: str | None) -> None:
    """Refuse a test recording that the models could not stream, or in which nothing fires."""
    if not has_signal(test):
        raise RecordingError(f"{describe_no_signal(test, source)}; check the recording")
    models_family = choose_family(last, family)
    try:
        check_frames_suit(test, last.bin_s, models_family)
    except RecordingError as error:
        raise RecordingError(f"{source}: {error}") from error


def _check_labels(source: str, test: Recording, recordings: Sequence[Recording]) -> list[str]:
    """Refuse labels on which no decoder could be scored. Return a note about any that it lacks."""
    types: dict[str, str] = {}
    for recording in recordings:
        types.update(zip(recording.behavior_names, recording.behavior_types, strict=True))
    labelled = []
    for column, name in enumerate(test.behavior_names):
        if name not in types or np.isnan(test.behavior[:, column]).all():
            continue
        both_types = {types[name], test.behavior_types[column]}
        if len(both_types) > 1 and not both_types <= PERIODS.keys():
            raise RecordingError(
                f"the behaviour {name!r} is of another type in {source} than in training; "
                "store it alike in both, or leave it out of --behavior"
            )
        labelled.append(name)

    unlabelled = [name for name in types if name not in labelled]
    if unlabelled and not labelled:
        raise RecordingError(
            f"{source} has no labels for {listed(unlabelled)}; give the behaviour the same names "
            "in both, or compare on the next frame alone with --behavior none"
        )
    if unlabelled:
        return [f"Not scored, because {source} has no labels for them: {listed(unlabelled)}."]
    return []

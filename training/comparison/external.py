"""The user's own decoders, which enter a comparison as files of their estimates."""

import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from refh.arrays import Floats
from refh.errors import OptionError, RecordingError
from refh.io.contents import Contents
from refh.io.errors import explain_failures
from refh.io.formats import open_source
from refh.io.formats.numpy_files import list_npz
from refh.io.names import leaf, listed
from refh.io.variables import Matrix, Strings
from refh.recording import Recording
from training.learning.kinds import KIND_SPECS
from training.scoring.decoding import DecodedOutput, renumber_classes
from training.scoring.scores import Evaluation

_LONGEST_NAME = 40

_MOST_MISSING_SHARE = 0.5
"""A file that lacks more than this share of the estimates that are scored is refused."""


@dataclass(frozen=True)
class External:
    """One decoder's estimates.

    Attributes:
        file: The name of the file that they came from.
        columns: By output, the estimates of the scored frames, with NaN where there is none.
        class_names: By output, the texts that a column's numbers stand for, if they do.
        notes: What was chosen in reading them.
    """

    file: str
    columns: dict[str, Floats]
    class_names: dict[str, tuple[str, ...]]
    notes: list[str]

    def outputs(self, like: Evaluation) -> list[DecodedOutput]:
        """Return a model's outputs with these estimates in place of its own.

        A missing estimate is taken to be the training mean, and a class to be certain.
        """
        outputs = []
        for output in like.outputs():
            estimates = self.columns[output.name]
            if output.name in self.class_names:
                index = like.model.info.output_names.index(output.name)
                names = self.class_names[output.name]
                estimates = renumber_classes(estimates, names, like.model, index)
            is_missing = np.isnan(estimates)
            baseline = output.baseline()
            probabilities = None
            if baseline.probabilities is not None:
                certain = estimates[:, None] == output.classes
                probabilities = np.where(is_missing[:, None], baseline.probabilities, certain)
            decoded = np.where(is_missing, baseline.decoded, estimates)
            outputs.append(replace(output, decoded=decoded, probabilities=probabilities))
        return outputs


def parse_externals(arguments: Sequence[str]) -> dict[str, Path]:
    """Return the file of each `--external NAME=FILE` by its name."""
    files = {}
    for argument in arguments:
        name, _, file = argument.partition("=")
        name = name.strip()
        if not (file and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise OptionError(
                f"--external is {argument!r}; expected NAME=FILE, such as mine=estimates.csv, "
                f"with a name of up to {_LONGEST_NAME} characters"
            )
        if name in files or name in KIND_SPECS:
            raise OptionError(f"--external names {name!r}, which is taken; choose another name")
        files[name] = Path(file)
    return files


def read_external(path: Path, scored: Recording, first_scored: int) -> External:
    """Read estimates of a recording's behaviour, for all its frames or from `first_scored` on."""
    if not np.isfinite(scored.behavior[first_scored:]).any():
        raise OptionError("--external needs labels in the scored frames; pick some with --behavior")
    lengths = sorted({len(scored), len(scored) - first_scored}, reverse=True)
    with explain_failures(path), ExitStack() as open_files:
        contents = _open(path, open_files)
        notes = list(contents.notes)
        found = contents.matrices() if contents.is_table else _split(contents, lengths)
        chosen = _by_output(found, scored.behavior_names, notes)
        columns: dict[str, Floats] = {}
        class_names = {}
        for index, name in enumerate(scored.behavior_names):
            column = chosen[name]
            if column.size not in lengths:
                raise RecordingError(f"it has {column.size:,} rows; {_expected_rows(lengths)}")
            if column.is_text and scored.behavior_types[index] != "category":
                raise RecordingError(f"its estimates of {name!r} are text; expected numbers")
            columns[name] = column.load().ravel()[-lengths[-1] :].astype(np.float64)
            texts = column.class_names.get(0) or scored.category_names.get(name)
            _check_values(name, columns[name], texts)
            if texts:
                class_names[name] = texts
            notes += _check_missing(name, columns[name], scored.behavior[first_scored:, index])
    return External(path.name, columns, class_names, [f"{path.name}: {line}" for line in notes])


def _open(path: Path, open_files: ExitStack) -> Contents:
    """List a file's variables. An `.npz` is not taken for a recording, which would need counts."""
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        return list_npz(path, open_files)
    return open_files.enter_context(open_source(path, header=None))


def _expected_rows(lengths: list[int]) -> str:
    """Say how many rows a file of estimates must have."""
    every_frame = f"expected one for each of the recording's {lengths[0]:,} frames"
    return every_frame + "".join(f", or for its last {rows:,}" for rows in lengths[1:])


def _split(contents: Contents, lengths: list[int]) -> list[Matrix]:
    """Return the columns of the file's array of estimates, or else all its vectors of frames."""
    matrices = contents.matrices()
    fitting = [item for item in matrices if item.rank <= 2 and item.possible_lengths & {*lengths}]
    if not fitting:
        held = listed(f"{item.key} ({item.summary()})" for item in matrices) or "no numbers"
        raise RecordingError(f"it holds {held}; for the rows, {_expected_rows(lengths)}")
    candidates = [item for item in fitting if leaf(item.key) == "decoded"] or fitting
    if all(item.rank == 1 for item in candidates):
        return candidates
    if len(candidates) > 1:
        keys = listed(item.key for item in candidates)
        raise RecordingError(f"any of {keys} could be the estimates; call that array `decoded`")

    matrix = candidates[0]
    values = matrix.load().squeeze()
    if len(values) not in lengths:
        values = values.T
    # `refh-evaluate --save` and a stream's recording have the names of the columns beside them.
    stated = contents.variables.get("output_names") or contents.variables.get("decoded_names")
    names = stated.texts if isinstance(stated, Strings) else matrix.column_names
    if names is None or len(names) != values.shape[1]:
        names = [f"col{number + 1}" for number in range(values.shape[1])]
    columns = []
    for index, name in enumerate(names):
        texts = {0: matrix.class_names[index]} if index in matrix.class_names else {}
        columns.append(Matrix.from_array(name, values[:, index], class_names=texts))
    return columns


def _by_output(
    columns: list[Matrix], outputs: Sequence[str], notes: list[str]
) -> dict[str, Matrix]:
    """Match the columns to the outputs by name, or by position if none has an output's name."""
    by_name = {column.key.casefold(): column for column in columns}
    by_name |= {column.key: column for column in columns}
    named = {name: by_name.get(name) or by_name.get(name.casefold()) for name in outputs}
    matched = {name: column for name, column in named.items() if column is not None}
    if len(matched) == len(outputs):
        return matched
    if matched:
        absent = [name for name in outputs if name not in matched]
        raise RecordingError(
            f"it has no column for {listed(absent)}; add one, or compare on the outputs that it "
            "has with --behavior"
        )
    if len(columns) != len(outputs):
        raise RecordingError(
            f"it has {len(columns)} columns, and there are {len(outputs)} outputs; "
            f"give one for each, or name them {listed(outputs)}"
        )
    notes.append(f"Its columns are taken to be, in order: {listed(outputs)}.")
    return dict(zip(outputs, columns, strict=True))


def _check_values(name: str, estimates: Floats, class_names: Sequence[str] | None) -> None:
    """Refuse estimates that no score could be made of."""
    known = estimates[~np.isnan(estimates)]
    if (np.abs(known) > np.finfo(np.float32).max).any():
        raise RecordingError(
            f"an estimate of {name!r} is infinite or huge; give NaN if it has none"
        )
    if class_names and not np.isin(known, np.arange(len(class_names))).all():
        raise RecordingError(
            f"its estimates of {name!r} are not all classes; give the names {listed(class_names)}, "
            "or their numbers from 0"
        )


def _check_missing(name: str, estimates: Floats, labels: Floats) -> list[str]:
    """Refuse estimates of which most are missing. Return a note if some are."""
    is_labelled = np.isfinite(labels)
    missing = int(np.isnan(estimates[is_labelled]).sum())
    if missing > _MOST_MISSING_SHARE * is_labelled.sum():
        raise RecordingError(
            f"it has no estimate of {name!r} in {missing:,} of the {is_labelled.sum():,} scored "
            "frames; check that its rows line up with the recording's"
        )
    if missing:
        return [f"Its {missing:,} missing estimates of {name!r} are scored as the training mean."]
    return []

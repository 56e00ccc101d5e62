"""The arguments that the training commands share: `DATA`, and the options for reading it."""

import inspect
import math
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from refh.command import note
from refh.declarations import declarations_of, set_signature
from refh.errors import OptionError, RecordingError
from refh.files import PathLike, check_writable
from refh.io.binned.timing import WIDTH_TOLERANCE
from refh.io.errors import AmbiguityError
from refh.io.options import ReadOptions
from refh.io.reader import Reader
from refh.recording import Recording
from refh.simulate import SIMULATIONS
from training.cli.flags import Command, as_flag

_SOURCES = (
    "An NWB, MATLAB, HDF5 or NumPy file, a table, an acquisition system's file, a sorter's folder, "
    f"or one of {', '.join(SIMULATIONS)}."
)
_DATA_ARGUMENT = typer.Argument(metavar="DATA", help=_SOURCES)
_SEVERAL_DATA_ARGUMENT = typer.Argument(
    metavar="DATA",
    help=f"{_SOURCES} Give several with the oldest first. The reading options apply to all.",
)


@dataclass(frozen=True)
class Data:
    """A command's `DATA` with its reading options."""

    source: str
    options: ReadOptions

    def read(self, model_bin_s: float | None = None, *, name_in_notes: bool = False) -> Recording:
        """Read the recording, and print each choice that was made for the user.

        Args:
            model_bin_s: The width of a model's bins, which stands in for `--bin-ms`.
            name_in_notes: Whether each note starts with the source, as it must among several.
        """
        with suggesting_a_command():
            recording = self.read_quietly(model_bin_s)
        if name_in_notes:
            named = tuple(f"{self.source}: {line}" for line in recording.notes)
            recording = replace(recording, notes=named)
        for line in recording.notes:
            note(line)
        return recording

    def read_quietly(self, model_bin_s: float | None = None) -> Recording:
        """Do what `read` does, and print nothing."""
        if model_bin_s is None or self.options.bin_s is not None:
            return Reader(self.source, self.options).read()
        try:
            recording = Reader(self.source, self.options, spike_bin_s=model_bin_s).read()
        except AmbiguityError:  # The width may be all that it lacked.
            return self._read_at(model_bin_s)
        if math.isclose(recording.bin_s, model_bin_s, rel_tol=WIDTH_TOLERANCE):
            return recording
        try:
            return self._read_at(model_bin_s)
        except RecordingError:  # Its bins cannot be summed to the model's, as the caller will say.
            return recording

    def is_same_source(self, other: "Data") -> bool:
        """Say whether two sources are one file or simulation, whatever their names."""
        return self.source == other.source or _is_same_file(self.source, other.source)

    def check_output(self, flag: str, path: Path, *other_inputs: Path) -> None:
        """Refuse a path that cannot be written, or that is one of the command's inputs."""
        check_output(flag, path, self.source, self.options.behavior_file, *other_inputs)

    def _read_at(self, bin_s: float) -> Recording:
        """Read the recording as if `--bin-ms` had given a model's width, and say so in a note."""
        recording = Reader(self.source, replace(self.options, bin_s=bin_s)).read()
        line = f"It is read at the model's bin width, {bin_s * 1000:g} ms (see --bin-ms)."
        return replace(recording, notes=(line, *recording.notes))


def check_output(flag: str, path: Path, *inputs: PathLike | None) -> None:
    """Refuse a path that cannot be written, or that is one of these inputs."""
    check_writable(path)
    for source in inputs:
        if source and _is_same_file(path, source):
            raise OptionError(f"{flag} {path} would overwrite an input; choose another name")


def takes_data(command: Command) -> Command:
    """Replace a command's `data` parameter with the `DATA` argument and the reading flags.

    The command then gets both in `data`, as a `Data`.
    """
    return _with_reading_flags(command, Annotated[str, _DATA_ARGUMENT], combine=Data)


def takes_several_data(command: Command) -> Command:
    """Do what `takes_data` does for `DATA...`. The command gets a list with a `Data` for each."""

    def combine(sources: list[str], options: ReadOptions) -> list[Data]:
        return [Data(source, options) for source in sources]

    return _with_reading_flags(command, Annotated[list[str], _SEVERAL_DATA_ARGUMENT], combine)


def this_command(more_arguments: Sequence[str]) -> str:
    """Return the command line that is running, with more flags and values at its end.

    An earlier value of one of those flags is left out.
    """
    module = getattr(sys.modules["__main__"].__spec__, "name", None)
    program = ["python", "-m", module] if module else [Path(sys.argv[0]).name]
    new_flags = set(more_arguments[::2])
    kept = []
    arguments = iter(sys.argv[1:])
    for argument in arguments:
        if argument in new_flags:
            next(arguments, None)
        elif argument.partition("=")[0] not in new_flags:
            kept.append(argument)
    return shlex.join([*program, *kept, *more_arguments])


@contextmanager
def suggesting_a_command() -> Iterator[None]:
    """End the message of an `AmbiguityError` with a command that chooses the likeliest reading."""
    try:
        yield
    except AmbiguityError as error:
        raise RecordingError(f"{error}. For example: {this_command(error.suggestion)}") from error


def _with_reading_flags(
    command: Command, argument: Any, combine: Callable[[Any, ReadOptions], object]
) -> Command:
    """Make `data` this argument, and give the command what `combine` makes of it and the flags."""
    parameters = dict(inspect.signature(command).parameters)
    parameters["data"] = parameters["data"].replace(annotation=argument)
    flags = _reading_flags()

    @wraps(command)
    def wrapper(data: Any, **arguments: Any) -> None:
        flag_values = {flag.name: arguments.pop(flag.name) for flag in flags}
        command(data=combine(data, _read_options(**flag_values)), **arguments)

    json_last = sorted([*parameters.values(), *flags], key=lambda each: each.name == "as_json")
    set_signature(wrapper, inspect.Signature(json_last))
    return wrapper


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    """Say whether both paths exist, and lead to one file or folder."""
    try:
        return Path(first).expanduser().samefile(Path(second).expanduser())
    except (OSError, RuntimeError):  # The second is for a `~name` that is no user's.
        return False


def _reading_flags() -> list[inspect.Parameter]:
    """Return a flag for each reading option. The one for `bin_s` is `--bin-ms`."""
    flags = []
    for declared in declarations_of(ReadOptions):
        flag = as_flag(declared)
        if declared.name == "bin_s":
            flag = flag.replace(name="bin_ms")
        flags.append(flag)
    return flags


def _read_options(bin_ms: float | None, **others: Any) -> ReadOptions:
    """Turn the values of the reading flags into checked options."""
    bin_s = None if bin_ms is None else bin_ms / 1000
    return ReadOptions(bin_s=bin_s, **others)

"""From a lab's file, or arrays in memory, to a `Recording`.

Reading has two stages. A module in `formats` lists the variables that a source holds, as
`Contents`. Then `reader` takes the same steps for every format:

1. `spikes` chooses the variable that holds the spikes, and bins it if it holds spike times.
2. `binned` works out the axes, the clock and the unit of a matrix that is binned already.
3. `behavior` chooses the variables to decode, and aligns them with the bins.
4. `features` does the same for real-valued channels.
5. `trials` labels each frame with its trial.

A choice made for the user becomes a note. Where no choice is safe, an `AmbiguityError` names the
option that decides it. The options are declared in `options`.
"""

import logging
from dataclasses import dataclass, replace
from typing import Annotated, Any

from refh.command import printable
from refh.declarations import About, takes_fields_of
from refh.io.options import ReadOptions
from refh.io.reader import Reader
from refh.keywords import errors_for_caller
from refh.recording import Recording


@dataclass(frozen=True)
class ReadArguments(ReadOptions):
    """The arguments of `read`: a source, and the options for reading it."""

    source: Annotated[
        Any,
        About(
            doc="A file, a sorter's folder, or a simulation such as `sim:day1`; or a (T, N) "
            "array, a list of spike trains, a dict of either, or an object of pandas, pynapple or "
            "neo."
        ),
    ]


@errors_for_caller()
@takes_fields_of(ReadArguments)
def read(arguments: ReadArguments) -> Recording:
    """Read a recording. Each choice made for you is in its `notes`, and goes to the `refh` logger.

    The keywords are the commands' reading options. `bin_s` is in seconds, and `behavior` may also
    be an array or such an object.
    """
    if not _is_keys(arguments.behavior):
        # Behaviour that is given as an object is read as a second source.
        arguments = replace(arguments, behavior=None, behavior_file=arguments.behavior)
    recording = Reader(arguments.source, options=arguments).read()
    for note in recording.notes:
        logging.getLogger("refh").warning("%s", printable(note))
    return recording


def _is_keys(value: Any) -> bool:
    """Say whether a value names variables, and is not the data itself."""
    if isinstance(value, list | tuple):
        return all(isinstance(key, str) for key in value)
    return value is None or isinstance(value, str)

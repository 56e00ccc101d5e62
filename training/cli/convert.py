"""Convert a recording to the native format, on behalf of `refh-replay`.

The client installs without refh, so it cannot import the readers. Where refh is installed, it runs

    python -m training.cli.convert --save FILE.npz [--served MODEL.json] [READING OPTIONS] DATA

`MODEL.json` is the service's description of the model, whose bin width stands in for `--bin-ms`.

This prints one JSON object. After a success it has `notes`, the choices that the reading made, and
`trained_on`, the (start, stop) frames that the model was trained on, or null if that is not known.
After the user's mistake it has `error`, and `lacks_bin_width` if a model would settle it. Both
outcomes exit with status 0, so any other status means a crash.
"""

import json
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from refh.checkpoint import ModelInfo
from refh.command import make_app, print_json, printable
from refh.errors import RefhError
from refh.io.errors import AmbiguityError
from refh.keywords import in_a_command
from training.cli.arguments import Data, takes_data
from training.cli.training_frames import spans_of, training_frames_in

_UsageError = typer.BadParameter.__bases__[0]
"""The error for an unknown or malformed option. Typer does not export it by name."""


@takes_data
def convert(
    data: Data,
    save: Annotated[Path, typer.Option()],
    served: Annotated[Path | None, typer.Option()] = None,
) -> None:
    """Read the recording, write it to `save`, and print what was found."""
    info = None if served is None else _read_description(served)
    recording = data.read_quietly(None if info is None else info.bin_s)
    recording.save(save)
    found = None if info is None else training_frames_in(data, recording, info)
    print_json({"notes": recording.notes, "trained_on": None if found is None else spans_of(found)})


def _read_description(path: Path) -> ModelInfo:
    """Read a file that holds the service's description of a model."""
    description = json.loads(path.read_bytes())
    # An older service leaves out the fields that were added since, which have defaults.
    names = [field.name for field in fields(ModelInfo) if field.name in description]
    return ModelInfo(**{name: description[name] for name in names})


def main() -> None:
    """Run the conversion, and print a user's mistake as JSON."""
    app = make_app(convert)
    try:
        with in_a_command():
            app(standalone_mode=False)
    except RefhError as error:
        lacks_bin_width = isinstance(error, AmbiguityError) and "--bin-ms" in str(error)
        print_json({"error": printable(str(error)), "lacks_bin_width": lacks_bin_width})
    except _UsageError as error:  # type: ignore[misc]
        print_json({"error": printable(error.format_message())})


if __name__ == "__main__":
    main()

"""`refh-describe`: what a file holds, and how it would be read."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import refh
from refh.checkpoint import is_checkpoint
from refh.command import JsonFlag, print_json, printable, run
from refh.errors import OptionError, RecordingError
from refh.io.behavior.selection import example_behavior
from refh.io.options import ReadOptions
from refh.io.reader import Reader
from training.cli.arguments import Data, suggesting_a_command, takes_data, this_command
from training.cli.checkpoint_summary import checkpoint_facts, checkpoint_lines
from training.cli.inventory import inventory_lines, list_variables
from training.cli.summary import Summary, summarise, summary_lines

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


@takes_data
def describe(
    data: Data,
    save: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Write it as a native recording.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw a raster beside the behaviour.")
    ] = None,
    show_all: Annotated[
        bool, Option("--all", help="List every variable and every channel's rate.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what a file holds, what would be used and why, and how its units fire.

    DATA may also be a checkpoint, whose channels, outputs and scores are then shown.

    \b
    Example:
      refh-describe day1.nwb --plot day1.png
      refh-describe day1.safetensors
    """
    if is_checkpoint(Path(data.source)):
        if save or plot or data.options != ReadOptions():
            raise OptionError(
                f"{data.source} is a checkpoint; leave out --save, --plot and the reading options"
            )
        _describe_checkpoint(Path(data.source), show_all, as_json)
        return
    _check_outputs(data, save=save, plot=plot)
    reader = Reader(data.source, data.options)
    try:
        with suggesting_a_command():
            recording = reader.read()
    except RecordingError:
        # The list of variables helps the user to choose the options that the error asks for.
        if reader.contents and len(reader.contents.variables) > 1 and not as_json:
            _print_lines(inventory_lines(reader, show_all))
        raise

    summary = summarise(recording)
    if save:
        recording.save(save)
    if plot:
        from training.plots.raster import draw_raster  # Only those who draw wait for Matplotlib.

        draw_raster(recording, plot)

    if as_json:
        _print_as_json(reader, recording.notes, summary)
        return
    lines = [*inventory_lines(reader, show_all), ""]
    if recording.notes:
        lines.append("How it is read:")
        lines += [f"  {note}" for note in recording.notes]
        lines.append("")
    lines += summary_lines(summary, show_all)
    lines += _closing_lines(reader, save=save, plot=plot)
    _print_lines(lines)


def _describe_checkpoint(path: Path, show_all: bool, as_json: bool) -> None:
    """Print what a checkpoint holds."""
    model = refh.load(path)
    if as_json:
        print_json(checkpoint_facts(path, model))
    else:
        _print_lines(checkpoint_lines(path, model, show_all))


def _check_outputs(data: Data, *, save: Path | None, plot: Path | None) -> None:
    """Refuse a file that could not be written, before any time is spent on reading."""
    if plot and plot.suffix.lower() not in _PICTURE_SUFFIXES:
        suffixes = ", ".join(_PICTURE_SUFFIXES)
        raise OptionError(f"--plot {plot} has no known ending; use one of {suffixes}")
    if save:
        data.check_output("--save", save)
    if plot:
        data.check_output("--plot", plot)


def _print_as_json(reader: Reader, notes: tuple[str, ...], summary: Summary) -> None:
    """Print the variables, the choices and the summary as one JSON object."""
    assert reader.contents
    print_json(
        {
            "format": reader.contents.format,
            "variables": [asdict(entry) for entry in list_variables(reader)],
            "notes": notes,
            "behavior_candidates": reader.behavior_candidates,
            **asdict(summary),
        }
    )


def _closing_lines(reader: Reader, *, save: Path | None, plot: Path | None) -> list[str]:
    """Return the lines that say what was written, and which command to run next."""
    lines = []
    if reader.behavior_candidates:
        command = this_command(["--behavior", example_behavior(reader.behavior_candidates)])
        lines += ["", f"To decode: {command}"]
    if save:
        command = shlex.join(
            ["refh-fit", str(save), "--out", str(save.with_suffix(".safetensors"))]
        )
        lines += ["", f"Wrote {save}. Train on it with:", f"  {command}"]
    if plot:
        lines.append(f"Wrote {plot}.")
    return lines


def _print_lines(lines: list[str]) -> None:
    """Print lines, with any control characters from the user's file made harmless."""
    print("\n".join(printable(line) for line in lines), flush=True)


def main() -> None:
    """Run the command."""
    run(describe)


if __name__ == "__main__":
    main()

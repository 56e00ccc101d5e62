"""`refh-fit`: train a model and write its checkpoint."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from refh.command import INTERRUPTED_STATUS, JsonFlag, note, print_json, printable, run
from refh.errors import DivergenceError
from refh.model import Model
from training.cli.arguments import Data, takes_several_data
from training.cli.fit_flags import DeviceFlag, takes_fit_flags
from training.cli.report import score_table
from training.cli.serving import serve_command, serve_hint
from training.cli.several import read_several
from training.learning.options import TRAINING
from training.learning.pipeline import fit_model
from training.scoring.recognition import warning_about


@takes_several_data
@takes_fit_flags()
def fit(
    data: list[Data],
    out: Annotated[Path, Option(metavar="FILE", help="The .safetensors checkpoint to write.")],
    choices: dict[str, Any],
    device: DeviceFlag = "auto",
    resume: Annotated[
        bool,
        Option(
            "--resume",
            help="Go on from where the same command was interrupted.",
            rich_help_panel=TRAINING,
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on recordings, score it on the end of the last, and write a checkpoint.

    \b
    Example:
      refh-fit day1.nwb --out day1.safetensors
      refh-fit day1.nwb day2.nwb --model gru --out days.safetensors
    """
    for each in data:
        each.check_output("--out", out)
    recordings = read_several(data)
    resume_file = out.with_name(out.name + ".resume")
    try:
        model = fit_model(
            recordings,
            **choices,
            device=device,
            resume_file=resume_file,
            resume=resume,
            progress=True,
        )
        model.save(out)
    except KeyboardInterrupt:
        note("Interrupted. To go on, run the same command with --resume.")
        raise typer.Exit(INTERRUPTED_STATUS) from None
    except DivergenceError:
        resume_file.unlink(missing_ok=True)  # Going on from it would diverge again.
        raise
    resume_file.unlink(missing_ok=True)
    _print_result(model, data, out, as_json)


def _print_result(model: Model, data: list[Data], checkpoint: Path, as_json: bool) -> None:
    """Print the held-out scores, and the command that serves the checkpoint."""
    info = model.info
    training_frames = info.training["training_frames_scored"]
    if training_frames:
        note(f"{warning_about(training_frames)} Give recordings that do not overlap.")
    if as_json:
        print_json(
            {
                "checkpoint": str(checkpoint),
                "model_hash": model.hash,
                **asdict(info),
                "includes_training_frames": training_frames > 0,
                "training_frames_scored": training_frames,
                "serve": serve_command(checkpoint),
            }
        )
        return
    if info.scores:
        of_which = f" of {data[-1].source}" if len(data) > 1 else ""
        print()
        print(printable(f"Held out: the last {info.scores['frames']} frames{of_which}"))
        if training_frames:
            print(f"{training_frames} of those are also training frames, in an earlier recording.")
        print(score_table(info.scores, info))
    if not info.output_names:
        print("\nIt decodes nothing. To decode, name the behaviour with --behavior KEY.")
    print(serve_hint(checkpoint, checkpoint))


def main() -> None:
    """Run the command with the arguments of this process."""
    run(fit)


if __name__ == "__main__":
    main()

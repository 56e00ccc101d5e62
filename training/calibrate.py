"""`refh-calibrate`: adapt a checkpoint to a short new recording."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import refh
from refh.command import JsonFlag, note, print_json, printable, run
from refh.io.names import listed
from training.calibration import calibrate_model
from training.cli.arguments import Data, takes_data
from training.cli.fit_flags import DeviceFlag, takes_fit_flags
from training.cli.report import side_by_side
from training.cli.serving import serve_command, serve_hint

_MAX_LISTED_CHANNELS = 30


@takes_data
@takes_fit_flags(
    only={
        "seed": "The same seed gives the same model.",
        "updates": "The length of training, if many channels are new. Default: from the data.",
    }
)
def calibrate(
    checkpoint: Annotated[Path, Argument(metavar="FILE", help="A checkpoint. It is left alone.")],
    data: Data,
    out: Annotated[Path, Option(metavar="FILE2", help="The new checkpoint to write.")],
    *,
    choices: dict[str, Any],
    device: DeviceFlag = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Adapt a checkpoint to a minute or two of a new session, with few labels or none.

    \b
    Example:
      refh-calibrate day1.safetensors day2.nwb --stop-s 120 --out day2.safetensors
    """
    data.check_output("--out", out, checkpoint)
    old = refh.load(checkpoint)
    recording = data.read(old.info.bin_s)
    new = calibrate_model(old, recording, **choices, device=device, progress=True)
    new.save(out)

    report = new.info.training["calibration"]
    for warning in report["warnings"]:
        note(f"Warning: {warning}")
    if as_json:
        serve = serve_command(out)
        print_json({"checkpoint": str(out), "model_hash": new.hash, **report, "serve": serve})
    else:
        _print_report(report)
        print(serve_hint(out, out))


def _print_report(report: dict[str, Any]) -> None:
    """Print the channels that changed, what was done, and the scores before and after."""
    print()
    for state, ids in report["channels"].items():
        if ids:
            print(printable(f"Channels that are {state}: {listed(ids, _MAX_LISTED_CHANNELS)}"))
    if report["relearned"]:
        print("The dynamics were learned again, for the new channels.")
    elif report["new_rates"]:
        print("The rates have changed, and streams will start from the new ones.")
    else:
        print("The rates are as the model expects them.")
    frames = report["labelled_frames"]
    if frames:
        corrected = ", ".join(report["corrected"]) or "none"
        print(printable(f"Outputs that the {frames} labelled frames corrected: {corrected}."))
    if report["held_out_frames"]:
        print(f"\nOn the last {report['held_out_frames']} frames, calibrated without them:")
        print(side_by_side({"before": report["before"], "after": report["after"]}))
    if report["helped"]:
        print("The gain is beyond noise.")


def main() -> None:
    """Run the command with the process's arguments."""
    run(calibrate)


if __name__ == "__main__":
    main()

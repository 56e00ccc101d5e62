"""`refh-compare`: fit several kinds on one split, and say which is best."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from refh.command import INTERRUPTED_STATUS, JsonFlag, note, print_json, run
from refh.devices import resolve_device
from refh.errors import OptionError
from refh.io.options import split_keys
from training.cli.arguments import Data, takes_several_data
from training.cli.fit_flags import DeviceFlag, takes_fit_flags
from training.cli.serving import serve_hint
from training.comparison.external import parse_externals
from training.comparison.inputs import read_inputs
from training.learning.kinds import DEFAULT_COMPARED_KINDS, KIND_SPECS
from training.learning.options import FitOptions, options_for_comparison
from training.learning.progress import Reporter


@takes_several_data
@takes_fit_flags(
    only={
        "seed": "The same seed gives the same models.",
        "hidden": "For the harmoniums and the networks.",
        "updates": "For the same kinds: a shorter training.",
        "family": "As for fit.",
        "track": "As for fit.",
        "lead_ms": "As for fit.",
    }
)
def compare(
    data: list[Data],
    out: Annotated[Path, Option(metavar="DIR", help="For the report and the checkpoints.")],
    models: Annotated[
        str, Option(metavar="KIND[,KIND]", help=f"Some of {', '.join(KIND_SPECS)}; or all.")
    ] = ",".join(DEFAULT_COMPARED_KINDS),
    label_seconds: Annotated[
        str, Option(metavar="S[,S]", help="The amounts of labels to try too, or none.")
    ] = "15,30,120",
    test: Annotated[
        str | None,
        Option(metavar="DATA", help="Score on this recording, and not on the end of the last."),
    ] = None,
    holdout: Annotated[
        float | None,
        Option(
            help="The last fraction, which is not trained on. Without --test it is what is scored. "
            f"Default: {FitOptions.holdout}, or 0 with --test."
        ),
    ] = None,
    external: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=FILE",
            help="Add your own decoder, from a file of its estimates with a row for each frame "
            "and a column for each output. Repeat it for several.",
        ),
    ] = None,
    *,
    choices: dict[str, Any],
    device: DeviceFlag = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Fit the rEFH and its baselines on one causal split, and write a report and the checkpoints.

    The same command goes on from where it was interrupted.

    \b
    Example:
      refh-compare day1.nwb --out comparison
      refh-compare day1.nwb --test day2.nwb --out comparison
      refh-compare day1.nwb --external mine=estimates.csv --out comparison
    """
    kinds = _parse_kinds(models)
    holdout = _choose_holdout(holdout, has_test=test is not None)
    fits = [options_for_comparison(kind, choices | {"holdout": holdout}) for kind in kinds]
    seconds = _parse_seconds(label_seconds)
    external_files = parse_externals(external or [])
    report_path = out / "report.html"
    test_data = None if test is None else Data(test, data[0].options)
    for each in data if test_data is None else [*data, test_data]:
        each.check_output("--out", report_path, *external_files.values())
        each.check_output("--out", out / "results.csv", *external_files.values())
    inputs = read_inputs(data, test_data, holdout, choices["family"], external_files)

    # Imported late, so that --help and a mistyped option do not wait for torch and matplotlib.
    from training.comparison.figures import draw_figures
    from training.comparison.fitting import fit_kinds
    from training.comparison.report import summary, write_results
    from training.comparison.results import measure

    reporter = Reporter(enabled=True)
    try:
        comparison = fit_kinds(inputs, fits, out, resolve_device(device), reporter)
        result = measure(comparison, seconds, reporter)
    except KeyboardInterrupt:
        note("Interrupted. The same command goes on from here.")
        raise typer.Exit(INTERRUPTED_STATUS) from None
    write_results(out, result, draw_figures(comparison, result))

    if as_json:
        print_json(result | {"report": str(report_path)})
    else:
        print(f"\n{summary(result)}")
        print(serve_hint(report_path, out))


def _choose_holdout(holdout: float | None, has_test: bool) -> float:
    """Return the fraction that is not trained on. Without a test recording, there must be one."""
    if holdout is None:
        return 0.0 if has_test else FitOptions.holdout
    if not has_test and not 0 < holdout < 1:
        raise OptionError(f"--holdout is {holdout}; expected more than 0 and less than 1")
    return holdout


def _parse_kinds(text: str) -> list[str]:
    """Return the kinds that `--models` names, each once, in its order."""
    if text == "all":
        return list(KIND_SPECS)
    kinds = list(dict.fromkeys(split_keys(text)))
    if not kinds:
        raise OptionError(f"--models is empty; choose some of {', '.join(KIND_SPECS)}")
    return kinds


def _parse_seconds(text: str) -> list[float]:
    """Return the amounts that `--label-seconds` names, each once, from the least."""
    mistake = f"--label-seconds is {text!r}; expected positive numbers, such as 30,120"
    try:
        seconds = sorted({float(word) for word in split_keys(text)})
    except ValueError:
        raise OptionError(mistake) from None
    if not all(0 < value < math.inf for value in seconds):
        raise OptionError(mistake)
    return seconds


def main() -> None:
    """Run the command with the process's arguments."""
    run(compare)


if __name__ == "__main__":
    main()

"""`refh-reproduce`: the paper's Fig. 4 and Table 1."""

import json
import os
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from refh.command import INTERRUPTED_STATUS, JsonFlag, note, print_json, run
from refh.devices import resolve_device
from refh.errors import OptionError
from refh.files import check_writable, write_atomically
from training.cli.fit_flags import DeviceFlag
from training.learning.progress import Reporter
from training.paper.presets import plan
from training.paper.runs import EM_FILTER, FORMAT_VERSION, Result, Run


def reproduce(
    experiment: Annotated[Literal["oscillator", "balls"], Argument(metavar="oscillator|balls")],
    out: Annotated[Path, Option(metavar="DIR", help="Finished runs are kept here, and reused.")],
    preset: Annotated[
        Literal["quick", "full"],
        Option(help="quick takes minutes on two cores. full is the paper's, and wants a GPU."),
    ] = "quick",
    models: Annotated[str | None, Option(help="Some of refh,trbm,rtrbm.")] = None,
    sizes: Annotated[str | None, Option(help="Hidden units, such as 60,150,240.")] = None,
    seeds: Annotated[int | None, Option(min=1, max=1000, help="Runs of each size.")] = None,
    recipe: Annotated[str | None, Option(metavar="tuned|paper")] = None,
    updates: Annotated[int | None, Option(min=1, help="The length of each run.")] = None,
    device: DeviceFlag = "auto",
    jobs: Annotated[int | None, Option(min=1, help="Local processes. Default: one a core.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the CPUs of this Ray cluster.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train the paper's models, then draw its Fig. 4 (oscillator) or write its Table 1 (balls).

    The options after --preset replace that preset's choices.

    \b
    Example:
      refh-reproduce oscillator --out runs/oscillator
    """
    runs = plan(
        experiment, preset, models=models, sizes=sizes, seeds=seeds, recipe=recipe, updates=updates
    )
    check_writable(out / "results.json")
    if ray and device == "cuda":
        raise OptionError("--ray runs on the cluster's CPUs; leave out --ray or --device cuda")

    done = _load_results(runs, out)
    note(f"{len(done)} of {len(runs)} runs are already done.")
    pending = [one_run for one_run in runs if one_run not in done]
    if pending:
        # CUDA reads this as it starts. Its default lets only eight streams overlap.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        try:
            _carry_out(pending, out, device=device, jobs=jobs, ray_address=ray)
        except KeyboardInterrupt:
            note("Interrupted. Finished runs are kept, and the same command goes on from them.")
            raise typer.Exit(INTERRUPTED_STATUS) from None

    summary, text = _write_report(experiment, _load_results(runs, out), out)
    if as_json:
        print_json(summary)
    else:
        print(f"{text}\n\nThe results are in {out}.")


def _load_results(runs: list[Run], out: Path) -> dict[Run, Result]:
    """Return the saved results of those runs that are done."""
    results = {}
    for one_run in runs:
        result = one_run.load(out)
        if result is not None:
            results[one_run] = result
    return results


def _carry_out(
    runs: list[Run], out: Path, device: str, jobs: int | None, ray_address: str | None
) -> None:
    """Train and score the runs, and save each result as soon as it arrives."""
    # Imported late, so that --help and a mistyped option do not wait for torch.
    from training.paper import sweep

    has_gpu = not ray_address and resolve_device(device) == "cuda"
    cpu_runs = []
    gpu_runs = []
    for one_run in runs:
        if has_gpu and one_run.kind != EM_FILTER:
            gpu_runs.append(one_run)
        else:
            cpu_runs.append(one_run)

    with Reporter(enabled=True).task("Runs", done=0, total=len(runs)) as show:
        if ray_address:
            finished = sweep.on_ray(cpu_runs, ray_address)
        else:
            finished = sweep.on_processes(cpu_runs, jobs)
        if gpu_runs:
            on_gpu = sweep.on_gpu(gpu_runs, show=lambda done: show(len(cpu_runs) + int(done)))
            finished = chain(finished, on_gpu)
        for count, (one_run, result) in enumerate(finished, 1):
            one_run.save(out, result)
            show(count)


def _write_report(
    experiment: str, results: dict[Run, Result], out: Path
) -> tuple[dict[str, Any], str]:
    """Write the experiment's picture, its table and `results.json`. Return the last two."""
    # Imported late, so that --help and a mistyped option do not wait for matplotlib.
    from training.paper import figure, table

    if experiment == "oscillator":
        table_name = "fig4.md"
        findings, text = figure.report(results, out)
    else:
        table_name = "table1.md"
        findings, text = table.report(results, out)
    summary = {"format_version": FORMAT_VERSION, **findings, "runs": list(results.values())}
    with write_atomically(out / table_name) as file:
        file.write(f"{text}\n".encode())
    with write_atomically(out / "results.json") as file:
        file.write(json.dumps(summary).encode())
    return summary, text


def main() -> None:
    """Run the command with the process's arguments."""
    run(reproduce)


if __name__ == "__main__":
    main()

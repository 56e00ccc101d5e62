"""Fig. 4: the oscillator's position error, by kind and number of hidden units."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from refh.files import write_atomically
from training.paper import filters, oscillator
from training.paper.runs import Result

NAMES = {"refh": "rEFH", "trbm": "TRBM", "rtrbm": "RTRBM"}
_COLOURS = {"refh": "#0072b2", "trbm": "#e69f00", "rtrbm": "#009e73"}


def report(results: list[Result], folder: Path) -> tuple[dict[str, Any], str]:
    """Writes `fig4.png`. Returns the summary, and the same as a Markdown table."""
    reports = filters.Reports.of(oscillator.test_set())
    benchmarks = {"no dynamics": filters.mse(None, reports)}
    for order, name in ((1, "first-order EM"), (2, "second-order EM")):
        learned = [r for r in results if (r["kind"], r["hidden"]) == ("em", order)]
        benchmarks[name] = max(learned, key=lambda r: r["log_evidence"])["mse"]
    optimal = benchmarks["optimal"] = filters.mse(filters.OPTIMAL, reports)

    boxes: dict[str, dict[int, list[float]]] = {}
    for r in results:
        if r["kind"] != "em" and not r.get("diverged"):
            boxes.setdefault(r["kind"], {}).setdefault(r["hidden"], []).append(r["mse"])
    sizes = sorted({size for kind in boxes.values() for size in kind})
    _draw(boxes, sizes, benchmarks, folder / "fig4.png")

    def cell(errors: list[float] | None) -> str:
        return f"{np.median(errors) / optimal:.2f} ({min(errors) / optimal:.2f})" if errors else "-"

    diverged = sum(bool(r.get("diverged")) for r in results)
    lines = [
        "Position MSE over the optimal filter's: the median of the seeds, and (the best).",
        "",
        f"| Hidden units | {' | '.join(NAMES[kind] for kind in boxes)} |",
        "| --- " * (len(boxes) + 1) + "|",
        *(f"| {n} | {' | '.join(cell(box.get(n)) for box in boxes.values())} |" for n in sizes),
        "",
        *(f"- {name}: {mse / optimal:.2f} (MSE {mse:.4e})" for name, mse in benchmarks.items()),
        f"- runs that diverged and are left out: {diverged}",
    ]
    return {"benchmarks": benchmarks, "diverged": diverged}, "\n".join(lines)


def _draw(
    boxes: dict[str, dict[int, list[float]]],
    sizes: list[int],
    benchmarks: dict[str, float],
    path: Path,
) -> None:
    figure = Figure(figsize=(max(7.0, 3 + 0.42 * len(sizes)), 4.8), layout="constrained")
    axes = figure.subplots()
    for index, (kind, errors) in enumerate(boxes.items()):
        colour = _COLOURS[kind]
        axes.boxplot(
            list(errors.values()),
            positions=[sizes.index(n) + 0.27 * (index - (len(boxes) - 1) / 2) for n in errors],
            widths=0.22,
            patch_artist=True,
            boxprops={"facecolor": colour, "edgecolor": colour},
            medianprops={"color": "black", "linewidth": 0.8},
            whiskerprops={"color": colour},
            capprops={"color": colour},
            flierprops={"marker": ".", "markerfacecolor": colour, "markeredgecolor": "none"},
            label=NAMES[kind],
        )
    for name, mse in benchmarks.items():
        axes.axhline(mse, color="0.45", linewidth=0.8, linestyle="--", zorder=0)
        side = "top" if name == "optimal" else "bottom"
        axes.text(1.005, mse, name, transform=axes.get_yaxis_transform(), va=side, fontsize=8)
    axes.set_xticks(range(len(sizes)), [str(size) for size in sizes])
    axes.set(yscale="log", xlabel="Hidden units", ylabel="Position MSE (rad²)")
    # Tiny layers can be a hundred times worse, which would flatten everything of interest.
    axes.set_ylim(
        0.85 * benchmarks["optimal"], min(axes.get_ylim()[1], 4 * benchmarks["no dynamics"])
    )
    if boxes:
        figure.legend(loc="outside upper center", ncols=len(boxes), frameon=False)
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=110)

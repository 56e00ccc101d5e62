"""The measures as text, JSON and a plot."""

import json
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.serving.contenders import FLOOR, PEERS
from benchmarks.serving.measures import Measures


def text(measures: Measures) -> str:
    lines = []
    for title, ratios in measures.ratios.items():
        lines += [title, *(f"  {name:34} {ratio}" for name, ratio in ratios.items())]
    for title, values in measures.values.items():
        lines += [title, *(f"  {name:34} {value:,.0f}" for name, value in values.items())]
    return "\n".join(lines)


def write(measures: Measures, stem: Path) -> None:
    ratios = {k: {name: asdict(r) for name, r in v.items()} for k, v in measures.ratios.items()}
    stem.with_suffix(".json").write_text(json.dumps(ratios | measures.values, indent=1))
    stem.with_suffix(".txt").write_text(text(measures) + "\n", encoding="utf-8")
    panels = measures.ratios
    heights = [len(panel) + 1.2 for panel in panels.values()]
    figure = Figure(figsize=(8, 0.27 * sum(heights) + 1), layout="constrained")
    grid = figure.subplots(len(panels), height_ratios=heights, squeeze=False)
    for axes, (title, panel) in zip(grid[:, 0], panels.items(), strict=True):
        middles = [ratio.median for ratio in panel.values()]
        spread = [[r.median - r.least for r in panel.values()]]
        spread += [[r.most - r.median for r in panel.values()]]
        colours = ["#aaa" if name in (FLOOR, *PEERS.values()) else "#1f6fb2" for name in panel]
        labels = [f"{name}: {ratio.median:.2f}" for name, ratio in panel.items()]
        axes.barh(labels, middles, xerr=spread, color=colours, error_kw={"linewidth": 0.8})
        axes.set_xlim(left=0)
        axes.set_title(title, loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(stem.with_suffix(".png"), dpi=110)

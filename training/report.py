"""Scores as a table for people."""

from typing import Any

from refh.checkpoint import ModelInfo
from refh.command import printable


def score_table(scores: dict[str, Any], info: ModelInfo) -> str:
    """The model beside the trivial baseline, with a remark where the baseline wins."""
    baseline = scores["baseline"]
    rows = [
        (f"R² {printable(name)}", r2, baseline["r2"][name]) for name, r2 in scores["r2"].items()
    ]
    if len(rows) > 1:
        rows.append(("R² mean", scores["mean_r2"], baseline["mean_r2"]))
    if scores["bits_per_spike"] is not None:
        rows.append(
            ("next frame, bits/spike", scores["bits_per_spike"], baseline["bits_per_spike"])
        )
    lost = [name for name, ours, theirs in rows if None not in (ours, theirs) and ours <= theirs]
    ours, theirs = scores["next_frame_mse"], baseline["next_frame_mse"]
    rows.append(("next frame, MSE", ours, theirs))
    if ours is not None and ours >= theirs:
        lost.append(rows[-1][0])

    width = max(len(name) for name, _, _ in rows)
    trivial = "last frame" if info.image_shape else "training mean"
    lines = [f"{'':{width}}  {info.kind:>9}  {trivial:>13}"]
    lines += [f"{name:{width}}  {_number(a):>9}  {_number(b):>13}" for name, a, b in rows]
    if lost:
        lines.append(f"The {trivial} does at least as well on: {'; '.join(lost)}.")
    return "\n".join(lines)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"

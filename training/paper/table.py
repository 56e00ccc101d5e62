"""Table 1: next-frame error on the balls beside the paper's, and an animation of samples."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import refh
from refh.files import write_atomically
from training.paper import balls
from training.paper.figure import NAMES
from training.paper.runs import Result, Run

PAPER_COPY_MSE = 0.015
PAPER = {
    ("trbm", 400): (0.046, 1.43),
    ("trbm", 625): (0.040, 2.53),
    ("rtrbm", 400): (0.008, 2.56),
    ("refh", 400): (0.014, 1.42),
    ("refh", 625): (0.010, 2.56),
    ("refh", 1000): (0.008, 4.76),
}
"""The paper's MSE and hours of training, by kind and hidden units."""

_WAYS = ("gibbs", "mean_field", "served")


def report(results: dict[Run, Result], folder: Path) -> tuple[dict[str, Any], str]:
    """Writes `reverse.gif` if there is an rEFH. Returns the summary, and the Markdown table."""
    copy = balls.copy_mse()
    trained = {run: result for run, result in results.items() if not result.get("diverged")}
    lines = [
        f"Per-pixel MSE over that of copying the last frame, which is {copy:.4f} here "
        f"and {PAPER_COPY_MSE} in the paper.",
        "",
        "| Model | Hidden | Paper | Gibbs | Mean field | Served | Training | Paper's training |",
        "| --- " * 8 + "|",
    ]
    for key in dict.fromkeys([*PAPER, *((run.kind, run.hidden) for run in results)]):
        rows = [result for run, result in trained.items() if (run.kind, run.hidden) == key]
        tried = any((run.kind, run.hidden) == key for run in results)
        ours = ["diverged" if tried else "not run", "-", "-", "-"]
        if rows:
            ours = [f"{np.mean([row[way] for row in rows]) / copy:.2f}" for way in _WAYS]
            ours.append(_training_time(rows[0]))
        error, hours = PAPER.get(key, (0, 0))
        theirs = (f"{error / PAPER_COPY_MSE:.2f}", f"{hours} h") if error else ("-", "-")
        lines.append(f"| {' | '.join([NAMES[key[0]], str(key[1]), theirs[0], *ours, theirs[1]])} |")
    if refhs := [run for run in trained if run.kind == "refh"]:
        largest = max(refhs, key=lambda run: run.hidden)
        _animate(refh.load(largest.checkpoint(folder)), folder / "reverse.gif")
    return {"copy_mse": copy}, "\n".join(lines)


def _training_time(result: Result) -> str:
    shared = f", {result['side_by_side']} at once" if result["side_by_side"] > 1 else ""
    return f"{result['seconds'] / 60:.1f} min ({result['device']}{shared})"


def _animate(model: refh.Model, path: Path, samples: int = 4, steps: int = 100) -> None:
    """Four trajectories side by side, as drawn: each frame is earlier than the one before."""
    assert model.info.image_shape
    drawn = model.generate(steps, samples, seed=0).frames
    tiles = drawn.reshape(samples, steps, *model.info.image_shape) * 255
    tiles = np.pad(tiles, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=128)
    strips = np.concatenate(tiles, axis=2).repeat(4, axis=1).repeat(4, axis=2)
    first, *rest = (Image.fromarray(strip.astype(np.uint8)) for strip in strips)
    with write_atomically(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=60, loop=0)

"""A comparison's two curves of mean R²: against the seconds of labels, and the channels lost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from refh.models import Dynamics
from training.comparison.fitting import Comparison
from training.comparison.robustness import LOST_SHARES, with_fewer_labels
from training.learning.kinds import KIND_SPECS
from training.learning.progress import Reporter

LABEL_POSITIONS = (0.0, 0.5, 1.0)
"""Each amount of labels is taken from the start, the middle and the end of those there are."""

_MAX_LABEL_SHARE = 0.8
"""An amount of labels is tried only if it is under this share of all that there are."""


def label_curves(
    comparison: Comparison,
    label_seconds: Sequence[float],
    full_r2: dict[str, float],
    reporter: Reporter,
) -> dict[str, list[dict[str, Any]]]:
    """Return, for each kind in `full_r2`, a point for each amount of labels and one for all.

    A smaller amount is taken from the last training recording. A point has the R² of each of its
    `windows`, their mean as `r2`, and their least and greatest as `range`. A window that is too
    little to learn from has None, and is left out of those.
    """
    split = comparison.split
    last_seconds = split.labelled_seconds()
    curves: dict[str, list[dict[str, Any]]] = {kind: [] for kind in full_r2}
    for seconds in label_seconds:
        if not curves or seconds >= _MAX_LABEL_SHARE * last_seconds:
            continue
        reporter.note(f"Trying {len(LABEL_POSITIONS)} windows of {seconds:g} s of labels.")
        windows = [_in_window(comparison, list(curves), seconds, at) for at in LABEL_POSITIONS]
        for kind, curve in curves.items():
            curve.append(_point(seconds, [window[kind] for window in windows]))
    all_seconds = last_seconds + split.earlier_labelled_seconds()
    for kind, curve in curves.items():
        curve.append(_point(all_seconds, [full_r2[kind]]))
    return curves


def _in_window(
    comparison: Comparison, kinds: list[str], seconds: float, position: float
) -> dict[str, float | None]:
    """Return each kind's mean R² when it learns from one window of labels."""
    split = comparison.split
    parts = [*split.earlier_without_labels(), split.with_labels(seconds, position)]
    known: dict[str, Dynamics] = {}
    scores: dict[str, float | None] = dict.fromkeys(kinds)
    # In the table's order a blend comes after the GRU, which it then need not learn again.
    for kind in sorted(kinds, key=list(KIND_SPECS).index):
        options = comparison.options[kind]
        model = with_fewer_labels(comparison.models[kind], parts, options, comparison.device, known)
        if model is not None:
            known[kind] = model.core.dynamics
            with threadpool_limits(1, "blas"):
                scores[kind] = split.r2(model)
    return scores


def _point(seconds: float, windows: list[float | None]) -> dict[str, Any]:
    """Return one point of a curve against the seconds of labels."""
    known = [r2 for r2 in windows if r2 is not None]
    return {
        "seconds": seconds,
        "r2": float(np.mean(known)) if known else None,
        "range": [min(known), max(known)] if known else None,
        "windows": windows,
    }


def lost_channel_curve(comparison: Comparison, kind: str, full_r2: float) -> list[dict[str, float]]:
    """Return the mean R² with each share of the channels lost, starting with none."""
    model = comparison.models[kind]
    points = [{"share": 0.0, "r2": full_r2}]
    with threadpool_limits(1, "blas"):
        for share in LOST_SHARES:
            draws = comparison.split.with_lost_channels(model, share, comparison.seed)
            points.append({"share": share, "r2": float(np.array(draws, dtype=float).mean())})
    return points

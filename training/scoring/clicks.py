"""Scoring clicks as events, because an accuracy by frame is high even if none is ever found."""

import numpy as np
from numpy.typing import NDArray

TOLERANCE_S = 0.25
"""A decoded click may start this long before a true one starts, or after it ends."""

Flags = NDArray[np.bool_]


def click_scores(
    is_true: Flags, is_decoded: Flags, is_labelled: Flags, bin_s: float
) -> dict[str, float | None]:
    """Score one class, given (T,) flags for the frames that have it and that decode it.

    A click is a run of such frames. A decoded one happens as its run starts, so a decoder that
    holds the button down finds only one.

    Returns:
        The number of true `clicks`, the share of them that was found as `recall`, and the other
        decoded ones as `false_per_minute`. A score with nothing to divide by is None.
    """
    tolerance = round(TOLERANCE_S / bin_s)
    starts, stops = _runs(is_true)
    onsets, _ = _runs(is_decoded)
    onsets = onsets[is_labelled[onsets]]

    is_near_click = np.zeros(len(onsets), dtype=bool)
    found = 0
    first_unused = 0
    for start, stop in zip(starts, stops, strict=True):
        first, last = np.searchsorted(onsets, [start - tolerance, stop + tolerance])
        is_near_click[first:last] = True
        # One decoded click cannot be the match of two true ones.
        first_unused = max(first_unused, first)
        if first_unused < last:
            found += 1
            first_unused += 1

    minutes = is_labelled.sum() * bin_s / 60
    return {
        "clicks": len(starts),
        "recall": found / len(starts) if len(starts) else None,
        "false_per_minute": float((~is_near_click).sum() / minutes) if minutes else None,
    }


def _runs(flags: Flags) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first frame of each run of true flags, and the frame after its last."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]

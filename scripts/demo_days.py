"""The demo's story: what becomes of the first day's decoder on the second day."""

import time
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.metrics import r2_score

import refh
from refh_client import Client

STREAM = "day2"

_FIRST_LABEL_S = 60
_LAST_LABEL_S = 120
"""The labels cover this minute, and the frames after it are scored."""

_ROW_S = 30
_BAR_WIDTH = 30


class Setup(NamedTuple):
    """One way to run a stream on the second day.

    Attributes:
        name: Its stream's id, and its column's heading.
        title: How the summary describes it.
        track: The stream's option of that name.
        learn: Whether it learns from labels.
        play_s: How long it is shown on the dashboard.
        to_watch: What the dashboard then shows.
    """

    name: str
    title: str
    track: bool
    learn: bool
    play_s: int
    to_watch: str


SETUPS = (
    Setup(
        name="frozen",
        title="frozen",
        track=False,
        learn=False,
        play_s=20,
        to_watch="The decoder is frozen. Its solid lines lie far from the dashed truth.",
    ),
    Setup(
        name="tracking",
        title="tracking, with no labels",
        track=True,
        learn=False,
        play_s=30,
        to_watch="Tracking is on. It uses no labels, and the offset goes.",
    ),
    Setup(
        name="learning",
        title="after a minute of live labels",
        track=True,
        learn=True,
        play_s=70,
        to_watch="Learning is on. The R² with it pulls ahead of the R² without.",
    ),
)


def compare_setups(client: Client, day: refh.Recording) -> dict[str, float]:
    """Send the day to a stream of each setup, and print how they do. Return each R², by title."""
    print("\nDay 2 goes to three streams. This is the R² of their decoded velocity:\n")
    print("  seconds   " + "".join(f"{setup.name:>10}" for setup in SETUPS))
    for setup in SETUPS:
        client.open(setup.name, track=setup.track, learn=setup.learn)

    starts_s = [*range(0, _LAST_LABEL_S + 1, _ROW_S), round(len(day) * day.bin_s)]
    for start_s, stop_s in pairwise(starts_s):
        part = day[round(start_s / day.bin_s) : round(stop_s / day.bin_s)]
        has_labels = _FIRST_LABEL_S <= start_s < _LAST_LABEL_S
        scores = {}
        for setup in SETUPS:
            labels = _labels_of(part) if has_labels and setup.learn else None
            steps = client.observe_many(
                setup.name, part.counts, behavior=labels, include=["decoded"]
            )
            scores[setup.title] = float(r2_score(part.behavior, steps.decoded))
        cells = "".join(f"{r2:10.2f}" for r2 in scores.values())
        remark = "  <- with labels" if has_labels else ""
        print(f"  {start_s:3} to {stop_s:3}{cells}{remark}", flush=True)
    return scores


def summary_lines(first_day_r2: float, second_day_r2: dict[str, float]) -> list[str]:
    """Return a bar for the held-out end of the first day, and for each setup on the second."""
    rows = {"Day 1, held out": first_day_r2}
    rows |= {f"Day 2, {title}": r2 for title, r2 in second_day_r2.items()}
    width = max(map(len, rows))
    lines = []
    for title, r2 in rows.items():
        bar = "#" * round(_BAR_WIDTH * r2) if r2 > 0 else "worse than not decoding at all"
        lines.append(f"  {title:{width}}  {r2:5.2f}  {bar}")
    return lines


def play(client: Client, day: refh.Recording) -> None:
    """Take one stream through the setups in real time, again and again."""
    frames = list(zip(day.counts, _labels_of(day), strict=True))
    while True:
        client.open(STREAM, fresh=True)
        unsent = iter(frames)
        due = time.monotonic()
        for setup in SETUPS:
            client.configure(STREAM, track=setup.track, learn=setup.learn)
            print(f"  For {setup.play_s} s: {setup.to_watch}", flush=True)
            for _ in range(round(setup.play_s / day.bin_s)):
                counts, label = next(unsent)
                due += day.bin_s
                time.sleep(max(due - time.monotonic(), 0))
                # Without `learn`, a label is only drawn and scored.
                client.observe(STREAM, counts, behavior=label, include=["decoded"])


def _labels_of(recording: refh.Recording) -> list[dict[str, float]]:
    """Return each frame's behaviour by name."""
    rows = np.asarray(recording.behavior).tolist()
    return [dict(zip(recording.behavior_names, row, strict=True)) for row in rows]

"""Scores as a table for people."""

from typing import Any, NamedTuple

from refh.checkpoint import ModelInfo
from refh.command import printable

_MIN_COLUMN_WIDTH = 9

_OVER_OWN_MEAN = "bits_per_spike_over_own_mean"

_MOVED_SHARE = 0.25
"""The rates have moved if that accounts for more than this share of the bits per spike."""


class Row(NamedTuple):
    """One score, with its title. If it has no better direction, no baseline is held against it."""

    title: str
    value: float | None
    higher_is_better: bool | None


def score_rows(scores: dict[str, Any]) -> list[Row]:
    """List the scores of `training.score`, or of a calibration, in the order of the table."""
    rows = [Row(f"R² {name}", r2, higher_is_better=True) for name, r2 in scores["r2"].items()]
    if len(rows) > 1:
        rows.append(Row("R² mean", scores["mean_r2"], higher_is_better=True))
    rows += angle_and_category_rows(scores)
    if scores.get("bits_per_spike") is not None:
        rows.append(Row("next frame, bits/spike", scores["bits_per_spike"], higher_is_better=True))
    if scores.get(_OVER_OWN_MEAN) is not None:
        rows.append(Row("bits/spike over own mean", scores[_OVER_OWN_MEAN], higher_is_better=True))
    if "next_frame_mse" in scores:
        rows.append(Row("next frame, MSE", scores["next_frame_mse"], higher_is_better=False))
    if "surprise" in scores:
        rows.append(Row("surprise, nats", scores["surprise"], higher_is_better=False))
    return rows


def angle_and_category_rows(scores: dict[str, Any]) -> list[Row]:
    """List the scores of the outputs that are not plain values."""
    rows = []
    for name, angle in scores["angles"].items():
        rows.append(Row(f"circular R² {name}", angle["r2"], higher_is_better=True))
        title = f"mean error {name}, {scores['angle_units'][name]}"
        rows.append(Row(title, angle["mean_error"], higher_is_better=False))
    for name, category in scores["categories"].items():
        rows.append(Row(f"accuracy {name}", category["accuracy"], higher_is_better=True))
        rows.append(Row(f"log loss {name}", category["log_loss"], higher_is_better=False))
        for class_name, click in scores["clicks"][name].items():
            label = f"{name}={class_name}"
            title = f"recall {label}, of {click['clicks']} clicks"
            rows.append(Row(title, click["recall"], higher_is_better=True))
            # A baseline that never clicks has no false clicks, which is no merit.
            title = f"false clicks a minute {label}"
            rows.append(Row(title, click["false_per_minute"], higher_is_better=None))
    return rows


def side_by_side(columns: dict[str, dict[str, Any]]) -> str:
    """Lay out several sets of scores, each under its heading. The last set decides the rows."""
    values = {}
    for heading, scores in columns.items():
        values[heading] = {printable(row.title): row.value for row in score_rows(scores)}
    titles = list(list(values.values())[-1])
    title_width = max(len(title) for title in titles)

    header = " " * title_width
    lines = [title.ljust(title_width) for title in titles]
    for heading, by_title in values.items():
        width = max(len(heading), _MIN_COLUMN_WIDTH)
        header += f"  {heading:>{width}}"
        for index, title in enumerate(titles):
            lines[index] += f"  {_format_score(by_title.get(title)):>{width}}"
    return "\n".join([header, *lines])


def score_table(scores: dict[str, Any], info: ModelInfo) -> str:
    """Lay out a model's scores beside the trivial baseline's, and say where it is no better."""
    baseline_name = "last frame" if info.image_shape else "training mean"
    lines = [side_by_side({info.kind: scores, baseline_name: scores["baseline"]})]
    if info.lead_s:
        lines.append(
            f"The outputs are scored against the behaviour {info.lead_s * 1000:g} ms later."
        )
    pairs = zip(score_rows(scores), score_rows(scores["baseline"]), strict=True)
    no_better = [printable(row.title) for row, baseline in pairs if _is_no_better(row, baseline)]
    if no_better:
        lines.append(f"The {baseline_name} does at least as well on: {'; '.join(no_better)}.")
    if _rates_have_moved(scores):
        lines.append(
            "The rates have moved since training, so the training mean is easy to beat on the "
            "next frame.\nGo by the bits/spike over these frames' own mean rates."
        )
    return "\n".join(lines)


def _rates_have_moved(scores: dict[str, Any]) -> bool:
    """Say whether knowing the new mean rates would earn much of a model's bits per spike."""
    if scores.get(_OVER_OWN_MEAN) is None:
        return False
    bits = scores["bits_per_spike"]
    return bool(bits - scores[_OVER_OWN_MEAN] > _MOVED_SHARE * abs(bits))


def _is_no_better(row: Row, baseline: Row) -> bool:
    """Say whether both scores exist, and the first fails to beat the second."""
    if row.value is None or baseline.value is None or row.higher_is_better is None:
        return False
    if row.higher_is_better:
        return row.value <= baseline.value
    return row.value >= baseline.value


def _format_score(value: float | None) -> str:
    """Write a score with four decimals, or a dash if there is none."""
    return "-" if value is None else f"{value:z.4f}"

"""The result of a comparison for people: as a summary, as JSON, as a table and as a web page."""

import base64
import csv
import io
import math
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import orjson

from refh.command import printable
from refh.errors import flag
from refh.files import write_atomically
from training.cli.report import angle_and_category_rows
from training.scoring.recognition import warning_about

_FORMULA_STARTS = ("=", "+", "-", "@")

_NAME_WIDTH = 10

_SCORE_WIDTH = 26
"""Of a column of scores in the summary, with two spaces before it."""


def write_results(folder: Path, result: dict[str, Any], figures: dict[str, bytes]) -> None:
    """Write `results.json`, `results.csv` and `report.html`."""
    contents = {
        "results.json": orjson.dumps(result, option=orjson.OPT_INDENT_2),
        # A spreadsheet needs the byte order mark to take the file as UTF-8.
        "results.csv": _csv_table(result).encode("utf-8-sig"),
        "report.html": _html_page(result, figures).encode(),
    }
    for name, content in contents.items():
        with write_atomically(folder / name) as file:
            file.write(content)


def summary(result: dict[str, Any]) -> str:
    """Lay out the main scores of each kind, and the verdicts, for a terminal."""
    width = _SCORE_WIDTH
    measure = result["next_frame_measure"][: width - 2]
    lines = []
    test = result["test"]
    if test is not None:
        lines.append(printable(f"Scored: all {test['frames']} frames of {test['name']}"))
    entries = _best_first(result)
    margin = max(_NAME_WIDTH, *(len(name) + 1 for name in entries))
    lines.append(f"{'':{margin}}{'mean R²':>{width}}{measure:>{width}}{'fit':>8}{'step':>10}")
    for kind, entry in entries.items():
        r2 = _with_interval(entry["r2"])
        next_frame = _with_interval(entry["next_frame"])
        fit, step = _times(entry)
        lines.append(f"{kind:{margin}}{r2:>{width}}{next_frame:>{width}}{fit:>8}{step:>10}")
    rows = _feel_rows(entries)
    if rows:
        lines.append("")
        lines += _as_columns(rows, margin)
    lines.append("")
    lines += [verdict["text"] for verdict in result["verdicts"].values() if verdict]
    if result["includes_training_frames"]:
        lines.append(warning_about(result["training_frames_scored"]))
    return "\n".join(lines)


def _times(entry: dict[str, Any]) -> tuple[str, str]:
    """Write the time of a kind's fit and of its step. The user's own decoders have neither."""
    if entry["fit_s"] is None:
        return "-", "-"
    return f"{entry['fit_s']:.0f} s", f"{entry['step_s'] * 1e6:.0f} µs"


def _feel_rows(entries: dict[str, dict[str, Any]]) -> list[list[str]]:
    """Return a header and a row for each kind, of what a user feels. It is empty if nothing is."""
    rows = []
    for kind, entry in entries.items():
        cells = {"": kind}
        if entry["feel"] is not None:
            mean = entry["feel"]["mean"]
            cells["lag"] = _formatted(mean["lag_s"], "{:+.0f} ms", scale=1000)
            cells["jitter at rest"] = _formatted(mean["jitter"], "{:.1%} of SD")
            cells["bias"] = _formatted(mean["bias"], "{:.1%} of SD")
            cells["speed"] = _formatted(mean["speed"], "{:.0%}")
        for label, click in _clicks_of(entry).items():
            cells[f"recall {printable(label)}"] = _formatted(click["recall"], "{:.0%}")
            cells[f"false {printable(label)}"] = _formatted(click["false_per_minute"], "{:.1f}/min")
        rows.append(list(cells.values()))
    return [list(cells), *rows] if len(cells) > 1 else []


def _clicks_of(entry: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the scores of each of a kind's clicks, by `category=class`."""
    clicks = {}
    for category, classes in entry["scores"]["clicks"].items():
        for name, click in classes.items():
            clicks[f"{category}={name}"] = click
    return clicks


def _formatted(value: float | None, template: str, scale: float = 1) -> str:
    """Write a number by a template, or a dash if there is none."""
    return "-" if value is None else template.format(value * scale)


def _as_columns(rows: list[list[str]], margin: int) -> list[str]:
    """Lay out rows whose first cell is a name in the margin, with the others to the right."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    lines = []
    for name, *cells in rows:
        lines.append(name.ljust(margin) + "".join(map(str.rjust, cells, widths[1:])))
    return lines


def _given_options(entries: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
    """Return the kinds that were fitted with each flag that is not a default."""
    kinds_by_flag: dict[str, list[str]] = {}
    for kind, entry in entries.items():
        for name, value in entry.get("options", {}).items():
            given = flag(f"no_{name}") if value is False else f"{flag(name)} {value}"
            kinds_by_flag.setdefault(given, []).append(kind)
    return kinds_by_flag


def _best_first(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the kinds' entries in order of mean R², or of the next frame's score without one."""
    entries = result["kinds"]
    scores = {}
    for kind, entry in entries.items():
        estimate = entry["next_frame"] if entry["r2"] is None else entry["r2"]
        scores[kind] = -math.inf if estimate is None else estimate["value"]
    return {kind: entries[kind] for kind in sorted(scores, key=lambda kind: -scores[kind])}


def _with_interval(estimate: dict[str, Any] | None) -> str:
    """Write an estimate as `0.812 (0.790 to 0.830)`, or as much of that as there is."""
    if estimate is None:
        return "-"
    if estimate["interval"] is None:
        return f"{estimate['value']:.3f}"
    low, high = estimate["interval"]
    return f"{estimate['value']:.3f} ({low:.3f} to {high:.3f})"


def _csv_table(result: dict[str, Any]) -> str:
    """Return CSV text with one row for each number of each kind."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["kind", "measure", "output", "value", "low", "high"])
    for kind, entry in _best_first(result).items():
        for measure, output, estimate in _numbers_of(entry):
            cells = [_as_text_cell(kind), measure, _as_text_cell(output)]
            writer.writerow([*cells, *_estimate_cells(estimate)])
    return text.getvalue()


def _numbers_of(entry: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the measure, the output or nothing, and the estimate of each number of a kind."""
    for name, r2 in entry["r2_by_output"].items():
        yield "r2", name, r2
    for measure, key in (("mean_r2", "r2"), ("next_frame", "next_frame")):
        if entry[key] is not None:
            yield measure, "", entry[key]
    times = {"fit_s": entry["fit_s"], "step_s": entry["step_s"]}
    feel = entry["feel"]["by_output"] if entry["feel"] else {}
    for name, values in [("", times), *feel.items(), *_clicks_of(entry).items()]:
        for measure, value in values.items():
            if value is not None:
                yield measure, name, {"value": value, "interval": None}


def _estimate_cells(estimate: dict[str, Any]) -> list[Any]:
    """Return the cells `value`, `low` and `high`. The last two are empty without an interval."""
    if estimate["interval"] is None:
        return [estimate["value"], "", ""]
    return [estimate["value"], *estimate["interval"]]


def _as_text_cell(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would otherwise run as a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name


def _html_page(result: dict[str, Any], figures: dict[str, bytes]) -> str:
    """Fill in `report.html`. The page holds its pictures, and loads nothing."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_printable_text
    )
    environment.filters["with_interval"] = _with_interval
    environment.filters["times"] = _times
    environment.filters["warning_about"] = warning_about
    template_text = files(__package__).joinpath("report.html").read_text("utf-8")

    kinds = _best_first(result)
    other_scores = {kind: angle_and_category_rows(entry["scores"]) for kind, entry in kinds.items()}
    # As images, the figures can hold no markup that a name might smuggle in.
    pictures = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        for name, svg in figures.items()
    }
    return environment.from_string(template_text).render(
        result,
        source=", ".join(result["data"]["names"]),
        kinds=kinds,
        first_kind=next(iter(kinds)),
        other_scores=other_scores,
        feel_rows=_feel_rows(kinds),
        given_options=_given_options(kinds),
        pictures=pictures,
    )


def _printable_text(value: object) -> object:
    """Escape control characters in plain text. Jinja's markup, a subclass of str, is left alone."""
    return printable(value) if type(value) is str else value

"""The figures of a comparison's report, each as the bytes of an SVG picture."""

import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from training.comparison.fitting import Comparison
from training.comparison.hidden_units import draw_hidden_units
from training.learning.kinds import KIND_SPECS
from training.plots.labels import plain_text, short
from training.scoring.decoding import DecodedOutput

_FEATURED_KIND = "refh"
"""Its hidden units are shown, and its curves stand out."""

_REFERENCE_KIND = "kalman"
"""The decoder that the field knows best, whose traces are shown for scale."""

_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_WIDTH_INCHES = 10
_GRID_ALPHA = 0.3

_TRACE_S = 20.0
_MAX_OUTPUTS = 6
_CLASS_NAME_LENGTH = 12
_LOWEST_R2_SHOWN = -0.5


def draw_figures(comparison: Comparison, result: dict[str, Any]) -> dict[str, bytes]:
    """Draw the figures that apply to this comparison, by the names that the page gives them."""
    with plain_text(), mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figures = {"scores": _draw_scores(result)}
        if _FEATURED_KIND in comparison.models:
            figures["hidden"] = draw_hidden_units(
                comparison.evaluations[_FEATURED_KIND],
                width_inches=_WIDTH_INCHES,
                trace_s=_TRACE_S,
                max_outputs=_MAX_OUTPUTS,
            )
        decoding = result["verdicts"]["decoding"]
        if decoding is not None:
            figures["traces"] = _draw_traces(comparison, decoding["leader"])
            figures["curves"] = _draw_curves(result)
        return {name: _as_svg(figure) for name, figure in figures.items()}


def _colour_of(kind: str) -> str:
    """Return a kind's colour. The user's own decoders are all black."""
    return KIND_SPECS[kind].colour if kind in KIND_SPECS else "black"


def _new_figure(height_inches: float) -> Figure:
    """Make an empty figure as wide as the page."""
    return Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")


def _as_svg(figure: Figure) -> bytes:
    """Render a figure, without the date and the library's version."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def _draw_scores(result: dict[str, Any]) -> Figure:
    """Draw each kind's scores with their intervals, the best kind at the top."""
    entries = result["kinds"]
    titles = {}
    if result["verdicts"]["decoding"] is not None:
        titles["r2"] = "mean R²"
    titles["next_frame"] = f"next frame, {result['next_frame_measure']}"
    main_score = next(iter(titles))

    def rank(kind: str) -> float:
        """Return the score of the first panel. A kind without one goes to the bottom."""
        estimate = entries[kind][main_score]
        return -np.inf if estimate is None else float(estimate["value"])

    kinds = sorted(entries, key=rank)
    figure = _new_figure(height_inches=0.8 + 0.3 * len(kinds))
    axes = figure.subplots(ncols=len(titles), sharey=True, squeeze=False)[0]
    for axis, (score, title) in zip(axes, titles.items(), strict=True):
        for row, kind in enumerate(kinds):
            estimate = entries[kind][score]
            if estimate is None:
                continue
            colour = _colour_of(kind)
            axis.plot(estimate["value"], row, "o", color=colour)
            if estimate["interval"] is not None:
                axis.plot(estimate["interval"], [row, row], color=colour)
        axis.set(
            xlabel=title, yticks=range(len(kinds)), yticklabels=kinds, ylim=(-0.6, len(kinds) - 0.4)
        )
        axis.grid(axis="x", alpha=_GRID_ALPHA)
    return figure


def _draw_traces(comparison: Comparison, leader: str) -> Figure:
    """Draw the leader, the rEFH, the user's first decoder and the Kalman filter over the truth."""
    outputs_by_kind: dict[str, dict[str, DecodedOutput]] = {}
    first_external = list(comparison.inputs.externals)[:1]
    for kind in (leader, _FEATURED_KIND, *first_external, _REFERENCE_KIND):
        if kind in comparison.outputs:
            outputs_by_kind[kind] = {output.name: output for output in comparison.outputs[kind]}
    outputs = list(outputs_by_kind[leader].values())[:_MAX_OUTPUTS]

    recording = comparison.split.scored
    labelled = np.isfinite([output.truth for output in outputs]).any(0)
    first = int(np.argmax(labelled))
    window = slice(first, first + round(_TRACE_S / recording.bin_s) + 1)
    frames = comparison.split.first_scored + np.arange(len(outputs[0].truth))[window]
    times = recording.start_s + frames * recording.bin_s

    figure = _new_figure(height_inches=0.8 + 1.4 * len(outputs))
    axes = figure.subplots(nrows=len(outputs), sharex=True, squeeze=False)[:, 0]
    for axis, output in zip(axes, outputs, strict=True):
        # A line would cross the plot each time that an angle wraps or a category changes.
        style = "-" if output.type == "value" else "."
        truth = output.truth[window]
        axis.plot(times, truth, style, color="0.75", linewidth=4, markersize=7, label="truth")
        for kind in reversed(outputs_by_kind):  # The leader is drawn last, on top.
            decoded = outputs_by_kind[kind][output.name].decoded[window]
            colour = _colour_of(kind)
            axis.plot(times, decoded, style, color=colour, linewidth=1, markersize=2, label=kind)
        axis.set_ylabel(short(output.name))
        if output.class_names:
            names = [short(name, _CLASS_NAME_LENGTH) for name in output.class_names]
            axis.set_yticks(output.classes, names)
    axes[-1].set_xlabel("time (s)")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _draw_curves(result: dict[str, Any]) -> Figure:
    """Draw each kind's mean R² against the seconds of labels, and against the channels lost."""
    figure = _new_figure(height_inches=3.6)
    labels_axis, lost_axis = figure.subplots(ncols=2, sharey=True)
    amounts: set[float] = set()
    lowest_r2 = 0.0
    for kind, entry in result["kinds"].items():
        if "labels" not in entry:
            continue
        for point in entry["labels"]:
            if point["range"] is not None:
                ends = [point["seconds"]] * 2
                labels_axis.plot(ends, point["range"], "_-", color=_colour_of(kind), alpha=0.6)
        lowest_r2 = min(
            lowest_r2,
            _plot_curve(labels_axis, kind, entry["labels"], x_key="seconds"),
            _plot_curve(lost_axis, kind, entry["lost"], x_key="share"),
        )
        amounts.update(point["seconds"] for point in entry["labels"])

    labels_axis.set(
        xscale="log", xlabel="seconds of labels (all the spikes are used)", ylabel="mean R²"
    )
    ticks = sorted(amounts)
    labels_axis.set_xticks(ticks, [f"{tick:.0f}" for tick in ticks])
    labels_axis.xaxis.set_minor_locator(NullLocator())
    labels_axis.set_ylim(max(lowest_r2, _LOWEST_R2_SHOWN), 1)
    labels_axis.grid(alpha=_GRID_ALPHA)

    lost_axis.set_xlabel("channels lost")
    lost_axis.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    lost_axis.grid(alpha=_GRID_ALPHA)

    handles, labels = lost_axis.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right upper", frameon=False)
    return figure


def _plot_curve(axis: Axes, kind: str, points: list[dict[str, Any]], x_key: str) -> float:
    """Plot one kind's R² against `x_key`, and return its lowest. A point without one is a gap."""
    x = np.array([point[x_key] for point in points], dtype=float)
    r2 = np.array([point["r2"] for point in points], dtype=float)
    width = 2.5 if kind == _FEATURED_KIND else 1.2
    axis.plot(x, r2, "o-", color=_colour_of(kind), linewidth=width, markersize=3, label=kind)
    return float(np.nanmin(r2))

"""What `refh-describe` says about a checkpoint."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from refh import checkpoint
from refh.checkpoint import ModelInfo
from refh.io.names import listed
from refh.model import Model
from training.cli.report import score_table
from training.learning.frames import describe_channels

_MAX_LISTED_CHANNELS = 8


def checkpoint_facts(path: Path, model: Model) -> dict[str, Any]:
    """Return the facts about a model and its file, as `--json` prints them."""
    return {
        "format": checkpoint.FORMAT,
        "format_version": checkpoint.parse(checkpoint.read_file(path)).version,
        "model_hash": model.hash,
        **asdict(model.info),
        "tracks": model.core.tracker is not None,
        "has_error_bars": model.core.uncertainty is not None,
        "directions": model.core.dynamics.directions,
    }


def checkpoint_lines(path: Path, model: Model, show_all: bool) -> list[str]:
    """Return the same facts as lines for people, with the held-out scores."""
    info = model.info
    facts = checkpoint_facts(path, model)
    features = len(info.feature_ids)
    channels = describe_channels(len(info.channel_ids) - features, features)
    most_ids = len(info.channel_ids) if show_all else _MAX_LISTED_CHANNELS
    rows = {
        "Model": f"{info.kind}, with the hash {model.hash}",
        "A frame": f"{channels} in {info.bin_s * 1000:g} ms ({info.family})",
        "Channel ids": listed(info.channel_ids, most_ids),
        "Decodes": _describe_outputs(info),
        "Tracks rates": "yes" if facts["tracks"] else "no",
        "Error bars": "yes" if facts["has_error_bars"] else "no",
        "Generates": ", ".join(facts["directions"]) or "no",
        "Training": _describe_training(info),
    }
    width = max(map(len, rows))
    lines = [f"{path}: a checkpoint of format version {facts['format_version']}", ""]
    lines += [f"  {title:{width}}  {text}" for title, text in rows.items()]
    if not info.scores:
        return [*lines, "", "It has no held-out scores. refh-evaluate scores it on a recording."]
    scores = _completed(info.scores, info)
    scores["baseline"] = _completed(scores["baseline"], info)
    heading = f"Held out in training: the last {info.scores['frames']} frames"
    return [*lines, "", heading, *score_table(scores, info).splitlines()]


def _completed(scores: dict[str, Any], info: ModelInfo) -> dict[str, Any]:
    """Return scores with the keys that a checkpoint of format version 1 lacks."""
    units = dict(zip(info.output_names, info.output_types, strict=True))
    clicks: dict[str, Any] = {name: {} for name in info.categories}
    return {"angle_units": units, "clicks": clicks} | scores


def _describe_outputs(info: ModelInfo) -> str:
    """Return the outputs' names, with any unit or classes, and how far ahead they are decoded."""
    names = []
    for name, output_type in zip(info.output_names, info.output_types, strict=True):
        if output_type == "value":
            names.append(name)
        elif output_type == "category":
            names.append(f"{name} ({', '.join(info.categories[name])})")
        else:
            names.append(f"{name} ({output_type})")
    lead = f"; {info.lead_s * 1000:g} ms ahead" if info.lead_s else ""
    return ", ".join(names) + lead if names else "nothing"


def _describe_training(info: ModelInfo) -> str:
    """Return the sizes that the fit chose, and how the model has been adapted since."""
    sizes = {"frames": "frames", "hidden": "hidden units", "updates": "updates"}
    parts = [
        f"{info.training[key]:,} {noun}" for key, noun in sizes.items() if key in info.training
    ]
    text = ", ".join([*parts, f"seed {info.seed}"])
    if "calibration" in info.training:
        frames = info.training["calibration"]["labelled_frames"]
        text += f"; then calibrated on {frames:,} labelled frames"
    if "learning" in info.training:
        frames = info.training["learning"]["learned_frames"]
        text += f"; then learned from {frames:,} live labels"
    return text

"""Measuring the fitted kinds of a comparison. The result is the content of `results.json`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from refh.model import Model
from training.comparison.curves import label_curves, lost_channel_curve
from training.comparison.fitting import Comparison, checkpoint_name
from training.comparison.inputs import OtherRecording
from training.comparison.intervals import Bootstrap, Estimate, mean_of, verdict
from training.comparison.timing import step_times
from training.learning.lead import with_labels_ahead
from training.learning.options import FitOptions
from training.learning.progress import Reporter
from training.learning.threads import training_threads
from training.scoring.decoding import DecodedOutput, output_scores
from training.scoring.feel import feel_of
from training.scoring.scores import Evaluation

RESULT_VERSION = 1


@training_threads()
def measure(
    comparison: Comparison, label_seconds: Sequence[float], reporter: Reporter
) -> dict[str, Any]:
    """Score and time every kind on the test recording or the held-out part, and name the best.

    Decoding decides the winner if there is behaviour to decode, and the next frame otherwise. A
    kind that decodes is also tried with each of `label_seconds` of labels, and with lost channels.
    """
    recording = comparison.split.scored
    is_other_recording = comparison.inputs.test is not None
    evaluations = comparison.evaluations
    with threadpool_limits(1, "blas"):
        times = step_times(comparison.models, recording)

    labels = with_labels_ahead(recording, comparison.lead_s).behavior
    labelled = np.asarray(np.isfinite(labels[comparison.split.first_scored :]).any(1))
    labelled_frames = Bootstrap(labelled, recording.bin_s, comparison.seed)
    all_frames = Bootstrap(np.ones_like(labelled), recording.bin_s, comparison.seed)

    mean_r2: dict[str, Estimate] = {}
    next_frame: dict[str, Estimate] = {}
    kinds: dict[str, dict[str, Any]] = {}
    for kind, evaluation in evaluations.items():
        # The kinds share a family, so they all give the same name.
        measure_name, next_frame[kind] = _next_frame_score(
            evaluation, all_frames, over_own_mean=is_other_recording
        )
        kinds[kind] = {
            "checkpoint": checkpoint_name(kind),
            "next_frame": next_frame[kind].as_json(),
            "scores": evaluation.scores(),
            "fit_s": evaluation.model.info.training["seconds"],
            "step_s": times[kind],
            "options": _changed_options(comparison.options[kind]),
        }
    for name, external in comparison.inputs.externals.items():
        kinds[name] = dict.fromkeys(["checkpoint", "next_frame", "fit_s", "step_s"])
        kinds[name]["scores"] = output_scores(comparison.outputs[name])
        kinds[name]["external"] = {"file": external.file, "notes": external.notes}

    trials = recording[comparison.split.first_scored :].segments()
    for name, outputs in comparison.outputs.items():
        r2_by_output = _r2_by_output(outputs, labelled_frames)
        if r2_by_output:
            mean_r2[name] = mean_of(list(r2_by_output.values()))
        kinds[name] |= {
            "r2": mean_r2[name].as_json() if r2_by_output else None,
            "r2_by_output": {output: r2.as_json() for output, r2 in r2_by_output.items()},
            "feel": feel_of(outputs, trials),
        }

    full_r2 = {kind: r2.value for kind, r2 in mean_r2.items() if kind in evaluations}
    for kind, curve in label_curves(comparison, label_seconds, full_r2, reporter).items():
        reporter.note(f"Trying {kind} with lost channels.")
        kinds[kind]["labels"] = curve
        kinds[kind]["lost"] = lost_channel_curve(comparison, kind, full_r2[kind])

    decoding = verdict(mean_r2, "mean R²") if mean_r2 else None
    prediction = verdict(next_frame, f"next-frame {measure_name}")
    headline = prediction if decoding is None else decoding
    headline_bootstrap = all_frames if decoding is None else labelled_frames
    return {
        "format_version": RESULT_VERSION,
        "winner": headline["winner"],
        "verdict": headline["text"],
        "verdicts": {"decoding": decoding, "prediction": prediction},
        "next_frame_measure": measure_name,
        "data": _describe_data(comparison),
        "test": _describe_test(comparison.inputs.test),
        "includes_training_frames": comparison.inputs.training_frames_scored > 0,
        "training_frames_scored": comparison.inputs.training_frames_scored,
        "method": {
            "seed": comparison.seed,
            "device": comparison.device,
            "tracking": any(_tracks(model) for model in comparison.models.values()),
            "lead_s": comparison.lead_s,
            "blocks": headline_bootstrap.blocks,
            "block_s": headline_bootstrap.block_s,
        },
        "kinds": kinds,
        "skipped": comparison.skipped,
    }


def _changed_options(options: FitOptions) -> dict[str, Any]:
    """Return the settings of a kind that are not its defaults. The report gives the rest apart."""
    defaults = asdict(FitOptions(model=options.model, holdout=options.holdout, seed=options.seed))
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}


def _tracks(model: Model) -> bool:
    """Say whether a model's streams follow their rates."""
    return model.core.tracker is not None and model.core.tracker.follows


def _describe_data(comparison: Comparison) -> dict[str, Any]:
    """Return what the result says about the training recordings.

    `frames` counts all of them, and `fingerprint` is that of the last.
    """
    inputs = comparison.inputs
    last = inputs.recordings[-1]
    return {
        "names": inputs.names,
        "frames": sum(len(recording) for recording in inputs.recordings),
        "held_out_frames": len(last) - inputs.cut,
        "channels": len(last.input_ids),
        "bin_s": last.bin_s,
        "fingerprint": last.fingerprint(),
        "notes": [line for recording in inputs.recordings for line in recording.notes],
    }


def _describe_test(test: OtherRecording | None) -> dict[str, Any] | None:
    """Return what the result says about the test recording, if there is one."""
    if test is None:
        return None
    return {
        "name": test.name,
        "frames": len(test.matched.recording),
        "fingerprint": test.fingerprint,
        "absent_channels": test.matched.absent,
        "ignored_channels": test.matched.ignored,
        "notes": test.notes,
    }


def _r2_by_output(outputs: list[DecodedOutput], bootstrap: Bootstrap) -> dict[str, Estimate]:
    """Estimate the R² of each output whose scored labels vary."""
    estimates = {}
    for output in outputs:
        losses = output.losses()
        if losses.constant.any():
            explained = losses.constant - losses.model
            estimates[output.name] = bootstrap.ratio(explained, losses.constant)
    return estimates


def _next_frame_score(
    evaluation: Evaluation, bootstrap: Bootstrap, over_own_mean: bool
) -> tuple[str, Estimate]:
    """Estimate how far a model's predictions beat a trivial one, and name the measure.

    Spike counts are scored by likelihood, and all other values by squared error. With
    `over_own_mean`, the scored frames' own mean takes the place of the training mean.
    """
    over_own_mean = over_own_mean and evaluation.model.info.image_shape is None
    baseline = evaluation.own_mean if over_own_mean else evaluation.baseline
    gain = evaluation.prediction.gain
    if gain is None or evaluation.spikes is None:
        removed = baseline.squared_error - evaluation.prediction.squared_error
        return "share of squared error removed", bootstrap.ratio(removed, baseline.squared_error)
    name = "bits per spike"
    if over_own_mean:
        assert baseline.gain is not None
        name = "bits/spike over own mean"
        gain = gain - baseline.gain
    return name, bootstrap.ratio(gain / math.log(2), evaluation.spikes)

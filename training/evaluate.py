"""`refh-evaluate`: score a checkpoint on a recording."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from threadpoolctl import threadpool_limits
from typer import Argument, Option

import refh
from refh.command import JsonFlag, note, print_json, run
from refh.errors import RecordingError
from refh.files import write_atomically
from refh.io.names import listed
from refh.offline import check_suits
from training.cli.arguments import Data, takes_data
from training.cli.report import score_table
from training.cli.training_frames import spans_of, training_frames_in
from training.learning.joining import differ_in_positions_only
from training.scoring.matching import match_channels
from training.scoring.recognition import Mask, warning_about
from training.scoring.scores import Evaluation

OUTPUTS_VERSION = 1
"""The format version of the file that `--save` writes."""


@takes_data
def evaluate(
    checkpoint: Annotated[Path, Argument(metavar="FILE", help="A checkpoint.")],
    data: Data,
    holdout: Annotated[
        float | None,
        Option(
            help="The last fraction to score. Default: every frame that the model was not trained "
            "on."
        ),
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Keep the outputs for every frame.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Stream a recording through a checkpoint, as the service would, and score the outputs.

    \b
    Example:
      refh-evaluate day1.safetensors day2.nwb --save outputs.npz
    """
    model = refh.load(checkpoint)
    info = model.info
    if save:
        data.check_output("--save", save, checkpoint)
    as_read = data.read(info.bin_s)
    if differ_in_positions_only(as_read.input_ids, info.channel_ids):
        raise RecordingError(
            f"{data.source} has {len(as_read.input_ids)} channels and the model "
            f"{len(info.channel_ids)}, with no ids to match them by; use a model trained on these "
            "channels"
        )
    matched = match_channels(as_read, info.channel_ids, info.feature_ids, data.source)
    recording = matched.recording
    check_suits(info, recording)
    for line in matched.notes:
        note(line)

    trained_on = _training_frames(data, as_read, info)
    leaves_them_out = holdout is None and not trained_on.all()
    with threadpool_limits(1, "blas"):
        evaluation = Evaluation(
            model,
            recording,
            holdout=1.0 if holdout is None else holdout,
            left_out=trained_on if leaves_them_out else None,
        )
        scores = evaluation.scores()
    scored = np.pad(evaluation.scored, (evaluation.first, 0))

    training_frames = int((trained_on & scored).sum())
    if training_frames:
        note(warning_about(training_frames))
    unlabelled = [name for name in info.output_names if name not in recording.behavior_names]
    if unlabelled:
        note(f"The recording has no labels for {', '.join(unlabelled)}.")
    if save:
        _save_outputs(save, model, recording, scored)

    if as_json:
        print_json(
            {
                "kind": info.kind,
                "includes_training_frames": training_frames > 0,
                "training_frames_scored": training_frames,
                "training_frames_left_out": int((trained_on & ~scored).sum()),
                "absent_channels": matched.absent,
                "ignored_channels": matched.ignored,
                "scores": scores,
            }
        )
    else:
        print("\n".join(_heading(recording, scored, trained_on)))
        print(score_table(scores, info))


def _training_frames(data: Data, recording: refh.Recording, info: refh.ModelInfo) -> Mask:
    """Mark the frames that the model was trained on, and say so if it may not know them all."""
    found = training_frames_in(data, recording, info)
    if found is not None:
        return found
    note(
        "This checkpoint recognises its training recording only if the file holds all of it, "
        "so these frames are taken to be new."
    )
    return np.full(len(recording), False)


def _heading(recording: refh.Recording, scored: Mask, trained_on: Mask) -> list[str]:
    """Return the lines that say which frames were scored, and which of training's were not."""
    count = int(scored.sum())
    which = "the last " if scored[-count:].all() else ""
    lines = [f"Scored: {which}{count} of {len(recording)} frames"]
    left_out = trained_on & ~scored
    if left_out.any():
        times_s = recording.start_s + np.array(spans_of(left_out)) * recording.bin_s
        spans = listed(f"{start:g} to {stop:g} s" for start, stop in times_s)
        lines.append(f"Left out: {left_out.sum()} frames that the model was trained on ({spans})")
    included = int((trained_on & scored).sum())
    if included:
        how_many = "All" if included == count else included
        lines.append(f"{how_many} of the scored frames are training frames.")
    return lines


def _save_outputs(path: Path, model: refh.Model, recording: refh.Recording, scored: Mask) -> None:
    """Write the model's outputs for every frame, with the mask of those that were scored."""
    with threadpool_limits(1, "blas"):
        steps = model.filter(recording)
    arrays: dict[str, Any] = {
        name: values
        for name, values in vars(steps).items()
        if values is not None and name not in ("probabilities", "alerts")
    }

    # The probabilities become one matrix, whose columns are named by (output, class) pairs.
    columns = {}
    for output_name, classes in steps.probabilities.items():
        for class_name, column in classes.items():
            columns[output_name, class_name] = column
    if columns:
        arrays["probabilities"] = np.stack(list(columns.values()), axis=1)
        arrays["probability_names"] = list(columns)

    with write_atomically(path) as file:
        np.savez(
            file,
            format_version=OUTPUTS_VERSION,
            bin_s=model.info.bin_s,
            channel_ids=model.info.channel_ids,
            output_names=np.array(model.info.output_names, dtype=str),
            scored=scored,
            **arrays,
        )


def main() -> None:
    """Run the command with the process's arguments."""
    run(evaluate)


if __name__ == "__main__":
    main()

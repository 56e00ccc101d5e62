"""What a calibration says about itself: the scores before and after, and its warnings.

The scores are of the end of the session. "After" is a trial calibration that was given only the
frames before that end, and both models stream the session as the service would.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from refh.arrays import Floats
from refh.model import Model
from refh.offline import gather, scan_recording
from refh.recording import Recording
from refh.scaling import Scaler
from training.calibration.channels import ChannelMatch, for_old_model
from training.calibration.correction import MIN_GAIN
from training.calibration.labels import Labels
from training.learning.data import MIN_FRAMES, MIN_LABELS, TrainingData, first_held_out
from training.learning.joining import POSITIONS_WARNING, differ_in_positions_only
from training.scoring.decoding import DecodedOutput, decoded_outputs, mean_r2, output_scores
from training.scoring.recognition import find_training_frames

HELD_OUT = 1 / 3
"""This last share of the labelled frames, or of all frames if none is labelled, is scored."""

SIGNIFICANCE = 0.05

_BLOCK_S = 2.0
_BLOCK_COUNTS = (5, 20)
"""The scored frames are compared in blocks of that length, but in this few to this many."""

_MIN_SURPRISE_SHARE = 0.01
"""A change of the surprise under this share of it is not worth a claim."""

# A label is reported as miswired if it correlates this strongly with some output, in either
# direction, and that is this much more than its correlation with its own.
_MISWIRED_CORRELATION = 0.7
_MISWIRED_MARGIN = 0.5

_UNCHECKED = (
    "There are no labels for the model's outputs, so the decoding is unchecked. It "
    "assumes that each channel is tuned as before, and that the behaviour is as varied."
)
_TOO_SHORT = "The recording is too short to hold frames back, so the calibration is unchecked."
_TRAINED_ON = "The old model was trained on the scored frames, so both scores flatter it."
_DID_NOT_HELP = "Calibration did not help on this recording; keep the original checkpoint."
_NO_CLEAR_GAIN = (
    "Calibration did not help beyond noise on the held-out frames, and did no clear harm; "
    "more frames would tell."
)


class Change(NamedTuple):
    """How a score changed from before to after.

    Attributes:
        gain: The improvement, which is negative for a loss.
        is_clear: Whether it is both large enough to matter, and beyond noise.
    """

    gain: float
    is_clear: bool


@dataclass(frozen=True)
class _Run:
    """What a model gave on a session of T frames."""

    model: Model
    decoded: Floats  # (T, K)
    probabilities: Floats | None  # (T, C)
    prediction: Floats  # (T, N): of the following frame

    @classmethod
    def of(cls, model: Model, session: Recording) -> "_Run":
        """Stream the session through the backend that the service uses."""
        blocks = scan_recording(model.backend, model.info, session, ["decoded", "prediction"])
        fields = gather(blocks, len(session))
        return cls(model, fields["decoded"], fields.get("probabilities"), fields["prediction"])

    def outputs(self, truth: Floats) -> list[DecodedOutput]:
        """Return those of the model's outputs that have a label in the (T, K) `truth`."""
        names = self.model.info.output_names
        labelled = [name for index, name in enumerate(names) if np.isfinite(truth[:, index]).any()]
        return decoded_outputs(self.model, truth, self.decoded, self.probabilities, labelled)


def _surprise(
    prediction: Floats, data: TrainingData, scaler: Scaler | None, columns: Any, first: int
) -> Floats:
    """Return the mean surprise of some of the session's columns in each frame from `first` on.

    `prediction` is (T, N), for the session's channels in their own units. Frames in which none of
    the columns was observed are left out.
    """
    expected = prediction[first - 1 : -1]
    if scaler is not None:
        expected = scaler.means_to_model(scaler.start, expected)
    nats = data.family.nll(data.frames()[first:], expected)[:, columns]
    is_seen = ~np.isnan(nats).all(axis=1)
    return np.asarray(np.nanmean(nats[is_seen], axis=1))


def first_scored(data: TrainingData, labels: Labels) -> int:
    """Return the first frame that the trial calibration must not see. It may be past the end."""
    seen = np.flatnonzero(data.seen)
    frames = labels.labelled_frames()
    if len(frames) == 0:
        frames = seen
    wanted = frames[first_held_out(len(frames), HELD_OUT)]
    features = data.recording.features
    # A feature has varied once its running extremes differ.
    has_varied = np.fmax.accumulate(features) > np.fmin.accumulate(features)
    has_signal = data.recording.counts.any(axis=1) | has_varied.any(axis=1)
    first_spike = np.argmax(has_signal & data.seen)
    return int(max(wanted, seen[MIN_FRAMES - 1] + 1, first_spike + 1))


def build_report(
    old: Model,
    trial: Model | None,
    match: ChannelMatch,
    recording: Recording,
    data: TrainingData,
    labels: Labels,
    scaler: Scaler | None,
) -> dict[str, Any]:
    """Score the old model and the trial calibration on the same held-out frames and channels.

    Args:
        old: The model that was calibrated.
        trial: A calibration on the frames before `first_scored`, or None if those are all.
        match: The channels of the two.
        recording: The session as it was given, which both models stream.
        data: The session without its artefacts, which the surprise leaves out.
        labels: The session's labels.
        scaler: What scaled the features of `data`, if it has any.
    """
    old_run = _Run.of(old, for_old_model(recording, old))
    report: dict[str, Any] = {
        "from_model_hash": old.hash,
        "labelled_frames": len(labels.labelled_frames()),
        "channels": match.changes(old, data),
    }
    if trial is None:
        unscored = output_scores([]) | {"surprise": None}
        report |= {"before": unscored, "after": unscored, "held_out_frames": 0}
        report |= {"helped": False, "warnings": [_TOO_SHORT]}
    else:
        report |= _compare(old_run, _Run.of(trial, recording), match, data, labels, scaler)

    if differ_in_positions_only(match.old_ids, match.new_ids):
        report["warnings"].append(POSITIONS_WARNING.removeprefix("Warning: "))
    trained_on = find_training_frames(old.info, recording)
    if trained_on is not None and trained_on[first_scored(data, labels) :].any():
        report["warnings"].append(_TRAINED_ON)
    miswired = _miswired_labels(old_run, labels.truth)
    if miswired:
        report["warnings"].append(
            f"{'; '.join(miswired)}. Check whether the behaviour's columns or sensors were "
            "exchanged or reversed. The new checkpoint follows the new labels."
        )
    return report


def _compare(
    old: _Run,
    trial: _Run,
    match: ChannelMatch,
    data: TrainingData,
    labels: Labels,
    scaler: Scaler | None,
) -> dict[str, Any]:
    """Return the part of the report that comes from the held-out frames."""
    first = first_scored(data, labels)
    truth = labels.truth.copy()
    truth[:first] = np.nan
    old_outputs = old.outputs(truth)
    # The trial could not learn a new output that has its labels in the held-out frames.
    is_unlearned = np.isfinite(labels.truth[:first]).sum(axis=0) < MIN_LABELS
    is_unlearned[: len(old.model.info.output_names)] = False
    truth[:, is_unlearned] = np.nan
    new_outputs = trial.outputs(truth)

    old_surprise = _surprise(match.moved(old.prediction, axis=1), data, scaler, match.new, first)
    new_surprise = _surprise(trial.prediction, data, scaler, match.new, first)
    bin_s = data.recording.bin_s

    warnings = []
    change = _decoding_change(old_outputs, new_outputs, bin_s)
    if mean_r2(old_outputs) is None and old.model.info.output_names:
        warnings.append(_UNCHECKED)
    if change is None:
        least = _MIN_SURPRISE_SHARE * abs(float(old_surprise.sum())) / max(len(old_surprise), 1)
        change = change_in(old_surprise, new_surprise, bin_s, least_gain=least)
    helped = change.is_clear and change.gain > 0
    if not helped:
        # With other channels, the original checkpoint cannot simply be kept.
        is_no_better = change.is_clear or (change.gain == 0 and match.is_identity)
        warnings.append(_DID_NOT_HELP if is_no_better else _NO_CLEAR_GAIN)

    labelled = int(np.isfinite(truth).any(axis=1).sum())
    return {
        "before": output_scores(old_outputs) | {"surprise": _mean_or_none(old_surprise)},
        "after": output_scores(new_outputs) | {"surprise": _mean_or_none(new_surprise)},
        "held_out_frames": labelled or len(old_surprise),
        "helped": helped,
        "warnings": warnings,
    }


def _decoding_change(
    old_outputs: list[DecodedOutput], new_outputs: list[DecodedOutput], bin_s: float
) -> Change | None:
    """Return the change of the mean R², or None if no output has one.

    An output that the old model lacks is compared with its mean.
    """
    old_by_name = {output.name: output for output in old_outputs}
    after = [output for output in new_outputs if output.r2() is not None]
    if not after:
        return None
    before = [old_by_name.get(output.name) or output.baseline() for output in after]
    is_labelled = np.any([np.isfinite(output.truth) for output in after], axis=0)

    def frame_losses(outputs: list[DecodedOutput]) -> Floats:
        """Return a loss for each labelled frame, whose mean is one less the mean R²."""
        losses = [output.losses() for output in outputs]
        shares = np.mean([loss.model / loss.constant.sum() for loss in losses], axis=0)
        return np.asarray(shares[is_labelled] * is_labelled.sum())

    return change_in(frame_losses(before), frame_losses(after), bin_s, least_gain=MIN_GAIN)


def change_in(before: Floats, after: Floats, bin_s: float, least_gain: float) -> Change:
    """Compare two models' positive (T,) losses in the same frames.

    Neighbouring frames are not independent, so the test is a one-sided t-test over blocks. It
    takes the log of each block's ratio of losses, so that one large movement does not decide.
    """
    gain = float((before - after).sum(dtype=np.float64)) / max(len(before), 1)
    block_count = int(np.clip(len(before) * bin_s / _BLOCK_S, *_BLOCK_COUNTS))
    if abs(gain) < least_gain or len(before) < block_count:
        return Change(gain, is_clear=False)

    starts = np.linspace(0, len(before), block_count, endpoint=False).astype(int)
    tiny = np.finfo(np.float32).tiny
    logs = [np.log(np.add.reduceat(losses, starts) + tiny) for losses in (before, after)]
    log_ratios = np.sign(gain) * (logs[0] - logs[1])
    standard_error = log_ratios.std(ddof=1) / np.sqrt(block_count)
    margin = scipy.stats.t.isf(SIGNIFICANCE, df=block_count - 1) * standard_error
    return Change(gain, is_clear=bool(log_ratios.mean() > margin))


def _mean_or_none(values: Floats) -> float | None:
    """Return the mean, or None if there are no values."""
    return float(values.mean(dtype=np.float64)) if len(values) else None


def _miswired_labels(old: _Run, truth: Floats) -> list[str]:
    """Describe each label that follows another of the old outputs, or its own with a minus sign."""
    names = old.model.info.output_names
    types = old.model.info.output_types
    value_outputs = [index for index, output_type in enumerate(types) if output_type == "value"]
    decoded = old.decoded[:, value_outputs]

    found = []
    for own, output in enumerate(value_outputs):
        rows = np.isfinite(truth[:, output])
        if not rows.any():
            continue
        with np.errstate(all="ignore"):  # A constant has no correlation, which counts as zero.
            matrix = np.corrcoef(truth[rows, output], decoded[rows].T)
        correlations = np.nan_to_num(matrix[0, 1:])
        strongest = int(np.argmax(abs(correlations)))
        r = correlations[strongest]
        if abs(r) > max(_MISWIRED_CORRELATION, correlations[own] + _MISWIRED_MARGIN):
            followed = names[value_outputs[strongest]]
            found.append(f"{names[output]} follows the old {followed} (r = {r:.2f})")
    return found

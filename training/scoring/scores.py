"""Scoring a model on frames that it streams exactly as the service would."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Array, Floats
from refh.errors import OptionError
from refh.families import POISSON
from refh.keywords import errors_for_caller
from refh.model import Model
from refh.offline import columns_of, gather, scan_recording
from refh.recording import Recording
from training.learning.data import first_held_out
from training.scoring.decoding import DecodedOutput, decoded_outputs, labels_for, output_scores

_BLOCK_FRAMES = 4096


@errors_for_caller()
def score(model: Model, recording: Recording, holdout: float = 1.0) -> dict[str, Any]:
    """Score the last `holdout` of a recording, after streaming what leads up to it.

    Returns:
        `frames`; `r2` by value, and `mean_r2`; `angles` and `categories`, each with its own scores;
        `angle_units`; `clicks`, by category and class, with `recall` and `false_per_minute`;
        `bits_per_spike`, against the mean rates of training; `bits_per_spike_over_own_mean`,
        against those of the scored frames, which is the fair one on another day; `next_frame_mse`;
        and the same under `baseline` for a trivial model. A score that does not apply is None.
        Bits per spike leave out any features, whose errors are in their standard deviations.
    """
    return Evaluation(model, recording, holdout).scores()


class PredictionTotals(NamedTuple):
    """How well each of T frames was predicted, as (T,) sums over its observed channels.

    Attributes:
        squared_error: Of the prediction.
        gain: The log-likelihood in nats, less that under the training means. It is None unless
            the values are spike counts.
    """

    squared_error: Floats
    gain: Floats | None


class Evaluation:
    """A model's run over a recording, kept as a few numbers for each scored frame.

    Every score follows from these, and a comparison resamples them for its intervals. The first
    frame of a trial follows nothing, so it does not count towards the scores of prediction.

    Attributes:
        first: The index of the first scored frame. Arrays of T frames start there.
        scored: (T,): false for a frame that is left out, all of whose numbers are then zero.
        observed: (T,): how many channels were observed in each frame.
        spikes: (T,): how many spikes those held. It is None unless the values are spike counts.
        prediction: The totals of the model's predictions.
        baseline: Those of the trivial prediction: the training mean, or for images the last frame.
    """

    def __init__(
        self,
        model: Model,
        recording: Recording,
        holdout: float,
        left_out: NDArray[np.bool_] | None = None,
    ) -> None:
        """Stream the recording through the model, and keep the last `holdout` of the results.

        `left_out` marks frames of the recording that are streamed and not scored. It must leave
        some.
        """
        if not 0 < holdout <= 1:
            raise OptionError(f"--holdout is {holdout}; expected more than 0 and at most 1")
        self.model = model
        self.recording = recording
        scored = np.full(len(recording), True) if left_out is None else ~left_out
        scored[: min(first_held_out(len(recording), holdout), len(recording) - 1)] = False
        self.first = int(scored.argmax())
        self.scored = scored[self.first :]

        self._channel_order = columns_of(model.info, recording)
        self._counts = slice(len(model.info.channel_ids) - len(model.info.feature_ids))
        self._is_predicted = scored.copy()
        self._is_predicted[[start for start, _ in recording.segments()]] = False

        columns = gather(self._blocks(), len(recording) - self.first)
        self._decoded: Floats = columns["decoded"]
        self._probabilities: Floats | None = columns.get("probabilities")
        self.observed: Floats = columns["observed"]
        self.spikes: Floats | None = columns.get("spikes")
        self.prediction = PredictionTotals(columns["error"], columns.get("gain"))
        self.baseline = PredictionTotals(columns["baseline_error"], columns.get("baseline_gain"))

    @cached_property
    def own_mean(self) -> PredictionTotals:
        """The totals of the best constant prediction, which is the scored frames' own mean.

        On another day the training mean is far off, and a stream beats it just by tracking.
        """
        channels = len(self._channel_order)
        sums = np.zeros(channels)
        observed = np.zeros(channels)
        for counts in self._scored_counts():
            sums += np.nansum(counts, axis=0, dtype=np.float64)
            observed += (~np.isnan(counts)).sum(axis=0)
        mean = sums / np.maximum(observed, 1)

        core = self.model.core
        errors = []
        gains = []
        for counts in self._scored_counts():
            errors.append(self._squared_errors(counts, mean))
            if core.family.counts_spikes:
                gains.append(self._gain(counts, expected=mean))
        return PredictionTotals(np.concatenate(errors), np.concatenate(gains) if gains else None)

    def outputs(self) -> list[DecodedOutput]:
        """Return those of the model's outputs that the recording labels."""
        truth = labels_for(self.model, self.recording)[self.first :]
        truth[~self.scored] = np.nan
        return decoded_outputs(
            self.model,
            truth=truth,
            decoded=self._decoded,
            probabilities=self._probabilities,
            names=self.recording.behavior_names,
        )

    def scores(self) -> dict[str, Any]:
        """Return the scores that `score` describes."""
        outputs = self.outputs()
        baseline_outputs = [output.baseline() for output in outputs]
        return {
            "frames": int(self.scored.sum()),
            **output_scores(outputs),
            **self._prediction_scores(self.prediction),
            "baseline": output_scores(baseline_outputs) | self._prediction_scores(self.baseline),
        }

    def _prediction_scores(self, totals: PredictionTotals) -> dict[str, float | None]:
        """Return the bits per spike and the mean squared error of a prediction."""
        bits = None
        over_own_mean = None
        if totals.gain is not None and self.spikes is not None:
            assert self.own_mean.gain is not None
            spikes = float(self.spikes.sum())
            gain = float(totals.gain.sum())
            bits = _in_bits_per_spike(gain, spikes)
            over_own_mean = _in_bits_per_spike(gain - float(self.own_mean.gain.sum()), spikes)
        observed = float(self.observed.sum())
        return {
            "bits_per_spike": bits,
            "bits_per_spike_over_own_mean": over_own_mean,
            "next_frame_mse": float(totals.squared_error.sum()) / observed if observed else None,
        }

    def _scored_counts(self) -> Iterator[Floats]:
        """Yield the counts from `first` on in blocks, with NaN where no prediction is scored."""
        for start in range(self.first, len(self.recording), _BLOCK_FRAMES):
            place = slice(start, start + _BLOCK_FRAMES)
            counts = self.recording.frames(place)[:, self._channel_order]
            counts[~self._is_predicted[place]] = np.nan
            yield counts

    def _blocks(self) -> Iterator[tuple[slice, dict[str, Any]]]:
        """Stream the recording, and yield ranges of the scored frames with their numbers."""
        recording = self.recording
        mean = self.model.core.mean_frame
        last_prediction = mean
        last_frame = mean

        # The frame before the first scored one is needed for its prediction.
        blocks = scan_recording(
            self.model.backend,
            self.model.info,
            recording,
            ["decoded", "prediction"],
            max(self.first - 1, 0),
        )
        for place, columns in blocks:
            counts = recording.frames(place)[:, self._channel_order]
            filled = np.where(np.isnan(counts), mean, counts)
            predictions = columns.pop("prediction")
            # Shifted by one frame, row t of each is what was known before frame t.
            expected = np.vstack([last_prediction, predictions[:-1]])
            previous = np.vstack([last_frame, filled[:-1]])
            last_prediction = predictions[-1]
            last_frame = filled[-1]

            counts[~self._is_predicted[place]] = np.nan
            baseline = previous if self.model.info.image_shape else mean
            columns |= self._frame_totals(counts, expected=expected, baseline=baseline)

            skipped = max(self.first - place.start, 0)
            scored = slice(place.start + skipped - self.first, place.stop - self.first)
            yield scored, {name: values[skipped:] for name, values in columns.items()}

    def _frame_totals(
        self, counts: Floats, expected: Floats, baseline: Floats
    ) -> dict[str, Floats]:
        """Compare (T, N) frames with two predictions of them, and sum over the channels."""
        core = self.model.core
        totals = {
            "observed": _sum_channels(~np.isnan(counts)),
            "error": self._squared_errors(counts, expected),
            "baseline_error": self._squared_errors(counts, baseline),
        }
        if core.family.counts_spikes:
            totals["spikes"] = _sum_channels(counts[:, self._counts])
            totals["gain"] = self._gain(counts, expected=expected)
            totals["baseline_gain"] = self._gain(counts, expected=baseline)
        return totals

    def _squared_errors(self, frames: Floats, expected: Floats) -> Floats:
        """Sum each frame's squared errors. A feature's are in its spreads, as in training."""
        errors = frames - expected
        spreads = self.model.core.feature_spreads
        if len(spreads):
            errors = errors.astype(np.float64)
            errors[:, -len(spreads) :] /= np.where(spreads > 0, spreads, np.inf)
        return _sum_channels(errors**2)

    def _gain(self, frames: Floats, expected: Floats) -> Floats:
        """Return `_poisson_gain` over the training means, for the channels that are counts."""
        own = self._counts
        mean = self.model.core.mean_counts[own]
        return _poisson_gain(frames[:, own], expected=expected[..., own], mean=mean)


def r_squared(truth: Floats, estimate: Floats) -> float | None:
    """Return R² over the labelled frames, or None if there are none or the truth is constant."""
    labelled = np.isfinite(truth)
    values = truth[labelled].astype(np.float64)
    if not labelled.any() or np.ptp(values) == 0:
        return None
    errors = values - np.broadcast_to(estimate, truth.shape)[labelled]
    return float(1 - np.mean(errors**2) / values.var())


def bits_per_spike(counts: Floats, expected: Floats, mean: Floats) -> float | None:
    """Return how much likelier (T, N) counts are under `expected` than under the (N,) `mean`.

    Counts that are NaN are left out. The result is None if there are no spikes.
    """
    gain = float(_poisson_gain(counts, expected=expected, mean=mean).sum())
    return _in_bits_per_spike(gain, spikes=float(np.nansum(counts, dtype=np.float64)))


def _in_bits_per_spike(nats: float, spikes: float) -> float | None:
    """Convert a total gain to bits per spike, or return None if there are no spikes."""
    return nats / spikes / math.log(2) if spikes else None


def _poisson_gain(counts: Floats, expected: Floats, mean: Floats) -> Floats:
    """Return each frame's log p(counts | expected) - log p(counts | mean), in nats.

    A channel adds y (log expected - log mean) - (expected - mean). Bits per spike is defined by
    this Poisson likelihood, whichever distribution a model gives the counts.
    """
    log_ratio = POISSON.natural(expected) - POISSON.natural(mean)
    return _sum_channels(counts * log_ratio - (expected - mean))


def _sum_channels(values: Array) -> Floats:
    """Sum (T, N) values over the channels in double precision, leaving out NaN."""
    totals: Floats = np.nansum(values, axis=1, dtype=np.float64)
    return totals

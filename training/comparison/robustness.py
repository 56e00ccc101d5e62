"""How well a fitted model decodes with fewer labels to learn from, or with channels lost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refh.errors import DivergenceError, RecordingError
from refh.model import Model
from refh.models import Dynamics
from refh.models.blend import Blend
from refh.readouts import Predictor, intercepts_at
from refh.recording import Recording
from training.learning.data import TrainingData
from training.learning.frames import hide
from training.learning.job import Job, Learned, learn
from training.learning.options import FitOptions
from training.learning.pipeline import as_recordings, infer_missing_counts, model_info
from training.learning.progress import Reporter
from training.learning.sessions import prepare
from training.learning.targets import sharpened
from training.readouts.assembly import with_origins
from training.readouts.choosing import decoder_for
from training.readouts.recentring import with_recentring
from training.scoring.decoding import mean_r2
from training.scoring.scores import Evaluation

LOST_SHARES = (0.1, 0.25, 0.5, 0.75)
LOST_DRAWS = 3

_FILTER_WARM_UP_S = 10.0
"""A filter forgets within seconds, so it needs only this much before the held-out part."""

_TRACKER_WARM_UP_WINDOWS = 3
"""A tracker needs this many of its windows, after which what came before counts for 5%."""


class Split:
    """The frames that models train on, and those on which they are scored.

    Attributes:
        recording: The last recording, whose frames from `cut` on are held out.
        cut: See `recording`.
        earlier: Recordings before it, all of which is trained on.
        scored: The recording that is streamed: the test recording, or else `recording`.
        first_scored: The first of its frames that is scored.
    """

    def __init__(
        self,
        recording: Recording,
        cut: int,
        earlier: Sequence[Recording] = (),
        test: Recording | None = None,
    ) -> None:
        """Divide the recording before the frame `cut`. `test` is scored in place of the rest."""
        self.recording = recording
        self.cut = cut
        self.earlier = list(earlier)
        self.scored = recording if test is None else test
        self.first_scored = cut if test is None else 0

    def evaluate(self, model: Model, stream: Recording) -> Evaluation:
        """Run a model over `scored`, or over a version of it that lacks some of the warm-up."""
        return Evaluation(model, stream, (len(self.scored) - self.first_scored) / len(stream))

    def r2(self, model: Model) -> float | None:
        """Return the model's mean R² on the scored frames, over outputs of every type."""
        return mean_r2(self.evaluate(model, self._tail_for(model)).outputs())

    def with_lost_channels(self, model: Model, share: float, seed: int) -> list[float | None]:
        """Return the mean R² for each of a few draws of channels that are missing throughout.

        The same seed loses the same channels, whatever the model.
        """
        tail = self._tail_for(model)
        channels = len(tail.input_ids)
        scores = []
        for draw in range(LOST_DRAWS):
            ranks = np.random.default_rng([seed, draw]).permutation(channels)
            evaluation = self.evaluate(model, hide(tail, ranks < round(share * channels)))
            scores.append(mean_r2(evaluation.outputs()))
        return scores

    def labelled_seconds(self) -> float:
        """Return how much of the last recording's training part has a label."""
        return len(self._labelled_frames()) * self.recording.bin_s

    def earlier_labelled_seconds(self) -> float:
        """Return how much of the earlier recordings has a label."""
        frames = sum(int(np.isfinite(part.behavior).any(1).sum()) for part in self.earlier)
        return frames * self.recording.bin_s

    def earlier_without_labels(self) -> list[Recording]:
        """Return the earlier recordings with all their counts, and none of their labels."""
        return [
            replace(part, behavior=np.full_like(part.behavior, np.nan)) for part in self.earlier
        ]

    def with_labels(self, seconds: float, position: float = 0.5) -> Recording:
        """Return the training part with all its counts, and only one window of its labels.

        `position` places the window among the labelled frames, from 0 at their start to 1 at
        their end.
        """
        part = self.recording[: self.cut]
        labelled = self._labelled_frames()
        length = round(seconds / part.bin_s)
        first = int((len(labelled) - length) * position)
        window = labelled[first:][:length]
        behavior = np.full_like(part.behavior, np.nan)
        behavior[window] = part.behavior[window]
        return replace(part, behavior=behavior)

    def _tail_for(self, model: Model) -> Recording:
        """Return the scored frames, after as many others as this model remembers."""
        warm_up = _FILTER_WARM_UP_S / self.scored.bin_s
        tracker = model.core.tracker
        if tracker is not None:
            warm_up = max(warm_up, _TRACKER_WARM_UP_WINDOWS * tracker.window_frames)
        return self.scored[max(self.first_scored - round(warm_up), 0) :]

    def _labelled_frames(self) -> NDArray[np.intp]:
        """Return the indices of the training frames that have any label."""
        return np.flatnonzero(np.isfinite(self.recording.behavior[: self.cut]).any(1))


def with_fewer_labels(
    model: Model,
    part: Recording | Sequence[Recording],
    options: FitOptions,
    device: str,
    known: Mapping[str, Dynamics] | None = None,
) -> Model | None:
    """Return a model that decodes as this one would, had it been trained on `part`.

    A kind whose dynamics use no labels keeps them, and gets a new decoder. Any other is trained
    again, and the result is then good only for decoding. It is None if `part` has too few labels.
    `known` has the dynamics of other kinds that were learned from `part`, by kind.
    """
    known = dict(known or {})
    if isinstance(model.core.dynamics, Blend):
        known["refh"] = model.core.dynamics.harmonium
    retrain = options.spec.labels != "unused"
    try:
        data = prepare(as_recordings(part), model.info.family, model.info.lead_s).data
        if data.output_names != model.info.output_names:
            return None
        job = Job(data, options, device, Reporter(enabled=False), known=known)
        learned = learn(job) if retrain else Learned(model.core.dynamics)
        learned, data = infer_missing_counts(job, learned)
        fit = learned.fit or decoder_for(learned.dynamics, data, options.seed, device)
    except (RecordingError, DivergenceError):
        return None

    core = replace(
        model.core.without_recentring().with_uncertainty(None),
        dynamics=learned.dynamics,
        decoder=fit.decoder,
        outputs=sharpened(data.outputs, fit.estimates, fit.targets),
    )
    if retrain:  # The old predictor does not suit the new features, and is not worth refitting.
        core = replace(core, predictor=_mean_predictor(data))
    info = model_info(data, options, fingerprint="", details={})
    # The old re-centring would pass on what the old decoder learned from all the labels.
    return Model(with_recentring(with_origins(core, data), data), info)


def _mean_predictor(data: TrainingData) -> Predictor:
    """Build a predictor that reads no features, and always expects each channel's mean."""
    b = intercepts_at(data.mean, data.family, carry=0.0)
    return Predictor(W=np.zeros((0, data.channels)), b=b, cap=data.cap, carry=0.0)

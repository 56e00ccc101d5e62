"""The steps of a calibration, in order. The package's docstring gives the method."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refh.arrays import Floats
from refh.model import Model
from refh.recording import Recording
from refh.scaling import Scaler
from training.calibration.channels import ChannelMatch
from training.calibration.correction import correct
from training.calibration.features import SessionScaler, scaler_for
from training.calibration.labels import Labels
from training.calibration.report import build_report, first_scored
from training.calibration.rewiring import can_rewire
from training.calibration.starting_point import on_model_scale, with_starting_point
from training.learning.artefacts import without_artefacts
from training.learning.data import MIN_FRAMES, TrainingData
from training.learning.features import with_features_scaled
from training.learning.frames import frames_seen
from training.learning.options import FitOptions
from training.learning.pipeline import model_info
from training.learning.progress import Reporter
from training.readouts.recentring import with_recentring
from training.readouts.uncertainty import with_uncertainty
from training.scoring import recognition

RELEARNING_SHARE = 0.5
"""The dynamics are learned again if at least this share of the session's channels are new."""


@dataclass(frozen=True)
class Calibration:
    """A model, and how to calibrate it on a session with these channels."""

    old: Model
    match: ChannelMatch
    options: FitOptions
    device: str
    reporter: Reporter

    def run(self, recording: Recording) -> Model:
        """Calibrate on a recording, and return the new model with the report in its info."""
        began = time.monotonic()
        old = self.old
        scaling = scaler_for(old, recording)
        data = self._data_of(recording, scaling.scaler)
        cleaned = data.recording
        session = replace(recording, observed=cleaned.observed, features=cleaned.features)
        labels = Labels.of(old, session)
        self.reporter.note(
            f"Calibrating {old.info.kind} on {len(data)} frames, with {len(self.match.old)} of "
            f"its {len(old.info.channel_ids)} channels."
        )
        new, steps = self._adapt(recording, data, labels, scaling)

        first = first_scored(data, labels)
        trial = None
        if data.seen[first:].any():
            self.reporter.note(f"Checking it: calibrating on the first {first} frames alone.")
            early = recording[:first]
            early_scaling = scaler_for(old, early)
            early_data = self._data_of(early, early_scaling.scaler)
            trial, _ = self._adapt(early, early_data, labels.before(first), early_scaling)
        report = build_report(old, trial, self.match, recording, data, labels, scaling.scaler)
        report |= steps

        seconds = round(time.monotonic() - began, 1)
        training = new.info.training | {"seconds": seconds, "calibration": report}
        return Model(new.core, replace(new.info, training=training))

    def _data_of(self, recording: Recording, scaler: Scaler | None) -> TrainingData:
        """Return a recording's counts and scaled features, without artefacts or behaviour."""
        counts = replace(
            with_features_scaled(recording, scaler),
            behavior=recording.behavior[:, :0],
            behavior_names=(),
            behavior_types=(),
            category_names={},
        )
        if recording.image_shape is None:
            cleaned = without_artefacts(counts)
            if frames_seen(cleaned).sum() >= MIN_FRAMES:
                counts = cleaned
        return TrainingData(counts, self.old.info.family)

    def _adapt(
        self, recording: Recording, data: TrainingData, labels: Labels, scaling: SessionScaler
    ) -> tuple[Model, dict[str, Any]]:
        """Return the calibrated model, and the part of the report that says what was done."""
        old = self.old
        details = old.info.training
        device = "cpu"
        relearns = self._needs_relearning()
        if relearns:
            # Imported late, because only this needs torch, which takes seconds to load.
            from training.calibration.relearning import relearn

            device = self.device
            core, details = relearn(
                old, self.match, recording, data, self.options, device, self.reporter
            )
            new_rates = True
        else:
            core, new_rates = with_starting_point(old.core.with_scaler(None), self.match, data)
        core = core.with_scaler(scaling.scaler)
        new_rates = new_rates or scaling.has_jumped
        other_channels = bool(self.match.is_new.any() or self.match.is_absent.any())
        corrected = correct(core, recording, labels, expects_gain=new_rates or other_channels)
        core = corrected.core
        if corrected.names:
            core = with_recentring(core, on_model_scale(core, data))
        is_unchanged = not (new_rates or other_channels or corrected.names)
        has_same_outputs = len(corrected.error_sd) == len(old.info.output_names)
        if not (is_unchanged and has_same_outputs and old.core.uncertainty):
            error_sd = self._error_sd(corrected.error_sd)
            core = with_uncertainty(core, on_model_scale(core, data), error_sd)

        signed = recognition.sign_calibration(old.info, recording)
        details = details | {"frames": len(data), "device": device, recognition.KEY: signed}
        info = labels.describe(model_info(data, self.options, recording.fingerprint(), details))
        steps = {"new_rates": new_rates, "relearned": relearns, "corrected": corrected.names}
        return Model(core, info), steps

    def _error_sd(self, measured: Floats) -> Floats:
        """Return the (K,) spreads of the errors, with the old model's where none was measured."""
        old_sd = np.full_like(measured, np.nan)
        uncertainty = self.old.core.uncertainty
        if uncertainty is not None:
            old_sd[: uncertainty.sd.shape[1]] = uncertainty.sd[0]
        return np.where(np.isnan(measured), old_sd, measured)

    def _needs_relearning(self) -> bool:
        """Say whether the old dynamics would miss too much of the session's channels."""
        if self.match.is_identity:
            return False
        if not can_rewire(self.old.core.dynamics):
            return True
        return bool(self.match.is_new.mean() >= RELEARNING_SHARE)

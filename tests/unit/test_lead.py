"""Decoding ahead, against fits and scores on labels that were moved by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from sklearn.metrics import r2_score

import refh
import training
from tests.builders import ALL_KINDS, another_day, pointing, quick_fit, reaching
from training.calibration.labels import Labels
from training.comparison.robustness import with_fewer_labels
from training.learning.lead import rounded_lead_s, with_labels_ahead
from training.learning.options import FitOptions

TRIALS = np.arange(1500) // 170


def moved_by_hand(recording, bins):
    behavior = np.full(recording.behavior.shape, np.nan)
    trial = np.zeros(len(recording)) if recording.trial is None else recording.trial
    for frame in range(len(recording) - bins):
        if len(set(trial[frame : frame + bins + 1])) == 1:
            behavior[frame] = recording.behavior[frame + bins]
    return replace(recording, behavior=behavior)


def assert_same_decoder(first, second, recording):
    np.testing.assert_array_equal(first.filter(recording).decoded, second.filter(recording).decoded)


@pytest.fixture(scope="module")
def ahead():
    return quick_fit(reaching(), "kalman", lead_ms=150)


@pytest.mark.parametrize("seed", range(5))
def test_a_label_stays_in_its_trial(seed):
    rng = np.random.default_rng(seed)
    recording = reaching(200, trial=np.cumsum(rng.random(200) < 0.2) % 2)
    for bins in (0, 1, 3, 20, 250):
        moved = with_labels_ahead(recording, bins * 0.05)
        np.testing.assert_array_equal(moved.behavior, moved_by_hand(recording, bins).behavior)


def test_a_lead_is_rounded_to_bins():
    leads_s = [rounded_lead_s(lead_ms, 0.02) for lead_ms in (0, 9, 10, 50, 69, 70, 140)]
    assert leads_s == [0, 0, 0.02, 0.06, 0.06, 0.08, 0.14]


@pytest.mark.parametrize("kind", [pytest.param(k, marks=pytest.mark.slow) for k in ALL_KINDS])
def test_every_kind_learns_as_from_moved_labels(kind):
    recording = reaching(trial=TRIALS)
    model = quick_fit(recording, kind, lead_ms=100)
    by_hand = quick_fit(moved_by_hand(recording[:1200], 2), kind, holdout=0)
    assert (model.info.lead_s, by_hand.info.lead_s) == (0.1, 0)
    assert_same_decoder(model, by_hand, recording)
    assert model.info.scores == training.score(by_hand, moved_by_hand(recording, 2), 0.2)


def test_angles_and_classes_are_moved_within_each_recording(capsys):
    parts = [pointing()[:700], pointing()[700:]]
    model = quick_fit(parts, "wiener", lead_ms=130, holdout=0, progress=True)
    by_hand = quick_fit([moved_by_hand(part, 3) for part in parts], "wiener", holdout=0)
    assert_same_decoder(model, by_hand, pointing())
    assert "The lead is rounded to 150 ms" in capsys.readouterr().err


def test_the_scores_are_those_of_the_later_labels(ahead, recording):
    decoded = ahead.filter(recording).decoded
    expected = r2_score(recording.behavior[1203:], decoded[1200:-3])
    assert ahead.info.scores["mean_r2"] == pytest.approx(expected, rel=1e-5)


def test_the_checkpoint_keeps_the_lead_under_its_hash(ahead, tmp_path):
    ahead.save(tmp_path / "ahead.safetensors")
    loaded = refh.load(tmp_path / "ahead.safetensors")
    assert (loaded.info.lead_s, loaded.hash) == (0.15, ahead.hash)
    assert refh.Model(ahead.core, replace(ahead.info, lead_s=0.0)).hash != ahead.hash


@pytest.mark.slow
def test_a_calibration_keeps_the_lead_for_old_and_added_outputs(ahead):
    day = another_day()
    day = replace(
        day,
        behavior=np.column_stack([day.behavior, day.behavior[:, 0] ** 2]),
        behavior_names=["vel_x", "vel_y", "effort"],
    )
    np.testing.assert_array_equal(Labels.of(ahead, day).truth, moved_by_hand(day, 3).behavior)
    calibrated = training.calibrate_model(ahead, day)
    without_lead = refh.Model(ahead.core, replace(ahead.info, lead_s=0.0))
    by_hand = training.calibrate_model(without_lead, moved_by_hand(day, 3))
    assert calibrated.info.lead_s == 0.15
    assert_same_decoder(calibrated, by_hand, day)


def test_the_curve_of_fewer_labels_keeps_the_lead(ahead, recording):
    options = FitOptions(model="kalman", lead_ms=150)
    refitted = with_fewer_labels(ahead, recording[:1200], options, "cpu")
    r2 = training.score(refitted, recording, 0.2)["mean_r2"]
    assert r2 == pytest.approx(ahead.info.scores["mean_r2"], abs=0.01)


@pytest.mark.parametrize("lead_ms", [-1, 1001, np.nan, np.inf, None, "100"])
def test_a_bad_lead_is_refused(recording, lead_ms):
    with pytest.raises(refh.OptionError, match=r"lead_ms`? is"):
        quick_fit(recording, "kalman", lead_ms=lead_ms)


def test_a_lead_that_leaves_no_labels_is_refused():
    with pytest.raises(refh.RecordingError, match="shorten or leave out `lead_ms`"):
        quick_fit(reaching(trial=np.arange(1500) // 4), lead_ms=200)


@pytest.mark.slow
def test_a_resume_file_without_an_entry_for_the_lead_has_none(recording, tmp_path):
    path = tmp_path / "state"
    options = {"updates": 3, "resume_file": path}
    first = quick_fit(recording, "kalman-em", **options)
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    run = json.loads(metadata["run"])
    del run["lead_ms"]
    arrays = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save(arrays, metadata | {"run": json.dumps(run)}))
    with pytest.raises(refh.OptionError, match="another lead_ms"):
        quick_fit(recording, "kalman-em", **options, resume=True, lead_ms=50)
    assert quick_fit(recording, "kalman-em", **options, resume=True).hash == first.hash

from dataclasses import replace

import numpy as np
import pytest

import refh
import training
from tests.builders import another_day, pointing, quick_fit, reaching


def calibrated(model, recording, **options):
    new = training.calibrate_model(model, recording, device="cpu", **options)
    return new, new.info.training["calibration"]


def labelled(recording, frames):
    behavior = recording.behavior.copy()
    behavior[:-frames] = np.nan
    return replace(recording, behavior=behavior)


def test_exchanged_labels_are_followed_and_named(model):
    day = another_day()
    day = replace(day, behavior=day.behavior[:, ::-1])
    new, account = calibrated(model, labelled(day[:1000], 400), updates=300)
    held_out = training.score(new, day[1000:])["mean_r2"]
    assert account["before"]["mean_r2"] < 0 < 0.7 < held_out
    assert account["after"]["mean_r2"] == pytest.approx(held_out, abs=0.1)
    assert "vel_x follows the old vel_y" in account["warnings"][0]
    assert (account["helped"], account["labelled_frames"]) == (True, 400)


def test_the_score_after_is_not_that_of_the_fitted_frames(model):
    day = reaching(600, seed=2)
    noise = np.random.default_rng(0).normal(size=day.behavior.shape)
    _, account = calibrated(model, labelled(replace(day, behavior=noise), 40), updates=100)
    assert account["after"]["mean_r2"] < 0.1


def test_it_warns_when_it_does_not_help(trained, recording):
    _, account = calibrated(trained("wiener"), labelled(recording[:150], 60))
    assert not account["helped"]
    assert "did not help" in account["warnings"][0]


def test_labels_can_add_outputs(trained, recording, tmp_path):
    bare = quick_fit(replace(recording, behavior=None, behavior_names=None), "kalman-em")
    for old, names in ((bare, ()), (trained("mlp"), ("vel_x", "vel_y"))):
        calibrated(old, labelled(pointing()[:1000], 600))[0].save(tmp_path / "new.safetensors")
        new = refh.load(tmp_path / "new.safetensors")
        assert new.info.output_names == (*names, "heading", "side")
        scores = training.score(new, pointing()[1000:])
        ours, usual = (s["categories"]["side"]["accuracy"] for s in (scores, scores["baseline"]))
        assert ours > usual + 0.25
    assert training.score(new, recording[1000:])["mean_r2"] > 0.7


def test_a_recording_that_does_not_fit(model, recording):
    with pytest.raises(refh.RecordingError, match="only 0 of the model's 12 channel ids"):
        calibrated(model, replace(recording, channel_ids=None))
    with pytest.raises(refh.RecordingError, match="20 ms bins"):
        calibrated(model, replace(recording, bin_s=0.02))

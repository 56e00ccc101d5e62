"""`decoded_sd`: its coverage on fresh data, how it grows, and what calibration does to it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import training
from refh.uncertainty import Uncertainty
from tests.builders import CHANNELS, another_day, pointing, quick_fit, reaching, turned
from tests.builders import without_tracker as as_first_released
from training.learning.targets import outputs_for
from training.readouts.uncertainty import error_spreads


def coverage(model, recording):
    steps = model.filter(recording)
    return (abs(steps.decoded - recording.behavior) < 1.645 * steps.decoded_sd).mean()


def test_the_spread_of_gaussian_errors_is_their_sd_and_angles_wrap():
    rng = np.random.default_rng(0)
    truth = rng.uniform(-10, 10, (20_000, 2)) % [np.inf, 360]
    truth[:, 0] = rng.normal(size=len(truth))
    estimates = truth + rng.normal(0, [3, 20], truth.shape)
    truth[:100] = np.nan
    outputs = outputs_for(truth, ("x", "heading"), ("value", "degrees"))
    spreads = error_spreads(outputs, outputs.encode(estimates), outputs.encode(truth))
    np.testing.assert_allclose(spreads, [3, 20], rtol=0.03)


@given(share=st.floats(0, 1))
def test_it_is_interpolated_between_the_shares(share):
    sd = np.array([[1, 0], [2, 0], [4, 0], [8, 0], [9, 0]], dtype=np.float32)
    uncertainty = Uncertainty(sd, np.ones(1), is_category=np.array([0, 1]), weight=0.1)
    value, category = uncertainty.decoded_sd(np.float32([[share]]))[0]
    assert value == pytest.approx(np.interp(share, np.linspace(0, 1, 5), sd[:, 0]), rel=1e-5)
    assert np.isnan(category)


def test_it_grows_through_a_gap_to_the_behaviours_spread_and_comes_back(model, recording):
    frames = recording.counts[:300].tolist()
    frames[100:180] = [None] * 80
    sd = model.filter(frames).decoded_sd
    assert (np.diff(sd[99:130], axis=0) > 0).all()
    np.testing.assert_allclose(sd[179], recording.behavior.std(0), rtol=0.2)
    np.testing.assert_allclose(sd[-1], sd[99], rtol=0.01)


def test_excluded_and_rejected_channels_count_as_missing(model, recording):
    counts = recording.counts[:60].astype(int)
    whole = model.filter(counts).decoded_sd[-1]
    stream = model.stream()
    stream.configure(exclude=["ch0", "ch1"])
    excluded = stream.observe_many(counts).decoded_sd[-1]
    counts[:, :2] = 5000
    assert (excluded > whole).all()
    np.testing.assert_allclose(model.filter(counts).decoded_sd[-1], excluded, rtol=1e-4)


def test_an_angle_has_its_own_unit_and_a_category_none():
    recording = pointing()
    steps = quick_fit(recording, "wiener").filter(recording[1200:])
    error = (steps.decoded[:, 0] - recording.behavior[1200:, 0] + 180) % 360 - 180
    assert 0.8 < np.mean(abs(error) < 1.645 * steps.decoded_sd[:, 0]) < 0.97
    assert np.isnan(steps.decoded_sd[:, 1]).all()


def test_calibration_measures_it_again_where_there_are_labels(model):
    day = another_day()
    noise = np.random.default_rng(0).normal(0, [1, 100], day.behavior.shape)
    harder = replace(day, behavior=turned(day).behavior + noise)
    calibrated = training.calibrate_model(model, harder[:1000])
    assert 0.85 < coverage(calibrated, harder[1000:]) < 0.95
    assert coverage(model, reaching(seed=1, behavior=harder.behavior)) < 0.7

    unlabelled = training.calibrate_model(model, replace(day, behavior=None, behavior_names=None))
    np.testing.assert_array_equal(unlabelled.core.uncertainty.sd[0], model.core.uncertainty.sd[0])


def test_an_older_checkpoint_has_none_until_it_is_calibrated_with_labels(model):
    old = as_first_released(model)
    day = reaching(seed=1)
    assert old.stream().observe([1] * CHANNELS).decoded_sd is None
    unlabelled = replace(day, behavior=None, behavior_names=None)
    assert training.calibrate_model(old, unlabelled).core.uncertainty is None
    assert 0.85 < coverage(training.calibrate_model(old, day), reaching(seed=2)) < 0.95

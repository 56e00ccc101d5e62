"""The read-outs and the scores, against scikit-learn and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import r2_score

import training
from refh.families import BERNOULLI, POISSON
from refh.models.wiener import Wiener
from tests.builders import quick_fit, reaching
from training import decoder, predictor
from training.data import TrainingData, first_held_out


def window(data, bins):
    return Wiener(data.mean, np.ones_like(data.mean), bins)


def test_the_decoder_is_ridge_regression_on_running_averages(monkeypatch):
    behavior = reaching(5000).behavior.copy()
    behavior[100:900, 1] = np.nan
    data = TrainingData(reaching(5000, behavior=behavior, trial=np.arange(5000) // 3000))
    monkeypatch.setattr(decoder, "PENALTIES", np.array([0.1]))
    fitted, _ = decoder.fit_decoder(window(data, 1), data, 0 * data.mean, [0.0, 0.8])

    features, design, ours = data.filled() - data.mean, [], []
    for t, row in enumerate(features):
        if t in (0, 3000):
            average, traces = 0, 0
        average, traces = 0.8 * average + 0.2 * row, fitted.step(traces, row[None])
        design.append([*row, *average])
        ours.append(fitted.decode(traces)[0])
    for output, labels in enumerate(behavior.T):
        x, y = np.array(design)[np.isfinite(labels)], labels[np.isfinite(labels)]
        penalty = 0.1 * x[: int(0.8 * len(x))].var(0).mean() * len(x)
        wanted = Ridge(penalty).fit(x, y).predict(design)
        np.testing.assert_allclose(np.array(ours)[:, output], wanted, atol=1e-3 * y.std())


def test_the_predictor_is_poisson_regression(monkeypatch, recording):
    data = TrainingData(recording)
    sample = predictor.Transitions.sample(window(data, 2), data)
    monkeypatch.setattr(predictor, "PENALTIES", np.array([0.3]))
    ours = predictor.fit_predictor(sample, data, "cpu").predict(sample.features, None, POISSON)
    penalty = 0.3 * sample.features.var(0).mean() * data.mean.mean()
    for channel in (0, 7):
        oracle = PoissonRegressor(alpha=penalty, solver="newton-cholesky", tol=1e-8)
        oracle.fit(sample.features.astype(float), recording.counts[1:, channel])
        np.testing.assert_allclose(ours[:, channel], oracle.predict(sample.features), rtol=5e-3)


def test_a_long_recording_is_thinned_for_the_predictor(monkeypatch, recording):
    monkeypatch.setattr(predictor, "MAX_VALUES", 3600)
    data = TrainingData(recording)
    sample = predictor.Transitions.sample(window(data, 1), data)
    assert len(sample.features) == 100
    np.testing.assert_allclose(sample.features + data.mean, sample.counts, atol=1e-5)


def test_scores(model, recording):
    steps, scores = model.filter(recording.counts), model.info.scores
    wanted = r2_score(recording.behavior[1200:], steps.decoded[1200:], multioutput="raw_values")
    assert list(scores["r2"].values()) == pytest.approx(wanted, abs=1e-5)
    counts = recording.counts[1200:].astype(int)
    ours = stats.poisson.logpmf(counts, steps.prediction[1199:-1]).sum()
    flat = stats.poisson.logpmf(counts, recording.counts[:1200].mean(0)).sum()
    assert scores["bits_per_spike"] == pytest.approx((ours - flat) / counts.sum() / np.log(2), 1e-4)
    assert scores["baseline"]["bits_per_spike"] == 0
    assert scores["baseline"]["mean_r2"] <= 0


def test_labels_that_are_absent_or_constant_have_no_score(model, recording):
    behavior = np.stack([np.full(len(recording), np.nan), np.ones(len(recording))], axis=1)
    scores = training.score(model, replace(recording, behavior=behavior), 0.2)
    assert (scores["r2"], scores["mean_r2"]) == ({"vel_x": None, "vel_y": None}, None)


def test_surprise_is_the_likelihood_of_the_observed_channels(model, recording):
    stream = model.stream()
    expected = stream.observe(recording.counts[0]).prediction
    frame = recording.counts[1].tolist()
    wanted = -stats.poisson.logpmf(frame[1:], expected[1:]).mean()
    assert stream.observe([None, *frame[1:]]).surprise == pytest.approx(wanted, 1e-5)
    assert np.isnan(stream.observe([None] * len(frame)).surprise)


def test_bernoulli_likelihood():
    y, p = np.array([0.0, 1.0, 1.0]), np.array([0.2, 0.7, 0.01])
    np.testing.assert_allclose(BERNOULLI.nll(y, p), -stats.bernoulli.logpmf(y, p))


def test_the_held_out_part_cannot_reach_the_weights(recording, model):
    counts, behavior = recording.counts.copy(), recording.behavior.copy()
    counts[1200:], behavior[1200:] = 40, -1
    assert quick_fit(replace(recording, counts=counts, behavior=behavior)).hash == model.hash


def test_the_split_does_not_lose_a_frame_to_rounding():
    assert all(first_held_out(10 * n, 0.9) == n for n in range(1, 500))


@pytest.mark.parametrize("cuts", [[], [3, 700, 710, 2000], [2500]])
def test_the_features_for_training_are_those_of_a_stream(model, cuts):
    recording = reaching(2600, trial=np.searchsorted(cuts, np.arange(2600), side="right"))
    frames, opens, blocks = zip(*TrainingData(recording).features(model.core.dynamics), strict=True)
    assert np.concatenate([np.arange(2600)[part] for part in frames]).tolist() == list(range(2600))
    assert [part.start for part, new in zip(frames, opens, strict=True) if new] == [0, *cuts]
    np.testing.assert_allclose(np.concatenate(blocks), model.filter(recording).hidden, atol=1e-4)

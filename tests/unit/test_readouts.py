"""The read-outs and the scores, against scikit-learn and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal, stats
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import KFold, cross_val_predict

import training
from refh.families import BERNOULLI, POISSON
from refh.models.wiener import Wiener
from tests.builders import pointing, quick_fit, reaching, without_tracker
from training.baselines import wiener
from training.baselines.window_sums import WindowMoments
from training.learning.averages import running_average
from training.learning.data import TrainingData, first_held_out
from training.learning.products import quick_products
from training.readouts import decoder, drift, perceptron, poisson, predictor, ridge, transitions
from training.readouts.inputs import Inputs
from training.readouts.krylov import ridge_eigenvectors


def window(data, bins):
    return Wiener(data.mean, np.ones_like(data.mean), bins)


def test_the_decoder_is_ridge_regression_on_running_averages(monkeypatch):
    behavior = reaching(5000).behavior.copy()
    behavior[100:900, 1] = np.nan
    data = TrainingData(reaching(5000, behavior=behavior, trial=np.arange(5000) // 3000))
    monkeypatch.setattr(ridge, "PENALTIES", np.array([0.1]))
    inputs = Inputs.plain(0 * data.mean, [0.0, 0.8])
    fitted = decoder.fit_decoder(window(data, 1), data, inputs).decoder

    features, design, ours = data.filled() - data.mean, [], []
    for t, row in enumerate(features):
        if t in (0, 3000):
            average, traces = 0, 0
        average, traces = 0.8 * average + 0.2 * row, fitted.step(traces, row[None], None)
        design.append([*row, *average])
        ours.append(fitted.targets(traces)[0])
    for output, labels in enumerate(behavior.T):
        x, y = np.array(design)[np.isfinite(labels)], labels[np.isfinite(labels)]
        penalty = 0.1 * x[: int(0.8 * len(x))].var(0).mean() * len(x)
        wanted = Ridge(penalty).fit(x, y).predict(design)
        np.testing.assert_allclose(np.array(ours)[:, output], wanted, atol=1e-3 * y.std())


@pytest.mark.parametrize("width", [20, 150])
def test_few_labels_are_cross_validated_by_blocks(monkeypatch, width):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 2, (100, width))
    y, emphasis = x[:, :2] + rng.normal(5, 1, (100, 2)), rng.uniform(0.5, 1, width)
    monkeypatch.setattr(ridge, "PENALTIES", np.array([1e4, 0.3]))
    fit, estimates = ridge.cross_validated(x, y, [emphasis])
    oracle = Ridge(0.3 * x.var(0).mean() * 100)
    np.testing.assert_allclose(estimates, cross_val_predict(oracle, x * emphasis, y, cv=KFold(10)))
    np.testing.assert_allclose(fit(x), oracle.fit(x * emphasis, y).predict(x * emphasis))


def test_the_served_perceptron_is_the_one_that_was_trained(recording):
    data = TrainingData(replace(recording, trial=np.arange(1500) // 700))
    basis = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
    inputs = Inputs(0 * data.mean, 1 / data.sd, [0.0, 0.7, 0.9], data.mean[:0], basis)
    averages = np.concatenate([block for _, block in inputs.blocks(window(data, 1), data)])
    labels = np.where(np.arange(1500)[:, None] % [2, 3], data.labels, np.nan)
    network = perceptron.Perceptron(averages.reshape(1, 1500, 3, 5), labels, 0, "cpu")
    network.train(1500, updates=100)
    wanted = network.estimate(slice(None))
    assert r2_score(data.labels, wanted) > 0.7

    nothing = inputs.decoder(ridge.Linear(np.zeros((15, 2)), np.zeros(2)))
    served = network.added_to(nothing, inputs, shares=np.array([1, 0.5]))
    ours = []
    for t, row in enumerate(data.filled() - data.mean):
        if t % 700 == 0:
            traces = 0
        traces = served.step(traces, row[None], None)
        ours.append(served.targets(traces)[0])
    assert (abs(ours - wanted * [1, 0.5]) < 1e-4 * wanted.std(0)).all()


@pytest.mark.parametrize("without_gradients", [torch.no_grad, torch.inference_mode])
def test_the_perceptron_learns_where_the_caller_has_turned_gradients_off(without_gradients):
    x = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)

    def estimates():
        network = perceptron.Perceptron(x[None, :, None], abs(x[:, :2]), seed=0, device="cpu")
        network.train(len(x), updates=20)
        return network.estimate(slice(None))

    wanted = estimates()
    with without_gradients():
        np.testing.assert_array_equal(estimates(), wanted)


def test_the_perceptron_decodes_what_is_not_linear():
    base = reaching(4000)
    speed = replace(base, behavior=abs(base.behavior[:, :1]), behavior_names=["speed"])
    curved, flat = (quick_fit(speed, kind).info.scores["mean_r2"] for kind in ("mlp", "wiener"))
    assert curved > max(flat + 0.1, 0.6)


def test_angles_and_categories_are_scored_in_their_own_terms():
    recording = pointing()
    model = quick_fit(recording, "wiener")
    steps, scores, truth = model.filter(recording), model.info.scores, recording.behavior[1200:]
    error = np.angle(np.exp(1j * np.radians(steps.decoded[1200:, 0] - truth[:, 0])))
    spread = stats.circvar(np.radians(truth[:, 0]))
    wanted = {
        "mean_error": np.degrees(abs(error)).mean(),
        "r2": 1 - (1 - np.cos(error).mean()) / spread,
    }
    assert scores["angles"]["heading"] == pytest.approx(wanted, 1e-4)
    table = np.stack(list(steps.probabilities["side"].values()), 1)[1200:]
    assert scores["categories"]["side"] == pytest.approx(
        {
            "accuracy": np.mean(steps.decoded[1200:, 1] == truth[:, 1]),
            "log_loss": log_loss(truth[:, 1], table),
            "r2": r2_score(
                np.eye(3)[truth[:, 1].astype(int)], table, multioutput="variance_weighted"
            ),
        },
        1e-4,
    )
    assert (scores["r2"], scores["mean_r2"]) == ({}, None)
    # Another recording may number the same texts otherwise, and give its angles in radians.
    other = replace(
        recording,
        behavior=recording.behavior * [np.pi / 180, -1] + [0, 2],
        behavior_types=["radians", "category"],
        category_names={"side": recording.category_names["side"][::-1]},
    )
    again = training.score(model, other, 0.2)
    assert again["categories"] == scores["categories"]
    assert again["angles"]["heading"] == pytest.approx(wanted, 1e-4)


def test_the_predictor_is_poisson_regression(monkeypatch, recording):
    data = TrainingData(recording)
    sample = transitions.Transitions.sample(window(data, 2), data)
    monkeypatch.setattr(predictor, "PENALTIES", np.array([0.3]))
    ours = predictor.fit_predictor(sample, data, "cpu").predict(sample.features, None, POISSON)
    penalty = 0.3 * sample.features.var(0).mean() * data.mean.mean()
    for channel in (0, 7):
        oracle = PoissonRegressor(alpha=penalty, solver="newton-cholesky", tol=1e-8)
        oracle.fit(sample.features.astype(float), recording.counts[1:, channel])
        np.testing.assert_allclose(ours[:, channel], oracle.predict(sample.features), rtol=5e-3)


def test_a_family_with_no_regression_of_its_own_is_not_fitted_as_counts(monkeypatch, recording):
    data = TrainingData(recording)
    sample = transitions.Transitions.sample(window(data, 1), data)
    monkeypatch.setattr(type(data.family), "has_poisson_likelihood", False)
    with pytest.raises(NotImplementedError, match="no regression"):
        predictor.fit_predictor(sample, data, "cpu")


@pytest.mark.parametrize("seed", range(4))
def test_each_channel_of_a_poisson_regression_finds_its_own_optimum(seed):
    """The channels differ a thousandfold in rate, lack some counts, and meet one wild frame."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(2000, 6))
    means = np.array([0.02, 0.3, 20, 1e-4])
    y = random.poisson(means * np.exp(x @ random.normal(scale=0.4, size=(6, 4)))).astype(float)
    y[:, -1] = 0
    x[7] *= 15
    is_seen = random.random(y.shape) > 0.1
    columns = (np.column_stack([np.ones(len(x)), x]), y * is_seen, means * is_seen)
    data = poisson.PoissonData(*(torch.tensor(each, dtype=torch.float32) for each in columns))
    effort = poisson.Effort(tolerance=1e-11, iterations=200)
    W = poisson.minimise(torch.zeros(7, 4), data, data.x.square().mean(0), 0.01, effort).numpy()

    for channel in range(3):
        seen = is_seen[:, channel]
        oracle = PoissonRegressor(alpha=0.01 / seen.mean(), solver="newton-cholesky", tol=1e-10)
        oracle.fit(x[seen], y[seen, channel])
        np.testing.assert_allclose(W[1:, channel], oracle.coef_, atol=2e-3)
        assert W[0, channel] + np.log(means[channel]) == pytest.approx(oracle.intercept_, abs=2e-3)
    assert -20 < W[0, -1] < 0  # The silent channel's intercept stays finite.


def test_a_long_recording_is_thinned_for_the_predictor(monkeypatch, recording):
    monkeypatch.setattr(transitions, "MAX_VALUES", 3600)
    data = TrainingData(recording)
    sample = transitions.Transitions.sample(window(data, 1), data)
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


def test_only_spike_counts_have_bits_per_spike(recording):
    binary = replace(recording, counts=recording.counts > 2)
    scores = quick_fit(binary, "kalman", family="bernoulli").info.scores
    assert scores["bits_per_spike"] is None
    assert scores["baseline"]["bits_per_spike"] is None
    assert scores["next_frame_mse"] < scores["baseline"]["next_frame_mse"]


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
    hidden = without_tracker(model).filter(recording).hidden  # Guards would cut the largest counts.
    np.testing.assert_allclose(np.concatenate(blocks), hidden, atol=1e-4)


def test_slow_drift_is_damped_by_the_covariance_of_the_windows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4100, 6)) + np.linspace(-3, 3, 4100)[:, None] * [1, 1, 0, 0, 0, 0]
    slow_drift = drift.SlowDrift(len(x), 0.05, 6)
    for first in range(0, len(x), 700):
        slow_drift.add(slice(first, min(first + 700, len(x))), x[first : first + 700])
    covariance = np.cov(x[:4000].reshape(10, 400, 6).mean(1).T, bias=True) / np.mean(x**2)
    wanted = linalg.inv(linalg.sqrtm(np.eye(6) + drift.DAMPING * covariance))
    np.testing.assert_allclose(slow_drift.damp(x), x @ wanted, atol=1e-9)


def test_a_krylov_space_gives_the_ridge_solutions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2100)) + rng.normal(size=(3000, 5)) @ rng.normal(size=(5, 2100))
    Cxx = x.T @ x / len(x)
    Cxy = x.T @ (x[:, :3] * [1, 1, 0] + rng.normal(size=(3000, 3)) * [1, 1e3, 0]) / len(x)
    values, vectors = ridge_eigenvectors(Cxx, Cxy)
    assert vectors.shape[1] < 2100 / 4
    for penalty in (0.1, 10):
        W = vectors @ (vectors.T @ Cxy / (values + penalty)[:, None])
        wanted = np.linalg.solve(Cxx + penalty * np.eye(2100), Cxy)
        assert (abs(W - wanted) <= 1e-8 * abs(wanted).max(axis=0)).all()


def test_the_wiener_filter_of_shared_sums_is_the_best_of_separate_fits():
    recording = reaching(4000)
    recording.behavior[:500, 1] = np.nan
    data = TrainingData(recording)
    windows = [(2, 1.0), (5, 1.0), (20, 0.9), (20, 1.0)]
    separate = [wiener.fit_window(data, *window) for window in windows]
    wanted_filter, wanted = max(separate, key=lambda pair: pair[1].validation_r2())
    found_filter, found = wiener._best_from_shared_sums(data, windows)
    assert (found_filter.bins, found_filter.fade) == (wanted_filter.bins, wanted_filter.fade)
    np.testing.assert_allclose(found.estimates, wanted.estimates, rtol=1e-3, atol=1e-2)
    scale = abs(wanted.decoder.W).max(axis=0)
    np.testing.assert_allclose(found.decoder.W / scale, wanted.decoder.W / scale, atol=1e-4)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32 - 1),
    bins=st.integers(1, 5),
    trial_frames=st.integers(1, 60),
    block_frames=st.integers(1, 60),
    unlabelled_share=st.sampled_from([0, 0.1, 0.5]),
)
def test_the_sums_of_a_window_are_those_of_all_its_products(
    seed, bins, trial_frames, block_frames, unlabelled_share
):
    random = np.random.default_rng(seed)
    frames = random.integers(-2, 3, size=(60, 3))
    inputs = np.zeros((60, bins, 3), np.float32)
    for frame in range(60):
        for age in range(min(bins, frame % trial_frames + 1)):
            inputs[frame, age] = frames[frame - age]
    inputs = inputs.reshape(60, -1)
    targets = random.normal(size=(60, 2))
    targets[random.random(60) < unlabelled_share] = np.nan

    found = WindowMoments(targets, bins, channels=3)
    for start in range(0, 60, block_frames):
        block = slice(start, start + block_frames)
        found.add(block, inputs[block])
    found.finish()

    labelled = np.isfinite(targets[:, 0])
    rows = np.column_stack([inputs, np.ones(60), targets - targets[labelled].mean(0)])
    for sums, chosen in (
        (found._training_sums, rows[labelled & ~found.is_validation]),
        (found._validation_sums, rows[found.is_validation]),
    ):
        np.testing.assert_allclose(sums, chosen.T @ chosen, atol=1e-4)


@pytest.mark.parametrize("shape", [(1,), (2, 3), (500,), (500, 4)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_running_average_is_a_first_order_filter(shape, dtype):
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    found = running_average(values, 0.05)
    assert (found.shape, found.dtype) == (shape, dtype)
    np.testing.assert_allclose(found, signal.lfilter([0.05], [1, -0.95], values, axis=0), atol=1e-6)


def test_quick_products_keep_their_precision_and_the_callers_setting():
    a, b = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0))
    with quick_products(b.numel()):
        product = a @ b
    np.testing.assert_allclose(product, a.double() @ b.double(), atol=2e-4)
    assert torch.get_float32_matmul_precision() == "highest"

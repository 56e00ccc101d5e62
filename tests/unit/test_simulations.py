import numpy as np
import pytest
import torch
from sklearn.linear_model import PoissonRegressor

import refh
from refh.simulate import balls, oscillator, reaching
from training.paper import filters


def test_the_oscillator_follows_appendix_c():
    recording = oscillator.simulate(40, 1000, np.random.default_rng(0))
    state = recording.behavior.reshape(40, 1000, 2).astype(float)
    before, after = state[:, :-1].reshape(-1, 2), state[:, 1:].reshape(-1, 2)
    A = np.linalg.lstsq(before, after)[0]
    np.testing.assert_allclose(A.T, [[1, 0.05], [-0.03, 0.9975]], atol=5e-4)
    np.testing.assert_allclose((after - before @ A).var(0), [5e-7, 5e-5], rtol=0.03)
    spacing = 2 * np.pi / 3 / 14
    spikes = 8 * 0.14823 * np.sqrt(2 * np.pi) / spacing
    assert recording.counts.sum(1).mean() == pytest.approx(spikes, rel=0.01)


def test_the_centre_of_mass_wraps():
    positions = np.array([0.0, 0.4, 1.1, -1.12, 1.5])
    rates = np.exp(-0.5 * (oscillator.wrap(positions[:, None] - oscillator.PREFERRED) / 0.148) ** 2)
    assert oscillator.position_mse(oscillator.centre_of_mass(rates), positions) < 1e-12


def test_the_benchmark_filters_on_the_reference_data(recordings):
    reports = filters.Observations.of(refh.read(recordings / "oscillator_test.npz"))
    optimal = filters.mse(filters.OPTIMAL, reports)
    assert filters.mse(None, reports) == pytest.approx(1.1845e-3, rel=0.02)
    assert optimal == pytest.approx(1.4306e-4, rel=0.02)
    training = filters.Observations.of(oscillator.simulate(20, 1000, np.random.default_rng(2)))
    first, second = (filters.mse(filters.learn(training, n, 0)[0], reports) for n in (1, 2))
    assert second / optimal <= 1.15
    assert 3 < first / optimal < 4.5


def test_collisions_conserve_energy_and_momentum():
    rng = np.random.default_rng(0)
    position, velocity = rng.uniform(3, 7, (500, 3, 2)), rng.normal(size=(500, 3, 2))
    after = balls.bounce(position, velocity)
    assert (after != velocity).any(axis=(1, 2)).mean() > 0.5
    np.testing.assert_allclose((after**2).sum((1, 2)), (velocity**2).sum((1, 2)))
    np.testing.assert_allclose(after.sum(1), velocity.sum(1), atol=1e-12)


def test_the_balls_stay_in_the_box_and_apart():
    centres = balls.move(50, 300, np.random.default_rng(0))
    assert np.abs(centres - 5).max() < 5 - 1.2 + 0.5
    assert np.linalg.norm(centres[:, :, 0] - centres[:, :, 1], axis=-1).min() > 2.4 - 0.7


def test_the_images():
    centres = np.float32([[[2, 3], [3.5, 4], [8, 8]]])
    grid = (np.arange(30) + 0.5) / 3
    wanted = [
        min(1, sum(np.exp(-((((x - a) ** 2 + (y - b) ** 2) / 1.44) ** 4)) for a, b in centres[0]))
        for y in grid
        for x in grid
    ]
    np.testing.assert_allclose(balls.render(centres)[0], wanted, atol=1e-5)
    np.testing.assert_allclose(balls.render(torch.tensor(centres))[0], wanted, atol=1e-5)
    images = balls.simulate(100, 100, np.random.default_rng(0)).counts.reshape(100, 100, 900)
    assert np.mean(np.diff(images, axis=1) ** 2) == pytest.approx(0.0131, rel=0.04)


def test_an_unknown_simulation_lists_the_known_ones():
    with pytest.raises(refh.RecordingError, match="sim:day2, sim:oscillator, sim:balls"):
        refh.read("sim:pendulum")


def test_the_simulated_array_has_the_tuning_that_it_was_given():
    rng = np.random.default_rng(3)
    neurons = reaching.first_day_neurons(rng)
    day = reaching.simulate(neurons, 20_000, rng)
    later_velocity = day.behavior[2:].astype(float)
    for channel in range(3):
        fit = PoissonRegressor(alpha=0).fit(later_velocity / 15, day.counts[:-2, channel])
        direction = [np.cos(neurons.preferred[channel]), np.sin(neurons.preferred[channel])]
        np.testing.assert_allclose(fit.coef_ / neurons.depth[channel], direction, atol=0.05)
        assert np.exp(fit.intercept_) / day.bin_s == pytest.approx(
            neurons.rate_hz[channel], rel=0.03
        )


def test_the_two_days_are_of_one_array_and_always_the_same():
    first = refh.read("sim:day1")
    second = refh.read("sim:day2")
    assert first.channel_ids == second.channel_ids
    assert second.fingerprint() == refh.read("sim:day2").fingerprint()
    assert np.log(second.counts.mean(0) / first.counts.mean(0)).std() > 0.5

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refh.families import POISSON
from refh.missing import Filler
from training.readouts.filler import fit_filler


@given(st.lists(st.booleans(), min_size=9, max_size=9), st.integers(0, 99))
def test_a_fill_is_the_gaussian_conditional_mean(lost, seed):
    rng, lost = np.random.default_rng(seed), np.array(lost)
    filler = Filler(rng.normal(size=(9, 3)), rng.uniform(0.5, 2, 9), np.zeros(9))
    expected, counts = rng.uniform(50, 60, (2, 9))
    covariance = filler.L @ filler.L.T + np.diag(filler.noise)
    wanted, seen = counts.copy(), ~lost
    weights = np.linalg.solve(covariance[np.ix_(seen, seen)], (counts - expected)[seen])
    wanted[lost] = expected[lost] + covariance[np.ix_(lost, seen)] @ weights
    frame = np.where(lost, np.nan, counts)[None]
    filled = filler.fill(frame, expected[None], expected, lost[None], POISSON)
    np.testing.assert_allclose(filled[0], wanted)


def test_shared_errors_are_found_and_independent_ones_are_not():
    rng = np.random.default_rng(0)
    L, noise = rng.normal(size=(30, 2)), rng.normal(size=(20_000, 30))
    filler = fit_filler(rng.normal(size=(20_000, 2)) @ L.T + noise, noise[0])
    np.testing.assert_allclose(filler.L @ filler.L.T, L @ L.T, atol=0.4)
    assert abs(fit_filler(noise, noise[0]).L).max() < 0.15


def test_a_whole_frame_never_reaches_the_filler(model, recording, monkeypatch):
    monkeypatch.delattr(Filler, "fill")
    state = model.core.step(model.core.initial_state(5), recording.frames()[:5])
    with pytest.raises(AttributeError):
        model.core.step(state, np.full((5, 12), np.nan, np.float32))

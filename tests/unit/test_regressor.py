"""`training.Regressor` among scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refh
from tests.builders import QUICK, quick_fit
from training import Regressor


@pytest.fixture(scope="module")
def X(recording):
    return recording.counts


@pytest.fixture(scope="module")
def y(recording):
    return recording.behavior


@pytest.fixture(scope="module")
def fitted(X, y):
    return Regressor(0.05, **QUICK["refh"], device="cpu").fit(X[:1200], y[:1200])


def test_it_is_the_model_that_fit_model_gives(fitted, model, X, y):
    wanted = model.filter(X)
    decoded, sd = pickle.loads(pickle.dumps(fitted)).predict(X, return_std=True)
    np.testing.assert_array_equal(decoded, wanted.decoded)
    np.testing.assert_array_equal(sd, wanted.decoded_sd)
    np.testing.assert_array_equal(fitted.transform(X), wanted.hidden)
    assert fitted.score(X, y) == pytest.approx(r2_score(y, wanted.decoded))
    assert len(fitted.get_feature_names_out()) == wanted.hidden.shape[1]
    assert is_regressor(fitted)
    assert clone(fitted).get_params() == fitted.get_params()


def test_cross_validation_and_a_grid_search(X, y):
    folds = TimeSeriesSplit(2)
    assert (cross_val_score(Regressor(0.05, "kalman"), X, y[:, 0], cv=folds) > 0.7).all()
    grid = {"hidden": np.array([1, 4]), "updates": [8]}
    search = GridSearchCV(Regressor(0.05, "kalman-em"), grid, cv=folds, error_score="raise")
    assert search.fit(X, y).best_params_["hidden"] == 4


def test_it_is_either_step_of_a_pipeline(X, y):
    scaled = make_pipeline(StandardScaler(), Regressor(0.05, "kalman"))
    stacked = make_pipeline(Regressor(0.05, "kalman-em", hidden=4, updates=8), Ridge())
    for pipeline in (scaled, stacked):
        assert pipeline.fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.7
    assert len(scaled[-1].model_.info.feature_ids) == X.shape[1]


def test_mixed_columns_missing_values_and_trials(recording, X, y):
    table = pd.DataFrame(X, columns=recording.channel_ids, dtype=float)
    table["ch0"] -= 0.5
    table.iloc[100:110, 3] = np.nan
    labels = np.where(np.arange(len(y)) % 500 < 50, np.nan, y[:, 0])
    trial = np.arange(len(y)) // 300
    regressor = Regressor(0.05, "kalman").fit(table, labels, trial=trial)
    assert regressor.model_.info.feature_ids == ("0",)
    assert regressor.predict(table).shape == labels.shape
    assert regressor.score(table, labels, trial=trial) > 0.7
    with pytest.raises(ValueError, match="same order"):
        regressor.predict(table.iloc[:, ::-1])

    plain = Regressor(0.05, "kalman").fit(X, y, trial=trial)
    wanted = quick_fit(refh.Recording(X, 0.05, behavior=y, trial=trial), "kalman", holdout=0)
    np.testing.assert_array_equal(
        plain.predict(X, trial)[300:600], wanted.filter(X[300:600]).decoded
    )


def test_mistakes_name_their_fix(fitted, X, y):
    with pytest.raises(NotFittedError):
        Regressor(0.05).predict(X)
    with pytest.raises(ValueError, match="expecting 12"):
        fitted.predict(X[:, 1:])
    with pytest.raises(ValueError, match="features=True"):
        fitted.predict(X + 0.5)
    with pytest.raises(ValueError, match="column 1 of y has 0 labels"):
        Regressor(0.05).fit(X, y * [1, np.nan])
    with pytest.raises(ValueError, match="no hidden units"):
        Regressor(0.05, "wiener").fit(X, y).transform(X)
    with pytest.raises(ValueError, match="without y"):
        Regressor(0.05, "kalman-em", hidden=2, updates=1).fit(X).predict(X)

"""Lag, speed, jitter, bias and clicks, on decoders whose faults are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import pointing, quick_fit
from training.cli.report import score_table
from training.scoring.clicks import click_scores
from training.scoring.decoding import DecodedOutput
from training.scoring.feel import feel_of

BIN_S = 0.05
TIMES = np.arange(12_000) * BIN_S
ONE_TRIAL = [(0, len(TIMES))]


def movement(times):
    """Reaches to either side for four seconds in every eight, and rests between them."""
    return np.where(times % 8 < 4, np.sin(np.pi * times / 2) ** 3, 0)


def output(decoded, truth=None):
    truth = movement(TIMES) if truth is None else truth
    return DecodedOutput("x", "value", truth, decoded, np.zeros(1), np.zeros(1), None, (), BIN_S)


@given(lag_s=st.floats(-0.3, 0.3), gain=st.floats(0.5, 1.5), offset=st.floats(-1, 1))
def test_a_delay_a_gain_and_an_offset_are_told_apart(lag_s, gain, offset):
    found = feel_of([output(gain * movement(TIMES - lag_s) + offset)], ONE_TRIAL)
    own = found["by_output"]["x"]
    assert own["lag_s"] == pytest.approx(lag_s, abs=0.003)
    assert own["speed"] == pytest.approx(gain, rel=0.01)
    assert own["bias"] == pytest.approx(offset, abs=0.002)
    assert found["mean"]["bias"] == pytest.approx(abs(offset) / movement(TIMES).std(), abs=0.005)


def test_jitter_is_the_noise_at_rest_alone():
    noise = np.random.default_rng(0).normal(0, np.where(TIMES % 8 < 4, 1, 0.1))
    truth = np.where(TIMES < 50, np.nan, movement(TIMES))
    found = feel_of([output(movement(TIMES) + noise + 3, truth)], ONE_TRIAL)
    assert found["by_output"]["x"]["jitter"] == pytest.approx(0.1, rel=0.05)


def test_what_cannot_be_measured_is_none():
    unrelated = np.random.default_rng(0).normal(size=len(TIMES))
    for decoded in (unrelated, np.ones_like(TIMES), movement(TIMES - 0.7)):
        assert feel_of([output(decoded)], ONE_TRIAL)["mean"]["lag_s"] is None
    short_trials = [(start, start + 2) for start in range(0, len(TIMES), 2)]
    found = feel_of([output(movement(TIMES))], short_trials)["mean"]
    assert found == {"lag_s": None, "jitter": None, "bias": 0, "speed": None}
    assert feel_of([output(unrelated, np.ones_like(TIMES))], ONE_TRIAL) is None


def flags(*runs):
    marked = np.zeros(1200, dtype=bool)
    for start, stop in runs:
        marked[start:stop] = True
    return marked


@pytest.mark.parametrize(
    ("decoded", "recall", "false_per_minute"),
    [
        ([(97, 99), (204, 230), (500, 501), (600, 640)], 2 / 3, 2),
        ([(100, 101), (102, 103), (104, 105)], 1 / 3, 0),  # A flicker is one find.
        ([(0, 1200)], 0, 1),  # A button that is held down finds nothing.
        ([], 0, 0),
    ],
)
def test_clicks_are_events(decoded, recall, false_per_minute):
    truth = flags((100, 105), (200, 205), (300, 305))
    scores = click_scores(truth, flags(*decoded), flags((0, 1200)), BIN_S)
    assert scores == {"clicks": 3, "recall": recall, "false_per_minute": false_per_minute}


def test_one_decoded_click_finds_one_and_unlabelled_ones_do_not_count():
    truth = flags((100, 102), (104, 106))
    scores = click_scores(truth, flags((103, 104), (900, 901)), flags((0, 600)), BIN_S)
    assert (scores["recall"], scores["false_per_minute"]) == (0.5, 0)


def test_a_rare_click_shows_its_recall_beside_a_flattering_accuracy():
    base = pointing()
    is_click = np.arange(len(base)) % 60 < 3  # The neurons know nothing of it.
    recording = replace(
        base,
        behavior=np.column_stack([base.behavior[:, 0], is_click]),
        behavior_names=["heading", "button"],
        category_names={"button": ["up", "down"]},
    )
    info = quick_fit(recording, "kalman").info
    assert info.scores["categories"]["button"]["accuracy"] > 0.9
    assert info.scores["clicks"]["button"]["down"]["recall"] < 0.5
    table = score_table(info.scores, info)
    for words in ("recall button=down, of 5 clicks", "false clicks a minute", "heading, degrees"):
        assert words in table

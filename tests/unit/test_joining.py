"""Several recordings in one fit: matching their channels and behaviour, and validating on all."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refh
import training
from tests.builders import CHANNELS, pointing, quick_fit, reaching
from training.learning.data import VALIDATION, TrainingData
from training.learning.joining import concatenate, conformed
from training.learning.sessions import prepare
from training.readouts.dropping import DROPPED_SHARE, WHOLE_BLOCKS, with_dropped_channels


def with_columns(recording, columns):
    """Return the recording with only these channels, in this order."""
    return replace(
        recording,
        counts=recording.counts[:, columns],
        channel_ids=[recording.channel_ids[column] for column in columns],
    )


def with_outputs(recording, columns):
    """Return the recording with only these outputs, in this order."""
    return replace(
        recording,
        behavior=recording.behavior[:, columns],
        behavior_names=[recording.behavior_names[column] for column in columns],
        behavior_types=[recording.behavior_types[column] for column in columns],
    )


def busier(recording, extra_rate):
    """Return the recording with unrelated spikes added to every channel."""
    extra = np.random.default_rng(0).poisson(extra_rate, recording.counts.shape)
    return replace(recording, counts=recording.counts + extra)


some_columns = st.lists(st.integers(0, CHANNELS - 1), min_size=8, unique=True)


@given(some_columns, some_columns)
def test_each_channel_keeps_its_own_counts_or_is_unobserved(recording, older_columns, columns):
    older = with_columns(recording[:30], older_columns)
    newer = with_columns(recording[30:50], columns)
    joined = concatenate(conformed([older, newer]))

    wanted = recording.counts[:50].astype(float)
    wanted[:30, np.setdiff1d(range(CHANNELS), older_columns)] = np.nan
    assert joined.channel_ids == newer.channel_ids
    np.testing.assert_array_equal(joined.frames(), wanted[:, columns])
    assert list(joined.segments()) == [(0, 30), (30, 50)]


def test_gaps_and_trials_survive_the_joining(recording):
    observed = np.full((30, CHANNELS), True)
    observed[5, 0] = False
    older = with_columns(recording[:30], list(reversed(range(CHANNELS))))
    older = replace(older, observed=observed, trial=np.arange(30) // 20)
    joined = concatenate(conformed([older, recording[30:50]]))
    assert np.argwhere(np.isnan(joined.frames())).tolist() == [[5, CHANNELS - 1]]
    assert list(joined.segments()) == [(0, 20), (20, 30), (30, 50)]


def test_behaviour_is_matched_by_name(recording):
    parts = [
        with_outputs(recording[:10], [1, 0]),
        with_outputs(recording[10:20], []),
        with_outputs(recording[20:30], [0]),
    ]
    joined = concatenate(conformed(parts))
    wanted = recording.behavior[:30].copy()
    wanted[10:20] = np.nan
    wanted[20:, 1] = np.nan
    assert joined.behavior_names == ("vel_x", "vel_y")
    np.testing.assert_array_equal(joined.behavior, wanted)


def test_angles_take_one_unit_and_classes_are_matched_by_text():
    newer = pointing()
    heading, side = newer.behavior.T
    older = replace(
        newer,
        behavior=np.column_stack([np.radians(heading), 2 - side]),
        behavior_types=["radians", "category"],
        category_names={"side": newer.category_names["side"][::-1]},
    )
    matched, _ = conformed([older, newer])
    assert matched.category_names == newer.category_names
    np.testing.assert_allclose(matched.behavior, newer.behavior, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bin_s": 0.02}, "recording 1 of 2 has 20 ms bins, and the last has 50 ms"),
        ({"channel_ids": list("abcdefghijkl")}, "recording 1 of 2 has only 0 of the last one's 12"),
        ({"behavior_types": ["radians", "value"]}, "'vel_x' is of another type in recording 1"),
        ({"image_shape": (3, 4)}, "recording 1 of 2 has the image shape"),
        ({"counts": np.zeros((1500, CHANNELS), int)}, "every count in recording 1 of 2 is zero"),
        ({"counts": np.full((1500, CHANNELS), 0.5)}, "recording 1 of 2 holds fractions"),
    ],
)
def test_recordings_that_do_not_go_together_are_refused(recording, changes, message):
    with pytest.raises(refh.RecordingError, match=message):
        quick_fit([replace(recording, **changes), reaching(seed=1)], "wiener")


@pytest.mark.parametrize("given_list", [[], ["monday.npz"], [np.ones((200, 3))]])
def test_a_list_must_hold_recordings(given_list):
    with pytest.raises(refh.RecordingError, match="expected a Recording"):
        training.fit_model(given_list)


def test_a_list_of_one_is_that_recording(recording, trained):
    assert quick_fit([recording], "wiener").hash == trained("wiener").hash


def test_the_order_of_an_earlier_recordings_columns_changes_nothing(recording):
    older = reaching(seed=1)
    shuffled = with_columns(older, np.random.default_rng(0).permutation(CHANNELS))
    shuffled = with_outputs(shuffled, [1, 0])
    wanted = quick_fit([older, recording], "wiener")
    assert quick_fit([shuffled, recording], "wiener").hash == wanted.hash


@pytest.mark.parametrize("kind", ["kalman", "wiener", "refh"])
def test_labels_of_an_earlier_day_with_fewer_channels_decode_the_last(recording, kind):
    older = with_columns(busier(reaching(seed=1), 2), [11, 10, 9, 7, 6, 5, 3, 2, 1, 0])
    model = quick_fit([older, with_outputs(recording, [])], kind)
    assert model.info.channel_ids == recording.channel_ids
    assert training.score(model, reaching(seed=2))["mean_r2"] > 0.7


def test_the_holdout_is_the_end_of_the_last_recording(recording):
    older = reaching(frames=700, seed=1)
    model = quick_fit([older, recording], "wiener")
    assert model.info.training["frames"] == 700 + 1200
    assert model.info.scores == training.score(model, recording, 0.2)

    other_end = reaching(seed=2)[1200:]
    changed = replace(
        recording,
        counts=np.vstack([recording.counts[:1200], other_end.counts]),
        behavior=np.vstack([recording.behavior[:1200], other_end.behavior]),
    )
    assert quick_fit([older, changed], "wiener").hash == model.hash


@pytest.mark.parametrize("share", [VALIDATION, VALIDATION / 2])
@pytest.mark.parametrize("extra_rate", [0, 3])
def test_validation_takes_the_same_share_of_the_end_of_every_recording(share, extra_rate):
    lengths = [400, 1500, 800]
    parts = []
    for number, length in enumerate(lengths):
        part = busier(reaching(length, seed=number), number * extra_rate)
        # The labels say which frame of which recording this is.
        labels = np.column_stack([np.full(length, number), np.arange(length)])
        parts.append(replace(part, behavior=labels))

    joined = prepare(parts, family=None).data.recording
    numbers, frames = joined.behavior[-round(share * len(joined)) :].T
    for number, length in enumerate(lengths):
        assert frames[numbers == number].tolist() == list(range(length))[-round(share * length) :]


def test_a_fit_says_which_channels_do_not_match(recording, capsys):
    older = with_columns(reaching(seed=1), range(10))
    quick_fit([older, with_columns(recording, range(1, CHANNELS))], "wiener", progress=True)
    notes = capsys.readouterr().err
    assert "the last recording lacks them: channels ch0." in notes
    assert "missing in recording 1: channels ch10, ch11." in notes
    assert "by position" not in notes

    without_ids = [replace(part, channel_ids=None) for part in (older, recording)]
    quick_fit(without_ids, "wiener", progress=True)
    assert "matched by position" in capsys.readouterr().err


def test_dropping_holds_some_channels_at_their_means_for_whole_blocks():
    data = TrainingData(reaching(16_000))
    dropping = with_dropped_channels(data, seed=0)
    frames = dropping.filled()
    index = np.array([[5, 15_999], [400, 399]])
    np.testing.assert_array_equal(dropping.filled(index), frames[index])

    blocks, original = (values.reshape(40, 400, CHANNELS) for values in (frames, data.filled()))
    is_dropped = (blocks == data.mean).all(axis=1)
    np.testing.assert_array_equal((blocks == original).all(axis=1), ~is_dropped)
    assert is_dropped.mean() == pytest.approx(DROPPED_SHARE * (1 - WHOLE_BLOCKS), abs=0.07)

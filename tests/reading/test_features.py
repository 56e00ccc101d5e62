"""Reading real-valued features, alone or beside counts, and leaving channels out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refh
from refh import RecordingError
from tests.samples import (
    add_series,
    assert_trains,
    has_note,
    poisson_counts,
    read_as_advised,
    smooth,
    spike_trains,
    write_mat,
    write_nwb,
)

COUNTS = poisson_counts(300)
HAND = smooth(300)
POWER = np.random.default_rng(0).lognormal(size=(300, 4)).astype(np.float32)
TRAINS = spike_trains(3, 6.0)


@pytest.mark.parametrize("counts", [COUNTS, None], ids=["beside counts", "alone"])
def test_the_native_file(tmp_path, counts):
    power = POWER.copy()
    power[5, 1] = np.nan
    recording = refh.Recording(counts, 0.05, features=power, feature_ids=list("abcd"))
    recording.save(tmp_path / "a.npz")
    for source in (tmp_path / "a.npz", recording):
        again = refh.read(source)
        np.testing.assert_array_equal(again.frames()[:, -4:], power)
        assert again.input_ids == recording.input_ids
        assert again.fingerprint() == recording.fingerprint()
    assert np.load(tmp_path / "a.npz")["format_version"] == 2


def test_a_file_without_features_stays_at_the_first_version(tmp_path):
    refh.Recording(COUNTS, 0.05).save(tmp_path / "a.npz")
    assert np.load(tmp_path / "a.npz")["format_version"] == 1


def test_either_part_of_a_native_file_alone(tmp_path):
    np.savez(tmp_path / "a.npz", counts=COUNTS, features=POWER, bin_s=0.05, behavior=HAND)
    np.testing.assert_array_equal(refh.read(tmp_path / "a.npz").frames(), np.c_[COUNTS, POWER])
    np.testing.assert_array_equal(refh.read(tmp_path / "a.npz", features="none").frames(), COUNTS)
    np.testing.assert_array_equal(refh.read(tmp_path / "a.npz", counts="none").frames(), POWER)


@pytest.mark.parametrize("transposed", [False, True])
def test_matrices_side_by_side(tmp_path, transposed):
    variables = {"tx": COUNTS, "spikePow": POWER, "hand": HAND}
    if transposed:
        variables = {key: value.T for key, value in variables.items()}
    recording = refh.read(write_mat(tmp_path / "a.mat", variables), features="spikePow", bin_s=0.02)
    np.testing.assert_array_equal(recording.frames(), np.c_[COUNTS, POWER])
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert recording.feature_ids[0] == "spikePow_0"


def test_real_values_are_refused_as_counts_with_the_option_that_reads_them():
    recording = read_as_advised(POWER, "not a count", bin_s=0.02)
    np.testing.assert_array_equal(recording.frames(), POWER)
    recording = read_as_advised({"sbp": POWER, "hand": HAND}, "not a count", bin_s=0.02)
    assert recording.behavior_names == ("hand_0", "hand_1")


def test_the_columns_of_a_table(tmp_path):
    power = pd.DataFrame(POWER.round(3)).add_prefix("sbp")
    table = pd.concat([pd.DataFrame(COUNTS[:, :3]).add_prefix("tx"), power], axis=1)
    table.assign(time=np.arange(300) / 50, vel_x=HAND[:, 0]).to_csv(tmp_path / "a.csv", index=False)
    recording = read_as_advised(tmp_path / "a.csv", "not a count")
    assert recording.input_ids == tuple(table.columns)
    np.testing.assert_allclose(recording.frames(), table, rtol=1e-6)
    assert recording.behavior_names == ("vel_x",)


def test_fast_features_beside_spike_times_are_averaged(tmp_path):
    power = np.random.default_rng(1).lognormal(size=(6000, 2))
    path = write_nwb(
        tmp_path / "a.nwb", TRAINS, lambda file: add_series(file, "sbp", power, rate=1000.0)
    )
    recording = refh.read(path, features="sbp", stop_s=6)
    assert_trains(recording, TRAINS)
    np.testing.assert_allclose(recording.features, power.reshape(-1, 20, 2).mean(1), rtol=1e-5)
    assert recording.behavior_names == ()


def test_features_without_a_clock_beside_spike_times():
    source = {"spikes": TRAINS, "sbp": POWER}
    with pytest.raises(RecordingError, match="no clock, and the spikes are times"):
        refh.read(source, features="sbp")
    with pytest.raises(RecordingError, match="rows last 15 s, but the spikes run to"):
        refh.read(source, features="sbp", bin_s=0.05)
    recording = refh.read(source, features="sbp", bin_s=0.02, stop_s=6)
    np.testing.assert_array_equal(recording.features, POWER)


def test_features_of_another_length_need_a_clock():
    with pytest.raises(RecordingError, match="200 rows and no clock, and the counts have 300"):
        refh.read({"tx": COUNTS, "sbp": POWER[:200]}, features="sbp", bin_s=0.02)


@given(st.integers(1, 12), st.booleans())
def test_wider_bins_sum_counts_and_average_features(factor, has_counts):
    recording = refh.Recording(COUNTS if has_counts else None, 0.01, features=POWER)
    wider = refh.read(recording, bin_s=0.01 * factor)
    groups = np.arange(300 // factor * factor).reshape(-1, factor)
    np.testing.assert_allclose(wider.features, POWER[groups].mean(axis=1), rtol=1e-5)
    np.testing.assert_array_equal(wider.counts, recording.counts[groups].sum(axis=1))


def test_gaps_and_infinite_values_are_unknown():
    power = POWER.copy()
    power[0, 0] = -np.inf
    times = np.arange(300) / 50 + (np.arange(300) >= 100)
    recording = refh.read({"sbp": power, "t": times}, features="sbp")
    assert np.isnan(recording.features[100:150]).all()
    assert np.isnan(recording.features).sum() == 50 * 4 + 1
    assert has_note(recording, "1 infinite values")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": None}, "no counts and no features"),
        ({"features": POWER[:5]}, "one row per frame"),
        ({"features": POWER[:, 0]}, r"expected \(frames, features\)"),
        ({"features": POWER * np.inf}, "use NaN where unknown"),
        ({"features": POWER, "feature_ids": list("abc0")}, "'0' more than once"),
    ],
)
def test_a_bad_recording(arguments, message):
    with pytest.raises(RecordingError, match=message):
        refh.Recording(**{"counts": COUNTS, "bin_s": 0.02, **arguments})


def test_excluding_channels_units_and_features():
    counts = COUNTS.astype(float)
    counts[:, 2] = -0.5  # An excluded channel may hold anything.
    source = {"tx": counts, "sbp": POWER}
    recording = refh.read(source, counts="tx", features="sbp", exclude="2,sbp_0", bin_s=0.02)
    np.testing.assert_array_equal(recording.frames(), np.c_[np.delete(COUNTS, 2, 1), POWER[:, 1:]])
    assert recording.channel_ids == ("0", "1", "3", "4", "5")
    assert_trains(refh.read(TRAINS, exclude=[1]), TRAINS[::2])


@pytest.mark.parametrize("source", [TRAINS, COUNTS[:, :3]], ids=["times", "counts"])
def test_a_mistaken_exclusion(source):
    with pytest.raises(RecordingError, match="""`exclude` names '7', and its ids are"""):
        refh.read(source, exclude="7", bin_s=0.02)
    with pytest.raises(RecordingError, match="every channel"):
        refh.read(source, exclude="0,1,2", bin_s=0.02)

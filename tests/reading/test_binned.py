"""Matrices that are already binned: their axes, clocks and values, and the choice among them."""

import logging

import numpy as np
import pytest
from scipy import ndimage

import refh
from refh import OptionError, RecordingError
from tests.samples import poisson_counts, smooth

COUNTS = poisson_counts()
HAND = smooth()
TIME = 12.591 + np.arange(300) * 0.05


def all_notes(recording):
    return " ".join(recording.notes)


@pytest.mark.parametrize("beside", [{"time": TIME}, {"hand": HAND}, {"hand": HAND.T}])
@pytest.mark.parametrize("key", ["spikes", "counts"])
def test_channels_by_time_is_resolved_and_said(tmp_path, key, beside, caplog):
    np.savez(tmp_path / "data.npz", **{key: COUNTS.T}, **beside)
    with caplog.at_level(logging.WARNING, "refh"):
        recording = refh.read(tmp_path / "data.npz", bin_s=0.05)
    np.testing.assert_array_equal(recording.counts, COUNTS)
    assert "transposed" in all_notes(recording)
    assert "transposed" in caplog.text
    if "hand" in beside:
        np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)


def test_channels_by_time_alone_is_a_question():
    with pytest.raises(RecordingError, match=r'\(6, 300\).*`time_axis="columns"`'):
        refh.read(COUNTS.T, bin_s=0.05)
    recording = refh.read(COUNTS.T, bin_s=0.05, time_axis="columns")
    np.testing.assert_array_equal(recording.counts, COUNTS)


@pytest.mark.parametrize(("bin_s", "dtype"), [(0.05, "u2"), (0.03, "f4"), (0.064, "f8")])
@pytest.mark.parametrize("key", ["rates", "counts"])
def test_hertz_is_converted_exactly_and_said(tmp_path, key, bin_s, dtype):
    np.savez(tmp_path / "data.npz", **{key: (COUNTS * (1 / bin_s)).astype(dtype)}, bin_s=bin_s)
    recording = refh.read(tmp_path / "data.npz")
    np.testing.assert_array_equal(recording.counts, COUNTS)
    assert "is in Hz" in all_notes(recording)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (ndimage.uniform_filter1d(COUNTS * 1.0, 3, axis=0), "smoothed"),
        (ndimage.uniform_filter1d(COUNTS / 20, 3, axis=0), "smoothed"),
        ((COUNTS - COUNTS.mean(0)) / COUNTS.std(0), "z-scored"),
        (COUNTS * 50, "multiples of 50 in 50 ms bins"),
        (np.rint(ndimage.uniform_filter1d(COUNTS * 50.0, 3, axis=0)), "Hz in 50 ms bins"),
    ],
)
def test_other_values_are_never_taken_as_counts(values, message):
    with pytest.raises(RecordingError, match=message):
        refh.read({"neural": values, "time": TIME})


def test_values_can_be_declared():
    assert refh.read(COUNTS * 20, bin_s=0.05, values="counts").counts.max() == 20 * COUNTS.max()
    assert refh.read(COUNTS / 16, bin_s=0.05, values="fractions").counts.dtype == np.float32
    with pytest.raises(RecordingError, match="not whole"):
        refh.read(COUNTS, bin_s=0.05, values="hz")


def test_several_candidates():
    source = {"m1": COUNTS, "pmd": COUNTS[:, :4], "pos": HAND, "vel": HAND * 2, "t": TIME}
    with pytest.raises(RecordingError, match=r"""'m1' \(300 by 6\), 'pmd'.*`counts=KEY`"""):
        refh.read(source)
    recording = refh.read(source, counts="m1")
    assert recording.behavior_names == ()
    assert "pos, vel" in all_notes(recording)
    assert "`behavior`" in all_notes(recording)
    both = refh.read(source, counts="m1,pmd", behavior="vel,pos_1")
    assert both.channel_ids[-1] == "pmd_3"
    assert both.behavior_names == ("vel_0", "vel_1", "pos_1")
    np.testing.assert_array_equal(both.counts, np.hstack([COUNTS, COUNTS[:, :4]]))
    with pytest.raises(RecordingError, match="choose from 'pmd'"):
        refh.read(source, counts="pmdd")


def test_a_clock_with_jitter_and_a_gap():
    kept = np.r_[:100, 110:300]
    jitter = np.random.default_rng(0).choice([0, 0.0005], 290)
    recording = refh.read({"spikes": COUNTS[kept], "t": TIME[kept] + jitter, "hand": HAND[kept]})
    assert recording.bin_s == 0.05
    assert len(recording) == 300
    assert np.flatnonzero(~recording.observed.all(1)).tolist() == list(range(100, 110))
    np.testing.assert_array_equal(recording.counts[kept], COUNTS[kept])
    np.testing.assert_allclose(recording.behavior[kept], HAND[kept], atol=1e-6)


def test_a_clock_in_milliseconds():
    with pytest.raises(RecordingError, match="`time_unit`"):
        refh.read({"spikes": COUNTS, "t": TIME * 1000})
    for clock, options in (("t", {"time_unit": "ms"}), ("t", {"bin_s": 0.05}), ("time_ms", {})):
        recording = refh.read({"spikes": COUNTS, clock: TIME * 1000}, **options)
        assert recording.bin_s == 0.05
        assert recording.start_s == pytest.approx(12.591)


def test_a_clock_that_steps_backwards_is_refused():
    times = np.concatenate([TIME[:100], TIME[97:297]])
    with pytest.raises(RecordingError, match=r'backwards at frame 100.*`time="none"`'):
        refh.read({"spikes": COUNTS, "t": times})


def test_a_clock_that_starts_again_gives_trials():
    source = {"spikes": COUNTS, "t": np.tile(TIME[:100], 3)}
    assert refh.read(source).segments() == [(0, 100), (100, 200), (200, 300)]
    assert len(refh.read(source, time="none", bin_s=0.05).segments()) == 1
    recording = refh.read(source | {"trial_id": np.arange(300) // 100})
    assert recording.segments() == [(0, 100), (100, 200), (200, 300)]


def test_summing_to_wider_bins_keeps_trials_apart():
    source = {"spikes": COUNTS, "hand": HAND, "trial": np.arange(300) // 100, "bin_ms": 10}
    recording = refh.read(source, bin_s=0.03)
    # Each trial of 100 rows gives 33 bins of three rows, and its last row is dropped.
    rows = np.arange(300).reshape(3, 100)[:, :99].reshape(-1, 3)
    np.testing.assert_array_equal(recording.counts, COUNTS[rows].sum(1))
    np.testing.assert_allclose(recording.behavior, HAND[rows].mean(1), atol=1e-6)
    assert recording.segments() == [(0, 33), (33, 66), (66, 99)]


def test_trials_along_a_first_axis():
    source = {"spikes": COUNTS.reshape(3, 100, 6), "hand": HAND.reshape(3, 100, 2)}
    recording = refh.read(source, bin_s=0.05)
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert len(recording.segments()) == 3
    with pytest.raises(RecordingError, match="trials first"):
        refh.read(source["spikes"], bin_s=0.05)


def test_nan_is_unobserved_in_counts_and_unlabelled_in_behaviour():
    counts = COUNTS.astype(float)
    hand = HAND.copy()
    counts[5, 2] = np.nan
    hand[7, 0] = np.nan
    recording = refh.read(counts, behavior=hand, bin_s=0.05)
    np.testing.assert_array_equal(recording.frames(), counts)
    np.testing.assert_allclose(recording.behavior, hand, atol=1e-6)


def test_a_stretch_and_some_units():
    source = {"spikes": COUNTS, "t": TIME, "chan_names": np.array(list("abcdef"))}
    recording = refh.read(source, start_s=TIME[10], stop_s=TIME[30], units="b,e")
    np.testing.assert_array_equal(recording.counts, COUNTS[10:30, [1, 4]])
    assert recording.channel_ids == ("b", "e")


@pytest.mark.parametrize(
    "options",
    [
        {"bin_s": 0},
        {"bin_s": float("nan")},
        {"time_unit": "min"},
        {"sample_rate": -1},
        {"start_s": 2, "stop_s": 1},
        {"time_unit": "ms", "sample_rate": 1000},
    ],
)
def test_bad_options(options):
    with pytest.raises(OptionError):
        refh.read(COUNTS, **options)

"""One rule puts spikes in bins, offline and live, and behaviour beside them."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refh
from refh import RecordingError
from refh_client import Binner, ClientError
from tests.samples import as_events, assert_trains, binned, spike_trains

# Whole milliseconds, so that many spikes lie exactly on an edge.
TRAINS = st.lists(
    st.lists(st.integers(0, 4000).map(lambda ms: ms / 1000), min_size=1), min_size=1, max_size=4
)
WIDTHS = st.sampled_from([0.001, 0.02, 0.03, 0.05, 0.064])
TRAINS_20_S = spike_trains()


def read(trains, **options):
    """Read spike trains whose times are in seconds, even if they are all integers."""
    return refh.read(dict(enumerate(trains)), time_unit="s", **options)


def read_with_behavior(times, values, trains=TRAINS_20_S, **options):
    """Read spike trains beside behaviour that has these values at these times."""
    return refh.read({"spikes": trains, "t": times, "hand": values}, **options)


@given(TRAINS, WIDTHS, st.randoms())
def test_binning_conserves_spikes_and_ignores_their_order(trains, bin_s, random):
    recording = read(trains, bin_s=bin_s)
    assert_trains(recording, trains)
    shuffled = [random.sample(train, len(train)) for train in trains]
    assert read(shuffled, bin_s=bin_s).fingerprint() == recording.fingerprint()


@given(TRAINS, WIDTHS, st.sampled_from([0.0, 0.3, -1.0]), st.integers(1, 9))
def test_the_live_binner_gives_the_same_frames(trains, bin_s, start_s, packets):
    recording = read(trains, bin_s=bin_s, start_s=start_s, stop_s=5)
    binner = Binner(recording.channel_ids, bin_s, start_s=start_s)
    frames = []
    all_units, all_times = as_events(trains)
    for packet in np.array_split(np.arange(len(all_times)), packets):
        units = all_units[packet]
        times = all_times[packet]
        binner.add(units[::-1], times[::-1])
        frames.append(binner.frames(times.max(initial=start_s)))
    np.testing.assert_array_equal(np.vstack([*frames, binner.frames(5)]), recording.counts)
    assert binner.late == sum(map(len, trains)) - recording.counts.sum()


def test_the_live_binner_counts_what_it_drops_and_refuses_nonsense():
    binner = Binner(["7", "a"], 0.02)
    binner.add([7.0, 8.0], [0.01, 0.01])
    binner.add("a", [0.02, 0.03])
    assert binner.frames(0.039).tolist() == [[1, 0]]
    binner.add("a", 0.019)
    for units, times in (("a", 1e12), ("a", np.nan), (["a", "a"], [0.03])):
        with pytest.raises(ClientError):
            binner.add(units, times)
    assert binner.frames(0.04).tolist() == [[0, 2]]
    assert binner.seq == 2
    assert binner.late == 1
    assert binner.unknown == 1


def test_a_spike_on_an_edge_is_in_the_later_bin():
    assert np.flatnonzero(read([[0.0, 0.58, 0.6]]).counts).tolist() == [0, 29, 30]
    until_the_edge = read([[0.0, 0.58, 0.6]], stop_s=0.6)
    assert len(until_the_edge) == 30
    assert until_the_edge.counts.sum() == 2


def test_spikes_outside_are_dropped_and_counted():
    trains = [np.concatenate([[25.0, -0.5], TRAINS_20_S[0][::-1], [31.0]]), *TRAINS_20_S[1:]]
    times = np.arange(2000) / 100
    recording = read_with_behavior(times, times, trains)
    np.testing.assert_array_equal(recording.counts, binned(TRAINS_20_S, 1000))
    assert "3 spikes outside that span are dropped" in " ".join(recording.notes)


def test_spikes_beyond_the_behaviour_are_kept_unlabelled():
    times = np.arange(500) / 100
    recording = read_with_behavior(times, times)
    assert_trains(recording, TRAINS_20_S)
    assert np.isfinite(recording.behavior).sum() == 250


def test_many_units_in_either_order():
    trains = spike_trains(70, 1.0)
    units, times = as_events(trains)
    assert_trains(read(trains), trains)
    assert_trains(refh.read({"unit": units, "time": times}), trains)


def test_a_long_silence_is_said():
    recording = read([np.append(train, 500 + train) for train in TRAINS_20_S])
    assert re.search(r"No unit fires from 19\.\d+ s to 500", " ".join(recording.notes))


def test_a_late_start_is_not_silence():
    trains = spike_trains(start=5000.0)
    recording = read(trains)
    assert 5000 <= recording.start_s < 5001
    assert_trains(recording, trains)


@pytest.mark.parametrize(
    ("scale", "advice", "options"),
    [
        (1e3, '`time_unit="ms"`', {"time_unit": "ms"}),
        (1e5, "`sample_rate=HZ`", {"sample_rate": 1e5}),
    ],
)
@pytest.mark.parametrize("with_behavior", [True, False])
def test_times_that_are_not_seconds(scale, advice, options, with_behavior):
    times = np.arange(2000) / 100
    source = {"spikes": [(train * scale).round(2) for train in TRAINS_20_S]}
    if with_behavior:
        source |= {"t": times, "hand": times}
    with pytest.raises(RecordingError, match=f"so give {advice}"):
        refh.read(source)
    assert_trains(refh.read(source, **options), TRAINS_20_S)


def test_behaviour_in_milliseconds():
    times = np.arange(2000) * 10.0
    with pytest.raises(RecordingError, match='`behavior_time_unit="ms"`'):
        read_with_behavior(times, times)
    recording = read_with_behavior(times, times, behavior_time_unit="ms")
    np.testing.assert_array_equal(recording.behavior[:3, 0], [5, 25, 45])


def test_behaviour_on_its_own_clock():
    times = 148.984 + np.arange(5000) / 250
    outside_gap = times[(times < 155) | (times > 157)]
    repeated = times[100:110]
    times = np.sort(np.concatenate([outside_gap, repeated]))
    recording = read_with_behavior(times, times - 148, spike_trains(start=148.0, seconds=22))
    starts = recording.start_s + np.arange(len(recording)) * 0.02
    labels = recording.behavior[:, 0].astype(float) + 148
    micros = np.rint(times * 1e6)
    edges = np.rint(starts * 1e6)
    for frame in range(0, len(recording), 7):
        inside = times[(micros >= edges[frame]) & (micros < edges[frame] + 20_000)]
        expected = inside.mean() if len(inside) else np.nan
        np.testing.assert_allclose(labels[frame], expected, atol=1e-5, rtol=0)
    assert np.isnan(labels[(starts > 155.03) & (starts < 156.97)]).all()


@given(st.floats(3, 400), st.floats(0, 2), st.integers(0, 99))
def test_no_label_comes_from_after_its_bin(hertz, offset, seed):
    times = offset + (np.arange(int(15 * hertz)) + np.random.default_rng(seed).random()) / hertz
    recording = read_with_behavior(times, times)
    ends = recording.start_s + (np.arange(len(recording)) + 1) * 0.02
    is_sampled = (ends > times[0] + 0.02) & (ends < times[-1])
    age = (ends - recording.behavior[:, 0])[is_sampled]  # Each sample's value is its own time.
    assert -1e-5 < age.min() <= age.max() < 0.02 + 1 / hertz


def test_angles_and_categories_are_not_averaged_as_numbers():
    times = np.arange(2000) / 100
    turn = np.tile([357.0, 1.0], 1000)
    source = {"spikes": TRAINS_20_S, "t": times, "head": turn, "goal": np.tile([1, 7], 1000)}
    recording = refh.read(source, angles="head", categories="goal")
    assert recording.behavior_types == ("degrees", "category")
    np.testing.assert_allclose(recording.behavior, [[359, 7]] * 1000)


def test_behaviour_without_a_clock_needs_a_rate():
    with pytest.raises(RecordingError, match="`behavior_rate"):
        refh.read(TRAINS_20_S, behavior=np.ones(2000))
    recording = refh.read(TRAINS_20_S, behavior=np.sin(np.arange(1000)), behavior_rate=50)
    np.testing.assert_allclose(recording.behavior[:, 0], np.sin(np.arange(1000)), atol=1e-6)


def test_clocks_that_never_meet():
    with pytest.raises(RecordingError, match="never meet"):
        read_with_behavior(100 + np.arange(500) / 100, np.ones(500))

"""Files that are easy to misread: what they state is used, and what disagrees stops the reading."""

import sys

import neo
import numpy as np
import pandas as pd
import pynapple as nap
import pytest
import quantities as pq

import refh
from refh import RecordingError
from tests.samples import (
    add_series,
    as_events,
    assert_trains,
    binned,
    cell,
    has_note,
    poisson_counts,
    read_as_advised,
    smooth,
    spike_trains,
    struct_array,
    write_mat,
    write_nwb,
)
from training.cli.arguments import this_command

TRAINS = spike_trains(6)
UNITS, TIMES = as_events(TRAINS)
COUNTS = poisson_counts(400)
HAND = smooth(1000)


def nwb_with(tmp_path, trains=TRAINS, **series):
    def add(file):
        for name, (data, timing) in series.items():
            add_series(file, name, data, **timing)

    return write_nwb(tmp_path / "a.nwb", trains, add)


def test_a_period_in_place_of_a_rate(tmp_path):
    path = nwb_with(tmp_path, velocity=(HAND, {"rate": 0.02}))
    recording = read_as_advised(path, "49,950 s, and the spikes from 0 s to 20 s")
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert has_note(recording, "fit with `lead_ms=20`")


def test_behaviour_far_shorter_than_the_spikes(tmp_path):
    with pytest.raises(RecordingError, match=r"0\.01998 s, and the spikes from 0 s to 20 s"):
        refh.read(nwb_with(tmp_path, velocity=(HAND, {"rate": 50_000.0})), time_unit="s")


def test_an_excerpt_of_spikes_beside_long_behaviour(tmp_path):
    path = nwb_with(tmp_path, spike_trains(3, 2.0), velocity=(smooth(50_000), {"rate": 50.0}))
    assert np.isfinite(refh.read(path).behavior).all()


def test_spike_times_a_thousand_times_too_small(tmp_path):
    path = nwb_with(tmp_path, [train / 1000 for train in TRAINS], velocity=(HAND, {"rate": 50.0}))
    with pytest.raises(RecordingError, match=r"to 0\.0199.* behaviour from 0 s to 20 s.*0\.001"):
        refh.read(path)
    assert refh.read(path, sample_rate=0.001).counts.sum() == len(TIMES)


@pytest.mark.parametrize("stop", [20.0, 20_000.0], ids=["seconds", "milliseconds"])
def test_observed_intervals_beside_times_in_milliseconds(tmp_path, stop):
    trains = [train * 1000 for train in TRAINS]
    path = write_nwb(tmp_path / "a.nwb", trains, obs_intervals=[[[0.0, stop]]] * 6)
    recording = refh.read(path, time_unit="ms")
    assert len(recording) == 1000
    assert_trains(recording, TRAINS)


def test_observed_intervals_that_dwarf_the_spikes(tmp_path):
    path = write_nwb(tmp_path / "a.nwb", TRAINS, obs_intervals=[[[0.0, 20_000.0]]] * 6)
    with pytest.raises(RecordingError, match="observed intervals at 20000 s"):
        refh.read(path)
    assert_trains(refh.read(path, stop_s=20), TRAINS)


@pytest.mark.filterwarnings("ignore:.*may be transposed")
def test_series_that_are_stored_with_time_last(tmp_path):
    recording = refh.read(nwb_with(tmp_path, hand=(HAND.T, {"rate": 50.0})))
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert has_note(recording, "transposed")
    recording = refh.read(nwb_with(tmp_path, (), binned_spikes=(COUNTS.T, {"rate": 50.0})))
    np.testing.assert_array_equal(recording.counts, COUNTS)


def test_a_mask_is_never_the_behaviour(tmp_path):
    timing = {"rate": 50.0}
    path = nwb_with(tmp_path, (), spikes=(COUNTS, timing), eval_mask=(np.ones(400, bool), timing))
    assert refh.read(path).behavior_names == ()
    assert refh.read(path, behavior="eval_mask").behavior_names == ("eval_mask",)


@pytest.mark.parametrize("key", ["finger_vel", "finger_vel.*"])
def test_a_finger_named_index(key):
    fingers = {"index": HAND[:400, 0], "mrs": HAND[:400, 1], "frame": np.arange(400)}
    recording = refh.read(
        {"spikes": COUNTS, "a": {"finger_vel": fingers}}, behavior=key, bin_s=0.02
    )
    assert recording.behavior_names == ("index", "mrs")
    assert has_note(recording, "as not behaviour: a.finger_vel.frame")


def test_columns_of_whole_numbers_that_are_not_channels(tmp_path):
    table = pd.DataFrame(COUNTS).add_prefix("ch")
    grip = np.rint(50 + 40 * HAND[:400, 0])
    table = table.assign(
        time=np.arange(400) / 20, grip=grip, session=np.arange(400) // 100, valid=1
    )
    table.to_csv(tmp_path / "a.csv", index=False)
    for source in (table, tmp_path / "a.csv"):
        recording = refh.read(source)
        np.testing.assert_array_equal(recording.counts, COUNTS)
        assert recording.behavior_names == ("grip",)


@pytest.mark.parametrize("options", [{}, {"time": "none", "bin_s": 0.01}])
def test_block_numbers_are_not_a_clock(options):
    source = {
        "neuralActivityTimeSeries": COUNTS,
        "clockTimeSeries": np.tile(np.arange(200) / 100, 2),
        "blockNumsTimeSeries": np.repeat([2, 4], 200),
        "cursorVel": HAND[:400],
    }
    recording = refh.read(source, **options)
    assert recording.bin_s == 0.01
    np.testing.assert_allclose(recording.behavior, HAND[:400], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"time": "heading_0"}, {"bin_s": 0.01}])
def test_a_first_column_of_times_is_a_clock(options):
    heading = np.c_[3000 + np.arange(400) / 100, HAND[:400, 0]]
    recording = refh.read({"Q": COUNTS, "heading": heading}, **options)
    assert recording.bin_s == 0.01
    np.testing.assert_allclose(recording.behavior, HAND[:400, :1], atol=1e-6)
    assert len(refh.read({"Q": COUNTS, "heading": heading}, bin_s=0.05)) == 80


def test_a_declared_width_is_noted_with_its_duration():
    assert has_note(refh.read(COUNTS, bin_s=0.05), "which makes 20 s")


def test_a_stated_width_without_a_unit():
    source = {"spikes": COUNTS, "binSize": 10}
    assert refh.read(source, bin_s=0.01).bin_s == 0.01
    assert len(read_as_advised(source, "binSize is 10", bin_s=0.05)) == 80


def test_samples_and_times_of_unequal_length():
    wheel = {"wheel_position": HAND[:503, 0], "wheel_timestamps": np.arange(1000) / 50}
    with pytest.raises(RecordingError, match="503 samples and wheel_timestamps has 1,000 times"):
        refh.read({"spikes": TRAINS, **wheel}, behavior="wheel_position")


def test_a_tracker_that_froze():
    frozen = HAND[np.minimum(np.arange(400), 300)]
    recording = refh.read(refh.Recording(COUNTS, 0.1, behavior=frozen))
    assert has_note(recording, "constant from 30 s on")
    assert refh.read(recording, stop_s=30).notes == ()


@pytest.mark.parametrize("group", ["tetrode", "probe", "shank"])
def test_clusters_that_are_numbered_within_a_group(group):
    recording = refh.read(pd.DataFrame({"cluster": UNITS % 2, group: UNITS // 2, "time": TIMES}))
    assert_trains(recording, TRAINS)
    assert recording.channel_ids[:3] == ("0:0", "0:1", "1:0")


@pytest.mark.parametrize("options", [{}, {"counts": "spikes.*.time"}])
def test_a_cell_of_tetrodes(tmp_path, options):
    tetrodes = [struct_array(time=TRAINS[:2]), {"time": TRAINS[2]}, struct_array(time=TRAINS[3:])]
    path = write_mat(tmp_path / "a.mat", {"spikes": cell(tetrodes)})
    assert_trains(refh.read(path, **options), TRAINS)


@pytest.mark.parametrize("padding", [np.nan, 0.0])
def test_padded_times(tmp_path, padding):
    padded = pd.DataFrame(dict(enumerate(map(pd.Series, TRAINS)))).fillna(padding)
    padded.add_prefix("sig").to_csv(tmp_path / "a.csv", index=False)
    matrix = padded.to_numpy()
    for source in (tmp_path / "a.csv", {"spike_times": matrix}, {"data": matrix.T}):
        assert_trains(refh.read(source), TRAINS)


def test_a_line_of_times_for_each_unit(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("\n".join(" ".join(map(str, train)) for train in TRAINS))
    assert_trains(refh.read(path), TRAINS)
    path.write_text("\n".join(" ".join(f"{time * 1e5:.0f}" for time in train) for train in TRAINS))
    with pytest.raises(RecordingError, match="whole numbers"):
        refh.read(path, time_axis="columns", bin_s=0.02)
    assert_trains(refh.read(path, sample_rate=1e5), TRAINS)


def test_two_columns_of_clusters_and_milliseconds():
    source = {"cluster_class": np.c_[UNITS, TIMES * 1000], "par": {"sr": 30_000}}
    assert_trains(read_as_advised(source, "milliseconds"), TRAINS)


def test_a_single_unit():
    recording = refh.read({"t": np.arange(1000) / 50, "X": HAND[:, 0], "spiketimes": TRAINS[5]})
    assert_trains(recording, TRAINS[5:])
    assert recording.behavior_names == ("X",)
    assert_trains(read_as_advised({"spiketimes": TIMES, "who": UNITS}, "their units"), TRAINS)


def test_a_stated_sample_rate():
    samples = np.rint(TIMES * 1e5).astype(int)
    assert_trains(refh.read({"spike_samples": samples, "unit": UNITS, "fs": 1e5}), TRAINS)


def test_the_rate_of_another_signal_is_not_that_of_the_spikes():
    lfp = {"fs": 10_000.0, "dt": 1e-4, "data": np.zeros(500)}
    with pytest.raises(RecordingError, match="give `sample_rate"):
        refh.read({"spike_samples": np.rint(TIMES * 1e5), "unit": UNITS, "lfp": lfp})
    assert len(refh.read({"spikes": COUNTS, "lfp": lfp}, bin_s=0.02)) == len(COUNTS)


@pytest.mark.parametrize("others", [{}, {"time_unit": "ms"}], ids=["name", "text"])
def test_a_stated_unit(others):
    key = "spikes" if others else "spike_times_ms"
    assert_trains(refh.read({key: [train * 1000 for train in TRAINS], **others}), TRAINS)


def test_times_beside_each_units_number_of_spikes():
    source = {"spikes": np.concatenate(TRAINS), "sCount": [len(train) for train in TRAINS]}
    assert_trains(refh.read(source), TRAINS)


def test_events_without_a_header(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.c_[UNITS // 2, UNITS % 2, TIMES], fmt="%d,%d,%.5f")
    assert_trains(read_as_advised(tmp_path / "a.txt", "like their units", bin_s=0.02), TRAINS)


def test_a_second_clock_is_not_an_output():
    starts = np.arange(400) / 20
    table = pd.DataFrame(COUNTS).add_prefix("ch").assign(time=starts, bin_end=starts + 0.05)
    assert refh.read(table).behavior_names == ()


def test_a_row_without_a_unit_is_named():
    with pytest.raises(RecordingError, match="first in row 8"):
        refh.read({"time": TIMES, "unit": np.where(np.arange(len(UNITS)) == 7, np.nan, UNITS)})


def test_what_pynapple_saved(tmp_path):
    support = nap.IntervalSet([0, 14], [8, 20])
    units = {3 * unit: nap.Ts(train) for unit, train in enumerate(TRAINS)}
    group = nap.TsGroup(units, time_support=support)
    frame = nap.TsdFrame(np.arange(1000) / 50, HAND, columns=["vx", "vy"])
    group.save(tmp_path / "group.npz")
    frame.save(tmp_path / "frame.npz")
    with np.load(tmp_path / "frame.npz") as file:  # With pandas 3, the names would be pickled.
        arrays = {key: file[key] for key in ("type", "t", "d", "start", "end")}
    np.savez(tmp_path / "frame.npz", columns=["vx", "vy"], **arrays)
    saved = refh.read(tmp_path / "group.npz", behavior_file=tmp_path / "frame.npz")
    in_memory = refh.read(group, behavior=frame)
    np.testing.assert_array_equal(saved.frames(), in_memory.frames())
    assert (~saved.observed[:, 0]).sum() == 300
    assert saved.channel_ids == in_memory.channel_ids
    assert saved.behavior_names == ("vx", "vy")


def test_pynapple_stamps_the_centres_of_its_bins():
    units = {unit: nap.Ts(train) for unit, train in enumerate(TRAINS)}
    counts = nap.TsGroup(units, time_support=nap.IntervalSet(0, 20)).count(0.02)
    clock = np.arange(20_000) / 1000
    recording = refh.read(counts, behavior=nap.Tsd(clock, clock))
    assert recording.start_s == 0
    assert recording.behavior[0, 0] == pytest.approx(0.0095)


def neo_trains(trains, start=0.0, stop=20.0):
    return [neo.SpikeTrain(train * pq.s, stop * pq.s, t_start=start * pq.s) for train in trains]


@pytest.mark.parametrize("in_ms", [range(6), [0]], ids=["all", "one"])
def test_neo_states_its_units_and_its_span(in_ms):
    trains = neo_trains(TRAINS, stop=25.0)
    for unit in in_ms:
        trains[unit] = trains[unit].rescale("ms")
    signal = neo.AnalogSignal(HAND * pq.m, sampling_period=20 * pq.ms)
    recording = refh.read(trains, behavior=signal)
    assert len(recording) == 1250
    assert_trains(recording, TRAINS)
    np.testing.assert_allclose(recording.behavior[:1000], HAND, atol=1e-6)


def test_the_segments_of_a_neo_block():
    trials = [spike_trains(3, 2.0, seed) for seed in range(3)]
    block = neo.Block()
    for trains in trials:
        block.segments.append(neo.Segment())
        block.segments[-1].spiketrains.extend(neo_trains(trains, stop=3.0))
    recording = refh.read(block)
    np.testing.assert_array_equal(recording.counts, np.vstack([binned(t, 150) for t in trials]))
    assert len(recording.segments()) == 3
    assert_trains(refh.read(block.segments[0]), trials[0])


def test_a_data_frame_is_read_as_its_table_would_be():
    assert_trains(refh.read(pd.DataFrame({"unit": UNITS, "time": TIMES})), TRAINS)
    counts = pd.DataFrame(COUNTS).add_prefix("ch")
    recording = refh.read(counts.assign(trial=np.arange(400) // 100), bin_s=0.02)
    np.testing.assert_array_equal(recording.counts, COUNTS)
    assert len(recording.segments()) == 4
    assert refh.read(counts.set_index(pd.to_timedelta(np.arange(400) * 50, "ms"))).bin_s == 0.05


def test_suggested_behaviour_keeps_its_axes_together():
    columns = {"force": HAND[:400, 0], "hand_x": HAND[:400, 0], "hand_y": HAND[:400, 1]}
    recording = refh.read({"spikes": COUNTS, **columns}, bin_s=0.02)
    assert has_note(recording, "`behavior` hand_x,hand_y")


@pytest.mark.parametrize("given", [["--time-unit", "s"], ["--time-unit=s"]])
def test_a_suggested_command_has_each_option_once(given, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["refh-describe", "a.mat", *given, "--all"])
    assert this_command(["--time-unit", "ms"]).endswith(" a.mat --all --time-unit ms")

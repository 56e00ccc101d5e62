"""Trial-structured data: times that restart, cells of trials, rasters, and a label for each."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refh
from refh import RecordingError
from tests.samples import (
    add_series,
    as_events,
    binned,
    cell,
    has_note,
    poisson_counts,
    read_as_advised,
    smooth,
    spike_trains,
    struct_array,
    write_hdf5,
    write_mat,
    write_nwb,
)

UNITS = 4
TRIALS = [spike_trains(UNITS, 2.0, seed) for seed in range(10)]
for number in (4, 9):  # Only the last spike shows how long trials are.
    TRIALS[number][3][-1] = 1.999
EXPECTED = np.vstack([binned(trains, 100) for trains in TRIALS])
SEGMENTS = [(start, start + 100) for start in range(0, 1000, 100)]
TARGETS = np.arange(10) % 3


def assert_trials(recording, expected=EXPECTED):
    np.testing.assert_array_equal(recording.counts, expected)
    assert recording.segments() == SEGMENTS


def units_by_trials(trials=TRIALS):
    grid = np.empty((UNITS, len(trials)), dtype=object)
    for column, trains in enumerate(trials):
        grid[:, column] = cell(trains)
    return grid


def events(trials=TRIALS):
    tables = []
    for number, trains in enumerate(trials):
        units, times = as_events(trains)
        tables.append(pd.DataFrame({"label": number + 1, "unit": units, "time": times}))
    return pd.concat(tables, ignore_index=True)


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_cell_of_units_by_trials(tmp_path, version, transposed):
    grid = units_by_trials().T if transposed else units_by_trials()
    bare = write_mat(tmp_path / "bare.mat", {"spikeTimes": grid}, version)
    assert_trials(read_as_advised(bare, "as those of trials do"))
    assert refh.read(bare, trials="none").counts.shape == (100, 40)

    variables = {"spikeTimes": grid, "direction": TARGETS}
    recording = refh.read(write_mat(tmp_path / "a.mat", variables, version), categories="direction")
    assert_trials(recording)
    np.testing.assert_array_equal(recording.behavior[:, 0], np.repeat(TARGETS, 100))


def test_a_cell_of_channels_by_units_on_one_clock_stays_units(tmp_path):
    trains = spike_trains(6, 30.0, start=100.0)
    recording = refh.read(write_mat(tmp_path / "a.mat", {"spikes": cell(trains).reshape(3, 2)}))
    assert recording.counts.sum(axis=0).tolist() == [len(trains[k]) for k in (0, 2, 4, 1, 3, 5)]
    assert recording.trial is None


def test_a_short_cell_beside_continuous_behaviour_stays_units():
    grid = cell(spike_trains(6, 5.0)).reshape(3, 2)
    recording = refh.read({"spikes": grid, "t": np.arange(500) / 100, "cursor_pos": smooth(500)})
    assert recording.counts.shape == (250, 6)


def test_a_struct_for_each_trial_of_one_unit(tmp_path):
    trials = struct_array(
        trialId=np.arange(10),
        startTime=np.arange(10) * 3.0,
        spikeTimes=[trains[3] for trains in TRIALS],
        target=TARGETS,
    )
    recording = refh.read(write_mat(tmp_path / "a.mat", {"data": trials}))
    assert_trials(recording, EXPECTED[:, 3:])
    np.testing.assert_array_equal(recording.behavior[:, 0], np.repeat(TARGETS, 100))


def test_a_struct_for_each_trial_on_one_clock_is_one_unit(tmp_path):
    parts = [trains[3] + 2 * number for number, trains in enumerate(TRIALS)]
    recording = refh.read(write_mat(tmp_path / "a.mat", {"trials": struct_array(spikes=parts)}))
    np.testing.assert_array_equal(recording.counts, EXPECTED[: len(recording), 3:])
    assert recording.counts.sum() == EXPECTED[:, 3].sum()


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_cell_of_units_in_each_trial(tmp_path, version):
    trials = struct_array(
        spikeTimes=[cell(trains) for trains in TRIALS],
        targetXY=[np.array([target, -target], float) for target in TARGETS],
    )
    path = write_mat(tmp_path / "a.mat", {"trial": trials}, version)
    recording = refh.read(path, behavior="targetXY")
    assert_trials(recording)
    np.testing.assert_array_equal(recording.behavior[::100], np.c_[TARGETS, -TARGETS])


def test_a_cell_of_trials_in_each_unit(tmp_path):
    units = struct_array(trials=[cell(list(row)) for row in units_by_trials()])
    assert_trials(refh.read(write_mat(tmp_path / "a.mat", {"unit": units})))


def test_nested_lists_of_trials():
    assert_trials(read_as_advised(TRIALS, '`trials="rows"`'))


@pytest.mark.parametrize("name", ["trial", "block", "Session", "segment_index", "run"])
@pytest.mark.parametrize("order", ["label", "unit", "time"])
def test_events_with_a_label(tmp_path, name, order):
    table = events().sort_values(order, kind="stable").rename(columns={"label": name})
    table.to_csv(tmp_path / "a.csv", index=False)
    assert_trials(refh.read(tmp_path / "a.csv"))


def test_events_with_any_label_that_the_user_names():
    table = events().sort_values("time").rename(columns={"label": "piece"})
    assert_trials(refh.read(table, trials="piece", behavior="none"))


def test_events_whose_order_alone_shows_the_trials():
    assert_trials(refh.read(events().drop(columns="label")))


def test_trials_on_their_blocks_clock_stay_within_it():
    table = events()
    number = table.pop("label") - 1
    table = table.assign(block=number // 5, trial=number % 5, time=table.time + number % 5 * 2)
    recording = refh.read(table)
    np.testing.assert_array_equal(recording.counts, EXPECTED)
    assert recording.segments() == [(0, 500), (500, 1000)]


def test_a_label_on_one_clock_restarts_the_filter_only_when_asked():
    table = events().rename(columns={"label": "trial"})
    table["time"] += (table.trial - 1) * 2
    assert refh.read(table).trial is None
    starts = [start for start, _ in refh.read(table, trials="trial").segments()]
    assert set(range(0, 1000, 100)) <= {round(start, -2) for start in starts}


def test_labels_that_come_back_on_one_clock_are_not_restarts():
    table = events()
    number = table.pop("label") - 1
    table = table.assign(block=number % 2, trial=number % 5, time=table.time + number * 2)
    recording = refh.read(table)
    np.testing.assert_array_equal(recording.counts, EXPECTED)
    assert recording.trial is None


def test_units_whose_times_restart(tmp_path):
    trains = [np.concatenate(row) for row in units_by_trials()]
    assert_trials(refh.read(write_nwb(tmp_path / "a.nwb", trains)))

    # Once a unit is silent in a trial, nothing says which trial it skipped.
    trains[0] = np.concatenate(units_by_trials()[0, 1:])
    summed = read_as_advised(trains, "nothing says which trial")
    assert summed.counts.shape == (100, UNITS)


def test_a_few_runs_may_be_trials_or_the_units_of_an_electrode():
    trains = [np.concatenate(row[:2]) for row in units_by_trials()]
    assert len(read_as_advised(trains, "run 2 times over the same span").segments()) == 2
    assert refh.read(trains, trials="none").counts.sum() == EXPECTED[:200].sum()


def test_events_on_one_clock_that_are_sorted_by_something_else():
    table = events()
    number = table.pop("label") - 1
    table = table.assign(time=table.time + number * 2, kind=number % 3)
    recording = refh.read(table.sort_values(["kind", "unit", "time"]), behavior="none")
    np.testing.assert_array_equal(recording.counts, EXPECTED)


def test_trials_that_are_numbered_within_each_stimulus():
    table = events()
    number = table.pop("label") - 1
    table = table.assign(trial=number % 5, stimulus=number // 5)
    assert_trials(refh.read(table, behavior="none"))
    with pytest.raises(RecordingError, match="nothing says which trial"):
        refh.read(table.rename(columns={"stimulus": "odour"}), behavior="none")


def test_a_cell_that_gives_each_spike_its_trial(tmp_path):
    grid = units_by_trials()
    spike = {
        "time": cell([np.concatenate(row) for row in grid]),
        "trial": cell([np.repeat(np.arange(1.0, 11), [len(t) for t in row]) for row in grid]),
        "trialtime": np.tile([0.0, 2.0], (10, 1)),
    }
    assert_trials(refh.read(write_mat(tmp_path / "a.mat", {"spike": spike})))


def test_a_clock_in_each_trials_struct(tmp_path):
    hand = smooth(2000).reshape(10, 200, 2)
    trials = struct_array(
        spikes=[cell([train - 0.5 for train in trains]) for trains in TRIALS],
        t=[np.arange(200) / 100 - 0.5] * 10,
        vel=list(hand),
    )
    recording = refh.read(write_mat(tmp_path / "a.mat", {"trials": trials}), behavior="vel")
    assert_trials(recording)
    np.testing.assert_allclose(recording.behavior, hand.reshape(-1, 2, 2).mean(1), atol=1e-6)


def test_a_group_for_each_trial(tmp_path):
    counts = [poisson_counts(50 + number, seed=number) for number in range(11)]
    groups = {f"trial_{number}/spikes": rows for number, rows in enumerate(counts)}
    path = write_hdf5(tmp_path / "a.h5", groups)
    for key in (None, "*.spikes"):
        recording = refh.read(path, counts=key, bin_s=0.02)
        np.testing.assert_array_equal(recording.counts, np.vstack(counts))
        assert len(recording.segments()) == 11
    assert len(refh.read(path, counts="trial_3.spikes", bin_s=0.02)) == 53


def test_a_data_frame_with_a_row_for_each_trial():
    counts = [poisson_counts(rows) for rows in (40, 50)]
    recording = refh.read(pd.DataFrame({"M1_spikes": counts, "bin_size": 0.01}))
    np.testing.assert_array_equal(recording.counts, np.vstack(counts))
    assert recording.bin_s == 0.01


def test_labels_show_that_trials_are_not_the_first_axis():
    counts = poisson_counts(300).reshape(10, 30, 6)
    source = {"spikes": counts.T, "time": np.arange(30) / 20, "direction": TARGETS}
    recording = read_as_advised(source, "do not fit the first axis")
    np.testing.assert_array_equal(recording.counts, counts.reshape(-1, 6))


def test_shuffled_times_and_strays_are_not_trials():
    trains = spike_trains()
    expected = refh.read(trains).counts
    shuffled = [np.random.default_rng(0).permutation(train) for train in trains]
    rotated = [np.roll(train, 40) for train in trains]
    with_stray = [np.append(trains[0][1:], trains[0][0]), *trains[1:]]
    for source in (shuffled, rotated, with_stray):
        np.testing.assert_array_equal(refh.read(source).counts, expected)


def test_times_around_an_event_and_in_milliseconds():
    grid = units_by_trials([[(train - 0.5) * 1000 for train in trains] for trains in TRIALS])
    assert_trials(read_as_advised({"spikes": grid}, "milliseconds", trials="columns"))


@settings(max_examples=20)
@given(st.lists(st.integers(20, 200), min_size=2, max_size=6))
def test_trials_of_any_lengths_are_not_padded_or_cut(lengths):
    trials = [spike_trains(30, frames * 0.02, seed) for seed, frames in enumerate(lengths)]
    recording = refh.read(events(trials).rename(columns={"label": "trial"}))
    assert len(recording.segments()) == len(lengths)
    for trains, frames, (start, stop) in zip(trials, lengths, recording.segments(), strict=True):
        assert abs(stop - start - frames) <= 1
        counts = recording.counts[start:stop]
        np.testing.assert_array_equal(counts, binned(trains, stop - start))
    assert recording.counts.sum() == sum(len(train) for trains in trials for train in trains)


def test_behaviour_in_each_trial_beside_times_that_restart(tmp_path):
    hand = smooth(2000).reshape(10, 200, 2)
    expected = hand.reshape(1000, 2, 2).mean(axis=1)
    own_clock = np.arange(200) / 100
    spikes = {"spikes": units_by_trials()}
    for variables, options in [
        ({"hand": hand}, {"behavior_rate": 100}),
        ({"hand": hand, "t": own_clock}, {}),
        ({"hand": hand.reshape(-1, 2), "t": np.tile(own_clock, 10)}, {}),
    ]:
        recording = refh.read(spikes | variables, trials="columns", behavior="hand", **options)
        np.testing.assert_allclose(recording.behavior, expected, atol=1e-6)

    on_one_clock = spikes | {"hand": hand.reshape(-1, 2), "t": np.arange(2000) / 100}
    with pytest.raises(RecordingError, match="add each trial's start time"):
        refh.read(on_one_clock, trials="columns")


def test_behaviour_that_restarts_beside_spikes_that_do_not():
    source = {"spikes": spike_trains(), "hand": smooth(1000), "t": np.tile(np.arange(500) / 50, 2)}
    with pytest.raises(RecordingError, match="hand are in 2 trials"):
        refh.read(source)


def test_trials_from_a_label_that_has_its_own_clock(tmp_path):
    def add(file):
        add_series(file, "TrialNum", np.arange(1000.0) // 250, rate=50.0)

    recording = refh.read(write_nwb(tmp_path / "a.nwb", spike_trains(), add), trials="TrialNum")
    assert [start for start, _ in recording.segments()] == [0, 250, 500, 750]


def test_trials_that_miss_the_recording():
    with pytest.raises(RecordingError, match="start from 500 s to 700 s"):
        refh.read({"spikes": spike_trains(), "go": [500.0, 600.0, 700.0]}, trials="go")


RASTERS = [
    (np.random.default_rng(length).random((6, length)) < 0.02).astype(float)
    for length in (605, 711, 640)
]
SUMMED = np.vstack(
    [raster.T[: raster.shape[1] // 20 * 20].reshape(-1, 20, 6).sum(axis=1) for raster in RASTERS]
)


@pytest.fixture
def rasters(tmp_path):
    hand = [smooth(raster.shape[1], 3).T for raster in RASTERS]
    trials = struct_array(spikes=RASTERS, handPos=hand, target=["left", "up", "left"])
    return write_mat(tmp_path / "a.mat", {"trial": trials})


def test_rasters_at_a_millisecond(rasters):
    for recording in (read_as_advised(rasters, "`sample_rate"), refh.read(rasters, bin_s=0.02)):
        np.testing.assert_array_equal(recording.counts, SUMMED)
        assert recording.behavior_names == ("handPos_0", "handPos_1", "handPos_2")
    dropped = int(sum(raster.sum() for raster in RASTERS) - SUMMED.sum())
    assert has_note(recording, f"16 rows with {dropped} spikes")
    assert len(refh.read(rasters, bin_s=0.02, values="counts")) == 605 + 711 + 640


def test_a_label_for_each_trial_is_held(rasters):
    recording = refh.read(rasters, bin_s=0.02, behavior="target")
    np.testing.assert_array_equal(recording.behavior[:, 0], np.repeat([0, 1, 0], [30, 35, 32]))
    assert recording.category_names == {"target": ("left", "up")}


def test_one_long_raster_keeps_its_declared_width_with_a_doubt():
    recording = refh.read(RASTERS[0].T, bin_s=0.02)
    assert len(recording) == 605
    assert has_note(recording, "add `sample_rate=1000`")
    assert len(refh.read({"raster": RASTERS[0].T, "fs": 1000}, bin_s=0.02)) == 30


def test_a_raster_whose_rows_or_columns_are_trials():
    raster = RASTERS[0][:, :600]
    expected = raster.reshape(-1, 20).sum(axis=1)[:, None]
    for source, axis in ((raster, "rows"), (raster.T, "columns")):
        recording = refh.read({"raster": source}, trials=axis, sample_rate=1000, bin_s=0.02)
        np.testing.assert_array_equal(recording.counts, expected)
        assert len(recording.segments()) == 6


def test_three_axes_with_trials_last():
    counts = poisson_counts(300).reshape(10, 30, 6)
    hand = smooth(300).reshape(10, 30, 2)
    source = {"spikes": counts.transpose(2, 1, 0), "hand": hand.transpose(2, 1, 0)}
    recording = refh.read(source, trials="columns", time_axis="columns", bin_s=0.05)
    np.testing.assert_array_equal(recording.counts, counts.reshape(-1, 6))
    np.testing.assert_allclose(recording.behavior, hand.reshape(-1, 2), atol=1e-6)


def test_each_trial_states_its_bin_width(tmp_path):
    counts = [poisson_counts(rows, seed=rows) for rows in (52, 61, 70)]
    trials = struct_array(M1_spikes=counts, bin_size=[0.01] * 3, target_direction=[0.0, 1.5, 3.0])
    path = write_mat(tmp_path / "a.mat", {"trial_data": trials})
    recording = refh.read(path, behavior="target_direction")
    assert recording.bin_s == 0.01
    np.testing.assert_array_equal(recording.behavior[:, 0], np.repeat([0, 1.5, 3], [52, 61, 70]))
    assert len(refh.read(path, bin_s=0.05)) == 10 + 12 + 14

"""Each format, in the layouts that labs use."""

import h5py
import numpy as np
import pytest
from scipy import sparse

import refh
from refh import RecordingError
from tests.samples import (
    as_events,
    assert_trains,
    binned,
    cell,
    poisson_counts,
    smooth,
    spike_trains,
    write_hdf5,
    write_kilosort,
    write_mat,
    write_nwb,
)

TRAINS = spike_trains()
COUNTS = poisson_counts()
HAND = smooth()
UNITS, TIMES = as_events(TRAINS)
versions = pytest.mark.parametrize("version", ["5", "7.3"])


@versions
def test_matlab_cells_that_are_empty_have_no_spikes(tmp_path, version):
    trains = [TRAINS[0], np.zeros(0), np.array([3.3]), *TRAINS[1:]]
    variables = {"s": {"spikes": {"times": cell(trains)}, "unit_ids": np.arange(7.0) * 2}}
    recording = refh.read(write_mat(tmp_path / "a.mat", variables, version))
    assert_trains(recording, trains)
    assert recording.channel_ids == ("0", "2", "4", "6", "8", "10", "12")


@versions
def test_matlab_cells_of_channels_by_units_go_in_matlabs_order(tmp_path, version):
    grid = cell([*TRAINS, np.zeros(0)]).reshape((3, 2), order="F")
    recording = refh.read(write_mat(tmp_path / "a.mat", {"spikes": grid}, version))
    assert_trains(recording, [*TRAINS, []])


@versions
def test_matlab_matrices_with_labels(tmp_path, version):
    data = {"spikes": COUNTS.T * 1.0, "force": HAND, "force_names": cell(["Fx", "Fé"]), "dt": 0.05}
    recording = refh.read(write_mat(tmp_path / "a.mat", {"data": data}, version))
    np.testing.assert_array_equal(recording.counts, COUNTS)
    assert recording.behavior_names == ("Fx", "Fé")
    assert recording.bin_s == 0.05


@versions
def test_a_matlab_struct_for_each_unit(tmp_path, version):
    units = np.zeros(5, dtype=[("times", object), ("id", object)])
    units["times"] = cell(TRAINS)
    units["id"] = [3.0, 4.0, 8.0, 9.0, 11.0]
    recording = refh.read(write_mat(tmp_path / "a.mat", {"units": units}, version))
    assert_trains(recording, TRAINS)
    assert recording.channel_ids == ("3", "4", "8", "9", "11")


@versions
def test_a_matlab_struct_for_each_trial(tmp_path, version):
    trials = np.zeros(3, dtype=[("spikes", object), ("handPos", object)])
    for name, values in (("spikes", COUNTS), ("handPos", HAND)):
        trials[name] = cell(np.split(values.T, [90, 210], axis=1))
    recording = refh.read(write_mat(tmp_path / "a.mat", {"trial": trials}, version), bin_s=0.02)
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert recording.segments() == [(0, 90), (90, 210), (210, 300)]


def test_matlab_sparse(tmp_path):
    matrix = sparse.csc_array(COUNTS * 1.0)
    old = write_mat(tmp_path / "a.mat", {"S": matrix})
    new = tmp_path / "b.mat"
    with h5py.File(write_mat(new, {"note": "x"}, "7.3"), "a") as file:
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=b"double", MATLAB_sparse=300)
        group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)
    for path in (old, new):
        np.testing.assert_array_equal(refh.read(path, bin_s=0.02).counts, COUNTS)


@pytest.mark.parametrize(
    "variables",
    [
        {f"units/u{n}": train for n, train in enumerate(TRAINS)},
        {f"units/u{n}/times": train for n, train in enumerate(TRAINS)}
        | {f"units/u{n}/snr": 3 for n in range(len(TRAINS))},
        {"spikes/times": TIMES, "spikes/clusters": UNITS, "spikes/amps": np.cos(TIMES)},
        {"events": np.rec.fromarrays([UNITS, TIMES], names="unit,time")},
        {"spikes": np.stack([TIMES, UNITS])},
        {"st": np.concatenate(TRAINS), "st_index": np.cumsum([len(t) for t in TRAINS])},
    ],
    ids=["a set each", "a group each", "pair", "compound", "two rows", "indexed"],
)
def test_spike_times_in_hdf5(tmp_path, variables):
    assert_trains(refh.read(write_hdf5(tmp_path / "a.h5", variables)), TRAINS)


def test_a_ragged_hdf5_data_set(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("trains", data=cell(TRAINS), dtype=h5py.vlen_dtype(float))
    assert_trains(refh.read(tmp_path / "a.h5"), TRAINS)


def test_keys_for_what_is_not_evident(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"g/a": TIMES, "g/b": UNITS, "c": np.ones(3)})
    with pytest.raises(RecordingError, match="`counts"):
        refh.read(path)
    for key in ("g.a", "/g/a", "a"):
        assert_trains(refh.read(path, counts=key, unit_ids="g.b"), TRAINS)


def test_an_attribute_gives_the_bin_width(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"ephys/x1": COUNTS})
    with h5py.File(path, "a") as file:
        file["ephys"].attrs["bin_size_ms"] = 25
    assert refh.read(path, counts="x1").bin_s == 0.025


def test_npy(tmp_path):
    np.save(tmp_path / "counts.npy", COUNTS)
    np.save(tmp_path / "hand.npy", np.column_stack([np.arange(300) * 0.02, HAND]).repeat(2, 0))
    np.save(tmp_path / "events.npy", np.column_stack([UNITS, TIMES]))
    assert_trains(refh.read(tmp_path / "events.npy"), TRAINS)
    with pytest.raises(RecordingError, match="`bin_s`"):
        refh.read(tmp_path / "counts.npy")
    both = refh.read(tmp_path / "counts.npy", behavior_file=tmp_path / "hand.npy", bin_s=0.02)
    np.testing.assert_array_equal(both.counts, COUNTS)
    np.testing.assert_allclose(both.behavior, HAND, atol=1e-6)


def test_kilosort(tmp_path):
    params = (
        f"dat_path = 'C:\\Users\\x'\nopen({str(tmp_path / 'ran')!r}, 'w')\nsample_rate = 100000."
    )
    labels = {"cluster_KSLabel.tsv": "cluster_id\tKSLabel\r\n0\tgood\r\n3\tmua\r\n6\tgood\r\n"}
    folder = write_kilosort(tmp_path / "run" / "sorter_output", TRAINS, params, labels)
    for path in (folder, folder / "params.py", folder / "spike_times.npy", folder.parent):
        assert_trains(refh.read(path), TRAINS)
    assert not (tmp_path / "ran").exists()
    good = refh.read(folder, units="good")
    assert good.channel_ids == ("0", "6")
    assert_trains(good, TRAINS[:3:2])
    (folder / "cluster_group.tsv").write_text("cluster_id\tgroup\n0\tnoise\n9\tgood\n12\tmua\n")
    assert refh.read(folder, units="good,mua").channel_ids == ("9", "12")
    with pytest.raises(RecordingError, match=r"'best'.*good, mua, noise, unsorted"):
        refh.read(folder, units="best")


@pytest.mark.parametrize(
    "params", [None, "sample_rate = __import__('os').getpid()", "sample_rate=0"]
)
def test_a_sample_rate_is_never_assumed(tmp_path, params):
    folder = write_kilosort(tmp_path, TRAINS, params)
    (folder / "spike_clusters.npy").rename(folder / "spike_templates.npy")
    with pytest.raises(RecordingError, match="`sample_rate"):
        refh.read(folder)
    assert_trains(refh.read(folder, sample_rate=1e5), TRAINS)


def test_nwb_intervals_are_honoured(tmp_path):
    spans = [[[0.0, 5.01], [5.01, 8.0], [10.01, 20.0]]] + [[[0.0, 20.0]]] * 4

    def add(file):
        file.add_invalid_time_interval(15.0, 15.51)

    quality = ["good", "mua", "good", "good", "good"]
    path = write_nwb(tmp_path / "a.nwb", TRAINS, add, obs_intervals=spans, quality=quality)
    recording = refh.read(path)
    observed = np.ones((1000, 5), dtype=bool)
    observed[400:501, 0] = False  # The first unit was not observed from 8 s to 10.01 s.
    observed[750:776] = False  # This is the invalid interval.
    np.testing.assert_array_equal(recording.observed, observed)
    np.testing.assert_array_equal(recording.counts, binned(TRAINS, 1000) * observed)
    assert f"{binned(TRAINS, 1000)[~observed].sum()} spikes" in " ".join(recording.notes)
    good = refh.read(path, units="good")
    assert good.channel_ids == ("10", "12", "13", "14")
    np.testing.assert_array_equal(good.observed, observed[:, [0, 2, 3, 4]])


def test_nwb_behaviour_and_trials(tmp_path):
    from pynwb import TimeSeries, behavior, ecephys

    def add(file):
        module = file.create_processing_module("behavior", "")
        ramp = np.arange(1000, dtype="i2")
        timing = {"starting_time": 2.0, "rate": 100.0, "conversion": 0.5, "offset": -3.0}
        module.add(TimeSeries(name="grip", data=ramp, unit="N", **timing))
        speed = TimeSeries(name="speed", data=ramp, unit="m/s", timestamps=ramp / 50)
        module.add(speed)
        head = {"data": ramp % 360, "unit": "degrees", "timestamps": speed}
        module.add(behavior.CompassDirection(behavior.SpatialSeries(name="head", **head)))
        file.add_trial_column("side", "")
        for start, side in ((1.0, "right"), (6.0, "left")):
            file.add_trial(start, start + 2, side=side)
        group = file.create_electrode_group("g", "g", "M1", file.create_device("d"))
        for _ in range(6):
            file.add_electrode(group=group, location="M1")
        wires = file.create_electrode_table_region(list(range(6)), "all")
        file.add_acquisition(
            ecephys.ElectricalSeries(name="raw", data=COUNTS, electrodes=wires, rate=3e4)
        )

    path = write_nwb(tmp_path / "a.nwb", TRAINS, add)
    plain = refh.read(path)
    assert plain.behavior_names == ()
    assert plain.trial is None
    assert "raw" not in " ".join(plain.notes)
    recording = refh.read(path, behavior="grip,speed,head,trials.side", trials="trials")
    assert_trains(recording, TRAINS)
    grip, speed, head, side = recording.behavior.T
    np.testing.assert_allclose(grip[100:600], (np.arange(500) * 2 + 0.5) * 0.5 - 3)
    assert np.isnan(grip[:100]).all()
    np.testing.assert_array_equal([speed, head], [np.arange(1000), np.arange(1000) % 360])
    assert recording.behavior_types == ("value", "value", "degrees", "category")
    assert recording.category_names == {"side": ("left", "right")}
    assert (side[50:150] == 1).all()
    assert (side[300:400] == 0).all()
    assert np.isfinite(side).sum() == 200
    assert recording.segments() == [(0, 50), (50, 300), (300, 1000)]
    recording.save(tmp_path / "native.npz")
    again = refh.read(tmp_path / "native.npz")
    assert again.behavior_types == recording.behavior_types
    assert again.category_names == recording.category_names


@pytest.mark.parametrize("timing", [{"rate": 50.0}, {"timestamps": np.arange(300) / 50}])
def test_an_nwb_binned_series(tmp_path, timing):
    from pynwb import TimeSeries

    def add(file):
        file.add_acquisition(TimeSeries(name="binned_spikes", data=COUNTS, unit="n", **timing))
        file.add_acquisition(TimeSeries(name="cursor", data=HAND, unit="m", **timing))

    recording = refh.read(write_nwb(tmp_path / "a.nwb", add=add))
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert recording.bin_s == 0.02
    with pytest.raises(RecordingError, match=r"'acquisition\.binned_spikes'.*'units'"):
        refh.read(write_nwb(tmp_path / "b.nwb", TRAINS, add))


def test_pynapple():
    import pynapple as nap

    support = nap.IntervalSet([0, 12], [10, 20])
    group = nap.TsGroup({2 * n: nap.Ts(t) for n, t in enumerate(TRAINS)}, time_support=support)
    hand = nap.TsdFrame(np.arange(300) * 0.02, HAND, columns=["x", "y"])
    recording = refh.read(group, behavior=hand)
    assert_trains(recording, [train.t for train in group.values()])
    assert recording.channel_ids[-1] == "8"
    assert recording.behavior_names == ("x", "y")
    assert np.flatnonzero(~recording.observed[:, 0]).tolist() == list(range(500, 600))
    np.testing.assert_allclose(recording.behavior[:300], HAND, atol=1e-6)
    frames = refh.read(nap.TsdFrame(np.arange(300) * 0.02, COUNTS))
    assert frames.fingerprint() == refh.Recording(COUNTS, 1).fingerprint()
    assert frames.bin_s == 0.02


def test_other_python_objects():
    assert_trains(refh.read(TRAINS), TRAINS)
    assert refh.read({"a": TRAINS[0], "b": TRAINS[1]}).channel_ids == ("a", "b")
    for source in (COUNTS.tolist(), sparse.csr_array(COUNTS), refh.Recording(COUNTS, 0.02)):
        np.testing.assert_array_equal(refh.read(source, bin_s=0.02).counts, COUNTS)
    masked = refh.read(np.ma.masked_equal(COUNTS, 2), bin_s=0.02)
    np.testing.assert_array_equal(masked.observed, COUNTS != 2)
    with pytest.raises(RecordingError, match="expected a path"):
        refh.read(object())

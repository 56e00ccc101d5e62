"""The folders and files of spike sorters: SpikeInterface, ALF, NeuroScope and Phy."""

import json

import numpy as np
import pandas as pd
import pytest

import refh
from refh import RecordingError
from tests.samples import as_events, assert_trains, binned, spike_trains, write_kilosort

TRAINS = spike_trains()
LATER = spike_trains(seed=1)
UNITS, TIMES = as_events(TRAINS)
RATE_HZ = 1e5


def samples(times):
    return np.rint(times * RATE_HZ).astype(np.int64)


def spike_vector(*segments):
    """Return SpikeInterface's array of spikes, given the trains of each segment."""
    vectors = []
    for number, trains in enumerate(segments):
        units, times = as_events(trains)
        columns = [samples(times), units, np.full(len(units), number)]
        vectors.append(np.rec.fromarrays(columns, names="sample_index,unit_index,segment_index"))
    return np.concatenate(vectors)


def write_numpy_folder(folder, ids, *segments):
    (folder / "properties").mkdir(parents=True)
    np.save(folder / "spikes.npy", spike_vector(*segments))
    info = {"sampling_frequency": RATE_HZ, "unit_ids": ids, "num_segments": len(segments)}
    (folder / "numpysorting_info.json").write_text(json.dumps(info))
    return folder


def write_sorting_npz(path, ids, *segments):
    arrays = {"unit_ids": ids, "num_segment": [len(segments)], "sampling_frequency": [RATE_HZ]}
    for number, trains in enumerate(segments):
        units, times = as_events(trains)
        arrays[f"spike_indexes_seg{number}"] = samples(times)
        arrays[f"spike_labels_seg{number}"] = np.array(ids)[units]
    np.savez(path, **arrays)
    return path


def test_a_spikeinterface_folder_states_its_ids_rate_and_labels(tmp_path):
    folder = write_numpy_folder(tmp_path / "analyzer/sorting", [21, 3, 5, 8, 13, 34], TRAINS)
    np.save(folder / "properties/quality.npy", ["good", "mua", "good", "", "noise", "mua"])
    for path in (folder, folder.parent, folder / "spikes.npy"):
        recording = refh.read(path)
        assert_trains(recording, [*TRAINS, []])
        assert recording.channel_ids == ("21", "3", "5", "8", "13", "34")
    assert refh.read(folder, units="good").channel_ids == ("21", "5")


@pytest.mark.parametrize("ids", [[9, 2, 4, 6, 8], ["b", "a", "c", "d", "e"]])
def test_a_spikeinterface_npz_needs_no_options(tmp_path, ids):
    path = write_sorting_npz(tmp_path / "sorting_cached.npz", ids, TRAINS)
    for source in (path, tmp_path):
        recording = refh.read(source)
        assert_trains(recording, TRAINS)
        assert recording.channel_ids == tuple(map(str, ids))
        assert recording.behavior_names == ()


def test_spikeinterfaces_segments_are_trials(tmp_path):
    ids = list(range(5))
    np.save(tmp_path / "vector.npy", spike_vector(TRAINS, LATER))
    with pytest.raises(RecordingError, match="`sample_rate"):
        refh.read(tmp_path / "vector.npy")
    for recording in (
        refh.read(tmp_path / "vector.npy", sample_rate=RATE_HZ),
        refh.read(write_numpy_folder(tmp_path / "folder", ids, TRAINS, LATER)),
        refh.read(write_sorting_npz(tmp_path / "a.npz", ids, TRAINS, LATER)),
    ):
        assert recording.segments() == [(0, 1000), (1000, 2000)]
        np.testing.assert_array_equal(recording.counts[:1000], binned(TRAINS, 1000))
        np.testing.assert_array_equal(recording.counts[1000:], binned(LATER, 1000))


def write_alf(folder, arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


WHEEL_TIMES = np.arange(1000) * 0.02
WHEEL = np.sin(WHEEL_TIMES)
SPIKES = {"spikes.times": TIMES, "spikes.clusters": UNITS, "spikes.amps": np.cos(TIMES)}


@pytest.mark.parametrize("timestamps", [WHEEL_TIMES, [[0, 0], [999, 19.98]]], ids=["all", "ends"])
def test_an_alf_folder(tmp_path, timestamps):
    wheel = {"_ibl_wheel.position": WHEEL, "_ibl_wheel.timestamps": timestamps}
    clusters = {"clusters._phy_annotation": [2.0, 1, 2, 3, 1], "clusters.depths": np.arange(5.0)}
    folder = write_alf(tmp_path / "session", SPIKES | wheel | clusters)
    for path in (folder, folder / "spikes.times.npy"):
        recording = refh.read(path)
        assert_trains(recording, TRAINS)
        np.testing.assert_allclose(recording.behavior[:, 0], WHEEL, atol=1e-6)
    assert refh.read(folder, units="good").channel_ids == ("0", "2")
    write_alf(folder, {"spikes.times.probe01": TIMES + 1})
    with pytest.raises(RecordingError, match="give each sorting a folder"):
        refh.read(folder)


def test_an_ibl_session_with_two_probes(tmp_path):
    pytest.importorskip("pyarrow")
    behavior = {
        "_ibl_wheel.position": WHEEL,
        "_ibl_wheel.timestamps": WHEEL_TIMES,
        "_ibl_trials.intervals": [[1.0, 3.0], [5.0, 6.0]],
        "_ibl_trials.choice": [1, -1],
    }
    session = write_alf(tmp_path / "alf", behavior)
    probe = write_alf(session / "probe00/pykilosort", SPIKES)
    metrics = pd.DataFrame({"cluster_id": range(5), "label": [1, 1 / 3, 0, 1, 2 / 3]})
    metrics.to_parquet(probe / "clusters.metrics.pqt")
    assert_trains(refh.read(tmp_path), TRAINS)

    write_alf(session / "probe01/pykilosort", {"spikes.times": TIMES, "spikes.clusters": 0 * UNITS})
    with pytest.raises(RecordingError, match=r"name one of .*probe00.*probe01"):
        refh.read(tmp_path)
    recording = refh.read(probe, units="good", behavior="_ibl_wheel.position,choice")
    assert recording.channel_ids == ("0", "3")
    np.testing.assert_allclose(recording.behavior[:, 0], WHEEL, atol=1e-6)
    np.testing.assert_array_equal(
        recording.behavior[[0, 100, 200, 275], 1], [np.nan, 1, np.nan, -1]
    )
    assert refh.read(TRAINS, behavior_file=session).behavior_names == ("position",)


@pytest.mark.parametrize("pattern", ["rat.{kind}.{group}", "rat.{group}.{kind}"])
def test_a_neuroscope_session(tmp_path, pattern):
    for group, trains in ((1, TRAINS[:3]), (2, []), (10, TRAINS[3:])):
        clusters, times = as_events(trains) if trains else (np.zeros(0), np.zeros(0))
        np.savetxt(tmp_path / pattern.format(kind="res", group=group), samples(times), "%d")
        numbers = [len(trains), *clusters * 2]
        np.savetxt(tmp_path / pattern.format(kind="clu", group=group), numbers, "%d")
    with pytest.raises(RecordingError, match="`sample_rate"):
        refh.read(tmp_path)
    assert_trains(refh.read(tmp_path, sample_rate=RATE_HZ), TRAINS)

    (tmp_path / "rat.xml").write_text(
        "<parameters><video><samplingRate>39</samplingRate></video>\n<acquisitionSystem>\n"
        "<samplingRate>100000</samplingRate></acquisitionSystem></parameters>"
    )
    for path in (tmp_path, tmp_path / "rat.xml", tmp_path / pattern.format(kind="clu", group=1)):
        recording = refh.read(path)
        assert_trains(recording, TRAINS)
        assert recording.channel_ids == ("1:0", "1:2", "1:4", "10:0", "10:2")
    assert refh.read(tmp_path, units="sorted").channel_ids == ("1:2", "1:4", "10:2")

    (tmp_path / pattern.format(kind="res", group=1)).unlink()
    with pytest.raises(RecordingError, match=r"has no rat\..*res.* beside it"):
        refh.read(tmp_path)


def test_times_that_wrapped_around_are_dropped_and_counted(tmp_path):
    folder = write_kilosort(tmp_path, TRAINS)
    np.save(folder / "spike_times.npy", np.append([-10, -9], samples(TIMES)).astype(np.uint64))
    np.save(folder / "spike_clusters.npy", np.append([0, 1], UNITS))
    recording = refh.read(folder)
    assert_trains(recording, TRAINS)
    assert any(note.startswith("2 spikes") and "dropped" in note for note in recording.notes)


@pytest.mark.parametrize(
    "labels",
    [
        {
            "cluster_group.tsv": "cluster_id\tgroup\n0\tnoise\n6\tunsorted\n",
            "cluster_KSLabel.tsv": "cluster_id\tKSLabel\n0\tgood\n3\tmua\n6\tgood\n9\tgood\n",
        },
        {"cluster_info.tsv": "id\tKSLabel\tgroup\n0\tgood\tnoise\n6\tgood\t\n9\tgood\t\n"},
    ],
)
def test_a_curator_who_only_rejects_leaves_kilosorts_labels(tmp_path, labels):
    folder = write_kilosort(tmp_path, TRAINS, labels=labels)
    assert refh.read(folder, units="good").channel_ids == ("6", "9")


def test_a_zarr_folder_is_named(tmp_path):
    (tmp_path / ".zgroup").write_text("{}")
    with pytest.raises(RecordingError, match="Zarr"):
        refh.read(tmp_path)

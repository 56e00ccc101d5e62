"""Files that are damaged, enormous by their own account, or that point elsewhere."""

import os
import pickle
import struct
import tracemalloc

import h5py
import numpy as np
import pytest
from scipy import sparse

import refh
from refh import RecordingError
from refh.io import limits
from tests.samples import (
    as_events,
    cell,
    poisson_counts,
    smooth,
    spike_trains,
    write_hdf5,
    write_kilosort,
    write_mat,
    write_nwb,
)

TRAINS, COUNTS = spike_trains(3, 2.0), poisson_counts(30)
ROUNDS = int(os.environ.get("REFH_FUZZ_ROUNDS", "150"))


def assert_refused_at_once(source, message, **options):
    tracemalloc.start()
    try:
        with pytest.raises(RecordingError, match=message):
            refh.read(source, **options)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("time", [1e7, 1e12, 1e300, np.inf])
def test_one_distant_spike(time):
    assert_refused_at_once([np.append(TRAINS[0], time), *TRAINS[1:]], "--stop-s")
    assert refh.read([np.append(TRAINS[0], time), *TRAINS[1:]], stop_s=2).counts.shape == (100, 3)


def test_other_small_files_that_imply_huge_arrays(tmp_path):
    assert_refused_at_once(TRAINS, "nearly all of them empty", bin_s=1e-6, stop_s=100)
    assert_refused_at_once({"spikes": COUNTS, "t": np.r_[np.arange(29) / 50, 1e7]}, "gaps")
    matrix = sparse.csc_array(([1.0], ([0], [0])), shape=(10**9, 4))
    assert_refused_at_once(write_mat(tmp_path / "a.mat", {"S": matrix}), "sparse", bin_s=0.02)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("spikes", (10**8, 50), "u1", chunks=(1000, 50))
    assert_refused_at_once(tmp_path / "a.h5", "nearly all of them empty", bin_s=0.02)
    np.save(tmp_path / "a.npy", COUNTS)
    raw = (tmp_path / "a.npy").read_bytes()
    (tmp_path / "a.npy").write_bytes(raw.replace(b"(30, 6), }       ", b"(300000000, 6), }"))
    assert_refused_at_once(tmp_path / "a.npy", "truncated")
    raw = write_mat(tmp_path / "b.mat", {"spikes": cell(TRAINS)}).read_bytes()
    huge = raw.replace(struct.pack("<4I", 5, 8, 1, 3), struct.pack("<4I", 5, 8, 30000, 30000))
    (tmp_path / "b.mat").write_bytes(huge)
    assert_refused_at_once(tmp_path / "b.mat", "does not hold what its header says")


def test_nesting(tmp_path):
    nested = {"spikes": COUNTS}
    for _ in range(limits.DEPTH + 1):
        nested = {"a": nested}
    with h5py.File(loop := write_mat(tmp_path / "c.mat", {"c": cell([1.0])}, "7.3"), "a") as file:
        file["c"][0, 0] = file["c"].ref
    deep = write_hdf5(tmp_path / "a.h5", {"a/" * 40 + "spikes": COUNTS})
    for path in (write_mat(tmp_path / "a.mat", nested), deep, loop):
        with pytest.raises(RecordingError, match="32 levels"):
            refh.read(path)
    with h5py.File(ring := write_hdf5(tmp_path / "b.h5", {"g/spikes": COUNTS}), "a") as file:
        file["g/again"] = file["g"]
    assert len(refh.read(ring, bin_s=0.02)) == 30


@pytest.mark.parametrize("link", ["external", "soft", "storage", "virtual"])
def test_links_to_other_files_are_not_followed(tmp_path, link):
    other = str(write_hdf5(tmp_path / "other.h5", {"spikes": COUNTS}))
    COUNTS.tofile(tmp_path / "raw.bin")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if link == "external":
            file["spikes"] = h5py.ExternalLink(other, "/spikes")
        elif link == "soft":
            file["far"], file["spikes"] = (
                h5py.ExternalLink(other, "/"),
                h5py.SoftLink("/far/spikes"),
            )
        elif link == "storage":
            file.create_dataset("spikes", COUNTS.shape, COUNTS.dtype, external=tmp_path / "raw.bin")
        else:
            layout = h5py.VirtualLayout(COUNTS.shape, COUNTS.dtype)
            layout[:] = h5py.VirtualSource(other, "spikes", COUNTS.shape)
            file.create_virtual_dataset("spikes", layout)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["spikes"], COUNTS)
    for options in ({}, {"counts": "spikes"}):
        with pytest.raises(RecordingError, match="link to another file"):
            refh.read(tmp_path / "a.h5", bin_s=0.02, **options)


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(tmp_path / "a.npy", cell([Marker()]))
    np.savez(tmp_path / "a.npz", trains=cell([Marker()]))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Marker()))
    np.save(write_kilosort(tmp_path / "sorted", TRAINS) / "spike_clusters.npy", cell([Marker()]))
    for name in ("a.npy", "a.npz", "a.pkl", "sorted"):
        with pytest.raises(RecordingError, match="pickle"):
            refh.read(tmp_path / name)
    np.savez(tmp_path / "b.npz", spikes=COUNTS, notes=cell([Marker()]))
    assert len(refh.read(tmp_path / "b.npz", bin_s=0.02)) == 30
    assert not (tmp_path / "ran").exists()


def write_sample(folder, name):
    """The path to read, and the file in it to damage."""
    path, (units, times) = folder / name, as_events(TRAINS)
    nested = {
        "s": {"times": cell(TRAINS), "name": "x", "S": sparse.eye(3) / 2},
        "t": np.arange(9) / 5,
    }
    if name == "events.csv":
        path.write_text("unit,time\n" + "".join(map("{},{}\n".format, units, times)))
    elif name == "matrix.csv":
        table = np.column_stack([np.arange(30) / 20, COUNTS, smooth(30)])
        np.savetxt(path, table, "%g", ";", header="t;a1;a2;a3;a4;a5;a6;x;y")
    elif name == "a.mat":
        write_mat(path, nested | {"hand": smooth(9)})
    elif name == "a.npy":
        np.save(path, np.column_stack([units, times])[:12])
    else:
        labels = {"cluster_group.tsv": "cluster_id\tgroup\n0\tgood\n3\tmua\n"}
        return write_kilosort(folder, TRAINS, labels=labels), path
    return path, path


def mangle(raw, rng):
    raw = bytearray(raw)
    pieces = [*b', ; \t " \r 1e99 - nan inf # \xff\xff\xff\x7f \x0e \x00'.split(b" "), b"\n", b" "]
    for _ in range(rng.integers(1, 4)):
        place, piece = rng.integers(len(raw) + 1), pieces[rng.integers(len(pieces))]
        match rng.integers(8):
            case 0:
                del raw[place:]
            case 1:
                del raw[place : place + rng.integers(1, 30)]
            case 2:
                raw[place:place] = piece
            case 3 | 4:
                raw[place : place + len(piece)] = piece
            case _:
                raw[place : place + 1] = bytes([rng.integers(256)])
    return raw


@pytest.mark.parametrize(
    "name", ["events.csv", "matrix.csv", "a.mat", "a.npy", "params.py", "cluster_group.tsv"]
)
def test_a_mangled_file_is_read_or_refused_in_one_line(tmp_path, name):
    path, target = write_sample(tmp_path, name)
    whole, rng, messages = target.read_bytes(), np.random.default_rng(0), []
    assert refh.read(path).counts.any()
    for _ in range(ROUNDS):
        target.write_bytes(mangle(whole, rng))
        try:
            refh.read(path, units="good" if name.endswith("tsv") else None)
        except RecordingError as error:
            messages.append(str(error))
    assert messages
    assert all(message.startswith(str(path)) and len(message) < 2000 for message in messages)


def test_a_truncated_file_is_refused(tmp_path):
    paths = [write_mat(tmp_path / f"{v}.mat", {"spikes": cell(TRAINS)}, v) for v in ("5", "7.3")]
    for path in (*paths, write_nwb(tmp_path / "a.nwb", TRAINS)):
        whole = path.read_bytes()
        for share in (0.3, 0.6, 0.99):
            path.write_bytes(whole[: int(len(whole) * share)])
            with pytest.raises(RecordingError, match="truncated"):
                refh.read(path)

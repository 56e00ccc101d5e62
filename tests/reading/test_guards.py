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

TRAINS = spike_trains(3, 2.0)
COUNTS = poisson_counts(30)
ROUNDS = int(os.environ.get("REFH_FUZZ_ROUNDS", "150"))


def assert_refused_at_once(source, message, **options):
    """Check that a source is refused with a message, before much memory is taken."""
    tracemalloc.start()
    try:
        with pytest.raises(RecordingError, match=message):
            refh.read(source, **options)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("time", [1e7, 1e12, 1e300, np.inf])
def test_one_distant_spike(time):
    trains = [np.append(TRAINS[0], time), *TRAINS[1:]]
    assert_refused_at_once(trains, "`stop_s`")
    assert refh.read(trains, stop_s=2).counts.shape == (100, 3)


def test_bins_so_narrow_that_nearly_all_are_empty():
    assert_refused_at_once(TRAINS, "nearly all of them empty", bin_s=1e-6, stop_s=100)


def test_a_clock_with_an_enormous_gap():
    times = np.append(np.arange(29) / 50, 1e7)
    assert_refused_at_once({"spikes": COUNTS, "t": times}, "gaps")


def test_an_enormous_sparse_matrix(tmp_path):
    matrix = sparse.csc_array(([1.0], ([0], [0])), shape=(10**9, 4))
    path = write_mat(tmp_path / "a.mat", {"S": matrix})
    assert_refused_at_once(path, "sparse", bin_s=0.02)


def test_an_enormous_data_set_that_was_never_written(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("spikes", shape=(10**8, 50), dtype="u1", chunks=(1000, 50))
    assert_refused_at_once(path, "nearly all of them empty", bin_s=0.02)


def test_an_npy_header_that_claims_too_many_rows(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, COUNTS)
    path.write_bytes(path.read_bytes().replace(b"(30, 6), }       ", b"(300000000, 6), }"))
    assert_refused_at_once(path, "truncated")


def test_a_matlab_header_that_claims_too_many_cells(tmp_path):
    def dimensions_element(rows, columns):
        int32_type_code = 5
        length_in_bytes = 8
        return struct.pack("<4I", int32_type_code, length_in_bytes, rows, columns)

    path = write_mat(tmp_path / "a.mat", {"spikes": cell(TRAINS)})
    raw = path.read_bytes().replace(dimensions_element(1, 3), dimensions_element(30000, 30000))
    path.write_bytes(raw)
    assert_refused_at_once(path, "does not hold what its header says")


def test_nesting_that_is_too_deep(tmp_path):
    nested = {"spikes": COUNTS}
    for _ in range(limits.DEPTH + 1):
        nested = {"a": nested}
    deep_structs = write_mat(tmp_path / "a.mat", nested)
    deep_groups = write_hdf5(tmp_path / "a.h5", {"a/" * 40 + "spikes": COUNTS})
    cell_in_itself = write_mat(tmp_path / "c.mat", {"c": cell([1.0])}, "7.3")
    with h5py.File(cell_in_itself, "a") as file:
        file["c"][0, 0] = file["c"].ref
    for path in (deep_structs, deep_groups, cell_in_itself):
        with pytest.raises(RecordingError, match="32 levels"):
            refh.read(path)


def test_a_group_that_holds_itself_is_entered_once(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"g/spikes": COUNTS})
    with h5py.File(path, "a") as file:
        file["g/again"] = file["g"]
    assert len(refh.read(path, bin_s=0.02)) == 30


@pytest.mark.parametrize("link", ["external", "soft", "storage", "virtual"])
def test_links_to_other_files_are_not_followed(tmp_path, link):
    other = str(write_hdf5(tmp_path / "other.h5", {"spikes": COUNTS}))
    COUNTS.tofile(tmp_path / "raw.bin")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if link == "external":
            file["spikes"] = h5py.ExternalLink(other, "/spikes")
        elif link == "soft":
            file["far"] = h5py.ExternalLink(other, "/")
            file["spikes"] = h5py.SoftLink("/far/spikes")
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
    """Write a sound source, and return the path to read and the file in it to damage."""
    path = folder / name
    units, times = as_events(TRAINS)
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


FRAGMENTS = [
    *(b",", b";", b"\t", b'"', b"\r", b"1e99", b"-", b"nan", b"inf", b"#"),
    *(b"\xff\xff\xff\x7f", b"\x0e", b"\x00", b"\n", b" "),
]
"""Bytes that mean something to a reader of text, or as a size or a type code."""


def mangle(raw, rng):
    """Return bytes with one to three faults: cut short, or some removed, inserted or replaced."""
    raw = bytearray(raw)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(len(raw) + 1)
        piece = FRAGMENTS[rng.integers(len(FRAGMENTS))]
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
    whole = target.read_bytes()
    rng = np.random.default_rng(0)
    messages = []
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

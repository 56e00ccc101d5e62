"""The native `.npz`: what is saved is read back, in this version of the format and in others."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refh
from refh import RecordingError
from refh.io import limits
from refh.io.variables import Matrix
from refh.recording import MIGRATIONS
from tests.builders import reaching

COUNTS = np.arange(12).reshape(4, 3)


def write(tmp_path, **arrays):
    """Write a minimal native file, with these arrays added or replaced."""
    np.savez(tmp_path / "data.npz", **{"counts": COUNTS, "bin_s": 0.02} | arrays)
    return tmp_path / "data.npz"


def test_round_trip(tmp_path):
    observed = np.random.default_rng(0).random((50, 12)) > 0.1
    recording = reaching(50, observed=observed, trial=np.arange(50) // 20, start_s=3.5)
    replace(recording, image_shape=(3, 4)).save(tmp_path / "any.name")
    again = refh.read(tmp_path / "any.name")
    for name in ("counts", "behavior", "observed", "trial", "channel_ids", "behavior_names"):
        np.testing.assert_array_equal(getattr(again, name), getattr(recording, name))
    assert again.bin_s == 0.05
    assert again.start_s == 3.5
    assert again.image_shape == (3, 4)
    assert again.segments() == [(0, 20), (20, 40), (40, 50)]
    assert again[10:30].segments() == [(0, 10), (10, 20)]
    assert again[10:].start_s == pytest.approx(4.0)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float64", ">i4"])
def test_the_stored_type_does_not_matter(tmp_path, dtype):
    counts = np.asfortranarray(COUNTS.astype(dtype))
    recording = refh.read(write(tmp_path, counts=counts, bin_s=np.float32([0.05])))
    assert recording.fingerprint() == refh.Recording(COUNTS, 0.05).fingerprint()
    assert recording.bin_s == 0.05
    assert recording.channel_ids == ("0", "1", "2")


def test_reading_options(tmp_path):
    path = tmp_path / "lab.npz"
    np.savez(
        path,
        spikes=COUNTS,
        behavior=COUNTS,
        behavior_names=list("xyz"),
        hand=COUNTS[:, :2],
        other=COUNTS,
    )
    with pytest.raises(RecordingError, match=r"""'spikes'.*`counts=KEY`"""):
        refh.read(path)
    with pytest.raises(RecordingError, match="`bin_s`"):
        refh.read(path, counts="spikes")
    recording = refh.read(path, counts="spikes", behavior="z,hand", bin_s=0.02)
    assert recording.behavior_names == ("z", "hand_0", "hand_1")
    np.testing.assert_array_equal(recording.behavior, COUNTS[:, [2, 0, 1]])
    with pytest.raises(RecordingError, match=r"no behaviour 'w'.*'x'"):
        refh.read(path, counts="spikes", behavior="w", bin_s=0.02)
    with pytest.raises(RecordingError, match="20 ms wide, not 50 ms"):
        refh.read(write(tmp_path), bin_s=0.05)


def test_an_unknown_behaviour_is_offered_neither_the_counts_nor_a_single_number(tmp_path):
    path = tmp_path / "day.npz"
    np.savez(path, counts=COUNTS, bin_s=0.02, force=COUNTS[:, 0] / 3)
    with pytest.raises(RecordingError, match=r"choose from 'force'$"):
        refh.read(path, behavior="w")
    np.savez(path, counts=COUNTS, bin_s=0.02)
    with pytest.raises(RecordingError, match="nothing else to decode"):
        refh.read(path, behavior="w")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"counts": COUNTS - 1}, "frame 0, channel 0 is -1"),
        ({"counts": COUNTS / 2}, "frame 0, channel 1 is 0.5.*not rates"),
        ({"counts": np.where(COUNTS == 5, np.nan, COUNTS)}, "frame 1, channel 2 is nan.*observed"),
        ({"counts": COUNTS * 1e30}, "frame 0, channel 1"),
        ({"counts": COUNTS.ravel()}, r"shape \(12,\)"),
        ({"counts": COUNTS.astype(str)}, "expected numbers"),
        ({"counts": COUNTS.astype(object)}, "object array"),
        ({"behavior": np.zeros((5, 2))}, r"shape \(5, 2\).*4 frames"),
        ({"behavior": np.full(4, np.inf)}, "infinite"),
        ({"behavior": np.zeros((4, 2)), "behavior_names": ["x"]}, "1 entries for 2"),
        ({"channel_ids": ["a", "b", "a"]}, "'a' more than once"),
        ({"observed": np.ones(4, bool)}, "observed has shape"),
        ({"trial": [0, 1]}, "trial has shape"),
        ({"image_shape": [2, 2]}, "image_shape"),
        ({"bin_s": 0}, "positive"),
        ({"bin_s": np.nan}, "finite"),
        ({"format_version": 3}, "upgrade"),
        ({"format_version": 0}, "not a version"),
        ({"format_version": "one"}, "not a version"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, arrays, message):
    with pytest.raises(RecordingError, match=f"data.npz: .*{message}"):
        refh.read(write(tmp_path, **arrays))


@pytest.fixture
def two_later_versions(monkeypatch):
    """Pretend that version 1 called the counts `spikes`, and that version 2 had milliseconds."""

    def rename_counts(arrays):
        arrays["counts"] = arrays.pop("spikes")
        return arrays

    def to_seconds(arrays):
        bin_ms = arrays.pop("bin_ms").load()
        return arrays | {"bin_s": Matrix.from_array("bin_s", np.array(bin_ms / 1000))}

    monkeypatch.setitem(MIGRATIONS, 1, rename_counts)
    monkeypatch.setitem(MIGRATIONS, 2, to_seconds)


@pytest.mark.usefixtures("two_later_versions")
@pytest.mark.parametrize(
    "arrays",
    [
        {"format_version": 1, "spikes": COUNTS, "bin_ms": 20},
        {"format_version": 2, "counts": COUNTS, "bin_ms": 20},
        {"format_version": 3, "counts": COUNTS, "bin_s": 0.02},
    ],
    ids=["version 1", "version 2", "version 3"],
)
def test_a_file_is_migrated_from_its_own_version(tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    recording = refh.read(tmp_path / "data.npz")
    np.testing.assert_array_equal(recording.counts, COUNTS)
    assert recording.bin_s == 0.02
    assert recording.notes == ()


@pytest.mark.usefixtures("two_later_versions")
def test_only_a_newer_version_is_refused(tmp_path):
    with pytest.raises(RecordingError, match="version 4, and this refh reads 3; upgrade"):
        refh.read(write(tmp_path, format_version=4))


def test_an_unobserved_count_may_hold_anything():
    recording = refh.Recording([[1, np.nan], [-1, 2]], 0.02, observed=[[1, 0], [0, 1]])
    np.testing.assert_array_equal(recording.frames(), [[1, np.nan], [np.nan, 2]])


def test_an_array_past_the_limit_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARRAY_BYTES", 90)
    with pytest.raises(RecordingError, match=r"unpacking counts.*over the limit"):
        refh.read(write(tmp_path))


@given(st.data())
def test_a_mangled_file_is_refused_or_read_right(tmp_path_factory, data):
    path = write(tmp_path_factory.mktemp("mangled"))
    raw = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(raw) - 1))
    path.write_bytes(raw[:place])
    with pytest.raises(RecordingError):
        refh.read(path)
    raw[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(raw)
    with suppress(RecordingError):
        np.testing.assert_array_equal(refh.read(path).counts, COUNTS)

"""What each release stored of a session still opens whole. Version 1 had none of these."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import refh
from refh_client import Client
from tests.processes import serving
from tests.released import sessions
from tests.released.test_promises import assert_recorded, serving_a_copy
from tests.released.write import FIELDS, frames_for

FOLDERS = [path for path in sorted(Path(__file__).parent.glob("v[0-9]*")) if path.name != "v1"]

pytestmark = [
    pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name),
    pytest.mark.filterwarnings("ignore:stream .* is no longer served"),
]


def assert_close(actual, path):
    with np.load(path) as file:
        wanted = file["decoded"]
    scale = abs(wanted).max(axis=0)
    np.testing.assert_allclose(actual / scale, wanted / scale, atol=1e-2)


def assert_is_the_block(path, folder):
    model = refh.load(folder / "refh.safetensors")
    counts, labels, _ = (each[: sessions.LEARNED] for each in sessions.labelled_frames(model))
    block = refh.read(path)
    is_excluded = np.zeros(block.counts.shape, bool)
    is_excluded[100:, 2] = True
    np.testing.assert_array_equal(block.observed, ~is_excluded)
    np.testing.assert_array_equal(block.counts, np.where(is_excluded, 0, counts))
    np.testing.assert_array_equal(block.behavior, [list(label.values()) for label in labels])
    assert_close(refh.replay(path, [model]), folder / "block.npz")


@pytest.mark.parametrize("name", ["block.npz", "block.nwb"])
def test_a_stream_s_recording(folder, name):
    assert_is_the_block(folder / name, folder)


def test_a_recording_with_features(folder):
    recording = refh.read(folder / "features.npz")
    assert (recording.counts.shape, recording.features.shape) == ((50, 4), (50, 9))
    assert recording.input_ids == refh.load(folder / "features.safetensors").info.channel_ids
    np.testing.assert_allclose(recording.features[:, -1], 0.1)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_stored_stream_goes_on_learning_and_recording(folder, kind, tmp_path, needs):
    model = refh.load(folder / "refh.safetensors")
    with ExitStack() as running:
        client = serving_a_copy(folder, kind, tmp_path, needs, running)
        status = client.stream("learning")
        assert (status["options"]["learn"], status["options"]["exclude"]) == (True, ["ch2"])
        client.save_recording(status["recording"], tmp_path / "block.npz")
        assert_close(sessions.go_on_learning(client, "learning", model), folder / "learning.npz")
    assert_is_the_block(tmp_path / "block.npz", folder)


def test_a_snapshot_keeps_what_was_learned(folder):
    model = refh.load(folder / "refh.safetensors")
    with serving(folder / "refh.safetensors") as url, Client(url) as client:
        client.restore("copy", json.loads((folder / "learning-snapshot.json").read_text()))
        assert_close(sessions.go_on_learning(client, "copy", model), folder / "learning.npz")


def test_a_cohort_s_frames_are_found_in_its_shared_journal(folder, tmp_path):
    frames = frames_for(refh.load(folder / "refh.safetensors"))
    store = f"sqlite:///{shutil.copy(folder / 'cohort.db', tmp_path)}"
    options = (folder / "gru.safetensors", "--store", store, "--idle-s", 1e12)
    rest = slice(sessions.COHORT_SENT, None)
    with serving(*options) as url, Client(url) as client:
        for stream in sessions.COHORT:
            steps = client.observe_many(stream, frames[rest], seq=rest.start, include=FIELDS)
            assert_recorded(folder, "refh", steps, rest)

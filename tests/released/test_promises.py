"""What each release wrote still opens whole, and what was written against it still works."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import refh
from benchmarks.processes import redis_server
from refh_client import Client, binary
from tests.builders import ALL_KINDS, assert_same
from tests.processes import serving
from tests.released import interface
from tests.released.write import (
    FIELDS,
    SENT,
    TRACKED_SENT,
    frames_for,
    observe_in_binary,
    shifted_frames,
)

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda path: path.name
)


def assert_recorded(folder, name, step, rows, fields=FIELDS):
    with np.load(folder / "outputs.npz") as recorded:
        for field in fields:
            assert (getattr(step, field) is None) == (f"{name}.{field}" not in recorded)
            if (values := getattr(step, field)) is not None:
                wanted = recorded[f"{name}.{field}"][rows]
                values = values if field == "surprise" else values[..., :12]
                atol = 1e-3 * np.nanmax(abs(wanted), initial=0)
                np.testing.assert_allclose(values, wanted, atol=atol, err_msg=f"{name}.{field}")


def has_tracking(folder):
    """Version 1 had no tracking, no trials, no alerts, and no second binary form."""
    return folder.name != "v1"


def assert_tracked_stream_goes_on(folder, client):
    """Repeat the last request of the stored stream `tracked`, and send the rest of its frames."""
    frames = shifted_frames(refh.load(folder / "refh.safetensors"))
    last = TRACKED_SENT - 1
    repeat = client.observe("tracked", frames[last], seq=last, new_trial=True, include=FIELDS)
    assert_recorded(folder, "tracked", repeat, 0)
    steps = client.observe_many("tracked", frames[TRACKED_SENT:], include=FIELDS)
    assert_recorded(folder, "tracked", steps, slice(1, None))
    assert [repeat.alerts, *steps.alerts] == json.loads((folder / "alerts.json").read_text())


def step_in(reply):
    """Return the step in a binary reply to several frames."""
    _, result = next(binary.unpack(reply, FIELDS, single=False))
    return result.step


def serving_a_copy(folder, kind, tmp_path, needs, running):
    """Serve a copy of a release's store, with another model's file, and return a client."""
    store = f"sqlite:///{shutil.copy(folder / 'streams.db', tmp_path)}"
    if kind == "redis":
        needs("redis-server")
        redis = redis_server(tmp_path, "--appendonly", "no")
        shutil.copy(folder / "dump.rdb", redis.log.parent)
        store = f"redis://127.0.0.1:{running.enter_context(redis).port}"
    options = folder / "gru.safetensors", "--store", store, "--idle-s", 1e12
    return running.enter_context(Client(running.enter_context(serving(*options))))


def test_checkpoints(folder):
    models = {path.stem: refh.load(path) for path in folder.glob("*.safetensors")}
    assert len(models) >= 12
    assert {model.info.kind for model in models.values()} <= set(ALL_KINDS)
    for name, model in models.items():
        assert_recorded(folder, name, model.filter(frames_for(model)), slice(None))
    assert models["categories"].info.categories == {"side": ("=1+1", "<script>", "right")}


def test_the_recording(folder):
    recording = refh.read(folder / "recording.npz")
    assert (recording.counts.shape, recording.bin_s) == ((50, 12), 0.05)
    assert recording.behavior_types == ("degrees", "category")
    assert recording.category_names == {"side": ("=1+1", "<script>", "right")}


@pytest.mark.filterwarnings("ignore:stream .* is no longer served")
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_stored_streams_go_on_without_their_checkpoint_s_file(folder, kind, tmp_path, needs):
    frames = frames_for(refh.load(folder / "refh.safetensors"))
    with ExitStack() as running:
        client = serving_a_copy(folder, kind, tmp_path, needs, running)
        repeat = client.observe("single ü", frames[SENT - 1], seq=SENT - 1, include=FIELDS)
        assert_recorded(folder, "refh", repeat, SENT - 1)
        backwards = [frame and frame[::-1] for frame in frames]
        for rows in (slice(0, SENT), slice(SENT, None)):
            steps = client.observe_many("chunked", backwards[rows], seq=rows.start)
            assert_recorded(folder, "refh", steps, rows, ["decoded"])
        steps = client.observe_many("single ü", frames[SENT:], include=FIELDS)
        assert_recorded(folder, "refh", steps, slice(SENT, None))
        if has_tracking(folder):
            assert_tracked_stream_goes_on(folder, client)


def test_the_snapshot_and_the_binary_form(folder):
    frames = frames_for(refh.load(folder / "refh.safetensors"))
    with serving(folder / "refh.safetensors") as url, Client(url) as client:
        client.restore("s", json.loads((folder / "snapshot.json").read_text()))
        steps = client.observe_many("s", frames[SENT:], include=FIELDS)
        assert_recorded(folder, "refh", steps, slice(SENT, None))
        reply = observe_in_binary(url, "b", (folder / "request.bin").read_bytes())
        if has_tracking(folder):
            assert_version_2_is_answered_as_it_was(folder, url, client)
    old = (folder / "reply.bin").read_bytes()
    assert (reply[:60], len(reply)) == (old[:60], len(old))
    assert_same(step_in(reply), step_in(old), 1e-3, FIELDS)


def assert_version_2_is_answered_as_it_was(folder, url, client):
    """A later reply may have more slots, so the two are compared as a client reads them."""
    client.restore("tracked", json.loads((folder / "tracked-snapshot.json").read_text()))
    reply = observe_in_binary(url, "tracked", (folder / "request-2.bin").read_bytes())
    now = step_in(reply)
    then = step_in((folder / "reply-2.bin").read_bytes())
    assert_same(now, then, 1e-3, FIELDS)
    assert (reply[2], now.seq, now.alerts) == (2, TRACKED_SENT, then.alerts)
    assert "no_input" in then.alerts[-1]


def test_the_interface_has_only_grown(folder, url):
    promised, python = json.loads((folder / "interface.json").read_text()), interface.python()
    for name, parameters in promised["python"].items():
        positional = [p.rstrip("=") for p in parameters if not p.startswith("*")]
        assert [p.rstrip("=") for p in python[name][: len(positional)]] == positional, name
        assert {p.strip("*=") for p in parameters} <= {p.strip("*=") for p in python[name]}, name
        assert {p for p in python[name] if not p.endswith("=")} <= set(parameters), name
    for part, today in (("options", interface.options()), ("routes", interface.routes(url))):
        for name, entries in promised[part].items():
            assert set(entries) <= set(today[name]), name

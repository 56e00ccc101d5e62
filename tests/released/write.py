"""Write today's formats and interface to a new folder: `python -m tests.released.write FOLDER`."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

import refh
import training
from benchmarks.processes import redis_server
from refh.simulate import balls
from refh_client import Client
from tests.builders import (
    ALL_KINDS,
    another_day,
    message,
    pointing,
    quick_fit,
    reaching,
    with_power,
)
from tests.processes import serving
from tests.released import interface, sessions

FIELDS = ("decoded", "filtered", "prediction", "hidden", "surprise")
"""The fields that every release has."""

SENT = 20
"""The frames that each stored stream has had."""

TRACKED_SENT = 1200
"""The frames that the stream `tracked` has had. A correction is in force by then."""


def frames_for(model):
    """Fixed by arithmetic, because a random generator's stream may change."""
    channels = len(model.info.channel_ids)
    counts = (np.arange(70)[:, None] * 7 + np.arange(channels) ** 2) % 11 // 2
    frames = (counts / 5 if model.info.family == "bernoulli" else counts).tolist()
    frames[3][1] = frames[9] = None
    return frames


def shifted_frames(model):
    """Return frames whose rates are not those of training. They end with a stretch of no input."""
    channels = np.arange(len(model.info.channel_ids))
    counts = (np.arange(TRACKED_SENT + 30)[:, None] * 7 + channels**2) % 11 // 2
    counts += 4 * (channels % 2)
    counts[:, 4] = 0
    return counts.tolist() + [[None] * len(channels)] * 10


def observe_in_binary(url, stream, request):
    """Send a binary request, and return the bytes of its reply."""
    headers = {"content-type": "application/vnd.refh"}
    address = f"{url}/streams/{stream}/observe"
    reply = httpx.post(address, content=request, headers=headers, trust_env=False)
    return reply.raise_for_status().content


def outputs_to_record(name, steps):
    """Return the first twelve columns of each field that the steps have, as `name.field`."""
    outputs = {}
    for field in FIELDS:
        values = getattr(steps, field)
        if values is not None:
            outputs[f"{name}.{field}"] = values[:, :12] if values.ndim > 1 else values
    return outputs


def record_tracked(folder, model):
    """Write the alerts of `tracked` from its last frame on, and return its outputs to record."""
    frames = shifted_frames(model)
    stream = model.stream()
    stream.observe_many(frames[: TRACKED_SENT - 1])
    steps = stream.observe_many(frames[TRACKED_SENT - 1 :], new_trial=True)
    untracked = model.filter(frames[TRACKED_SENT - 1 :])
    assert abs(steps.hidden - untracked.hidden).max() > 0.1, "tracking has changed too little"
    assert "bad_channels" in steps.alerts[0]
    assert "no_input" in steps.alerts[-1]
    (folder / "alerts.json").write_text(json.dumps(steps.alerts))
    return outputs_to_record("tracked", steps)


def write_tracked_exchange(folder, url, model):
    """Write the snapshot of `tracked`, and a binary exchange of version 2 that goes on from it."""
    with Client(url) as client:
        snapshot = client.snapshot("tracked")
        client.restore("tracked copy", snapshot)
    (folder / "tracked-snapshot.json").write_text(json.dumps(snapshot))
    frames = shifted_frames(model)[TRACKED_SENT:]
    request = message(frames, seq=TRACKED_SENT, flags=3, include=31, version=2)
    (folder / "request-2.bin").write_bytes(request)
    (folder / "reply-2.bin").write_bytes(observe_in_binary(url, "tracked copy", request))


def fill(url, model):
    """Create the streams that a store keeps, and return the snapshot of one."""
    frames = frames_for(model)
    shifted = shifted_frames(model)
    ids = model.info.channel_ids
    with Client(url) as client:
        client.observe_many("tracked", shifted[: TRACKED_SENT - 1])
        client.observe("tracked", shifted[TRACKED_SENT - 1], new_trial=True)
        sessions.open_learning_stream(client, model)
        client.open("chunked", channel_ids=ids[::-1])
        client.observe_many("chunked", [frame and frame[::-1] for frame in frames[:SENT]])
        client.observe_many("single ü", frames[: SENT - 1])
        client.observe("single ü", frames[SENT - 1])
        return client.snapshot("single ü")


def write(folder):
    folder.mkdir()
    small = {"hidden": 8, "updates": 100}
    models = {kind: quick_fit(reaching(), kind) for kind in ALL_KINDS}
    models["categories"] = quick_fit(pointing(), "refh", **small)
    images = balls.simulate(3, 100, np.random.default_rng(0))
    patch = images.counts.reshape(-1, 30, 30)[:, ::6, ::6].reshape(-1, 25)
    models["images"] = training.fit_model(type(images)(patch, 1, image_shape=(5, 5)), **small)
    models["features"] = quick_fit(with_power(), "refh", **small)
    models["perceptron"] = quick_fit(reaching(4000), "refh", lead_ms=100, **small)
    assert models["perceptron"].core.decoder.has_perceptron
    models["calibrated"] = training.calibrate_model(models["refh"], another_day())
    for name, model in models.items():
        model.save(folder / f"{name}.safetensors")
    sessions.write_session_files(folder, models["refh"])
    models["learned"] = refh.load(folder / "learned.safetensors")

    outputs = {}
    for name, model in models.items():
        outputs |= outputs_to_record(name, model.filter(frames_for(model)))
    outputs |= record_tracked(folder, models["refh"])
    np.savez_compressed(folder / "outputs.npz", **outputs)
    pointing()[:50].save(folder / "recording.npz")

    checkpoint, frames = folder / "refh.safetensors", frames_for(models["refh"])
    with serving(checkpoint, "--store", f"sqlite:///{folder}/streams.db") as url:
        (folder / "snapshot.json").write_text(json.dumps(fill(url, models["refh"])))
        write_tracked_exchange(folder, url, models["refh"])
        promised = {"python": interface.python(), "options": interface.options()}
        text = json.dumps(promised | {"routes": interface.routes(url)})
        (folder / "interface.json").write_text(text.replace('], "', '],\n"') + "\n")
        request = message(frames[:5], seq=0, include=31)
        (folder / "request.bin").write_bytes(request)
        (folder / "reply.bin").write_bytes(observe_in_binary(url, "b", request))
    with ExitStack() as running:
        scratch = Path(running.enter_context(TemporaryDirectory()))
        sessions.write_cohort_store(folder, frames, scratch)
        redis = running.enter_context(redis_server(scratch))
        store = f"redis://127.0.0.1:{redis.port}"
        fill(running.enter_context(serving(checkpoint, "--store", store)), models["refh"])
        subprocess.run(
            ["redis-cli", "-p", str(redis.port), "--rdb", folder / "dump.rdb"], check=True
        )


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())

"""Labels, live options and recordings through every client, against a real service."""

import asyncio
import json
import subprocess
from dataclasses import replace

import httpx
import numpy as np
import pytest
from scipy.io import savemat

import refh
from benchmarks.processes import environment, service
from refh_client import AsyncClient, Client, ServiceError
from refh_client.lsl.framing import Frame
from refh_client.lsl.sender import Sender
from tests.builders import pointing, quick_fit
from tests.processes import assert_mistake, run, run_json, serving

FORMS = pytest.mark.parametrize(
    "form",
    [{}, {"binary": True}, {"websocket": True}, {"binary": True, "websocket": True}],
    ids=lambda form: "+".join(form) or "json",
)


@pytest.fixture(scope="module")
def models(recording, trained):
    """`wider` has the outputs of `first` in another order, and one more."""
    x, y = recording.behavior.T
    wider = replace(
        recording,
        behavior=np.column_stack([x**2, y, x]),
        behavior_names=["effort", "vel_y", "vel_x"],
    )
    return {
        "first": trained("kalman"),
        "second": trained("wiener"),
        "wider": quick_fit(wider, "kalman"),
        "pointing": quick_fit(pointing(), "wiener"),
    }


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    for name, model in models.items():
        model.save(path / f"{name}.safetensors")
    return path


@pytest.fixture(scope="module")
def url(folder):
    with serving(folder) as address:
        yield address


def labels_of(recording):
    return [dict(zip(recording.behavior_names, row, strict=True)) for row in recording.behavior]


def download(client, recording_id, folder):
    """Return a recording, and the other arrays of its file."""
    path = client.save_recording(recording_id, folder / "block.npz")
    with np.load(path) as arrays:
        return refh.read(path), dict(arrays)


@FORMS
def test_a_recording_holds_what_each_method_sent(url, recording, stream, tmp_path, form):
    part = recording[:200]
    labels = labels_of(part)
    labels[5] = None
    del labels[6]["vel_x"]
    times = [1.7e9 + 0.05 * frame for frame in range(200)]
    times[7] = None
    with Client(url, **form) as client:
        block = client.open(stream, model="first", record=True)["recording"]
        steps = [
            client.observe(stream, part.counts[0], behavior=labels[0], time_s=times[0]),
            client.observe_many(stream, part.counts[1:9], behavior=labels[1:9], time_s=times[1:9]),
            client.observe_each(
                {f"{stream}-other": part.counts[0], stream: part.counts[9]},
                model="first",
                behavior={stream: labels[9]},
                time_s={stream: times[9]},
            )[stream],
            client.observe_many(stream, part.counts[10:], behavior=labels[10:], time_s=times[10:]),
        ]
        with pytest.raises(ServiceError, match="409 recording_running"):
            client.delete_recording(block)
        client.delete(stream)
        kept, arrays = download(client, block, tmp_path)
        listed = {entry["id"]: entry for entry in client.recordings()["recordings"]}
        client.delete_recording(block)
        with pytest.raises(ServiceError, match="404 unknown_recording"):
            client.save_recording(block, tmp_path / "gone.npz")

    expected = part.behavior.copy()
    expected[5] = expected[6, 0] = np.nan
    np.testing.assert_array_equal(kept.counts, part.counts)
    np.testing.assert_array_equal(kept.behavior, expected)
    np.testing.assert_array_equal(arrays["time_s"], np.array(times, dtype=float))
    np.testing.assert_array_equal(arrays["decoded"], np.vstack([step.decoded for step in steps]))
    assert (listed[block]["stream"], listed[block]["frames"]) == (stream, 200)
    assert [path.name for path in tmp_path.iterdir()] == ["block.npz"]


@FORMS
def test_classes_go_by_name_or_number_and_bad_labels_cost_no_frame(url, stream, tmp_path, form):
    frame = pointing().counts[0]
    other = f"{stream}-other"
    with Client(url, **form) as client:
        block = client.open(stream, model="pointing", record=True)["recording"]
        client.open(other, model="first")
        for bad in ({"typo": 1}, {"heading": np.nan}, {"side": "left"}, {"heading": "north"}):
            with pytest.raises(ServiceError, match="422 invalid_frame"):
                client.observe(stream, frame, behavior=bad)
        client.observe(stream, frame, behavior={"side": "<script>"})
        labels = {stream: {"side": 2}, other: {"vel_x": 1}}
        steps = client.observe_each({stream: frame, other: frame}, behavior=labels)
        assert [step.seq for step in steps.values()] == [1, 0]
        kept, _ = download(client, block, tmp_path)
    sides = kept.behavior[:, kept.behavior_names.index("side")]
    assert [kept.category_names["side"][int(side)] for side in sides] == ["<script>", "right"]


@FORMS
def test_a_sender_goes_on_when_an_operator_changes_its_model(url, models, recording, stream, form):
    with Client(url, **form) as rig, Client(url) as operator:
        operator.open(stream, model="first")
        operator.configure(stream, model="second")
        before = rig.observe_many(stream, recording.counts[:100], model="second")
        operator.configure(stream, model="wider")
        after = [
            rig.observe(stream, recording.counts[100], model="second"),
            rig.observe_each({stream: recording.counts[101]}, model="second")[stream],
            rig.observe_many(stream, recording.counts[102:110], model="second"),
        ]
    assert before.model_hash == models["second"].hash
    assert [(step.seq, step.missed) for step in after] == [(100, 0), (101, 0), (102, 0)]
    assert {step.model_hash for step in after} == {models["wider"].hash}
    assert {step.output_names for step in after} == {("vel_x", "vel_y", "effort")}
    all_along = models["wider"].filter(recording.counts[:110]).decoded[:, ::-1]
    errors = np.vstack([step.decoded for step in after]) - all_along[100:]
    assert np.abs(errors / all_along.std(axis=0)).max() < 0.1


@FORMS
def test_labelled_frames_count_once_when_replies_are_lost(
    url, recording, stream, tmp_path, monkeypatch, form
):
    part = recording[:60]
    labels = labels_of(part)
    rng = np.random.default_rng(0)

    def send_all(client, name):
        client.open(name, model="first", learn=True, record=True)
        steps = [client.observe_many(name, part.counts[:20], behavior=labels[:20])]
        for counts, label in zip(part.counts[20:40], labels[20:40], strict=True):
            steps.append(client.observe(name, counts, behavior=label, time_s=1.0))
        for counts, label in zip(part.counts[40:], labels[40:], strict=True):
            steps.append(client.observe_each({name: counts}, behavior={name: label})[name])
        return np.vstack([step.decoded for step in steps])

    with Client(url, **form) as client:
        undisturbed = send_all(client, f"{stream}-undisturbed")
        exchange = client._runner._exchange

        def losing_replies(request, deadline):
            outcome = exchange(request, deadline)
            return httpx.ReadError("lost") if rng.random() < 0.4 else outcome

        monkeypatch.setattr(client._runner, "_exchange", losing_replies)
        np.testing.assert_array_equal(send_all(client, stream), undisturbed)
        described = client.stream(stream)
        kept, _ = download(client, described["recording"], tmp_path)
    assert described["scores"]["frames"] == 60
    np.testing.assert_array_equal(kept.behavior, part.behavior)


def test_the_lsl_sender_keeps_its_outputs_and_sends_its_stamps(url, recording, stream, tmp_path):
    with Client(url, binary=True) as client, Client(url) as operator:
        sender = Sender(client, stream, client.model("first"), None)
        sender.send(Frame(0, 10.0, recording.counts[0]))
        block = operator.configure(stream, model="wider", record=True)["recording"]
        decoded = sender.send(Frame(1, 10.05, recording.counts[1]))
        _, arrays = download(operator, block, tmp_path)
    np.testing.assert_array_equal(decoded, arrays["decoded"][0, [2, 1]])
    assert arrays["time_s"].tolist() == [10.05]


@pytest.mark.slow
def test_the_async_client_learns_and_downloads(url, models, recording, stream, tmp_path):
    flipped = replace(recording, behavior=recording.behavior * [-1, 1])

    async def scenario():
        async with AsyncClient(url, binary=True) as client:
            opened = await client.open(stream, model="first", learn=True, record=True, track=False)
            await client.observe_many(stream, flipped.counts, behavior=labels_of(flipped))
            changed = await client.configure(stream, exclude=["ch3"], learn=False, record=False)
            await client.save_checkpoint(stream, tmp_path / "learned.safetensors")
            await client.save_recording(opened["recording"], tmp_path / "block.npz")
            assert len((await client.recordings(limit=1))["recordings"]) == 1
            await client.delete_recording(opened["recording"])
            return changed, await client.stream(stream)

    changed, described = asyncio.run(scenario())
    options = {"exclude": ["ch3"], "track": False, "learn": False, "record": False}
    assert changed["options"].items() >= options.items()
    assert described["scores"]["with_learning"] > described["scores"]["without_learning"]
    assert len(refh.read(tmp_path / "block.npz")) == len(recording)
    decoded = refh.load(tmp_path / "learned.safetensors").filter(recording).decoded
    assert np.corrcoef(decoded[:, 0], flipped.behavior[:, 0])[0, 1] > 0.7


@pytest.mark.slow
def test_a_download_as_nwb_reads_back(url, recording, stream, tmp_path):
    pytest.importorskip("pynwb")
    with Client(url) as client:
        block = client.open(stream, model="first", record=True)["recording"]
        client.observe_many(stream, recording.counts[:200])
        path = client.save_recording(block, tmp_path / "block.nwb")
    np.testing.assert_array_equal(refh.read(path).counts, recording.counts[:200])


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--chunk", 64, "--binary"), ("--websocket", "--no-binary")])
def test_a_replay_learns_and_is_recorded(url, recording, tmp_path, options):
    behavior = np.column_stack([recording.behavior * [-1, 1], np.ones(len(recording))])
    behavior[30:40, 0] = np.nan
    day = replace(
        recording,
        behavior=behavior,
        behavior_names=["vel_x", "vel_y", "unused"],
        start_s=100.0,
        trial=np.arange(1500) // 450,
    )
    day.save(tmp_path / "day.npz")
    line = "refh_client.replay", tmp_path / "day.npz", "--url", url, "--model", "first", *options
    result = run_json(*line, "--learn", "--record")
    assert result["scores"]["r2"]["vel_x"] > 0.5
    assert result["live_scores"]["learned_frames"] > 1400
    with Client(url) as client:
        kept, arrays = download(client, result["recording"], tmp_path)
        client.delete_recording(result["recording"])
    np.testing.assert_array_equal(kept.behavior, day.behavior[:, :2])
    np.testing.assert_allclose(arrays["time_s"], 100 + 0.05 * np.arange(1500))
    assert kept.segments() == day.segments()


@pytest.mark.slow
def test_a_replay_changes_only_what_it_is_asked_to(url, files, stream):
    line = "refh_client.replay", files / "data.npz", "--url", url, "--chunk", 100
    result = run_json(*line, "--model", "first", "--labels")
    assert (result["recording"], result["live_scores"]["learned_frames"]) == (None, 0)
    assert_mistake(run(*line, "--model", "pointing", "--labels"), "labels none of")

    kept = "--model", "first", "--stream", stream, "--record"
    printed = run(*line, *kept, "--learn").stdout
    assert_mistake(run(*line, *kept), "in use")
    with Client(url) as client:
        (entry,) = [each for each in client.recordings()["recordings"] if each["stream"] == stream]
    assert not entry["running"]
    assert f"as the recording {entry['id']}" in printed
    assert "with learning" in printed


KEY = "a-key-of-enough-length"
MATLAB_SCRIPT = """
load('sent.mat');
function code = failure(work)
    try, work(); code = 'none'; catch e, code = e.identifier; end
end
rig = RefhClient('rig ü', 'Url', url, 'ApiKey', key, 'Model', 'first', 'Record', true, 'Track', 0);
operator = RefhClient('rig ü', 'Url', url, 'ApiKey', key);
out.opened = rig.stream();
rig.observe(counts(1, :), 'Behavior', struct('vel_y', behavior(1, 2)), 'TimeS', times(1));
rig.observe(counts(2:100, :), 'behavior', behavior(2:100, :), 'TimeS', times(2:100));
out.errors = {failure(@() rig.observe(counts(1, :), 'Behavior', struct('typo', 1))), ...
    failure(@() rig.observe(counts(1, :), 'Behavior', [1 2 3])), ...
    failure(@() rig.observe(counts(1:2, :), 'TimeS', 1)), ...
    failure(@() rig.observe(counts(1, :), 'Behavior', [Inf 1])), ...
    failure(@() rig.configure('Model', 'absent ü')), ...
    failure(@() rig.deleteRecording(out.opened.recording))};
out.changed = operator.configure('Record', false, 'Exclude', 'ch3', 'Track', 'hold', 'Learn', 1);
out.restored = operator.configure('Model', 'wider', 'Exclude', {});
out.after = rig.observe(counts(101:110, :));
out.names = rig.OutputNames;
rig.saveCheckpoint('wider.safetensors');
rig.saveRecording(out.opened.recording, 'block.npz');
rig.deleteRecording(out.opened.recording);
out.left = numel(rig.recordings().recordings);
classes = RefhClient('classes', 'Url', url, 'ApiKey', key, 'Model', 'pointing', 'Record', true);
classes.observe(counts(1:3, :), 'Behavior', struct('side', {{'right'; ''; '<script>'}}));
classes.saveRecording(classes.stream().recording, 'classes.npz');
disp(jsonencode(out));
"""


@pytest.mark.slow
def test_the_matlab_class_runs_a_session(folder, models, recording, tmp_path, octave):
    behavior = recording.behavior[:100].astype(float)
    behavior[0, 0] = behavior[50] = np.nan
    times = 1.7e9 + 0.05 * np.arange(100)
    sent = {"counts": recording.frames(slice(110)), "behavior": behavior, "times": times}
    with service(tmp_path, folder, REFH_API_KEY=KEY) as daemon:
        savemat(tmp_path / "sent.mat", sent | {"url": daemon.url, "key": KEY})
        out = json.loads(subprocess.check_output(octave(MATLAB_SCRIPT), cwd=tmp_path, timeout=120))

    codes = ["invalid_frame"] * 4 + ["unknown_model", "recording_running"]
    assert out["errors"] == [f"refh:{code}" for code in codes]
    assert out["opened"]["options"]["track"] is False
    options = {"exclude": ["ch3"], "track": "hold", "learn": True, "record": False}
    assert out["changed"]["options"].items() >= options.items()
    assert (out["restored"]["options"]["exclude"], out["left"]) == ([], 0)

    assert (out["names"], out["after"]["seq"]) == (["vel_x", "vel_y", "effort"], 100)
    assert out["after"]["model_hash"] == models["wider"].hash
    all_along = models["wider"].filter(recording.counts[:110]).decoded[:, ::-1]
    assert np.abs((out["after"]["decoded"] - all_along[100:]) / all_along.std(axis=0)).max() < 0.3
    assert refh.load(tmp_path / "wider.safetensors").info.output_names[0] == "effort"

    np.testing.assert_array_equal(refh.read(tmp_path / "block.npz").behavior, behavior)
    with np.load(tmp_path / "block.npz") as arrays:
        np.testing.assert_array_equal(arrays["time_s"], times)
    np.testing.assert_array_equal(
        refh.read(tmp_path / "classes.npz").behavior[:, 1], [2, np.nan, 1]
    )


@pytest.mark.slow
def test_the_matlab_class_configures_over_tls(files, tmp_path, needs, octave):
    needs("openssl", "keytool")
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -out cert.pem -keyout key.pem "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    trust = "keytool -importcert -noprompt -file cert.pem -keystore trusted -storepass secret"
    for line in (make, trust):
        subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    java = (
        f"-Djavax.net.ssl.trustStore={tmp_path}/trusted -Djavax.net.ssl.trustStorePassword=secret"
    )
    tls = "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"
    with serving(files / "refh.safetensors", *tls) as address:
        script = f"rig = RefhClient('rig', 'Url', '{address}');"
        script += "disp(rig.configure('Track', 'hold').options.track)"
        env = environment(JAVA_TOOL_OPTIONS=java)
        assert subprocess.check_output(octave(script), env=env, timeout=120).split() == [b"hold"]

import signal
import socket
import subprocess
import time

import numpy as np
import pytest

import refh
from refh_client import Client
from tests.builders import quick_fit
from tests.processes import assert_mistake, command, environment, run, run_json, serving

pytestmark = pytest.mark.slow

SMALL = ("--hidden", 32, "--updates", 600, "--device", "cpu")


@pytest.mark.parametrize(
    "module",
    [
        *(
            f"training.{name}"
            for name in ("describe", "fit", "evaluate", "compare", "calibrate", "reproduce")
        ),
        "service",
        "refh_client.replay",
    ],
)
def test_help_has_an_example(module):
    assert "Example" in run(module, "--help").stdout


def test_fit_ends_with_scores_and_the_command_that_serves(files, tmp_path):
    out = tmp_path / "new folder" / "m.safetensors"
    result = run("training.fit", files / "data.npz", "--out", out, *SMALL)
    assert "600/600, 0:00:00 left" in result.stderr
    for words in ("R² vel_x", "bits/spike", "training mean", f"refh-serve '{out}'"):
        assert words in result.stdout
    assert list(out.parent.iterdir()) == [out]


def test_fit_and_evaluate_agree(files, model, recording, tmp_path):
    data, out, saved = files / "data.npz", tmp_path / "m.safetensors", tmp_path / "outputs.npz"
    fitted = run_json("training.fit", data, "--out", out, *SMALL)
    assert fitted["model_hash"] == model.hash
    evaluated = run_json("training.evaluate", out, data, "--save", saved)
    assert (evaluated["scores"], evaluated["includes_training_frames"]) == (fitted["scores"], False)
    with np.load(saved) as outputs:
        np.testing.assert_array_equal(outputs["decoded"], model.filter(recording).decoded)
        assert outputs["scored"].sum() == 300
    assert "flatter" in run("training.evaluate", out, data, "--holdout", 1).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fit_resumes_to_the_same_model(files, recording, tmp_path, stop):
    out = tmp_path / "m.safetensors"
    arguments = (
        files / "data.npz",
        "--out",
        out,
        "--hidden",
        32,
        "--updates",
        4000,
        "--device",
        "cpu",
    )
    with subprocess.Popen(
        command("training.fit", *arguments),
        stderr=subprocess.PIPE,
        text=True,
        env=environment(),
        # A shell that runs the tests in the background makes its children ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not out.with_suffix(".safetensors.resume").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
        errors = process.stderr.read()
    assert not out.exists()
    if stop == signal.SIGINT:
        assert (process.returncode, "--resume" in errors, "Traceback" in errors) == (
            130,
            True,
            False,
        )
    assert "Resuming after update" in run("training.fit", *arguments, "--resume").stderr
    assert refh.load(out).hash == quick_fit(recording, updates=4000).hash


def test_divergence_saves_nothing(files, tmp_path):
    options = ("--out", tmp_path / "m.safetensors", "--recipe", "paper", "--rate-scale", 1e4)
    result = run("training.fit", files / "data.npz", *options, *SMALL)
    assert result.returncode == 2
    assert "diverged" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["missing", "truncated", "wrong"])
def test_a_bad_file_is_one_line_and_exit_2(files, tmp_path, fault):
    data, checkpoint = files / "data.npz", files / "refh.safetensors"
    bad_data, bad_checkpoint = tmp_path / "bad\n.npz", tmp_path / "bad.safetensors"
    if fault == "truncated":
        bad_data.write_bytes(data.read_bytes()[:-100])
        bad_checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    if fault == "wrong":
        bad_data.write_bytes(checkpoint.read_bytes())
        bad_checkpoint.write_bytes(data.read_bytes())
    cause = "no such" if fault == "missing" else "truncated, or another format"
    data_cause = "it is a model's checkpoint" if fault == "wrong" else cause
    for line in (
        ("training.fit", bad_data, "--out", tmp_path / "m.safetensors"),
        ("training.evaluate", checkpoint, bad_data),
        ("refh_client.replay", bad_data),
    ):
        assert_mistake(run(*line), "bad", data_cause)
    for line in (("training.evaluate", bad_checkpoint, data), ("service", bad_checkpoint)):
        assert_mistake(run(*line), "bad", cause)


def test_other_mistakes(files, tmp_path):
    data, checkpoint = files / "data.npz", files / "refh.safetensors"
    assert_mistake(run("training.fit", data, "--out", tmp_path), "folder")
    assert_mistake(run("training.fit", data, "--out", data / "m"), "not a writable folder")
    assert_mistake(run("training.fit", data, "--out", data), "overwrite")
    assert_mistake(run("training.evaluate", checkpoint, data, "--save", data), "overwrite")
    assert_mistake(run("training.evaluate", checkpoint, "sim:oscillator"), "15 channels", "12")
    assert_mistake(run("service", tmp_path), "no .safetensors")
    assert_mistake(
        run("service", checkpoint, "--port", 0, REFH_STORE="mongo"), "memory, sqlite:///PATH"
    )
    assert_mistake(
        run("service", checkpoint, "--device", "cuda", CUDA_VISIBLE_DEVICES=""), "no CUDA"
    )
    (tmp_path / checkpoint.name).write_bytes(checkpoint.read_bytes())
    assert_mistake(run("service", checkpoint, tmp_path), "both be served as 'refh'")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_mistake(run("service", checkpoint, "--port", taken.getsockname()[1]), "--port")


def test_a_model_without_behaviour_is_served(recording, tmp_path):
    np.savez(tmp_path / "bare.npz", counts=recording.counts)
    out = tmp_path / "bare.safetensors"
    fitted = run_json("training.fit", tmp_path / "bare.npz", "--bin-ms", 50, "--out", out, *SMALL)
    assert fitted["scores"]["r2"] == {}
    for backend in ("auto", "torch"):
        with serving(out, "--backend", backend) as url, Client(url) as client:
            assert client.observe("s", recording.counts[0]).decoded.shape == (0,)
            assert client.predict("s", 2).decoded.shape == (2, 0)

"""`make demo` tells its story with real figures, and takes a user's recording too."""

import json
import re
import signal
import subprocess
import sys

import pytest

from benchmarks.processes import ROOT, environment, wait_until
from refh_client import Client

pytestmark = pytest.mark.slow

DEMO = [sys.executable, str(ROOT / "scripts/demo.py")]


def test_the_two_days_and_the_playing_stream(tmp_path):
    settings = {"cwd": tmp_path, "env": environment(PLAY="1"), "encoding": "utf-8"}
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, **settings) as demo:
        try:
            shown = ""
            for line in demo.stdout:
                shown += line
                if "The decoder is frozen" in line:
                    break
            (url,) = re.findall(r"dashboard at (\S+)/#stream=day2", shown)
            with Client(url) as client:
                wait_until(lambda: client.stream("day2")["next_seq"] > 5)
                assert client.stream("day2")["options"]["track"] is False
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0

    first_day, frozen, tracking, learning = map(float, re.findall(r"  Day .* (-?\d\.\d\d) ", shown))
    assert first_day > 0.85
    assert frozen < 0.2
    assert tracking > 0.7
    assert learning > tracking + 0.04
    for words in ("on simulated data", "/predict?steps=", "/generate?steps="):
        assert words in shown


def test_a_user_s_recording_with_reading_options(files, tmp_path):
    line = [*DEMO, files / "data.npz", "--behavior", "vel_x", "--stop-s", "30"]
    shown = subprocess.check_output(line, cwd=tmp_path, env=environment(), encoding="utf-8")
    assert "Streamed 120 frames to data" in shown
    assert "vel_y" not in shown
    assert "simulated" not in shown
    describe = [sys.executable, "-m", "training.describe", "runs/demo/data.safetensors", "--json"]
    facts = json.loads(subprocess.check_output(describe, cwd=tmp_path, env=environment()))
    assert facts["output_names"] == ["vel_x"]

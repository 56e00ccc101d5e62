"""The benchmark runs, and its load measures what it says. No figure is judged here."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.serving import load
from tests.processes import run

pytestmark = pytest.mark.slow


def test_a_short_run(tmp_path):
    options = ("--channels", 96, "--rounds", 1, "--seconds", 0.05, "--peers", "plain")
    result = run(
        "benchmarks.serving", "--out", tmp_path, *options, "--parts", "latency,bulk,throughput"
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "96-channels.json").read_text())
    assert figures["Requests a second over the best peer's"]["FastAPI and torch"]["median"] == 1
    assert (tmp_path / "96-channels.png").stat().st_size


def test_a_short_run_of_the_recording_benchmark():
    options = ("--hours", 0.005, "--record-hours", 0.005, "--formats", "npz")
    result = run("benchmarks.recording", *options)
    assert result.returncode == 0, result.stderr
    recorded, downloaded = result.stdout.splitlines()
    assert "recording 500 frames" in recorded
    assert "peaks at 0 MB" not in downloaded


def test_a_short_run_of_the_deadline_benchmark():
    options = ("--channels", 16, "--outage-s", 0.1, "--bin-ms", 100, "--deadline-ms", 90)
    result = run("benchmarks.deadline", *options)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("after a restart") == 4


def test_short_runs_of_the_bulk_and_the_paced_benchmarks():
    result = run("benchmarks.bulk", "--streams", 70, "--requests", 5)
    assert "70 streams on c" in result.stdout, result.stderr
    result = run("benchmarks.paced", "--channels", 16, "--seconds", 0.1)
    assert result.stdout.count("p99") == 2, result.stderr


def test_frames_that_queue_behind_a_stall_count_their_wait():
    class Stalling(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        requests = 0

        def do_GET(self):
            self.requests += 1
            if self.requests == 2:  # The first request only opens the stream.
                time.sleep(0.3)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # Timed from when it was sent, only one frame of the 200 would be slow.
        assert load.paced(server.server_address[1], [load.get("/")], 500, 0.4) > 0.25
        server.shutdown()


def test_capacity_is_found_within_an_eighth():
    for truth in (0, 3, 37, 200, 512):
        found = load.capacity(lambda streams, truth=truth: streams > truth, 0.5)
        assert truth * 7 // 8 <= found <= truth

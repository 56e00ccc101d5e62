import json
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.processes import assert_mistake, environment, run, run_json
from training.paper.presets import plan

TINY = ("--sizes", "20", "--seeds", 1, "--updates", 60, "--device", "cpu", "--jobs", 2)


def errors(summary):
    return {(run["kind"], run["hidden"], run["seed"]): run["mse"] for run in summary["runs"]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return out, run_json("training.reproduce", "oscillator", "--out", out, *TINY)


@pytest.fixture
def ray_cluster(tmp_path_factory):
    """A real Ray head that listens on loopback alone and reports to nobody."""
    pytest.importorskip("ray")
    home = tmp_path_factory.mktemp("ray")
    # Without a provider here, Ray asks the cloud metadata addresses, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        # With usage stats off, Ray still reports that they are off. Nothing listens here.
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this keeps Ray on loopback.
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--head --block --node-ip-address=127.0.0.1 --port={port} --num-cpus=2 --num-gpus=0"
    options += " --include-dashboard=false --disable-usage-stats --object-store-memory=100000000"
    line = [Path(sys.executable).with_name("ray"), "start", *options.split()]
    log = home / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(line, stdout=output, env=environment(PYTHONUNBUFFERED="1", **env)) as head,
    ):
        try:
            deadline = time.monotonic() + 120
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield f"127.0.0.1:{port}", env
        finally:
            head.terminate()


def test_the_figure_and_its_benchmarks(sweep):
    out, summary = sweep
    assert {kind for kind, _, _ in errors(summary)} == {"refh", "trbm", "rtrbm", "em"}
    benchmarks = list(summary["benchmarks"].values())
    assert benchmarks == sorted(benchmarks, reverse=True)
    assert benchmarks[2] < 1.15 * benchmarks[3]
    assert Image.open(out / "fig4.png").width > 500
    assert "| 20 |" in (out / "fig4.md").read_text()


def test_a_sweep_resumes(sweep):
    out, summary = sweep
    next((out / "runs").glob("*-refh-*")).unlink()
    kept = {path: path.stat().st_mtime_ns for path in (out / "runs").iterdir()}
    result = run("training.reproduce", "oscillator", "--out", out, *TINY, "--json")
    assert "4 of 5 runs are already done" in result.stderr
    assert errors(json.loads(result.stdout)) == errors(summary)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in kept.items())


def test_ray_gives_the_same_results(sweep, ray_cluster, tmp_path):
    address, env = ray_cluster
    options = ("--out", tmp_path, *TINY, "--ray", address, "--json")
    result = run("training.reproduce", "oscillator", *options, **env)
    assert result.returncode == 0, result.stderr
    assert errors(json.loads(result.stdout)) == errors(sweep[1])


def test_the_table_and_the_animation(tmp_path):
    summary = run_json("training.reproduce", "balls", "--out", tmp_path, "--models", "refh", *TINY)
    (result,) = summary["runs"]
    assert result["served"] < result["mean_field"]
    table = (tmp_path / "table1.md").read_text()
    assert "| rEFH | 1000 | 0.53 | not run |" in table
    assert f"{result['served'] / summary['copy_mse']:.2f}" in table
    assert Image.open(tmp_path / "reverse.gif").n_frames == 100


def test_the_full_presets_are_the_papers():
    runs = plan("oscillator", "full", None, None, None, None, None)
    assert sum(run.kind != "em" for run in runs) == 3 * 20 * 20
    assert len(plan("balls", "full", None, None, None, None, None)) == 6


@pytest.mark.parametrize("option", [("--models", "gru"), ("--sizes", "1,x"), ("--recipe", "best")])
def test_mistakes(tmp_path, option):
    assert_mistake(run("training.reproduce", "balls", "--out", tmp_path, *option), option[0])

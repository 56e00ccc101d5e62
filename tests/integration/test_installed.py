"""Installed outside the checkout, it trains and serves."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import environment, serving

ROOT = Path(__file__).parents[2]


def call(*line, **options):
    return subprocess.check_output([str(word) for word in line], text=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_and_serves(files, tmp_path, source):
    tree, site = tmp_path / "tree", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    shutil.copytree(ROOT, tree, ignore=ignored)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, tree)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ("git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@example.org")
        for step in ("init -q", "add .", "commit -qm tree --no-gpg-sign"):
            call(*git, *step.split())
        package = f"git+{tree.as_uri()}"
    offline = ("--no-index", "--no-deps", "--no-build-isolation")
    call(sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, package)
    shutil.rmtree(tree)

    outside = {"cwd": tmp_path, "env": environment(PYTHONPATH=str(site))}
    code = "import refh, refh_client, service, training.paper.sweep, sys; "
    code += "print(*(getattr(m, '__file__', '') for m in list(sys.modules.values())), sep='\\n')"
    loaded = call(sys.executable, "-c", code, **outside).splitlines()
    ours = ("refh", "training", "service", "clients")
    assert not [path for path in loaded for name in ours if path.startswith(str(ROOT / name))]

    scripts, data = site / "bin", files / "data.npz"
    call(scripts / "refh-fit", data, "--out", "m.safetensors", "--updates", 100, **outside)
    with serving("m.safetensors", launch=[scripts / "refh-serve"], **outside) as url:
        reply = call(
            scripts / "refh-replay", data, "--url", url, "--chunk", 100, "--json", **outside
        )
    assert json.loads(reply)["scores"]["mean_r2"] > 0.6

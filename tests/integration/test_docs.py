"""What the README and the manual show runs, and their links lead somewhere.

Commands get a test's address, and options that make them short.
"""

import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import savemat

import refh
from benchmarks.processes import ROOT, free_port
from tests.builders import labels_of, reaching, without_tracker
from tests.processes import assert_mistake, run, serving

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ONNX_PAGE = ROOT / "docs/elsewhere.md"
SHORTER = {
    "training.fit": "--updates 60 --hidden 16",
    "training.calibrate": "--updates 60",
    "training.compare": "--updates 60 --hidden 16 --models refh,kalman --label-seconds none",
    "training.reproduce": "--updates 20 --sizes 8 --seeds 1 --models refh --device cpu --jobs 1",
    "refh_client.replay": "--seconds 0.5",
}
MODULES = {"serve": "service", "replay": "refh_client.replay", "lsl": "refh_client.lsl"}


def blocks(language, pages=PAGES):
    pattern = f"```{language}\n(.*?)```"
    return [block for page in pages for block in re.findall(pattern, page.read_text(), re.DOTALL)]


def commands():
    lines = (re.split(r"\n(?! )", block.strip()) for block in blocks("sh"))
    return list(dict.fromkeys(re.sub(r" +# .*", "", line) for each in lines for line in each))


@pytest.fixture
def lab(files, recording, mixed, tmp_path, monkeypatch):
    """The files that the pages name. A file is recognised by its content, whatever its name."""
    monkeypatch.chdir(tmp_path)
    for name in ("session.npz", "session.nwb", "another.nwb", "friday.nwb"):
        shutil.copy(files / "data.npz", name)
    for seed, name in enumerate(("monday.nwb", "tuesday.nwb", "wednesday.nwb"), start=1):
        reaching(frames=600, seed=seed).save("day.npz")
        shutil.move("day.npz", name)
    for folder in ("models", "more-models", "sorted"):
        (tmp_path / folder).mkdir()
    for name in ("session", "monday", "week", "models/a", "more-models/b"):
        shutil.copy(files / "refh.safetensors", f"{name}.safetensors")
    day = {"spikes": recording.counts, "force": recording.behavior, "dt": 0.05}
    savemat("day0.mat", day | {"channel_ids": np.array(recording.channel_ids, dtype=object)})
    savemat("array.mat", {"tx": mixed.counts, "sbp": mixed.features, "velocity": mixed.behavior})
    frames, units = np.repeat(
        np.nonzero(recording.counts), recording.counts[recording.counts > 0], 1
    )
    np.save("sorted/spike_times.npy", frames * 1500 + np.arange(len(frames)) % 1500)
    np.save("sorted/spike_clusters.npy", units)
    (tmp_path / "sorted/params.py").write_text("sample_rate = 30000.\n")
    labels = "".join(f"{unit}\tgood\n" for unit in range(10))
    (tmp_path / "sorted/cluster_group.tsv").write_text(f"cluster_id\tgroup\n{labels}")
    hand = np.column_stack([np.arange(len(recording)) * 0.05, recording.behavior])
    np.savetxt("hand.csv", hand, delimiter=",", header="time,x,y", comments="")
    np.savetxt("estimates.csv", np.roll(recording.behavior, 1, axis=0), delimiter=",")


@pytest.mark.parametrize("line", commands(), ids=lambda line: line[:50])
def test_a_command(line, lab, url, needs, model, monkeypatch):
    program, *words = shlex.split(line.replace("127.0.0.1:8000", url.removeprefix("http://")))
    if program == "make":
        assert subprocess.run(["make", "-n", "-C", ROOT, *words], check=False).returncode == 0
    elif program == "pip":  # test_installed.py installs.
        extras = re.findall(r"\[(\w+)\]", words[-1])
        assert all(f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text() for extra in extras)
    elif program == "export":
        assert subprocess.check_output(
            ["bash", "-c", f"{line.replace('python', sys.executable)}; echo $REFH_API_KEY"]
        ).strip()
    elif program == "curl":
        needs("curl")
        assert json.loads(subprocess.check_output(["curl", "-sSf", "--noproxy", "*", *words]))
    elif program == "refh-export":
        pytest.importorskip("onnxruntime")
        without_tracker(model).save("session.safetensors")  # That exports far sooner.
        run_module("training.export", words, url, needs, monkeypatch)
        names = {}
        exec("\n".join(blocks("python", [ONNX_PAGE])), names)
        wanted = refh.load("session.safetensors").filter(names["recording"][:100]).decoded
        np.testing.assert_allclose(names["decoded"], wanted[-1:], rtol=1e-3)
        assert refh.load("chosen.safetensors").info.kind in ("kalman", "wiener")
    else:
        name = program.removeprefix("refh-")
        if program == "python":
            run_module(words[1], words[2:], url, needs, monkeypatch)
        else:
            run_module(MODULES.get(name, f"training.{name}"), words, url, needs, monkeypatch)


def run_module(module, words, url, needs, monkeypatch):
    words += SHORTER.get(module, "").split()
    if module == "service":
        if "--tls-cert" in words:
            needs("openssl")
            make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -out cert.pem"
            subprocess.run([*make.split(), "-keyout", "key.pem"], check=True, capture_output=True)
        with serving(*({"0.0.0.0": "127.0.0.1", "8000": "0"}.get(w, w) for w in words)) as address:
            assert address.startswith("http")
    elif module == "refh_client.lsl":  # It stops before it touches LSL; test_lsl.py confines that.
        pytest.importorskip("pylsl")
        assert_mistake(run(module, *words, "--url", f"http://127.0.0.1:{free_port()}"), "no reply")
    elif module in ("refh_client.replay", "training.reproduce"):
        result = run(module, *words, *["--url", url] * (module == "refh_client.replay"))
        assert result.returncode == 0, result.stderr
    else:
        monkeypatch.setattr(sys, "argv", [module, *words])
        with pytest.raises(SystemExit) as end:
            importlib.import_module(module).main()
        assert end.value.code == 0


def test_the_python(lab, url):
    block = reaching(40, seed=4)
    names = {"calibration_block": list(zip(block.counts, labels_of(block), strict=True))}
    for page in sorted(PAGES, key=lambda page: page.name == "README.md"):
        if page == ONNX_PAGE:  # Its Python runs after its command.
            continue
        names["counts"] = refh.read("session.npz").counts[0]
        code = "\n".join(blocks("python", [page]))
        exec(code.replace("http://127.0.0.1:8000", url), names)
    assert refh.load("session.safetensors").info.scores["mean_r2"] > 0.8
    assert names["steps"].decoded.shape == (499, 2)


def test_the_matlab(url, octave, tmp_path):
    script = "\n".join(["counts = ones(1, 12);", *blocks("matlab")])
    line = octave(script.replace("http://127.0.0.1:8000", url))
    assert "vel_x" in subprocess.check_output(line, cwd=tmp_path, text=True, timeout=120)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

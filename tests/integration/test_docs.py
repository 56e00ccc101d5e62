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
from contextlib import ExitStack

import numpy as np
import pytest
from scipy.io import savemat

import refh
import training
from benchmarks.processes import ROOT, free_port
from tests.builders import labels_of, reaching, without_tracker
from tests.processes import assert_mistake, run, serving

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ONNX_PAGE = ROOT / "docs/elsewhere.md"
TUTORIAL = ROOT / "docs/tutorial.md"
STEP_PAGE = ROOT / "docs/step.md"
OTHER_PAGES = [page for page in PAGES if page != TUTORIAL]
SHORTER = {
    "training.fit": "--updates 60 --hidden 16",
    "training.calibrate": "--updates 60",
    "training.compare": "--updates 60 --hidden 16 --models refh,kalman --label-seconds none",
    "training.reproduce": "--updates 20 --sizes 8 --seeds 1 --models refh --device cpu --jobs 1",
    "refh_client.replay": "--seconds 0.5",
}
MODULES = {"serve": "service", "replay": "refh_client.replay", "lsl": "refh_client.lsl"}


def blocks(language, pages=OTHER_PAGES):
    pattern = f"```{language}\n(.*?)```"
    return [block for page in pages for block in re.findall(pattern, page.read_text(), re.DOTALL)]


def commands(pages=OTHER_PAGES):
    texts = [block.strip().replace("\\\n", "") for block in blocks("sh", pages)]
    lines = [re.split(r"\n(?! )", text) for text in texts]
    return list(dict.fromkeys(re.sub(r" +# .*", "", line) for each in lines for line in each))


@pytest.fixture
def lab(files, recording, mixed, tmp_path, monkeypatch):
    """The files that the pages name. A file is recognised by its content, whatever its name."""
    monkeypatch.chdir(tmp_path)
    for name in ("day1.npz", "day1.nwb"):
        shutil.copy(files / "data.npz", name)
    for seed, name in enumerate(("day2.nwb", "day3.nwb"), start=1):
        reaching(frames=600, seed=seed).save("day.npz")
        shutil.move("day.npz", name)
    for folder in ("models", "more-models", "sorted"):
        (tmp_path / folder).mkdir()
    for name in ("day1", "days", "models/a", "more-models/b"):
        shutil.copy(files / "refh.safetensors", f"{name}.safetensors")
    day = {"spikes": recording.counts, "force": recording.behavior, "dt": 0.05}
    savemat("day1.mat", day | {"channel_ids": np.array(recording.channel_ids, dtype=object)})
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
    elif program == "curl" and line in commands([ROOT / "README.md"]):
        needs("curl")
        assert_the_readme_s_reply(line)
    elif program == "curl":
        needs("curl")
        assert json.loads(subprocess.check_output(["curl", "-sSf", "--noproxy", "*", *words]))
    elif program == "refh-export":
        pytest.importorskip("onnxruntime")
        without_tracker(model).save("day1.safetensors")  # That exports far sooner.
        run_module("training.export", words, url, needs, monkeypatch)
        names = {}
        exec("\n".join(blocks("python", [ONNX_PAGE])), names)
        wanted = refh.load("day1.safetensors").filter(names["recording"][:100]).decoded
        np.testing.assert_allclose(names["decoded"], wanted[-1:], rtol=1e-3)
        assert refh.load("chosen.safetensors").info.kind in ("kalman", "wiener")
    else:
        run_module(module_of(program), words, url, needs, monkeypatch)


def module_of(program):
    name = program.removeprefix("refh-")
    return MODULES.get(name, f"training.{name}")


def assert_the_readme_s_reply(line):
    """Its request is for the demo's model, and the reply that it shows has the real fields."""
    training.fit_model(refh.read("sim:day1"), model="kalman").save("day1.safetensors")
    with serving("day1.safetensors") as url:
        words = shlex.split(line.replace("127.0.0.1:8000", url))
        reply = json.loads(subprocess.check_output([*words, "-sSf", "--noproxy", "*"]))
    (shown,) = blocks("text", [ROOT / "README.md"])
    shown = json.loads(shown.replace(", ...", ""))
    assert list(shown) == list(reply)
    assert list(shown["decoded"]) == list(reply["decoded"])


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


def test_the_python(lab, url, model):
    block = reaching(40, seed=4)
    names = {"calibration_block": list(zip(block.counts, labels_of(block), strict=True))}
    for page in sorted(OTHER_PAGES, key=lambda page: page.name == "README.md"):
        if page in (ONNX_PAGE, STEP_PAGE):  # Each of those is run by another test.
            continue
        names["counts"] = refh.read("day1.npz").counts[0]
        code = "\n".join(blocks("python", [page]))
        exec(code.replace("http://127.0.0.1:8000", url), names)
    assert refh.load("day1.safetensors").info.scores["mean_r2"] > 0.8
    assert names["steps"].decoded.shape == (499, 2)
    first_frame = np.array([[1, 0, 2, 4, 1, 0, 0, 3, 1, 2, 0, 1]])
    np.testing.assert_array_equal(names["decoded"], model.filter(first_frame).decoded[0])


def test_the_tutorial_from_start_to_end(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    url = None
    names = {}
    with ExitStack() as running:
        for language, block in re.findall("```(sh|python)\n(.*?)```", TUTORIAL.read_text(), re.S):
            if language == "python":
                exec(block.replace("http://127.0.0.1:8000", url), names)
                continue
            for program, *words in map(shlex.split, block.splitlines()):
                if program == "refh-serve":
                    url = running.enter_context(serving(*words))
                else:
                    run_module(module_of(program), words, url, None, monkeypatch)
    assert len(refh.read("block.npz")) == 1200
    assert (tmp_path / "comparison/report.html").exists()
    _, tracked, learned = re.findall(r"\nR² mean +(\S+)", capsys.readouterr().out)
    assert float(learned) > float(tracked) + 0.04


def test_every_error_code_is_explained():
    source = "".join(path.read_text() for path in (ROOT / "service").rglob("*.py"))
    raised = set(re.findall(r'\(\s*([45]\d\d),\s+"([a-z_]+)"', source))
    explained = re.findall(r"^\| (\d+) \| `(\w+)` ", (ROOT / "docs/errors.md").read_text(), re.M)
    assert len(raised) > 40
    assert raised == set(explained)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in PAGES} - {"README.md"}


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

"""`compare` and `calibrate` as commands, with names that a page or a spreadsheet might run."""

import base64
import csv
import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import refh
import training
from refh_client import Client
from tests.builders import another_day, pointing, reaching
from tests.processes import assert_mistake, run, run_json, serving

pytestmark = pytest.mark.slow

NAMES = ["<script>alert(1)</script>", "=1+1", "side"]
SMALL = ("--models", "refh,kalman,mlp", "--hidden", 24, "--updates", 300, "--device", "cpu")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("compared"), pointing()
    recording = replace(
        base,
        behavior=np.column_stack([reaching().behavior[:, 0], base.behavior]),
        behavior_names=NAMES,
        behavior_types=["value", "degrees", "category"],
        channel_ids=[f"<img src=x>${n}" for n in range(12)],
    )
    recording.save(folder / "<b>.npz")
    line = (
        "training.compare",
        folder / "<b>.npz",
        "--out",
        folder / "out",
        "--holdout",
        0.4,
        *SMALL,
    )
    return folder / "out", recording, line, run_json(*line, "--label-seconds", 15)


def test_the_result_is_that_of_the_checkpoints(compared):
    out, recording, _, result = compared
    assert json.loads((out / "results.json").read_text()) | {"report": result["report"]} == result
    for kind, own in result["kinds"].items():
        scores = training.score(refh.load(out / own["checkpoint"]), recording, 0.4)
        r2 = scores["mean_r2"], scores["angles"]["=1+1"]["r2"], scores["categories"]["side"]["r2"]
        assert own["r2"]["value"] == pytest.approx(np.mean(r2), abs=1e-5), kind
        assert own["r2"]["interval"][0] < own["r2"]["value"] < own["r2"]["interval"][1]
        assert own["next_frame"]["value"] == pytest.approx(scores["bits_per_spike"], 1e-4)
        assert [point["seconds"] for point in own["labels"]] == [15, 45]
        windows = own["labels"][0]["windows"]
        assert len(set(windows)) == 3
        assert own["labels"][0]["r2"] == pytest.approx(np.mean(windows))
        assert own["labels"][0]["range"] == [min(windows), max(windows)]
        assert own["lost"][0]["r2"] > own["lost"][-1]["r2"] > 0
    best = max(result["kinds"], key=lambda kind: result["kinds"][kind]["r2"]["value"])
    assert best in result["verdict"]
    assert result["winner"] in (best, None)


def test_names_stay_text_and_the_page_stands_alone(compared):
    out, *_, result = compared
    page = Page(out / "report.html")
    assert not page.tags & {"script", "b", "link"}
    assert all(words in page.text for words in (*NAMES, "<b>.npz", result["verdict"]))
    assert "Fitted with --updates 300: refh." in page.text
    assert "default settings" not in page.text
    assert "mean error =1+1, degrees" in page.text
    assert len(page.sources) == 4
    for source in page.sources:
        head, _, data = source.partition(",")
        assert head == "data:image/svg+xml;base64"
        assert b"<script" not in base64.b64decode(data)
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        assert {row["output"] for row in csv.DictReader(file)} == {NAMES[0], "'=1+1", "side", ""}


def test_a_second_run_keeps_the_checkpoints(compared):
    *_, line, result = compared
    again = run(*line, "--label-seconds", "none")
    assert again.stderr.count("Keeping") == 3
    assert result["verdict"] in again.stdout


def test_the_users_own_decoders_enter_it(compared, tmp_path):
    out, recording, line, before = compared
    shutil.copytree(out, tmp_path / "out")
    np.save(tmp_path / "copy.npy", refh.load(out / "kalman.safetensors").filter(recording).decoded)
    np.savetxt(tmp_path / "late.txt", np.roll(recording.behavior, 1, axis=0)[900:])
    line = (*line, "--out", tmp_path / "out", "--label-seconds", "none")
    own = ["--external", f"copy={tmp_path}/copy.npy", "--external", f"+<b>={tmp_path}/late.txt"]
    shown = run(*line, *own).stdout
    result = json.loads((tmp_path / "out/results.json").read_text())

    copy, late, kalman = result["kinds"]["copy"], result["kinds"]["+<b>"], before["kinds"]["kalman"]
    assert copy["r2_by_output"][NAMES[0]] == kalman["r2_by_output"][NAMES[0]]
    assert copy["feel"] == kalman["feel"]
    assert late["feel"]["mean"]["lag_s"] == pytest.approx(0.05, abs=0.005)
    assert result["verdicts"]["decoding"]["leader"] == "+<b>"
    assert all(words in shown for words in ("+<b>", "jitter at rest", "+50 ms"))
    page = Page(tmp_path / "out/report.html")
    assert "b" not in page.tags
    assert "+<b> is your own decoder, from late.txt" in page.text
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        assert ("'+<b>", "lag_s") in {(row["kind"], row["measure"]) for row in csv.DictReader(file)}
    assert_mistake(run(*line, "--external", f"mine={tmp_path}/absent.csv"), "no such file")


def test_probabilities_are_served(compared):
    out, recording, *_ = compared
    wanted = refh.load(out / "refh.safetensors").filter(recording.counts[:9]).probabilities["side"]
    with serving(out) as url, Client(url) as client:
        many = client.observe_many("s", recording.counts[:8], model="refh").probabilities["side"]
        last = client.observe("s", recording.counts[8]).probabilities["side"]
        assert client.observe("s", recording.counts[9], include=["hidden"]).probabilities == {}
    assert list(many) == ["=1+1", "<script>", "right"]
    for kind, values in wanted.items():
        np.testing.assert_array_equal([*many[kind], last[kind]], values)


def test_without_behaviour_the_next_frame_decides(files, tmp_path):
    line = ("training.compare", files / "data.npz", "--out", tmp_path)
    result = run_json(*line, *SMALL, "--behavior", "none")
    assert (list(result["kinds"]), list(result["skipped"])) == (["refh"], ["kalman", "mlp"])
    assert "bits per spike" in Page(tmp_path / "report.html").text
    assert_mistake(run(*line, "--models", "refh,best"), "'best'")
    assert_mistake(run(*line, "--label-seconds", "soon"), "--label-seconds")


def test_calibrate_leaves_the_original_alone(files, tmp_path):
    old, day, out = files / "refh.safetensors", tmp_path / "day.npz", tmp_path / "new.safetensors"
    before = old.read_bytes()
    another_day().save(day)
    assert_mistake(run("training.calibrate", old, day, "--out", old), "overwrite")
    result = run("training.calibrate", old, day, "--out", out, "--stop-s", 50, "--updates", 200)
    for words in ("that are dead: ch5", "1000 labelled frames", "before", "R² vel_x"):
        assert words in result.stdout
    assert old.read_bytes() == before
    assert training.score(refh.load(out), another_day()[1000:])["mean_r2"] > 0.7

"""From a lab's file to a live stream, with the commands alone."""

import shlex

import numpy as np
from PIL import Image

import refh
from benchmarks.processes import ROOT
from tests.processes import assert_mistake, run, run_json, serving
from tests.samples import as_events, cell, spike_trains, write_mat


def test_an_unclear_file_gets_the_command_that_settles_it(recording, tmp_path):
    variables = {"m1": recording.counts.T, "pmd": recording.counts.T[:5], "pos": recording.behavior}
    times = {"vel": recording.behavior, "t": np.arange(len(recording)) / 20}
    path = write_mat(tmp_path / "day 1.mat", {"data": variables | times})
    unclear = run("training.describe", path)
    assert unclear.returncode == 2
    assert "data.pmd  5 by 1500" in unclear.stdout
    settled = run(*shlex.split(unclear.stderr.partition("For example: ")[2])[2:])
    assert "1,500 frames of 12 channels at 50 ms" in settled.stdout
    assert "it could be any of data.pos, data.vel" in settled.stdout

    reading, out = ("--counts", "m1", "--behavior", "vel"), tmp_path / "m.safetensors"
    assert_mistake(run("training.fit", path, "--out", out), "--counts data.m1")
    scores = run_json("training.fit", path, *reading, "--model", "wiener", "--out", out)["scores"]
    assert run_json("training.evaluate", out, path, *reading)["scores"] == scores
    with serving(out) as url:
        replayed = run_json("refh_client.replay", path, *reading, "--url", url, "--chunk", 500)
    np.testing.assert_allclose(replayed["scores"]["mean_r2"], scores["mean_r2"], rtol=1e-5)


def test_names_stay_text_in_what_is_printed_drawn_and_saved(tmp_path):
    names = ["$\\frac{", "=1+1", "[red]x\x1b[2J", "007", "神経"]
    rows = (
        f"{names[unit]},{time}\n" for unit, time in zip(*as_events(spike_trains()), strict=True)
    )
    (path := tmp_path / "spikes.csv").write_text("unit,time\n" + "".join(rows), encoding="utf-8")
    saved, picture = tmp_path / "saved.npz", tmp_path / "raster.png"
    result = run("training.describe", path, "--save", saved, "--plot", picture)
    assert (result.returncode, result.stderr) == (0, "")
    assert "[red]x\\x1b[2J" in result.stdout
    assert set(refh.read(saved).channel_ids) == set(names)
    assert np.asarray(Image.open(picture)).std() > 10


def test_the_facts_as_json(tmp_path):
    trains = [*spike_trains(2), np.zeros(0)]
    path = write_mat(tmp_path / "a.mat", {"units": cell(trains)})
    facts = run_json("training.describe", path, "--bin-ms", 50, "--stop-s", 20)
    assert (facts["frames"], facts["silent"], facts["gaps_s"]) == (400, ["2"], [])
    np.testing.assert_allclose(facts["rates_hz"], [len(train) / 20 for train in trains])
    assert_mistake(run("training.describe", path, "--save", path), "overwrite")


def test_a_checkpoint_is_described_whatever_its_name(model, tmp_path):
    path = tmp_path / "no ending"
    model.save(path)
    facts = run_json("training.describe", path)
    assert (facts["model_hash"], facts["format_version"], facts["tracks"]) == (model.hash, 2, True)
    assert facts["channel_ids"] == list(model.info.channel_ids)
    shown = run("training.describe", path).stdout
    for words in ("12 channels in 50 ms", "vel_x, vel_y", f"{model.info.scores['mean_r2']:.4f}"):
        assert words in shown

    assert_mistake(run("training.describe", path, "--bin-ms", 20), "is a checkpoint")
    assert_mistake(run("training.fit", path, "--out", tmp_path / "m"), "give a recording")
    path.write_bytes(bytes(model)[:-100])
    assert_mistake(run("training.describe", path), "truncated")


def test_what_a_checkpoint_has_learned_is_described():
    shown = run("training.describe", ROOT / "tests/released/v2/learned.safetensors").stdout
    assert "live labels" in shown
    assert "no held-out scores" in shown


def test_a_checkpoint_of_the_first_release_is_described():
    shown = run("training.describe", ROOT / "tests/released/v1/categories.safetensors").stdout
    for words in ("format version 1", "side (=1+1, <script>, right)", "(degrees)", "accuracy side"):
        assert words in shown

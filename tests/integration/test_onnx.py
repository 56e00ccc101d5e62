"""Exported graphs in ONNX Runtime, against the library."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import refh
from refh.models import KINDS
from tests.builders import another_day, pointing, quick_fit, reaching, with_power, without_tracker
from tests.processes import assert_mistake, run, run_json

onnx = pytest.importorskip("onnx")
graphs = pytest.importorskip("benchmarks.graphs")
onnx_graph = pytest.importorskip("training.onnx_graph")

pytestmark = pytest.mark.slow

OWN_STEPS = sorted({cls: kind for kind, cls in KINDS.items()}.values())
"""One kind of each class of dynamics."""


def assert_agrees(graph, model, streams):
    """Step (B, T, N) frames as one batch from a state of zeros, and compare every output."""
    outputs = graphs.run_graph(graph, np.array(streams))
    wanted = [model.filter(np.ma.masked_invalid(frames)) for frames in streams]
    names = ["decoded", "prediction"] + ["filtered"] * (wanted[0].filtered is not None)
    assert list(outputs) == names
    for name, ours in outputs.items():
        theirs = np.stack([getattr(steps, name) for steps in wanted]).astype(np.float64)
        assert (abs(ours - theirs) <= 0.01 * theirs.std((0, 1)) + 1e-6 * abs(theirs)).all(), name


def with_faults(recording):
    """The frames with a gap, a missing channel, a burst and a wild channel."""
    frames = recording.frames()
    frames[200:250] = frames[300:400, 2] = np.nan
    frames[500:505, :4] += 40
    frames[600:700, 1] = 50
    return frames


def test_the_command_exports_tracking_and_guards(tmp_path):
    curved = reaching(3500)
    curved.behavior[:, 0] = abs(curved.behavior[:, 0])
    model = quick_fit(curved)
    assert model.core.decoder.has_perceptron
    model.save(tmp_path / "model.safetensors")
    out = tmp_path / "model.onnx"
    result = run_json("training.export", tmp_path / "model.safetensors", "--out", out)
    assert result["inputs"] == {"state": result["outputs"]["next_state"], "counts": 12}

    graph = onnx.load(out)
    onnx.checker.check_model(graph, full_check=True)
    metadata = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert (metadata["model_hash"], metadata["output_names"]) == (model.hash, ["vel_x", "vel_y"])
    assert b".py" not in out.read_bytes()
    later = reaching(10_000, seed=1)
    tripled = replace(later, counts=later.counts * (1 + np.arange(12) % 3))
    assert_agrees(out.read_bytes(), model, [with_faults(tripled)])


def test_features_angles_and_categories():
    recording = with_power(pointing())
    model = quick_fit(recording, "kalman")
    frames = recording.frames()
    rescaled = frames.copy()
    rescaled[500:, 4:] *= 100
    graph = onnx_graph.export_step(model).SerializeToString()
    assert_agrees(graph, model, [with_faults(recording), rescaled, frames])


@pytest.mark.parametrize("kind", [kind for kind in OWN_STEPS if kind != "refh"])
def test_each_kind(trained, kind):
    """Tracking is the same for all, and takes most of an export's time."""
    model = without_tracker(trained(kind))
    graph = onnx_graph.export_step(model).SerializeToString()
    streams = [reaching(seed=1).frames(), another_day().frames(), with_faults(reaching(seed=2))]
    assert_agrees(graph, model, np.array(streams)[:, :800])


def test_elimination_solves():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(5, 12, 30))
    matrices = factors @ factors.mT + np.eye(12)
    columns = rng.normal(size=(5, 12, 1))
    ours = onnx_graph.solve_positive_definite(torch.tensor(matrices), torch.tensor(columns))
    np.testing.assert_allclose(ours, np.linalg.solve(matrices, columns))


def test_mistakes(files):
    checkpoint = files / "refh.safetensors"
    assert_mistake(run("training.export", checkpoint, "--out", checkpoint), "overwrite")
    assert_mistake(run("training.export", files / "data.npz", "--out", "a.onnx"), "safetensors")
    assert refh.load(checkpoint).info.kind == "refh"

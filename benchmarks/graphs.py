"""Running a model's exported graph in ONNX Runtime, beside the library."""

from typing import Any

import numpy as np
import onnxruntime

import refh
from refh.arrays import Floats
from training.onnx_graph import export_step


def session_of(graph: bytes) -> Any:
    """Return a session of ONNX Runtime that runs a graph on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options)


def run_graph(graph: bytes, streams: Floats) -> dict[str, Floats]:
    """Step (B, T, N) frames as one batch from a state of zeros. Return each (B, T, *) output."""
    session = session_of(graph)
    state = np.zeros((len(streams), session.get_inputs()[0].shape[1]), dtype=np.float32)
    rows = []
    for counts in streams.astype(np.float32).swapaxes(0, 1):
        state, *outputs = session.run(None, {"state": state, "counts": counts})
        rows.append(outputs)
    names = [output.name for output in session.get_outputs()[1:]]
    columns = [np.stack(column, axis=1) for column in zip(*rows, strict=True)]
    return dict(zip(names, columns, strict=True))


def largest_differences(model: refh.Model, frames: Floats) -> dict[str, float]:
    """Return each output's largest difference over (T, N) frames, in its standard deviations.

    A column that hardly varies, such as a dead channel's, is judged by a hundredth of their mean.
    """
    outputs = run_graph(export_step(model).SerializeToString(), frames[None])
    steps = model.filter(np.ma.masked_invalid(frames))
    differences = {}
    for name, values in outputs.items():
        wanted = getattr(steps, name)
        sd = wanted.std(axis=0)
        differences[name] = float((abs(values[0] - wanted) / np.maximum(sd, sd.mean() / 100)).max())
    return differences

"""One filter step as an ONNX graph, traced from `Core.step` as it runs on torch.

The graph's state is a stream's state and then one more number, which is zero until the first step.
So a caller starts a stream with zeros, and need not know the model's own initial state.
"""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import refh
from refh.arrays import join
from refh.core import Core

OPSET = 18
"""The lowest that torch's exporter writes. ONNX Runtime has it from version 1.14 on."""

_TRACED_BATCH = 2
"""The exporter takes an axis of length one to be fixed."""


class _Step(torch.nn.Module):
    """A model's step, from (B, S) states and (B, N) counts to the outputs by name."""

    def __init__(self, core: Core) -> None:
        super().__init__()
        self.core = core.map(torch.tensor)
        self.initial = self.core.initial_state(1)

    def forward(self, state: Tensor, counts: Tensor) -> dict[str, Tensor]:
        """Do what `Core.step` and `Core.read` do, without the branch on missing counts."""
        core = self.core
        has_started = state[:, -1:] > 0
        before = torch.where(has_started, state[:, :-1], self.initial)
        with _ExportableCalls():
            frame, screened = core.split_screened(core.screen(before, counts))
            after = core.step_partial(screened, frame)
            reading = core.read(after)
        outputs = {
            "next_state": join([after, torch.ones_like(state[:, -1:])]),
            "decoded": core.outputs.decode(reading.targets),
            "prediction": core.parts(after).prediction,
        }
        if reading.filtered is not None:
            outputs["filtered"] = reading.filtered
        return outputs


class _ExportableCalls(TorchFunctionMode):
    """Replaces the calls of torch that the exporter cannot translate with ones that it can."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is torch.linalg.solve:  # ONNX has no such operator.
            function = solve_positive_definite
        elif function is Tensor.clip:  # The exporter fails on bounds such as (0.5, 1).
            function = _clip_one_side_at_a_time
        return function(*arguments, **(options or {}))


def _clip_one_side_at_a_time(values: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Do what `Tensor.clip` does."""
    if min is not None:
        values = torch.maximum(values, torch.as_tensor(min, dtype=values.dtype))
    if max is not None:
        values = torch.minimum(values, torch.as_tensor(max, dtype=values.dtype))
    return values


def solve_positive_definite(matrices: Tensor, columns: Tensor) -> Tensor:
    """Solve (B, J, J) systems for (B, J, 1) columns by Gauss-Jordan elimination.

    A positive definite matrix needs no exchange of rows, so the steps do not depend on the values.
    """
    size = matrices.shape[1]
    identity = torch.eye(size, dtype=matrices.dtype)
    augmented = torch.cat([matrices, columns], dim=2)
    for index in range(size):
        pivot = slice(index, index + 1)
        row = augmented[:, pivot] / augmented[:, pivot, pivot]
        # This clears the pivot's column in the other rows, and scales its own row.
        augmented = augmented - (augmented[:, :, pivot] - identity[:, pivot]) * row
    return augmented[:, :, size:]


def state_size(model: refh.Model) -> int:
    """Return S, the length of the graph's state."""
    return model.core.size + 1


def export_step(model: refh.Model) -> onnx.ModelProto:
    """Return the graph of a model's step, with the meaning of its columns as metadata."""
    step = _Step(model.core).eval()
    state = torch.zeros(_TRACED_BATCH, state_size(model))
    counts = torch.tensor(model.core.typical_frame()).repeat(_TRACED_BATCH, 1)
    # This also fills the weights' cached properties, which must not be made during the tracing.
    output_names = list(step(state, counts))
    with _quiet_exporter():
        program = torch.onnx.export(
            step,
            (state, counts),
            input_names=["state", "counts"],
            output_names=output_names,
            dynamic_shapes={"state": {0: "batch"}, "counts": {0: "batch"}},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    # The exporter notes each node's source, with the paths of the machine that it ran on.
    for node in graph.graph.node:
        node.ClearField("metadata_props")
    graph.graph.ClearField("metadata_props")
    onnx.helper.set_model_props(graph, _metadata(model))
    return graph


def _metadata(model: refh.Model) -> dict[str, str]:
    """Return what a program needs to know about the graph's columns, each value as JSON."""
    info = model.info
    values = {
        "kind": info.kind,
        "model_hash": model.hash,
        "bin_s": info.bin_s,
        "lead_s": info.lead_s,
        "channel_ids": info.channel_ids,
        "feature_ids": info.feature_ids,
        "output_names": info.output_names,
        "output_types": info.output_types,
        "categories": info.categories,
    }
    return {key: json.dumps(value) for key, value in values.items()}


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the exporter's remarks about its own internals, on which a user cannot act."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)

"""The rules for using a GPU, on torch's CPU and on stand-ins for CUDA."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.torch_version import TorchVersion

import refh
from refh import devices
from refh.backends import initial_state
from refh.compiled import CompiledBackend
from service.engine import torch_backend
from service.engine.backends import BackendChooser
from service.engine.torch_backend import TorchBackend
from training.learning.cuda_graphs import GraphedUpdate

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def card(monkeypatch):
    """A card that torch calls available. The mock is what makes a tensor on it."""
    ones = Mock(return_value=torch.ones(2, 2))
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    return ones


def test_a_card_that_computes_is_chosen(card):
    assert devices.resolve_device("auto") == "cuda"
    assert card.call_args.kwargs == {"device": "cuda"}


def test_a_card_without_kernels_is_passed_over_or_refused(card):
    card.side_effect = RuntimeError(f"{NO_KERNELS}\nFor debugging consider ...")
    with pytest.warns(UserWarning, match=rf"\({NO_KERNELS}\), so the CPU is used"):
        assert devices.resolve_device("auto") == "cpu"
    with pytest.raises(refh.OptionError, match=rf"\({NO_KERNELS}\); install .* --device cpu"):
        devices.resolve_device("cuda")


def test_streams_leave_the_device_alone_while_a_model_is_moved_to_it(
    model, trained, recording, monkeypatch
):
    chooser = BackendChooser("cpu")
    chooser.prepare([model])
    backend = chooser.choose(model, rows=1, exact=True)
    on_device = Mock(wraps=backend._advance)
    monkeypatch.setattr(backend, "_advance", on_device)
    states = [initial_state(model.core)]
    decoded = []

    def serve_a_frame():
        counts = recording.frames(slice(len(decoded), len(decoded) + 1))
        result = chooser.choose(model, rows=1, exact=True).step(states, counts, ["decoded"])
        states[:] = result.states
        decoded.append(result.outputs["decoded"][0])

    capturing = threading.Event()
    may_finish = threading.Event()

    def slow_backend(core, device):
        capturing.set()
        assert may_finish.wait(60)
        return TorchBackend(core, device)

    monkeypatch.setattr(torch_backend, "TorchBackend", slow_backend)
    serve_a_frame()
    new_model = trained("wiener")
    with ThreadPoolExecutor(1) as thread:
        preparing = thread.submit(chooser.prepare, [model, new_model])
        assert capturing.wait(60)
        serve_a_frame()
        steps_on_device = on_device.call_count
        may_finish.set()
        preparing.result()
    serve_a_frame()

    assert steps_on_device == 1
    assert on_device.call_count == 2
    assert type(chooser.choose(new_model, rows=1, exact=True)) is TorchBackend
    np.testing.assert_allclose(decoded, model.filter(recording.counts[:3]).decoded, rtol=1e-3)


def test_a_model_that_fails_to_move_is_not_tried_again(model, monkeypatch):
    failing = Mock(side_effect=RuntimeError("CUDA out of memory"))
    monkeypatch.setattr(torch_backend, "TorchBackend", failing)
    chooser = BackendChooser("cpu")
    with pytest.raises(RuntimeError, match="out of memory"):
        chooser.prepare([model])
    chooser.prepare([model])
    assert failing.call_count == 1
    assert type(chooser.choose(model, rows=1, exact=True)) is CompiledBackend


def test_a_model_that_is_no_longer_served_leaves_the_device(model):
    chooser = BackendChooser("cpu")
    chooser.prepare([model])
    chooser.prepare([])
    assert type(chooser.choose(model, rows=1, exact=True)) is CompiledBackend


@pytest.mark.parametrize(
    ("version", "registrations"), [("2.6.0", 1), ("2.13.1+cu130", 1), ("2.14.0+cu130", 0)]
)
def test_a_generator_is_registered_only_where_torch_needs_that(monkeypatch, version, registrations):
    cuda = Mock(graph=Mock(return_value=nullcontext()))
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    update = GraphedUpdate(Mock(), generator=Mock(device=torch.device("cuda")))
    for _ in range(5):
        update()
    graph = cuda.CUDAGraph.return_value
    assert graph.register_generator_state.call_count == registrations
    assert graph.replay.call_count == 2

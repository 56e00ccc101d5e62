"""The engine's batching and limits, which a test over a socket cannot time exactly."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from refh.arrays import stack_rows
from refh.backends import initial_state
from refh.compiled import CompiledBackend
from service import limits
from service.engine import backends, torch_backend
from service.engine.backends import BackendChooser
from service.engine.budget import MemoryBudget
from service.engine.bulk import observe_bulk
from service.engine.torch_backend import TorchBackend
from service.http.bodies import BodyReader
from service.problems import Problem
from service.protocol.json_form import OneFrame
from service.protocol.observation import Observation
from service.stores.memory import MemoryStore
from tests.builders import CHANNELS, engine_of


class Slow(MemoryStore):
    """Other requests run during each write, as they do with Redis."""

    def __init__(self):
        super().__init__()
        self.commits = []

    async def swap_all(self, changes):
        self.commits.append(len(changes))
        await asyncio.sleep(0)
        return await super().swap_all(changes)


def frame(stream, level=1, **options):
    return Observation(stream, OneFrame([level] * CHANNELS), **options)


def together(*calls):
    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def seqs(results):
    return [result.changes[0].new.last.seq for result in results]


def test_waiting_frames_share_a_step_and_a_commit_and_keep_their_bits(model):
    engine = engine_of(model, store=(store := Slow()))
    together(*(engine.observe(frame(f"s{n}")) for n in range(20)))
    store.commits.clear()
    results = together(*(engine.observe(frame(f"s{n % 20}", n)) for n in range(23)))
    assert (store.commits, seqs(results)) == ([20, 3], [1] * 20 + [2] * 3)
    for n, result in enumerate(results[:20]):
        wanted = model.filter([[1] * CHANNELS, [n] * CHANNELS]).filtered[1:]
        np.testing.assert_array_equal(result.outputs["filtered"], wanted)


def test_a_failed_batch_advances_nothing_and_the_next_one_works(model, monkeypatch):
    engine = engine_of(model)
    together(*(engine.observe(frame(name)) for name in "ab"))
    with monkeypatch.context() as patch:
        patch.setattr(CompiledBackend, "step", lambda *_: 1 / 0)
        failures = together(*(engine.observe(frame(name)) for name in "ab"))
    assert [type(failure) for failure in failures] == [ZeroDivisionError] * 2
    assert seqs(together(engine.observe(frame("a")))) == [1]


@pytest.mark.parametrize("on", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_copies_of_a_stream_never_outvote_the_store(model, recording, monkeypatch, on):
    monkeypatch.setattr(torch_backend, "SLOTS", 5)
    store, rng = MemoryStore(), np.random.default_rng(0)
    replicas, sent = [engine_of(model, BackendChooser(on), store) for _ in range(2)], {}
    for replica in replicas:
        replica.backends.prepare([model])
    for _ in range(60):
        names = [f"s{n}" for n in rng.permutation(7)[:3]]
        requests = [frame(name, int(rng.integers(5)), index=n) for n, name in enumerate(names)]
        (result,) = together(observe_bulk(replicas[int(rng.random() < 0.2)], requests))
        assert (result.refused, sum(len(group.requests) for group in result.groups)) == ({}, 3)
        for group in result.groups:
            for request, ours in zip(group.requests, group.outputs["prediction"], strict=True):
                (history := sent.setdefault(request.stream, [])).append(request.counts.values)
                np.testing.assert_allclose(ours, model.filter(history).prediction[-1], rtol=1e-3)


def test_a_resident_state_is_not_uploaded_again(model):
    backend = TorchBackend(model.core, "cpu")
    counts = np.ones((1, CHANNELS), np.float32)
    first = backend.step([initial_state(model.core)], counts, ()).states
    resident = backend.step(first, counts, ()).states
    states = backend.step(first, counts, ()).states  # As if the last write had failed.
    assert states == resident
    backend._states += 1  # Behind its back, which shows only if it trusts its own copy.
    trusting = backend.step(states, counts, ()).states
    uploaded = backend.step([bytes(bytearray(states[0]))], counts, ()).states
    assert abs(stack_rows(trusting) - stack_rows(uploaded)).max() > 0.1


def test_a_failed_step_on_the_device_loses_no_slot(model, monkeypatch):
    monkeypatch.setattr(torch_backend, "SLOTS", 2)
    backend = TorchBackend(model.core, "cpu")
    states = [initial_state(model.core)] * 2
    counts = np.ones((2, CHANNELS), np.float32)
    wanted = backend.step(states, counts, ()).states
    with pytest.raises(ValueError, match="broadcast"):
        backend.step(wanted, counts[:, :3], ())
    assert backend.step(states, counts, ()).states == wanted


def test_auto_sends_only_large_bulk_batches_to_the_device(model, monkeypatch):
    monkeypatch.setattr(backends, "break_even", lambda *_: 4)
    chooser = BackendChooser("cpu", if_faster=True)
    chooser.prepare([model])
    assert type(chooser.choose(model, rows=3, exact=False)) is CompiledBackend
    assert type(chooser.choose(model, rows=4, exact=False)) is TorchBackend
    assert type(chooser.choose(model, rows=9, exact=True)) is CompiledBackend


def test_the_queue_of_a_stream_is_bounded(model, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_PER_STREAM", 3)
    engine = engine_of(model, store=Slow())
    *served, refused = together(*(engine.observe(frame("s")) for _ in range(4)))
    assert (seqs(served), refused.status) == ([0, 1, 2], 429)
    assert refused.headers() == [(b"retry-after", b"1")]


def test_a_cancelled_request_gives_up_its_lock(model):
    async def scenario():
        engine = engine_of(model, store=Slow())
        first, second, third = (asyncio.create_task(engine.observe(frame("s"))) for _ in range(3))
        await asyncio.sleep(0)
        second.cancel()
        return seqs([await first, await third])

    assert asyncio.run(scenario()) == [0, 1]


def test_a_stalled_body_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "BODY_S", 0.01)
    bodies = BodyReader(MemoryBudget(), catalog=None)
    headers = {b"content-length": b"9"}
    errors = together(*(bodies.read(headers, asyncio.Event().wait) for _ in range(2)))
    assert [error.code for error in errors] == ["timeout"] * 2


def test_the_number_of_streams_is_bounded(model):
    engine = engine_of(model, max_streams=1)
    results = [together(engine.observe(frame(name)))[0] for name in "aba"]
    assert (results[1].code, seqs(results[2:])) == ("too_many_streams", [1])


@pytest.mark.parametrize("earlier", [0, 1])
def test_of_two_writers_on_one_store_one_wins(model, earlier):
    store = Slow()
    replicas = [engine_of(model, store=store) for _ in range(2)]
    together(*(replicas[0].observe(frame("s")) for _ in range(earlier)))
    results = together(*(r.observe(frame("s", n, seq=earlier)) for n, r in enumerate(replicas)))
    assert [r.status for r in results if isinstance(r, Problem)] == [409]
    assert together(store.get("s"))[0].next_seq == earlier + 1


def test_a_request_that_loses_to_its_own_earlier_copy_is_a_repeat(model):
    store = Slow()
    replicas = [engine_of(model, store=store) for _ in range(2)]
    first, second = together(*(replica.observe(frame("s", seq=0)) for replica in replicas))
    assert replace(first.changes[0].new, written=0) == replace(second.changes[0].new, written=0)


def test_idle_streams_are_swept(model):
    now = [0.0]
    engine = engine_of(model, idle_s=10, clock=lambda: now[0])
    together(*(engine.observe(frame(f"s{n}")) for n in range(60)))
    now[0] = 8
    together(engine.observe(frame("s7")))
    now[0] = 11
    assert together(engine.repository.sweep()) == [59]
    assert together(engine.repository.store.count()) == [1]


def test_a_request_cancelled_in_the_queue_does_not_answer_for_the_next_one(model):
    async def scenario():
        engine = engine_of(model, store=Slow())
        for name in "sab":
            await engine.observe(frame(name))
        busy = asyncio.create_task(engine.observe(frame("a")))
        await asyncio.sleep(0)
        cancelled = asyncio.create_task(engine.observe(frame("s", level=9)))
        await asyncio.sleep(0)
        cancelled.cancel()
        result = await engine.observe(frame("s", level=2))
        await busy
        return result, await engine.repository.get("s")

    result, record = asyncio.run(scenario())
    assert (seqs([result]), record.next_seq) == ([1], 2)
    wanted = model.filter([[1] * CHANNELS, [2] * CHANNELS]).filtered[1:]
    np.testing.assert_array_equal(result.outputs["filtered"], wanted)

"""The engine's batching and limits, which a test over a socket cannot time exactly."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from service import device, limits, runner
from service.bodies import Bodies
from service.observation import Observation
from service.problems import Problem
from service.runner import Runner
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
    return Observation(stream, [level] * CHANNELS, **options)


def together(*calls):
    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def seqs(results):
    return [result.records[0].last.seq for result in results]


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
        patch.setattr(Runner, "step", lambda *_: 1 / 0)
        failures = together(*(engine.observe(frame(name)) for name in "ab"))
    assert [type(failure) for failure in failures] == [ZeroDivisionError] * 2
    assert seqs(together(engine.observe(frame("a")))) == [1]


@pytest.mark.parametrize("on", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_copies_of_a_stream_never_outvote_the_store(model, recording, monkeypatch, on):
    monkeypatch.setattr(device, "SLOTS", 5)
    store, rng = MemoryStore(), np.random.default_rng(0)
    replicas, sent = [engine_of(model, Runner(on), store) for _ in range(2)], {}
    for replica in replicas:
        replica.runner.prepare([model])
    for _ in range(60):
        names = [f"s{n}" for n in rng.permutation(7)[:3]]
        requests = [frame(name, int(rng.integers(5)), index=n) for n, name in enumerate(names)]
        ((groups, refused),) = together(replicas[int(rng.random() < 0.2)].observe_each(requests))
        assert (refused, sum(len(group.requests) for group in groups)) == ({}, 3)
        for group in groups:
            for request, ours in zip(group.requests, group.outputs["prediction"], strict=True):
                (history := sent.setdefault(request.stream, [])).append(request.values)
                np.testing.assert_allclose(ours, model.filter(history).prediction[-1], rtol=1e-3)


def test_a_resident_state_is_not_uploaded_again(model):
    step, counts = device.DeviceStep(model, "cpu"), np.ones((1, CHANNELS), np.float32)
    _, states = step.step(["s"], [model.core.initial_state(1).tobytes()], counts)
    resident, _ = step.step(["s"], states, counts)
    _, states = step.step(["s"], states, counts)  # As if that write had failed.
    np.testing.assert_array_equal(np.frombuffer(states[0], "<f4"), resident.state[0])
    step.run([0], 9 * counts)  # Behind its back, which shows only if it trusts its own copy.
    trusting, _ = step.step(["s"], states, counts)
    uploaded, _ = step.step(["s"], [bytes(bytearray(states[0]))], counts)
    assert abs(trusting.state - uploaded.state).max() > 0.1


def test_auto_sends_only_large_bulk_batches_to_the_device(model, monkeypatch):
    marked = model.core.read(model.core.origins)
    monkeypatch.setattr(runner, "break_even", lambda *_: 4)
    monkeypatch.setattr(device.DeviceStep, "step", lambda *_: (marked, []))
    chooser, used = Runner("cpu", if_faster=True), []
    chooser.prepare([model])
    for rows, exact in ((3, False), (4, False), (9, True)):
        states, counts = [model.core.origins[0].tobytes()] * rows, np.ones((rows, CHANNELS), "f4")
        used.append(chooser.step(model, "s" * rows, states, counts, (), exact)[0] is marked)
    assert used == [False, True, False]


def test_the_queue_of_a_stream_is_bounded(model, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_PER_STREAM", 3)
    engine = engine_of(model, store=Slow())
    *served, refused = together(*(engine.observe(frame("s")) for _ in range(4)))
    assert (seqs(served), refused.status) == ([0, 1, 2], 429)
    assert refused.headers() == [(b"retry-after", b"1")]


def test_a_cancelled_request_gives_up_its_turn(model):
    async def scenario():
        engine = engine_of(model, store=Slow())
        first, second, third = (asyncio.create_task(engine.observe(frame("s"))) for _ in range(3))
        await asyncio.sleep(0)
        second.cancel()
        return seqs([await first, await third])

    assert asyncio.run(scenario()) == [0, 1]


def test_a_stalled_body_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "BODY_S", 0.01)
    bodies = Bodies()
    errors = together(*(bodies.read(b"9", asyncio.Event().wait) for _ in range(2)))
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
    assert replace(first.records[0], written=0) == replace(second.records[0], written=0)


def test_idle_streams_are_swept(model):
    now = [0.0]
    engine = engine_of(model, idle_s=10, clock=lambda: now[0])
    together(*(engine.observe(frame(f"s{n}")) for n in range(60)))
    now[0] = 8
    together(engine.observe(frame("s7")))
    now[0] = 11
    assert together(engine.ledger.sweep()) == [59]
    assert together(engine.ledger.store.count()) == [1]

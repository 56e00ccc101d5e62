"""The engine's batching and limits, which a test over a socket cannot time exactly."""

import asyncio

import pytest
from service.runners import BatchRunner
from service.torch_step import TorchStep

from service import limits
from service.problems import Problem
from service.schemas import ObserveRequest
from service.stores.memory import MemoryStore
from tests.builders import engine_of


@pytest.fixture
def frame(recording):
    return ObserveRequest(counts=recording.counts[0].tolist())


def batched(model):
    return BatchRunner([model], "cpu", lambda _: None)


def together(*calls):
    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def test_waiting_frames_share_one_batch(model, frame, monkeypatch):
    engine, sizes = engine_of(model, batched(model)), []

    def spy(self, states, counts, fields, call=TorchStep.__call__):
        sizes.append(len(states))
        return call(self, states, counts, fields)

    monkeypatch.setattr(TorchStep, "__call__", spy)
    results = together(*(engine.observe(f"s{n % 20}", frame) for n in range(23)))
    assert sizes == [20, 3]
    assert [result.seq for result in results] == [0] * 20 + [1] * 3


def test_a_failed_batch_advances_nothing_and_the_next_one_works(model, frame, monkeypatch):
    engine = engine_of(model, batched(model))
    with monkeypatch.context() as patch:
        patch.setattr(TorchStep, "__call__", lambda *_: 1 / 0)
        failures = together(engine.observe("a", frame), engine.observe("b", frame))
    assert [type(failure) for failure in failures] == [ZeroDivisionError] * 2
    assert together(engine.observe("a", frame))[0].seq == 0


def test_the_queue_of_a_stream_is_bounded(model, frame, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_PER_STREAM", 3)
    engine = engine_of(model, batched(model))
    *served, refused = together(*(engine.observe("s", frame) for _ in range(4)))
    assert [result.seq for result in served] == [0, 1, 2]
    assert (refused.status, refused.response().headers["retry-after"]) == (429, "1")


def test_the_number_of_streams_is_bounded(model, frame):
    engine = engine_of(model, max_streams=1)
    results = [together(engine.observe(name, frame))[0] for name in "aba"]
    assert (results[1].code, results[2].seq) == ("too_many_streams", 1)


def test_of_two_writers_on_one_store_one_wins(model, frame):
    store = MemoryStore()
    replicas = [engine_of(model, batched(model), store) for _ in range(2)]
    results = together(*(replica.observe("s", frame) for replica in replicas))
    assert [r.code for r in results if isinstance(r, Problem)] == ["write_conflict"]
    assert together(store.get("s"))[0].next_seq == 1


def test_a_request_that_loses_to_its_own_earlier_copy_is_a_repeat(model, frame):
    store, numbered = MemoryStore(), frame.model_copy(update={"seq": 0})
    replicas = [engine_of(model, batched(model), store) for _ in range(2)]
    first, second = together(*(replica.observe("s", numbered) for replica in replicas))
    assert (first.record, first.seq) == (second.record, second.seq)


def test_idle_streams_are_swept(model, frame):
    now = [0.0]
    engine = engine_of(model, idle_s=10, clock=lambda: now[0])
    together(*(engine.observe(f"s{n}", frame) for n in range(60)))
    now[0] = 8
    together(engine.observe("s7", frame))
    now[0] = 11
    assert together(engine.ledger.sweep()) == [59]
    assert together(engine.ledger.store.count()) == [1]

"""What holds for every store, with real SQLite files and real Redis servers."""

import asyncio
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from service.engine import lifecycle
from service.engine.engine import Engine
from service.problems import Problem
from service.protocol import snapshots
from service.protocol.schemas import OpenRequest
from service.stores import Change
from service.stores.record import LastRequest, Record
from tests.builders import CHANNELS, asking, engine_of, run_on

FIRST = Record("a1", 0, "model", "hash", b"state", 1.5)


async def swap(store, *change):
    return (await store.swap_all([Change(*change)]))[0]


def test_writes_made_together_are_judged_singly(new_store):
    async def scenario(store):
        second, names = replace(FIRST, next_seq=1), [f"s{n}" for n in range(40)]
        assert all(await store.swap_all([Change(name, None, FIRST) for name in names[::2]]))
        written = await store.swap_all([Change(name, FIRST, second) for name in names])
        assert written == [True, False] * 20
        assert [await store.get(name) for name in names] == [second, None] * 20
        assert not await swap(store, "s0", replace(second, written=2.5), FIRST)

    run_on(scenario, new_store())


def test_a_write_is_a_compare_and_swap(new_store):
    async def scenario(store):
        last = LastRequest(0, 2, b"new", b"old", b"read", bytes(range(16)), b"older")
        second = replace(FIRST, next_seq=1, channel_ids=("b", "ä"), lost=2, last=last)
        assert not await swap(store, "s", FIRST, second)
        assert await swap(store, "s", None, FIRST)
        assert not await swap(store, "s", None, second)
        assert not await swap(store, "s", replace(FIRST, incarnation="b2"), second)
        assert await swap(store, "s", FIRST, second)
        assert not await swap(store, "s", FIRST, replace(second, state=b"late"))
        assert await store.get("s") == second
        assert [await store.delete("s"), await store.delete("s")] == [True, False]
        assert await store.get("s") is None

    run_on(scenario, new_store())


@pytest.mark.parametrize("new_store", ["redis", "redis-cluster"], indirect=True)
def test_a_hold_puts_its_holder_first_and_lapses(new_store, monkeypatch):
    async def scenario(store):
        senders, holders = replace(FIRST, next_seq=1), replace(FIRST, written=2.5)
        await store.swap_all([Change(name, None, FIRST) for name in "st"])
        with monkeypatch.context() as patch:
            patch.setattr("service.stores.redis._HOLD_MS", 60_000)
            await store.hold("s")
        sending = asyncio.create_task(
            store.swap_all([Change(name, FIRST, senders) for name in "st"])
        )
        while await store.get("t") != senders:
            await asyncio.sleep(0.001)
        assert await store.swap_all([Change("s", FIRST, holders, ends_hold=True)]) == [True]
        assert await sending == [False, True]

        await store.hold("s")  # Its holder never comes back.
        assert await swap(store, "s", holders, senders)

    run_on(scenario, new_store())


def test_of_many_writers_one_wins(new_store):
    async def scenario(store):
        await swap(store, "s", None, FIRST)
        records = [replace(FIRST, next_seq=1, state=bytes([n])) for n in range(100)]
        won = await asyncio.gather(*(swap(store, "s", FIRST, record) for record in records))
        assert sum(won) == 1
        assert await store.get("s") == records[won.index(True)]

    run_on(scenario, new_store())


def test_pages_hold_the_live_streams_in_order(new_store):
    names = sorted(
        ["'; DROP TABLE streams;--", "{0}", "*", "(a", "007", "7", "ä", "神", "😀", "a b"]
    )

    async def scenario(store):
        for name in [*reversed(names), "idle"]:
            await swap(store, name, None, FIRST)
        assert await swap(store, "idle", FIRST, FIRST.expired())
        assert await store.count() == len(names)
        assert await store.page("", 99) == [(name, FIRST) for name in names]
        assert await store.page(names[2], 2) == [(name, FIRST) for name in names[3:5]]
        assert await store.page(names[-1], 2) == []
        assert await store.delete("idle")
        assert await store.count() == len(names)

    run_on(scenario, new_store())


def test_weights_are_kept(new_store):
    async def scenario(store):
        await store.probe()
        assert (await store.use_model("h"), await store.get_model("h")) == (False, None)
        await store.put_model("h", b"\0weights")
        assert (await store.use_model("h"), await store.get_model("h")) == (True, b"\0weights")

    run_on(scenario, new_store())


IDS, IDLE_S = st.sampled_from("ab"), 100
FRAMES = st.lists(st.sampled_from([None, 0, 1, 4]), min_size=1, max_size=3).map(
    lambda levels: [None if level is None else [level] * CHANNELS for level in levels]
)


def test_random_operations_agree_with_a_simple_reference(new_store, model):
    class Machine(RuleBasedStateMachine):
        """The reference keeps each stream's whole history, and filters it again for every reply."""

        def __init__(self):
            super().__init__()
            self.loop, self.store, self.now = asyncio.Runner(), new_store(), 0
            options = {"store": self.store, "idle_s": IDLE_S, "clock": lambda: self.now}
            self.replicas = [engine_of(model, **options) for _ in range(2)]
            self.streams, self.saved, self.turns = {}, None, count()

        def teardown(self):
            self.loop.run(self.store.close())
            self.loop.close()

        def call(self, operation, *arguments):
            if (turn := next(self.turns)) % 3 == 0 or turn % 5 == 0:  # Caches get warm, and stale.
                self.replicas.reverse()
            try:
                return self.loop.run(operation(self.replicas[0], *arguments))
            except Problem as problem:
                return problem.status

        def refusal(self, stream):
            if stream not in self.streams:
                return 404
            return 410 if self.now - self.streams[stream]["written"] > IDLE_S else None

        def begin(self, stream, record, history=()):
            self.streams[stream] = {"history": list(history), "written": self.now, "last": None}
            self.streams[stream]["incarnation"] = record.incarnation

        @rule(
            stream=IDS,
            frames=FRAMES,
            jump=st.sampled_from([None, 0, 0, 2, -1]),
            refuse=st.booleans(),
        )
        def observe(self, stream, frames, jump, refuse):
            own = self.streams.get(stream, {"history": [], "last": None})
            seq = None if jump is None else max(len(own["history"]) + jump, 0)
            request = asking(stream, frames, seq=seq, refuse_gap=refuse)
            result, refusal = self.call(Engine.observe, request), self.refusal(stream)
            missed = 0 if seq is None else seq - len(own["history"])
            if refusal == 410 or (refusal and seq):
                assert result == refusal
            elif own["last"] == (seq, frames):
                self.check(result, own["history"], frames)
            elif missed < 0 or (missed and refuse):
                assert result == 409
            else:
                self.begin(stream, result.changes[0].new, own["history"] + [None] * missed + frames)
                self.streams[stream]["last"] = result.changes[0].new.last.seq, frames
                self.check(result, self.streams[stream]["history"], frames)
                assert result.changes[0].new.last.missed == missed

        def check(self, result, history, frames):
            assert result.changes[0].new.last.seq == len(history) - len(frames)
            wanted = model.filter(history).decoded[result.changes[0].new.last.seq :]
            np.testing.assert_array_equal(result.outputs["decoded"], wanted)

        @rule(stream=IDS, stale=st.booleans())
        def repeat(self, stream, stale):
            if not self.refusal(stream) and (own := self.streams[stream])["last"]:
                (seq, frames), incarnation = own["last"], "old" if stale else own["incarnation"]
                request = asking(stream, frames, seq=seq, incarnation=incarnation)
                result = self.call(Engine.observe, request)
                if stale:
                    assert result == 409
                else:
                    self.check(result, own["history"], frames)

        @rule(stream=IDS)
        def open(self, stream):
            record, created = self.call(lifecycle.open_stream, stream, OpenRequest())
            assert created == bool(self.refusal(stream))
            if created:
                self.begin(stream, record)

        @rule(stream=IDS)
        def reset(self, stream):
            result = self.call(lifecycle.reset_stream, stream)
            if refusal := self.refusal(stream):
                assert result == refusal
            else:
                assert result.incarnation != self.streams[stream]["incarnation"]
                self.begin(stream, result)

        @rule(stream=IDS)
        def delete(self, stream):
            assert self.call(lifecycle.delete_stream, stream) == (
                None if self.streams.pop(stream, None) else 404
            )

        @rule(source=IDS, into=IDS)
        def snapshot_and_restore_the_one_before(self, source, into):
            earlier = self.saved
            if not self.refusal(source):
                snapshot = snapshots.read(snapshots.export(self.loop.run(self.store.get(source))))
                self.saved = snapshot, self.streams[source]["history"]
            if earlier:
                self.begin(
                    into, self.call(lifecycle.restore_stream, into, earlier[0])[0], earlier[1]
                )

        @rule(seconds=st.sampled_from([40, 70]), sweep=st.booleans())
        def wait(self, seconds, sweep):
            self.now += seconds
            if sweep:
                self.loop.run(self.replicas[0].repository.sweep())
                live = [stream for stream in self.streams if not self.refusal(stream)]
                assert self.loop.run(self.store.count()) == len(live)

        @invariant()
        def the_store_agrees(self):
            for stream in "ab":
                record, own = self.loop.run(self.store.get(stream)), self.streams.get(stream)
                assert (record and record.next_seq) == (own and len(own["history"]))

    run_state_machine_as_test(Machine, settings=settings(max_examples=20, stateful_step_count=30))

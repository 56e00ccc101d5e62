"""Options, learning and recordings on every store, with two replicas, against the library."""

import asyncio
from itertools import count

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from refh.live.journal import Frames, read_entry, recent_frames
from service.engine import lifecycle
from service.engine.bulk import observe_bulk
from service.engine.configuring import configure_stream
from service.engine.engine import Engine
from service.problems import Problem
from service.protocol import snapshots
from service.protocol.schemas import ConfigureRequest, OpenRequest
from tests.builders import asking, engine_of, labels_of, reaching, run_on, turned

DAY = turned(reaching(900, seed=3))
COUNTS = DAY.counts.tolist()
LABELS = labels_of(DAY)


async def recorded_frames(store, recording):
    entries = [read_entry(raw) for raw in await store.recorded(recording, 0, recording.entries)]
    return [entry for entry in entries if isinstance(entry, Frames)]


def test_random_sessions_agree_with_the_library(new_store, model, trained):
    models = {"m": model, "k": trained("kalman")}

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.loop = asyncio.Runner()
            self.store = new_store()
            self.replicas = [engine_of(models, store=self.store) for _ in range(2)]
            self.turns = count()
            self.library = model.stream()
            self.library.configure(learn=True, record=True)
            self.call(lifecycle.open_stream, "s", OpenRequest(model="m", learn=True, record=True))
            self.seq = 0
            self.last = None
            self.acknowledged = []

        def teardown(self):
            self.loop.run(self.check_recordings())
            self.loop.run(self.store.close())
            self.loop.close()

        async def check_recordings(self):
            recordings = await self.store.recordings("", 100)
            decoded = []
            for recording in sorted(recordings, key=lambda recording: recording.started):
                entries = await recorded_frames(self.store, recording)
                assert recording.frames == sum(len(entry.counts) for entry in entries)
                decoded += [row for entry in entries for row in entry.decoded]
            np.testing.assert_array_equal(decoded, self.acknowledged)
            assert len(recordings) == len(self.library.recordings())
            assert await self.store.usage() == (len(recordings), sum(r.bytes for r in recordings))

        def call(self, operation, *arguments):
            if next(self.turns) % 3 == 0:
                self.replicas.reverse()
            return self.loop.run(operation(self.replicas[0], *arguments))

        @rule(
            size=st.sampled_from([1, 1, 9]),
            missed=st.sampled_from([0, 0, 2]),
            labelled=st.booleans(),
            new_trial=st.booleans(),
        )
        def observe(self, size, missed, labelled, new_trial):
            rows = slice(self.seq + missed, self.seq + missed + size)
            given = {"behavior": LABELS[rows] if labelled else None, "new_trial": new_trial}
            request = asking("s", COUNTS[rows], seq=rows.start, model="m", **given)
            outputs = self.call(Engine.observe, request).outputs
            gap = self.library.observe_many([None] * missed)
            step = self.library.observe_many(COUNTS[rows], **given)
            np.testing.assert_array_equal(outputs["decoded"], step.decoded)
            np.testing.assert_array_equal(outputs["prediction"], step.prediction)
            if self.library.recording:
                self.acknowledged += [*gap.decoded, *step.decoded]
            self.seq = rows.stop
            self.last = request, outputs

        @rule()
        def repeat(self):
            if self.last:
                request, outputs = self.last
                np.testing.assert_equal(self.call(Engine.observe, request).outputs, outputs)

        @rule(
            name=st.sampled_from([None, None, "m", "k"]),
            exclude=st.sampled_from([None, [], ["ch3"]]),
            track=st.sampled_from([None, True, False, "hold"]),
            learn=st.sampled_from([None, None, True, False]),
            record=st.sampled_from([None, None, True, False]),
        )
        def configure(self, name, **options):
            self.call(configure_stream, "s", ConfigureRequest(model=name, **options))
            self.library.configure(model=models.get(name), **options)

        @rule()
        def reset(self):
            self.call(lifecycle.reset_stream, "s")
            self.library.reset()
            self.seq = 0
            self.last = None

    run_state_machine_as_test(Machine, settings=settings(max_examples=8, stateful_step_count=25))


def test_a_journal_keeps_the_last_seconds_and_a_recording_outlives_its_stream(new_store, trained):
    async def scenario(store):
        engine = engine_of(trained("wiener"), store=store)
        await lifecycle.open_stream(engine, "{a}", OpenRequest(record=True))
        await engine.observe(asking("{a}", COUNTS[:500]))
        for start in range(500, 900, 10):
            await engine.observe(asking("{a}", COUNTS[start : start + 10]))
        kept = [read_entry(raw) for raw in await store.journal("{a}", 0)]
        assert 900 - recent_frames(0.05) - 100 < kept[0].next_seq <= 900 - recent_frames(0.05) + 10
        assert len(await store.journal("{a}", 885)) == 2

        await lifecycle.delete_stream(engine, "{a}")
        assert await store.journal("{a}", 0) == []
        (recording,) = await store.recordings("", 10)
        assert (await store.recording(recording.id), recording.stream) == (recording, "{a}")
        assert await store.recordings(recording.id, 10) == []
        counts = [entry.counts for entry in await recorded_frames(store, recording)]
        np.testing.assert_array_equal(np.concatenate(counts), COUNTS)
        assert max(map(len, counts)) == 32

        await store.delete_recording(recording)
        assert (await store.recording(recording.id), await store.usage()) == (None, (0, 0))
        assert await store.recorded(recording, 0, 100) == []

    run_on(scenario, new_store())


def test_what_was_learned_goes_into_a_snapshot_and_ends_with_the_stream(new_store, model):
    async def scenario(store):
        now = [0]
        engine = engine_of(model, store=store, idle_s=10, clock=lambda: now[0])
        await lifecycle.open_stream(engine, "a", OpenRequest(learn=True, exclude=["ch1"]))
        await engine.observe(asking("a", COUNTS[:30], behavior=LABELS[:30]))
        exported = snapshots.export(await store.get("a"))
        await lifecycle.restore_stream(engine, "b", snapshots.read(exported))
        first, second = [
            await engine.observe(asking(name, COUNTS[30:50], behavior=LABELS[30:50]))
            for name in "ab"
        ]
        np.testing.assert_equal(first.outputs, second.outputs)

        for field in ("learner", "learned"):
            forged = exported | {field: exported[field][:-40]}
            forged["checksum"] = snapshots.checksum(forged)
            with pytest.raises(Problem, match="does not fit the model"):
                await lifecycle.restore_stream(engine, "c", snapshots.read(forged))

        now[0] = 11
        assert await engine.repository.sweep() == 2
        assert ((await store.get("a")).learned, await store.journal("a", 0)) == (b"", [])

    run_on(scenario, new_store())


def test_a_sender_goes_on_while_its_stream_is_moved(new_store, model, trained):
    async def scenario(store):
        models = {"m": model, "k": trained("kalman")}
        sender, operator = (engine_of(models, store=store) for _ in range(2))
        await sender.observe(asking("s", COUNTS[:500], model="m"))
        moving = asyncio.create_task(configure_stream(operator, "s", ConfigureRequest(model="k")))
        seq = 500
        while not moving.done():
            await sender.observe(asking("s", [COUNTS[seq]], seq=seq, model="m"))
            seq += 1
            for _ in range(10):  # Rounds of the event loop, so that no machine is too fast.
                await asyncio.sleep(0)
        moved = moving.result()
        assert moved.next_seq > 501
        observed = await sender.observe(asking("s", [COUNTS[seq]], seq=seq, model="m"))
        expected = models["k"].filter(COUNTS[: seq + 1]).decoded[-1]
        assert observed.changes[0].new.incarnation == moved.incarnation
        assert np.abs((observed.outputs["decoded"] - expected) / [1, 100]).max() < 0.02

    run_on(scenario, new_store())


@pytest.mark.parametrize("action", ["reset", "restore", "configure"])
def test_a_sender_without_gaps_does_not_starve_another_replica(new_store, model, action):
    async def scenario(store):
        sender, operator = (engine_of(model, store=store) for _ in range(2))
        await sender.observe(asking("s", COUNTS[:5]))
        snapshot = snapshots.read(snapshots.export(await store.get("s")))
        actions = {
            "reset": lambda: lifecycle.reset_stream(operator, "s"),
            "restore": lambda: lifecycle.restore_stream(operator, "s", snapshot),
            "configure": lambda: configure_stream(operator, "s", ConfigureRequest(track=False)),
        }
        for _ in range(5):
            before = await store.get("s")
            acting = asyncio.create_task(actions[action]())
            while not acting.done():
                await sender.observe(asking("s", [COUNTS[0]]))
                await asyncio.sleep(0)
            acting.result()
            after = await store.get("s")
            assert (after.incarnation == before.incarnation) == (action == "configure")
        assert (after.settings.options.track is False) == (action == "configure")

    run_on(scenario, new_store())


def test_at_the_quota_recording_stops_with_an_alert_and_decoding_goes_on(new_store, model):
    async def scenario(store):
        engine = engine_of(model, store=store, quota_mb=0.004)
        for name in "ab":
            await lifecycle.open_stream(engine, name, OpenRequest(record=name == "a"))
        alerts = []
        for frame in COUNTS[:80]:
            result = await observe_bulk(engine, [asking(name, [frame]) for name in "ab"])
            own = {g.requests[0].stream: g.outputs for g in result.groups}
            alerts.append(bool(own["a"]["alerts"][0]))
            assert not own.get("b", {"alerts": [0]})["alerts"][0]
        np.testing.assert_array_equal(own["a"]["decoded"][0], model.filter(COUNTS[:80]).decoded[-1])
        (recording,) = await store.recordings("", 10)
        assert alerts == [False] * recording.frames + [True] * (80 - recording.frames)
        assert 4000 <= recording.bytes < 4100

        with pytest.raises(Problem, match="--recording-quota-mb"):
            await configure_stream(engine, "a", ConfigureRequest(record=True))
        await store.delete_recording(recording)
        await configure_stream(engine, "a", ConfigureRequest(record=True))
        assert not (await engine.observe(asking("a", COUNTS[:1]))).outputs["alerts"][0]

    run_on(scenario, new_store())

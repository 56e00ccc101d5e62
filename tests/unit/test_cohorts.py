"""Streams that advance as arrays, against streams of the library that each go alone."""

import asyncio
import json
import re
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refh.live.journal import Frames, entry_for_each_row, joined_entries, read_frames, recent_frames
from service.engine import cohort, cohorts, lifecycle
from service.engine.backends import BackendChooser
from service.engine.configuring import configure_stream
from service.engine.journalling import read_recent
from service.http.exchanges import of_binary_bulk, of_json_bulk
from service.protocol import json_arrays
from service.protocol.schemas import ConfigureRequest, OpenRequest
from service.stores import Change
from service.stores.errors import StoreError
from service.stores.memory import MemoryStore
from service.stores.sqlite import SqliteStore
from tests.builders import CHANNELS, asking, engine_of, message

IDS = [f"s{number}" for number in range(10)]
SLOTS = (
    "decoded",
    "filtered",
    "prediction",
    "hidden",
    "surprise",
    "probabilities",
    "alerts",
    "decoded_sd",
)


@pytest.fixture(autouse=True)
def small_cohorts(monkeypatch):
    monkeypatch.setattr(cohorts, "SAVE_EVERY", 7)
    monkeypatch.setattr(cohort, "JOURNAL_MEMBERS", 4)


@pytest.fixture(params=["memory", "sqlite"])
def stores(request, tmp_path):
    """What two replicas have of one store."""
    if request.param == "memory":
        yield [MemoryStore()] * 2
        return
    pair = [SqliteStore(tmp_path / "streams.db", fsync=False) for _ in range(2)]
    yield pair
    for store in pair:
        asyncio.run(store.close())


async def send(engine, frames, seqs=None, ids=IDS, include=7, **options):
    """Send a binary bulk request. Return each row's `seq` and fields, or its error's code."""
    raw = bytearray(message(frames, ids, include=include, version=2, **options))
    for row, seq in enumerate(seqs or []):
        struct.pack_into("<q", raw, 24 + 32 * row, seq)
    reply = b"".join(await asyncio.create_task(of_binary_bulk(engine, [bytes(raw)])))
    rows = [None] * len(ids)
    while reply:
        status, streams, _, *widths, text = struct.unpack_from("<H2x11I", reply, 4)
        start = 52 + 32 * streams
        fields = {"alerts": np.zeros((streams, 1))}
        for name, width in zip(SLOTS, widths, strict=True):
            if width:
                fields[name] = np.ndarray((streams, width), "<f4", reply, start)
                start += fields[name].nbytes
        for row, (place, _, seq, _) in enumerate(
            struct.iter_unpack("<IIq16s", reply[52 : 52 + 32 * streams])
        ):
            own = {name: values[row] for name, values in fields.items()} | {"seq": seq}
            rows[place] = own if status == 200 else json.loads(reply[start : start + text])["code"]
        reply = reply[start + text :]
    return rows


def counts_for(rng, rows=10):
    return rng.poisson(2, (rows, CHANNELS)).tolist()


async def gathered(engine, requests=4):
    """Send enough requests for a cohort to form and to have pending frames, and return those."""
    rng = np.random.default_rng(0)
    sent = [counts_for(rng) for _ in range(requests)]
    for frames in sent:
        await send(engine, frames)
    assert (await engine.repository.store.get("s0")).pending
    return np.array(sent)


class Rigs:
    """The streams as the library has them, with all that each was sent."""

    def __init__(self, model, tolerance):
        self.model = model
        self.tolerance = tolerance
        self.streams = {name: model.stream() for name in IDS}
        self.sent = {name: [] for name in IDS}

    def seqs(self):
        return [len(frames) for frames in self.sent.values()]

    def check(self, name, frame, reply):
        step = self.streams[name].observe(frame)
        assert reply.pop("seq") == len(self.sent[name])
        self.sent[name].append(frame)
        reply.pop("alerts", None)
        for field, values in reply.items():
            wanted = np.ravel(getattr(step, field))
            atol = self.tolerance * np.nan_to_num(abs(wanted)).max()
            np.testing.assert_allclose(np.ravel(values), wanted, rtol=0, atol=atol, err_msg=field)


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_whatever_happens_to_members_they_go_on_as_they_would_alone(model, stores, device):
    rng = np.random.default_rng(1)
    rigs = Rigs(model, tolerance=0 if device is None else 2e-3)

    def replica(number):
        engine = engine_of(model, BackendChooser(device if number == 0 else None), stores[number])
        engine.backends.prepare([model])
        return engine

    async def bulk(engine, event):
        frames = counts_for(rng)
        frames[3][5] = {"missing": None, "large": 300}.get(event, 1)
        if event == "null":
            frames[6] = [None] * CHANNELS
        seqs = rigs.seqs()
        include = int(rng.choice([0, 1, 7, 63]))
        replies = await send(engine, frames, seqs if rng.random() < 0.7 else None, include=include)
        if event == "repeat":
            again = await send(engine, frames, seqs, include=include)
            np.testing.assert_equal(again, replies)
        for name, frame, reply in zip(IDS, frames, replies, strict=True):
            rigs.check(name, frame, reply)

    async def alone(engine, event, name):
        if event == "single":
            (frame,) = counts_for(rng, rows=1)
            observed = await engine.observe(asking(name, [frame]))
            rigs.check(name, frame, observed.outputs | {"seq": observed.changes[0].new.last.seq})
        elif event == "patch":
            await configure_stream(engine, name, ConfigureRequest(exclude=[]))
        elif event == "read":
            record = await engine.repository.get(name)
            entries = await read_recent(engine.repository.store, name, record, model)
            kept = np.concatenate([np.zeros((0, CHANNELS)), *(entry.counts for entry in entries)])
            sent = np.array(rigs.sent[name], dtype=float).reshape(-1, CHANNELS)
            np.testing.assert_array_equal(kept, sent[-recent_frames(0.05) :])
            assert record.lost == np.isnan(sent).all(axis=1).sum()
            (page,) = [page async for page in engine.repository.pages()]
            assert [listed.next_seq for _, listed in page] == rigs.seqs()
        else:
            if event == "delete":
                await lifecycle.delete_stream(engine, name)
                await lifecycle.open_stream(engine, name, OpenRequest())
            else:
                await lifecycle.reset_stream(engine, name)
            rigs.streams[name].reset()
            rigs.sent[name].clear()

    async def scenario():
        engines = [replica(0), replica(1)]
        as_arrays = 0
        for _ in range(90):
            for _ in range(rng.integers(1, 6)):
                await bulk(engines[0], rng.choice(["plain", "missing", "large"], p=[0.8, 0.1, 0.1]))
                as_arrays += (await stores[1].get("s0")).pending is not None
            engine = engines[rng.integers(2)]
            event = rng.choice(
                ["null", "repeat", "crash", "single", "patch", "read", "reset", "delete"]
            )
            if event == "crash":
                engines[0] = replica(0)
            elif event in ("null", "repeat"):
                await bulk(engine, event)
            else:
                await alone(engine, event, IDS[rng.integers(10)])
        assert as_arrays > 130

    asyncio.run(scenario())


def test_each_faulty_row_fails_alone(model, stores):
    async def scenario():
        engine = engine_of(model, store=stores[0])
        await gathered(engine)
        frames = [[1] * CHANNELS] * 8 + [[0.5] * CHANNELS, [1] * CHANNELS]
        replies = await send(engine, frames, [4, 2, *[4] * 7, 6])
        assert [reply if isinstance(reply, str) else reply["seq"] for reply in replies] == [
            *(4, "seq_conflict", 4, 4, 4, 4, 4, 4, "invalid_frame", 6)
        ]
        await gathered(engine)
        frames = [[1] * CHANNELS] * 10
        assert set(await send(engine, frames, incarnation=b"0" * 16)) == {"stale_incarnation"}
        await gathered(engine)
        assert set(await send(engine, frames, model="other")) == {"unknown_model"}
        for _ in range(3):
            assert (await send(engine, frames, ids=[*IDS[:9], "s0"]))[9] == "duplicate_stream"

    asyncio.run(scenario())


JSON_ODDITIES = [
    {"counts": [None] * CHANNELS},
    {"counts": [None] + [300] * (CHANNELS - 1)},
    {"counts": [0.5] * CHANNELS},
    {"counts": [True] * CHANNELS},
    {"counts": [1]},
    {"counts": None},
    {"seq": 0},
    {"seq": 10**6},
    {"seq": "one"},
    {"incarnation": ""},
    {"incarnation": "0" * 16},
    {"incarnation": "\0" * 16},
    {"incarnation": "é" * 16},
    {"model": "m"},
    {"model": "other"},
    {"stream": "s0"},
    {"stream": "s2\ns3"},
    {"stream": "s" * 999},
    {"stream": "\ud800"},
    {"model": "\ud800"},
    {"new_trial": True},
    {"time_s": 1.5},
    {"behavior": {"nothing": 1}},
]


def test_a_cohort_answers_json_with_the_bytes_of_rows_that_go_singly(model, stores, monkeypatch):
    monkeypatch.setattr(json_arrays, "_VALUES_AT_ONCE", 3 * CHANNELS)
    rng = np.random.default_rng(2)
    together = engine_of(model, store=stores[0])
    singly = engine_of(model)
    singly.cohorts._store = None

    async def compare(oddity, **beside):
        """Send both engines a request whose fourth row is odd, and say if a cohort took it."""
        frames = counts_for(rng)
        replies = []
        for engine in (together, singly):
            rows = [
                {"stream": name, "counts": each} for name, each in zip(IDS, frames, strict=True)
            ]
            record = await engine.repository.find("s5")
            if record is not None:
                rows[5] |= {"seq": record.next_seq, "incarnation": record.incarnation}
            rows[3] |= oddity
            body = json.dumps({"streams": rows, **beside}).encode()
            reply = b"".join(await asyncio.create_task(of_json_bulk(engine, [body])))
            assert record is None or record.incarnation.encode() in reply
            replies.append(re.sub(rb'"incarnation":"\w{16}"', b"", reply))
        assert replies[0] == replies[1]
        return (await stores[1].get("s0")).pending is not None

    async def scenario():
        for oddity in JSON_ODDITIES:
            await compare({})
            await compare({})
            assert await compare({}, include=["decoded", "hidden", "surprise", "decoded_sd"])
            assert await compare({}, include=[])
            await compare(oddity)
        await compare({}, model="m")
        assert await compare({}, model="m")

    asyncio.run(scenario())


def test_members_keep_their_order_of_channels_and_their_options(model, recording, stores):
    order = list(recording.channel_ids[::-1])
    options = {"exclude": ["ch3"], "track": False}

    async def scenario():
        engine = engine_of(model, store=stores[0])
        for name in IDS:
            await lifecycle.open_stream(engine, name, OpenRequest(channel_ids=order, **options))
        sent = await gathered(engine, requests=5)
        repeats = await send(engine_of(model, store=stores[1]), sent[-1].tolist(), [4] * 10)
        for reply in (repeats[2], (await send(engine, sent[-1].tolist(), [4] * 10))[2]):
            stream = model.stream()
            stream.configure(**options)
            wanted = stream.observe_many(sent[:, 2, ::-1]).prediction[-1, ::-1]
            np.testing.assert_array_equal(reply["prediction"], wanted)

    asyncio.run(scenario())


def test_a_record_that_lacks_pending_frames_cannot_be_written_over(model, stores):
    async def scenario():
        engine = engine_of(model, store=stores[0])
        await gathered(engine)
        saved = await stores[1].get("s0")
        (((_, listed), *_),) = [page async for page in engine.repository.pages()]
        earlier = await engine.repository.get("s0")
        await send(engine, [[1] * CHANNELS] * 10)
        for old in (saved, listed, earlier):
            assert await stores[1].swap_all([Change("s0", old, old.expired())]) == [False]
        assert (await engine.repository.get("s0")).next_seq == 5

    asyncio.run(scenario())


def test_a_write_that_fails_advances_nobody(model, stores, monkeypatch):
    async def failing(*_):
        raise StoreError("the disk is full")

    async def scenario():
        engine = engine_of(model, store=stores[0])
        sent = await gathered(engine)
        with monkeypatch.context() as patch:
            patch.setattr(stores[0], "append_shared", failing)
            patch.setattr(stores[0], "swap_all", failing)
            assert set(await send(engine, [[9] * CHANNELS] * 10)) == {"store_unavailable"}
        reply = (await send(engine, sent[0].tolist()))[9]
        wanted = model.filter(sent[[0, 1, 2, 3, 0], 9]).decoded[-1]
        np.testing.assert_array_equal(reply["decoded"], wanted)

    asyncio.run(scenario())


def test_members_expire_by_their_last_frame_and_leave_nothing_behind(model, tmp_path):
    now = [0.0]

    async def scenario():
        store = SqliteStore(tmp_path / "streams.db", fsync=False)
        engine = engine_of(model, store=store, idle_s=10, clock=lambda: now[0])
        await gathered(engine)
        for _ in range(3):
            now[0] += 8
            await send(engine, [[1] * CHANNELS] * 10)
        restarted = engine_of(model, store=store, idle_s=10, clock=lambda: now[0])
        assert await restarted.repository.sweep() == 0
        now[0] += 11
        assert await restarted.repository.sweep() == 10
        assert set(await send(engine, [[1] * CHANNELS] * 10)) == {"expired_stream"}
        assert (await store.get("s0")).next_seq == 7
        await store.close()

    asyncio.run(scenario())
    with closing(sqlite3.connect(tmp_path / "streams.db")) as db:
        for table in ("shared", "members", "shared_entries", "journal"):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchall() == [(0,)]


def test_an_unused_cohort_is_saved_and_journals_stay_short(model, stores):
    async def scenario():
        engine = engine_of(model, store=stores[0])
        await gathered(engine, requests=450)
        await engine.cohorts.save_unused()
        assert (await stores[1].get("s9")).pending
        await engine.cohorts.save_unused(unused_s=0)
        record = await stores[1].get("s9")
        assert (record.next_seq, record.pending) == (450, None)
        kept = sum(len(read_frames(raw).counts) for raw in await stores[1].journal("s9", 0))
        assert 400 <= kept < 400 + 7
        assert 'refh_frames_total{model="m"} 4500.0' in engine.metrics.render().decode()

    asyncio.run(scenario())


def test_simultaneous_requests_each_get_their_own_frame(model, stores):
    async def scenario():
        engine = engine_of(model, store=stores[0])
        await gathered(engine)
        frames = [[1] * CHANNELS] * 10
        singles = [engine.observe(asking("s4", frames[:1])) for _ in range(5)]
        results = await asyncio.gather(*[send(engine, frames) for _ in range(20)], *singles)
        assert sorted(replies[0]["seq"] for replies in results[:20]) == list(range(4, 24))
        assert (await engine.repository.get("s4")).next_seq == 29

    asyncio.run(scenario())


@given(st.integers(1, 80), st.integers(0, 3), st.integers(0, 99))
def test_joined_entries_hold_what_the_single_ones_did(frames, outputs, seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([0, 3, np.nan, 300], (frames, 2, 5), p=[0.5, 0.4, 0.095, 0.005]).astype(
        "f4"
    )
    decoded = rng.standard_normal((frames, 2, outputs), np.float32)
    alerts = rng.integers(4, size=(frames, 2)).astype("f4")
    steps = [
        entry_for_each_row(Frames(0, t, "ab" * 8, counts[t], decoded[t], alerts[t]), [t, 100 + t])
        for t in range(frames)
    ]
    pieces = [(seqs[1], read_frames(rows[1].tobytes())) for seqs, rows in joined_entries(steps)]
    assert [seq for seq, _ in pieces] == [entry.next_seq for _, entry in pieces]
    assert [entry.seq for _, entry in pieces] == [100] + [seq for seq, _ in pieces[:-1]]
    for name, wanted in {"counts": counts, "decoded": decoded, "alerts": alerts}.items():
        joined = np.concatenate([getattr(entry, name) for _, entry in pieces])
        np.testing.assert_array_equal(joined, wanted[:, 1])

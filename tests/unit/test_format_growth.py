"""Each stored format can grow. The tests make up a later refh, and give it the released files."""

import asyncio
import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import redis

import refh
from benchmarks.processes import redis_server
from refh import checkpoint, versions
from refh.models import KINDS
from refh.models.harmonium import REFH
from service.catalog import Catalog
from service.engine.pinned import PinnedModels
from service.problems import Problem
from service.protocol import snapshots
from service.stores import open_store, record, sqlite_schema
from service.stores import redis as redis_store
from service.stores.errors import StoreError
from service.stores.memory import MemoryStore
from tests.builders import assert_same
from tests.released.write import frames_for

RELEASED = Path(__file__).parents[1] / "released" / "v1"
CHECKPOINT = RELEASED / "refh.safetensors"
SNAPSHOT = json.loads((RELEASED / "snapshot.json").read_text())
RELEASED_HASH = SNAPSHOT["model_hash"]
STREAM = "single ü"


@dataclass(frozen=True, eq=False)
class LaterREFH(REFH):
    """An rEFH with a setting that the release did not have."""

    forgetting: float = 0.25


@dataclass(frozen=True)
class LaterInfo(checkpoint.ModelInfo):
    """Metadata with a field that the release did not have."""

    rig: str = "unknown"


def add_migration(monkeypatch, migrations, migration):
    """Make up the version after today's, to which `migration` leads."""
    monkeypatch.setitem(migrations, versions.current_version(migrations), migration)


def read_stream(address):
    async def read():
        store = open_store(address)
        try:
            return await store.get(STREAM)
        finally:
            await store.close()

    return asyncio.run(read())


def test_a_checkpoint_that_lacks_a_newer_defaulted_field_keeps_its_hash(monkeypatch, tmp_path):
    today = refh.load(CHECKPOINT)
    monkeypatch.setitem(KINDS, "refh", LaterREFH)
    monkeypatch.setattr(checkpoint, "ModelInfo", LaterInfo)

    later = refh.load(CHECKPOINT)
    assert (later.core.dynamics.forgetting, later.info.rig) == (0.25, "unknown")
    assert checkpoint.pack(later.core, later.info).hash() != RELEASED_HASH  # The field counts.
    assert later.hash == RELEASED_HASH
    assert_same(later.filter(frames_for(later)), today.filter(frames_for(today)), 1e-5)

    later.save(tmp_path / "copy.safetensors")
    assert refh.load(tmp_path / "copy.safetensors").hash == RELEASED_HASH
    assert pickle.loads(pickle.dumps(later)).hash == RELEASED_HASH


def test_a_stream_s_pinned_checkpoint_keeps_its_hash_in_the_store(monkeypatch):
    monkeypatch.setitem(KINDS, "refh", LaterREFH)
    pinned = PinnedModels(MemoryStore(), Catalog({}))
    asyncio.run(pinned.keep(refh.load(CHECKPOINT)))
    assert asyncio.run(pinned.get(RELEASED_HASH)).hash == RELEASED_HASH


def test_a_field_from_a_later_refh_is_refused_and_not_ignored(monkeypatch, tmp_path):
    with monkeypatch.context() as later:
        later.setitem(KINDS, "refh", LaterREFH)
        model = refh.load(CHECKPOINT)
        refh.Model(model.core, model.info).save(tmp_path / "later.safetensors")
    with pytest.raises(refh.CheckpointError, match=r"'forgetting' is unknown.*upgrade"):
        refh.load(tmp_path / "later.safetensors")


def test_a_checkpoint_is_verified_and_then_migrated(monkeypatch, tmp_path):
    def double_the_mean(old):
        arrays = old.arrays | {"mean_counts": 2 * old.arrays["mean_counts"]}
        return replace(old, version=old.version + 1, arrays=arrays)

    mean_counts = refh.load(CHECKPOINT).core.mean_counts
    add_migration(monkeypatch, checkpoint.MIGRATIONS, double_the_mean)
    migrated = refh.load(CHECKPOINT)
    migrated.save(tmp_path / "copy.safetensors")
    for model in (migrated, refh.load(tmp_path / "copy.safetensors")):
        assert model.hash == RELEASED_HASH
        np.testing.assert_array_equal(model.core.mean_counts, 2 * mean_counts)


def test_a_record_is_read_by_its_own_version_and_then_migrated(monkeypatch, tmp_path):
    address = f"sqlite:///{shutil.copy(RELEASED / 'streams.db', tmp_path)}"
    today = read_stream(address)
    later = versions.current_version(record.MIGRATIONS) + 1
    with pytest.raises(StoreError, match=f"version {later}.*upgrade"):
        record.Record.from_bytes(bytes([later]) + today.to_bytes()[1:])
    add_migration(monkeypatch, record.MIGRATIONS, lambda fields: fields | {"lost": 77})
    assert read_stream(address) == replace(today, lost=77)


def test_a_sqlite_store_is_migrated_once_or_not_at_all(monkeypatch, tmp_path):
    def add_a_table(db):
        db.execute("CREATE TABLE later (frame)")  # This fails if it is run twice.
        return db

    def fail_halfway(db):
        add_a_table(db)
        raise sqlite3.OperationalError("disk full")

    def version_and_table():
        with closing(sqlite3.connect(path)) as db:
            table = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'later'").fetchall()
            return db.execute("PRAGMA user_version").fetchone()[0], bool(table)

    path = shutil.copy(RELEASED / "streams.db", tmp_path)
    address = f"sqlite:///{path}"
    today = read_stream(address)
    version = versions.current_version(sqlite_schema.MIGRATIONS)
    with monkeypatch.context() as later:
        later.setitem(sqlite_schema.MIGRATIONS, version, fail_halfway)
        with pytest.raises(refh.RefhError, match="disk full"):
            read_stream(address)
        assert version_and_table() == (version, False)

        later.setitem(sqlite_schema.MIGRATIONS, version, add_a_table)
        assert [read_stream(address), read_stream(address)] == [today, today]
        assert version_and_table() == (version + 1, True)
    with pytest.raises(refh.OptionError, match=f"version {version + 1}.*upgrade"):
        read_stream(address)


def test_a_redis_store_is_migrated_once(monkeypatch, tmp_path, needs):
    async def count_runs(client):
        await client.incr("runs")

    needs("redis-server")
    server = redis_server(tmp_path, "--appendonly", "no")
    shutil.copy(RELEASED / "dump.rdb", server.log.parent)
    with server, redis.Redis("127.0.0.1", server.port) as client:
        address = f"redis://127.0.0.1:{server.port}"
        today = read_stream(address)
        assert today.model_hash == RELEASED_HASH
        with monkeypatch.context() as later:
            add_migration(later, redis_store.MIGRATIONS, count_runs)
            assert [read_stream(address), read_stream(address)] == [today, today]
        version = versions.current_version(redis_store.MIGRATIONS) + 1
        assert client.mget("runs", redis_store.VERSION_KEY) == [b"1", b"%d" % version]
        with pytest.raises(StoreError, match=f"version {version}.*upgrade"):
            read_stream(address)


def test_a_snapshot_is_verified_and_then_migrated(monkeypatch):
    def rename_the_model(fields):
        return fields | {"format_version": fields["format_version"] + 1, "model": "renamed"}

    today = snapshots.read(SNAPSHOT)
    add_migration(monkeypatch, snapshots.MIGRATIONS, rename_the_model)
    migrated = snapshots.read(SNAPSHOT)
    assert (migrated.model, migrated.state) == ("renamed", today.state)
    with pytest.raises(Problem, match="checksum"):
        snapshots.read(SNAPSHOT | {"next_seq": 0})

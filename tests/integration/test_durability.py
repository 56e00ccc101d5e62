"""Crashes, full disks, replicas, backups and changing checkpoints, with real processes."""

import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import pytest
import yaml

import refh
from benchmarks import chaos
from benchmarks.processes import (
    ROOT,
    Daemon,
    composed,
    free_port,
    program,
    redis_server,
    scaled,
    service,
    wait_until,
)
from refh_client import Client, ServiceError, UnreachableError
from tests.builders import quick_fit
from tests.processes import assert_mistake, problem, run

pytestmark = pytest.mark.slow


@pytest.fixture
def checkpoint(files):
    return files / "refh.safetensors"


def http_of(daemon):
    return httpx.Client(base_url=daemon.url, timeout=60, trust_env=False)


def test_kills_of_one_service(checkpoint, tmp_path):
    result = chaos.one_service(checkpoint, tmp_path, streams=32, kills=4)
    assert result["wrong streams"] == result["wrong recordings"] == 0 < result["frames"]
    assert (tmp_path / "refh-streams.db").stat().st_mode & 0o077 == 0


def test_kills_while_streams_share_a_journal(checkpoint, model, tmp_path):
    counts = np.random.default_rng(0).poisson(2, (70, 900, 12))
    ids = [f"s{number}" for number in range(len(counts))]
    with service(tmp_path, checkpoint) as daemon, Client(daemon.url, binary=True) as client:

        def restart():
            daemon.kill()
            daemon.start()

        for name in ids:
            client.open(name)
        decoded = []
        killers = {t: threading.Timer(0.05, restart) for t in (150, 600)}
        for t in range(counts.shape[1]):
            if t in killers:
                killers[t].start()
            steps = client.observe_each(dict(zip(ids, counts[:, t], strict=True)))
            decoded.append([steps[name].decoded for name in ids])
        for killer in killers.values():
            killer.join()
    wanted = [model.filter(frames).decoded for frames in counts]
    np.testing.assert_array_equal(np.swapaxes(decoded, 0, 1), wanted)


def test_kills_of_replicas_and_of_redis(checkpoint, tmp_path, needs):
    needs("redis-server", "nginx")
    result = chaos.replicas(checkpoint, tmp_path, streams=32, kills=3)
    assert result["wrong streams"] == result["wrong recordings"] == 0 < result["frames"]


def assert_outage(daemon, model, counts, begin, end):
    """Between `begin()` and `end()` the store takes no writes."""
    with http_of(daemon) as http, Client(daemon.url) as client:
        client.observe_many("s", counts[:5])
        begin()
        for response in (
            http.post("/streams/s/observe", json={"counts": counts[9].tolist()}),
            http.put("/streams/new"),
            http.get("/readyz"),
        ):
            assert problem(response) == (503, "store_unavailable")
            assert response.headers["retry-after"] == "1"
        assert http.get("/healthz").is_success
        assert "refh_store_up 0.0" in http.get("/metrics").text
        (timer := threading.Timer(0.3, end)).start()
        step = client.observe("s", counts[5])
        timer.join()
        np.testing.assert_array_equal(step.decoded, model.filter(counts[:6]).decoded[-1])
        assert (step.seq, http.get("/readyz").status_code) == (5, 200)
        assert [entry["stream"] for entry in client.streams()["streams"]] == ["s"]
        begin()
        (timer := threading.Timer(0.3, end)).start()
        steps = client.observe_each({"s": counts[6], "t": counts[0]})
        timer.join()
        assert [step.seq for step in steps.values()] == [6, 0]
        client.delete("s")
        client.delete("t")


def test_a_full_disk_and_a_locked_file(checkpoint, model, recording, tmp_path):
    with service(tmp_path, checkpoint) as daemon:

        def limit(size):
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, -1))

        assert_outage(daemon, model, recording.counts, lambda: limit(1000), lambda: limit(-1))
        with closing(sqlite3.connect(tmp_path / "refh-streams.db", check_same_thread=False)) as db:
            lock = "BEGIN IMMEDIATE"
            assert_outage(daemon, model, recording.counts, lambda: db.execute(lock), db.rollback)


def test_replicas_over_redis(checkpoint, model, recording, tmp_path, needs):
    needs("redis-server", "redis-cli", "nginx")
    counts = recording.counts
    with scaled(tmp_path, checkpoint) as (proxy, replicas, redis):

        def cli(*words):
            subprocess.run(
                ["redis-cli", "-p", str(redis.port), *words], check=True, capture_output=True
            )

        assert_outage(replicas[0], model, counts, redis.kill, redis.start)
        full, room = (lambda n=n: cli("config", "set", "maxmemory", n) for n in "10")
        assert_outage(replicas[1], model, counts, full, room)

        # Two writers with other frames for the same seq.
        first, second = map(http_of, replicas)
        with first, second, ThreadPoolExecutor(2) as threads:
            history = []
            for seq in range(0, 400, 20):
                bodies = [{"seq": seq, "frames": counts[seq + n :][:20].tolist()} for n in (0, 1)]
                pairs = zip((first, second), bodies, strict=True)
                sent = [
                    threads.submit(http.post, "/streams/raced/observe", json=b) for http, b in pairs
                ]
                statuses = [reply.result().status_code for reply in sent]
                assert sorted(statuses) == [200, 409]
                history += bodies[statuses.index(200)]["frames"]
            wanted = model.filter([*history, counts[0]]).decoded[-1]

            # nginx keeps each stream on one replica, and uses both.
            def applied(http):
                return float(
                    http.get("/metrics").text.split('frames_total{model="refh"} ')[1].split()[0]
                )

            with Client(proxy.url) as client:
                before = applied(first)
                for stream in range(30):
                    client.observe_many(f"s{stream}", counts[:1])
                    client.observe_many(f"s{stream}", counts[:100])
                assert (applied(first) - before) % 101 == 0 < applied(first) - before < 30 * 101

        cli("--rdb", str(tmp_path / "backup.rdb"))
    restored = redis_server(tmp_path, "--appendonly", "no")
    shutil.copy(tmp_path / "backup.rdb", restored.log.parent / "dump.rdb")
    store = ("--store", f"redis://127.0.0.1:{restored.port}")
    with restored, service(tmp_path, checkpoint, *store) as daemon, Client(daemon.url) as client:
        np.testing.assert_array_equal(client.observe("raced", counts[0]).decoded, wanted)


@pytest.mark.filterwarnings("ignore:stream .* (no longer served|did not declare)")
def test_checkpoints_change_under_open_streams(model, recording, tmp_path):
    counts, models = recording.counts, tmp_path / "models"
    turned = replace(recording, counts=counts[:, ::-1], channel_ids=recording.channel_ids[::-1])
    other = quick_fit(turned, "kalman")
    model.save(file := models / "m.safetensors")
    with service(tmp_path, models) as daemon, Client(daemon.url) as client:

        def served():
            return {entry["name"]: entry["model_hash"] for entry in client.models()}

        client.observe_many("old", counts[:5])
        snapshot = client.snapshot("old")
        file.write_bytes(file.read_bytes()[:-100])
        wait_until(lambda: "A checkpoint is refused" in daemon.log.read_text())
        assert served() == {"m": model.hash}
        other.save(file)
        other.save(models / "extra.safetensors")
        wait_until(lambda: served() == {"m": other.hash, "extra": other.hash})
        assert client.open("new", model="m")["model_hash"] == other.hash
        (models / "extra.safetensors").unlink()
        wait_until(lambda: served() == {"m": other.hash})

        # A backup as the manual describes it, taken while the service runs.
        (backup := tmp_path / "backup").mkdir()
        with closing(sqlite3.connect(tmp_path / "refh-streams.db")) as db:
            db.execute("VACUUM INTO ?", [str(backup / "refh-streams.db")])
        shutil.copytree(models, backup / "models")

        daemon.kill()
        daemon.start()
        wanted = model.filter(counts[:6]).decoded[-1]
        np.testing.assert_array_equal(client.observe("old", counts[5]).decoded, wanted)
        assert client.restore("copy", snapshot)["model_hash"] == model.hash
        np.testing.assert_array_equal(client.observe("copy", counts[5]).decoded, wanted)
        # A reset takes the new weights, and keeps the sender's order of channels.
        assert client.reset("copy")["model_hash"] == other.hash
        step = client.observe("copy", counts[0])
        np.testing.assert_array_equal(step.decoded, other.filter(turned[:1]).decoded[0])

        daemon.kill()
        daemon.line = [*daemon.line, "--store", f"sqlite:///{backup}/refh-streams.db"]
        daemon.line[daemon.line.index(str(models))] = str(backup / "models")
        daemon.start()
        # The backup lacks the last frame, which the client notices.
        with pytest.raises(ServiceError, match="got seq 6, expected 5"):
            client.observe("old", counts[6])
        client.open("old")
        np.testing.assert_array_equal(client.observe("old", counts[5]).decoded, wanted)


def test_a_client_goes_on_after_it_has_given_up(checkpoint, model, recording, tmp_path):
    counts = recording.counts
    with (
        service(tmp_path, checkpoint) as daemon,
        Client(daemon.url, timeout_s=2, retry_s=0) as client,
    ):
        client.observe("s", counts[0])
        # The frame is applied after the client has stopped waiting, and is then sent again.
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(UnreachableError):
            client.observe("s", counts[1])
        daemon.process.send_signal(signal.SIGCONT)
        assert client.observe("s", counts[1]).seq == 1
        # This one never arrives, and the program moves on.
        daemon.kill()
        with pytest.raises(UnreachableError):
            client.observe("s", counts[2])
        daemon.start()
        step = client.observe("s", counts[3])
    assert (step.seq, step.missed) == (3, 1)
    np.testing.assert_array_equal(
        step.decoded, model.filter([*counts[:2], None, counts[3]]).decoded[3]
    )


def test_expiry_and_draining(checkpoint, recording, tmp_path):
    frame = {"counts": recording.counts[0].tolist()}
    options = ("--idle-s", 1.5, "--drain-s", 1, "--max-streams", 2)
    with service(tmp_path, checkpoint, *options) as daemon, http_of(daemon) as http:
        for stream in "ab":
            http.put(f"/streams/{stream}")
        assert problem(http.put("/streams/c")) == (429, "too_many_streams")
        wait_until(lambda: "refh_streams 0.0" in http.get("/metrics").text)
        for method, path in (
            ("POST", "/observe"),
            ("POST", "/reset"),
            ("GET", ""),
            ("GET", "/snapshot"),
        ):
            response = http.request(method, f"/streams/a{path}", json=frame)
            assert problem(response) == (410, "expired_stream")
        assert (http.put("/streams/a").status_code, http.delete("/streams/b").status_code) == (
            201,
            204,
        )

        # A request whose body is still arriving when the listener closes is answered.
        def slowly():
            yield b'{"counts": '
            daemon.process.terminate()
            wait_until(lambda: http.get("/readyz").status_code == 503)
            wait_until(closed)
            yield f"{frame['counts']}}}".encode()

        def closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", daemon.port)) != 0

        assert http.post("/streams/b/observe", content=slowly()).json()["seq"] == 0
        assert daemon.process.wait(30) == 0
    assert not (tmp_path / "refh-streams.db-wal").exists()


def test_a_store_that_is_not_ours_or_is_newer(checkpoint, tmp_path):
    scripts = {
        "theirs": "",
        "newer": "PRAGMA application_id = 1919247976; PRAGMA user_version = 99",
    }
    for name, script in scripts.items():
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.executescript(f"CREATE TABLE t (x); {script}")
    (tmp_path / "text").write_text("my notes " * 100)
    for name, words in (
        ("theirs", "another program"),
        ("newer", "upgrade"),
        ("text", "not a database"),
    ):
        before = (tmp_path / name).read_bytes()
        line = ("service", checkpoint, "--port", 0, "--store", f"sqlite:///{tmp_path / name}")
        assert_mistake(run(*line), words)
        assert (tmp_path / name).read_bytes() == before


def test_the_default_compose_services(tmp_path):
    (models := tmp_path / "models").mkdir()
    places = {"/models": models, "--resume": "--resume --model wiener", "sim:oscillator": "a.npz"}
    refh.read("sim:oscillator")[:2000].save(tmp_path / "a.npz")
    subprocess.run(composed("train", places), check=True, capture_output=True, cwd=tmp_path)
    port = free_port()
    line = composed("refh", {"8000": port, "/streams": tmp_path, "/models": models})
    with Daemon(line, port, tmp_path) as daemon, Client(daemon.url) as client:
        assert client.observe("s", [1] * 15).output_names == ("position", "velocity")
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    assert all(port.startswith("127.0.0.1:") for own in services for port in own.get("ports", ()))


def test_compose_accepts_the_file():
    for line in (["docker", "compose"], ["docker-compose"]):
        if (
            program(line[0])
            and not subprocess.run([*line, "version"], capture_output=True).returncode
        ):
            profiles = ["--profile", "gpu", "--profile", "scaled"]
            listed = subprocess.check_output([*line, *profiles, "config", "--services"], cwd=ROOT)
            assert {b"refh", b"gpu", b"nginx"} <= set(listed.split())
            return
    pytest.skip("Docker Compose is not installed")

"""`WS /streams/{id}/ws`, `POST /observe` and the binary form, against a real uvicorn."""

import asyncio
import json
import os
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benchmarks.processes import service, wait_until
from refh_client import AsyncClient, Client, ServiceError
from service import limits
from tests.builders import (
    CHANNELS,
    FIELDS,
    assert_same,
    message,
    pointing,
    quick_fit,
    stack,
    without_tracker,
)
from tests.processes import problem, serving

ONES, BINARY = [1] * CHANNELS, {"content-type": "application/vnd.refh"}
every_transport = pytest.mark.parametrize(
    "transport",
    [{}, {"binary": True}, {"websocket": True}, {"binary": True, "websocket": True}],
    ids=lambda options: "-".join(options) or "json",
)


@pytest.fixture
def socket(url, stream):
    with connect(f"ws{url[4:]}/streams/{stream}/ws", proxy=None, max_size=None) as opened:
        yield opened


def ask(socket, request):
    socket.send(request if isinstance(request, bytes | str) else json.dumps(request))
    return json.loads(reply) if isinstance(reply := socket.recv(60), str) else reply


def code_of(section):
    text = section[76:] if section[2] == 1 else section[84:]
    return json.loads(text)["code"] if section[4:6] != b"\xc8\0" else None


@every_transport
def test_every_transport_gives_the_library_s_bits(url, model, recording, stream, transport):
    frames, order = recording.counts[:400].tolist(), np.roll(np.arange(CHANNELS), 5)
    frames[3][2], frames[8], frames[9], frames[30] = None, None, None, None
    sent = [frame and [frame[n] for n in order] for frame in frames]
    with Client(url, **transport) as client:
        client.open(stream, channel_ids=[recording.channel_ids[n] for n in order])
        steps = [client.observe(stream, frame, include=FIELDS) for frame in sent[:8]]
        late, again = (client.observe(stream, sent[10], include=FIELDS, seq=10) for _ in range(2))
        short = client.observe_many(stream, sent[11:40], include=FIELDS)
        long, repeat = (client.observe_many(stream, sent[40:], seq=40) for _ in range(2))
        with pytest.raises(ServiceError, match="409 seq_conflict") as conflict:
            client.observe(stream, ONES, seq=3)
        for bad in (-1, 0.5, np.nan, True, "3", 1e30):
            with pytest.raises(ServiceError, match=r"channel 1 .*invalid_frame"):
                client.observe(stream, [1, bad, *ONES[2:]])
        assert client.observe(stream, ONES, include=[]).seq == 400
    assert (late.missed, again.missed, conflict.value.problem["expected_seq"]) == (2, 2, 400)
    wanted = model.filter(frames)
    parts = (stack(steps), slice(8)), (late, 10), (again, 10), (short, slice(11, 40))
    for ours, rows in (*parts, (long, slice(40, None)), (repeat, slice(40, None))):
        np.testing.assert_array_equal(ours.decoded, wanted.decoded[rows], strict=True)
        np.testing.assert_array_equal(ours.prediction, wanted.prediction[rows][..., order])
    for ours, rows in parts:
        np.testing.assert_array_equal(ours.surprise, wanted.surprise[rows], strict=True)
        np.testing.assert_array_equal(ours.hidden, wanted.hidden[rows])


def test_the_async_client(url, model, recording, stream):
    async def scenario():
        async with AsyncClient(url, binary=True, websocket=True) as client:
            steps = [await client.observe(stream, c, include=FIELDS) for c in recording.counts[:3]]
            each = await client.observe_each({stream: recording.counts[3]}, include=FIELDS)
            await client.delete(stream)
            return stack([*steps, each[stream]])

    assert_same(asyncio.run(scenario()), model.filter(recording.counts[:4]))


def test_categories_in_binary(tmp_path):
    model, counts = quick_fit(pointing(), "wiener"), pointing().counts[:4]
    model.save(tmp_path / "m.safetensors")
    with serving(tmp_path) as url, Client(url, binary=True) as client:
        many, one = client.observe_many("s", counts[:3]), client.observe("s", counts[3])
    assert (one.filtered, one.output_names) == (None, ("heading", "side"))
    for kind, wanted in model.filter(counts).probabilities["side"].items():
        ours = [*many.probabilities["side"][kind], one.probabilities["side"][kind]]
        np.testing.assert_array_equal(ours, wanted)


@pytest.mark.parametrize("binary", [False, True])
def test_decoded_sd_alone_of_a_category_and_of_an_older_checkpoint(tmp_path, model, binary):
    with_category = quick_fit(pointing(), "wiener")
    with_category.save(tmp_path / "new.safetensors")
    without_tracker(model).save(tmp_path / "old.safetensors")
    with serving(tmp_path) as url, Client(url, binary=binary) as client:
        new = client.observe("a", ONES, model="new", include=["decoded_sd"])
        old = client.observe("b", ONES, model="old", include=["decoded", "decoded_sd"])
    assert (new.decoded, new.output_names) == (None, ("heading", "side"))
    np.testing.assert_array_equal(new.decoded_sd, with_category.filter([ONES]).decoded_sd[0])
    assert (old.decoded.shape, old.decoded_sd) == ((2,), None)


def test_a_binary_reply_is_laid_out_as_the_manual_says(socket, model):
    reply, wanted = (
        ask(socket, message([ONES, ONES], seq=0, include=0b101)),
        model.filter([ONES] * 2),
    )
    assert reply[:8] == b"rf\1\0\xc8\0\0\0"
    *sizes, text = struct.unpack("<9I", reply[8:44])
    assert sizes == [1, 2, 2, 0, CHANNELS, 0, 0, 0]
    assert struct.unpack("<IIq", reply[44:60]) == (0, 0, 0)
    assert reply[76:-text] == wanted.decoded.tobytes() + wanted.prediction.tobytes()
    assert json.loads(reply[-text:])["model_hash"] == model.hash
    assert ask(socket, {"counts": ONES})["incarnation"] == reply[60:76].decode()


def test_version_2_of_a_binary_reply_is_laid_out_as_the_manual_says(socket, model):
    frames = [ONES, *[[None] * CHANNELS] * 6]
    wanted = model.filter(frames)
    reply = ask(socket, message(frames, include=1, version=2))
    assert reply[:8] == b"rf\2\x08\xc8\0\0\0"
    *sizes, text = struct.unpack("<11I", reply[8:52])
    assert sizes == [1, 7, 2, 0, 0, 0, 0, 0, 1, 0]
    no_input = np.float32([alerts == ["no_input"] for alerts in wanted.alerts])
    assert 0 < no_input.sum() < 7
    assert reply[84:-text] == wanted.decoded.tobytes() + no_input.tobytes()
    assert json.loads(reply[-text:])["alert_names"] == [
        "no_input",
        "burst",
        "bad_channels",
        "drift",
        "recording_full",
    ]

    first_version = ask(socket, message(frames[1:], include=0))
    assert list(json.loads(first_version[76:])) == [
        "model",
        "model_hash",
        "output_names",
        "categories",
    ]
    without_alerts = ask(socket, message([ONES], include=0, version=2))
    assert struct.unpack("<7I", without_alerts[16:44]) == (0,) * 7
    for version in (1, 2):
        refusal = ask(socket, message([ONES], flags=4, version=version))
        assert (refusal[2], code_of(refusal)) == (version, "invalid_binary")


def test_a_socket_answers_in_order_and_outlives_its_refusals(socket, http, stream):
    for seq in range(50):
        socket.send(json.dumps({"counts": ONES, "seq": seq}))
    assert [json.loads(socket.recv(60))["seq"] for _ in range(50)] == list(range(50))
    assert ask(socket, "{")["code"] == "invalid_json"
    assert ask(socket, {"frames": [None] * (limits.FRAMES + 1)})["code"] == "too_large"
    assert code_of(ask(socket, b"rf")) == "invalid_binary"
    assert code_of(ask(socket, message([ONES], seq=51, flags=1))) == "seq_conflict"
    assert code_of(ask(socket, message([ONES], incarnation=b"\xff" * 16))) == "stale_incarnation"
    assert code_of(ask(socket, message([ONES], model="other"))) == "unknown_model"
    assert http.post(f"/streams/{stream}/observe", json={"counts": ONES}).json()["seq"] == 50
    assert ask(socket, {"frames": [ONES] * 3000})["results"][-1]["seq"] == 3050
    http.delete(f"/streams/{stream}")
    assert ask(socket, {"counts": ONES, "seq": 3051})["code"] == "unknown_stream"


def test_a_socket_closes_with_a_reason(files, tmp_path):
    with service(tmp_path, files / "refh.safetensors") as daemon:
        address = f"ws{daemon.url[4:]}/streams/s/ws"
        with connect(address, proxy=None) as large, connect(address, proxy=None) as idle:
            # The head of a binary message is enough for its length to be refused.
            large.socket.sendall(b"\x82\xff" + (limits.BODY_BYTES + 1).to_bytes(8) + b"mask")
            with pytest.raises(ConnectionClosed, match="received 1009"):
                large.recv(60)
            assert ask(idle, {"counts": ONES})["seq"] == 0
            daemon.process.terminate()
            with pytest.raises(ConnectionClosed, match="received 1012"):
                idle.recv(60)


def test_mangled_messages_give_no_500_and_harm_no_stream(socket, http, stream):
    rng, codes = np.random.default_rng(0), set()
    for turn in range(600):
        raw = bytearray(
            message([ONES] * 2, [f"{stream}a", f"{stream}b"] * (turn % 2), version=1 + turn // 300)
        )
        raw[rng.integers(len(raw))] = rng.choice([0, 1, 127, 255])
        if turn % 2:
            response = http.post("/observe", content=bytes(raw), headers=BINARY)
            assert response.status_code < 500
            assert b"internal_error" not in response.content
        else:
            codes.add(code_of(ask(socket, bytes(raw))))
    assert {None, "invalid_binary", "invalid_frame"} <= codes
    assert "internal_error" not in codes
    assert np.isfinite(ask(socket, {"counts": ONES})["prediction"]).all()


def test_a_bad_row_fails_alone(http, stream):
    a, b, c, d = (f"{stream}{name}" for name in "abcd")
    for seq in (0, 1):
        rows = [
            {"stream": b, "counts": [-1] * CHANNELS},
            {"stream": a, "counts": ONES, "seq": seq},
            {"stream": a, "counts": ONES},
            {"stream": c, "counts": ONES, "seq": 4},
            {"stream": "x/y", "counts": ONES},
            {"stream": b + b, "count": ONES},
            7,
            {"stream": d, "counts": ONES},
        ]
        results = http.post("/observe", json={"streams": rows, "include": []}).json()["results"]
        assert [r["error"]["code"] if "error" in r else r["seq"] for r in results] == [
            *("invalid_frame", seq, "duplicate_stream", "unknown_stream", "invalid_stream_id"),
            *("invalid_request", "invalid_request", seq),
        ]
        assert [r["stream"] for r in results] == [b, a, a, c, "x/y", b + b, None, d]
    assert problem(http.get(f"/streams/{b}")) == (404, "unknown_stream")
    assert http.post("/observe", json={"streams": []}).json() == {"results": []}
    too_many = {"streams": [0] * (limits.ROWS + 1)}
    assert problem(http.post("/observe", json=too_many)) == (413, "too_large")


@pytest.mark.parametrize("binary", [False, True])
def test_the_client_sends_many_streams(url, model, recording, stream, binary):
    names = [f"{stream}-{n}" for n in range(300)]
    with Client(url, binary=binary) as client:
        client.observe_each(dict.fromkeys(names, ONES))
        steps = client.observe_each(
            dict(zip(names, recording.counts[:300] - np.eye(300, 12), strict=True))
        )
        bad = {n for n in range(12) if recording.counts[n, n] == 0}
        assert (
            {n for n, name in enumerate(names) if isinstance(steps[name], ServiceError)}
            == bad
            != set()
        )
        wanted = model.filter([ONES, recording.counts[299]]).decoded[-1]
        np.testing.assert_allclose(steps[names[299]].decoded, wanted, rtol=1e-4)
        last = client.observe_each(dict.fromkeys(names, ONES))
    assert [step.seq for step in last.values()] == [1 if n in bad else 2 for n in range(300)]


def test_a_repeated_bulk_request_gets_the_same_numbers(http, recording, stream):
    replies = []
    for seq in (0, 1, 1):
        rows = [
            {"stream": f"{stream}{n}", "counts": counts, "seq": seq}
            for n, counts in enumerate(recording.counts[seq : seq + 40].tolist())
        ]
        replies.append(http.post("/observe", json={"streams": rows, "include": FIELDS}).content)
    assert replies[0] != replies[1] == replies[2]


def test_workers_are_replaced_and_end_with_the_service(files, tmp_path):
    if not Path("/proc/self/task").exists():
        pytest.skip("there is no /proc to list child processes")
    with service(tmp_path, files / "refh.safetensors", "--store", "memory") as daemon:

        def workers():
            stats = (
                path.read_text() for path in Path("/proc").glob("[0-9]*/stat") if path.exists()
            )
            rows = ((text.split()[0], *text.rpartition(")")[2].split()[:2]) for text in stats)
            return [
                int(pid)
                for pid, state, parent in rows
                if parent == str(daemon.process.pid) and state != "Z"
            ]

        with Client(daemon.url) as client:
            first = client.generate(5, seed=0)
            os.kill(workers()[0], signal.SIGKILL)
            assert_same(client.generate(5, seed=0), first, fields=["frames"])
            assert len(client.predict(client.open("s")["stream"], 2000).decoded) == 2000
        (worker,) = workers()
        daemon.kill()
        stat = Path(f"/proc/{worker}/stat")
        wait_until(lambda: not stat.exists() or ") Z" in stat.read_text())

"""What the console polls. test_dashboard.py has the page itself."""

import socket

import httpx
import numpy as np
import pytest

from benchmarks.processes import service
from refh_client import Client
from tests.builders import CHANNELS

DRAWN = ["decoded", "filtered", "hidden", "surprise", "decoded_sd"]


@pytest.fixture
def client(url):
    with Client(url) as opened:
        yield opened


def poll(http, stream, earlier=None):
    """Ask for a stream's frames, as a page does that has had the earlier reply."""
    query = {"stream": stream}
    if earlier is not None:
        query |= {name: earlier[name] for name in ("incarnation", "model_hash")}
        query["seq"] = earlier["next_seq"]
    return http.get("/dashboard/frames", params=query).raise_for_status().json()


def column(reply, name):
    return np.array([frame[name] for frame in reply["frames"]], dtype=np.float32)


def test_each_poll_brings_every_frame_as_the_sender_got_it(http, client, stream, recording):
    client.open(stream, exclude=["ch3"], learn=True)
    client.observe_many(stream, recording.counts[:600])
    reply = poll(http, stream)
    for start, new_trial in [(600, False), (630, True)]:
        counts = recording.counts[start : start + 30].tolist()
        counts[3][0] = None
        labels = [{"vel_x": x} for x in recording.behavior[start : start + 30, 0]]
        step = client.observe_many(
            stream, counts, behavior=labels, new_trial=new_trial, include=DRAWN
        )
        reply = poll(http, stream, reply)
        assert reply["description"] is None
        assert column(reply, "seq").tolist() == list(range(start, start + 30))
        np.testing.assert_array_equal(column(reply, "counts"), np.array(counts, dtype=float))
        assert column(reply, "behavior")[:, 0] == pytest.approx([each["vel_x"] for each in labels])
        for name in DRAWN:
            np.testing.assert_array_equal(column(reply, name), getattr(step, name))
    assert poll(http, stream, reply)["frames"] == []


@pytest.mark.parametrize(("frames", "tolerance"), [(300, 0), (1500, 0.05)])
def test_a_first_poll_brings_the_last_seconds(http, client, stream, recording, frames, tolerance):
    client.open(stream, channel_ids=recording.channel_ids[::-1])
    step = client.observe_many(stream, recording.counts[:frames, ::-1], include=DRAWN)
    reply = poll(http, stream)
    np.testing.assert_array_equal(column(reply, "counts"), recording.counts[frames - 200 : frames])
    np.testing.assert_array_equal(column(reply, "decoded"), step.decoded[-200:])
    served = step.filtered[-200:, ::-1]
    assert np.abs(column(reply, "filtered") - served).mean() <= tolerance * served.std()
    received = [frame["received"] for frame in reply["frames"]]
    np.testing.assert_allclose(np.diff(received), recording.bin_s, atol=1e-5)


def test_a_change_of_options_is_not_activity(http, client, stream, recording):
    client.open(stream)
    client.configure(stream, learn=True)
    assert poll(http, stream)["idle_s"] is None
    client.observe(stream, recording.counts[0])
    before = poll(http, stream)
    client.configure(stream, learn=False)
    after = poll(http, stream, before)
    assert after["idle_s"] > before["idle_s"]
    assert after["options"] | {"model": "refh"} == client.stream(stream)["options"]


def test_a_stalled_tab_holds_nothing_up(url, http, client, stream):
    request = f"GET /dashboard/frames?stream={stream} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as tab:
        client.open(stream)
        tab.sendall(request.encode() * 200)  # It never reads a reply.
        for level in range(100):
            sent = [None, *[level % 5] * (CHANNELS - 1)]
            client.observe(stream, sent)
    frame = poll(http, stream)["frames"][-1]
    assert (frame["seq"], frame["counts"]) == (99, sent)


@pytest.mark.slow
def test_each_kind_is_described_and_brings_only_its_own_frames(trained, recording, tmp_path):
    has_probabilities = {"refh": True, "trbm": True, "rtrbm": True, "kalman": False, "gru": False}
    for kind in has_probabilities:
        trained(kind).save(tmp_path / f"{kind}.safetensors")
    with (
        service(tmp_path, tmp_path) as daemon,
        Client(daemon.url) as client,
        httpx.Client(base_url=daemon.url, trust_env=False) as http,
    ):
        client.observe_many("s", recording.counts[:50], model="gru")
        reply = poll(http, "s")
        for kind, in_unit_interval in has_probabilities.items():
            client.observe_many("s", recording.counts[:5])
            client.configure("s", model=kind)
            step = client.observe_many("s", recording.counts[:3])
            reply = poll(http, "s", reply)
            np.testing.assert_array_equal(column(reply, "decoded"), step.decoded)
            assert reply["description"]["hidden_in_unit_interval"] is in_unit_interval
            assert reply["description"].items() >= client.model(kind).items()

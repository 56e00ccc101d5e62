import numpy as np
import pytest

import refh
from refh_client import Client
from tests.builders import reaching

WELL = refh.Health(False, (), ())


@pytest.fixture
def counts():
    return reaching(1200, seed=5).counts.astype(int)


def health(model, frames):
    stream = model.stream()
    stream.observe_many(frames)
    return stream.health()


def test_more_of_the_same_raises_no_alarm(model):
    stream = model.stream()
    for block in np.split(reaching(6000, seed=6).counts, 60):
        assert stream.health() == WELL
        stream.observe_many(block)


def test_silent_and_noisy_channels_are_named_until_they_recover(model, counts):
    faulty = counts.copy()
    faulty[:, 3], faulty[:, 8] = 0, faulty[:, 8] + 8
    assert health(model, faulty) == refh.Health(False, ("ch3",), ("ch8",))
    assert health(model, np.vstack([faulty, counts])) == WELL


def test_lost_frames_do_not_hide_a_silent_channel(model, counts):
    counts[:, 3] = 0
    frames = [frame if t % 3 else None for t, frame in enumerate(counts[:400].tolist())]
    assert health(model, frames).silent == ("ch3",)


def test_a_missing_channel_is_not_silent(model, counts):
    masked = np.ma.masked_array(counts, np.broadcast_to(np.arange(12) < 4, counts.shape))
    assert health(model, masked) == WELL


def test_one_artefact_raises_no_alarm(model, counts):
    counts[-1] = 500
    assert health(model, counts) == WELL


@pytest.mark.parametrize("gain", [0.3, 3])
def test_changed_rates_are_drift(model, counts, gain):
    assert health(model, np.random.default_rng(0).poisson(gain * counts)).drift


def test_the_service_reports_the_same_by_id(url, stream, model, counts, recording):
    counts[:, 3], counts[:, 8] = 0, counts[:, 8] + 8
    with Client(url) as client:
        client.open(stream, channel_ids=recording.channel_ids[::-1])
        client.observe_many(stream, counts[:, ::-1], include=[])
        assert client.stream(stream)["health"] == {
            "drift": False,
            "silent": ["ch3"],
            "noisy": ["ch8"],
        }
        client.reset(stream)
        assert client.stream(stream)["health"] == {"drift": False, "silent": [], "noisy": []}

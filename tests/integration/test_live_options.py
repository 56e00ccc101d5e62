"""Labels, options and changes of model over HTTP, against the library."""

import json

import httpx
import numpy as np
import pytest

import refh
from tests.builders import labels_of, message, reaching, turned
from tests.processes import problem, serving

DAY = turned(reaching(700, seed=3))
COUNTS = DAY.counts.tolist()
LABELS = labels_of(DAY)


@pytest.fixture(scope="module")
def two_models(checkpoints):
    paths = [checkpoints / f"{kind}.safetensors" for kind in ("refh", "kalman")]
    with serving(*paths) as url, httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        yield http


def with_labels(raw, times, labels, names):
    """A binary request with timestamps and labels, as docs/binary.md defines it."""
    text = b"\n" + json.dumps(names).encode()
    head = raw[:5] + bytes([2, len(names), 0]) + raw[8:20] + len(text).to_bytes(4, "little")
    return (
        head
        + raw[24:]
        + np.array(times, "<f8").tobytes()
        + np.array(labels, "<f4").tobytes()
        + text
    )


def decoded(reply):
    return np.float32([list(result["decoded"].values()) for result in reply.json()["results"]])


def test_options_are_shown_and_put_does_not_change_them(http, stream, model):
    path = f"/streams/{stream}"
    order = list(model.info.channel_ids[::-1])
    opened = http.put(path, json={"learn": True, "exclude": ["ch2"], "channel_ids": order}).json()
    options = {"model": "refh", "exclude": ["ch2"], "track": True, "learn": True, "record": False}
    assert (opened["options"], opened["recording"]) == (options | {"channel_ids": order}, None)
    assert http.get(path).json()["scores"] is None
    assert http.put(path, json={"track": True, "record": False}).json() == opened
    assert problem(http.put(path, json={"learn": False})) == (409, "options_conflict")

    changed = http.patch(path, json={"track": "hold", "record": True}).json()
    assert changed["options"] == opened["options"] | {"track": "hold", "record": True}
    assert changed["incarnation"] == opened["incarnation"]
    reset = http.post(f"{path}/reset").json()
    assert (reset["options"], reset["recording"]) == (changed["options"], changed["recording"])


def test_bad_options_and_labels_change_nothing(http, stream):
    path = f"/streams/{stream}"
    assert problem(http.patch(path, json={"learn": True})) == (404, "unknown_stream")
    http.put(path)
    before = http.get(path).json()
    for body, refusal in (
        ({"exclude": ["nope"], "learn": True}, (422, "invalid_request")),
        ({"track": 1}, (422, "invalid_request")),
        ({"channel_ids": []}, (422, "invalid_request")),
        ({"model": "nope", "record": True}, (404, "unknown_model")),
    ):
        assert problem(http.patch(path, json=body)) == refusal
    for body in (
        {"counts": COUNTS[0], "behavior": {"speed": 1}},
        {"counts": COUNTS[0], "behavior": [LABELS[0]]},
        {"counts": COUNTS[0], "time_s": [1.0]},
        {"frames": COUNTS[:2], "behavior": LABELS[0]},
        {"frames": COUNTS[:2], "time_s": [1.0]},
    ):
        assert problem(http.post(f"{path}/observe", json=body)) == (422, "invalid_frame")
    assert http.get(path).json() == before


def test_every_route_learns_as_the_library_does(http, stream, model, tmp_path):
    path = f"/streams/{stream}"
    http.put(path, json={"learn": True})
    observe = f"{path}/observe"
    http.post(observe, json={"frames": COUNTS[:200], "behavior": LABELS[:200]})  # In a worker.
    for t in range(200, 210):
        http.post(observe, json={"counts": COUNTS[t], "behavior": LABELS[t], "include": []})
    for t in range(210, 220):
        row = {"stream": stream, "counts": COUNTS[t], "behavior": LABELS[t], "time_s": t}
        http.post("/observe", json={"streams": [row]})
    raw = message(COUNTS[220:240], version=2)
    raw = with_labels(raw, range(20), DAY.behavior[220:240, ::-1], ["vel_y", "vel_x"])
    http.post(observe, content=raw, headers={"content-type": "application/vnd.refh"})

    library = model.stream()
    library.configure(learn=True)
    library.observe_many(COUNTS[:240], behavior=LABELS[:240])
    assert http.get(path).json()["scores"] == vars(library.scores)
    ahead = http.get(f"{path}/predict").json()["decoded"][0]
    np.testing.assert_allclose(list(ahead.values()), library.predict().decoded[0], rtol=1e-5)
    (tmp_path / "served").write_bytes(http.get(f"{path}/checkpoint").content)
    library.save_checkpoint(tmp_path / "library")
    assert refh.load(tmp_path / "served").hash == refh.load(tmp_path / "library").hash != model.hash
    reply = http.post(observe, json={"frames": COUNTS[240:250]})
    np.testing.assert_array_equal(decoded(reply), library.observe_many(COUNTS[240:250]).decoded)


def test_a_repeat_after_a_change_of_model_gets_its_first_reply(two_models, stream, trained):
    path = f"/streams/{stream}"
    body = {"model": "refh", "seq": 0, "frames": COUNTS[:100], "behavior": LABELS[:100]}
    first = two_models.post(f"{path}/observe", json=body)
    two_models.patch(path, json={"model": "kalman"})
    two_models.patch(path, json={"record": True})
    assert two_models.post(f"{path}/observe", json=body).content == first.content
    relabelled = body | {"behavior": LABELS[1:101]}
    assert problem(two_models.post(f"{path}/observe", json=relabelled)) == (409, "seq_conflict")

    incarnation = first.json()["incarnation"]
    following = {"model": "refh", "seq": 100, "frames": COUNTS[100:110], "incarnation": incarnation}
    reply = two_models.post(f"{path}/observe", json=following)
    assert reply.json()["model"] == "kalman"
    expected = trained("kalman").filter(COUNTS[:110]).decoded[100:]
    np.testing.assert_array_equal(decoded(reply), expected)

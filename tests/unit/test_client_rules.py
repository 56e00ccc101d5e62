"""The rules that both clients share, run on scripted responses without a service."""

import dataclasses
import json
import struct

import httpx
import numpy as np
import pytest

from refh_client import (
    ClientError,
    ServiceError,
    Step,
    UnreachableError,
    binary,
    compatibility,
    playback,
)
from refh_client.fields import FIELDS
from refh_client.known_streams import KnownStreams
from refh_client.lifecycle import Lifecycle
from refh_client.lsl.alerts import AlertLog
from refh_client.messages import Lock, Request, Response
from refh_client.numbering import Position
from refh_client.observing import Observer
from refh_client.retries import RetryPolicy

INCARNATION = "0123456789abcdef"
APPLIED = Response(200, {"seq": 5, "incarnation": INCARNATION})
CONNECTION_LOST = httpx.ReadError("reset")


def problem(status, code):
    return {"code": code, "detail": "why", "status": status, "type": "about:blank"}


def refusal(status, code):
    return Response(status, problem(status, code))


def known_at_frame_5(retry_s=60):
    known = KnownStreams(RetryPolicy(httpx.URL("http://127.0.0.1:1"), retry_s))
    known.positions["s"] = Position(INCARNATION, next_seq=5)
    return known


def observe(known, counts, new_trial=False, observer=None):
    observer = observer or Observer(known, use_binary=False)
    return observer.observe(
        "s", counts, single=True, model=None, include=None, seq=None, new_trial=new_trial
    )


def first_request(operation):
    need = next(operation)
    return next(operation) if isinstance(need, Lock) else need


def run(operation, *outcomes):
    """Answer an operation's requests, and return them with its result."""
    requests = [first_request(operation)]
    for outcome in outcomes[:-1]:
        requests.append(operation.send(outcome))
    with pytest.raises(StopIteration) as finished:
        operation.send(outcomes[-1])
    return requests, finished.value.value


def next_place(known, counts):
    body = json.loads(first_request(observe(known, counts)).body)
    return body["seq"], body["on_gap"]


def test_the_table_of_fields_matches_the_step():
    attributes = [field.name for field in dataclasses.fields(Step)]
    outputs = [field.name for field in FIELDS]
    assert sorted(attributes) == sorted(["seq", "missed", "output_names", *outputs, "model_hash"])


def test_a_retry_sends_the_same_frame_after_a_delay():
    known = known_at_frame_5()
    outcomes = (CONNECTION_LOST, Response(502, None), refusal(429, "overloaded"), APPLIED)
    requests, step = run(observe(known, [1]), *outcomes)
    assert step.seq == 5
    assert len({request.body for request in requests}) == 1
    assert requests[0].delay_s == 0
    assert 0 < requests[1].delay_s <= requests[2].delay_s < 1 <= requests[3].delay_s
    assert next_place(known, [1]) == (6, "refuse")


@pytest.mark.parametrize(
    ("outcomes", "place"),
    [
        ([refusal(422, "invalid_frame")], (5, "refuse")),
        ([refusal(429, "too_many_streams")], (5, "refuse")),
        ([CONNECTION_LOST, refusal(422, "invalid_frame")], (6, "refuse")),
        ([refusal(500, "internal_error")], (6, "refuse")),
    ],
)
def test_a_failed_frame_gives_up_its_place_only_if_it_cannot_have_been_applied(outcomes, place):
    known = known_at_frame_5()
    with pytest.raises(ServiceError):
        run(observe(known, [1]), *outcomes)
    assert next_place(known, [2]) == place


def test_the_same_frame_is_another_try_after_the_client_has_given_up():
    known = known_at_frame_5(retry_s=0)
    with pytest.raises(UnreachableError):
        run(observe(known, [1, 2]), CONNECTION_LOST)
    assert next_place(known, np.array([1.0, 2.0])) == (5, "refuse")


def test_the_start_of_a_trial_passes_from_lost_frames_to_the_next_that_arrives():
    known = known_at_frame_5(retry_s=0)
    for counts, new_trial in (([1], True), ([2], False)):
        with pytest.raises(UnreachableError):
            run(observe(known, counts, new_trial), CONNECTION_LOST)
    (arrived,), _ = run(observe(known, [3]), APPLIED)
    assert json.loads(arrived.body).items() >= {"seq": 7, "new_trial": True}.items()
    assert "new_trial" not in first_request(observe(known, [4])).body


def test_a_refused_start_of_a_trial_changes_nothing():
    known = known_at_frame_5()
    with pytest.raises(ServiceError):
        run(observe(known, [-1], new_trial=True), refusal(422, "invalid_frame"))
    assert "new_trial" not in first_request(observe(known, [1])).body


def test_an_equal_frame_that_starts_a_trial_is_not_another_try():
    known = known_at_frame_5(retry_s=0)
    with pytest.raises(UnreachableError):
        run(observe(known, [0]), CONNECTION_LOST)
    assert json.loads(first_request(observe(known, [0], new_trial=True)).body)["seq"] == 6


@pytest.mark.parametrize("new_trial", ["s", ["another"], None, [True]])
def test_new_trial_is_checked_before_anything_is_sent(new_trial):
    observer = Observer(known_at_frame_5(), use_binary=False)
    with pytest.raises(ClientError, match="new_trial must be"):
        next(observer.observe_each({"s": [1]}, model=None, include=None, new_trial=new_trial))
    with pytest.raises(ClientError, match="new_trial must be"):
        first_request(observe(None, [1], new_trial, observer))


def test_an_older_service_gets_version_1_for_a_while(monkeypatch):
    observer = Observer(known_at_frame_5(), use_binary=True)
    too_new = refusal(422, "unsupported_version")

    def versions(*outcomes):
        requests, step = run(observe(None, [1], observer=observer), *outcomes)
        assert step.alerts == []
        return [request.body[2] for request in requests]

    assert versions(too_new, APPLIED) == [2, 1]
    assert versions(APPLIED) == [1]
    later = compatibility.time.monotonic() + 61
    monkeypatch.setattr(compatibility.time, "monotonic", lambda: later)
    assert versions(APPLIED) == [2]


@pytest.mark.parametrize("use_binary", [False, True])
def test_an_older_service_refuses_new_trial_clearly_and_the_stream_goes_on(use_binary):
    known = known_at_frame_5()
    observer = Observer(known, use_binary=use_binary)
    detail = {"detail": "new_trial: Extra inputs are not permitted"}
    too_new = Response(422, problem(422, "invalid_request") | detail)
    if use_binary:
        too_new = refusal(422, "unsupported_version")
    with pytest.raises(ServiceError, match="too old for new_trial; upgrade"):
        run(observe(known, [1], True, observer), CONNECTION_LOST, too_new)
    body = json.loads(first_request(observe(known, [2])).body)
    assert (body["seq"], "new_trial" in body) == (5, False)


def test_a_slot_that_a_later_service_adds_is_skipped():
    text = json.dumps({"output_names": [], "alert_names": ["old", "new"]}).encode()
    header = struct.pack("<2sBBH2xII8II", b"rf", 2, 8, 200, 1, 1, *[0] * 6, 1, 2, len(text))
    section = header + bytes(32) + struct.pack("<3f", 2, 7, 7) + text
    results = binary.unpack(section * 2, include=[], single=True)
    assert [result.step.alerts for _, result in results] == [["new"], ["new"]]


def test_the_bridge_logs_an_alert_s_start_and_end(capsys):
    log = AlertLog()
    for frame in range(200):
        log.update(["no_input"] if 20 <= frame <= 100 else [], stamp=0.05 * frame)
    assert capsys.readouterr().err.splitlines() == [
        "The alert no_input started at 1.000 s.",
        "The alert no_input ended at 5.000 s.",
    ]


@pytest.mark.parametrize("period", [2, 30, 200, 1300])
def test_an_alert_that_comes_and_goes_for_ten_minutes_does_not_flood_the_log(period, capsys):
    log = AlertLog()
    for frame in range(12_000):
        log.update([] if frame % period else ["burst"], stamp=0.05 * frame)
    assert 1 <= len(capsys.readouterr().err.splitlines()) <= 20


def test_a_bulk_request_is_sent_again_while_the_store_is_down():
    observer = Observer(known_at_frame_5(), use_binary=False)
    operation = observer.observe_each({"s": [1]}, model=None, include=None)
    down = Response(200, {"results": [{"error": problem(503, "store_unavailable")}]})
    requests, steps = run(operation, down, Response(200, {"results": [APPLIED.content]}))
    assert requests[0].body == requests[1].body
    assert steps["s"].seq == 5


def test_a_delete_whose_reply_was_lost_succeeds():
    gone = refusal(404, "unknown_stream")
    run(Lifecycle(known_at_frame_5()).delete("s"), CONNECTION_LOST, gone)
    with pytest.raises(ServiceError, match="unknown_stream"):
        run(Lifecycle(known_at_frame_5()).delete("s"), gone)


def test_a_socket_s_refusal_is_recognised_whatever_its_layout():
    conflict = problem(409, "seq_conflict")
    assert Response.from_socket(json.dumps(conflict, indent=1)) == Response(409, conflict)
    assert Response.from_socket(json.dumps(APPLIED.content)) == APPLIED

    text = json.dumps(conflict).encode()
    header = struct.pack("<2sBxH2xII6II", b"rf", 1, 409, 1, 0, *[0] * 6, len(text))
    assert Response.from_socket(header + bytes(32) + text) == Response(409, conflict)


def test_a_reply_is_binary_only_if_its_media_type_says_so():
    request = Request("POST", "/observe", body=b"rf")
    labelled = httpx.Response(200, content=b"rf", headers={"content-type": binary.MEDIA_TYPE})
    assert Response.from_http(labelled).result(request) == b"rf"
    for response in (
        Response.from_http(httpx.Response(200, text="rf is how this page starts")),
        Response.from_socket("hello"),
        Response.from_socket(b"rf"),
        Response.from_socket(bytes(100)),
    ):
        with pytest.raises(ServiceError, match="did not answer as a refh service does"):
            response.result(request)


def test_only_a_newer_native_recording_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(playback, "FORMAT_VERSION", 2)
    for version in (1, 2, 3):
        arrays = {"format_version": version, "counts": np.ones((4, 2), int), "bin_s": 0.05}
        np.savez(tmp_path / f"{version}.npz", **arrays)
    assert playback.read_native(tmp_path / "1.npz").counts.shape == (4, 2)
    assert playback.read_native(tmp_path / "2.npz").counts.shape == (4, 2)
    with pytest.raises(ClientError, match="format version 3; upgrade the client"):
        playback.read_native(tmp_path / "3.npz")

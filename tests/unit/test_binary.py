"""The binary parser, against an encoder written here from the manual, and against damage."""

import os
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refh.errors import FrameError
from refh.families import BERNOULLI, POISSON
from refh.frames import check_frame, check_frames
from service import limits
from service.problems import Problem
from service.protocol import binary_requests
from tests.builders import message

VALUES = st.sampled_from([0, 1, 2, 65535, 65536, 0.5, -1, np.nan, np.inf, 1e30, None])
TABLES = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.lists(VALUES, min_size=width, max_size=width), min_size=1, max_size=3)
)


def outcome(check):
    try:
        return check()
    except FrameError as error:
        return str(error).partition(" is ")[0]


@given(TABLES, st.sampled_from([POISSON, BERNOULLI]))
def test_it_accepts_and_refuses_what_json_does(frames, family):
    request = binary_requests.parse_observation(message(frames), "s")
    ids = "abcd"[: len(frames[0])]
    if len(frames) == 1:
        wanted = outcome(lambda: check_frame(frames[0], family, ids).tobytes())
    else:
        wanted = outcome(lambda: check_frames(frames, family, ids).tobytes())
    assert outcome(lambda: request.counts.checked(0, family, ids)) == wanted


def test_every_field_arrives():
    raw = message([[1, 2], [3, 4]], ["a", "ü"], "<u2", 5, b"0123456789abcdef", 1, 0b10001, "m")
    first, second = binary_requests.observations_in(binary_requests.parse_bulk(raw))
    assert (first.stream, second.stream, second.index, second.model) == ("a", "ü", 1, "m")
    assert (second.seq, second.incarnation, second.refuse_gap) == (5, "0123456789abcdef", True)
    assert second.fields == ("decoded", "surprise")
    assert second.counts.checked(1, POISSON, "xy") == struct.pack("<2f", 3, 4)


@pytest.mark.parametrize("flags", range(4))
def test_the_flags_of_version_2(flags):
    request = binary_requests.parse_observation(message([[1]], flags=flags, version=2), "s")
    assert (request.refuse_gap, request.new_trial) == (flags in (1, 3), flags in (2, 3))


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        (b"", "invalid_binary"),
        (message([[1]])[:-1], "invalid_binary"),
        (message([[1]]) + b"x", "invalid_binary"),
        (message([[1]], seq=-2), "invalid_binary"),
        (message([[1]], flags=2), "invalid_binary"),
        (message([[1]], flags=4, version=2), "invalid_binary"),
        (message([[1]], include=128, version=2), "invalid_binary"),
        (message([[1]], ["a"]), "invalid_binary"),
        (message([[1]], model="a").replace(b"a", b"\xff"), "invalid_binary"),
        (b"rf\3" + message([[1]])[3:], "unsupported_version"),
        (message([[1]] * (limits.FRAMES + 1)), "too_large"),
    ],
    ids=range(11),
)
def test_refusals(raw, code):
    with pytest.raises(Problem) as error:
        binary_requests.parse_observation(raw, "s")
    assert error.value.code == code


def test_mangled_messages_are_refused_or_give_valid_frames():
    rng, outcomes = np.random.default_rng(0), set()
    seeds = [
        (message([[1, None, 3]] * 2, model="m"), "s"),
        (message([[1, 0, 3]] * 3, ["a", "b", "c"], "<u2", version=2), None),
    ]
    for turn in range(int(os.environ.get("REFH_FUZZ_ROUNDS", 200)) * 100):
        raw, stream = bytearray(seeds[turn % 2][0]), seeds[turn % 2][1]
        for place in rng.integers(len(raw), size=rng.integers(1, 4)):
            edge = bytes([rng.choice([0, 1, 2, 10, 127, 128, 255])])
            raw[place : place + rng.choice([1, 1, 1, 1, 0, 4])] = rng.choice([edge, rng.bytes(1)])
        try:
            if stream is None:
                requests = list(
                    binary_requests.observations_in(binary_requests.parse_bulk(bytes(raw)))
                )
            else:
                requests = [binary_requests.parse_observation(bytes(raw), stream)]
            for request in requests:
                checked = request.counts.checked(request.index, POISSON, "xyz")
                frames = np.frombuffer(checked, "<f4")
                known = frames[~np.isnan(frames)]
                assert (known == known.astype(np.uint16)).all()
                outcomes.add("read")
        except (Problem, FrameError) as error:
            outcomes.add(getattr(error, "code", "invalid_frame"))
    assert outcomes >= {"read", "invalid_binary", "invalid_frame", "too_large"}

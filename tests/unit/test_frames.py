import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refh import FrameError
from refh.families import BERNOULLI, MAX_COUNT, POISSON
from refh.frames import check_frame, check_frames

IDS = ("a", "b", "c")
BAD = [-1, 0.37, float("nan"), float("inf"), 1e30, 10**400, MAX_COUNT + 1, True, "3", [1], {}]


@given(st.lists(st.none() | st.integers(0, MAX_COUNT) | st.just(2.0), min_size=3, max_size=3))
def test_valid_frames_keep_their_values(values):
    np.testing.assert_array_equal(check_frame(values, POISSON, IDS), np.array(values, dtype=float))


@pytest.mark.parametrize("value", BAD, ids=lambda value: str(value)[:10])
@pytest.mark.parametrize("channel", range(3))
def test_a_bad_value_is_refused_by_channel(value, channel):
    frame = [1, 2, 3]
    frame[channel] = value
    with pytest.raises(FrameError, match=rf"channel {channel} \('{IDS[channel]}'\)"):
        check_frame(frame, POISSON, IDS)


@given(st.lists(st.floats() | st.integers() | st.booleans() | st.text(), min_size=3, max_size=3))
def test_whatever_is_accepted_is_a_whole_count(values):
    valid = all(type(v) in (int, float) and 0 <= v <= MAX_COUNT and v % 1 == 0 for v in values)
    if valid:
        assert check_frame(values, POISSON, IDS).tolist() == values
    else:
        with pytest.raises(FrameError):
            check_frame(values, POISSON, IDS)


def test_numpy_input():
    masked = np.ma.masked_array(np.uint8([[1, 2, 3]]), [[0, 1, 0]])
    np.testing.assert_array_equal(check_frames(masked, POISSON, IDS), [[1, np.nan, 3]])
    assert check_frame(list(np.arange(3)), POISSON, IDS).tolist() == [0, 1, 2]
    with pytest.raises(FrameError, match="channel 0"):
        check_frame(np.ones(3, dtype=bool), POISSON, IDS)
    with pytest.raises(FrameError, match="expected a list of 3"):
        check_frames(np.ones(3), POISSON, IDS)


def test_a_wrong_width_names_both_widths_and_the_frame():
    with pytest.raises(FrameError, match="frame 2: got 2 counts, but the model has 3"):
        check_frames([[1, 2, 3], None, [1, 2]], POISSON, IDS)


def test_bernoulli_frames_run_from_zero_to_one():
    assert check_frame([0, 0.25, 1], BERNOULLI, IDS).tolist() == [0, 0.25, 1]
    for value in (1.01, float("nan")):
        with pytest.raises(FrameError, match=r"channel 1 .* from 0 to 1"):
            check_frame([0, value, 0], BERNOULLI, IDS)


def test_several_frames_in_place_of_one_are_named_as_such():
    with pytest.raises(FrameError, match="observe_many"):
        check_frame(np.ones((5, 3)), POISSON, IDS)

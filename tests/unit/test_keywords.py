"""The library names options as keywords, and the commands name them as flags."""

import ast
import inspect
import re

import numpy as np
import pytest

import refh
import training
from benchmarks.processes import ROOT
from refh.keywords import for_caller, in_a_command
from tests.builders import reaching


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        (
            "give --time-unit ms (or --sample-rate HZ)",
            'give `time_unit="ms"` (or `sample_rate=HZ`)',
        ),
        ("such as --rate-scale 0.3.", "such as `rate_scale=0.3`."),
        ("--counts names 'a'; lower --bin-ms", "`counts` names 'a'; lower `bin_s`"),
        ("(see --no-header).", "(see `header=False`)."),
        ("with --trials some", "with `trials` some"),
    ],
)
def test_flags_become_keywords(message, wanted):
    assert for_caller(message) == wanted
    with in_a_command():
        assert for_caller(message) == message


@pytest.mark.parametrize("text", ["day--one.mat", "--time.mat", "a/--time", "'--time'", "a -- b"])
def test_a_user_s_names_stay_as_they_are(text):
    assert for_caller(f"{text}: no such file") == f"{text}: no such file"


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda: refh.read("sim:day1", time_unit="days"), "`time_unit` is 'days'"),
        (lambda: refh.read(np.ones((200, 3))), "`bin_s`"),
        (lambda: training.fit_model(reaching(), hidden=0), "`hidden` is 0"),
        (lambda: training.fit_model(reaching(100)), "80 frames to train on.* `holdout`"),
        (lambda: training.Regressor(0.05, rate_scale=-1).fit(np.ones((200, 3))), "`rate_scale`"),
    ],
)
def test_the_library_s_errors_name_keywords(call, wanted):
    with pytest.raises(refh.RefhError, match=wanted) as raised:
        call()
    assert "--" not in str(raised.value)


def test_every_flag_in_the_reader_s_messages_is_a_keyword():
    keywords = {*inspect.signature(refh.read).parameters, "lead_ms"}
    named = set()
    for path in (ROOT / "refh/io").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                for flag in re.findall(r"--[a-z][a-z-]*", node.value):
                    named.add(for_caller(flag).strip("`").partition("=")[0])
    assert len(named) > 15
    assert named <= keywords

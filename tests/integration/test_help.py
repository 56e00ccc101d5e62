"""The commands look like one tool."""

import re
import tomllib

import pytest

import refh
import refh_client
from benchmarks.processes import ROOT
from tests.processes import run

SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def module_of(script):
    return SCRIPTS[script].partition(":")[0]


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_has_a_version_and_an_example_under_its_own_name(script):
    assert run(module_of(script), "--version").stdout == f"refh {refh.__version__}\n"
    shown = run(module_of(script), "--help").stdout
    assert re.search(rf"Example:\n +{script} ", shown)


def test_the_versions_agree():
    assert refh_client.__version__ == refh.__version__
    assert f"\nversion: {refh.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_usual_options_of_a_fit_come_first():
    shown = run("training.fit", "--help").stdout
    usual, _, others = shown.partition("\nOptions:\n")[2].partition("\nTraining:\n")
    flags = re.findall(r"^  (--[a-z-]+)", usual, re.MULTILINE)
    assert flags[:3] == ["--out", "--model", "--holdout"]
    assert "--behavior" in flags
    assert len(flags) < 10
    assert "--hidden" in others
    assert "--time-unit" in others

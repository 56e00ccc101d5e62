"""`refh-replay` on a machine with a legacy code page, and against a service that has a key."""

import subprocess

import pytest

from tests.builders import quick_fit, reaching
from tests.processes import assert_mistake, command, environment, run, serving

pytestmark = pytest.mark.slow

KEY = "a-key-for-these-tests"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder with a recording and a checkpoint that have an output named θ."""
    folder = tmp_path_factory.mktemp("lab")
    recording = reaching(300, behavior_names=["θ", "y"])
    recording.save(folder / "data.npz")
    quick_fit(recording, "wiener").save(folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def url(lab):
    with serving(lab / "model.safetensors", env=environment(REFH_API_KEY=KEY)) as address:
        yield address


def replay_in(code_page, *arguments):
    line = command("refh_client.replay", *arguments)
    env = environment(PYTHONIOENCODING=code_page, REFH_API_KEY=KEY)
    return subprocess.run(line, env=env, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize("code_page", ["cp1252", "cp932"])
def test_the_report_is_utf8_whatever_the_code_page(lab, url, code_page):
    result = replay_in(code_page, lab / "data.npz", "--url", url, "--chunk", 100)
    assert result.returncode == 0, result.stderr
    assert "R² θ" in result.stdout


def test_a_mistake_in_reading_is_utf8_too(lab, url):
    assert_mistake(replay_in("cp1252", lab / "θ.npz", "--url", url), "θ.npz")


@pytest.mark.parametrize("key", ["", "another-key"], ids=["missing", "wrong"])
def test_a_refused_key_names_its_variable(lab, url, key):
    result = run("refh_client.replay", lab / "data.npz", "--url", url, REFH_API_KEY=key)
    assert_mistake(result, "REFH_API_KEY", "401")


def test_with_several_models_the_replay_asks_for_its_own_flag(files, model, tmp_path):
    model.save(tmp_path / "other.safetensors")
    with serving(files / "refh.safetensors", tmp_path / "other.safetensors") as url:
        assert_mistake(run("refh_client.replay", files / "data.npz", "--url", url), "--model")

"""The Python that the docs show runs as it is written."""

import re
from pathlib import Path

import refh

ROOT = Path(__file__).parents[2]


def test_the_python_page(url, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recording.save("session.npz")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(blocks).replace("http://127.0.0.1:8000", url), names)
    assert refh.load("session.safetensors").info.scores["mean_r2"] > 0.8
    assert names["steps"].decoded.shape == (499, 2)

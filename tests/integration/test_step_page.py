"""The port in docs/step.md, which uses nothing of refh, gives the library's numbers."""

import re

import numpy as np
import pytest

from benchmarks.processes import ROOT
from tests.builders import quick_fit, reaching


def troubled_day():
    """Return frames that drift, and that have each fault against which a stream guards."""
    rng = np.random.default_rng(0)
    counts = reaching(3000, seed=5).counts.astype(float)
    counts[200:, :6] += rng.poisson(1.5, (2800, 6))
    counts[rng.random(counts.shape) < 0.02] = np.nan
    counts[500:505] = 40  # a burst
    counts[700:760, 3] = 60  # a wild channel
    counts[900:1300, 8] = 0  # a dead one
    counts[1400:1410] = np.nan  # a short gap
    counts[1500:1550] = np.nan  # one that brings the stream to rest
    counts[1700:1720] = 0  # a blank array
    counts[2000:2400] += 12  # a change of rates, which later ends
    return counts


@pytest.mark.parametrize("frames", [1500, 4000], ids=["linear", "with a perceptron"])
def test_the_page_s_code_is_the_step(frames, tmp_path, monkeypatch):
    model = quick_fit(reaching(frames))
    assert model.core.decoder.has_perceptron == (frames == 4000)
    monkeypatch.chdir(tmp_path)
    model.save("day1.safetensors")
    page = {}
    text = (ROOT / "docs/step.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall("```python\n(.*?)```", text, re.DOTALL)), page)

    counts = troubled_day()
    state = page["new_stream"](page["weights"])
    ported = [page["step"](page["weights"], state, frame) for frame in counts]
    wanted = model.filter(np.ma.masked_invalid(counts))
    assert [step["alerts"] for step in ported] == wanted.alerts
    assert set().union(*wanted.alerts) == {"no_input", "burst", "bad_channels", "drift"}
    for field in ("decoded", "decoded_sd", "filtered", "prediction", "hidden"):
        values = getattr(wanted, field)
        errors = np.array([step[field] for step in ported]) - values
        assert abs(errors / abs(values).max(axis=0)).max() < 2e-3, field

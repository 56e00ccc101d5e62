import subprocess
import sys

import pytest

import refh
import refh_client
import training


def test_the_exports():
    errors = "CheckpointError DivergenceError FrameError OptionError RecordingError RefhError"
    others = "Forecast Health LabelScores Model ModelInfo Recording Samples Step Stream"
    others += " load read replay"
    assert set(refh.__all__) == {*errors.split(), *others.split()}
    assert training.__all__ == ["Regressor", "calibrate_model", "fit_model", "score"]
    errors = "ClientError ServiceError UnreachableError"
    others = "AsyncClient Binner Click Client Cursor Forecast Samples Step"
    assert set(refh_client.__all__) == {*errors.split(), *others.split()}


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("refh", {"torch", "fastapi", "h5py", "pandas"}),
        ("training.describe", {"torch", "matplotlib"}),
        ("service.__main__", {"torch"}),
        ("training.fit", {"torch", "fastapi", "sklearn"}),
        ("training.export", {"torch", "onnx"}),
        ("training.reproduce", {"torch", "ray", "matplotlib"}),
        ("refh_client.replay", {"torch", "fastapi", "refh", "scipy"}),
    ],
)
def test_heavy_imports_stay_out(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not absent & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )

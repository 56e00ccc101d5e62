"""Reading the user's own estimates for a comparison."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import refh
from tests.builders import pointing, quick_fit
from training import evaluate
from training.comparison.external import parse_externals, read_external
from training.scoring.scores import Evaluation

NAMES = ["vel_x", "vel_y"]


def table(values, names=NAMES):
    return pd.DataFrame(values, columns=names)


WRITERS = {
    "all.npy": np.save,
    "scored.npy": lambda path, values: np.save(path, values[1200:]),
    "transposed.mat": lambda path, values: savemat(path, {"yhat": values.T, "dt": 0.05}),
    "vectors.mat": lambda path, values: savemat(
        path, {"vel_y": values[:, 1], "vel_x": values[:, 0]}
    ),
    "bare.txt": np.savetxt,
    "named.csv": lambda path, values: table(values)[NAMES[::-1]].to_csv(path),
    "capitals.csv": lambda path, values: table(values, ["VEL_X", "VEL_Y"]).to_csv(path),
    "semicolons.csv": lambda path, values: table(values).to_csv(path, sep=";", decimal=","),
    "saved.npz": lambda path, values: np.savez(
        path, decoded=values[:, ::-1], output_names=NAMES[::-1], hidden=values
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_scored_frames(recording, tmp_path, name):
    WRITERS[name](tmp_path / name, recording.behavior)
    external = read_external(tmp_path / name, recording, 1200)
    found = np.column_stack([external.columns[output] for output in NAMES])
    np.testing.assert_allclose(found, recording.behavior[1200:], rtol=1e-5)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": np.zeros((1490, 2))}, "1,500 frames, or for its last 300"),
        ({"a": np.zeros((1500, 3))}, "3 columns, and there are 2 outputs"),
        ({"a": np.zeros((1500, 2)), "b": np.zeros((1500, 2))}, "call that array `decoded`"),
        ({"vel_x": np.zeros(1500), "other": np.zeros(1500)}, "no column for vel_y"),
        ({"a": np.full((1500, 2), np.nan)}, "no estimate of 'vel_x' in 300 of the 300"),
        ({"a": np.full((1500, 2), np.inf)}, "infinite"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(recording, tmp_path, arrays, words):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(refh.RecordingError, match=f"mine.npz: .*{words}"):
        read_external(tmp_path / "mine.npz", recording, 1200)


@pytest.mark.parametrize("arguments", [["a.npy"], ["=a.npy"], ["gru=a.npy"], ["a=x", "a=y"]])
def test_a_bad_name_is_refused(arguments):
    with pytest.raises(refh.OptionError, match="--external"):
        parse_externals(arguments)


def test_classes_are_matched_by_text_and_a_gap_is_the_training_mean(tmp_path):
    recording = pointing()
    evaluation = Evaluation(quick_fit(recording, "kalman"), recording, 0.2)
    heading, side = recording.behavior.T.copy()
    heading[1200:1210] = np.nan
    texts = np.array(recording.category_names["side"])[side.astype(int)]
    pd.DataFrame({"heading": heading, "side": texts}).to_csv(tmp_path / "mine.csv", index=False)
    external = read_external(tmp_path / "mine.csv", recording, 1200)
    angle, category = external.outputs(like=evaluation)
    assert category.r2() == 1
    assert (angle.decoded[:10] == angle.training_mean).all()
    np.testing.assert_allclose(angle.decoded[10:], heading[1210:], rtol=1e-6)
    assert "10 missing estimates of 'heading'" in external.notes[-1]


def test_the_files_that_refh_writes_are_estimates(model, recording, tmp_path):
    evaluate._save_outputs(tmp_path / "saved.npz", model, recording, np.ones(1500, dtype=bool))
    stream = model.stream()
    stream.configure(record=True)
    decoded = stream.observe_many(recording.counts).decoded
    stream.save_recording(stream.recording, tmp_path / "recorded.npz")
    for name in ("saved.npz", "recorded.npz"):
        external = read_external(tmp_path / name, recording, 1200)
        np.testing.assert_array_equal(external.columns["vel_y"], decoded[1200:, 1])
        assert external.notes == []

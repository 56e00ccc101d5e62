from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import refh
import training
from refh.models import KINDS
from refh.simulate import balls
from tests.builders import quick_fit, reaching
from training.harmonium.learner import HarmoniumLearner
from training.learning.batches import WindowSampler
from training.learning.kinds import KIND_SPECS


def test_serving_and_training_know_the_same_kinds():
    assert set(KINDS) == set(KIND_SPECS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "transformer"}, "choose one of refh"),
        ({"hidden": 0}, "`hidden` is 0"),
        ({"hidden": 10**7}, "1 to 8192"),
        ({"holdout": 1}, "`holdout` is 1"),
        ({"holdout": float("nan")}, "`holdout` is nan"),
        ({"seed": -1}, "`seed`"),
        ({"rate_scale": 0}, "`rate_scale`"),
        ({"layers": 2}, "does not apply to refh"),
        ({"model": "gru", "recipe": "paper"}, '`recipe="paper"` is for'),
        ({"device": "tpu"}, "auto, cpu or cuda"),
        ({"resume": True}, "resume_file"),
        ({"family": "bernoulli"}, '`family="poisson"`'),
        ({"holdout": 0.99}, "15 frames to train on"),
    ],
)
def test_a_bad_option_is_named(recording, options, message):
    with pytest.raises(refh.RefhError, match=message):
        training.fit_model(recording, **options)


def test_fractions_are_never_taken_as_counts(recording):
    with pytest.raises(refh.RecordingError, match='`family="bernoulli"`'):
        training.fit_model(replace(recording, counts=recording.counts / 100))


def test_another_seed_gives_another_model(recording, model):
    assert quick_fit(recording, seed=1).hash != model.hash


def test_no_holdout_trains_on_everything(recording):
    info = quick_fit(recording, holdout=0).info
    assert (info.scores, info.training["frames"]) == (None, len(recording))


def test_labels_do_not_reach_the_harmonium(recording, model):
    unlabelled = quick_fit(replace(recording, behavior=None, behavior_names=None))
    np.testing.assert_array_equal(unlabelled.core.dynamics.W_uz, model.core.dynamics.W_uz)


@pytest.mark.parametrize(("recipe", "scale"), [("paper", 1e4), ("paper", 1e30), ("tuned", 3e3)])
def test_divergence_is_an_error(recording, recipe, scale):
    with pytest.raises(refh.DivergenceError, match=r"`rate_scale=0\.3`"):
        quick_fit(recording, recipe=recipe, rate_scale=scale)


@pytest.mark.parametrize("kind", ["refh", "trbm", "rtrbm"])
def test_the_papers_recipe_learns(recording, kind):
    updates = 3000 if kind == "refh" else 300
    assert quick_fit(recording, kind, recipe="paper", updates=updates).info.scores["mean_r2"] > 0.6


def test_images_are_bernoulli_and_predicted_as_a_change():
    model = quick_fit(balls.simulate(20, 50, np.random.default_rng(0)), updates=200)
    scores = model.info.scores
    assert (model.info.family, model.core.predictor.carry) == ("bernoulli", 1)
    assert scores["next_frame_mse"] < 1.02 * scores["baseline"]["next_frame_mse"]
    assert set(np.unique(model.generate(5, seed=0).frames)) == {0, 1}


def test_a_resume_file_from_another_run_is_refused(recording, tmp_path):
    path = tmp_path / "state"
    quick_fit(recording, updates=50, resume_file=path)
    with pytest.raises(refh.OptionError, match="another seed"):
        quick_fit(recording, updates=50, seed=1, resume_file=path, resume=True)
    with pytest.raises(refh.OptionError, match="another recording"):
        quick_fit(reaching(seed=1), updates=50, resume_file=path, resume=True)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(refh.OptionError, match="damaged"):
        quick_fit(recording, updates=50, resume_file=path, resume=True)


def interrupt_a_fit(recording, after_update, **options):
    update = HarmoniumLearner.update

    def interrupted(self):
        update(self)
        if self.done == after_update:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HarmoniumLearner, "update", interrupted)
        with pytest.raises(KeyboardInterrupt):
            quick_fit(recording, **options)


def test_an_interruption_inside_a_block_resumes_exactly(recording, model, tmp_path):
    interrupt_a_fit(recording, 333, resume_file=tmp_path / "state")
    assert quick_fit(recording, resume_file=tmp_path / "state", resume=True).hash == model.hash


def test_a_fit_without_resume_warns_and_keeps_the_progress(recording, model, tmp_path, capsys):
    path = tmp_path / "state"
    interrupt_a_fit(recording, 250, resume_file=path)
    saved = path.read_bytes()

    interrupt_a_fit(recording, 120, resume_file=path, progress=True)
    assert "run the same command with `resume`" in capsys.readouterr().err
    assert path.read_bytes() == saved

    with pytest.warns(UserWarning, match="holds this fit after update"):
        interrupt_a_fit(recording, 420, resume_file=path)
    assert path.read_bytes() != saved
    assert quick_fit(recording, resume_file=path, resume=True).hash == model.hash


@pytest.mark.parametrize(
    "other", [{"seed": 1, "updates": 5}, {"kind": "wiener"}, {"kind": "wiener", "resume": True}]
)
def test_the_progress_of_another_fit_is_moved_aside(recording, tmp_path, other):
    path = tmp_path / "state"
    interrupt_a_fit(recording, 120, resume_file=path)
    saved = path.read_bytes()
    with pytest.warns(UserWarning, match=r"is moved to .*state\.old"):
        quick_fit(recording[:200], resume_file=path, **other)
    assert (tmp_path / "state.old").read_bytes() == saved


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=6),
    st.integers(1, 12),
    st.sampled_from([None, 20]),
)
def test_filters_run_on_in_order_and_never_cross_a_trial(lengths, window, mean_run):
    edges = np.cumsum([0, *lengths])
    trial = np.repeat(np.arange(len(lengths)), lengths)
    stretches = np.stack([edges[:-1], edges[1:]], axis=1).tolist()
    sampler = WindowSampler(
        stretches,
        shape=(2, 3),
        window=window,
        mean_run=mean_run,
        generator=torch.Generator().manual_seed(0),
    )
    last = sampler.next()[0][:, -1].numpy()
    for _ in range(15):
        index, jumped = (tensor.numpy() for tensor in sampler.next())
        assert (np.diff(index, axis=1) == 1).all()
        assert (trial[index[:, 0]] == trial[index[:, -1]]).all()
        assert (jumped | (index[:, 0] == last + 1) & ~np.isin(index[:, 0], edges)).all()
        last = index[:, -1]


def test_filters_see_the_start_and_the_end_of_a_trial_equally_often():
    sampler = WindowSampler(
        [(0, 50), (50, 150)],
        shape=(1, 200),
        window=1,
        mean_run=1000,
        generator=torch.Generator().manual_seed(0),
    )
    visits = np.bincount(np.concatenate([sampler.next()[0].flatten() for _ in range(1000)]))
    np.testing.assert_allclose(visits, visits.mean(), rtol=0.15)

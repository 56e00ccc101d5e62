"""The blend is an rEFH and a GRU, as each would be alone, with their decoded values mixed."""

import numpy as np
import pytest

import refh
import training
from tests.builders import QUICK, assert_same, quick_fit, reaching
from training.learning import loop
from training.readouts.mixing import mixing_share


@pytest.fixture(scope="module")
def members():
    """Models of enough frames, and of a curved enough output, for the rEFH to have a perceptron."""
    recording = reaching(3500)
    recording.behavior[:, 0] = abs(recording.behavior[:, 0])
    kinds = ("blend", "refh", "gru")
    return [quick_fit(recording, kind, hidden=24, updates=200) for kind in kinds]


def shares_in(mix, first, second):
    """Return each output's share of `first`, and check that nothing else is in the mix."""
    mix, first, second = (values.reshape(-1, 2) for values in (mix, first, second))
    shares = ((mix - second) * (first - second)).sum(0) / ((first - second) ** 2).sum(0)
    assert (abs(shares * first + (1 - shares) * second - mix) < 1e-3 * mix.std(0)).all()
    return shares


def test_it_mixes_the_decoded_values_and_takes_the_rest_from_the_refh(members):
    frames = reaching(300, seed=1).counts.tolist()
    frames[100][3] = None
    frames[150:190] = [None] * 40
    blend, harmonium, network = (model.filter(frames) for model in members)
    assert members[0].core.decoder.has_perceptron
    assert_same(blend, harmonium, 1e-5, ["filtered", "prediction", "hidden", "surprise"])
    shares = shares_in(blend.decoded[:100], harmonium.decoded[:100], network.decoded[:100])
    assert ((shares > 0.1) & (shares < 0.9)).all()


def test_reverse_samples_are_the_refhs_and_the_gru_reads_them_forward(members):
    blend, harmonium, network = members
    ours, alone = (model.generate(150, seed=3) for model in (blend, harmonium))
    np.testing.assert_array_equal(ours.frames, alone.frames)
    forward = network.filter(ours.frames[0, ::-1]).decoded[::-1]
    # The averages start differently, which the latest frames have forgotten.
    assert (shares_in(ours.decoded[0, :50], alone.decoded[0, :50], forward[:50]) < 0.9).all()


def test_the_share_follows_much_evidence_and_stays_near_a_half_with_little():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(100_000, 1))
    first, second = (truth + rng.normal(0, sd, truth.shape) for sd in (1, 2))
    first[:5] = np.nan
    # Independent errors are best weighted by their precisions.
    assert mixing_share(first, second, truth, 0.05) == pytest.approx(0.8, abs=0.01)
    assert mixing_share(first[:45], second[:45], truth[:45], 0.05) == pytest.approx(0.5, abs=0.1)
    assert mixing_share(first[:5], second[:5], truth[:5], 0.05) == 0.5


def test_it_resumes_within_its_second_member(trained, recording, tmp_path, monkeypatch):
    def save_and_stop(self, done, snapshot, save=loop.ResumeFile.save):
        save(self, done, snapshot)
        if done > QUICK["blend"]["updates"]:
            raise KeyboardInterrupt

    path = tmp_path / "state"
    with monkeypatch.context() as patch:
        patch.setattr(loop, "SAVE_EVERY_S", 0)
        patch.setattr(loop.ResumeFile, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            quick_fit(recording, "blend", resume_file=path)
    assert (
        quick_fit(recording, "blend", resume_file=path, resume=True).hash == trained("blend").hash
    )


def test_a_correction_and_new_channels_are_folded_into_its_decoder(members, tmp_path):
    day = reaching(900, seed=2)
    labels = [dict(zip(day.behavior_names, row, strict=True)) for row in (-day.behavior).tolist()]
    stream = members[0].stream()
    stream.configure(learn=True)
    stream.observe_many(day.counts[:600], behavior=labels[:600])
    stream.configure(learn=False)
    stream.save_checkpoint(tmp_path / "learned.safetensors")
    live = stream.observe_many(day.counts[600:]).decoded
    saved = refh.load(tmp_path / "learned.safetensors").filter(day.counts).decoded[600:]
    assert (abs(saved - live) < 0.02 * live.std(0)).all()

    reordered = refh.Recording(day.counts[:, ::-1], 0.05, channel_ids=day.channel_ids[::-1])
    moved = training.calibrate_model(members[0], reordered)
    assert_same(moved.filter(reordered[:200]), members[0].filter(day[:200]), 1e-4, ["decoded"])

"""What holds for every kind of model, in process."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import refh
from refh.arrays import stack_rows
from refh.backends import ArrayBackend, initial_state
from refh.fields import Transition, compute_fields
from tests.builders import (
    ALL_KINDS,
    CHANNELS,
    FIELDS,
    QUICK,
    another_day,
    assert_same,
    pointing,
    quick_fit,
    reaching,
    stack,
)
from training import calibrate_model, score
from training.learning import loop
from training.learning.kinds import KIND_SPECS

pytestmark = pytest.mark.parametrize("kind", ALL_KINDS)

DIRECTIONS = dict.fromkeys(ALL_KINDS, ("forward",)) | {"wiener": ()}
DIRECTIONS |= dict.fromkeys(["refh", "blend"], ("reverse", "forward"))


def test_it_decodes_and_predicts(trained, kind):
    scores = trained(kind).info.scores
    assert scores["mean_r2"] > 0.7
    assert scores["bits_per_spike"] > 0.1


@pytest.mark.parametrize("lost", [0, CHANNELS // 2])
def test_nine_in_ten_true_values_lie_within_the_band(trained, kind, lost):
    day = reaching(1500, seed=5)
    is_lost = np.random.default_rng(0).permutation(CHANNELS) < lost
    steps = trained(kind).filter(np.ma.masked_array(day.counts, np.tile(is_lost, (len(day), 1))))
    assert 0.8 < np.mean(abs(steps.decoded - day.behavior) < 1.645 * steps.decoded_sd) < 0.97


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 130), max_size=4))
def test_chunks_and_single_frames_equal_the_whole(trained, recording, kind, cuts):
    model = trained(kind)
    counts = recording.counts[:130]
    whole = model.filter(counts)
    stream = model.stream()
    chunks = [stream.observe_many(chunk) for chunk in np.split(counts, sorted(cuts))]
    np.testing.assert_array_equal(np.concatenate([c.decoded for c in chunks]), whole.decoded)
    stream.reset()
    assert_same(stack([stream.observe(frame) for frame in counts]), whole)


def test_later_frames_never_change_earlier_outputs(trained, recording, kind):
    model = trained(kind)
    altered = recording.counts[:150].copy()
    altered[100:] = 9
    short = model.filter(altered[:100])
    long = model.filter(altered)
    for name in FIELDS:
        if getattr(short, name) is not None:
            np.testing.assert_array_equal(getattr(long, name)[:100], getattr(short, name))


def test_a_torch_batch_equals_separate_numpy_streams(trained, recording, kind):
    model = trained(kind)
    streams = recording.frames()[:390].reshape(3, 130, -1)
    streams[1, 20:25] = streams[2, :, 3] = np.nan
    core = model.core.map(torch.tensor)
    state = core.initial_state(3)
    rows = []
    for counts in torch.tensor(streams).unbind(1):
        expected = core.parts(state).prediction
        state = core.step(state, counts)
        rows.append(compute_fields(core, Transition(expected, counts, core.read(state)), FIELDS))
    assert state.dtype == torch.float32
    for index, counts in enumerate(streams):
        ours = [{k: v if v is None else v[index].numpy() for k, v in row.items()} for row in rows]
        wanted = model.filter(np.ma.masked_invalid(counts))
        assert_same(stack([refh.Step(**row) for row in ours]), wanted, 1e-4)


@pytest.mark.parametrize("streams", [1, 3, 45])
def test_a_compiled_batch_equals_the_plain_step_and_each_row_alone(
    trained, recording, kind, streams
):
    model = trained(kind)
    states = [initial_state(model.core)] * streams
    frames = recording.frames()[: 6 * streams].reshape(6, streams, -1)
    frames[2, 0] = frames[3, -1, :4] = frames[5, 0, 7] = np.nan
    for counts in frames:
        plain = ArrayBackend(model.core).step(states, counts, FIELDS)
        together = model.backend.step(states, counts, FIELDS)
        alone = [model.backend.step([states[n]], counts[[n]], FIELDS) for n in range(streams)]
        assert together.states == [result.states[0] for result in alone]
        wanted = stack_rows(plain.states)
        atol = 1e-4 * abs(wanted).max()
        np.testing.assert_allclose(stack_rows(together.states), wanted, atol=atol)
        assert_same(refh.Step(**together.outputs), refh.Step(**plain.outputs), 1e-4)
        for name, values in together.outputs.items():
            if values is not None:
                np.testing.assert_array_equal(values, [each.outputs[name][0] for each in alone])
        states = together.states


def test_it_survives_its_checkpoint(trained, recording, kind, tmp_path):
    model = trained(kind)
    model.save(tmp_path / "model.safetensors")
    again = refh.load(tmp_path / "model.safetensors")
    assert (again.info, again.hash) == (model.info, model.hash)
    assert_same(again.filter(recording.counts[:70]), model.filter(recording.counts[:70]))


def test_it_is_seeded_and_resumes_exactly(trained, recording, kind, tmp_path, monkeypatch):
    def save_and_stop(self, done, snapshot, save=loop.ResumeFile.save):
        save(self, done, snapshot)
        raise KeyboardInterrupt

    path = tmp_path / "state"
    if KIND_SPECS[kind].is_iterative:  # The others are fitted in one go.
        with monkeypatch.context() as patch:
            patch.setattr(loop.ResumeFile, "save", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                quick_fit(recording, kind, resume_file=path)
    assert quick_fit(recording, kind, resume_file=path, resume=True).hash == trained(kind).hash


def test_a_refused_frame_changes_nothing(trained, recording, kind):
    model = trained(kind)
    counts = recording.counts[:3].tolist()
    stream = model.stream()
    stream.observe(counts[0]).prediction[:] = 99  # Nor does writing to a result.
    with pytest.raises(refh.FrameError):
        stream.observe_many([counts[1], [-1] * CHANNELS])
    np.testing.assert_array_equal(
        stream.observe(counts[1]).surprise, model.filter(counts).surprise[1]
    )


def test_trials_restart_the_filter_and_channels_are_matched_by_id(trained, recording, kind):
    model = trained(kind)
    part = recording[:40]
    shuffled = replace(
        part,
        counts=part.counts[:, ::-1],
        channel_ids=part.channel_ids[::-1],
        trial=np.arange(40) // 25,
    )
    np.testing.assert_array_equal(
        model.filter(shuffled).decoded[25:], model.filter(part.counts[25:]).decoded
    )


def test_missing_is_not_zero(trained, recording, kind):
    model = trained(kind)
    truth = recording.behavior[1200:]
    lost = np.broadcast_to(np.arange(CHANNELS) < 3, (300, CHANNELS))
    masked = np.ma.masked_array(recording.counts[1200:], lost)

    def error(counts):
        return (((model.filter(counts).decoded - truth) / truth.std(0)) ** 2).mean()

    assert error(masked) < 0.8 * error(masked.filled(0))


@pytest.mark.parametrize("disturbance", ["artefact", "largest", "zeros", "tripled"])
def test_it_recovers_within_ten_seconds(trained, recording, kind, disturbance):
    model = trained(kind)
    counts = recording.counts[:400].astype(int)
    disturbed = counts.copy()
    match disturbance:
        case "artefact":
            disturbed[139] = 500
        case "largest":
            disturbed[139] = 65535
        case "zeros":
            disturbed[100:140] = 0
        case "tripled":
            disturbed[100:140] *= 3
    steps = model.filter(disturbed)
    outputs = [getattr(steps, name) for name in FIELDS]
    assert all(np.isfinite(value).all() for value in outputs if value is not None)
    difference = np.abs(steps.decoded - model.filter(counts).decoded)[340:]
    assert (difference < 0.1 * recording.behavior.std(0)).all()


def test_a_forecast_is_the_filter_with_the_frames_lost(trained, recording, kind):
    stream = trained(kind).stream()
    last = stream.observe_many(recording.counts[:50])
    ahead = stream.predict(200)
    lost = stream.observe_many([None] * 20)  # After this second, the stream comes to rest.
    np.testing.assert_array_equal(ahead.prediction[:21], [last.prediction[-1], *lost.prediction])
    np.testing.assert_array_equal(ahead.decoded[:20], lost.decoded)
    assert (ahead.decoded[40] != trained(kind).core.outputs.mean).all()
    assert ahead.prediction.max() <= recording.counts.max() + 1.01


@pytest.mark.parametrize("direction", ["reverse", "forward"])
def test_samples(trained, recording, kind, direction):
    model = trained(kind)
    if direction not in DIRECTIONS[kind]:
        with pytest.raises(refh.OptionError, match=f"a {kind} model cannot generate"):
            model.generate(5, direction=direction)
        return
    drawn = model.generate(60, 24, seed=1, direction=direction)
    assert (drawn.frames.shape, drawn.decoded.shape) == ((24, 60, CHANNELS), (24, 60, 2))
    assert drawn.frames.mean() == pytest.approx(recording.counts.mean(), rel=0.25)
    assert np.isfinite(drawn.decoded).all()

    stream = model.stream()
    stream.observe_many(recording.counts[:9])
    first = stream.generate(5, direction=direction)
    same = stream.generate(5, seed=first.seed, direction=direction)
    other = stream.generate(5, seed=first.seed + 1, direction=direction)
    assert np.array_equal(same.frames, first.frames)
    assert not np.array_equal(other.frames, first.frames)
    wanted = model.filter(recording.counts[:10]).decoded[-1]
    np.testing.assert_array_equal(stream.observe(recording.counts[9]).decoded, wanted)


def test_awkward_recordings(kind):
    """Silent and duplicate channels, a constant stretch, gaps, trials, and sparse labels."""
    base = reaching()
    counts = base.counts.copy()
    behavior = np.column_stack([base.behavior, np.ones((1500, 2))])
    counts[:, 0] = 0
    counts[:, 1] = counts[:, 2]
    counts[300:400] = counts[300]
    counts[1300, 0] = 1
    behavior[300:400] = behavior[500:600, 1] = behavior[5:, 3] = np.nan
    observed = np.ones(counts.shape, dtype=bool)
    observed[700:730] = observed[800:850, 5] = False
    awkward = refh.Recording(
        counts, 0.05, behavior=behavior, observed=observed, trial=np.arange(1500) // 170
    )
    model = quick_fit(awkward, kind)
    assert model.info.training["silent_channels"] == ["0"]
    assert model.info.output_names == ("behavior_0", "behavior_1", "behavior_2")
    assert model.info.scores["mean_r2"] > 0.55
    steps = model.filter(awkward)
    assert steps.prediction.shape == counts.shape
    assert np.isfinite(steps.prediction).all()
    np.testing.assert_allclose(steps.decoded[:, 2], 1, atol=1e-4)


def test_a_recording_without_behaviour(recording, kind):
    bare = replace(recording, behavior=None, behavior_names=None)
    if KIND_SPECS[kind].labels == "required":
        with pytest.raises(refh.RecordingError, match="learns from behaviour"):
            quick_fit(bare, kind)
        return
    model = quick_fit(bare, kind)
    assert model.info.scores["bits_per_spike"] > 0.1
    assert model.stream().observe(recording.counts[0]).decoded.shape == (0,)
    assert model.generate(3, 2).decoded.shape == (2, 3, 0)


def test_binary_frames(recording, kind):
    model = quick_fit(replace(recording, counts=recording.counts > 2), kind, family="bernoulli")
    prediction = model.filter((recording.counts[:50] > 2).astype(int)).prediction
    assert ((prediction > 0) & (prediction < 1)).all()
    assert model.info.scores["next_frame_mse"] < model.info.scores["baseline"]["next_frame_mse"]


def test_angles_and_categories(kind):
    recording = pointing()
    model = quick_fit(recording, kind)
    scores = model.info.scores
    steps = model.filter(recording[1200:])
    assert scores["angles"]["heading"]["mean_error"] < 30
    assert scores["categories"]["side"]["accuracy"] > 0.7
    assert ((steps.decoded[:, 0] >= 0) & (steps.decoded[:, 0] <= 360)).all()
    table = np.stack(list(steps.probabilities["side"].values()))
    np.testing.assert_allclose(table.sum(0), 1, rtol=1e-5)
    np.testing.assert_array_equal(steps.decoded[:, 1], table.argmax(0))
    # Probabilities mean what they say: the mean confidence is close to the share that is right.
    assert table.max(0).mean() == pytest.approx(scores["categories"]["side"]["accuracy"], abs=0.1)
    core = model.core.map(torch.tensor)
    first = torch.tensor(recording.frames(slice(1200, 1201)))
    reading = core.read(core.step(core.initial_state(1), first))
    outputs = compute_fields(core, Transition(None, first, reading), ["decoded"])
    np.testing.assert_allclose(outputs["decoded"][0], steps.decoded[0], atol=0.01)
    np.testing.assert_allclose(outputs["probabilities"][0], table[:, 0], atol=1e-4)


def test_calibration_without_labels_follows_changed_channels(trained, kind):
    model = trained(kind)
    day = another_day()
    bare = replace(day[:1000], behavior=None, behavior_names=None)
    updates = QUICK.get(kind, {}).get("updates")
    adapted = calibrate_model(model, bare, device="cpu", updates=updates)
    account = adapted.info.training["calibration"]
    assert account["channels"] == {"absent": ["ch0"], "new": ["extra"], "dead": ["ch5"]}
    assert (adapted.info.kind, adapted.info.channel_ids) == (kind, day.channel_ids)
    assert account["helped"]
    assert score(adapted, day[1000:])["mean_r2"] > 0.65


def test_it_does_not_run_away_with_most_channels_missing(trained, recording, kind):
    lost = np.broadcast_to(np.arange(CHANNELS) % 4 > 0, recording.counts.shape)
    steps = trained(kind).filter(np.ma.masked_array(recording.counts, lost))
    assert (((steps.decoded - recording.behavior) / recording.behavior.std(0)) ** 2).mean() < 0.7

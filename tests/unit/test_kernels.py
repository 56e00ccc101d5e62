"""The compiled step against its definition in array code, and its parts against NumPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import refh
from refh import fields
from refh.backends import INNER, ArrayBackend
from refh.compiled import CompiledBackend, cpu_backend, dynamics_filter
from refh.kernels import compiling, entry_points, functions, guards, products
from refh.models.kalman import Kalman
from refh.simulate import balls
from tests.builders import FIELDS, pointing, quick_fit, reaching, with_power, without_tracker

EVERYTHING = (*FIELDS, *INNER)


@numba.njit
def multiply(x, panels):
    return products.product(x, panels)


@numba.njit
def exp_sigmoid_and_tanh(x):
    return [(functions.exp(v), functions.sigmoid(v), functions.tanh(v)) for v in x]


@given(st.integers(0, 9), st.integers(0, 70), st.integers(0, 150), st.integers(0, 99))
def test_a_product_is_right_and_a_row_has_the_same_bits_alone(rows, inputs, outputs, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, inputs + 3), np.float32)
    W = rng.standard_normal((inputs, outputs), np.float32)
    panels = products.in_panels(W)
    together = multiply(x, panels)
    wanted = x[:, :inputs].astype(np.float64) @ W
    np.testing.assert_allclose(together[:, :outputs], wanted, atol=2e-5)
    for row in range(rows):
        np.testing.assert_array_equal(multiply(x[row : row + 1], panels)[0], together[row])


def test_the_functions_are_right_to_float32_and_stay_finite():
    x = np.linspace(-60, 60, 20_001, dtype=np.float32)
    exp, sigmoid, tanh = np.transpose(exp_sigmoid_and_tanh(x))
    np.testing.assert_allclose(exp, np.exp(x.astype(np.float64)), rtol=3e-7)
    np.testing.assert_allclose(sigmoid, special.expit(x.astype(np.float64)), rtol=4e-7)
    np.testing.assert_allclose(tanh, np.tanh(x.astype(np.float64)), atol=3e-7)
    extremes = np.array(exp_sigmoid_and_tanh(np.float32([-np.inf, -1e30, 1e30, np.inf])))
    assert np.isfinite(extremes).all()
    np.testing.assert_allclose(extremes[:, 1], [0, 0, 1, 1], atol=1e-20)


def eventful(frames, counts):
    """Return frames in which all that screening knows of happens to the first `counts` columns."""
    frames = frames[:1500].copy()
    frames[40:60, 2] = frames[70:73] = frames[100:150] = np.nan
    spikes = frames[:, :counts]
    spikes[170:174] += 40  # A burst.
    spikes[200:240, 1] = 50  # A wild channel.
    spikes[260:300] = 0  # A blank array.
    spikes[320:, 0] = 0  # A dead channel.
    spikes[400:, 1:3] *= 3  # Another day.
    spikes[700:1100] += 25  # A spell of noise, which outlasts the guards' patience.
    power = frames[:, counts:]
    power[230:260] = power[229]  # A frozen amplifier.
    power[330:, :2] *= 50  # Two features jump, and later they all do.
    power[600:] = 7 * power[600:] - 3 * power[:20].std(axis=0)
    return frames


def assert_agrees_with_the_array_code(backend, frames):
    """Step both from each of the compiled stream's states, and return the alerts that were seen."""
    assert type(backend) is CompiledBackend
    core = backend.core
    states = [core.initial_state(1)]
    for frame in frames[:-1]:
        states.append(backend.advance(states[-1], frame[None], ())[0])
    before = np.concatenate(states)
    after, outputs = backend.advance(before, frames, EVERYTHING)
    np.testing.assert_array_equal(after[:-1], before[1:])

    frame, state = core.split_screened(core.screen(before, frames))
    frame = core.fill(state, frame)
    wanted_after = core.step_filled(state, frame)
    reading = core.read(wanted_after)
    transition = fields.Transition(core.parts(before).prediction, frames, reading)
    wanted = fields.compute_fields(core, transition, FIELDS)
    wanted |= {"frames": frame, "targets": reading.targets, "state": wanted_after}
    for name, values in (outputs | {"state": after}).items():
        if values is None:
            assert wanted[name] is None
            continue
        size = abs(np.nan_to_num(wanted[name])).max(axis=0)
        scale = np.maximum(size, 0.01 if name == "state" else 1e-30)
        np.testing.assert_allclose(values / scale, wanted[name] / scale, atol=3e-4, err_msg=name)
    assert list(outputs) == list(wanted)[:-1]
    return {name for names in fields.by_name(outputs["alerts"]) for name in names}


def test_each_kind_agrees(trained, recording, kind):
    alerts = assert_agrees_with_the_array_code(
        trained(kind).backend, eventful(recording.frames(), counts=12)
    )
    assert alerts == {"no_input", "burst", "bad_channels", "drift"}
    assert len(entry_points.run.signatures) == 1


@pytest.fixture(params=refh.models.KINDS)
def kind(request):
    return request.param


@pytest.mark.parametrize("track", [True, "hold", False])
def test_features_agree_under_each_value_of_track(mixed_model, mixed, track):
    assert_agrees_with_the_array_code(mixed_model.backend_for(track), eventful(mixed.frames(), 4))


def test_features_alone_agree():
    power = with_power(counts=0)
    frames = power.frames()
    frames[100:150] = np.nan
    frames[400:] *= 30
    assert_agrees_with_the_array_code(quick_fit(power, "kalman").backend, frames)


def test_a_model_without_tracking_agrees(model, recording):
    assert_agrees_with_the_array_code(
        without_tracker(model).backend, eventful(recording.frames(), 12)
    )


def test_angles_and_categories_agree():
    recording = pointing()
    assert_agrees_with_the_array_code(quick_fit(recording, "mlp").backend, recording.frames()[:300])


def test_angles_and_categories_have_the_same_bits_singly_and_in_a_scan():
    recording = pointing()
    model = quick_fit(recording, "kalman")
    stream = model.stream()
    steps = [stream.observe(frame) for frame in recording.counts[:200]]
    whole = model.filter(recording.counts[:200])
    np.testing.assert_array_equal([step.decoded for step in steps], whole.decoded)
    for name, wanted in whole.probabilities["side"].items():
        np.testing.assert_array_equal([step.probabilities["side"][name] for step in steps], wanted)


def test_images_agree():
    images = balls.simulate(3, 50, np.random.default_rng(0))
    frames = images.frames()
    frames[20:30, :400] = np.nan
    assert_agrees_with_the_array_code(quick_fit(images, hidden=8, updates=30).backend, frames)


def test_the_dynamics_alone_agree(trained, recording, kind):
    dynamics = trained(kind).core.dynamics
    frames = recording.frames()[:130]
    state = np.zeros((1, dynamics.size), np.float32)
    wanted = []
    for frame in frames:
        state = dynamics.step(state, frame[None])
        wanted.append(dynamics.features(state)[0])
    filter_frames = dynamics_filter(dynamics)
    own_state = np.zeros_like(state)
    features = [filter_frames(own_state, frames[:50]), filter_frames(own_state, frames[50:])]
    np.testing.assert_allclose(np.concatenate(features), wanted, atol=1e-4 * abs(state).max())


class NewKind(Kalman):
    def step(self, state, counts):
        return 0.5 * super().step(state, counts)


def test_a_new_kind_runs_on_the_array_code(trained, recording):
    known = trained("kalman")
    dynamics = NewKind(**known.core.dynamics.arrays())
    new = refh.Model(replace(known.core, dynamics=dynamics), known.info)
    assert type(new.backend) is ArrayBackend
    counts = recording.counts[:20]
    stream = new.stream()
    singly = [stream.observe(frame, behavior={"vel_x": 0}).hidden for frame in counts]
    np.testing.assert_array_equal(new.filter(counts).hidden, singly)
    np.testing.assert_allclose(singly[0], known.filter(counts).hidden[0] / 2, rtol=1e-4)
    state = np.zeros((1, dynamics.size), np.float32)
    np.testing.assert_allclose(dynamics_filter(dynamics)(state, counts)[0], singly[0], rtol=1e-4)


def test_a_new_field_is_computed_from_the_kernels_outputs(model, recording, monkeypatch):
    def change(core, transition):
        return core.parts(transition.reading.state).prediction - transition.expected

    row = fields.OutputField("change", "", per="channel", compute=change)
    monkeypatch.setitem(fields.TABLE, "change", row)
    monkeypatch.setattr(fields, "_ROWS", (*fields._ROWS, row))
    state = refh.backends.initial_state(model.core)
    result = model.backend.scan_piece(state, recording.frames()[:9], ("prediction", "change"))
    wanted = np.diff(result.outputs["prediction"], axis=0, prepend=model.core.mean_frame[None])
    np.testing.assert_array_equal(result.outputs["change"], wanted)


def test_no_array_that_numpy_would_broadcast_reaches_a_kernel(trained, mixed_model, kind):
    of_any_length = {"predictor.W", "uncertainty.sd"}
    for core in (trained(kind).core, mixed_model.core):
        for group_name, group in core.groups().items():
            for name, array in group.arrays().items():
                if len(array) > 1 and f"{group_name}.{name}" not in of_any_length:
                    odd = replace(core, **{group_name: replace(group, **{name: array[:1]})})
                    assert type(cpu_backend(odd)) is ArrayBackend, (group_name, name)


def test_states_and_counts_of_another_shape_are_refused(model):
    states = model.core.initial_state(2)
    counts = np.ones((2, 12), np.float32)
    for wrong in [(states[:, 1:].copy(), counts), (states, counts[:, 1:]), (states, counts[:1])]:
        with pytest.raises(ValueError, match="cannot step"):
            model.backend.advance(*wrong, FIELDS)


def test_threads_share_a_model_whose_weights_outlive_their_source(model):
    counts = reaching(300, seed=2).counts
    wanted = model.filter(counts).decoded
    copy = pickle.loads(pickle.dumps(model))
    copy.backend.prepare()
    litter = [np.full(size, np.nan, np.float32) for size in range(1, 2000, 7)]
    with ThreadPoolExecutor(4) as pool:
        for step in pool.map(copy.filter, [counts] * 8):
            np.testing.assert_array_equal(step.decoded, wanted)
    assert np.isnan(np.concatenate(litter)).all()


def test_a_changed_constant_is_not_served_from_the_cache(monkeypatch):
    before = compiling.fingerprint()
    monkeypatch.setattr(guards, "WILD_SHARE", 0.3)
    assert compiling.fingerprint() != before

"""Small recordings and models that the tests build for themselves."""

import asyncio
from dataclasses import replace

import numpy as np
import torch

import refh
import refh.fields
import training
from refh.models import KINDS
from refh.models.harmonium import REFH
from service.catalog import Catalog
from service.engine.backends import BackendChooser
from service.engine.engine import Engine
from service.engine.repository import Repository
from service.metrics import Metrics
from service.protocol.json_form import FrameList, OneFrame
from service.protocol.observation import Observation
from service.stores.memory import MemoryStore
from training.harmonium.contrast import Parameters

CHANNELS = 12
FIELDS = refh.fields.FIELDS
ALL_KINDS = tuple(KINDS)
QUICK = {
    "refh": {"hidden": 32, "updates": 600},
    "trbm": {"hidden": 24, "updates": 300},
    "rtrbm": {"hidden": 24, "updates": 200},
    "kalman": {},
    "kalman-em": {"hidden": 4, "updates": 8},
    "wiener": {},
    "mlp": {},
    "rnn": {"hidden": 16, "updates": 100},
    "lstm": {"hidden": 16, "updates": 100, "layers": 2},
    "gru": {"hidden": 16, "updates": 100},
    "blend": {"hidden": 32, "updates": 600},
}


def reaching(frames=1500, seed=0, **changes):
    """Cosine-tuned neurons under a smooth random velocity."""
    rng = np.random.default_rng(seed)
    velocity = np.zeros((frames, 2))
    for t in range(1, frames):
        velocity[t] = 0.95 * velocity[t - 1] + rng.normal(0, 0.31, 2)
    angles = np.linspace(0, 2 * np.pi, CHANNELS, endpoint=False)
    counts = rng.poisson(2 * np.exp(0.5 * velocity @ [np.cos(angles), np.sin(angles)]))
    recording = refh.Recording(
        counts,
        0.05,
        behavior=velocity * [1, 100] + [0, 50],
        behavior_names=["vel_x", "vel_y"],
        channel_ids=[f"ch{index}" for index in range(CHANNELS)],
    )
    return replace(recording, **changes)


def with_power(base=None, counts=4):
    """The same neurons, of which all but the first few are seen as features in very unlike units.

    They are heavy-tailed powers, but `negative` is minus a logarithm, and `flat` a constant.
    """
    base = reaching() if base is None else base
    rng = np.random.default_rng(len(base))
    spikes = base.counts[:, counts:]
    power = (spikes + rng.gamma(8, 1 / 8, spikes.shape)) * rng.lognormal(0, 0.2, spikes.shape)
    features = power * np.geomspace(1e-12, 1e9, spikes.shape[1])
    features[:, 1] = -40 - np.log(power[:, 1])
    ids = [f"power{index}" for index in range(counts, CHANNELS)]
    ids[1] = "negative"
    return replace(
        base,
        counts=base.counts[:, :counts],
        channel_ids=base.channel_ids[:counts],
        features=np.column_stack([features, np.full(len(base), 0.1)]),
        feature_ids=[*ids, "flat"],
    )


def pointing():
    """The same neurons, labelled with the direction of movement and its third of the circle."""
    base = reaching()
    x, y = ((base.behavior - [0, 50]) / [1, 100]).T
    heading = np.degrees(np.arctan2(y, x)) % 360
    return replace(
        base,
        behavior=np.column_stack([heading, heading // 120 % 3]),
        behavior_names=["heading", "side"],
        behavior_types=["degrees", "category"],
        category_names={"side": ["=1+1", "<script>", "right"]},
    )


def another_day():
    """Other gains and another order, with one channel gone, one dead and one new."""
    base, rng = reaching(seed=1), np.random.default_rng(1)
    counts = base.counts + rng.poisson(np.arange(CHANNELS) // 6 * 1.5, base.counts.shape)
    counts[:, 5], counts[:, 0] = 0, rng.poisson(2, len(base))
    ids = ("extra", *base.channel_ids[1:])
    return replace(base, counts=counts[:, ::-1], channel_ids=ids[::-1])


def turned(recording, degrees=60):
    """The same frames, with the velocity of `reaching` turned, as if the task had changed."""
    angle = np.radians(degrees)
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    velocity = (recording.behavior - [0, 50]) / [1, 100] @ rotation
    return replace(recording, behavior=velocity * [1, 100] + [0, 50])


def labels_of(recording):
    """Each frame's behaviour by name."""
    names = recording.behavior_names
    return [dict(zip(names, row, strict=True)) for row in recording.behavior.tolist()]


def quick_fit(recording, kind="refh", device="cpu", **options):
    """Fit a small model. A kind that is not listed in `QUICK` is fitted with its defaults."""
    options = QUICK.get(kind, {}) | options
    return training.fit_model(recording, model=kind, device=device, **options)


def without_tracker(model):
    """The model as the first release stored it."""
    core = replace(model.core, uncertainty=None, tracker=None, guards=None, recentring=None)
    return refh.Model(replace(core, origins=core.origins[:, : core.size]), model.info)


def random_refh(channels, hidden, seed=0, scale=0.8, restart_frames=10**6, draws=1):
    rng = np.random.default_rng(seed)
    shapes = (channels, hidden), (hidden, hidden), hidden, channels, hidden
    W_yz, W_uz, b_z, b_y, b_u = (rng.normal(0, scale, s).astype(np.float32) for s in shapes)
    cap = np.full(channels, 30, dtype=np.float32)
    return REFH(W_yz, W_uz, b_z, b_y, cap, restart_frames, draws, b_u)


def as_parameters(model, dtype=torch.float32, device="cpu"):
    arrays = model.W_yz, model.W_uz, model.b_z[None], model.b_y[None], model.b_u[None]
    return Parameters(*(torch.tensor(a, dtype=dtype, device=device)[None] for a in arrays))


def assert_same(first, second, tolerance=0.0, fields=FIELDS):
    """Two `Step`s, of the library or of the client."""
    for name in fields:
        a, b = getattr(first, name), getattr(second, name)
        assert (a is None) == (b is None), name
        if a is not None:
            scale = np.max(np.abs(np.nan_to_num(b)), initial=0)  # A lost frame's surprise is NaN.
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, err_msg=name)


def stack(steps):
    columns = {name: [getattr(step, name) for step in steps] for name in FIELDS}
    return refh.Step(**{k: None if v[0] is None else np.stack(v) for k, v in columns.items()})


def engine_of(model, backends=None, store=None, **options):
    catalog = Catalog(model if isinstance(model, dict) else {"m": model})
    repository = Repository(store or MemoryStore(), catalog, **options)
    return Engine(repository, backends or BackendChooser(), Metrics(catalog))


def asking(stream, frames, **options):
    single = len(frames) == 1 and frames[0] is not None
    return Observation(
        stream, OneFrame(frames[0]) if single else FrameList(frames), single, **options
    )


def run_on(scenario, store):
    """Run a coroutine function on a store, and close the store."""

    async def closing():
        try:
            await scenario(store)
        finally:
            await store.close()

    asyncio.run(closing())


def message(
    frames, ids=(), kind="<f4", seq=-1, incarnation=b"", flags=0, include=7, model="", version=1
):
    """A binary request, as docs/binary.md defines it."""
    missing = np.array([[value is None for value in frame] for frame in frames])
    values = np.array([[7 if value is None else value for value in row] for row in frames], kind)
    streams, text = len(ids) or 1, "\n".join([model, *ids]).encode()
    head = b"rf" + bytes([version, values.itemsize // 2, include, int(missing.any()), 0, 0])
    head += np.array([streams, len(frames) // streams, len(frames[0]), len(text)], "<u4").tobytes()
    entry = seq.to_bytes(8, "little", signed=True) + incarnation.ljust(16, b"\0")
    entry += bytes([flags]) + bytes(7)
    return head + entry * streams + values.tobytes() + missing.tobytes() * int(missing.any()) + text

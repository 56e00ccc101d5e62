"""What holds for every kind of model through a real service, on each way of computing a step."""

import asyncio

import numpy as np
import pytest

from refh_client import AsyncClient, Client, ServiceError
from tests.builders import ALL_KINDS, FIELDS, assert_same, stack
from tests.processes import serving

every_kind = pytest.mark.parametrize("kind", ALL_KINDS)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(((), 0), id="numpy"),
        pytest.param((("--backend", "torch"), 1e-4), id="torch"),
        pytest.param((("--device", "cuda"), 1e-4), id="cuda", marks=pytest.mark.gpu),
    ],
)
def served(request, checkpoints):
    """The address, and the tolerance: NumPy gives the library's numbers to the last bit."""
    arguments, tolerance = request.param
    with serving(checkpoints, *arguments) as url:
        yield url, tolerance


@every_kind
def test_frames_and_chunks_equal_the_library(served, trained, recording, kind, stream):
    url, tolerance = served
    frames = [*recording.counts[:130].tolist()]
    frames[7][2] = None
    wanted = trained(kind).filter(frames)
    with Client(url) as client:
        single = [client.observe(stream, frame, model=kind, include=FIELDS) for frame in frames]
        assert_same(stack(single), wanted, tolerance)
        client.reset(stream)
        assert_same(client.observe_many(stream, frames, include=FIELDS), wanted, tolerance)


@every_kind
def test_forecasts_and_samples(served, trained, recording, kind, stream):
    url, tolerance = served
    model = trained(kind)
    local = model.stream()
    local.observe_many(recording.counts[:20])
    with Client(url) as client:
        client.observe_many(stream, recording.counts[:20], model=kind)
        assert_same(
            client.predict(stream, 7), local.predict(7), tolerance, ("prediction", "decoded")
        )
        for direction in ("reverse", "forward"):
            if direction in client.model(kind)["directions"]:
                ours = client.generate(4, 2, seed=5, model=kind, direction=direction)
                wanted = model.generate(4, 2, seed=5, direction=direction)
                assert_same(ours, wanted, fields=("frames", "decoded"))
                assert client.generate(4, stream=stream, direction=direction).model == kind
                continue
            with pytest.raises(ServiceError, match="cannot generate") as refusal:
                client.generate(4, model=kind, direction=direction)
            assert (refusal.value.status, refusal.value.code) == (422, "unsupported_direction")
        after = client.observe(stream, recording.counts[20], include=FIELDS)
    assert after.seq == 20
    assert_same(after, local.observe(recording.counts[20]), tolerance)


def test_concurrent_streams_do_not_affect_each_other(served, trained, recording, stream):
    url, tolerance = served
    kinds = [*ALL_KINDS, *["refh"] * 15]

    async def one(client, index):
        name, frames = f"{stream}-{index}", recording.counts[40 * index : 40 * index + 30]
        fields = FIELDS[index % 3 :]  # Frames in one batch may want different fields.
        steps = []
        for frame in frames:
            steps.append(await client.observe(name, frame, model=kinds[index], include=fields))
            if index % 5 == 0:
                with pytest.raises(ServiceError):
                    await client.observe(name, np.full(len(frame), np.nan))
        assert_same(stack(steps), trained(kinds[index]).filter(frames), tolerance, fields)

    async def everything():
        async with AsyncClient(url) as client:
            await asyncio.gather(*(one(client, index) for index in range(len(kinds))))

    asyncio.run(everything())


@pytest.mark.parametrize("binary", [False, True])
def test_one_request_for_streams_of_every_kind(served, trained, recording, stream, binary):
    kinds = {f"{stream}-{n}": kind for n, kind in enumerate([*ALL_KINDS, *["refh"] * 12])}
    frames = {name: recording.counts[9 * n :][:6].tolist() for n, name in enumerate(kinds)}
    frames[f"{stream}-0"][3][1] = None
    with Client(served[0], binary=binary) as client:
        for name, kind in kinds.items():
            client.open(name, model=kind)
        rounds = [
            client.observe_each({name: own[t] for name, own in frames.items()}, include=FIELDS)
            for t in range(6)
        ]
        for name, own in frames.items():  # A repeat is exact, however the first was computed.
            assert_same(client.observe(name, own[5], seq=5, include=FIELDS), rounds[5][name])
    for name, kind in kinds.items():
        assert_same(
            stack([each[name] for each in rounds]), trained(kind).filter(frames[name]), 1e-4
        )


def test_a_new_stream_must_name_one_of_several_models(served, recording, stream):
    with Client(served[0]) as client:
        assert {model["name"] for model in client.models()} == set(ALL_KINDS)
        codes = []
        for model in (None, "absent", "gru", "lstm"):
            try:
                codes.append(client.observe(stream, recording.counts[0], model=model).seq)
            except ServiceError as error:
                codes.append((error.status, error.code))
    assert codes == [(422, "model_required"), (404, "unknown_model"), 0, (409, "model_conflict")]

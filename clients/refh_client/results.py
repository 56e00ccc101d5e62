"""Replies as NumPy arrays. The last axis of `decoded` follows `output_names`."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refh_client.errors import ServiceError

Floats: TypeAlias = NDArray[np.float32]
Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """The outputs for one frame. For many, each array has time as its first axis.

    A field that was not asked for, or that the model's kind lacks, is None. `seq` is the index of
    the first frame, and `missed` counts those lost just before it. `probabilities` goes by
    category and then by kind.
    """

    seq: int
    missed: int
    output_names: tuple[str, ...]
    decoded: Floats | None
    filtered: Floats | None
    prediction: Floats | None
    hidden: Floats | None
    surprise: Floats | None
    probabilities: dict[str, dict[str, Floats]]


@dataclass(frozen=True)
class Forecast:
    """`prediction` is (steps, N) and `decoded` (steps, K)."""

    output_names: tuple[str, ...]
    prediction: Floats
    decoded: Floats


@dataclass(frozen=True)
class Samples:
    """`frames` is (samples, steps, N) and `decoded` (samples, steps, K), in the order drawn."""

    model: str
    direction: str
    seed: int
    output_names: tuple[str, ...]
    frames: Floats
    decoded: Floats


Answer: TypeAlias = tuple[Step, str] | ServiceError
"""With the stream's incarnation."""


def parse_answer(reply: Json) -> Answer:
    if error := reply.get("error"):
        return ServiceError(error["status"], error)
    return _step(reply), reply["incarnation"]


def _step(reply: Json) -> Step:
    results: list[Json] = reply.get("results", [reply])
    first = results[0]
    fields: dict[str, Any] = dict.fromkeys(
        ("decoded", "filtered", "prediction", "hidden", "surprise")
    )
    for name in fields:
        # A lost frame's surprise is null too, and becomes NaN.
        if name in first and (first[name] is not None or name == "surprise"):
            rows = [result[name] for result in results]
            array = _decoded(rows) if name == "decoded" else np.array(rows, dtype=np.float32)
            fields[name] = array if "results" in reply else array[0]
    fields["probabilities"] = {}
    for name, kinds in first.get("probabilities", {}).items():
        table = _decoded([result["probabilities"][name] for result in results])
        columns = table.T if "results" in reply else table[0]
        fields["probabilities"][name] = dict(zip(kinds, columns, strict=True))
    return Step(first["seq"], reply.get("missed", 0), tuple(first.get("decoded", ())), **fields)


def parse_forecast(reply: Json) -> Forecast:
    prediction = np.array(reply["prediction"], dtype=np.float32)
    return Forecast(tuple(reply["decoded"][0]), prediction, _decoded(reply["decoded"]))


def parse_samples(reply: Json) -> Samples:
    return Samples(
        reply["model"],
        reply["direction"],
        reply["seed"],
        tuple(reply["decoded"][0][0]),
        np.array(reply["frames"], dtype=np.float32),
        np.stack([_decoded(sample) for sample in reply["decoded"]]),
    )


def _decoded(rows: list[dict[str, float]]) -> Floats:
    return np.array([list(row.values()) for row in rows], dtype=np.float32)

"""The checkpoint: one `.safetensors` file of float32 weights and plain metadata."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from refh.arrays import Floats
from refh.core import FIELDS, Core
from refh.errors import CheckpointError
from refh.families import FAMILIES
from refh.files import PathLike
from refh.health import Monitor
from refh.missing import Filler
from refh.models import KINDS
from refh.outputs import Outputs
from refh.readouts import Decoder, Predictor

FORMAT = "refh-checkpoint"
FORMAT_VERSION = 1

_MAKE_ONE = "`python -m training.fit DATA --out FILE` writes one"
_TEXT_KEYS = frozenset({"format", "model_hash", "kind", "family", "recipe", "data_fingerprint"})
"""Stored as they are. Every other value is stored as JSON."""


@dataclass(frozen=True)
class ModelInfo:
    """What a checkpoint says about its model. `training` and `scores` are for people to read."""

    kind: str
    family: str
    bin_s: float
    channel_ids: tuple[str, ...]
    output_names: tuple[str, ...]
    output_types: tuple[str, ...]
    """For each output: `value`, `radians`, `degrees` or `category`."""
    categories: dict[str, tuple[str, ...]]
    """For each category, the names of its kinds."""
    recipe: str
    seed: int
    data_fingerprint: str
    holdout: float
    image_shape: tuple[int, ...] | None = None
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] | None = None


def model_hash(core: Core, info: ModelInfo) -> str:
    """A hash of everything that decides a model's outputs and their meaning."""
    meaning: list[Any] = [info.kind, info.family, info.bin_s, info.channel_ids, info.output_names]
    meaning.append(info.categories)
    digest = hashlib.sha256(json.dumps([meaning, _settings(core)], sort_keys=True).encode())
    for name, array in sorted(_arrays(core).items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def is_finite(core: Core) -> bool:
    return all(np.isfinite(array).all() for array in _arrays(core).values())


def checkpoint_bytes(core: Core, info: ModelInfo) -> bytes:
    values = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model_hash": model_hash(core, info),
        "settings": _settings(core),
        **asdict(info),
    }
    metadata = {k: str(v) if k in _TEXT_KEYS else json.dumps(v) for k, v in values.items()}
    # safetensors writes an array's memory as it lies, whatever its strides.
    return safetensors.numpy.save(_arrays(core.map(np.ascontiguousarray)), metadata)


def read_checkpoint(path: PathLike) -> tuple[Core, ModelInfo]:
    try:
        return _read(Path(path))
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from error


def _read(path: Path) -> tuple[Core, ModelInfo]:
    if not path.is_file():
        raise CheckpointError(f"no such checkpoint file; {_MAKE_ONE}")
    try:
        with path.open("rb") as file:
            # Read and not mapped, so that writing to the file cannot harm a model in use.
            head = file.read(9)
            return parse_checkpoint(head + file.read() if head.endswith(b"{") else head)
    except OSError as error:
        raise CheckpointError(f"it cannot be read ({error}); check its permissions") from error


def parse_checkpoint(raw: bytes) -> tuple[Core, ModelInfo]:
    try:
        safetensors.deserialize(raw)  # type: ignore[no-untyped-call]
        metadata = json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")]).get("__metadata__")
        if not metadata or metadata.get("format") != FORMAT:
            raise CheckpointError(f"it is not a refh checkpoint; {_MAKE_ONE}")
        if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
            raise CheckpointError(
                f"it has format version {version}, and this refh reads {FORMAT_VERSION}; "
                "upgrade refh"
            )
        arrays = safetensors.numpy.load(raw)
    except (safetensors.SafetensorError, TypeError, KeyError) as error:
        raise CheckpointError(
            f"it is not a whole .safetensors file (truncated, or another format); {_MAKE_ONE}"
        ) from error
    if (kind := metadata.get("kind")) not in KINDS:
        raise CheckpointError(f"its kind, {kind!r}, is unknown to this refh; upgrade refh")
    try:
        core, info = _assemble(metadata, arrays)
        if model_hash(core, info) != metadata["model_hash"] or not is_finite(core):
            raise ValueError("its contents do not match their hash")
        counts = core.parts(core.origins).prediction
        core.report(counts, counts, core.read(core.step(core.origins, counts)), FIELDS)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise CheckpointError(f"it is damaged ({error}); restore it or train again") from error
    return core, info


def _assemble(metadata: dict[str, str], arrays: dict[str, Floats]) -> tuple[Core, ModelInfo]:
    values: dict[str, Any] = {}
    for name in (item.name for item in fields(ModelInfo)):
        value = metadata[name] if name in _TEXT_KEYS else json.loads(metadata[name])
        values[name] = tuple(value) if isinstance(value, list) else value
    values["categories"] = {name: tuple(kinds) for name, kinds in values["categories"].items()}
    info = ModelInfo(**values)
    groups = json.loads(metadata["settings"])
    for name, array in arrays.items():
        group, _, member = name.rpartition(".")
        if group:
            groups[group][member] = array
    core = Core(
        FAMILIES[info.family],
        KINDS[info.kind](**groups["dynamics"]),
        Predictor(**groups["predictor"]),
        Decoder(**groups["decoder"]),
        Outputs(**groups["outputs"]),
        Filler(**groups["filler"]),
        Monitor(**groups["monitor"]),
        arrays["mean_counts"],
        arrays["origins"],
    )
    return core, info


def _settings(core: Core) -> dict[str, Any]:
    return {name: group.settings() for name, group in core.groups().items()}


def _arrays(core: Core) -> dict[str, Floats]:
    arrays = {"mean_counts": core.mean_counts, "origins": core.origins}
    for prefix, group in core.groups().items():
        arrays |= {f"{prefix}.{name}": array for name, array in group.arrays().items()}
    return arrays

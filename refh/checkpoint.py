"""The checkpoint: one `.safetensors` file of float32 weights and plain metadata.

A file is opened in three steps, so that the format can grow:

1. `parse` reads what the file holds, and verifies the hash over exactly that.
2. The contents are migrated from the file's version to the current one.
3. `unpack` builds today's classes from them. A field that the file lacks takes its default.

The file's hash stays the model's identity throughout, because open streams are pinned to it.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from refh import versions
from refh.arrays import Floats
from refh.core import Core
from refh.errors import CheckpointError
from refh.families import Family
from refh.guards import Guards
from refh.mixed_family import family_of_frames
from refh.models import KINDS
from refh.recentring import Recentring
from refh.scaling import Scaler
from refh.tracking import Tracker
from refh.uncertainty import Uncertainty
from refh.watchdog import Watchdog

FORMAT = "refh-checkpoint"

HOW_TO_MAKE_ONE = "`refh-fit DATA --out FILE` writes one"

_TEXT_KEYS = frozenset({"format", "model_hash", "kind", "family", "recipe", "data_fingerprint"})
"""The metadata that is stored as it is. Every other value is stored as JSON."""

_HASHED_KEYS = ("kind", "family", "bin_s", "channel_ids", "output_names", "categories")
"""The metadata that says what the inputs and outputs mean. Released hashes depend on this list."""

_LENGTH_BYTES = 8
"""A safetensors file begins with the length of its JSON header, in this many bytes."""

_OPTIONAL_GROUPS = {
    "tracker": Tracker,
    "guards": Guards,
    "recentring": Recentring,
    "scaler": Scaler,
    "uncertainty": Uncertainty,
}
"""The classes of the fields of `Core` that can be None."""

_DAMAGE = (KeyError, ArithmeticError, TypeError, ValueError, IndexError, AttributeError)
"""What reading or running contents that do not fit together can raise."""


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
    """For each category, the names of its classes."""
    recipe: str
    seed: int
    data_fingerprint: str
    holdout: float
    image_shape: tuple[int, ...] | None = None
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] | None = None
    lead_s: float = 0.0
    """How far ahead of its frame a decoded value is. It is a multiple of `bin_s`."""
    feature_ids: tuple[str, ...] = ()
    """The channels that are real-valued features. They are the last of `channel_ids`."""


@dataclass(frozen=True)
class Checkpoint:
    """What a checkpoint file holds, in no class of the model's.

    Attributes:
        version: The format version that the other attributes follow.
        info: The fields of a `ModelInfo`.
        settings: For each group of weights, its fields that are not arrays.
        arrays: By `group.field`, or by the name of a field of `Core`.
    """

    version: int
    info: dict[str, Any]
    settings: dict[str, dict[str, Any]]
    arrays: dict[str, Floats]

    def hash(self) -> str:
        """Return a hash of everything that decides the model's outputs and their meaning."""
        meaning = [self.info[key] for key in _HASHED_KEYS]
        if self.info.get("lead_s"):  # A model without a lead keeps the hash that it always had.
            meaning.append(self.info["lead_s"])
        if self.info.get("feature_ids"):
            meaning.append(self.info["feature_ids"])
        digest = hashlib.sha256(json.dumps([meaning, self.settings], sort_keys=True).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def to_bytes(self) -> bytes:
        """Return the file."""
        values = {
            "format": FORMAT,
            "format_version": self.version,
            "model_hash": self.hash(),
            "settings": self.settings,
            **self.info,
        }
        metadata = {
            key: str(value) if key in _TEXT_KEYS else json.dumps(value)
            for key, value in values.items()
        }
        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        return safetensors.numpy.save(arrays, metadata)


def _add_watchdog(old: Checkpoint) -> Checkpoint:
    """Migrate version 1, whose models had no watchdog. They still have no tracker and no guards."""
    watchdog = Watchdog.for_bins(old.info["bin_s"], images=bool(old.info.get("image_shape")))
    origins = np.pad(old.arrays["origins"], [(0, 0), (0, watchdog.size)])
    return replace(
        old,
        version=2,
        settings=old.settings | {"watchdog": watchdog.settings()},
        arrays=old.arrays | {"origins": origins},
    )


MIGRATIONS: versions.Migrations[Checkpoint] = {1: _add_watchdog}
"""A migration returns new contents, and leaves the old ones as they are."""


def pack(core: Core, info: ModelInfo) -> Checkpoint:
    """Describe a model in the current format."""
    described = asdict(info)
    if not info.feature_ids:  # A model of counts alone has the file that it always had.
        del described["feature_ids"]
    return Checkpoint(
        version=versions.current_version(MIGRATIONS),
        info=described,
        settings={name: group.settings() for name, group in core.groups().items()},
        arrays=_arrays_of(core),
    )


def is_finite(core: Core) -> bool:
    """Say whether every weight of the model is a finite number."""
    return all(np.isfinite(array).all() for array in _arrays_of(core).values())


def starts_like_one(head: bytes) -> bool:
    """Say whether a file's first bytes are a safetensors header's length and its opening brace."""
    return head[_LENGTH_BYTES - 3 : _LENGTH_BYTES + 1] == b"\0\0\0{"


def is_checkpoint(path: Path) -> bool:
    """Say whether a path is a file that starts like a checkpoint. It may still be damaged."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return starts_like_one(file.read(_LENGTH_BYTES + 1))
    return False


def read_file(path: Path) -> bytes:
    """Return a checkpoint file's bytes, or only the first few if it is plainly something else.

    The file is read and not mapped, so that writing to it cannot harm a model in use.
    """
    if not path.is_file():
        raise CheckpointError(f"no such checkpoint file; {HOW_TO_MAKE_ONE}")
    try:
        with path.open("rb") as file:
            start = file.read(_LENGTH_BYTES + 1)
            if not starts_like_one(start):
                return start
            return start + file.read()
    except OSError as error:
        raise CheckpointError(f"it cannot be read ({error}); check its permissions") from error


def parse(raw: bytes) -> Checkpoint:
    """Read a file's contents as its own version wrote them, and verify their hash."""
    try:
        safetensors.deserialize(raw)  # type: ignore[no-untyped-call]
        header_length = int.from_bytes(raw[:_LENGTH_BYTES], "little")
        header = json.loads(raw[_LENGTH_BYTES : _LENGTH_BYTES + header_length])
        metadata = header.get("__metadata__") or {}
        version = _version_of(metadata)
        arrays = safetensors.numpy.load(raw)
    except (safetensors.SafetensorError, TypeError, KeyError) as error:
        raise CheckpointError(
            "a checkpoint belongs here, but it is not a whole .safetensors file (truncated, or "
            f"another format); {HOW_TO_MAKE_ONE}"
        ) from error
    kind = metadata.get("kind")
    if kind not in KINDS:
        raise _unknown(f"its kind, {kind!r},")
    try:
        checkpoint = Checkpoint(
            version=version,
            info=_info_in(metadata),
            settings=json.loads(metadata["settings"]),
            arrays=arrays,
        )
        if checkpoint.hash() != metadata["model_hash"]:
            raise ValueError("its contents do not match their hash")
    except _DAMAGE as error:
        raise _damaged(error) from error
    return checkpoint


def unpack(checkpoint: Checkpoint) -> tuple[Core, ModelInfo]:
    """Migrate verified contents to the current version, and build the model's classes from them."""
    try:
        current = versions.migrate(checkpoint, checkpoint.version, MIGRATIONS)
        info = _build_info(current)
        core = _build_core(current, info)
        if not is_finite(core):
            raise ValueError("a weight is not a finite number")
        # One step shows that the shapes fit together.
        counts = core.parts(core.origins).prediction
        core.outputs.decode(core.read(core.step(core.origins, counts)).targets)
    except CheckpointError:
        raise
    except _DAMAGE as error:
        raise _damaged(error) from error
    return core, info


def _version_of(metadata: dict[str, str]) -> int:
    """Return the file's format version, or refuse a file that this refh cannot read."""
    if metadata.get("format") != FORMAT:
        raise CheckpointError(f"it is not a refh checkpoint; {HOW_TO_MAKE_ONE}")
    stated = metadata.get("format_version", "")
    readable = range(versions.FIRST_VERSION, versions.current_version(MIGRATIONS) + 1)
    if stated not in map(str, readable):
        raise CheckpointError(f"it {versions.describe_unreadable(stated or None, MIGRATIONS)}")
    return int(stated)


def _info_in(metadata: dict[str, str]) -> dict[str, Any]:
    """Decode the fields of `ModelInfo` that the metadata has. Any other key is ignored."""
    info = {}
    for item in fields(ModelInfo):
        if item.name in metadata:
            text = metadata[item.name]
            info[item.name] = text if item.name in _TEXT_KEYS else json.loads(text)
    return info


def _build_info(checkpoint: Checkpoint) -> ModelInfo:
    values: dict[str, Any] = {}
    for name, value in checkpoint.info.items():
        values[name] = tuple(value) if isinstance(value, list) else value
    values["categories"] = {name: tuple(classes) for name, classes in values["categories"].items()}
    return ModelInfo(**values)


def family_of(info: ModelInfo) -> Family:
    """Return the family of a model's frames."""
    counts = len(info.channel_ids) - len(info.feature_ids)
    try:
        return family_of_frames(info.family, counts, info.feature_ids)
    except KeyError:
        raise _unknown(f"its family, {info.family!r},") from None


def _build_core(checkpoint: Checkpoint, info: ModelInfo) -> Core:
    arguments: dict[str, Any] = {"family": family_of(info)}
    groups = {name: dict(settings) for name, settings in checkpoint.settings.items()}
    for name, array in checkpoint.arrays.items():
        group, _, member = name.rpartition(".")
        if group:
            groups[group][member] = array
        else:
            arguments[name] = array
    _check_fields_known(Core, [*arguments, *groups])

    classes: dict[str, Any] = {item.name: item.type for item in fields(Core)}
    classes |= _OPTIONAL_GROUPS | {"dynamics": KINDS[info.kind]}
    for name, members in groups.items():
        _check_fields_known(classes[name], list(members))
        arguments[name] = classes[name](**members)
    return Core(**arguments)


def _check_fields_known(cls: Any, names: list[str]) -> None:
    """Refuse a field that a later refh added. Ignoring it would give other outputs."""
    known = {item.name for item in fields(cls)}
    for name in names:
        if name not in known:
            raise _unknown(f"its field {name!r}")


def _arrays_of(core: Core) -> dict[str, Floats]:
    arrays = {"mean_counts": core.mean_counts, "origins": core.origins}
    for group_name, group in core.groups().items():
        for name, array in group.arrays().items():
            arrays[f"{group_name}.{name}"] = array
    return arrays


def _unknown(what: str) -> CheckpointError:
    return CheckpointError(f"{what} is unknown to this refh; upgrade refh")


def _damaged(cause: Exception) -> CheckpointError:
    return CheckpointError(f"it is damaged ({cause}); restore it or train again")

"""A trained model, as a Python program uses it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from refh import checkpoint, rollout
from refh.arrays import Floats
from refh.backends import CpuBackend
from refh.checkpoint import Checkpoint, ModelInfo
from refh.compiled import cpu_backend
from refh.core import Core
from refh.errors import CheckpointError
from refh.fields import FIELDS, Step, as_step
from refh.files import PathLike, write_atomically
from refh.live.learner import Design
from refh.live.options import Track
from refh.live.tracking_modes import with_track
from refh.offline import gather, scan_recording
from refh.recording import Recording
from refh.rollout import Samples

if TYPE_CHECKING:
    from refh.stream import Stream


class Model:
    """Immutable weights, from `refh.load` or `training.fit_model`. Threads can share one.

    `info` and `hash` describe it. `core`, `backend`, `backend_for`, `design` and `columns` are
    internal, and may change.
    """

    def __init__(self, core: Core, info: ModelInfo, source: Checkpoint | None = None) -> None:
        """Freeze the weights. `source` is the file that they were read from, if any."""
        self.core = core.map(_frozen_copy)
        self.info = info
        self.backend = cpu_backend(self.core)
        self.design = Design(self.core, info)
        self.columns = {name: column for column, name in enumerate(info.channel_ids)}
        self._backends: dict[Track | None, CpuBackend] = {None: self.backend}
        self.hash = checkpoint.pack(self.core, info).hash()
        # A file from an earlier release may lack fields that today's classes fill in, and so hash
        # differently. The model then keeps the file's hash, and the contents that prove it.
        self._older_source = None
        if source is not None and source.hash() != self.hash:
            self.hash = source.hash()
            self._older_source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.core, self.info, self._older_source)

    def __repr__(self) -> str:
        info = self.info
        return (
            f"Model({info.kind}, {len(info.channel_ids)} channels, bin_s={info.bin_s:g}, "
            f"outputs={list(info.output_names)})"
        )

    def stream(self) -> "Stream":
        """Start a new stream."""
        from refh.stream import Stream  # That module imports this one.

        return Stream(self)

    def backend_for(self, track: Track | None) -> CpuBackend:
        """Return the backend of streams that have this `track` option."""
        if track not in self._backends:
            core = with_track(self.core, track)
            self._backends[track] = self.backend if core is self.core else cpu_backend(core)
        return self._backends[track]

    def filter(self, counts: Any) -> Step:
        """Return the outputs of a new stream for (T, N) counts.

        A `Recording` may be given instead. The filter then restarts with each of its trials.
        """
        if not isinstance(counts, Recording):
            return self.stream().observe_many(counts)
        blocks = scan_recording(self.backend, self.info, counts, FIELDS)
        return as_step(gather(blocks, len(counts)), self.info)

    def generate(
        self, steps: int, samples: int = 1, *, seed: int | None = None, direction: str | None = None
    ) -> Samples:
        """Sample trajectories: in `reverse` time if the kind can, and otherwise `forward`."""
        chosen = rollout.choose_direction(self.core, self.info.kind, direction)
        return rollout.generate(self.core, None, chosen, steps, samples, seed)

    def save(self, path: PathLike) -> None:
        """Write the model's checkpoint. Loading it gives a model with the same hash."""
        with write_atomically(path) as file:
            file.write(bytes(self))

    def __bytes__(self) -> bytes:
        """Return the model's checkpoint file."""
        contents = self._older_source or checkpoint.pack(self.core, self.info)
        return contents.to_bytes()


def load(path: PathLike) -> Model:
    """Open a checkpoint. Nothing in it is executed or unpickled."""
    try:
        return load_bytes(checkpoint.read_file(Path(path)))
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from error


def load_bytes(raw: bytes) -> Model:
    """Open a checkpoint that is in memory."""
    source = checkpoint.parse(raw)
    core, info = checkpoint.unpack(source)
    return Model(core, info, source)


def _frozen_copy(array: Floats) -> Floats:
    copy = np.array(array, dtype=np.float32, order="C")
    copy.flags.writeable = False
    return copy

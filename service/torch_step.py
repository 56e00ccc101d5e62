"""One model's batched step on a torch device, with one transfer each way."""

from collections.abc import Collection

import numpy as np
import torch

from refh.arrays import Floats
from refh.core import FIELDS
from refh.model import Model


class TorchStep:
    def __init__(self, model: Model, device: str) -> None:
        self._device = device
        self._core = model.core.map(lambda array: torch.tensor(array, device=device))
        # The first call on a GPU loads its kernels, which takes far longer than a frame.
        for batch in (1, 2, 64):
            counts = np.tile(model.core.mean_counts, (batch, 1))
            self(model.core.initial_state(batch), counts, FIELDS)

    @torch.inference_mode()
    def __call__(
        self, states: Floats, counts: Floats, fields: Collection[str]
    ) -> tuple[Floats, dict[str, Floats | None]]:
        batch, size = states.shape
        inputs = torch.from_numpy(np.hstack([states, counts])).to(self._device)
        after, outputs = self._core.advance(inputs[:, :size], inputs[:, size:], fields)
        given = {name: value for name, value in outputs.items() if value is not None}
        blocks = [
            after,
            *(value if value.ndim == 2 else value[:, None] for value in given.values()),
        ]
        edges = np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int)
        states, *columns = np.hsplit(torch.cat(blocks, dim=1).cpu().numpy(), edges)
        result: dict[str, Floats | None] = dict.fromkeys(outputs)
        for (name, value), column in zip(given.items(), columns, strict=True):
            result[name] = column.reshape(batch, *value.shape[1:])
        return states, result

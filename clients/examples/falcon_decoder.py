"""A decoder for the FALCON benchmark's movement tasks (h1, m1 and m2).

It runs in process, as the evaluator's container has no service. Train it on 20 ms bins, then:

    decoder = RefhDecoder(FalconConfig(task=FalconTask.m2), "m2.safetensors")
    FalconEvaluator(split="m2").evaluate(decoder, phase="minival")
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from falcon_challenge.config import FalconConfig
from falcon_challenge.interface import BCIDecoder

import refh


class RefhDecoder(BCIDecoder):
    def __init__(self, config: FalconConfig, checkpoint: str, batch_size: int = 1) -> None:
        super().__init__(config, batch_size)
        self._model = refh.load(checkpoint)
        info = self._model.info
        ours = len(info.channel_ids), len(info.output_names), round(1000 * info.bin_s)
        if ours != (wanted := (config.n_channels, config.out_dim, config.bin_size_ms)):
            raise ValueError(f"channels, outputs and bin ms are {ours}; the task has {wanted}")
        self.reset([""] * batch_size)

    def reset(self, dataset_tags: Sequence[Any] = ("",)) -> None:
        """Each session of a batch is one stream."""
        self._streams = [self._model.stream() for _ in dataset_tags]

    def predict(self, neural_observations: Any) -> Any:
        """(sessions, N) counts to (sessions, K) behaviour."""
        pairs = zip(self._streams, neural_observations, strict=True)
        return np.stack([stream.observe(counts).decoded for stream, counts in pairs])

    def on_done(self, dones: Any) -> None:
        """The neurons carry on between trials, and so does the filter."""

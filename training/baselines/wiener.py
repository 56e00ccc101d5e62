"""The Wiener filter: ridge regression on a window of frames, its length chosen on validation."""

from typing import Any

import numpy as np

from refh.models.wiener import Wiener
from refh.readouts import Decoder
from training.data import TrainingData
from training.decoder import fit_decoder

WINDOWS = ((0.25, 1.0), (0.5, 1.0), (1.0, 0.9), (1.0, 1.0))
"""Seconds, and the fade in 50 ms."""

MAX_INPUTS = 4096
"""The fit is cubic in bins times channels, so many channels shorten the window."""


def fit_wiener(data: TrainingData) -> tuple[Wiener, Decoder, dict[str, Any]]:
    most = max(MAX_INPUTS // data.channels, 1)
    bin_s = data.recording.bin_s
    windows = {(int(np.clip(round(s / bin_s), 1, most)), f ** (bin_s / 0.05)) for s, f in WINDOWS}
    fits = [fit_window(data, *window) for window in sorted(windows | {(min(10, most), 1.0)})]
    wiener, decoder, _ = max(fits, key=lambda fit: fit[2])
    return wiener, decoder, {"bins": wiener.bins, "fade": wiener.fade}


def fit_window(data: TrainingData, bins: int, fade: float = 1.0) -> tuple[Wiener, Decoder, float]:
    wiener = Wiener(data.mean, data.sd, bins, fade)
    return wiener, *fit_decoder(wiener, data, np.zeros(wiener.size, np.float32), [0.0])

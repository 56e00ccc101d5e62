"""The Wiener filter: ridge regression on a window of frames, its length chosen on validation."""

from typing import Any

import numpy as np

from refh.models.wiener import Wiener
from refh.readouts import Decoder
from training.data import TrainingData
from training.decoder import fit_decoder

WINDOWS_S = (0.25, 0.5, 1.0)
MAX_INPUTS = 4096
"""The fit is cubic in bins times channels, so many channels shorten the window."""


def fit_wiener(data: TrainingData) -> tuple[Wiener, Decoder, dict[str, Any]]:
    most = max(MAX_INPUTS // data.channels, 1)
    windows = {int(np.clip(round(s / data.recording.bin_s), 1, most)) for s in WINDOWS_S}
    fits = [fit_window(data, bins) for bins in sorted(windows | {min(10, most)})]
    wiener, decoder, _ = max(fits, key=lambda fit: fit[2])
    return wiener, decoder, {"bins": wiener.bins}


def fit_window(data: TrainingData, bins: int) -> tuple[Wiener, Decoder, float]:
    wiener = Wiener(data.mean, data.sd, bins)
    return wiener, *fit_decoder(wiener, data, np.zeros(wiener.size, np.float32), [0.0])

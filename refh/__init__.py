"""Streaming filters for neural spike counts.

    model = refh.load("m1.safetensors")
    step = model.stream().observe(counts)

The names below are the public interface. The modules behind them may change.
"""

from refh.checkpoint import ModelInfo
from refh.errors import (
    CheckpointError,
    DivergenceError,
    FrameError,
    OptionError,
    RecordingError,
    RefhError,
)
from refh.fields import Step
from refh.health import Health
from refh.io import read
from refh.live.replaying import replay
from refh.live.scoring import LabelScores
from refh.model import Model, load
from refh.recording import Recording
from refh.rollout import Forecast, Samples
from refh.stream import Stream

__version__ = "0.2.0"

__all__ = [
    "CheckpointError",
    "DivergenceError",
    "Forecast",
    "FrameError",
    "Health",
    "LabelScores",
    "Model",
    "ModelInfo",
    "OptionError",
    "Recording",
    "RecordingError",
    "RefhError",
    "Samples",
    "Step",
    "Stream",
    "load",
    "read",
    "replay",
]

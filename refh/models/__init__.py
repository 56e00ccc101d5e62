"""The state update of each kind of model."""

from refh.models.averages import Averages
from refh.models.base import Dynamics
from refh.models.blend import Blend
from refh.models.harmonium import REFH, Harmonium
from refh.models.kalman import Kalman
from refh.models.recurrent import GRU, LSTM, RNN
from refh.models.wiener import Wiener

__all__ = ["KINDS", "Dynamics"]

KINDS: dict[str, type[Dynamics]] = {
    "refh": REFH,
    "trbm": Harmonium,
    "rtrbm": Harmonium,
    "kalman": Kalman,
    "kalman-em": Kalman,
    "wiener": Wiener,
    "mlp": Averages,
    "rnn": RNN,
    "lstm": LSTM,
    "gru": GRU,
    "blend": Blend,
}
"""The class that runs each kind. Serving needs no more; `training.learning.kinds` has the rest."""

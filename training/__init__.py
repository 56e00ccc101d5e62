"""Learning and scoring models. The names below are the public interface."""

from typing import TYPE_CHECKING, Any

from training.calibration import calibrate_model
from training.learning.pipeline import fit_model
from training.scoring.scores import score

if TYPE_CHECKING:
    from training.regressor import Regressor

__all__ = ["Regressor", "calibrate_model", "fit_model", "score"]


def __getattr__(name: str) -> Any:
    """Import `Regressor` on its first use, so that the commands do not wait for scikit-learn."""
    if name != "Regressor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from training.regressor import Regressor

    return Regressor

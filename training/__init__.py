"""Learning and scoring models. The names below are the public interface."""

from training.pipeline import fit_model
from training.scores import score

__all__ = ["fit_model", "score"]

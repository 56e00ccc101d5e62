"""The settings of a decoder, for a model of one session and for a model of several.

A model of several sessions is meant for other days, and what helps it there costs on its own day.
A harmonium with real-valued features has a variant of the first.
"""

from dataclasses import dataclass, replace

from refh.models import Dynamics
from refh.models.harmonium import Harmonium
from refh.readouts import DECAYS_PER_50_MS
from training.learning.data import TrainingData

FEW_LABELS = 2400
"""With no more labelled frames than this, a harmonium's decoder has no perceptron."""


@dataclass(frozen=True)
class Recipe:
    """How a decoder is fitted.

    Attributes:
        decays_per_50_ms: Those of the ridge fit's running averages.
        counts_scale: The weight of a standardised count among the ridge fit's inputs, against
            that of a hidden unit.
        perceptron_counts_scale: The same among the perceptron's inputs.
        real_valued_scale: The same for a real-valued channel, in both.
        cross_validated_labels: A target with no more labelled frames than this gets a
            cross-validated ridge fit. With more, their last fifth chooses the penalty.
        drops_channels: Whether it learns from frames with channels dropped.
        max_values: The labelled frames that are held in memory are thinned to this many inputs.
        noisy_copies: The most copies of the data, with counts dropped, that a perceptron adds.
        max_updates: The perceptron's longest training.
        shares: The perceptron's shares of an estimate, among which validation chooses. The ridge
            fit has the rest. That fit has no dropout, and does worse on other days than the days
            of training can show.
    """

    decays_per_50_ms: tuple[float, ...]
    counts_scale: float
    perceptron_counts_scale: float
    real_valued_scale: float
    cross_validated_labels: int
    drops_channels: bool
    max_values: int
    noisy_copies: int
    max_updates: int
    shares: tuple[float, ...]


ONE_SESSION = Recipe(
    decays_per_50_ms=DECAYS_PER_50_MS,
    counts_scale=0.5,
    perceptron_counts_scale=1.0,
    real_valued_scale=4.0,
    cross_validated_labels=FEW_LABELS,
    drops_channels=False,
    max_values=60_000_000,
    noisy_copies=3,
    max_updates=2000,
    shares=(0.0, 0.25, 0.5, 0.75, 1.0),
)

SEVERAL_SESSIONS = Recipe(
    decays_per_50_ms=(*DECAYS_PER_50_MS, 0.96),
    counts_scale=2.5,
    perceptron_counts_scale=2.5,
    real_valued_scale=4.0,
    cross_validated_labels=FEW_LABELS,
    drops_channels=True,
    max_values=70_000_000,
    noisy_copies=0,
    max_updates=3000,
    shares=(1.0,),
)

HARMONIUM_WITH_FEATURES = replace(ONE_SESSION, cross_validated_labels=6000, shares=(0.5,))
"""Field potentials decode weakly and drift, so a choice made on a minute of them is mostly luck."""


def recipe_for(dynamics: Dynamics, data: TrainingData) -> Recipe:
    """Return the recipe that suits these dynamics and the data."""
    if data.scaling is not None:
        return SEVERAL_SESSIONS
    if isinstance(dynamics, Harmonium) and data.recording.feature_ids:
        return HARMONIUM_WITH_FEATURES
    return ONE_SESSION

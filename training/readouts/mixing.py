"""Mixing the decoders of a blend's rEFH and GRU into one.

    target = share (the rEFH's) + (1 - share) (the GRU's)

Each output's share is fitted to frames that neither has learned from. A minute of those says
little, so the share is the posterior mean under a Gaussian prior about one half.
"""

from dataclasses import replace

import numpy as np

from refh.arrays import Floats
from training.learning.data import TrainingData
from training.readouts.decoder import Fit, scaled

PRIOR_SHARE = 0.5
PRIOR_SD = 0.15

INDEPENDENT_S = 2.0
"""Errors this far apart are taken to be independent."""


def mixed(of_harmonium: Fit, of_network: Fit, data: TrainingData) -> Fit:
    """Return one decoder of the rEFH's features, then the GRU's, and then the counts."""
    shares = np.empty(data.labels.shape[1])
    for place in data.outputs.places:
        shares[place] = mixing_share(
            of_harmonium.estimates[:, place],
            of_network.estimates[:, place],
            truth=data.labels[:, place],
            bin_s=data.recording.bin_s,
        )
    first = scaled(of_harmonium.decoder, shares)
    second = scaled(of_network.decoder, 1 - shares)
    assert np.array_equal(first.decay, second.decay)

    units = len(first.centre) - len(first.ceiling)
    between = [units] * len(second.centre)
    widened = first.with_input_rows(lambda W: np.insert(W, between, 0, axis=0))
    decoder = replace(
        widened,
        W=np.insert(first.W, between, second.W, axis=0),
        centre=np.insert(first.centre, between, second.centre),
        b=first.b + second.b,
    )
    estimates = shares * of_harmonium.estimates + (1 - shares) * of_network.estimates
    return Fit(decoder, estimates=estimates, targets=data.labels)


def mixing_share(first: Floats, second: Floats, truth: Floats, bin_s: float) -> float:
    """Return the share of the first of two (T, R) estimates. A frame with any NaN is left out."""
    known = np.isfinite(first + second + truth).all(axis=1)
    difference = (first - second)[known].astype(np.float64)
    wanted = (truth - second)[known].astype(np.float64)
    spread = np.sum(difference**2)
    if spread == 0:
        return PRIOR_SHARE
    best = np.sum(difference * wanted) / spread
    independent_errors = known.sum() * bin_s / INDEPENDENT_S
    variance_of_best = np.sum((wanted - best * difference) ** 2) / spread / independent_errors
    trust = PRIOR_SD**2 / (PRIOR_SD**2 + variance_of_best)
    return float(np.clip(PRIOR_SHARE + trust * (best - PRIOR_SHARE), 0, 1))

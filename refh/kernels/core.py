"""The kernels of `refh.core`: a whole step."""

from refh.arrays import Floats
from refh.kernels import (
    families,
    missing,
    models,
    readouts,
    scaling,
    tracking,
    watchdog,
)
from refh.kernels.compiling import kernel
from refh.kernels.functions import clear, copy
from refh.kernels.model import Weights
from refh.kernels.screening import screen


@kernel
def step(model: Weights, states: Floats, frames: Floats) -> None:
    """Do what `Core.step` does. The counts are replaced by the frames that the filter took."""
    places = model.places
    family = model.family
    is_tracked = model.facts.is_tracked
    own_prediction = places.own_prediction if is_tracked else places.prediction
    screen(model, states, frames)
    filler = model.filler
    for row in range(len(states)):
        missing.fill(filler, family, frames[row], states[row, own_prediction])

    dynamics = model.dynamics
    models.step(dynamics, states, frames)
    features = models.features(dynamics.features, states)
    readouts.step_traces(model.drive, states, places.traces, features, frames)
    predictions = readouts.predict(model.predictor, family, features, frames)

    for row in range(len(states)):
        state = states[row]
        prediction = predictions[row, : frames.shape[1]]
        if watchdog.liveness(model.watchdog, state[places.watchdog]) == 0:
            models.forget(dynamics.harmonium, state[places.dynamics])
            clear(state[places.traces])
            copy(model.facts.own_mean, prediction)
        copy(prediction, state[own_prediction])
        if is_tracked:
            to_sender(model, state, prediction)
            copy(prediction, state[places.prediction])


@kernel
def to_sender(model: Weights, state: Floats, expected: Floats) -> None:
    """Map an expected frame from the model's scale to the sender's."""
    family = model.family
    facts = model.facts
    tracking.to_sender(facts.own_mean, family.counts, state[model.places.tracker], expected)
    families.clip_means(family, expected)
    if facts.features:
        features = expected[len(facts.own_mean) - facts.features :]
        scaling.means_to_sender(model.scaler, model.curves, state[model.places.scaler], features)

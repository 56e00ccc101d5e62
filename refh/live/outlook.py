"""What can be read from a stream without changing it: forecasts, health and its checkpoint."""

from dataclasses import replace

from refh import rollout
from refh.arrays import as_bytes, as_rows
from refh.compiled import cpu_backend
from refh.core import Core
from refh.diagnosis import diagnose
from refh.health import Health
from refh.live.journal import StreamState
from refh.live.learner import Learner
from refh.live.options import Options
from refh.live.stepping import scores_of
from refh.live.tracking_modes import with_track
from refh.model import Model
from refh.pausing import Pausable
from refh.rollout import Forecast


def with_learning(model: Model, state: StreamState) -> tuple[Core, bytes]:
    """Return a model whose decoder holds what a stream has learned, and its state in that model."""
    if not state.learned:
        return model.core, state.filter
    learner = Learner(model.design, state)
    assert learner.regression is not None
    W = learner.regression.W
    regressors = model.design.regressors
    # Folding converts a model's origins to states of the new model, so it can convert this one too.
    # That model has no re-centring, whose part is the last of a state.
    here = as_rows(state.filter)[:, : regressors.core.size]
    at_this_state = replace(regressors, core=replace(regressors.core, origins=here))
    return regressors.fold(W), as_bytes(at_this_state.fold(W, learner.averages).origins)


def learned_model(model: Model, state: StreamState) -> Model:
    """Return a stream's model with what it has learned, which may be nothing."""
    if not state.learned:
        return model
    core, _ = with_learning(model, state)
    scores = scores_of(model, state)
    assert scores is not None
    learning = {"from_model_hash": model.hash} | vars(scores)
    # The held-out scores and a calibration's report were of the old decoder.
    training = {key: value for key, value in model.info.training.items() if key != "calibration"}
    return Model(core, replace(model.info, scores=None, training=training | {"learning": learning}))


def forecast(model: Model, options: Options, state: StreamState, steps: int) -> Pausable[Forecast]:
    """Predict the frames after a stream's state, and decode them as the stream would."""
    if not state.learned:
        return rollout.forecast(model.backend_for(options.track), state.filter, steps)
    core, filter_state = with_learning(model, state)
    return rollout.forecast(cpu_backend(with_track(core, options.track)), filter_state, steps)


def health_of(model: Model, options: Options, filter_state: bytes) -> Health:
    """Return the health of a stream that has these options and this state."""
    core = model.backend_for(options.track).core
    return diagnose(core, as_rows(filter_state), model.info.channel_ids, options.exclude)

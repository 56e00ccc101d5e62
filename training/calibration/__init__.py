"""Adapting a model to a minute or two of a new session, with few labels or none.

1. The old weights are moved to the session's channels (`channels`, `rewiring`).
2. If the rates have changed, the tracker is told to expect the new ones (`starting_point`).
3. Labels, if there are any, correct the decoder by a ridge regression of its errors (`correction`,
   with `measuring`, `sums` and `refh.correction`).

Real-valued features are first brought to the model's scale (`features`), and then go with the
counts.

With many new channels, `relearning` takes the place of the first two. `steps` runs all this twice:
on the entire session for the new model, and without the session's end for the `report`.
"""

from refh.devices import resolve_device
from refh.keywords import errors_for_caller
from refh.model import Model
from refh.offline import check_suits
from refh.recording import Recording
from training.calibration.channels import ChannelMatch
from training.learning.options import FitOptions
from training.learning.pipeline import check_is_recording
from training.learning.progress import Reporter
from training.learning.threads import training_threads


@errors_for_caller()
def calibrate_model(
    model: Model,
    recording: Recording,
    *,
    seed: int = 0,
    updates: int | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Model:
    """Return a new model for the recording's channels, which are matched to the old ones by id.

    Its `info.training["calibration"]` has the held-out scores `before` and `after`, whether it
    `helped`, the `channels` that were new, absent or dead, and `warnings`. The keywords are as for
    `fit_model`. All but `progress` matter only if the dynamics have to be learned again.
    """
    check_is_recording(recording)
    check_suits(model.info, recording)
    options = FitOptions(model=model.info.kind, seed=seed, holdout=0, updates=updates)
    device = resolve_device(device)
    match = ChannelMatch.by_id(model.info.channel_ids, recording.input_ids)

    # Imported late, so that a mistake does not wait for SciPy.
    from training.calibration.steps import Calibration

    with training_threads():
        return Calibration(model, match, options, device, Reporter(progress)).run(recording)

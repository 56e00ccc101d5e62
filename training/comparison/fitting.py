"""Fitting every kind of a comparison, keeping what an earlier run of it left."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import refh
from refh.errors import CheckpointError, DivergenceError, OptionError, RecordingError
from refh.model import Model
from refh.recording import Recording
from training.comparison.inputs import Inputs
from training.comparison.robustness import Split
from training.learning.options import FitOptions
from training.learning.pipeline import fit_model, identity
from training.learning.progress import Reporter
from training.scoring.decoding import DecodedOutput
from training.scoring.scores import Evaluation


@dataclass(frozen=True)
class Comparison:
    """Models of several kinds, fitted on the same frames.

    Attributes:
        inputs: The recordings.
        seed: Of every fit, and of the comparison's own random choices.
        device: Where the models were fitted.
        options: What each kind was fitted with.
        models: The kinds that could be fitted.
        skipped: The reason, for each kind that could not.
    """

    inputs: Inputs
    seed: int
    device: str
    options: dict[str, FitOptions]
    models: dict[str, Model]
    skipped: dict[str, str]

    @property
    def lead_s(self) -> float:
        """How far ahead the models decode, which is the same for all."""
        return next(iter(self.models.values())).info.lead_s

    @cached_property
    def split(self) -> Split:
        """The frames that the models were trained on, and those on which they are scored."""
        *earlier, last = self.inputs.recordings
        test = self.inputs.test
        return Split(last, self.inputs.cut, earlier, test.matched.recording if test else None)

    @cached_property
    def evaluations(self) -> dict[str, Evaluation]:
        """Each model's run over the scored frames."""
        split = self.split
        with threadpool_limits(1, "blas"):
            return {
                kind: split.evaluate(model, split.scored) for kind, model in self.models.items()
            }

    @cached_property
    def outputs(self) -> dict[str, list[DecodedOutput]]:
        """What each model, and then each of the user's own decoders, gave for the scored frames."""
        outputs = {kind: evaluation.outputs() for kind, evaluation in self.evaluations.items()}
        any_evaluation = next(iter(self.evaluations.values()))
        for name, external in self.inputs.externals.items():
            outputs[name] = external.outputs(like=any_evaluation)
        return outputs


def checkpoint_name(kind: str) -> str:
    """Return the name of a kind's checkpoint in the comparison's folder."""
    return f"{kind}.safetensors"


def fit_kinds(
    inputs: Inputs, fits: Sequence[FitOptions], folder: Path, device: str, reporter: Reporter
) -> Comparison:
    """Fit one model for each of `fits`, which share a seed and a holdout, and save it in `folder`.

    A kind that the recording does not suit, or that diverges, is skipped. If every kind is, the
    first error is raised.
    """
    models = {}
    errors = {}
    for options in fits:
        kind = options.model
        path = folder / checkpoint_name(kind)
        try:
            models[kind] = _load_or_fit(inputs.recordings, options, path, device, reporter)
        except (RecordingError, DivergenceError) as error:
            errors[kind] = error
            reporter.note(f"Skipping {kind}: {error}.")
    if not models:
        raise errors[fits[0].model]
    return Comparison(
        inputs=inputs,
        seed=fits[0].seed,
        device=device,
        options={options.model: options for options in fits},
        models=models,
        skipped={kind: str(error) for kind, error in errors.items()},
    )


def _load_or_fit(
    recordings: list[Recording], options: FitOptions, path: Path, device: str, reporter: Reporter
) -> Model:
    """Load the checkpoint at `path` if it is of the same data and options, or fit and save one."""
    identities = "; ".join(identity(recording) for recording in recordings)
    provenance = asdict(options) | {"recording": identities}
    model = _load_if_same(path, provenance)
    if model is not None:
        reporter.note(f"Keeping {path}, which has the same data and options.")
        return model

    resume_file = path.with_name(f"{path.name}.resume")
    fit = partial(
        fit_model,
        recordings,
        **asdict(options),
        device=device,
        progress=reporter.enabled,
        resume_file=resume_file,
    )
    try:
        model = fit(resume=resume_file.exists())
    except OptionError:  # What an interrupted run left was for other data or options.
        model = fit(resume=False)

    details = model.info.training | {"compared_as": provenance}
    model = Model(model.core, replace(model.info, training=details))
    model.save(path)
    resume_file.unlink(missing_ok=True)
    return model


def _load_if_same(path: Path, provenance: dict[str, Any]) -> Model | None:
    """Load a checkpoint, or return None if it is absent, damaged, or from another comparison."""
    try:
        model = refh.load(path)
    except CheckpointError:
        return None
    return model if model.info.training.get("compared_as") == provenance else None

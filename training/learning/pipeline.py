"""A fit from start to end: split the recording, learn a model, and score the held-out part."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from threadpoolctl import threadpool_limits

from refh.checkpoint import ModelInfo
from refh.core import Core
from refh.declarations import About, takes_fields_of
from refh.devices import resolve_device
from refh.errors import OptionError, RecordingError
from refh.files import PathLike
from refh.io.names import listed
from refh.keywords import errors_for_caller
from refh.model import Model
from refh.recording import Recording
from training.learning.data import MIN_LABELS, TrainingData, first_held_out
from training.learning.frames import describe_channels
from training.learning.joining import POSITIONS_WARNING, differ_in_positions_only
from training.learning.lead import rounded_lead_s
from training.learning.options import FitOptions
from training.learning.progress import Reporter
from training.learning.sessions import Prepared, prepare
from training.learning.threads import training_threads
from training.scoring import recognition
from training.scoring.scores import score

if TYPE_CHECKING:
    from training.learning.job import Job, Learned

_MAX_LISTED_CHANNELS = 30


@dataclass(frozen=True)
class FitArguments(FitOptions):
    """The arguments of `fit_model`: the recordings, the options, and how the fit is to be run."""

    recording: Annotated[
        Recording | Sequence[Recording],
        About(
            doc="A recording, or a list of them with the oldest first. Channels are matched by id, "
            "and the model has those of the last. `holdout` is the end of the last."
        ),
    ]
    _: KW_ONLY
    device: Annotated[str, About(doc="`auto`, `cpu` or `cuda`.")] = "auto"
    resume_file: Annotated[
        PathLike | None, About(doc="Where to keep the state of training, every few seconds.")
    ] = None
    resume: Annotated[bool, About(doc="Go on from `resume_file`, if it exists.")] = False
    progress: Annotated[bool, About(doc="Report on standard error.")] = False

    def options(self) -> FitOptions:
        """Return the options alone."""
        return FitOptions(**{field.name: getattr(self, field.name) for field in fields(FitOptions)})


@errors_for_caller()
@takes_fields_of(FitArguments)
@training_threads()
def fit_model(arguments: FitArguments) -> Model:
    """Train a model. Its held-out scores are in `info.scores`. None leaves a choice to the data."""
    recordings = as_recordings(arguments.recording)
    last = recordings[-1]
    options = arguments.options()
    if arguments.resume and arguments.resume_file is None:
        raise OptionError("resume needs a resume_file; give the one that the first run had")

    cut = max(first_held_out(len(last), options.holdout), 1)
    lead_s = rounded_lead_s(options.lead_ms, last.bin_s)
    prepared = prepare([*recordings[:-1], last[:cut]], options.family, lead_s)
    data = prepared.data
    device = resolve_device(arguments.device)
    reporter = Reporter(arguments.progress)
    _report_start(data, options, device, reporter)
    _report_preparation(prepared, recordings, reporter)
    _check_has_labels(data, options)
    if not math.isclose(lead_s * 1000, options.lead_ms):
        reporter.note(f"The lead is rounded to {lead_s * 1000:g} ms, a multiple of the bin width.")

    core, details = _train(prepared, arguments, device, reporter)
    signed = recognition.sign(recordings, cut)
    details[recognition.KEY] = signed
    details["training_frames_scored"] = recognition.count_signed(signed[:-1], last, first=cut)
    info = model_info(data, options, last.fingerprint(), details)
    if cut < len(last):
        reporter.note(f"Scoring the last {len(last) - cut} frames.")
        with threadpool_limits(1, "blas"):
            scores = score(Model(core, info), last, options.holdout)
        info = replace(info, scores=scores)
    return Model(core, info)


def as_recordings(given: Recording | Sequence[Recording]) -> list[Recording]:
    """Return one recording or several as a list, or refuse anything else."""
    recordings = list(given) if isinstance(given, list | tuple) and given else [given]
    return [check_is_recording(recording) for recording in recordings]


def check_is_recording(recording: object) -> Recording:
    """Return a recording, or refuse anything else that a caller passed, such as a bare array."""
    if not isinstance(recording, Recording):
        raise RecordingError("expected a Recording; use refh.read or refh.Recording(counts, bin_s)")
    return recording


def model_info(
    data: TrainingData, options: FitOptions, fingerprint: str, details: dict[str, Any]
) -> ModelInfo:
    """Describe a model that was trained on `data`, for its checkpoint.

    `fingerprint` is that of the entire recording, with its held-out part. `details` says what was
    chosen in training.
    """
    return ModelInfo(
        kind=options.model,
        family=data.family.name,
        bin_s=data.recording.bin_s,
        channel_ids=data.recording.input_ids,
        feature_ids=data.recording.feature_ids,
        output_names=data.output_names,
        output_types=tuple(data.outputs.types),
        categories=data.categories(),
        recipe=options.recipe,
        seed=options.seed,
        data_fingerprint=fingerprint,
        holdout=options.holdout,
        image_shape=data.recording.image_shape,
        training=details | {"silent_channels": data.silent},
        lead_s=rounded_lead_s(options.lead_ms, data.recording.bin_s),
    )


def identity(recording: Recording) -> str:
    """Return a short text that changes with anything in a recording that would change a fit.

    Resume files and a comparison's checkpoints store it, so its form must stay the same.
    """
    digest = hashlib.sha256(recording.fingerprint().encode())
    for array in (recording.behavior, recording.observed, recording.trial):
        if array is not None:
            digest.update(np.ascontiguousarray(array).tobytes())
    names = (recording.input_ids, recording.behavior_types, recording.category_names)
    digest.update(repr(names).encode())
    return f"{digest.hexdigest()[:12]}, {recording.bin_s:g} s, {list(recording.behavior_names)}"


def infer_missing_counts(job: "Job", learned: "Learned") -> tuple["Learned", TrainingData]:
    """Return what was learned and the data as the read-outs are to be fitted to them.

    If many counts are missing, they are inferred as a stream would infer them.
    """
    # These import torch, for which --help and a mistyped option should not have to wait.
    from training.learning.job import learn
    from training.readouts.assembly import draft_without_decoder
    from training.readouts.inference import lacks_many_counts, with_inferred_counts

    if not lacks_many_counts(job.data):
        return learned, job.data
    draft = draft_without_decoder(learned.dynamics, job.data, job.device)
    data = with_inferred_counts(draft, job.data)
    if learned.fit is not None:  # This kind is solved together with its decoder.
        learned = learn(replace(job, data=data))
    return learned, data


def _train(
    prepared: Prepared, arguments: FitArguments, device: str, reporter: Reporter
) -> tuple[Core, dict[str, Any]]:
    """Learn the dynamics and fit the read-outs. Return the weights, and what was chosen."""
    # These import torch, for which --help and a mistyped option should not have to wait.
    from training.learning.job import Job, learn
    from training.learning.loop import ResumeFile
    from training.readouts.assembly import add_readouts
    from training.readouts.scaler import with_fitted_scaler
    from training.readouts.tracker import with_tracking

    began = time.monotonic()
    data = prepared.data
    options = arguments.options()
    resume_file = None
    if arguments.resume_file is not None:
        run = {**asdict(options), "device": device, "recording": identity(data.recording)}
        del run["track"]  # Tracking is added after the learning that the file holds.
        run["lead_ms"] = float(options.lead_ms) or None  # Older files have no entry for it.
        resume_file = ResumeFile(Path(arguments.resume_file), run)
        if not (arguments.resume and options.spec.is_iterative):
            resume_file.keep_earlier_progress(reporter)
    job = Job(data, options, device, reporter, resume_file, resume=arguments.resume)
    with training_threads():
        learned = learn(job)
        reporter.note("Fitting the read-outs.")
        learned, data = infer_missing_counts(job, learned)
        core = add_readouts(learned.dynamics, data, device, options.seed, learned.fit)
        if data.recording.image_shape is None:
            core = with_tracking(core, data, prepared.newest, follows=options.track)
        if prepared.scaler is not None:
            core = with_fitted_scaler(core, data, prepared.scaler)
    return core, learned.details | {
        "frames": len(data),
        "sessions": prepared.sessions,
        "artefact_frames": prepared.artefact_frames,
        "device": device,
        "seconds": round(time.monotonic() - began, 1),
    }


def _report_preparation(
    prepared: Prepared, recordings: Sequence[Recording], reporter: Reporter
) -> None:
    """Say what was left out of the recordings, and how they were grouped."""
    if prepared.artefact_frames:
        reporter.note(f"Left out as bursts across the array: {prepared.artefact_frames} frames.")
    if len(recordings) == 1:
        return
    sessions = len(set(prepared.sessions))
    grouping = "are one session" if sessions == 1 else f"are {sessions} sessions, scaled alike"
    reporter.note(f"By their rates, the {len(recordings)} recordings {grouping}.")
    last_ids = recordings[-1].input_ids
    kept = set(last_ids)
    others = [name for part in recordings for name in part.input_ids if name not in kept]
    if others:
        names = listed(list(dict.fromkeys(others)), _MAX_LISTED_CHANNELS)
        reporter.note(f"Left out, because the last recording lacks them: channels {names}.")
    for number, part in enumerate(recordings[:-1], start=1):
        absent = [name for name in last_ids if name not in part.input_ids]
        if absent:
            names = listed(absent, _MAX_LISTED_CHANNELS)
            reporter.note(f"Counted as missing in recording {number}: channels {names}.")
    if any(
        differ_in_positions_only(part.channel_ids, recordings[-1].channel_ids)
        for part in recordings
    ):
        reporter.note(POSITIONS_WARNING)


def _report_start(data: TrainingData, options: FitOptions, device: str, reporter: Reporter) -> None:
    """Say what is about to be fitted, and name the channels and outputs that have too little."""
    recording = data.recording
    channels = describe_channels(len(recording.channel_ids), len(recording.feature_ids))
    reporter.note(
        f"Fitting {options.model} on {len(data)} frames of {channels} "
        f"({recording.bin_s * 1000:g} ms bins), on {device}."
    )
    if data.silent:
        fault = "never fire or never vary" if recording.feature_ids else "never fire"
        names = listed(data.silent, _MAX_LISTED_CHANNELS)
        reporter.note(f"Channels that {fault} in the training part, which are kept: {names}.")
    dropped = [name for name in recording.behavior_names if name not in data.output_names]
    if dropped:
        reporter.note(f"Not decoded, with under {MIN_LABELS} labels: {', '.join(dropped)}.")


def _check_has_labels(data: TrainingData, options: FitOptions) -> None:
    """Raise a `RecordingError` if the kind or the lead needs labels, and there are none."""
    if options.lead_ms and not data.output_names:
        raise RecordingError(
            f"the training part has too few labels {options.lead_ms:g} ms ahead within a trial; "
            "pick behaviour with --behavior, or shorten or leave out --lead-ms"
        )
    if options.spec.labels == "required" and not data.output_names:
        raise RecordingError(
            f"{options.model} learns from behaviour, and the training part has none; "
            "pick some with --behavior, or use refh or kalman-em"
        )

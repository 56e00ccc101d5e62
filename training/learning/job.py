"""What the learner of a kind is given, what it gives back, and the call that runs it."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refh.models import Dynamics
from training.learning.data import TrainingData
from training.learning.loop import IterativeLearner, ResumeFile, train
from training.learning.options import FitOptions
from training.learning.progress import Reporter
from training.readouts.decoder import Fit


@dataclass(frozen=True)
class Job:
    """Everything that a learner may need.

    Attributes:
        data: The training part of the recording.
        options: The kind to learn, and the user's choices.
        device: Where torch computes, `cpu` or `cuda`.
        reporter: Where progress is shown.
        resume_file: Where an iterative learner keeps its state, if anywhere.
        resume: Whether to go on from the state in `resume_file`.
        start: Dynamics to start from in place of random weights. A learner may ignore them.
        known: By kind, dynamics that were learned from the same data with the same options. A
            learner that is made of other kinds need not learn those again.
    """

    data: TrainingData
    options: FitOptions
    device: str
    reporter: Reporter
    resume_file: ResumeFile | None = None
    resume: bool = False
    start: Dynamics | None = None
    known: Mapping[str, Dynamics] = field(default_factory=dict)


@dataclass(frozen=True)
class Learned:
    """What a learner found.

    Attributes:
        dynamics: The state update.
        fit: The decoder, if the kind is solved together with it. Otherwise one is fitted later.
        details: The sizes and settings that were chosen, which go into the checkpoint.
    """

    dynamics: Dynamics
    fit: Fit | None = None
    details: dict[str, Any] = field(default_factory=dict)


def learn(job: Job) -> Learned:
    """Learn the dynamics with the learner that the kind's entry names."""
    learner: Callable[[Job], Learned] = pkgutil.resolve_name(job.options.spec.learner)
    return learner(job)


def learn_iteratively(learner: IterativeLearner, job: Job) -> Learned:
    """Run an iterative learner to its end, showing progress and keeping the resume file."""
    train(learner, job.reporter, job.resume_file, job.resume)
    dynamics = learner.result()
    features = dynamics.features(np.zeros((1, dynamics.size)))
    return Learned(dynamics, details={"hidden": features.shape[1], "updates": learner.total})

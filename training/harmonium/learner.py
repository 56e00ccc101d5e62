"""Training harmoniums: a batch of filters, a learning rule and an optimiser, put together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from refh.arrays import Floats, to_numpy
from refh.families import Family
from refh.models.harmonium import REFH, Harmonium
from training.harmonium.contrast import Centres, Parameters, Rule, gradients, uncentre
from training.harmonium.noise import Noise, PooledNoise
from training.harmonium.optimisers import Adam, Momentum
from training.harmonium.recipes import Recipe, choose_recipe
from training.learning.batches import DeviceFrames, WindowSampler
from training.learning.cuda_graphs import GraphedUpdate
from training.learning.data import TrainingData
from training.learning.job import Job, Learned, learn_iteratively
from training.learning.loop import divergence_error, restore_snapshot, take_snapshot
from training.learning.products import quick_products
from training.learning.stretches import Stretch, split_into

UPDATES_PER_BLOCK = 25
"""The learning rate changes, and divergence is looked for, once in this many updates."""

RESTART_S = 3.0
MIN_RESTART_FRAMES = 15
"""`Harmonium.restart_frames` is the longer of these two.

Twice that time, and then the decoder's averages, must pass well within the ten seconds in which a
stream is to recover from a disturbance.
"""

HIDDEN_CENTRE = 0.15
"""The mean activity about which hidden units are centred, and at which they start."""

INITIAL_WEIGHT_SD = 0.01

LARGEST_WEIGHT = 200.0
"""Trained weights are of order one. Past this every unit is saturated for good."""

STATIC_SWEEPS = 5
"""The Gibbs sweeps of each of a recipe's `static_updates`."""


def learn_harmonium(job: Job) -> Learned:
    """Learn the `refh`, `trbm` or `rtrbm` kind."""
    return learn_iteratively(harmonium_learner(job), job)


def harmonium_learner(job: Job) -> "HarmoniumLearner":
    """Return the learner of one harmonium, before its first update."""
    data = job.data
    options = job.options
    recipe = choose_recipe(
        options.recipe,
        options.model,
        data.family,
        channels=data.channels,
        frames=len(data),
        images=data.recording.image_shape is not None,
        bin_s=data.recording.bin_s,
    )
    recipe = recipe.adjusted(
        hidden=options.hidden, updates=options.updates, rate_scale=options.rate_scale
    )
    on_device = HarmoniumData.of(data, job.device)
    learner = HarmoniumLearner(options.model, recipe, on_device, seed=options.seed)
    if isinstance(job.start, Harmonium):
        learner.start_from(job.start)
    return learner


@dataclass(frozen=True, kw_only=True)
class HarmoniumData:
    """What a harmonium learns from, with its frames on the device. See `TrainingData`."""

    frames: DeviceFrames
    stretches: Sequence[Stretch]
    family: Family
    mean: Floats
    cap: Floats
    bin_s: float

    @classmethod
    def of(cls, data: TrainingData, device: str) -> "HarmoniumData":
        """Copy the training data to a device."""
        return cls(
            frames=DeviceFrames.of(data, device),
            stretches=data.stretches(),
            family=data.family,
            mean=data.mean,
            cap=data.cap,
            bin_s=data.recording.bin_s,
        )


class HarmoniumLearner:
    """An `IterativeLearner` for a population of harmoniums, which a plain fit has one of.

    The members share a recipe and the data. Each has its own weights and random numbers.
    """

    def __init__(
        self,
        kind: str,
        recipe: Recipe,
        data: HarmoniumData,
        *,
        seed: int,
        members: int = 1,
        fused: bool = False,
    ) -> None:
        """Start from small random weights. For `fused`, see `Rule`."""
        device = data.frames.values.device
        self.recipe = recipe
        self.data = data
        self.total = recipe.static_updates + recipe.updates
        self.done = 0

        centres = None
        if recipe.tuned:
            centres = Centres(y=torch.tensor(data.mean, device=device), hidden=HIDDEN_CENTRE)
        self._rule = Rule(
            kind=kind,
            family=data.family,
            cap=torch.tensor(data.cap, device=device),
            sweeps=recipe.sweeps,
            draws=recipe.draws,
            centres=centres,
            fused=fused,
            dropout=recipe.dropout,
        )
        # With u held at zero, the TRBM's rule is that of a harmonium with no recurrence.
        self._static_rule = replace(self._rule, kind="trbm", sweeps=STATIC_SWEEPS, dropout=0.0)

        # These draw from the generator, so another order would change what a seed gives.
        self._generator = torch.Generator(device).manual_seed(seed)
        self._parameters = self._initial_parameters(members)
        self._noise = self._make_noise()
        self._sampler = self._make_sampler(members)

        self._u = torch.zeros(members, recipe.batch_size, recipe.hidden, device=device)
        optimiser_class = Adam if recipe.tuned else Momentum
        self._optimiser = optimiser_class(self._parameters, recipe)
        self._graphed_static_update = GraphedUpdate(self._static_update, self._generator)
        self._graphed_recurrent_update = GraphedUpdate(self._recurrent_update, self._generator)

    def start_from(self, model: Harmonium) -> None:
        """Take the weights and hidden biases of a model of the same size, and keep `b_y`.

        The recipe must be a tuned one. The biases are centred, which is the inverse of `uncentre`.
        """
        assert self._rule.centres is not None
        centre = self._rule.centres.hidden
        b_z = model.b_z + self.data.mean @ model.W_yz + centre * model.W_uz.sum(axis=0)
        self._parameters.W_yz.copy_(torch.tensor(model.W_yz))
        self._parameters.W_uz.copy_(torch.tensor(model.W_uz))
        self._parameters.b_z.copy_(torch.tensor(b_z))
        if isinstance(model, REFH):
            b_u = model.b_u + centre * model.W_uz.sum(axis=1)
            self._parameters.b_u.copy_(torch.tensor(b_u))

    def update(self) -> None:
        """Do one update. On a GPU it is only queued, and this does not wait for it."""
        if self.done % UPDATES_PER_BLOCK == 0:
            self._optimiser.set_schedule(self.recipe.schedule(self.done))
        # Inference mode makes each call to torch cheaper. A graph's replay makes no such calls.
        with torch.inference_mode(self._u.is_cpu):
            if self.done < self.recipe.static_updates:
                self._graphed_static_update()
            else:
                self._graphed_recurrent_update()
        self.done += 1

    def advance(self) -> None:
        """Do a block of updates, and raise a `DivergenceError` if any member has blown up."""
        with quick_products(self.recipe.hidden**2):
            for _ in range(min(UPDATES_PER_BLOCK, self.total - self.done)):
                self.update()
        if self.diverged().any():
            raise divergence_error(self.done)

    def diverged(self) -> Tensor:
        """Say of each member whether it has a weight that is too large, or NaN."""
        largest_W_yz = self._parameters.W_yz.abs().amax(dim=(1, 2))
        largest_W_uz = self._parameters.W_uz.abs().amax(dim=(1, 2))
        healthy = (largest_W_yz < LARGEST_WEIGHT) & (largest_W_uz < LARGEST_WEIGHT)
        return ~healthy

    def parameters(self) -> Parameters:
        """Return every member's parameters as Eq. 10 has them, without centres."""
        return uncentre(self._parameters, self._rule.centres)

    def result(self, member: int = 0) -> Harmonium:
        """Return a copy of one member, in the form that is served."""
        parameters = self.parameters()

        def own(tensor: Tensor) -> Floats:
            return to_numpy(tensor[member]).copy()

        harmonium = Harmonium(
            W_yz=own(parameters.W_yz),
            W_uz=own(parameters.W_uz),
            b_z=own(parameters.b_z)[0],
            b_y=own(parameters.b_y)[0],
            cap_y=self.data.cap,
            restart_frames=max(round(RESTART_S / self.data.bin_s), MIN_RESTART_FRAMES),
            draws=self.recipe.draws,
        )
        if self._rule.models_u:
            return REFH(**vars(harmonium), b_u=own(parameters.b_u)[0])
        return harmonium

    def snapshot(self) -> dict[str, Tensor]:
        """Return a copy of the parameters, the optimiser, the batch and the random state."""
        return take_snapshot(self._live_tensors(), self._generator)

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        """Go back to the state of a snapshot."""
        restore_snapshot(snapshot, self._live_tensors(), self._generator)

    def _recurrent_update(self) -> None:
        """Learn from each filter's next window, and carry its state onward."""
        index, jumped = self._sampler.next()
        y = self.data.frames[index]
        self._u.mul_(~jumped[..., None])
        ascent, u_next = gradients(self._parameters, self._rule, self._u, y, self._noise)
        self._u.copy_(u_next)
        self._optimiser.step(ascent)

    def _static_update(self) -> None:
        """Learn from each frame of the next windows as if it stood alone, with u at zero."""
        index, _ = self._sampler.next()
        rows = self.data.frames[index].flatten(1, 2)
        members, batch_size, _ = rows.shape
        u = rows.new_zeros(members, batch_size, self.recipe.hidden)
        ascent, _ = gradients(self._parameters, self._static_rule, u, rows[:, None], self._noise)
        self._optimiser.step(ascent)

    def _initial_parameters(self, members: int) -> Parameters:
        """Return small random weights. The biases are zero, or put each unit at its centre."""
        channels = len(self.data.mean)
        hidden = self.recipe.hidden
        zeros = self._rule.cap.new_zeros
        parameters = Parameters(
            W_yz=zeros(members, channels, hidden),
            W_uz=zeros(members, hidden, hidden),
            b_z=zeros(members, 1, hidden),
            b_y=zeros(members, 1, channels),
            b_u=zeros(members, 1, hidden),
        )
        parameters.W_yz.normal_(mean=0, std=INITIAL_WEIGHT_SD, generator=self._generator)
        parameters.W_uz.normal_(mean=0, std=INITIAL_WEIGHT_SD, generator=self._generator)
        centres = self._rule.centres
        if centres is not None:
            log_odds = math.log(centres.hidden / (1 - centres.hidden))
            parameters.b_y.copy_(self.data.family.natural(centres.y))
            parameters.b_z.fill_(log_odds)
            parameters.b_u.fill_(log_odds)
        return parameters

    def _make_noise(self) -> Noise:
        """Return the source of random numbers that the recipe asks for on this device."""
        if self.recipe.pooled_noise and self._generator.device.type == "cpu":
            return PooledNoise(self._generator, self._rule.cap)
        return Noise(self._generator)

    def _make_sampler(self, members: int) -> WindowSampler:
        """Return a sampler of random trajectories if the recipe is tuned, or else of fixed ones."""
        recipe = self.recipe
        if recipe.tuned:
            stretches = self.data.stretches
            mean_run = recipe.trajectory
        else:
            stretches = split_into(self.data.stretches, recipe.trajectory)
            mean_run = None
        return WindowSampler(
            stretches,
            shape=(members, recipe.batch_size),
            window=recipe.window,
            mean_run=mean_run,
            generator=self._generator,
        )

    def _live_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that training changes, by their names in a resume file."""
        batch = {"u": self._u, "cursor": self._sampler.cursor}
        return self._parameters._asdict() | self._optimiser.state | batch

"""Training the RNN, the LSTM and the GRU by truncated backprop through time.

The loss is the next frame's negative log-likelihood, plus the squared error in the behaviour where
it is labelled. Gradients are clipped, and training stops early when validation stops improving.
"""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from refh.models import KINDS
from refh.models.recurrent import Recurrent
from training.baselines.network import Network, export
from training.learning.batches import DeviceFrames, WindowSampler
from training.learning.data import TrainingData
from training.learning.job import Job, Learned, learn_iteratively
from training.learning.loop import divergence_error, restore_snapshot, take_snapshot
from training.learning.options import FitOptions
from training.learning.stretches import Stretch, clipped, fitting_window, window_indices

BATCH_SIZE = 32
WINDOW = 32
"""The frames through which a gradient flows back."""

MEAN_RUN = 300
"""The frames that a filter sees, on average, before it jumps and starts again from zero."""

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 1.0

AVERAGE_DECAY = 0.99
"""What is validated and kept is a running average of the weights, with this decay."""

UPDATES_PER_VALIDATION = 50
MAX_VALIDATIONS_WITHOUT_GAIN = 8

VALIDATION_WINDOW = 500
MAX_VALIDATION_FRAMES = 16 * VALIDATION_WINDOW

FRAME_WEIGHT = 3.0
"""The weight of one channel's likelihood, against the squared error of one standardised target."""


def learn_network(job: Job) -> Learned:
    """Learn one of the kinds whose dynamics are `Recurrent`."""
    return learn_iteratively(RecurrentLearner(job.data, job.options, job.device), job)


class RecurrentLearner:
    """An `IterativeLearner` for a recurrent network.

    It keeps three networks: the one that is being trained, a running average of that, and the
    average as it was at the best validation so far. The last is the result.
    """

    def __init__(self, data: TrainingData, options: FitOptions, device: str) -> None:
        served_class = KINDS[options.model]
        assert issubclass(served_class, Recurrent)
        hidden = options.value_or_default("hidden")
        layers = options.value_or_default("layers")
        self.total: int = options.value_or_default("updates")
        self.done = 0
        self._served_class = served_class
        self._family = data.family
        self._first_rate = LEARNING_RATE * options.value_or_default("rate_scale")
        self._generator = torch.Generator(device).manual_seed(options.seed)

        self._frames = DeviceFrames.of(data, device)
        self._mean = torch.tensor(data.mean, device=device)
        self._sd = torch.tensor(data.sd, device=device)
        centred = data.labels - np.nanmean(data.labels, axis=0)
        label_sd = np.nanstd(centred, axis=0) + 1e-30  # A constant target stays at zero.
        self._labels = torch.tensor(centred / label_sd, device=device)

        training, validation = _split(data)
        self._sampler = WindowSampler(
            training,
            shape=(1, BATCH_SIZE),
            window=WINDOW,
            mean_run=MEAN_RUN,
            generator=self._generator,
        )
        window = fitting_window(validation, VALIDATION_WINDOW)
        index = window_indices(validation, window, MAX_VALIDATION_FRAMES)
        self._validation_index = torch.tensor(index, device=device)

        with self._seeded_global_generator():
            network = Network(
                served_class,
                inputs=data.channels,
                hidden=hidden,
                layers=layers,
                outputs=data.channels + data.labels.shape[1],
                dropout=options.value_or_default("dropout"),
            )
        self._network = network.to(device)
        self._average = copy.deepcopy(network).to(device).eval()
        self._best = copy.deepcopy(network).to(device)
        self._optimiser = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
        _create_moments(self._optimiser)
        self._memory = torch.zeros(served_class.vectors, layers, BATCH_SIZE, hidden, device=device)
        self._best_loss = math.inf
        self._validations_without_gain = 0

    def advance(self) -> None:
        """Do a block of updates and validate. Stop if there has long been no gain."""
        with self._seeded_global_generator():
            for _ in range(min(UPDATES_PER_VALIDATION, self.total - self.done)):
                self._update()

        loss = self._validation_loss()
        if not math.isfinite(loss):
            raise divergence_error(self.done)
        if loss < self._best_loss:
            self._best_loss = loss
            self._validations_without_gain = 0
            self._best.load_state_dict(self._average.state_dict())
        else:
            self._validations_without_gain += 1
        if self._validations_without_gain >= MAX_VALIDATIONS_WITHOUT_GAIN:
            self.done = self.total

    def result(self) -> Recurrent:
        """Return the network that did best on validation."""
        return export(self._best.cells, self._served_class, mean=self._mean, sd=self._sd)

    def snapshot(self) -> dict[str, Tensor]:
        """Return a copy of the three networks, the optimiser, the batch and the best loss."""
        snapshot = take_snapshot(self._live_tensors(), self._generator)
        record = [self._best_loss, self._validations_without_gain]
        snapshot["record"] = torch.tensor(record, dtype=torch.float64)
        return snapshot

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        """Go back to the state of a snapshot."""
        restore_snapshot(snapshot, self._live_tensors(), self._generator)
        self._best_loss = float(snapshot["record"][0])
        self._validations_without_gain = int(snapshot["record"][1])

    def _update(self) -> None:
        """Take one step on the next window of each filter, at a rate that falls linearly."""
        index, jumped = self._sampler.next()
        memory = self._memory * ~jumped[0, :, None]
        loss, memory = self._loss(self._network, index[0], memory)
        self._optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self._network.parameters(), MAX_GRADIENT_NORM)
        self._optimiser.param_groups[0]["lr"] = self._first_rate * (1 - self.done / self.total)
        self._optimiser.step()
        self.done += 1

        # At first the average is a plain mean, so that the random start does not linger in it.
        newest_share = max(1 - AVERAGE_DECAY, 1 / self.done)
        with torch.no_grad():
            self._memory.copy_(memory)
            pairs = zip(self._average.parameters(), self._network.parameters(), strict=True)
            for average, current in pairs:
                average.lerp_(current, newest_share)

    def _validation_loss(self) -> float:
        """Return the averaged network's loss on the validation frames."""
        with torch.no_grad():
            loss, _ = self._loss(self._average, self._validation_index, memory=None)
        return float(loss)

    def _loss(
        self, network: Network, index: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the loss on the frames at the (L, B) indices, and the memory after them.

        The head's first N outputs predict the next frame, as offsets from the natural parameter
        of each channel's mean. The others estimate the standardised targets of this frame.
        """
        y = self._frames[index]
        channels = y.shape[2]
        outputs, memory = network((y - self._mean) / self._sd, memory)

        # -log p(y) = A(natural) - y natural, less a term that does not depend on the network.
        natural = outputs[:-1, :, :channels] + self._family.natural(self._mean)
        frame_loss = (self._family.log_partition(natural) - y[1:] * natural).sum() / y.numel()

        labels = self._labels[index]
        labelled = labels.isfinite()
        errors = (outputs[..., channels:] - labels.nan_to_num()) * labelled
        label_loss = errors.square().sum() / labelled.sum().clamp(min=1)
        return FRAME_WEIGHT * frame_loss + label_loss, memory

    def _live_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that training changes, by their names in a resume file."""
        tensors = {"memory": self._memory, "cursor": self._sampler.cursor}
        for index, parameter in enumerate(self._network.parameters()):
            for name, moment in self._optimiser.state[parameter].items():
                tensors[f"adam.{index}.{name}"] = moment
        tensors |= self._network.state_dict(prefix="now.")
        tensors |= self._average.state_dict(prefix="mean.")
        tensors |= self._best.state_dict(prefix="best.")
        return tensors

    @contextmanager
    def _seeded_global_generator(self) -> Iterator[None]:
        """Seed torch's global generator from this learner's own, and put it back afterwards.

        torch's layers draw their first weights and their dropout from the global one.
        """
        device = self._generator.device
        on_cuda = device.type == "cuda"
        seed = int(torch.randint(2**31, (), generator=self._generator, device=device))
        with torch.random.fork_rng(devices=[device] if on_cuda else []):
            torch.default_generator.manual_seed(seed)
            if on_cuda:
                torch.cuda.manual_seed(seed)
            yield


def _create_moments(optimiser: torch.optim.AdamW) -> None:
    """Make a new optimiser allocate its moments, so that a snapshot can be copied into them.

    It does that only in its first step. So it takes a step with zero gradients, which is undone.
    """
    parameters = optimiser.param_groups[0]["params"]
    values_before = [parameter.detach().clone() for parameter in parameters]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    optimiser.step()
    for parameter, value in zip(parameters, values_before, strict=True):
        parameter.detach().copy_(value)
        optimiser.state[parameter]["step"].zero_()


def _split(data: TrainingData) -> tuple[list[Stretch], list[Stretch]]:
    """Return the stretches to learn from, and those to validate on."""
    first, end = data.network_validation()
    stretches = data.stretches()
    training = clipped(stretches, first=0, end=first) + clipped(stretches, first=end, end=len(data))
    return training, clipped(stretches, first=first, end=end)

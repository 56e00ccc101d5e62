"""The decoder's perceptron: a few layers of units on running averages of projected inputs.

    x (A, F) -> x W_project (A, P) -> side by side (A P) -> M layers of L units -> R targets

The A averages share one projection, so a stream needs only A P numbers for them. They are made
before training, which then learns from each frame alone. So no gradient flows through time or into
the model's dynamics.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from refh.arrays import Floats, to_numpy
from refh.readouts import Decoder, gelu
from training.learning.products import quick_products
from training.readouts.inputs import Inputs

PROJECTIONS = 64
LAYERS = 3
UNITS = 128

BATCH = 128
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
UNIT_DROPOUT = 0.1

INPUT_DROPOUT = 0.2
INPUT_NOISE = 0.2
"""An input is dropped, or shifted, in all of its averages at once, as a lost or drifting one is."""

HUBER_SD = 0.5
"""An error of more standard deviations than this counts linearly, and not by its square."""

_EPOCHS = 24
_MIN_UPDATES = 300
_WARM_UP_UPDATES = 30

# The standard deviations of the initial weights, times the square root of their fan-in.
_PROJECTION_GAIN = 0.7
_LAYER_GAIN = 0.6

_POOL = 1024
"""Drawing new masks and noise would cost more than a batch's products, so batches share a pool."""

_FRAMES_FOR_SCALE = 1000
_FRAMES_AT_A_TIME = 4096

_with_autograd = torch.inference_mode(False)
"""Turns gradients back on, because a program that also runs networks may have turned them off."""


class Perceptron:
    """Learns (T, R) targets, NaN where unlabelled, from (V, T, A, F) centred averages.

    The first of the V versions is of the data as it is, and the others of noisy copies.
    Inside, the targets are standardised and the inputs have a mean square of one.
    """

    @_with_autograd
    def __init__(self, averages: Floats, targets: Floats, seed: int, device: str) -> None:
        """Put the data on the device, and draw the initial weights, the masks and the noise."""
        self._device = device
        self._generator = torch.Generator(device).manual_seed(seed)

        some_inputs = averages[0, :: len(targets) // _FRAMES_FOR_SCALE + 1]
        self._input_scale = 1 / (float(np.sqrt(np.mean(some_inputs**2))) + 1e-12)
        self._x = torch.from_numpy(averages).to(device)

        self._target_mean = np.nanmean(targets, 0)
        self._target_sd = np.nanstd(targets, 0) + 1e-30
        y = torch.tensor((targets - self._target_mean) / self._target_sd, device=device)
        self._labelled = y.isfinite()
        self._y = y.nan_to_num()

        terms, width = averages.shape[2:]
        self._W_project = self._random_weights(width, PROJECTIONS, _PROJECTION_GAIN)
        fan_ins = [terms * PROJECTIONS] + [UNITS] * (LAYERS - 1)
        self._W_layers = [self._random_weights(fan_in, UNITS, _LAYER_GAIN) for fan_in in fan_ins]
        self._b_layers = [self._x.new_zeros(UNITS).requires_grad_() for _ in fan_ins]
        self._W_last = self._random_weights(UNITS, targets.shape[1], _LAYER_GAIN)
        self._b_last = self._x.new_zeros(targets.shape[1]).requires_grad_()

        # The masks carry the scale of the inputs, which saves making a scaled copy of them.
        self._input_masks = self._dropout_masks(width, INPUT_DROPOUT)[:, None] * self._input_scale
        self._noise = INPUT_NOISE * self._x.new_empty(_POOL, 1, width).normal_(
            generator=self._generator
        )
        self._unit_masks = [self._dropout_masks(UNITS, UNIT_DROPOUT) for _ in fan_ins]

    def default_updates(self, most: int) -> int:
        """Return the length of training that suits this many frames, up to `most`."""
        return int(np.clip(_EPOCHS * len(self._y) / BATCH, _MIN_UPDATES, most))

    @_with_autograd
    @quick_products(UNITS**2)
    def train(self, frames: int, updates: int) -> None:
        """Train on random batches of this many first frames, at a rate that falls to 0."""
        parameters = [self._W_project, *self._W_layers, *self._b_layers, self._W_last, self._b_last]
        optimiser = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)
        batches = self._random_integers(frames, shape=(updates, BATCH))
        versions = self._random_integers(len(self._x), shape=(updates, BATCH))
        first_masks = self._random_integers(_POOL - BATCH, shape=(updates,)).tolist()

        for update, (batch, first_mask) in enumerate(zip(batches, first_masks, strict=True)):
            share = min((update + 1) / _WARM_UP_UPDATES, 1 - update / updates)
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * share
            optimiser.zero_grad()
            loss = self._loss(versions[update], batch, masks=slice(first_mask, first_mask + BATCH))
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()

    @torch.no_grad()
    def estimate(self, rows: slice) -> Floats:
        """Return the (T, R) estimates for these frames, without dropout."""
        blocks = torch.split(self._x[0, rows], _FRAMES_AT_A_TIME)
        standardised = torch.cat([self._forward(block * self._input_scale) for block in blocks])
        estimates: Floats = to_numpy(standardised) * self._target_sd + self._target_mean
        return estimates

    def added_to(self, decoder: Decoder, inputs: Inputs, shares: Floats) -> Decoder:
        """Return a decoder that also adds these (R,) shares of the perceptron's estimates.

        `inputs` are those from which the averages were made.
        """
        W_first, *W_deeper = map(to_numpy, self._W_layers)
        decay = np.repeat(inputs.decays, PROJECTIONS)
        constant = to_numpy(self._b_last) * self._target_sd + self._target_mean
        completed = replace(
            decoder,
            b=decoder.b + shares * constant,
            W_project=inputs.unscaled(to_numpy(self._W_project) * self._input_scale),
            project_decay=decay,
            # A stream computes trace = d trace + x W_project, so (1 - d) goes into the next layer.
            W_first=(1 - decay)[:, None] * W_first,
            W_deeper=np.stack(W_deeper),
            b_layers=np.stack([to_numpy(b) for b in self._b_layers]),
            W_last=to_numpy(self._W_last) * self._target_sd * shares,
        )
        return completed.map(lambda array: array.astype(np.float32))

    def _forward(self, x: Tensor, masks: slice | None = None) -> Tensor:
        """Return the standardised estimates for scaled averages, with any dropout of units."""
        units = (x @ self._W_project).flatten(1)
        for W, b, pool in zip(self._W_layers, self._b_layers, self._unit_masks, strict=True):
            units = gelu(torch.addmm(b, units, W))
            if masks is not None:
                units = units * pool[masks]
        return torch.addmm(self._b_last, units, self._W_last)

    def _loss(self, versions: Tensor, batch: Tensor, masks: slice) -> Tensor:
        """Return the Huber loss of the labelled targets, averaged over the batch."""
        x = self._x[versions, batch].mul_(self._input_masks[masks]).add_(self._noise[masks])
        errors = (self._forward(x, masks) - self._y[batch]) * self._labelled[batch]
        return functional.huber_loss(errors, torch.zeros_like(errors), delta=HUBER_SD)

    def _random_weights(self, fan_in: int, fan_out: int, gain: float) -> Tensor:
        """Draw a trainable matrix with a standard deviation of gain / sqrt(fan_in)."""
        weights = self._x.new_empty(fan_in, fan_out)
        weights.normal_(mean=0, std=gain / fan_in**0.5, generator=self._generator)
        return weights.requires_grad_()

    def _dropout_masks(self, width: int, dropout: float) -> Tensor:
        """Draw a pool of masks, scaled so that each value has a mean of one."""
        draws = self._x.new_empty(_POOL, width).uniform_(generator=self._generator)
        return (draws > dropout) / (1 - dropout)

    def _random_integers(self, limit: int, shape: tuple[int, ...]) -> Tensor:
        """Draw integers from 0 up to `limit`, which is left out."""
        return torch.randint(limit, shape, generator=self._generator, device=self._device)

"""Stacked recurrent networks, with the equations and gate order of `torch.nn`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from refh.arrays import Array, join, namespace, sigmoid
from refh.models.base import Dynamics


@dataclass(frozen=True, eq=False)
class Recurrent(Dynamics):
    """L layers of H units and G gates. The state is each layer's memory, the lowest first."""

    W_in: Array  # (N, G H): the frame into the first layer
    W_up: Array  # (L - 1, H, G H): each layer into the next
    W_hh: Array  # (L, H, G H)
    b_in: Array  # (L, G H)
    b_hh: Array  # (L, G H)

    vectors: ClassVar[int] = 1
    """How many vectors of H a layer remembers. Its output is the last of them."""

    @property
    def units(self) -> int:
        return int(self.W_hh.shape[1])

    @property
    def size(self) -> int:
        return len(self.W_hh) * self.vectors * self.units

    @abstractmethod
    def cell(self, below: Array, before: Array, memory: Array) -> Array:
        """A layer's new memory, from the (B, G H) drives of its input and of its last output."""

    def step(self, state: Array, counts: Array) -> Array:
        units, width = self.units, self.vectors * self.units
        memories: list[Array] = []
        for layer in range(len(self.W_hh)):
            memory = state[:, layer * width : (layer + 1) * width]
            below = memories[-1][:, -units:] @ self.W_up[layer - 1] if layer else counts @ self.W_in
            before = memory[:, -units:] @ self.W_hh[layer] + self.b_hh[layer]
            memories.append(self.cell(below + self.b_in[layer], before, memory))
        return join(memories)

    def features(self, state: Array) -> Array:
        return state[:, -self.units :]


class RNN(Recurrent):
    def cell(self, below: Array, before: Array, memory: Array) -> Array:
        return namespace(below).tanh(below + before)


class GRU(Recurrent):
    def cell(self, below: Array, before: Array, memory: Array) -> Array:
        h = self.units
        gates = sigmoid(below[:, : 2 * h] + before[:, : 2 * h])
        reset, keep = gates[:, :h], gates[:, h:]
        new = namespace(below).tanh(below[:, 2 * h :] + reset * before[:, 2 * h :])
        return new + keep * (memory - new)


class LSTM(Recurrent):
    vectors = 2

    def cell(self, below: Array, before: Array, memory: Array) -> Array:
        h, tanh = self.units, namespace(below).tanh
        drive = below + before
        gates = sigmoid(drive)
        write, keep, show = gates[:, :h], gates[:, h : 2 * h], gates[:, 3 * h :]
        cell = keep * memory[:, :h] + write * tanh(drive[:, 2 * h : 3 * h])
        return join([cell, show * tanh(cell)])

"""The paper's momentum, and AdamW. Rates are tensors, which can change under a CUDA graph."""

import torch
from torch.optim.adamw import adamw

from training.harmonium.contrast import Parameters
from training.harmonium.recipes import Recipe


class Momentum:
    """v = momentum v + rate (g - decay w), then w += v. Decay is for the weights alone."""

    def __init__(self, parameters: Parameters, recipe: Recipe) -> None:
        self._parameters, self._recipe = parameters, recipe
        self._schedule = parameters.b_z.new_zeros(2)
        self.state = {f"v.{name}": torch.zeros_like(p) for name, p in parameters._asdict().items()}

    def set_schedule(self, factor: float, momentum: float) -> None:
        self._schedule[0].fill_(factor)
        self._schedule[1].fill_(momentum)

    def step(self, ascent: Parameters) -> None:
        factor, momentum = self._schedule
        if decay := self._recipe.weight_decay:
            ascent.W_yz.sub_(self._parameters.W_yz, alpha=decay)
            ascent.W_uz.sub_(self._parameters.W_uz, alpha=decay)
        rows = zip(self._parameters, self.state.values(), ascent, self._recipe.rates, strict=True)
        for parameter, velocity, gradient, rate in rows:
            parameter += velocity.mul_(momentum).addcmul_(gradient, factor, value=rate)


class Adam:
    """Through torch's function, because its `Optimizer` costs as much again as the arithmetic."""

    def __init__(self, parameters: Parameters, recipe: Recipe) -> None:
        self._parameters = parameters
        self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        self._steps = [p.new_zeros(()) for p in parameters]
        self._groups: dict[tuple[float, float], list[int]] = {}
        for index, rate in enumerate(recipe.rates):
            self._groups.setdefault((rate, recipe.weight_decay * (index < 2)), []).append(index)
        self._rates = {group: parameters.b_z.new_zeros(()) for group in self._groups}
        kept = {"exp_avg": self._means, "exp_avg_sq": self._squares, "step": self._steps}
        self.state = {f"adam.{n}.{k}": x for k, each in kept.items() for n, x in enumerate(each)}

    def set_schedule(self, factor: float, momentum: float) -> None:
        for (first, _), rate in self._rates.items():
            rate.fill_(first * factor)

    def step(self, ascent: Parameters) -> None:
        lists = self._parameters, ascent, self._means, self._squares, self._steps
        for group, members in self._groups.items():
            values, gradients, means, squares, steps = ([x[n] for n in members] for x in lists)
            adamw(
                *(values, gradients, means, squares, [], steps),
                fused=True,
                capturable=ascent.b_z.is_cuda,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=self._rates[group],
                weight_decay=group[1],
                eps=1e-8,
                maximize=True,
            )

"""The three learning rules: Eq. 13 (rEFH), Eq. 16 (TRBM) and Eq. 32 (RTRBM).

The symbols are those of `refh.models.harmonium`. Every tensor has a first axis of M independent
models, so that a sweep trains all its seeds in one product. Frames are (M, L, B, N): L steps of B
lanes. Nothing here uses autograd, and only the RTRBM's rule carries anything back in time.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refh.families import POISSON, Family


class Parameters(NamedTuple):
    W_yz: Tensor  # (M, N, H)
    W_uz: Tensor  # (M, H, H)
    b_z: Tensor  # (M, 1, H)
    b_y: Tensor  # (M, 1, N)
    b_u: Tensor  # (M, 1, H); only the rEFH learns it


class Centres(NamedTuple):
    """Offsets taken from the units in the energy: the same model, but better conditioned."""

    y: Tensor  # (N,)
    hidden: float


@dataclass(frozen=True)
class Rule:
    kind: str
    family: Family
    cap: Tensor
    sweeps: int
    draws: int = 1
    """A Bernoulli sample has the variance of the mean of this many draws. The paper's has one."""
    centres: Centres | None = None
    fused: bool = False
    """Use `kernels` where they apply. This needs CUDA and Triton."""

    @cached_property
    def few_small_counts(self) -> bool:
        """Whether the frames suit the fused Gibbs chain, which draws by inversion."""
        return self.family is POISSON and len(self.cap) <= 16 and float(self.cap.max()) < 4


def uncentre(p: Parameters, centres: Centres | None) -> Parameters:
    """The parameters of Eq. 10 that give the same distribution as centred ones."""
    if centres is None:
        return p
    c = centres.hidden
    return p._replace(
        b_z=p.b_z - centres.y[None] @ p.W_yz - c * p.W_uz.sum(1, keepdim=True),
        b_y=p.b_y - c * p.W_yz.sum(2)[:, None],
        b_u=p.b_u - c * p.W_uz.sum(2)[:, None],
    )


def scan(p: Parameters, u: Tensor, y: Tensor, fused: bool = False) -> Tensor:
    """Eq. 12: the (M, L, B, H) hidden means that follow (M, B, H) earlier ones."""
    z = torch.baddbmm(p.b_z, y.flatten(1, 2), p.W_yz).view(*y.shape[:3], -1)
    if fused and _one_small_lane(z):
        _kernels().scan_(z, u, p.W_uz)
        return z
    for step in z.unbind(1):
        u = step.baddbmm_(u, p.W_uz).sigmoid_()
    return z


def through_time(W_uz: Tensor, z: Tensor, direct: Tensor, fused: bool = False) -> Tensor:
    """Eq. 32's g_t plus `direct`, the gradient of each log q(y_t | u_{t-1}) by b_z."""
    total, slope = direct.clone(), torch.addcmul(z, z, z, value=-1)
    if fused and _one_small_lane(z):
        _kernels().through_time_(total, slope, W_uz)
        return total
    for t in reversed(range(z.shape[1] - 1)):
        total[:, t].addcmul_(total[:, t + 1] @ W_uz.mT, slope[:, t])
    return total


def gradients(
    p: Parameters, rule: Rule, u_first: Tensor, y: Tensor, generator: torch.Generator
) -> tuple[Parameters, Tensor]:
    """The mean direction of ascent over the frames, and the last hidden means."""
    plain = uncentre(p, rule.centres)
    hidden = scan(plain, u_first, y, rule.fused)
    u = torch.cat([u_first[:, None], hidden[:, :-1]], dim=1).flatten(1, 2)
    y, z = y.flatten(1, 2), hidden.flatten(1, 2)
    y_hat, u_hat, z_hat = gibbs(plain, rule, y, u, z, generator)

    by_b_z = z - z_hat
    if rule.kind == "rtrbm":
        by_b_z = through_time(p.W_uz, hidden, by_b_z.view_as(hidden), rule.fused).flatten(1, 2)
    if rule.centres:
        y, y_hat = y - rule.centres.y, y_hat - rule.centres.y
        u, u_hat, z_hat = (x - rule.centres.hidden for x in (u, u_hat, z_hat))
    # y'z - y_hat'z_hat = y'(z - z_hat) + (y - y_hat)'z_hat, and likewise for u. In this form the
    # TRBM drops one term, because its u_hat is u, and the RTRBM changes one factor.
    by_b_y, by_b_u = y - y_hat, u - u_hat
    by_b_z, z_hat = by_b_z / y.shape[1], z_hat / y.shape[1]
    W_yz = (y.mT @ by_b_z).baddbmm_(by_b_y.mT, z_hat)
    W_uz = u.mT @ by_b_z
    if rule.kind == "refh":
        W_uz.baddbmm_(by_b_u.mT, z_hat)
    biases = by_b_z.sum(1, True), by_b_y.mean(1, True), by_b_u.mean(1, True)
    return Parameters(W_yz, W_uz, *biases), hidden[:, -1]


def gibbs(
    p: Parameters, rule: Rule, y: Tensor, u: Tensor, z: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The negative phase: samples of y and u, and the hidden means that they give."""
    bias = None if rule.kind == "refh" else torch.baddbmm(p.b_z, u, p.W_uz)
    if rule.fused and bias is not None and rule.draws == 1 and rule.few_small_counts:
        y = _kernels().poisson_chain(y, bias, p, rule.cap, rule.sweeps, generator)
        return y, u, bias.baddbmm_(y, p.W_yz).sigmoid_()
    for _ in range(rule.sweeps):
        sample = _draw(z, rule.draws, generator)
        mean = rule.family.mean(torch.baddbmm(p.b_y, sample, p.W_yz.mT), rule.cap)
        if rule.family is POISSON:  # A NaN here would raise before divergence could be reported.
            y = torch.poisson(mean.nan_to_num_(), generator)
        else:
            y = _draw(mean, 1, generator)
        if bias is None:
            u = _draw(torch.baddbmm(p.b_u, sample, p.W_uz.mT).sigmoid_(), rule.draws, generator)
            z = torch.baddbmm(p.b_z, u, p.W_uz).baddbmm_(y, p.W_yz).sigmoid_()
        else:
            z = torch.baddbmm(bias, y, p.W_yz).sigmoid_()
    return y, u, z


def _one_small_lane(z: Tensor) -> bool:
    return z.shape[2] == 1 and z.shape[3] <= 512


def _kernels() -> Any:
    from training.harmonium import kernels  # Triton comes only with CUDA builds of torch.

    return kernels


def _draw(mean: Tensor, draws: int, generator: torch.Generator) -> Tensor:
    noise = torch.empty_like(mean)
    if draws == 1:
        return noise.uniform_(generator=generator).lt_(mean)
    sd = torch.addcmul(mean, mean, mean, value=-1).sqrt_()
    return torch.addcmul(mean, sd, noise.normal_(generator=generator), value=draws**-0.5)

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
from training.harmonium.noise import Noise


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
    dropout: float = 0.0
    """See `Recipe`. It needs centres, and one frame of each lane at a time."""

    @cached_property
    def few_small_counts(self) -> bool:
        """Whether the frames suit the fused Gibbs chain, which draws by inversion."""
        return self.family is POISSON and len(self.cap) <= 16 and float(self.cap.max()) < 4


def uncentre(p: Parameters, centres: Centres | None) -> Parameters:
    """The parameters of Eq. 10 that give the same distribution as centred ones."""
    if centres is None:
        return p
    y, hidden = -centres.y.expand_as(p.b_y), torch.full_like(p.b_z, -centres.hidden)
    return p._replace(
        b_z=torch.baddbmm(p.b_z, y, p.W_yz).baddbmm_(hidden, p.W_uz),
        b_y=torch.baddbmm(p.b_y, hidden, p.W_yz.mT),
        b_u=torch.baddbmm(p.b_u, hidden, p.W_uz.mT),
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
    p: Parameters, rule: Rule, u_first: Tensor, y: Tensor, noise: Noise
) -> tuple[Parameters, Tensor]:
    """The mean direction of ascent over the frames, and the hidden means to carry onward."""
    plain, centres = uncentre(p, rule.centres), rule.centres
    if y.shape[1] == 1:
        y, u = y[:, 0], u_first
        bias = torch.baddbmm(plain.b_z, u, p.W_uz)
        z = last = torch.baddbmm(bias, y, p.W_yz).sigmoid_()
        hidden = z[:, None]
        if rule.dropout:
            assert centres
            kept = (noise.uniform(y) > rule.dropout) / (1 - rule.dropout)
            last = bias.baddbmm_(torch.lerp(centres.y, y, kept), p.W_yz).sigmoid_()
    else:
        assert not rule.dropout
        hidden = scan(plain, u_first, y, rule.fused)
        u = torch.cat([u_first[:, None], hidden[:, :-1]], dim=1).flatten(1, 2)
        y, z, last = y.flatten(1, 2), hidden.flatten(1, 2), hidden[:, -1]
    y_hat, u_hat, z_hat = gibbs(plain, rule, y, u, z, noise)

    # y'z - y_hat'z_hat = y'(z - z_hat) + (y - y_hat)'z_hat, and likewise for u. In this form the
    # TRBM drops one term, because its u_hat is u, and the RTRBM changes one factor.
    by_b_z, by_b_y, by_b_u = z - z_hat, y - y_hat, u - u_hat
    if rule.kind == "rtrbm":
        by_b_z = through_time(p.W_uz, hidden, by_b_z.view_as(hidden), rule.fused).flatten(1, 2)
    if centres:
        y, u, z_hat = y - centres.y, u - centres.hidden, z_hat.sub_(centres.hidden)
    share = 1 / y.shape[1]
    W_yz = torch.bmm(y.mT, by_b_z.mul_(share)).baddbmm_(by_b_y.mT, z_hat, alpha=share)
    W_uz = torch.bmm(u.mT, by_b_z)
    if rule.kind == "refh":
        W_uz.baddbmm_(by_b_u.mT, z_hat, alpha=share)
    biases = by_b_z.sum(1, True), by_b_y.mean(1, True), by_b_u.mean(1, True)
    return Parameters(W_yz, W_uz, *biases), last


def gibbs(
    p: Parameters, rule: Rule, y: Tensor, u: Tensor, z: Tensor, noise: Noise
) -> tuple[Tensor, Tensor, Tensor]:
    """The negative phase: samples of y and u, and the hidden means that they give."""
    bias = None if rule.kind == "refh" else torch.baddbmm(p.b_z, u, p.W_uz)
    if rule.fused and bias is not None and rule.draws == 1 and rule.few_small_counts:
        y = _kernels().poisson_chain(y, bias, p, rule.cap, rule.sweeps, noise.generator)
        return y, u, bias.baddbmm_(y, p.W_yz).sigmoid_()
    for _ in range(rule.sweeps):
        sample = _draw(z, rule.draws, noise)
        natural = torch.baddbmm(p.b_y, sample, p.W_yz.mT)
        if rule.family is POISSON:
            y = noise.poisson(natural, rule.cap)
        else:
            y = _draw(rule.family.mean(natural, rule.cap), 1, noise)
        if bias is None:
            u = _draw(torch.baddbmm(p.b_u, sample, p.W_uz.mT).sigmoid_(), rule.draws, noise)
            z = torch.baddbmm(p.b_z, u, p.W_uz).baddbmm_(y, p.W_yz).sigmoid_()
        else:
            z = torch.baddbmm(bias, y, p.W_yz).sigmoid_()
    return y, u, z


def _one_small_lane(z: Tensor) -> bool:
    return z.shape[2] == 1 and z.shape[3] <= 512


def _kernels() -> Any:
    from training.harmonium import kernels  # Triton comes only with CUDA builds of torch.

    return kernels


def _draw(mean: Tensor, draws: int, noise: Noise) -> Tensor:
    if draws == 1:
        return torch.lt(noise.uniform(mean), mean, out=torch.empty_like(mean))
    sd = torch.addcmul(mean, mean, mean, value=-1).sqrt_()
    return torch.addcmul(mean, sd, noise.normal(mean), value=draws**-0.5, out=sd)

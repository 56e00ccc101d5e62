"""Triton kernels for the paper's schedule, in which an update is one trajectory of 100 frames.

In torch that is some 600 tiny kernels, and a sweep of 800 such models is bound by launching them.
Here each loop is one kernel. `contrast` has the reference versions, which the GPU tests compare.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# Triton compiles these bodies, and reads an annotation other than tl.constexpr as a device type.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"


@triton.jit(do_not_specialize=["L", "H"])
def _recurrence(X, first, W, slope, L, H, BACK: tl.constexpr, WIDE: tl.constexpr):
    """One program for each model. Each step reads the row that the last one stored."""
    m = tl.program_id(0)
    X += m * L * H
    W += m * H * H
    column = tl.arange(0, WIDE)
    inside = column < H
    for step in range(BACK, L):
        t = L - 1 - step if BACK else step
        neighbour = t + 1 if BACK else t - 1
        source = X + neighbour * H if step > 0 else first + m * H
        x = tl.load(X + t * H + column, inside, 0.0)
        products = tl.zeros((32, WIDE), tl.float32)
        for top in range(0, H, 32):
            row = top + tl.arange(0, 32)
            tile = tl.load(W + row[:, None] * H + column, (row < H)[:, None] & inside, 0.0)
            products += tile * tl.load(source + row, row < H, 0.0)[:, None]
        drive = tl.sum(products, 0)
        if BACK:
            x += drive * tl.load(slope + (m * L + t) * H + column, inside, 0.0)
        else:
            x = tl.sigmoid(x + drive)
        tl.store(X + t * H + column, x, inside)
        tl.debug_barrier()


@triton.jit
def _through_hidden(y, bias, W, row, top, uniform, R, N, H):
    """Sixteen hidden units are drawn given y. Returns what they add to y's log-rates."""
    unit, channel = top + tl.arange(0, 16), tl.arange(0, 16)
    w = tl.load(W + channel[:, None] * H + unit, (channel < N)[:, None] & (unit < H), 0.0)
    b = tl.load(bias + row[:, None] * H + unit, (row < R)[:, None] & (unit < H), 0.0)
    z = (uniform < tl.sigmoid(b + tl.dot(y, w))).to(tl.float32)
    return tl.dot(z, tl.trans(w))


@triton.jit(do_not_specialize=["R", "N", "H", "sweeps"])
def _poisson_chain(Y, bias, W, b_y, cap, seed, R, N, H, sweeps):
    """One program for every sixteen frames of each model."""
    m = tl.program_id(0)
    bias += m * R * H
    W += m * N * H
    row, channel = tl.program_id(1) * 16 + tl.arange(0, 16), tl.arange(0, 16)
    place = Y + (m * R + row[:, None]) * N + channel
    inside = (row < R)[:, None] & (channel < N)
    y = tl.load(place, inside, 0.0)
    offset = tl.load(b_y + m * N + channel, channel < N, 0.0)
    most = tl.load(cap + channel, channel < N, 0.0)
    key = tl.load(seed)
    counter = (m * tl.num_programs(1) * 16 + row[:, None]) * 16 + channel
    for _ in range(sweeps):
        natural = tl.zeros((16, 16), tl.float32) + offset
        for top in range(0, H, 64):
            key += 1
            a, b, c, d = tl.rand4x(key, counter)
            natural += _through_hidden(y, bias, W, row, top, a, R, N, H)
            natural += _through_hidden(y, bias, W, row, top + 16, b, R, N, H)
            natural += _through_hidden(y, bias, W, row, top + 32, c, R, N, H)
            natural += _through_hidden(y, bias, W, row, top + 48, d, R, N, H)
        # A Poisson draw by inversion: count the terms that a uniform draw outlasts.
        key += 1
        rate = tl.exp(tl.minimum(natural, most))
        term = tl.exp(-rate)
        left = tl.where(inside, tl.rand(key, counter) * 0.999999, 0.0) - term
        y = tl.zeros((16, 16), tl.float32)
        k = 0.0
        while (tl.max(left) > 0) & (k < 128):
            for _term in tl.static_range(4):
                y += (left > 0).to(tl.float32)
                k += 1
                term *= rate * (1 / k)
                left -= term
    tl.store(place, y, inside)


def scan_(drive: Tensor, u: Tensor, W_uz: Tensor) -> None:
    """Turns (M, L, 1, H) drives into hidden means."""
    _recur(drive, u.contiguous(), W_uz, drive, back=False)


def through_time_(total: Tensor, slope: Tensor, W_uz: Tensor) -> None:
    _recur(total, total, W_uz.mT.contiguous(), slope, back=True)


def poisson_chain(
    y: Tensor, bias: Tensor, p: Any, cap: Tensor, sweeps: int, generator: torch.Generator
) -> Tensor:
    """The (M, R, N) counts after Gibbs sweeps from `y`, under (M, R, H) hidden biases."""
    (members, rows, channels), y = y.shape, y.clone(memory_format=torch.contiguous_format)
    seed = torch.randint(2**62, (1,), generator=generator, device=y.device)
    _poisson_chain[members, triton.cdiv(rows, 16)](
        y, bias, p.W_yz, p.b_y, cap, seed, rows, channels, bias.shape[2], sweeps, num_warps=1
    )
    return y


def _recur(x: Tensor, first: Tensor, W: Tensor, slope: Tensor, back: bool) -> None:
    members, steps, _, units = x.shape
    wide = max(triton.next_power_of_2(units), 64)
    _recurrence[(members,)](x, first, W, slope, steps, units, int(back), wide, num_warps=wide // 32)

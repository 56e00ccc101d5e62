"""Matrix products in which a row gets the same bits in any batch.

BLAS orders its sums by the shape of the batch. Here every output is summed over its inputs from
first to last. So single frames, chunks and batches of streams agree exactly, and a state can be
computed again from a journal of frames.
"""

import numpy as np

from refh.arrays import FLOAT_BYTES, Floats
from refh.kernels import lanes
from refh.kernels.compiling import inlined, kernel
from refh.kernels.lanes import LANES

_CACHE_LINE_BYTES = 64

_TILES_AT_ONCE = 4
"""An addition takes several cycles, in which the processor works on the other tiles' sums."""


def in_panels(matrices: Floats) -> Floats:
    """Rearrange (..., I, O) matrices for `product`, as (..., panels, I, `LANES`) padded with zeros.

    A panel is `LANES` columns. It is then read from memory in order, and from whole cache lines.
    """
    *stack, inputs, outputs = matrices.shape
    panels = -(-outputs // LANES)
    padded = np.zeros((*stack, inputs, panels * LANES), dtype=np.float32)
    padded[..., :outputs] = matrices
    arranged = padded.reshape(*stack, inputs, panels, LANES).swapaxes(-3, -2)

    memory = np.empty(arranged.size + _CACHE_LINE_BYTES // FLOAT_BYTES, dtype=np.float32)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES // FLOAT_BYTES
    aligned = memory[start : start + arranged.size].reshape(arranged.shape)
    aligned[...] = arranged
    return aligned


@kernel
def empty(rows: int, columns: int) -> Floats:
    """Return an uninitialised float32 array."""
    return np.empty((rows, columns), dtype=np.float32)


@kernel
def product(x: Floats, W: Floats) -> Floats:
    """Return the first I columns of `x` times a matrix from `in_panels`, with its padding.

    A tile is one row's outputs from one panel.
    """
    rows = len(x)
    out = empty(rows, len(W) * LANES)
    last = rows * len(W) - 1
    for first in range(0, last + 1, _TILES_AT_ONCE):
        # At the end, the last tile stands in for those that are lacking.
        panel_a, row_a = divmod(first, rows)
        panel_b, row_b = divmod(min(first + 1, last), rows)
        panel_c, row_c = divmod(min(first + 2, last), rows)
        panel_d, row_d = divmod(min(first + 3, last), rows)
        own_rows = (row_a, row_b, row_c, row_d)
        if panel_a == panel_d:  # Said in this way, the compiler loads each weight once.
            _sum_tiles(x, W, out, own_rows, (panel_a, panel_a, panel_a, panel_a))
        else:
            _sum_tiles(x, W, out, own_rows, (panel_a, panel_b, panel_c, panel_d))
    return out


@inlined
def _sum_tiles(
    x: Floats, W: Floats, out: Floats, rows: tuple[int, ...], panels: tuple[int, ...]
) -> None:
    """Compute four tiles, given the row and the panel of each."""
    inputs = W.shape[1]
    a = b = c = d = lanes.zeros()
    for i in range(inputs):
        a = lanes.multiply_add(x[rows[0], i], lanes.load(W, (panels[0] * inputs + i) * LANES), a)
        b = lanes.multiply_add(x[rows[1], i], lanes.load(W, (panels[1] * inputs + i) * LANES), b)
        c = lanes.multiply_add(x[rows[2], i], lanes.load(W, (panels[2] * inputs + i) * LANES), c)
        d = lanes.multiply_add(x[rows[3], i], lanes.load(W, (panels[3] * inputs + i) * LANES), d)
    width = out.shape[1]
    lanes.store(out, rows[0] * width + panels[0] * LANES, a)
    lanes.store(out, rows[1] * width + panels[1] * LANES, b)
    lanes.store(out, rows[2] * width + panels[2] * LANES, c)
    lanes.store(out, rows[3] * width + panels[3] * LANES, d)

"""The step once more, as loops that numba compiles for the CPU.

Each module has the name of the one in `refh` whose array code it speeds up. That code is the
definition: it has the explanations, and the tests hold these kernels to it. Constants are imported
from there.

A kernel changes its state in place. One that takes `states` works on a (B, S) block of streams,
because those share the weights of a matrix product. One that takes `state` works on one stream's
part of a state.

Importing numba takes time, so nothing imports this package before it has a frame to filter.
"""

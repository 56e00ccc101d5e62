"""A short run of floats that stays in the processor's vector registers, as a type for numba.

numba vectorises a plain loop only over memory. A matrix product that keeps its sums in registers
is several times as fast.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

LANES = 32 if "+avx512f" in get_host_cpu_features() else 16
"""The floats in a run, so that four runs fit in the registers. No result depends on it."""

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_FLOAT_ALIGNMENT = 4


class _Lanes(types.Type):
    """numba's name for the type."""


_LANES = _Lanes("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """Tells numba that the type is one of LLVM's vectors."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


@intrinsic
def zeros(typing: Any) -> Any:
    """`zeros()` returns a run of zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(_VECTOR, None)

    return _LANES(), generate


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """`load(array, start)` returns the run at a flat index of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments)
        return builder.load(address, align=_FLOAT_ALIGNMENT)

    return _LANES(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, start: Any, run: Any) -> Any:
    """`store(array, start, run)` writes a run at a flat index of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *place, values = arguments
        builder.store(values, _address(context, builder, array, *place), align=_FLOAT_ALIGNMENT)

    return types.void(array, types.intp, run), generate


@intrinsic
def multiply_add(typing: Any, factor: Any, run: Any, sums: Any) -> Any:
    """`multiply_add(factor, run, sums)` returns `factor * run + sums` for one float `factor`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number, *runs = arguments
        first_lane = builder.insert_element(ir.Constant(_VECTOR, None), number, cgutils.int32_t(0))
        all_from_first = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None)
        every_lane = builder.shuffle_vector(first_lane, first_lane, all_from_first)
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        return builder.call(function, [every_lane, *runs])

    return _LANES(types.float32, run, sums), generate


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Return a pointer to the run at a flat index of an array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())

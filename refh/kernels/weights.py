"""Giving a model's weights to the kernels, as named tuples.

Every model must have the same types, so that one compilation serves them all. So a field's
annotation says how its value is converted, and what a model lacks becomes empty or zero.
"""

from typing import Annotated, Any, TypeAlias, TypeVar, get_type_hints

import numpy as np

from refh.arrays import Floats
from refh.kernels.products import in_panels

Group = TypeVar("Group")


def _with_axes(values: Floats | None, axes: int) -> Floats:
    """Return a float32 copy of an array, or an empty array with this many axes."""
    if values is None:
        return np.zeros([0] * axes, dtype=np.float32)
    return np.array(values, dtype=np.float32, order="C")


Number: TypeAlias = Annotated[float, lambda value: np.float32(value or 0)]
Count: TypeAlias = Annotated[int, lambda value: int(value or 0)]
Flag: TypeAlias = Annotated[bool, bool]
Vector: TypeAlias = Annotated[Floats, lambda values: _with_axes(values, 1).ravel()]
Table: TypeAlias = Annotated[Floats, lambda values: _with_axes(values, 2)]

Matrix: TypeAlias = Annotated[Floats, lambda values: in_panels(_with_axes(values, 2))]
Matrices: TypeAlias = Annotated[Floats, lambda values: in_panels(_with_axes(values, 3))]
"""These two are arranged for `product`."""


def weights_of(group: type[Group], source: object, **given: Any) -> Group:
    """Fill a named tuple with the `given` values, and the attributes of `source` for the rest.

    `source` is None for a stage that the model lacks.
    """
    values = {}
    for name, annotation in get_type_hints(group, include_extras=True).items():
        (convert,) = annotation.__metadata__
        if name in given:
            values[name] = convert(given[name])
        else:
            values[name] = convert(None if source is None else getattr(source, name))
    return group(**values)

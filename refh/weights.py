"""Frozen groups of weights, which is all that a checkpoint stores and a device holds."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from refh.arrays import Array


@dataclass(frozen=True, eq=False)
class Weights:
    """Each field is a float32 array, or a plain setting that JSON can hold."""

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in self._items() if hasattr(value, "shape")}

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self._items() if not hasattr(value, "shape")}

    def map(self, convert: Callable[[Array], Array]) -> Self:
        return replace(self, **{name: convert(value) for name, value in self.arrays().items()})

    def _items(self) -> list[tuple[str, Any]]:
        return [(field.name, getattr(self, field.name)) for field in fields(self)]

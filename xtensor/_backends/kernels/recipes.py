"""The launches of an eager operation, worked out once for each layout of its operands.

Choosing a schedule or a tiling takes the host longer than a small kernel takes the device.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

from xtensor._backends.kernels.runtime import Launch
from xtensor._backends.kernels.schedule import VECTOR
from xtensor._backends.kernels.specialization import Specializer
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.storage import Storage


class Recipe:
    """What `operation(backend, *operands)` allocates and launches. It must give a new array."""

    def __init__(
        self,
        backend: Any,
        operation: Callable[..., Array],
        operands: tuple[Array, ...],
        specializer: Specializer,
    ) -> None:
        self.specializer = specializer
        self._allocate, self._device = backend.runtime.allocate, backend.device
        places: list[Storage] = []  # without memory: those of the operands, then the new ones
        launches: list[tuple[Launch, tuple[Array, ...]]] = []

        def placeholder(dtype: DType, shape: Shape, strides: Shape, offset: int = 0) -> Array:
            places.append(Storage(None, math.prod(shape), dtype, self._device))
            return Array(places[-1], dtype, shape, strides, offset)

        twin = copy.copy(backend)
        twin.shortcuts, twin.specializer = None, specializer
        twin.empty = lambda *, shape, dtype: placeholder(dtype, shape, contiguous_strides(shape))
        twin.submit = lambda launch, *arrays: launches.append((launch, arrays))
        given = [placeholder(x._dtype, x._shape, x._strides, x._offset % VECTOR) for x in operands]
        result = operation(twin, *given)

        def view(x: Array) -> tuple[int, DType, Shape, Shape, int]:
            return places.index(x._storage), x._dtype, x._shape, x._strides, x._offset

        self._new = [(each.size, each.dtype) for each in places[len(operands) :]]
        self._launches = [(launch, list(map(view, arrays))) for launch, arrays in launches]
        self._result = view(result)

    def __call__(self, *operands: Array) -> Array:
        """Make the launches for operands with the same layouts."""
        places = [(x._storage, x._offset - x._offset % VECTOR) for x in operands]
        for size, dtype in self._new:
            buffer = self._allocate(size * dtype.itemsize or 1)
            places.append((Storage(buffer, size, dtype, self._device), 0))
        for launch, views in self._launches:
            launch(
                *[
                    Array(places[n][0], dtype, shape, strides, places[n][1] + offset)
                    for n, dtype, shape, strides, offset in views
                ]
            )
        number, *layout = self._result
        return Array(places[number][0], *layout)  # type: ignore[arg-type]

"""A chain of pending results by NumPy's own functions, on blocks that stay in the cache."""

import functools
import itertools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._backends.cpu import parallel
from xtensor._backends.kernels.chains import UnfitError, kernel_of
from xtensor._backends.kernels.ir import Access, Kernel
from xtensor._core.array import Array
from xtensor._core.layout import Shape
from xtensor._core.terms import Outline

_BLOCK = 1 << 16  # elements: with fewer, the threads would wait for Python


@functools.lru_cache(512)
def launch_of(outline: Outline, apply: Callable[..., Any]) -> Any:
    """As `Backend.fused`. `apply` computes an op on NumPy's arrays."""
    try:
        return _Blocks(kernel_of(outline).simplified(), apply)
    except UnfitError:
        return False


def _cuts(box: Shape) -> list[tuple[Any, ...]]:
    """The index of each block."""
    axis = next(a for a in range(len(box)) if math.prod(box[a + 1 :]) <= _BLOCK)
    step = _BLOCK // math.prod(box[axis + 1 :])
    parts = [slice(start, start + step) for start in range(0, box[axis], step)]
    return list(itertools.product(*map(range, box[:axis]), parts))


class _Blocks:
    def __init__(self, kernel: Kernel, apply: Callable[..., Any]) -> None:
        self._kernel, self._apply, steps = kernel, apply, kernel.steps
        self._likes = [
            0 if step.kind == "scalar" else types.SimpleNamespace(_dtype=step.dtype)
            for step in steps
        ]
        last = {arg: number for number, step in enumerate(steps) for arg in step.args}
        kept = {store.step for store in kernel.stores}
        self._ends = [
            [arg for arg in {*step.args} - kept if last[arg] == n and steps[arg].kind == "compute"]
            for n, step in enumerate(steps)
        ]

    def __call__(self, arrays: list[Array], scalars: list[Any]) -> None:
        kernel, cuts = self._kernel, _cuts(self._kernel.shape)

        def whole(access: Access) -> Any:
            x, size = arrays[access.pointer], arrays[access.pointer]._dtype.itemsize
            layout = (x._offset + access.offset) * size, [n * size for n in access.strides]
            return np.ndarray(kernel.shape, x._dtype._numpy, x._storage.buffer, *layout)

        memory = {access: whole(access) for access in kernel.accesses()}

        def work(part: slice) -> None:
            for cut in cuts[part]:
                self._block({access: x[cut] for access, x in memory.items()}, scalars)

        parallel.in_slices(work, len(cuts), math.prod(kernel.shape) * len(kernel.steps))

    def _block(self, memory: dict[Access, Any], scalars: list[Any]) -> None:
        values: list[Any] = []
        shape = memory[self._kernel.stores[0].access].shape
        for (kind, dtype, op, args, access, value), ends in zip(
            self._kernel.steps, self._ends, strict=True
        ):
            if kind != "compute":
                values.append(memory[access] if access else scalars[value])
                continue
            likes, given = [self._likes[arg] for arg in args], [values[arg] for arg in args]
            values.append(self._apply(op, likes, given, shape, dtype))
            del given
            for arg in ends:  # the next result takes this memory, which is in the cache
                values[arg] = None
        for number, access in self._kernel.stores:
            memory[access][...] = values[number]

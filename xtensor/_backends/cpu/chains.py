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
from xtensor._backends.kernels.ir import Access, Kernel, Step
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape
from xtensor._core.terms import Outline

_BLOCK = 1 << 15  # elements: with fewer, Python's share of the time would show
_LINE = 64  # bytes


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


def _aligned(size: int, dtype: DType) -> Any:
    """Memory that starts with a line of the cache, so that no vector straddles two."""
    room = np.empty(size * dtype.itemsize + _LINE, np.uint8)
    return np.ndarray(size, dtype._numpy, room, -room.ctypes.data % _LINE)


def _takes_out(step: Step, steps: tuple[Step, ...]) -> bool:
    has_halves = step.dtype._is_half or any(steps[arg].dtype._is_half for arg in step.args)
    return step.kind == "compute" and step.op.real_ufunc is not None and not has_halves


class _Blocks:
    def __init__(self, kernel: Kernel, apply: Callable[..., Any]) -> None:
        self._kernel, self._apply, steps = kernel, apply, kernel.steps
        self._likes = [
            0 if step.kind == "scalar" else types.SimpleNamespace(_dtype=step.dtype)
            for step in steps
        ]
        # A ufunc writes to a register, whose memory stays in the cache from block to block.
        last = {arg: number for number, step in enumerate(steps) for arg in step.args}
        last |= dict.fromkeys((store.step for store in kernel.stores), len(steps))
        self._dtypes: list[DType] = []
        self._registers: dict[int, int] = {}
        ufuncs = {n: step for n, step in enumerate(steps) if _takes_out(step, steps)}
        # Any other op may give an operand back, which therefore keeps its register.
        kept = {arg for n, step in enumerate(steps) if n not in ufuncs for arg in step.args}
        free: list[int] = []
        for number, step in ufuncs.items():
            ends = [arg for arg in {*step.args} - kept if arg in ufuncs and last[arg] == number]
            free[:0] = [self._registers[arg] for arg in ends]  # in front: in place is best
            register = next((n for n in free if self._dtypes[n] is step.dtype), len(self._dtypes))
            free.remove(register) if register in free else self._dtypes.append(step.dtype)
            self._registers[number] = register

    def __call__(self, arrays: list[Array], scalars: list[Any]) -> None:
        kernel, cuts = self._kernel, _cuts(self._kernel.shape)

        def whole(access: Access) -> Any:
            x, size = arrays[access.pointer], arrays[access.pointer]._dtype.itemsize
            layout = (x._offset + access.offset) * size, [n * size for n in access.strides]
            return np.ndarray(kernel.shape, x._dtype._numpy, x._storage.buffer, *layout)

        memory = {access: whole(access) for access in kernel.accesses()}
        size = math.prod(kernel.shape)

        def work(part: slice) -> None:
            registers = [_aligned(min(size, _BLOCK), dtype) for dtype in self._dtypes]
            for cut in cuts[part]:
                self._block({access: x[cut] for access, x in memory.items()}, scalars, registers)

        parallel.in_slices(work, len(cuts), size * len(kernel.steps))

    def _block(self, memory: dict[Access, Any], scalars: list[Any], registers: list[Any]) -> None:
        values: list[Any] = []
        like = memory[self._kernel.stores[0].access]
        registers = [x[: like.size].reshape(like.shape) for x in registers]
        for number, (kind, dtype, op, args, access, value) in enumerate(self._kernel.steps):
            given = [values[arg] for arg in args]
            if kind != "compute":
                values.append(memory[access] if access else scalars[value])
            elif number in self._registers:
                values.append(op.real_ufunc(*given, out=registers[self._registers[number]]))
            else:
                likes = [self._likes[arg] for arg in args]
                values.append(self._apply(op, likes, given, like.shape, dtype))
        for number, access in self._kernel.stores:
            memory[access][...] = values[number]

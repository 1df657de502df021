"""Rewrites a kernel's steps so that none has a half dtype, which no dialect of C is sure to have.

In memory such a number is 16 bits. A step computes in float32, and its result is rounded.
"""

import functools
from collections.abc import Sequence

from xtensor._backends.kernels.ir import Kernel, Step, Store
from xtensor._core import dtypes, elementwise_ops as ops, host, primitives
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise

# From numbers of a dtype, these give a number of that dtype.
_EXACT = {
    *(ops.WHERE, ops.NEGATIVE, ops.ABS, ops.SIGN, ops.CONJ, ops.COPYSIGN, ops.AFTER),
    *(ops.CEIL, ops.FLOOR, ops.TRUNC, ops.ROUND, ops.STOP_GRADIENT),
    *(primitives.MAX, primitives.MIN, primitives.ARGMAX, primitives.ARGMIN),
}


def _function(name: str) -> Elementwise:
    """One of `functions_half.h`."""
    return Elementwise(name, NotImplemented, register=False, uf=f"{name}_f32(a)")


_TO_ODD = _function("to_odd")


@functools.cache
def _conversions(dtype: DType) -> tuple[Elementwise, Elementwise]:
    return _function(f"from_{dtype._code}"), _function(f"to_{dtype._code}")


class Widening:
    """New `steps`. For each old one, `values` has the step to compute with, and `stored` the one
    to write to memory."""

    def __init__(self, old: Sequence[Step]) -> None:
        self.steps: list[Step] = []
        self.values: list[int] = []
        self.stored: list[int] = []
        for step in old:
            sources = [old[arg].dtype for arg in step.args]
            args = tuple(self.values[arg] for arg in step.args)
            if step.op is ops.CAST and sources == [step.dtype] and step.dtype._is_half:
                value, stored = args[0], self.stored[step.args[0]]  # a copy keeps a NaN's bits
            else:
                value, stored = self._widened(step._replace(args=args), sources)
            self.values.append(value)
            self.stored.append(stored)

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _widened(self, step: Step, sources: list[DType]) -> tuple[int, int]:
        half = step.dtype
        if not half._is_half:
            return (self._add(step),) * 2
        unpack, pack = _conversions(half)
        if step.kind in ("load", "scalar"):
            bits = self._add(step._replace(dtype=half._bits))
        else:
            if step.kind == "constant":
                step = step._replace(value=host.rounded(step.value, half))
            elif step.op is ops.CAST and dtypes.real_of(sources[0]) is dtypes.float64:
                step = step._replace(op=_TO_ODD)
            value = self._add(step._replace(dtype=half._wide))
            bits = self._add(Step("compute", half._bits, pack, (value,)))
            if step.kind == "constant" or (step.op in _EXACT and half._wide not in sources):
                return value, bits
        return self._add(Step("compute", half._wide, unpack, (bits,))), bits

    def store(self, old: Store) -> Store:
        """The same write."""
        return old._replace(step=self.stored[old.step])


def widened(kernel: Kernel) -> Kernel:
    """`kernel` without halves. Its pointers to them are to their bits."""
    if any(step.dtype._is_half for step in kernel.steps):
        new = Widening(kernel.steps)
        stores = tuple(map(new.store, kernel.stores))
        kernel = kernel._replace(steps=tuple(new.steps), stores=stores).pruned()
    return kernel._replace(pointers=tuple(dtype._bits for dtype in kernel.pointers))

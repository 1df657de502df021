"""Small gathers and scatters in C, so that a program or a loop need not return to Python."""

import functools
import math

import numpy as np

from xtensor._backends.commands import CommandList, Unbuilt, placeholder
from xtensor._backends.cpu import native
from xtensor._backends.cpu.launches import KernelLaunch
from xtensor._backends.kernels import render_cpu, source
from xtensor._core import host
from xtensor._core.array import Array
from xtensor._core.errors import fault_code
from xtensor._core.layout import with_size
from xtensor._core.primitives import PUT, Primitive

_MOST_RUNS = 1 << 11  # of neighbouring elements: with more, NumPy is faster
_OUTSIDE = "index {value} is out of bounds for an axis of size {limit}"


def record(
    commands: CommandList, op: Primitive, operands: tuple[Array, ...], axis: int
) -> list[Array] | None:
    """Add a `take` or a `put`, if it is small."""
    whole, index = operands[0], operands[-1]
    shape, size = with_size(whole._shape, axis, index.size), whole._dtype.itemsize
    part = operands[1] if op is PUT else placeholder(shape, whole._dtype, whole.device)
    if (part._shape, part._dtype) != (shape, whole._dtype):
        return None
    axes = [
        (n, a * size, b * size)
        for n, a, b in zip(shape, whole._strides, part._strides, strict=True)
    ]
    picked, run = axes.pop(axis), size
    while axes and (axes[-1][0] == 1 or axes[-1][1:] == (run, run)):
        run *= axes.pop()[0]
    if not 0 < part.size * size <= _MOST_RUNS * run:
        return None
    head = op is PUT, fault_code(IndexError, _OUTSIDE), whole._shape[axis], index._strides[0]
    layout = np.array([*head, run, len(axes), *sum(axes, picked)], np.int64)
    plan = render_cpu.Pass(source.template("pick_host.c"), 1, math.prod(shape), (*range(4),), True)
    launch = Unbuilt(native.function, plan.source, functools.partial(KernelLaunch, plan, 1))
    commands.add(launch, whole, part, index, host.adopt(layout, whole.device))
    return [] if op is PUT else [part]

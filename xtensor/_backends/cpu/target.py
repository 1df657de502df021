"""Compiled functions on the host: fused kernels and some products in C, and the rest by NumPy."""

import functools
import struct
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._backends.commands import Buffer, CommandList, Unbuilt, placeholder
from xtensor._backends.cpu import direct, native, products
from xtensor._backends.kernels import render_cpu
from xtensor._backends.kernels.ir import Kernel
from xtensor._backends.kernels.runtime import Launch
from xtensor._backends.kernels.schedule import Limits
from xtensor._backends.target import Target
from xtensor._core import host
from xtensor._core.array import Array
from xtensor._core.dispatch import quiet
from xtensor._core.errors import fault
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, MATMUL, Primitive
from xtensor._core.storage import Storage


class CpuTarget(Target):
    """Every kernel has its sizes written in, and has run when its launch returns."""

    vector = 1
    has_two_forms = True

    @property
    def limits(self) -> Limits | None:
        return native.limits()

    def record_kernels(
        self, commands: CommandList, kernels: list[Kernel], arrays: list[Array]
    ) -> None:
        limits = self.limits
        assert limits is not None
        passes, scratch = render_cpu.plan(kernels, limits)
        arrays = arrays + [placeholder((size,), dtype, arrays[0].device) for size, dtype in scratch]
        for each in passes:
            bind = functools.partial(_kernel_launch, each, limits.compute_units)
            used = [arrays[pointer] for pointer in each.pointers]
            commands.add(Unbuilt(native.function, each.source, bind), *used)

    def record(
        self,
        commands: CommandList,
        op: Primitive,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> list[Array] | None:
        if op not in (MATMUL, CONV, CONV_IMAGE_GRAD, CONV_FILTER_GRAD):
            return None
        (a, b), limits = operands, self.limits
        if op is MATMUL:
            found = limits and direct.product(a, b, limits.compute_units)
        else:
            found = limits and direct.conv(op, params["geometry"], a._dtype, limits.compute_units)
        if not found and op is not MATMUL:
            return None
        infer: Any = op.infer
        shape, dtype = infer(a, b, **params)
        out = placeholder(shape, dtype, a.device)
        commands.add(_direct_launch(found) if found else _numpy_launch(products.matmul), a, b, out)
        return [out]

    def time(self, work: Callable[[], Any]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def overlap(self, a: Storage, b: Storage) -> bool:
        return np.may_share_memory(a.buffer, b.buffer)

    def allocate(self, like: Storage) -> Storage:
        return Storage(np.empty(like.size, like.dtype._numpy), like.size, like.dtype, like.device)


def _numpy_launch(function: Callable[..., Any]) -> Launch:
    """A launch that calls `function` with NumPy's views of the arrays' present memory."""

    def launch(*arrays: Array) -> None:
        quiet.copy().run(function, *[host.view(x._view(x._shape, x._strides)) for x in arrays])

    return launch


def _direct_launch(way: direct.Direct) -> Unbuilt:
    source, run = way
    return Unbuilt(native.function, source, lambda f: _numpy_launch(functools.partial(run, f)))


def _address(x: Array) -> int:
    storage = x._storage
    start: int = storage.address if isinstance(storage, Buffer) else storage.buffer.ctypes.data
    return start + x._offset * x._dtype.itemsize


def _kernel_launch(plan: render_cpu.Pass, cores: int, function: native.Function) -> Launch:
    report = np.zeros(3, np.int64)
    pack, last = struct.Struct(f"{len(plan.pointers) + 1}P").pack, report.ctypes.data

    def launch(*arrays: Array) -> None:
        function(pack(*map(_address, arrays), last), plan.units, plan.work, cores)
        if plan.raises and report[0]:
            error, report[0] = fault(*report.tolist()), 0
            raise error

    return launch

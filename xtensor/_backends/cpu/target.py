"""Compiled functions on the host: fused kernels and some products in C, and the rest by NumPy."""

import functools
import struct
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._backends.commands import CommandList, Track, Unbuilt, placeholder
from xtensor._backends.cpu import attention, direct, native, picking, products
from xtensor._backends.cpu.launches import (
    KernelLaunch,
    NativeLoop,
    NativeReplay,
    address,
    raise_fault,
)
from xtensor._backends.kernels import loops, render_cpu
from xtensor._backends.kernels.ir import Kernel
from xtensor._backends.kernels.loops import LoopKernel
from xtensor._backends.kernels.runtime import Launch
from xtensor._backends.kernels.schedule import Limits
from xtensor._backends.target import Repeater, Replayer, Target
from xtensor._core import host
from xtensor._core.array import Array
from xtensor._core.attention import Form
from xtensor._core.dispatch import quiet
from xtensor._core.dtypes import DType
from xtensor._core.primitives import (
    CONV,
    CONV_FILTER_GRAD,
    CONV_IMAGE_GRAD,
    MATMUL,
    PUT,
    TAKE,
    Primitive,
)
from xtensor._core.storage import Storage

_FEWEST_KERNELS = 4  # for which tables of their addresses save time


class CpuTarget(Target):
    """Every kernel has its sizes written in, and has run when its launch returns."""

    has_two_forms = True
    idle_work = 1 << 14
    eager_ops = 1 << 9

    @property
    def limits(self) -> Limits | None:
        return native.limits()

    def record_kernels(
        self, commands: CommandList, kernels: list[Kernel], arrays: list[Array], *, in_turn: bool
    ) -> None:
        limits = self.limits
        assert limits is not None
        passes, scratch = render_cpu.plan(kernels, limits)
        arrays = arrays + [placeholder((size,), dtype, arrays[0].device) for size, dtype in scratch]
        for each in passes:
            bind = functools.partial(KernelLaunch, each, limits.compute_units)
            used = [arrays[pointer] for pointer in each.pointers]
            commands.add(Unbuilt(native.function, each.source, bind), *used)

    def record(
        self,
        commands: CommandList,
        op: Primitive,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> list[Array] | None:
        if op.name == "attention" and isinstance(form := getattr(op, "form", None), Form):
            cores = self.limits and self.limits.compute_units
            return (
                attention.record(commands, form, form.operands(operands), cores) if cores else None
            )
        if op in (TAKE, PUT) and self.limits:
            return picking.record(commands, op, operands, params["axis"])
        if op not in (MATMUL, CONV, CONV_IMAGE_GRAD, CONV_FILTER_GRAD):
            return None
        if operands[0]._dtype._is_half:
            return [self._widened(commands, op, operands, params)]
        (a, b), limits = operands, self.limits
        if op is MATMUL:
            found = limits and direct.product(a, b, limits.compute_units)
        else:
            found = limits and direct.conv(op, params["geometry"], a._dtype, limits.compute_units)
        if not found and op is not MATMUL:
            return None
        out = _result(op, a, b, params)
        commands.add(_direct_launch(found) if found else _numpy_launch(products.matmul), a, b, out)
        return [out]

    def _widened(
        self,
        commands: CommandList,
        op: Primitive,
        operands: tuple[Array, ...],
        params: dict[str, Any],
    ) -> Array:
        """A product of halves, by way of float32."""

        def converted(x: Array, dtype: DType) -> Array:
            out = placeholder(x._shape, dtype, x.device)
            commands.add(_numpy_launch(lambda x, out: np.copyto(out, x, "unsafe")), x, out)
            return out

        half = operands[0]._dtype
        a, b = (converted(x, half._wide) for x in operands)
        if (made := self.record(commands, op, (a, b), params)) is None:
            made = [_result(op, a, b, params)]
            commands.add(functools.partial(_eager_launch, op, params), a, b, *made)
        return converted(made[0], half)

    def replayer(self, commands: CommandList, written: list[bool], outputs: int) -> Replayer:
        kernels = sum(isinstance(run, KernelLaunch) for run, _ in commands)
        return NativeReplay(commands) if kernels >= _FEWEST_KERNELS else commands.replay

    def repeater(self, commands: CommandList, tracks: list[Track], *, stops: bool) -> Repeater:
        if commands and all(isinstance(run, KernelLaunch) for run, _ in commands):
            return NativeLoop(commands, tracks, stops)
        return super().repeater(commands, tracks, stops=stops)

    def loop_launch(self, commands: CommandList, kernel: LoopKernel) -> Launch:
        (text, units), limits = loops.for_cpu(kernel), self.limits
        assert limits is not None
        build, work = functools.cache(native.function), kernel.lanes * len(kernel.steps)
        commands.builds.append((build, text))
        pack = struct.Struct(f"{len(kernel.pointers) + kernel.raises + 1}P").pack

        def launch(start: int, trips: int, step: int, *arrays: Array) -> None:
            words = np.array([0, 0, 0, start, trips, step], np.int64)
            last = [words.ctypes.data] * kernel.raises + [words[3:].ctypes.data]
            cores = min(limits.compute_units, units)
            build(text)(pack(*map(address, arrays), *last), units, work * trips, cores)
            raise_fault(words[:3])

        return launch

    def time(self, work: Callable[[], Any]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def overlap(self, a: Storage, b: Storage) -> bool:
        return np.may_share_memory(a.buffer, b.buffer)

    def allocate(self, like: Storage) -> Storage:
        return Storage(np.empty(like.size, like.dtype._numpy), like.size, like.dtype, like.device)


def _result(op: Any, a: Array, b: Array, params: dict[str, Any]) -> Array:
    shape, dtype = op.infer(a, b, **params)
    return placeholder(shape, dtype, a.device)


def _numpy_launch(function: Callable[..., Any]) -> Launch:
    """A launch that calls `function` with NumPy's views of the arrays' present memory."""

    def launch(*arrays: Array) -> None:
        quiet.copy().run(function, *[host.view(x._view(x._shape, x._strides)) for x in arrays])

    return launch


def _eager_launch(op: Primitive, params: dict[str, Any], *arrays: Array) -> None:
    *operands, out = (x._view(x._shape, x._strides) for x in arrays)
    out.device._backend.write(out, op.execute(out.device._backend, (*operands,), params))


def _direct_launch(way: direct.Direct) -> Unbuilt:
    source, run = way
    return Unbuilt(native.function, source, lambda f: _numpy_launch(functools.partial(run, f)))

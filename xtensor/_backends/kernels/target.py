"""Compiled functions on any GPU runtime."""

import struct
from collections.abc import Callable
from typing import Any

from xtensor._backends.commands import CommandList
from xtensor._backends.kernels import gpu_passes, loops
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.ir import Kernel
from xtensor._backends.kernels.loops import LoopKernel
from xtensor._backends.kernels.runtime import Launch, planned
from xtensor._backends.kernels.schedule import Limits, ceil_div, is_aligned, vector_of
from xtensor._backends.target import Target
from xtensor._core import primitives
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, MATMUL, Primitive
from xtensor._core.storage import Storage

_TUNED = {MATMUL, CONV, CONV_IMAGE_GRAD, CONV_FILTER_GRAD}
# These queue all their work through the launcher, and read nothing on the host.
_RECORDABLE = {
    *(primitives.IOTA, primitives.WRITE, primitives.PUT, primitives.TAKE, primitives.INDEX_ADD),
    *(primitives.CUMULATIVE_SUM, primitives.CUMULATIVE_PROD, primitives.SEARCHSORTED),
    *(primitives.SORT, primitives.ARGSORT, primitives.ARGSELECT, primitives.RANKED, *_TUNED),
}


class KernelTarget(Target):
    """Records by running the eager code on a back end that only notes its launches."""

    tuned = _TUNED
    is_queued = True
    idle_work = 1 << 24

    def __init__(self, backend: KernelBackend) -> None:
        super().__init__()
        self._backend, self._runtime = backend, backend.runtime
        self._runtime.releasers.append(self._idle.clear)

    @property
    def limits(self) -> Limits:
        return self._runtime.limits

    def vector(self, dtype: DType) -> int:
        return vector_of(dtype)

    def record_kernels(
        self,
        commands: CommandList,
        kernels: list[Kernel],
        arrays: list[Array],
        *,
        in_turn: bool,
    ) -> None:
        limits = self.limits
        aligned = [
            all(is_aligned(arrays[pointer]) for pointer in kernel.used_pointers())
            for kernel in kernels
        ]
        if in_turn:
            plan = gpu_passes.plan_in_turn(kernels, aligned, limits)
        elif len(kernels) > 1:
            plan = gpu_passes.plan_together(kernels, aligned, limits)
        else:
            plan = gpu_passes.plan(
                kernels[0], limits, aligned=aligned[0], exact=True, scalar_words=0
            )
        self._backend.onto(commands).launcher.run_plan(plan, arrays)

    def record(
        self,
        commands: CommandList,
        op: Primitive,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> list[Array] | None:
        if not (op in _RECORDABLE or op.only_launches):
            return None
        result = op.execute(self._backend.onto(commands), operands, params)
        return [result] if isinstance(result, Array) else list(result or ())

    def loop_launch(self, commands: CommandList, kernel: LoopKernel) -> Launch:
        runtime, faults = self._runtime, self._backend.faults

        def build(limits: Limits) -> tuple[Any, int]:
            size = limits.group_size
            return runtime.program(loops.for_gpu(kernel, limits.dialect, size)), size

        program, size = planned(build, self.limits.with_group_size(loops.GPU_GROUP))
        groups, last = ceil_div(kernel.lanes, size), [faults.buffer] * kernel.raises
        commands.faults.update([faults] * kernel.raises)

        def launch(start: int, trips: int, step: int, *arrays: Array) -> None:
            words = struct.pack("3q", start, trips, step)
            runtime.launch(program, groups, size, words, *arrays, *last)

        return launch

    def time(self, work: Callable[[], Any]) -> float:
        return self._runtime.time(work)

    def overlap(self, a: Storage, b: Storage) -> bool:
        return self._runtime.overlap(a, b)

    def allocate(self, like: Storage) -> Storage:
        buffer = self._runtime.allocate(like.size * like.dtype.itemsize or 1)
        return Storage(buffer, like.size, like.dtype, like.device)

    def pool_bytes(self) -> tuple[int, int]:
        return self._runtime.pool_bytes()

    def release_memory(self) -> None:
        super().release_memory()
        self._runtime.release_pool()

"""Fourier transforms by cuFFT over an array's last axes, and by our own kernels over the others."""

import functools
import math
import threading
import weakref

from nvmath.bindings import cufft

from xtensor._backends.cuda.runtime import DATA_TYPES, CudaRuntime, address
from xtensor._backends.kernels import fourier
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, with_size
from xtensor._core.matrix_primitives import complex_of

_MOST_AXES = 3
_MOST_ELEMENTS = 1 << 30  # beyond them it takes only some lengths
_KEPT_PLANS = 32  # each has tables on the GPU


def _last_axes(x: Array, axes: Shape) -> int:
    """How many of them cuFFT takes at once."""
    count = 0
    while count < _MOST_AXES and (axis := x.ndim - 1 - count) in axes and x._shape[axis] > 1:
        count += 1
    return count if x.size < _MOST_ELEMENTS else 0


class _Plan:
    """For contiguous arrays. Its work area comes from the pool, at each launch."""

    def __init__(self, points: Shape, batches: int, source: DType, target: DType) -> None:
        self.handle = cufft.create()
        weakref.finalize(self, cufft.destroy, self.handle).atexit = False
        cufft.set_auto_allocation(self.handle, False)
        read, written = ((0, 1, 0, DATA_TYPES[each.name]) for each in (source, target))
        computed = DATA_TYPES[complex_of(source).name]
        self.work_bytes = cufft.xt_make_plan_many(
            self.handle, len(points), points, *read, *written, batches, computed
        )


class Cufft:
    """The functions of `kernels.fourier`."""

    def __init__(self, runtime: CudaRuntime) -> None:
        cufft.get_version()  # which loads it
        self._runtime, self._lock = runtime, threading.Lock()
        self._plan = functools.lru_cache(_KEPT_PLANS)(_Plan)

    def fft(
        self, backend: KernelBackend, x: Array, axes: Shape, inverse: bool, power: float
    ) -> Array:
        """The complex transform over `axes`; `x` itself if there are none."""
        if count := _last_axes(x, axes):
            out = backend.empty(shape=x._shape, dtype=x._dtype)
            x = self._transform(backend, backend.contiguous(x), out, count, inverse, power)
        return fourier.fft(backend, x, _before(axes, x.ndim - count), inverse, power)

    def rfft(self, backend: KernelBackend, x: Array, axes: Shape, power: float) -> Array:
        """The transform of real input."""
        if axes[-1] != x.ndim - 1 or not (count := _last_axes(x, axes)):
            return fourier.rfft(backend, x, axes, power)
        # cuFFT reads real input as if it were complex, and needs it aligned like that.
        x = backend.copy(x) if x._offset % 2 else backend.contiguous(x)
        shape = with_size(x._shape, axes[-1], x._shape[-1] // 2 + 1)
        out = backend.empty(shape=shape, dtype=complex_of(x._dtype))
        x = self._transform(backend, x, out, count, False, power)
        return fourier.fft(backend, x, _before(axes, x.ndim - count), False, power)

    def irfft(
        self, backend: KernelBackend, x: Array, axes: Shape, points: int, power: float
    ) -> Array:
        """The transform to real output."""
        if not _last_axes(x, axes[-1:]):
            return fourier.irfft(backend, x, axes, points, power)
        # cuFFT overwrites a spectrum, and its result is undefined unless that is exactly a real
        # signal's. So the other axes go first, and then the end bins lose their imaginary parts.
        x = fourier.fft(backend, x, axes[:-1], True, power) if axes[:-1] else backend.copy(x)
        ends = views.narrow(x, axes[-1], 0, 1 if points % 2 else 2, points // 2)
        backend.write(views.complex_part(ends, 1), 0.0)
        shape = with_size(x._shape, axes[-1], points)
        out = backend.empty(shape=shape, dtype=dtypes.real_of(x._dtype))
        return self._transform(backend, x, out, 1, True, power)

    def _transform(
        self, backend: KernelBackend, x: Array, out: Array, count: int, inverse: bool, power: float
    ) -> Array:
        """Fill `out` with the transform over the last `count` axes, and give it."""
        points = (out if inverse else x)._shape[-count:]
        form = points, math.prod(x._shape[:-count]), x._dtype, out._dtype
        launch = functools.partial(self._runtime.call, self._launch, form, 1 if inverse else -1)
        backend.launcher.submit(launch, x, out)
        if power:
            parts = views.reinterpret(out, dtypes.real_of(out._dtype))
            scale = math.prod(points) ** -power
            backend.map(ops.MULTIPLY, (parts, scale), parts._shape, parts._dtype, parts)
        return out

    def _launch(
        self, form: tuple[Shape, int, DType, DType], direction: int, x: Array, out: Array
    ) -> None:
        with self._lock:
            plan = self._plan(*form)
            if plan.work_bytes:
                work = self._runtime.allocate(plan.work_bytes)
                cufft.set_work_area(plan.handle, work.ptr)
            cufft.xt_exec(plan.handle, address(x), address(out), direction)


def _before(axes: Shape, stop: int) -> Shape:
    return tuple(axis for axis in axes if axis < stop)

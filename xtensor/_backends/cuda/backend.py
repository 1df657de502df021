"""The CUDA back end."""

import functools
import math
import threading
import warnings
from typing import Any

from xtensor._backends.cuda.matrices import CudaMatrices
from xtensor._backends.cuda.runtime import CudaRuntime
from xtensor._backends.kernels import products
from xtensor._backends.kernels.tuning import Way
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import Convolution, Primitive

_CUDNN_PLANS = 3  # how many of them a compiled function tries
_LARGEST_RIVALLED = 1 << 32  # beyond this many multiplications our own product never wins
_loading = threading.RLock()


@functools.cache
def _cublas(runtime: CudaRuntime) -> Any:
    try:
        from xtensor._backends.cuda.cublas import Cublas

        return Cublas(runtime)
    except (ImportError, OSError, RuntimeError) as error:
        return _warn("cuBLAS", error)


@functools.cache
def _cudnn(runtime: CudaRuntime) -> Any:
    try:
        from xtensor._backends.cuda.convolution import Cudnn

        return Cudnn(runtime)
    except (ImportError, OSError, RuntimeError) as error:
        return _warn("cuDNN", error)


def _warn(library: str, error: Exception) -> None:
    warnings.warn(
        f"{library} cannot be loaded ({error}), so cuda uses xtensor's own kernels in its place, "
        "which can be slower; install xtensor[cuda12] or xtensor[cuda13]",
        stacklevel=2,
    )


class CudaBackend(CudaMatrices):
    """The generated kernels, with NVIDIA's libraries for the heavy operations."""

    def matmul_ways(self, a: Array, b: Array) -> dict[str, Way]:
        def library(*arguments: Any) -> Array | None:
            with _loading:
                handle = _cublas(self.runtime)
            return handle and handle.matmul(*arguments)  # type: ignore[no-any-return]

        own = super().matmul_ways(a, b)
        if a._dtype.kind not in "fc" or products.is_tiny(a, b):
            return own
        if a.size * b._shape[-1] > _LARGEST_RIVALLED:
            own = dict([next(iter(own.items()))])
        return {f"cuBLAS tf32={tf32_is_allowed()}": library, **own}

    def conv_ways(self, op: Primitive, geometry: Convolution, x: Array) -> dict[str, Way]:
        def library(rank: int, *arguments: Any) -> Array | None:
            with _loading:
                handle = _cudnn(self.runtime)
            return handle and handle.convolve(op, geometry, rank, *arguments)  # type: ignore[no-any-return]

        own = super().conv_ways(op, geometry, x)
        # For a small convolution, planning would take longer than many runs of our own kernel.
        work = math.prod(geometry.output) * math.prod(geometry.filter[:3])
        is_too_large = max(math.prod(geometry.image), math.prod(geometry.output)) >= 2**31
        if x._dtype is not dtypes.float32 or work < products.EXACT_WORK or is_too_large:
            return own
        plans = range(_CUDNN_PLANS if self.is_compiling else 1)
        return {
            f"cuDNN {n} tf32={tf32_is_allowed()}": functools.partial(library, n) for n in plans
        } | own

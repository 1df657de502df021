"""Where cuBLAS and cuDNN compete with the tiled template."""

import functools
import math
from typing import TYPE_CHECKING

from xtensor._backends.cuda import libraries
from xtensor._backends.cuda.runtime import CudaRuntime
from xtensor._backends.kernels import products
from xtensor._backends.kernels.attention import SCRATCH_SHARE
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.schedule import ALIGNMENT
from xtensor._backends.kernels.tuning import Way
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.dtypes import DType
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import CONV, Convolution, Primitive

if TYPE_CHECKING:
    from xtensor._backends.cuda.attention import Attention

_CUDNN_WORK = 1 << 30  # the multiplications from which cuDNN is worth loading
_CUBLAS_WORK = 1 << 28  # and those from which a compiled function tries cuBLAS
_ATTENTION_WORK = 1 << 28
_CUDNN_PLANS = 2  # how many of them a compiled function tries
_LARGEST_RIVALLED = 1 << 32  # beyond this many multiplications our own product never wins


def _or_else(way: Way, others: dict[str, Way]) -> Way:
    """`way`, with the first of `others` in reserve, so that no time goes into a race."""

    def either(backend: KernelBackend, *operands: Array) -> Array | None:
        result = way(backend, *operands)
        return next(iter(others.values()))(backend, *operands) if result is None else result

    return either


class CudaProducts(products.Products):
    """The generated kernels, with NVIDIA's libraries for the heavy operations."""

    def __init__(self, runtime: CudaRuntime) -> None:
        self._runtime = runtime

    def _attention(self, form: Form, given: Operands) -> "Attention | None":
        """cuDNN's, where it applies and is worth the second that a plan takes."""
        query, key, value, mask, offsets, counters, _ = given
        widths, keys = (key._shape[3], value._shape[3]), key._shape[2]
        # Its dropout has other draws, and a floating mask could swallow its sums' logarithms.
        is_plain = offsets is None and counters is None and (form.offset or 0) >= 0
        if mask is not None:
            nbytes = math.prod(mask._shape[:2]) * query._shape[2] * keys * query._dtype.itemsize
            is_plain &= mask._dtype is dtypes.bool and keys % ALIGNMENT == 0
            is_plain &= nbytes <= self._runtime.capacity // SCRATCH_SHARE
        fits = max(widths) <= 128 and not any(width % ALIGNMENT for width in widths)
        is_large = query.size * keys >= _ATTENTION_WORK and not given.are_few
        if not (query._dtype._is_half and is_plain and fits and is_large):
            return None
        handle = libraries.cudnn(self._runtime)
        return handle and handle[1]

    def attention(self, backend: KernelBackend, form: Form, given: Operands) -> Outcome:
        library = self._attention(form, given)
        found = library and library.forward(backend, form, given)
        return found or super().attention(backend, form, given)

    def attention_gradient(
        self, backend: KernelBackend, form: Form, given: Operands, outcome: Outcome, g: Array
    ) -> tuple[Array, ...]:
        library = self._attention(form, given)
        found = library and library.backward(backend, form, given, outcome, g)
        return found or super().attention_gradient(backend, form, given, outcome, g)

    def matmul_ways(self, backend: KernelBackend, a: Array, b: Array) -> dict[str, Way]:
        def library(backend: KernelBackend, a: Array, b: Array) -> Array | None:
            handle = libraries.cublas(self._runtime)
            return handle.matmul(backend, a, b) if handle else None

        own, work = super().matmul_ways(backend, a, b), a.size * b._shape[-1]
        # A replay has no Python between its launches, and then our small products are the faster.
        is_small = backend.launcher.tunes and a._dtype is dtypes.float32 and work < _CUBLAS_WORK
        if a._dtype.kind not in "fc" or products.is_thin(a, b) or is_small:
            return own
        if a._dtype._is_half:
            return {"cuBLAS": _or_else(library, own)}
        if work > _LARGEST_RIVALLED:
            own = dict([next(iter(own.items()))])
        return {f"cuBLAS tf32={tf32_is_allowed()}": library, **own}

    def conv_ways(
        self, backend: KernelBackend, op: Primitive, geometry: Convolution, dtype: DType
    ) -> dict[str, Way]:
        def library(rank: int, backend: KernelBackend, a: Array, b: Array) -> Array | None:
            handle = libraries.cudnn(self._runtime)
            return handle[0].convolve(op, geometry, rank, backend, a, b) if handle else None

        own = super().conv_ways(backend, op, geometry, dtype)
        work = math.prod(geometry.output) * math.prod(geometry.filter[:3])
        # Tensor cores, and groups too narrow for our tiles, are where cuDNN is ahead at any size.
        is_narrow = geometry.groups > 1 and geometry.filter[2] < 16
        is_ahead = dtype._is_half or tf32_is_allowed() or is_narrow
        is_too_large = max(math.prod(geometry.image), math.prod(geometry.output)) >= 2**31
        is_too_small = work < (products.EXACT_WORK // 16 if is_ahead else _CUDNN_WORK)
        if dtype._wide is not dtypes.float32 or is_too_small or is_too_large:
            return own
        ranks = range(_CUDNN_PLANS * (1 + dtype._is_half) if backend.launcher.tunes else 1)
        plans: dict[str, Way] = {
            f"cuDNN {n} tf32={tf32_is_allowed()}": functools.partial(library, n) for n in ranks
        }
        if dtype._is_half and min(geometry.filter[2:]) >= 16:  # no tile of ours can win
            first = next(iter(plans))
            return plans | {first: _or_else(plans[first], own)}
        # Its deterministic float32 gradients for NHWC take two to four times as long as ours.
        return plans | own if is_ahead or op is CONV else own | plans

"""Convolutions whose channels don't mix. As a product, all but one column of a tile would idle."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xtensor._backends.kernels.schedule import SERIAL_TERMS, VECTOR, ceil_div
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, Convolution, Primitive

if TYPE_CHECKING:
    from xtensor._backends.kernels.backend import KernelBackend

_MOST_TAPS = 32  # in a row, each of which has its registers
_EXACT_ELEMENTS = 1 << 16
_SHORTEST_STRETCH = 32


def suits(geometry: Convolution, dtype: DType) -> bool:
    """Whether `convolve` takes it."""
    taps_y, taps_x, inputs, outputs = geometry.filter
    is_depthwise = inputs == 1 and outputs == geometry.groups > 1
    return is_depthwise and dtype.kind == "f" and max(taps_y, taps_x) <= _MOST_TAPS


def convolve(
    op: Primitive,
    geometry: Convolution,
    numbers: dict[str, int],
    backend: KernelBackend,
    *operands: Array,
) -> Array:
    """Any of the three primitives. `numbers` is the geometry by name."""
    first, second = map(backend.contiguous, operands)
    limits, channels, dtype = backend.runtime.limits, geometry.groups, first._dtype
    width = 1 if any(n % VECTOR for n in (channels, first._offset, second._offset)) else VECTOR
    numbers = numbers | {"images": geometry.image[0], "channels": channels}
    if op is CONV_FILTER_GRAD:
        pixels, lanes = math.prod(geometry.output[:3]), geometry.filter[0] * channels // width
        stretch = min(max(pixels * lanes // limits.threads, _SHORTEST_STRETCH), SERIAL_TERMS)
        parts, numbers["stretch"] = ceil_div(pixels, stretch), stretch
        out = backend.empty(shape=(parts, *geometry.filter), dtype=dtype._wide)
        name, threads = "depthwise_filters.c", parts * lanes
    else:
        out = backend.empty(shape=geometry.output if op is CONV else geometry.image, dtype=dtype)
        name, threads = "depthwise_images.c", out.size // width
    largest = max(first.size, second.size, out.size)
    backend.launcher.run_template(
        ("depthwise.h", name),
        threads,
        {"first": first, "second": second, "out": out},
        numbers,
        exact=largest >= _EXACT_ELEMENTS,
        INDEX="i32" if largest < 2**30 else "i64",
        WIDTH=width,
        TAPS_X=geometry.filter[1],
        TRANSPOSED=int(op is not CONV),
        MULTIPLY_ADD="fma" if limits.has_fma else "mad",
    )
    return backend.sum_of_parts(out, dtype) if op is CONV_FILTER_GRAD else out

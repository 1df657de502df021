"""Products and convolutions in C, which compiled functions use on cpu where the sizes suit them.

BLAS's threads spin after each call, which halves the speed of the fused kernels that follow.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.cpu import convolution, native
from xtensor._backends.kernels import source
from xtensor._backends.kernels.schedule import ceil_div
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, reshaped_strides
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, Convolution, Primitive

_LEAST_CONV_WORK = 1 << 20
_PRODUCT_WORK = range(1 << 18, 1 << 30)  # below it BLAS uses no threads, and above it is faster
_MOST_TAPS = 256  # their pointers are on the stack
_LONGEST_PART = 1 << 16  # terms, which are summed in two levels


class Direct(NamedTuple):
    """C source, and `run(function, a, b, out)` for NumPy operands and a contiguous result."""

    source: str
    run: Callable[[native.Function, NDArray[Any], NDArray[Any], NDArray[Any]], None]


def _block(dtype: DType) -> tuple[int, int]:
    """The rows and columns of results that fit in the vector registers."""
    return 6 if native.vector_bytes() < 64 else 8, 2 * native.vector_bytes() // dtype.itemsize


def _source(template: str, dtype: DType, sizes: dict[str, Shape]) -> str:
    macros = [
        f"#define {name} ({value}L)"
        for names, values in sizes.items()
        for name, value in zip(names.split(), values, strict=True)
    ]
    macros.append(f"#define VECTOR_BYTES {native.vector_bytes()}")
    text = "\n".join([*macros, source.template("vectors_host.h"), source.template(template)])
    return source.complete("c", source.typed(text, dtype))


def _pointers(*arrays: NDArray[Any]) -> bytes:
    return struct.pack("3P", *(x.ctypes.data for x in arrays))


def product(a: Array, b: Array, cores: int) -> Direct | None:
    """For operands with these layouts; None if BLAS is the better way."""
    batches, (height, depth), width = math.prod(a._shape[:-2]), a._shape[-2:], b._shape[-1]
    work, (rows, columns) = batches * height * depth * width, _block(a._dtype)
    if a._dtype.kind != "f" or work not in _PRODUCT_WORK or depth > _LONGEST_PART:
        return None
    a_steps, b_steps = (
        reshaped_strides(x._shape, x._strides, (batches, *x._shape[-2:])) for x in (a, b)
    )
    if a_steps is None or b_steps is None or height < rows or 4 * width < columns:
        return None
    panels = batches * ceil_div(width, columns)
    bands = max(ceil_div(height, 256), min(ceil_div(2 * cores, panels), ceil_div(height, 32)))
    in_unit = ceil_div(height, bands * rows) * rows
    sizes: dict[str, Shape] = {
        "HEIGHT DEPTH WIDTH ROWS ROWS_IN_UNIT": (height, depth, width, rows, in_unit),
        "A_BATCH A_ROW A_COLUMN B_BATCH B_ROW B_COLUMN": a_steps + b_steps,
    }

    def run(function: native.Function, *arrays: NDArray[Any]) -> None:
        function(_pointers(*arrays), panels * ceil_div(height, in_unit), work, cores)

    return Direct(_source("product_host.c", a._dtype, sizes), run)


def conv(op: Primitive, geometry: Convolution, dtype: DType, cores: int) -> Direct | None:
    """For a convolution or one of its transposes; None if BLAS is the better way."""
    reads, writes = geometry.image, geometry.output
    if op is CONV_IMAGE_GRAD:
        reads, writes = writes, reads
    (taps_y, taps_x), before = geometry.filter[:2], geometry.before
    channels, pixels, (rows, columns) = reads[3], math.prod(writes[:3]), _block(dtype)
    work = pixels * taps_y * taps_x * channels * writes[3]
    is_plain = dtype.kind == "f" and geometry.groups == 1 and taps_y * taps_x <= _MOST_TAPS
    is_sparse = op is CONV_IMAGE_GRAD and geometry.stride != (1, 1)
    if not is_plain or is_sparse or writes[3] % columns or work < _LEAST_CONV_WORK:
        return None
    # With few channels, a row of taps in a padded image counts as one tap with more channels.
    joins_taps = channels < rows and op is not CONV_IMAGE_GRAD and geometry.dilation[1] == 1
    if joins_taps:
        height, width = map(sum, zip(reads[1:3], before, geometry.after, strict=True))
        reads, before = (reads[0], height, width, channels), (0, 0)
        channels, taps_x = channels * taps_x, 1
    taps, in_unit = taps_y * taps_x, 8 * rows
    units = ceil_div(pixels, in_unit)
    if op is CONV_FILTER_GRAD:
        rows = max(n for n in range(1, rows + 1) if channels % n == 0)
        in_unit = min(ceil_div(pixels, ceil_div(8 * cores, taps)), _LONGEST_PART)
        units = ceil_div(pixels, in_unit) * taps
    sizes: dict[str, Shape] = {
        "FOR_IMAGES FOR_FILTERS": (int(op is CONV_IMAGE_GRAD), int(op is CONV_FILTER_GRAD)),
        "FROM_HEIGHT FROM_WIDTH FROM_CHANNELS CHANNELS": (*reads[1:], channels),
        "TO_HEIGHT TO_WIDTH OUTPUTS": writes[1:],
        "STRIDE_Y STRIDE_X GAP_Y GAP_X": geometry.stride + geometry.dilation,
        "TOP LEFT TAPS_X TAPS": (*before, taps_x, taps),
        "PIXELS PIXELS_IN_UNIT ROWS": (pixels, in_unit, rows),
    }

    def run(function: native.Function, a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
        result = out
        if op is CONV_FILTER_GRAD:
            result = np.empty((units, channels, writes[3]), out.dtype)
        else:
            b = b if op is CONV else b.swapaxes(2, 3)
            b = np.moveaxis(b.reshape(*b.shape[:3], -1, columns), 3, 0)
        a = np.ascontiguousarray(convolution.padded(a, geometry) if joins_taps else a)
        b = np.ascontiguousarray(b)
        function(_pointers(a, b, result), units, work, cores)
        if result is not out:
            result.reshape(-1, *out.shape).sum(0, out=out)

    return Direct(_source("conv_host.c", dtype, sizes), run)

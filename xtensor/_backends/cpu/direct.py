"""Direct convolutions in C, which compiled functions use on cpu where the channels fill vectors."""

import math
import string
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.cpu import native
from xtensor._backends.kernels import source
from xtensor._backends.kernels.schedule import ceil_div
from xtensor._core.dtypes import DType
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, Convolution, Primitive

_LEAST_WORK = 1 << 20
_MOST_TAPS = 256  # their pointers are on the stack
_LONGEST_PART = 1 << 16  # pixels, which are summed in two levels


class DirectConvolution:
    """One convolution or transpose. `source` is None if BLAS is the better way."""

    def __init__(self, op: Primitive, geometry: Convolution, dtype: DType, cores: int) -> None:
        self._op, self._cores, self.source = op, cores, None
        reads, writes = geometry.image, geometry.output
        if op is CONV_IMAGE_GRAD:
            reads, writes = writes, reads
        channels, outputs = reads[3], writes[3]
        taps, pixels = math.prod(geometry.filter[:2]), math.prod(writes[:3])
        self._columns = 2 * native.vector_bytes() // dtype.itemsize
        self._work = pixels * taps * channels * outputs
        is_plain = dtype.kind == "f" and geometry.groups == 1 and taps <= _MOST_TAPS
        is_sparse = op is CONV_IMAGE_GRAD and geometry.stride != (1, 1)
        if not is_plain or is_sparse or outputs % self._columns or self._work < _LEAST_WORK:
            return
        rows = 6 if native.vector_bytes() < 64 else 8
        in_unit = 8 * rows
        self._units = ceil_div(pixels, in_unit)
        if op is CONV_FILTER_GRAD:
            rows = max(n for n in range(1, rows + 1) if channels % n == 0)
            in_unit = min(ceil_div(pixels, ceil_div(8 * cores, taps)), _LONGEST_PART)
            self._units = ceil_div(pixels, in_unit) * taps
        sizes = {
            "FOR_IMAGES FOR_FILTERS": (int(op is CONV_IMAGE_GRAD), int(op is CONV_FILTER_GRAD)),
            "FROM_HEIGHT FROM_WIDTH CHANNELS": reads[1:],
            "TO_HEIGHT TO_WIDTH OUTPUTS": writes[1:],
            "STRIDE_Y STRIDE_X GAP_Y GAP_X": geometry.stride + geometry.dilation,
            "TOP LEFT TAPS_X TAPS": (*geometry.before, geometry.filter[1], taps),
            "PIXELS PIXELS_IN_UNIT ROWS VECTOR_BYTES": (
                pixels,
                in_unit,
                rows,
                native.vector_bytes(),
            ),
        }
        macros = (
            f"#define {name} ({value})"
            for names, values in sizes.items()
            for name, value in zip(names.split(), values, strict=True)
        )
        text = string.Template(source.template("conv_host.c")).safe_substitute(
            SIZES="\n".join(macros)
        )
        self.source = source.complete("c", source.typed(text, dtype))

    def bind(self, function: native.Function) -> Callable[..., None]:
        """The function that takes both operands and the contiguous result, as NumPy arrays."""

        def convolve(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
            result = out
            if self._op is CONV_FILTER_GRAD:
                result = np.empty((self._units, *out.shape[2:]), out.dtype)
            else:
                b = b if self._op is CONV else b.swapaxes(2, 3)
                b = np.moveaxis(b.reshape(*b.shape[:3], -1, self._columns), 3, 0)
            a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
            pointers = struct.pack("3P", *(x.ctypes.data for x in (a, b, result)))
            function(pointers, self._units, self._work, self._cores)
            if result is not out:
                result.reshape(-1, *out.shape).sum(0, out=out)

        return convolve

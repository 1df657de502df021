"""Matrix products and convolutions: one tiled kernel, with several ways to find its operands."""

import math
import string
from typing import NamedTuple

from xtensor._backends.kernels import source
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.schedule import VECTOR, Limits, ceil_div
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, extent, reshaped_strides
from xtensor._core.primitives import SUM, Convolution

# From this many multiplications on, a kernel is worth building for one exact shape.
_EXACT_WORK = 1 << 24
_SERIAL_DEPTH = 1 << 14


class Tiling(NamedTuple):
    """The block of the result for a group, the depth of a step, and the block for a thread."""

    tile_m: int
    tile_n: int
    tile_k: int
    own_m: int
    own_n: int

    @property
    def threads(self) -> int:
        """The size of a group on a GPU."""
        return self.tile_m * self.tile_n // (self.own_m * self.own_n)


class Operand(NamedTuple):
    """A factor, whether its memory runs along the summed axis, and whether in whole vectors."""

    array: Array
    along_k: bool
    has_vectors: bool

    @property
    def width(self) -> int:
        """How many elements to read at a time."""
        return VECTOR if self.has_vectors and self.array._offset % VECTOR == 0 else 1


class Product(NamedTuple):
    """`batches` products of (rows, depth) by (depth, columns)."""

    batches: int
    rows: int
    columns: int
    depth: int
    out_batch: int
    out_row: int


# Each with a rough share of the speed of the best: smaller tiles load more for each product.
GPU_TILINGS = {
    Tiling(128, 128, 8, 8, 8): 1.0,
    Tiling(128, 64, 8, 8, 8): 0.95,
    Tiling(64, 64, 16, 4, 4): 0.7,
    Tiling(128, 32, 16, 4, 4): 0.65,
    Tiling(32, 32, 16, 4, 4): 0.5,
}


def _tiling(product: Product, dtype: DType, limits: Limits) -> Tiling:
    if not limits.is_gpu:
        return Tiling(32, 64, 64, 4, max(64 // max(dtype.itemsize, 4), 4))

    def fits(tiling: Tiling) -> bool:
        local = 2 * tiling.tile_k * (tiling.tile_m + tiling.tile_n + 8) * dtype.itemsize
        registers = tiling.own_m * tiling.own_n * dtype.itemsize
        return (
            local <= limits.local_bytes and registers <= 256 and tiling.threads <= limits.group_size
        )

    def cost(tiling: Tiling) -> float:
        tiles = ceil_div(product.rows, tiling.tile_m) * ceil_div(product.columns, tiling.tile_n)
        groups = tiles * product.batches * max(product.depth // 256, 1)
        waves = max(groups / limits.compute_units, 1)
        return waves * tiling.tile_m * tiling.tile_n / GPU_TILINGS[tiling]

    return min(filter(fits, GPU_TILINGS), key=cost, default=Tiling(16, 16, 8, 4, 4))


def _multiply_add(dtype: DType) -> str:
    if dtype.kind == "f":
        return "fma(a, b, c)"
    product = source.expression(ops.MULTIPLY, "ab", dtype, dtype)
    return source.expression(ops.ADD, [product, "c"], dtype, dtype)


def _run(
    backend: Launcher,
    shape: Shape,
    product: Product,
    a: Operand,
    b: Operand,
    locate: str,
    numbers: dict[str, int],
) -> Array:
    """`locate` is the source that finds the operands' elements, from `numbers`."""
    dtype, limits = a.array._dtype, backend.runtime.limits
    if 0 in shape or not product.depth:
        return backend.zeros(shape, dtype)
    tiling = _tiling(product, dtype, limits)
    size = tiling.threads if limits.is_gpu else 1
    groups = ceil_div(product.rows, tiling.tile_m) * ceil_div(product.columns, tiling.tile_n)
    groups *= product.batches
    # A deep product with few tiles is summed in parts, to fill the device and to stay accurate.
    wanted = limits.compute_units * (512 // size if limits.is_gpu else 4)
    parts = max(min(wanted // groups, product.depth // 128), ceil_div(product.depth, _SERIAL_DEPTH))
    part_depth = ceil_div(product.depth, parts * tiling.tile_k) * tiling.tile_k
    parts = ceil_div(product.depth, part_depth)
    out = backend.empty(shape=(parts, *shape) if parts > 1 else shape, dtype=dtype)

    is_large = math.prod(product[:4]) >= _EXACT_WORK
    reaches = [abs(n) for x in (a.array, b.array, out) for n in extent(x._shape, x._strides, 0)]
    backend.run_template(
        "product_gpu.c" if limits.is_gpu else "product_cpu.c",
        groups * parts * size,
        {"left_operand": a.array, "right_operand": b.array, "out": out},
        {**product._asdict(), "part_depth": part_depth, **numbers},
        exact=is_large,
        group_size=size,
        INDEX="i32" if max(*reaches, *product[:4]) < 2**30 else "i64",
        OPERANDS=locate,
        MULTIPLY_ADD=_multiply_add(dtype),
        A_ALONG_K=int(a.along_k or not is_large),
        B_ALONG_K=int(b.along_k and is_large),
        A_WIDTH=a.width if is_large else 1,
        B_WIDTH=b.width if is_large else 1,
        OUT_WIDTH=VECTOR if is_large and product.columns % VECTOR == 0 else 1,
        HAS_VECTORS=int(dtype.kind == "f"),
        VECTOR=f"{'float' if dtype is dtypes.float32 else 'double'}{tiling.own_n}",
        **{name.upper(): value for name, value in tiling._asdict().items()},
    )
    return backend.reduce(SUM, out, axes=(0,), keepdims=False) if parts > 1 else out


def as_stack(backend: Launcher, x: Array) -> Array:
    """Matrices with exactly one batch axis; copied if their layout needs more."""
    shape = (math.prod(x._shape[:-2]), *x._shape[-2:])
    if reshaped_strides(x._shape, x._strides, shape) is None:
        x = backend.copy(x)
    return views.reshape(x, shape)


def _matrix_operand(x: Array, k_axis: int) -> Operand:
    fast = 1 if abs(x._strides[1]) == 1 and x._shape[1] > 1 else 2
    others = (x._strides[0] if x._shape[0] > 1 else 0, x._strides[3 - fast], x._shape[fast])
    return Operand(x, fast == k_axis, x._strides[fast] == 1 and not any(n % VECTOR for n in others))


def matmul(backend: Launcher, a: Array, b: Array) -> Array:
    """The products of two equally long stacks of matrices."""
    shape = (*a._shape[:-1], b._shape[-1])
    a, b = as_stack(backend, a), as_stack(backend, b)
    (batches, rows, depth), columns = a._shape, b._shape[2]
    names = ("a_batch", "a_row", "a_column", "b_batch", "b_row", "b_column")
    return _run(
        backend,
        shape,
        Product(batches, rows, columns, depth, rows * columns, columns),
        _matrix_operand(a, 2),
        _matrix_operand(b, 1),
        source.template("operands_matmul.h"),
        dict(zip(names, a._strides + b._strides, strict=True)),
    )


def _numbers(geometry: Convolution) -> dict[str, int]:
    pairs = {
        ("height", "width"): geometry.image[1:3],
        ("out_height", "out_width"): geometry.output[1:3],
        ("stride_y", "stride_x"): geometry.stride,
        ("gap_y", "gap_x"): geometry.dilation,
        ("top", "left"): geometry.before,
        ("taps_y", "taps_x"): geometry.filter[:2],
        ("inputs", "outputs"): (geometry.filter[2], geometry.filter[3] // geometry.groups),
    }
    return {
        name: n for names, values in pairs.items() for name, n in zip(names, values, strict=True)
    }


def _patch_product(
    backend: Launcher, x: Array, other: Array, geometry: Convolution, *, for_filters: bool
) -> Array:
    """The patches of `x` times the filters; or, transposed, times the result's gradient."""
    numbers = _numbers(geometry)
    inputs, outputs = numbers["inputs"], numbers["outputs"]
    pixels, taps = math.prod(geometry.output[:3]), math.prod(geometry.filter[:3])
    rows, depth = (taps, pixels) if for_filters else (pixels, taps)
    locate = string.Template(source.template("operands_conv.h"))
    return _run(
        backend,
        geometry.filter if for_filters else geometry.output,
        Product(geometry.groups, rows, outputs, depth, outputs, geometry.filter[3]),
        Operand(backend.contiguous(x), not for_filters, inputs % VECTOR == 0),
        Operand(backend.contiguous(other), False, outputs % VECTOR == 0),
        locate.substitute(FOR_FILTERS=int(for_filters)),
        numbers,
    )


def conv(backend: Launcher, x: Array, w: Array, geometry: Convolution) -> Array:
    """The convolution."""
    return _patch_product(backend, x, w, geometry, for_filters=False)


def conv_filter_grad(backend: Launcher, x: Array, g: Array, geometry: Convolution) -> Array:
    """The gradient for the filters."""
    return _patch_product(backend, x, g, geometry, for_filters=True)


def conv_image_grad(backend: Launcher, g: Array, w: Array, geometry: Convolution) -> Array:
    """The gradient for the images."""
    numbers = _numbers(geometry)
    inputs, outputs = numbers["inputs"], numbers["outputs"]
    pixels, depth = math.prod(geometry.image[:3]), math.prod(geometry.filter[:2]) * outputs
    return _run(
        backend,
        geometry.image,
        Product(geometry.groups, pixels, inputs, depth, inputs, geometry.image[3]),
        Operand(backend.contiguous(g), True, outputs % VECTOR == 0),
        Operand(backend.contiguous(w), True, outputs % VECTOR == 0),
        source.template("operands_conv_transposed.h"),
        numbers,
    )

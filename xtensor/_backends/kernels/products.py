"""Matrix products and convolutions: one tiled kernel, with several ways to find its operands."""

from __future__ import annotations

import functools
import math
import string
from typing import TYPE_CHECKING, Any, NamedTuple

from xtensor._backends.kernels import attention, depthwise, plans, source
from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import VECTOR, Limits, ceil_div
from xtensor._backends.kernels.tuning import Way
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, extent, reshaped_strides
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, Convolution, Primitive

if TYPE_CHECKING:
    from xtensor._backends.kernels.backend import KernelBackend

# From this many multiplications on, a kernel is worth building for one exact shape.
EXACT_WORK = 1 << 24
_COMPILED_EXACT_WORK = 1 << 20
# Below this many, the first guess is within a few microseconds of the best way.
TUNED_WORK = 1 << 30
_SERIAL_DEPTH = 1 << 14
_TRIPS = 127  # more than a GPU thread's loops make for each step of the depth, if none is unrolled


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


Shaping = tuple[Tiling, int]  # with the depth that one group sums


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
    Tiling(128, 128, 8, 8, 8): 0.95,
    Tiling(128, 128, 16, 8, 8): 0.93,
    Tiling(128, 64, 8, 8, 8): 1.0,
    Tiling(64, 128, 8, 8, 8): 0.9,
    Tiling(128, 64, 16, 8, 4): 0.85,
    Tiling(64, 64, 16, 4, 4): 0.7,
    Tiling(128, 32, 16, 4, 4): 0.65,
    Tiling(32, 32, 16, 4, 4): 0.5,
}
_TRIED_TILINGS = 4
# For a sum in parts: the threads that a compute unit is to have, and the least depth of a part.
_SPLITS = (512, 128), (1024, 48), (2048, 1024)


def _shapings(
    product: Product, dtype: DType, limits: Limits, tried: int = _TRIED_TILINGS
) -> list[Shaping]:
    """The likely best first, of `tried` tilings and one fewer splits."""

    dtype = dtype._wide

    def groups(tiling: Tiling) -> int:
        tiles = ceil_div(product.rows, tiling.tile_m) * ceil_div(product.columns, tiling.tile_n)
        return tiles * product.batches

    def part_depth(tiling: Tiling, wanted: int, shallowest: int) -> int:
        # A deep product with few tiles is summed in parts, to fill the device and to stay accurate.
        parts = min(wanted // groups(tiling), product.depth // shallowest)
        if limits.is_gpu and 2 * parts * groups(tiling) < limits.compute_units:
            parts = min(wanted // groups(tiling), product.depth // 48)
        if limits.is_gpu and limits.dialect == "opencl" and product.depth <= 256:
            parts = 1  # without graphs, the launch that adds the parts costs more than they save
        deepest = limits.trips // _TRIPS if limits.trips else _SERIAL_DEPTH
        parts = max(parts, ceil_div(product.depth, deepest))
        return ceil_div(product.depth, parts * tiling.tile_k) * tiling.tile_k

    def fits(tiling: Tiling) -> bool:
        local = 2 * tiling.tile_k * (tiling.tile_m + tiling.tile_n + 8) * dtype.itemsize
        registers = tiling.own_m * tiling.own_n * dtype.itemsize
        is_held = registers <= (512 if dtype.kind == "f" and tiling.threads <= 128 else 256)
        return is_held and local <= limits.local_bytes and tiling.threads <= limits.group_size

    def cost(tiling: Tiling) -> float:
        waves = max(groups(tiling) * max(product.depth // 256, 1) / limits.compute_units, 1)
        return waves * tiling.tile_m * tiling.tile_n / GPU_TILINGS[tiling]

    units = limits.compute_units
    if not limits.is_gpu:
        tiling = Tiling(32, 64, 64, 4, max(64 // max(dtype.itemsize, 4), 4))
        return [(tiling, part_depth(tiling, 4 * units, 128))]
    tilings = sorted(filter(fits, GPU_TILINGS), key=cost)[:tried] or [Tiling(16, 16, 8, 4, 4)]
    shapings = [
        (tiling, part_depth(tiling, units * max(threads // tiling.threads, 1), shallowest))
        for tiling in tilings
        for threads, shallowest in _SPLITS[: tried - 1]
    ]
    return list(dict.fromkeys(shapings))


def _ways(
    backend: KernelBackend, product: Product, dtype: DType, function: Way, tried: int
) -> dict[str, Way]:
    shapings = _shapings(product, dtype, backend.runtime.limits, tried)
    is_tuned = backend.launcher.tunes and math.prod(product[:4]) >= TUNED_WORK
    return {
        str(each): functools.partial(function, product, each)
        for each in shapings[: None if is_tuned else 1]
    }


def _multiply_add(dtype: DType, limits: Limits, *, subtracts: bool) -> str:
    if dtype.kind == "f":
        return f"{limits.multiply_add}({'-' * subtracts}a, b, c)"
    product = source.expression(ops.MULTIPLY, "ab", dtype, dtype)
    return source.expression(ops.SUBTRACT if subtracts else ops.ADD, ["c", product], dtype, dtype)


class _Factors(NamedTuple):
    """Two operands, and the source that finds their elements from `numbers`."""

    a: Operand
    b: Operand
    locate: str
    numbers: dict[str, int]
    is_general: bool = False  # the kernel is to serve other shapes too, however large this one
    minuend: Array | None = None  # from which a GPU subtracts the product, in place
    upper_only: bool = False  # it may leave out what lies below the diagonal


def _run(
    backend: KernelBackend, shape: Shape, product: Product, shaping: Shaping, factors: _Factors
) -> Array:
    def launch(limits: Limits) -> Array:
        is_first = limits is backend.runtime.limits
        own = shaping if is_first else _shapings(product, factors.a.array._dtype, limits)[0]
        return _launch(backend, limits, shape, product, own, factors)

    return planned(launch, backend.runtime.limits)


def _launch(
    backend: KernelBackend,
    limits: Limits,
    shape: Shape,
    product: Product,
    shaping: Shaping,
    factors: _Factors,
) -> Array:
    a, b, locate, numbers, is_general, minuend, upper_only = factors
    dtype, (tiling, part_depth) = a.array._dtype, shaping
    size = tiling.threads if limits.is_gpu else 1
    groups = ceil_div(product.rows, tiling.tile_m) * ceil_div(product.columns, tiling.tile_n)
    groups *= product.batches
    part_depth = part_depth if minuend is None else product.depth
    parts = ceil_div(product.depth, part_depth)
    stored, dtype = dtype, dtype._wide
    if minuend is not None:
        out = minuend
    elif parts > 1:
        out = backend.empty(shape=(parts, *shape), dtype=dtype)
    else:
        out = backend.empty(shape=shape, dtype=stored)

    least = _COMPILED_EXACT_WORK if backend.launcher.tunes else EXACT_WORK
    is_large = is_general or math.prod(product[:4]) >= least
    places = product.columns, product.out_batch, product.out_row, out._offset
    reaches = [abs(n) for x in (a.array, b.array, out) for n in extent(x._shape, x._strides, 0)]
    backend.launcher.run_template(
        "product_gpu.c" if limits.is_gpu else "product_cpu.c",
        groups * parts * size,
        {"left_operand": a.array, "right_operand": b.array, "out": out},
        {**product._asdict(), "part_depth": part_depth, **numbers},
        exact=is_large and not is_general,
        group_size=size,
        INDEX="i32" if max(*reaches, *product[:4]) < 2**30 else "i64",
        OPERANDS=locate,
        MULTIPLY_ADD=_multiply_add(dtype, limits, subtracts=minuend is not None),
        SUBTRACTS=int(minuend is not None),
        UPPER_ONLY=int(upper_only),
        A_ALONG_K=int(a.along_k or not is_large),
        B_ALONG_K=int(b.along_k and is_large),
        A_WIDTH=a.width if is_large else 1,
        B_WIDTH=b.width if is_large else 1,
        OUT_WIDTH=VECTOR if is_large and not any(n % VECTOR for n in places) else 1,
        OUT=out._dtype._bits._code,
        TO_OUT=source.packing(out._dtype),
        HAS_VECTORS=int(dtype.kind == "f"),
        VECTOR=f"{'float' if dtype is dtypes.float32 else 'double'}{tiling.own_n}",
        **{name.upper(): value for name, value in tiling._asdict().items()},
    )
    return backend.sum_of_parts(out, stored) if parts > 1 else out


def as_stack(backend: KernelBackend, x: Array) -> Array:
    """Matrices with exactly one batch axis; copied if their layout needs more."""
    shape = (math.prod(x._shape[:-2]), *x._shape[-2:])
    if reshaped_strides(x._shape, x._strides, shape) is None:
        x = backend.copy(x)
    return views.reshape(x, shape)


def _matrix_operand(x: Array, k_axis: int) -> Operand:
    fast = 1 if abs(x._strides[1]) == 1 and x._shape[1] > 1 else 2
    others = (x._strides[0] if x._shape[0] > 1 else 0, x._strides[3 - fast], x._shape[fast])
    return Operand(x, fast == k_axis, x._strides[fast] == 1 and not any(n % VECTOR for n in others))


def is_thin(a: Array, b: Array) -> bool:
    """Whether even the smallest tile of each product would be mostly idle."""
    rows, columns = a._shape[-2], b._shape[-1]
    return min(rows, columns) <= 2 or rows * columns <= 64


def _of_matrices(a: Array, b: Array, **options: Any) -> _Factors:
    names = ("a_batch", "a_row", "a_column", "b_batch", "b_row", "b_column")
    operands = _matrix_operand(a, 2), _matrix_operand(b, 1)
    numbers = dict(zip(names, a._strides + b._strides, strict=True))
    return _Factors(*operands, source.template("operands_matmul.h"), numbers, **options)


def _tiled_matmul(
    product: Product, shaping: Shaping, backend: KernelBackend, a: Array, b: Array
) -> Array:
    factors = _of_matrices(as_stack(backend, a), as_stack(backend, b))
    return _run(backend, (*a._shape[:-1], b._shape[-1]), product, shaping, factors)


def for_any_shape(
    backend: KernelBackend,
    a: Array,
    b: Array,
    *,
    minuend: Array | None = None,
    upper_only: bool = False,
) -> Array:
    """The product of two stacks on a GPU, or else `minuend -= a @ b`, whose rows are contiguous.

    `matmul` would build a kernel for each large shape, and a factorization has hundreds.
    """
    (count, rows, depth), columns = a._shape, b._shape[2]
    strides = (rows * columns, columns) if minuend is None else minuend._strides[:2]
    product = Product(count, rows, columns, depth, strides[0] * (count > 1), strides[1])
    factors = _of_matrices(a, b, is_general=True, minuend=minuend, upper_only=upper_only)
    shaping = _shapings(product, a._dtype, backend.runtime.limits)[0]
    return _run(backend, (count, rows, columns), product, shaping, factors)


def _summed_products(backend: KernelBackend, a: Array, b: Array) -> Array:
    out = backend.empty(shape=(*a._shape[:-1], b._shape[-1]), dtype=a._dtype)
    backend.launcher.run_plan(plans.summed_products(out, a, b, backend.runtime.limits), (out, a, b))
    return out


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


class Products:
    """The ways to compute each, the likely best first. A subclass adds a vendor's libraries."""

    def attention(self, backend: KernelBackend, form: Form, given: Operands) -> Outcome:
        """The forward pass."""
        return attention.forward(backend, form, given)

    def attention_gradient(
        self, backend: KernelBackend, form: Form, given: Operands, outcome: Outcome, g: Array
    ) -> tuple[Array, ...]:
        """The gradients of the queries, keys and values. They and `g` are as stored."""
        return attention.backward(backend, form, given, outcome, g)

    def matmul_ways(self, backend: KernelBackend, a: Array, b: Array) -> dict[str, Way]:
        """For two equally long stacks of matrices."""
        (rows, depth), columns = a._shape[-2:], b._shape[-1]
        product = Product(math.prod(a._shape[:-2]), rows, columns, depth, rows * columns, columns)
        if is_thin(a, b):
            return {"sums": _summed_products}
        return _ways(backend, product, a._dtype, _tiled_matmul, _TRIED_TILINGS)

    def conv_ways(
        self, backend: KernelBackend, op: Primitive, geometry: Convolution, dtype: DType
    ) -> dict[str, Way]:
        """For a convolution, or one of its two transposes, as a product of patches."""
        numbers, groups = _numbers(geometry), geometry.groups
        if depthwise.suits(geometry, dtype):
            return {"depthwise": functools.partial(depthwise.convolve, op, geometry, numbers)}
        inputs, outputs = numbers["inputs"], numbers["outputs"]
        pixels, taps = math.prod(geometry.output[:3]), math.prod(geometry.filter[:2])
        locate = string.Template(source.template("operands_conv.h"))
        if op is CONV_IMAGE_GRAD:
            shape, channels = geometry.image, outputs
            product = Product(
                groups, math.prod(shape[:3]), inputs, taps * outputs, inputs, shape[3]
            )
            text = source.template("operands_conv_transposed.h")
        else:
            shape, channels = geometry.output if op is CONV else geometry.filter, inputs
            rows, depth = (pixels, taps * inputs) if op is CONV else (taps * inputs, pixels)
            product = Product(groups, rows, outputs, depth, outputs, shape[3])
            text = locate.substitute(FOR_FILTERS=int(op is not CONV))

        def way(
            product: Product, shaping: Shaping, backend: KernelBackend, a: Array, b: Array
        ) -> Array:
            patches = Operand(
                backend.contiguous(a), op is not CONV_FILTER_GRAD, channels % VECTOR == 0
            )
            other = Operand(backend.contiguous(b), op is CONV_IMAGE_GRAD, outputs % VECTOR == 0)
            return _run(backend, shape, product, shaping, _Factors(patches, other, text, numbers))

        return _ways(backend, product, dtype, way, _TRIED_TILINGS - 1)  # a net has many shapes

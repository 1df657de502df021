"""The generated kernels of single primitives."""

from typing import Any

from xtensor._backends.kernels import gpu_passes
from xtensor._backends.kernels.gpu_passes import Plan
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store
from xtensor._backends.kernels.schedule import Limits, is_aligned
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, broadcast_strides, contiguous_strides, reduced_shape
from xtensor._core.primitives import SUM, Reduction


def _plan(
    box: Shape,
    axes: Shape,
    steps: list[Step],
    strides: Shape,
    arrays: list[Array],
    limits: Limits,
    words: int = 0,
) -> Plan:
    """The last of `steps` goes to the first of `arrays`, which is walked by `strides`."""
    stores = (Store(len(steps) - 1, Access(0, strides)),)
    kernel = Kernel(box, axes, tuple(steps), stores, tuple(x._dtype for x in arrays))
    aligned = all(map(is_aligned, arrays))
    return gpu_passes.plan(kernel, limits, aligned=aligned, exact=False, scalar_words=words)


def elementwise(op: Elementwise, out: Array, operands: tuple[Any, ...], limits: Limits) -> Plan:
    """It takes `out` and the arrays among the operands, and the scalars as words."""
    steps, arrays, words = [], [out], 0
    for x, dtype in zip(operands, op.operand_dtypes(operands, out._dtype), strict=True):
        if isinstance(x, Array):
            access = Access(len(arrays), broadcast_strides(x._shape, x._strides, out._shape))
            steps.append(Step("load", x._dtype, access=access))
            arrays.append(x)
        else:
            steps.append(Step("scalar", dtype, value=words))
            words += 2 if dtype.kind == "c" else 1
    steps.append(Step("compute", out._dtype, op, tuple(range(len(operands)))))
    return _plan(out._shape, (), steps, out._strides, arrays, limits, words)


def add_reduction(steps: list[Step], op: Reduction, term: int, marks: Shape) -> int:
    """Add the steps that reduce step `term`, and give the last. `marks` count along their axis."""
    dtype, first = steps[term].dtype, len(steps)
    if op.gives_position:
        steps.append(Step("position", dtypes.int64, access=Access(0, marks)))
        steps.append(Step("reduce", dtype, op, (term, first)))
        steps.append(Step("winner", dtypes.int64, args=(first + 1,)))
    else:
        steps.append(Step("reduce", dtype, op, (term,)))
    return len(steps) - 1


def kept_strides(shape: Shape, axes: Shape) -> Shape:
    """Those of a reduction's result, over its operand's shape."""
    kept = contiguous_strides(reduced_shape(shape, axes, True))
    return tuple(0 if axis in axes else step for axis, step in enumerate(kept))


def reducing(
    op: Reduction, result: DType, dtype: DType, shape: Shape, strides: Shape, axes: Shape
) -> Kernel:
    """It takes the contiguous result, and an operand with this layout."""
    steps = [Step("load", dtype, access=Access(1, strides))]
    last = add_reduction(steps, op, 0, tuple(int(axis in axes) for axis in range(len(shape))))
    if steps[last].dtype is not result:
        steps.append(Step("compute", result, ops.CAST, (last,)))
    store = Store(len(steps) - 1, Access(0, kept_strides(shape, axes)))
    return Kernel(shape, axes, tuple(steps), (store,), (result, dtype))


def reduction(op: Reduction, out: Array, x: Array, axes: Shape, limits: Limits) -> Plan:
    """It takes the contiguous `out`, and `x`."""
    kernel = reducing(op, out._dtype, x._dtype, x._shape, x._strides, axes)
    return gpu_passes.plan(kernel, limits, aligned=is_aligned(x), exact=False, scalar_words=0)


def summed_products(out: Array, a: Array, b: Array, limits: Limits) -> Plan:
    """The product of two stacks of matrices, without tiles. It takes these three arrays."""
    walks = (*a._strides[:-1], 0, a._strides[-1]), (*b._strides[:-2], 0, *b._strides[:-3:-1])
    box, dtype = (*out._shape, a._shape[-1]), a._dtype
    steps = [Step("load", dtype, access=Access(n, walk)) for n, walk in enumerate(walks, 1)]
    steps.append(Step("compute", dtype._wide, ops.MULTIPLY, (0, 1)))
    steps.append(Step("reduce", out._dtype, SUM, (2,)))
    return _plan(box, (out.ndim,), steps, (*out._strides, 0), [out, a, b], limits)

"""What each family of primitives does when some of its operands have rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from xtensor._core import (
    dispatch,
    dtypes,
    elementwise,
    elementwise_ops as ops,
    matrix_primitives as matrices,
    picking,
    primitives,
    views,
)
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, with_size
from xtensor._core.primitives import (
    CONV,
    CONV_FILTER_GRAD,
    CONV_IMAGE_GRAD,
    MATMUL,
    PUT,
    TAKE,
    Primitive,
    Reduction,
)
from xtensor._graph.dataflow import Node
from xtensor._graph.interpreter import interpret, write
from xtensor._graph.nested import Flags

# From a node, the number of rows, its operands and which of them have rows: its results with rows.
Rule = Callable[[Node, int, list[Any], Flags], Any]


def with_rows(x: Array, has_rows: bool, size: int) -> Array:
    """`x` if it has rows already, else `size` repeats of it."""
    return x if has_rows else views.broadcast(x, (size, *x._shape))


def _run(node: Node, *operands: Any, **changes: Any) -> Any:
    return dispatch.run(node.primitive, node.results[0].device, operands, node.params | changes)


def _aligned(x: Array, ndim: int) -> Array:
    """`x` with `ndim` axes in each row, so that it broadcasts as a row does."""
    ones = (1,) * (ndim + 1 - x.ndim)
    return x._view((len(x), *ones, *x._shape[1:]), (x._strides[0], *ones, *x._strides[1:]))


def _merged(x: Array, axis: int) -> Array:
    """`x` with its rows one after another along a row's `axis`."""
    return views.reshape(
        views.move_axis(x, 0, axis), with_size(x._shape[1:], axis, len(x) * x._shape[axis + 1])
    )


def _parted(x: Array, axis: int, size: int, row: Shape) -> Array:
    """The reverse of `_merged`, for rows of the shape `row`."""
    return views.move_axis(views.reshape(x, (*row[:axis], size, *row[axis:])), axis, 0)


def _elementwise(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    shape = node.params["shape"]
    pairs = zip(operands, mapped, strict=True)
    aligned = [_aligned(x, len(shape)) if flag else x for x, flag in pairs]
    return _run(node, *aligned, shape=(size, *shape))


def _stacked(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    """For a primitive that takes further leading axes as they come."""
    shifted: dict[str, Any] = {}
    if "axis" in node.params:
        shifted["axis"] = node.params["axis"] + 1
    if "axes" in node.params:
        shifted["axes"] = tuple(axis + 1 for axis in node.params["axes"])
    return _run(
        node, *(with_rows(*pair, size) for pair in zip(operands, mapped, strict=True)), **shifted
    )


def _solve(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    if mapped[0]:
        return _stacked(node, size, operands, mapped)
    (a, b), row = operands, node.results[0].shape
    return _parted(_run(node, a, _merged(b, len(row) - 1)), len(row) - 1, size, row)


def _matmul(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    (a, b), row = operands, node.results[0].shape
    if all(mapped) or len(row) > 2:
        return _stacked(node, size, operands, mapped)
    if mapped[0]:
        return _parted(_run(node, _merged(a, 0), b), 0, size, row)
    return _parted(_run(node, _merged(b.mT, 0), a.mT), 0, size, row[::-1]).mT


def _convolution(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    """Rows that share their filters are more images. Otherwise they are groups of channels."""
    geometry, row = node.params["geometry"], node.results[0].shape
    image, filters = geometry.image, geometry.filter
    if not mapped[1] and node.primitive is not CONV_FILTER_GRAD:
        more = geometry._replace(image=with_size(image, 0, size * image[0]))
        return _parted(
            _run(node, _merged(operands[0], 0), operands[1], geometry=more), 0, size, row
        )
    if not size:
        return elementwise.fill((0, *row), 0, operands[0]._dtype, operands[0].device)
    grouped = geometry._replace(
        image=with_size(image, 3, size * image[3]),
        filter=with_size(filters, 3, size * filters[3]),
        groups=size * geometry.groups,
    )
    merged = (_merged(with_rows(*pair, size), 3) for pair in zip(operands, mapped, strict=True))
    return _parted(_run(node, *merged, geometry=grouped), 3, size, row)


def _in_turn(index: Array, length: int) -> Array:
    """Positions along an axis of `length`, as positions along all the rows' such axes in turn."""
    rows = dispatch.run(primitives.IOTA, index.device, (), {"size": len(index)})
    return elementwise.where(index < 0, -1, index + rows[:, None] * length)


def _picks(x: Array, index: Array, axis: int) -> tuple[picking.Selection, Array]:
    """What each row of `index` picks along `axis` of its own row of `x`."""
    flat = _in_turn(index, x._shape[axis + 1])
    return picking.Selection(views.move_axis(x, 0, axis), axis, [flat, flat]), flat


def _take(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    (x, index), axis = operands, node.params["axis"]
    if not mapped[1]:
        return _run(node, x, index, axis=axis + 1)
    if not mapped[0]:
        return _parted(_run(node, x, views.flatten(index)), axis, size, node.results[0].shape)
    return views.move_axis(picking.gather(*_picks(x, index, axis)), axis, 0)


def _index_add(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    (x, index), axis, bins = operands, node.params["axis"], node.params["size"]
    if not mapped[1]:
        return _run(node, x, index, axis=axis + 1)
    merged, flat = _merged(with_rows(x, mapped[0], size), axis), _in_turn(index, bins)
    sums = _run(node, merged, views.flatten(flat), size=size * bins)
    return _parted(sums, axis, size, node.results[0].shape)


def _searchsorted(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    if not mapped[0]:
        return _run(node, *operands)
    x, shape = operands[0], (size, *node.results[0].shape)
    values = views.reshape(with_rows(operands[1], mapped[1], size), (size, math.prod(shape[1:])))
    length, count = x._shape[1], elementwise.fill(values._shape, 0, dtypes.int64, x.device)
    for bit in reversed(range(length.bit_length())):  # a binary search, for all values at once
        trial = elementwise.binary(ops.MINIMUM, count + (1 << bit), length)
        last = picking.gather(*_picks(x, trial - 1, 0))
        is_past = ~_is_before(values, last) if node.params["right"] else _is_before(last, values)
        count = elementwise.where(is_past, trial, count)
    return views.reshape(count, shape)


def _is_before(a: Array, b: Array) -> Array:
    """The order of sorting, in which NaN is the largest value."""
    is_before: Array = (a < b) | ((b != b) & (a == a))
    return is_before


def _row_by_row(node: Node, size: int, operands: list[Any], mapped: Flags) -> Any:
    """For a user's own kernels."""
    results = [elementwise.fill((size, *y.shape), 0, y.dtype, y.device) for y in node.results]
    for row in range(size):
        own = [x[row, ...] if flag else x for x, flag in zip(operands, mapped, strict=True)]
        for target, y in zip(results, interpret.results(node, own), strict=True):
            target[row] = y
    return results


def write_rows(node: Node, target: Array, sources: list[Any], mapped: Flags) -> None:
    """Make the write of `node` in each row of `target`."""
    if node.primitive is not PUT:
        source = _aligned(sources[0], target.ndim - 1) if mapped[0] else sources[0]
        return write(node, target, [source], {})
    values, axis = with_rows(sources[0], mapped[0], len(target)), node.params["axis"]
    if mapped[1]:
        picking.scatter(*_picks(target, sources[1], axis), views.move_axis(values, 0, axis))
    else:
        write(node, target, [values, sources[1]], {"axis": axis + 1})


_ALONG_AXES = (
    *(primitives.TRANSFER, primitives.CONCAT, primitives.SORT, primitives.ARGSORT),
    *(primitives.CUMULATIVE_SUM, primitives.CUMULATIVE_PROD, primitives.ARGSELECT),
    *(matrices.FFT, matrices.RFFT, matrices.IRFFT, matrices.P_NORM, primitives.RANKED),
)
_OF_MATRICES = (
    *(matrices.CHOLESKY, matrices.INV, matrices.LU, matrices.DET, matrices.SLOGDET, matrices.QR),
    *(matrices.EIGH, matrices.EIGVALSH, matrices.SVD, matrices.SVDVALS, matrices.EIG),
    *(matrices.EIGVALS, matrices.PINV, matrices.COFACTORS, matrices.ROW_ORDER),
)
_RULES: dict[Primitive, Rule] = {
    **dict.fromkeys((*_ALONG_AXES, *_OF_MATRICES), _stacked),
    **dict.fromkeys((matrices.SOLVE, matrices.SOLVE_TRIANGULAR), _solve),
    **dict.fromkeys((CONV, CONV_IMAGE_GRAD, CONV_FILTER_GRAD), _convolution),
    MATMUL: _matmul,
    TAKE: _take,
    primitives.INDEX_ADD: _index_add,
    primitives.SEARCHSORTED: _searchsorted,
}


def rule_of(op: Primitive) -> Rule | None:
    """The rule of a primitive that is no write, and has operands."""
    if isinstance(op, (Elementwise, Reduction)):
        return _elementwise if isinstance(op, Elementwise) else _stacked
    return _RULES.get(op)


def apply(
    node: Node, size: int, operands: list[Any], mapped: Flags
) -> tuple[Sequence[Array], Flags]:
    """The results of a node, and which of them have rows."""
    if node.primitive is ops.AFTER and mapped[1] and size:  # the token only orders the work
        operands, mapped = [operands[0], operands[1][0, ...]], (mapped[0], False)
        if not mapped[0]:
            return interpret.results(node, operands), (False,)
    results = (rule_of(node.primitive) or _row_by_row)(node, size, operands, mapped)
    several = [results] if isinstance(results, Array) else results
    return list(map(views.contiguous, several)), (True,) * len(several)

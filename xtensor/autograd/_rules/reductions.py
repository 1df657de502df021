"""Derivatives of reductions, running totals and sorting."""

import math

from xtensor._core import dispatch, elementwise, primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape, reduced_shape, with_size
from xtensor._namespace.data_types import finfo
from xtensor._namespace.indexing import flat_positions, take_along_axis
from xtensor._namespace.moments import STAGED_SUM
from xtensor.autograd._rules.define import chain, derivative, linear, no_derivative


def _with_axes(total: Array, shape: Shape, axes: Shape) -> Array:
    """A reduction's result, or its gradient, with the reduced axes as ones."""
    return views.reshape(total, reduced_shape(shape, axes, True))


def _extreme(g: Array, x: Array, out: Array, axes: Shape) -> Array:
    wins = (x == _with_axes(out, x._shape, axes)) | (x != x)
    ties = dispatch.apply(
        primitives.SUM, elementwise.cast(wins, g._dtype._wide), axes=axes, keepdims=True
    )
    share = elementwise.cast(_with_axes(g, x._shape, axes) / ties, g._dtype)
    return elementwise.where(wins, share, 0.0)


def _shifted(x: Array, axis: int, by: int, fill: float) -> Array:
    """`x` moved `by` places towards the end of `axis`, or towards its start if negative."""
    size, gap = x._shape[axis], min(abs(by), x._shape[axis])
    border = elementwise.fill(with_size(x._shape, axis, gap), fill, x._dtype, x.device)
    rest = views.narrow(x, axis, 0 if by > 0 else gap, size - gap)
    return dispatch.apply(
        primitives.CONCAT, *((border, rest) if by > 0 else (rest, border)), axis=axis
    )


def _products_before(x: Array, axis: int) -> Array:
    return dispatch.apply(primitives.CUMULATIVE_PROD, _shifted(x, axis, 1, 1.0), axis=axis)


def _products_of_others(rows: Array) -> Array:
    """A division would fail at zeros. It serves only where the later factors leave the range."""
    before, limits = _products_before(rows, 1), finfo(rows._dtype)
    others = before * views.flip(_products_before(views.flip(rows, 1), 1), 1)
    if not rows.size:
        return others
    running = before * rows
    product, sizes = running[:, -1:], abs(running)
    is_normal = (sizes >= limits.smallest_normal) & (sizes <= limits.max)
    agrees = abs(others * rows - product) <= sizes[:, -1:] * limits.eps**0.5
    is_off = is_normal.all(axis=1, keepdims=True) & ~agrees
    return elementwise.where(is_off, product / elementwise.where(is_off, rows, 1), others)


def _prod(g: Array, x: Array, axes: Shape) -> Array:
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
    moved = views.permute(x, kept + axes)
    sizes = moved._shape[: len(kept)], moved._shape[len(kept) :]
    rows = views.reshape(moved, tuple(map(math.prod, sizes)))
    back = tuple(map((kept + axes).index, range(x.ndim)))
    others = views.permute(views.reshape(_products_of_others(rows), moved._shape), back)
    return chain(_with_axes(g, x._shape, axes), others)


def _cumulative_sum(g: Array, axis: int) -> Array:
    totals = dispatch.apply(primitives.CUMULATIVE_SUM, views.flip(g, axis), axis=axis)
    return views.flip(totals, axis)


def _cumulative_prod(g: Array, x: Array, out: Array, axis: int) -> Array:
    """Solves `total[k] = g[k] + x[k + 1] * total[k + 1]` by doubling, without a division."""
    total, factor, reach = g, _shifted(x, axis, -1, 1.0), 1
    while reach < x._shape[axis]:
        total = total + chain(_shifted(total, axis, -reach, 0.0), factor)
        factor = factor * _shifted(factor, axis, -reach, 1.0)
        reach *= 2
    return chain(total, _shifted(out, axis, 1, 1.0))


def _sort(g: Array, x: Array, descending: bool) -> Array:
    order = dispatch.apply(primitives.ARGSORT, x, descending=descending)
    return take_along_axis(g, dispatch.apply(primitives.ARGSORT, order, descending=False))


def _ranked(g: Array, x: Array, y: Array) -> Array:
    order = dispatch.apply(primitives.ARGSORT, x, descending=False)
    places = views.flatten(flat_positions(x, take_along_axis(order, y), x.ndim - 1))
    flat = dispatch.apply(primitives.INDEX_ADD, views.flatten(g), places, axis=0, size=x.size)
    return views.reshape(flat, x._shape)


derivative(primitives.SUM, lambda g, shapes, axes: _with_axes(g, shapes[0], axes))
derivative(STAGED_SUM, lambda g: g)
derivative(primitives.PROD, _prod)
derivative(primitives.MAX, _extreme)
derivative(primitives.MIN, _extreme)
derivative(primitives.CUMULATIVE_SUM, _cumulative_sum)
derivative(primitives.CUMULATIVE_PROD, _cumulative_prod)
derivative(primitives.SORT, _sort)
derivative(primitives.RANKED, _ranked, None)
linear(primitives.SUM, STAGED_SUM, primitives.CUMULATIVE_SUM)
no_derivative(primitives.ARGMAX, primitives.ARGMIN, primitives.ARGSORT, primitives.SEARCHSORTED)
no_derivative(primitives.ARGSELECT)

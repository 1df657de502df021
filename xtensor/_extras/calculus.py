"""Running totals, and the slopes, integrals and in-between values of samples."""

from typing import Any

from xtensor._core import dtypes, elementwise, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.dtypes import DType
from xtensor._core.elementwise import cast, where
from xtensor._core.layout import as_axes, as_axis
from xtensor._core.precision import rounded_once, widened
from xtensor._namespace import checks, statistics
from xtensor._namespace.checks import Axes
from xtensor._namespace.elementwise import clip, isnan, minimum
from xtensor._namespace.indexing import take
from xtensor._namespace.manipulation import concat
from xtensor._namespace.searching import searchsorted
from xtensor._namespace.sorting import argsort
from xtensor._namespace.utility import diff


def _along(name: str, x: Array, axis: int | None) -> Array:
    x = checks.array(name, x)
    return views.flatten(x) if axis is None or not x.ndim else x


def cumsum(x: Array, /, axis: int | None = None, dtype: DType | None = None) -> Array:
    """Running sums along `axis`; of the flat array by default."""
    return statistics.cumulative_sum(_along("cumsum", x, axis), axis=axis, dtype=dtype)


def cumprod(x: Array, /, axis: int | None = None, dtype: DType | None = None) -> Array:
    """Running products along `axis`; of the flat array by default."""
    return statistics.cumulative_prod(_along("cumprod", x, axis), axis=axis, dtype=dtype)


@rounded_once
def trapezoid(
    y: Array, /, x: Array | None = None, dx: Array | float = 1.0, axis: int = -1
) -> Array:
    """The integral along `axis` by the trapezoidal rule, of samples at `x`, or `dx` apart."""
    y, x, dx = elementwise.beside(*checks.arrays("trapezoid", y, x), dx)
    last = as_axis("trapezoid", axis, y.ndim) - y.ndim
    after = (slice(None),) * (-1 - last)
    if x is not None:
        dx = diff(x)[(..., *(None,) * len(after))] if x.ndim == 1 else diff(x, axis=axis)
    heights = y[(..., slice(1, None), *after)] + y[(..., slice(-1), *after)]
    return statistics.sum(dx * heights / 2.0, axis=last)


def gradient(f: Array, /, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slopes of samples along `axis`, by central differences; a tuple for several axes.

    Give one distance for all the axes, or for each a distance or the samples' coordinates. At the
    ends the differences are one-sided, and of the order `edge_order`, 1 or 2.
    """
    f = checks.floating("gradient", checks.arrays("gradient", f, *spacings)[0])
    axes = as_axes("gradient", axis, f.ndim)
    steps = checks.arrays("gradient", f, *(spacings or (1.0,)))[1:]
    if len(steps) == 1 and not steps[0].ndim:
        steps *= len(axes)
    if len(steps) != len(axes):
        raise TypeError(f"gradient: {len(axes)} axes need as many spacings, not {len(steps)}")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    slopes = [_slopes(f, each, step, edge_order) for each, step in zip(axes, steps, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Array, axis: int, step: Array, edge_order: int) -> Array:
    size, y = f.shape[axis], views.move_axis(widened(f), axis, -1)
    if size <= edge_order:
        raise ValueError(f"gradient: axis {axis} of {f.shape} needs {edge_order + 1} samples")
    if step.shape not in ((), (size,)):
        raise ValueError(f"gradient: coordinates of shape {step.shape} do not fit {size} samples")
    gaps = widened(checks.floating("gradient", checks.ordered("gradient", step)))
    gaps = cast(diff(gaps) if step.ndim else gaps, dtypes.real_of(y.dtype))
    gaps = views.broadcast(gaps, (size - 1,))
    spans = gaps[:-1] + gaps[1:]
    middle = (y[..., 2:] - y[..., :-2]) / spans
    first, last = diff(y[..., :2]) / gaps[:1], diff(y[..., -2:]) / gaps[-1:]
    if step.ndim or edge_order == 2:
        bends = diff(diff(y) / gaps) / spans
        if step.ndim:  # between equal gaps a sample has no weight, even if it is NaN
            middle = middle + elementwise.binary(ops.CHAIN, gaps[:-1] - gaps[1:], bends)
        if edge_order == 2:
            first, last = first - gaps[:1] * bends[..., :1], last + gaps[-1:] * bends[..., -1:]
    parts = [views.move_axis(part, -1, axis) for part in (first, middle, last)]
    return cast(concat(parts, axis=axis), f.dtype)


def interp(
    x: Array | float,
    xp: Array,
    fp: Array,
    /,
    left: Array | complex | None = None,
    right: Array | complex | None = None,
    period: float | None = None,
) -> Array:
    """The broken line through the points (`xp`, `fp`) at `x`, in double precision.

    `xp` must increase, unless it has a `period`. Beyond its ends the values are `left` and
    `right`, by default those at the ends.
    """
    x, xp, fp, left, right = checks.arrays("interp", x, xp, fp, left, right)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"interp: xp and fp must be 1-D, of one length and not empty, not of shapes "
            f"{xp.shape} and {fp.shape}"
        )
    double = narrowed(dtypes.float64, xp.device)
    x, xp = (cast(checks.ordered("interp", each), double) for each in (x, xp))
    fp = cast(fp, dtypes.promote(fp.dtype, double) if fp.dtype.kind == "c" else double)
    if period is not None:
        if period == 0:
            raise ValueError("interp: the period must not be 0")
        turn, left, right = abs(period), None, None
        order = argsort(xp % turn)
        x, xp, fp = x % turn, (xp % turn)[order], fp[order]
        xp, fp = concat((xp[-1:] - turn, xp, xp[:1] + turn)), concat((fp[-1:], fp, fp[:1]))
    below = clip(searchsorted(xp, x, side="right") - 1, 0, max(xp.size - 2, 0))
    above = minimum(below + 1, xp.size - 1)
    x0, x1, f0, f1 = (take(each, at) for each in (xp, fp) for at in (below, above))
    slope = (f1 - f0) / where(x1 == x0, 1.0, x1 - x0)
    # A point itself is exact beside an infinity, and an infinite stretch is that infinity.
    inside = elementwise.binary(ops.CHAIN, x - x0, slope) + f0
    is_known = (f0 == f1) | (x == x0)
    inside = where(isnan(inside) & ~isnan(x), where(is_known, f0, (x - x1) * slope + f1), inside)
    inside = where(x == xp[-1], fp[-1], inside)
    inside = where(x < xp[0], fp[0] if left is None else cast(left, fp.dtype), inside)
    return where(x > xp[-1], fp[-1] if right is None else cast(right, fp.dtype), inside)

"""The arithmetic that all norms share. It is in float32 at least, and gives the input's dtype."""

from typing import Any

from xtensor._core import elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.composite import Composite, Derivative, again, composite
from xtensor._core.elementwise import binary, cast
from xtensor._core.layout import Shape
from xtensor._core.precision import widened
from xtensor._namespace.elementwise import sqrt
from xtensor._namespace.moments import Moments, count, first, is_at_hand, moments, total

Maybe = Array | None


@composite("rescale")
def rescaled(x: Array, center: Maybe, rest: Maybe, scale: Array, bias: Maybe) -> Array:
    """`(x - center - rest) * scale + bias`."""
    return cast(_affine(_deviations(x, center, rest), scale, bias), x._dtype)


def _deviations(x: Array, center: Maybe, rest: Maybe) -> Array:
    x = widened(x)
    for offset in (center, rest):
        x = x if offset is None else x - offset
    return x


def _affine(x: Array, weight: Maybe, bias: Maybe) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _repeats(x: Array, weight: Array) -> Shape:
    """The axes of `x` along which `weight` is broadcast."""
    sizes = (1,) * (x.ndim - weight.ndim) + weight._shape
    return tuple(axis for axis, size in enumerate(sizes) if size < x._shape[axis])


def _is_one_factor(x: Array, weight: Maybe, axes: Shape) -> bool:
    """Whether the weight is the same for all that have one mean, as in a batch norm."""
    return weight is None or {a for a in axes if x._shape[a] > 1} <= {*_repeats(x, weight)}


@composite("standardize")
def _parts(
    x: Array, start: Maybe, weight: Maybe, bias: Maybe, axes: Shape, eps: float
) -> tuple[Array, ...]:
    """The result, the squares, the scale, and any mean with its two parts."""
    wide = widened(x)
    if start is None:
        found = Moments(wide, total(wide**2, axes), wide)
    else:
        found = moments(wide, widened(start), axes)
    scale = 1 / sqrt(found.squares / count(x, axes) + eps)
    deviations = found.values, found.center, found.rest
    if _is_one_factor(x, weight, axes):
        y = rescaled(*deviations, _affine(scale, weight, None), bias)
    else:
        y = _affine(rescaled(*deviations, scale, None), weight, bias)
    means = () if start is None else (found.mean, found.center, found.rest)
    return cast(y, x._dtype), found.squares, scale, *(each for each in means if each is not None)


def _forward(x: Array, start: Maybe, weight: Maybe, bias: Maybe, axes: Shape, eps: float) -> Any:
    y, squares, scale, *means = _parts(x, start, weight, bias, axes, eps)
    center, rest = means[1:] or (None, None)
    biased = None if bias is None else _repeats(x, bias)
    return (y, squares, *means[:1]), (x, center, rest, scale, weight, biased, axes)


@composite("projections")
def _projections(
    g: Array, x: Array, center: Maybe, rest: Maybe, scale: Array, axes: Shape
) -> tuple[Array, Array]:
    """The sums of a gradient, and of its products with the standardized values."""
    g = widened(g)
    return total(g, axes), total(binary(ops.CHAIN, g, _deviations(x, center, rest) * scale), axes)


@composite("standardize gradient")
def _by_input(
    g: Array,
    x: Array,
    center: Maybe,
    rest: Maybe,
    scale: Array,
    weight: Maybe,
    axes: Shape,
    *projections: Array,
) -> Array:
    g, share = widened(g), 1 / count(x, axes)
    if not projections:
        g, weight = g if weight is None else binary(ops.CHAIN, g, weight), None
        projections = _projections(g, x, center, rest, scale, axes)
    shift, slope = projections
    g = g if center is None else g - shift * share
    g = g - binary(ops.CHAIN, slope * share, _deviations(x, center, rest) * scale)
    return cast(binary(ops.CHAIN, g, _affine(scale, weight, None)), x._dtype)


def _pullback(kept: Any, gs: Any, wanted: Any) -> Any:
    """The statistics among the results are constants."""
    (x, center, rest, scale, weight, biased, axes), g = kept, gs[0]
    if g is None:
        return [None] * len(wanted)
    given = g, again(x), center, rest, scale
    by_x = by_weight = by_bias = None
    across = biased if weight is None else _repeats(x, weight)
    sums: tuple[Array, ...] = ()
    if wanted[2] or wanted[3]:
        sums = _projections(*given, across)
        by_bias, by_weight = sums
    if wanted[0]:
        by_x = _by_input(*given, weight, axes, *(sums if across == axes else ()))
    return by_x, None, by_weight, by_bias, None, None


_whole = Composite(
    "standardize",
    lambda *args: _forward(*args)[0],
    derivative=Derivative(_forward, _pullback),
    fuses=False,
)


def standardized(
    x: Array, weight: Maybe, bias: Maybe, axes: Shape, eps: float, *, centers: bool = True
) -> tuple[Array, ...]:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, the summed squared deviations, and the mean.

    Unless it `centers`, the mean counts as 0 and is left out. The last two are for constants only.
    """
    start = first(x, axes) if centers else None
    way = _whole.body if is_at_hand(x) or not x.size else _whole
    return way(x, start, weight, bias, axes, eps)  # type: ignore[no-any-return]

"""Limits on the size of a tree of gradients."""

import functools
import math
from collections.abc import Callable
from typing import Any

from xtensor._core import dtypes, trees
from xtensor._core.array import Array
from xtensor._core.dispatch import LateFloat
from xtensor._core.elementwise import cast, where
from xtensor._core.precision import widened
from xtensor._namespace.elementwise import add, clip, maximum, minimum, sqrt


def map_gradients(function: Callable[[Array], Any], grads: Any) -> Any:
    """`function` of each array in a tree. The paths that share one share its result."""
    results: dict[Any, Any] = {}

    def once(g: Any) -> Any:
        if not isinstance(g, Array):
            return g
        if (view := (g._storage, g._dtype, g._shape, g._strides, g._offset)) not in results:
            results[view] = function(g)
        return results[view]

    return trees.map_leaves(once, grads)


def grad_norm(grads: Any) -> Array:
    """The Euclidean norm of all the arrays of a tree together, as a 0-d array.

    The gradient of a tied weight counts once, however many paths it has.
    """
    sizes: list[Array] = []
    map_gradients(lambda g: sizes.append(abs(widened(g))), grads)
    if not any(size.size for size in sizes):
        raise ValueError("grad_norm: there are no gradients in the tree; pass what xt.grad gives")
    # The squares of exploding gradients would overflow just when the norm matters most.
    largest = functools.reduce(maximum, (size.max() for size in sizes if size.size))
    unit = where((largest > 0) & (largest < math.inf), largest, 1)
    return sqrt(functools.reduce(add, (((size / unit) ** 2).sum() for size in sizes))) * unit


def clip_grad_norm(grads: Any, max_norm: float) -> Any:
    """A new tree of gradients, all scaled by min(1, max_norm / (grad_norm(grads) + 1e-6))."""
    _check_limit("clip_grad_norm", max_norm)
    scale = minimum(max_norm / (grad_norm(grads) + 1e-6), 1.0)

    def scaled(g: Array) -> Array:
        return cast(g * cast(scale, dtypes.real_of(g.dtype._wide)), g.dtype)

    return map_gradients(scaled, grads)


def clip_grad_value(grads: Any, clip_value: float) -> Any:
    """A new tree of gradients, with each element limited to ±clip_value."""
    _check_limit("clip_grad_value", clip_value)
    return map_gradients(lambda g: clip(g, -clip_value, clip_value), grads)


def _check_limit(name: str, limit: float) -> None:
    if not isinstance(limit, (Array, LateFloat)) and not limit >= 0:
        raise ValueError(f"{name}: the limit must be at least 0, not {limit}")

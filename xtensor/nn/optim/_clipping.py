"""Limits on the size of a tree of gradients."""

import functools
import math
from typing import Any

from xtensor._core import dtypes, trees
from xtensor._core.array import Array
from xtensor._core.dispatch import LateFloat
from xtensor._core.elementwise import cast, where
from xtensor._core.precision import widened
from xtensor._namespace.elementwise import add, clip, maximum, minimum, sqrt


def grad_norm(grads: Any) -> Array:
    """The Euclidean norm of all the arrays of a tree together, as a 0-d array."""
    sizes = [abs(widened(g)) for g in trees.leaves(grads) if isinstance(g, Array)]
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

    def scaled(g: Any) -> Any:
        if not isinstance(g, Array):
            return g
        return cast(g * cast(scale, dtypes.real_of(g.dtype._wide)), g.dtype)

    return trees.map_leaves(scaled, grads)


def clip_grad_value(grads: Any, clip_value: float) -> Any:
    """A new tree of gradients, with each element limited to ±clip_value."""
    _check_limit("clip_grad_value", clip_value)
    return trees.map_leaves(
        lambda g: clip(g, -clip_value, clip_value) if isinstance(g, Array) else g, grads
    )


def _check_limit(name: str, limit: float) -> None:
    if not isinstance(limit, (Array, LateFloat)) and not limit >= 0:
        raise ValueError(f"{name}: the limit must be at least 0, not {limit}")

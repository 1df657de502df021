"""Updates by index in which each repeat of an index counts: `xt.add.at` and its kin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._core import dispatch, elementwise, indexing, primitives, views
from xtensor._core.array import Array
from xtensor._namespace import checks
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import add
from xtensor._namespace.manipulation import concat
from xtensor._namespace.sorting import argsort

Combine = Callable[[Array, Array], Array]


def running(combine: Combine, x: Array, groups: Array | None = None) -> Array:
    """The running results of an associative function down the first axis, by doubling steps.

    With sorted `groups`, each run of equal numbers starts anew.
    """
    step = 1
    while step < len(x):
        joined = combine(x[:-step], x[step:])
        if groups is not None:
            joined = elementwise.where(groups[:-step] == groups[step:], joined, x[step:])
        x, step = concat((x[:step], joined)), 2 * step
    return x


def _terms(name: str, x: Array, values: Any, shape: tuple[int, ...]) -> Array:
    if isinstance(values, (list, tuple)):
        values = checks.arrays(name, x, values)[1]
    terms = checks.promoted(name, x[(slice(0),) * x.ndim + (...,)], values)[1]
    return views.broadcast(elementwise.fit_to_shape(name, terms, shape), shape)


def _places(x: Array, key: Any) -> Array:
    """Where in the flat array the elements of `x[key]` lie."""
    return views.reshape(iota(x.size, x.device), x.shape)[key]


def combine_at(name: str, combine: Combine, x: Array, key: Any, values: Any) -> None:
    """`x[key] = combine(x[key], values)`, once for each time that `key` names an element."""
    places = _places(x, key)
    terms = views.flatten(_terms(name, x, values, places.shape))
    order = argsort(views.flatten(places))
    places, flat = views.flatten(places)[order], x.flatten()
    totals = combine(flat[places], running(combine, terms[order], places))
    flat[places] = totals  # the last write to a place wins, and that is its whole group's
    x[...] = views.reshape(flat, x.shape)


def add_at(x: Array, indices: Any, values: Any, /) -> None:
    """`x[indices] += values`, where an index that repeats adds each time."""
    name = "add.at"
    if not isinstance(x, Array):
        raise TypeError(f"{name} writes into an xtensor array, not {type(x).__name__}")
    if x.dtype.kind == "b":
        return combine_at(name, add, x, indices, values)
    if isinstance(indices, np.ndarray):
        indices = indexing.as_indices(indices, x)
    if isinstance(indices, Array) and indices.dtype.kind in "iu" and x.ndim:  # whole rows
        dispatch.common_device(name, x, indices)
        places, size, row = indexing.checked_index(indices, len(x)), len(x), x.shape[1:]
    else:
        places, size, row = _places(x, indices), x.size, ()
    terms = views.reshape(_terms(name, x, values, places.shape + row), (places.size, *row))
    sums = dispatch.apply(primitives.INDEX_ADD, terms, views.flatten(places), axis=0, size=size)
    x += views.reshape(sums, x.shape)


vars(add)["at"] = add_at  # where NumPy has it

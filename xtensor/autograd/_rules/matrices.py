"""Steps that the derivatives of matrix functions share."""

import math

import numpy as np

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.errors import GradientError
from xtensor._namespace import statistics
from xtensor._namespace.creation import positions, tril
from xtensor.autograd._rules.define import chain
from xtensor.linalg._common import adjoint


def constant(x: Array) -> Array:
    """The same memory, which no tape follows."""
    return x._over(x._storage.alias())


def rounding(x: Array) -> float:
    """The relative difference that rounding alone can explain."""
    return 8 * float(np.finfo(x._dtype._numpy).eps)


def on_diagonal(x: Array) -> Array:
    """Which cells of a matrix like those of `x` are on the diagonal."""
    return positions(x, -2) == positions(x, -1)


def from_lower(g: Array) -> Array:
    """From the gradient of a Hermitian matrix, that of the lower triangle that it was read from."""
    return elementwise.where(on_diagonal(g), g.real, tril(g + adjoint(g)))


def refuse(is_asked: Array, message: str) -> None:
    """Raise if a derivative that doesn't exist is asked for anywhere."""
    elementwise.require(~is_asked, GradientError, message)


def undefined(g: Array, is_undefined: Array, message: str) -> Array:
    """A term for the gradient of each matrix, for cells of a result that have no derivative.

    It is zero, and an error if `g` reaches such a cell. In `jvp` it makes those cells NaN.
    """
    refuse(is_undefined & (g != 0), message)
    slope = elementwise.where(is_undefined, math.nan, elementwise.fill((), 0, g._dtype, g.device))
    return statistics.sum(chain(g, slope), axis=(-2, -1), keepdims=True)

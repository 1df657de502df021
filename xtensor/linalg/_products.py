"""Products, powers and diagonals."""

import operator
from typing import Any

from xtensor._core import elementwise, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import as_axis, broadcast_shapes
from xtensor._core.precision import rounded_once, without_autocast
from xtensor._namespace import checks, creation, manipulation, statistics
from xtensor.linalg._common import square, stack
from xtensor.linalg._systems import inv


def _integer(name: str, what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError as error:
        if type(error) is not TypeError:
            raise
        raise TypeError(f"{name}: {what} must be an integer, not {value!r}") from None


@rounded_once
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors of 3 elements along `axis`; the other axes broadcast."""
    x1, x2 = checks.promoted("cross", x1, x2)
    a, b = (views.move_axis(x, as_axis("cross", axis, x.ndim), -1) for x in (x1, x2))
    if a._shape[-1] != 3 or b._shape[-1] != 3:
        raise ValueError(
            f"cross: axis {axis} must have size 3 in both shapes, {x1._shape} and {x2._shape}"
        )
    broadcast_shapes("cross", a._shape, b._shape)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return manipulation.stack(parts, axis=axis)


def outer(x1: Array, x2: Array, /) -> Array:
    """The matrix of all products of an element of the vector `x1` with one of the vector `x2`."""
    x1, x2 = checks.promoted("outer", x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(
            f"outer needs two 1-D arrays, not shapes {x1._shape} and {x2._shape}; flatten them "
            "with xt.reshape(x, (-1,))"
        )
    return x1[:, None] * x2


def diagonal_view(name: str, x: Array, offset: int = 0) -> Array:
    """A view of one diagonal of each matrix."""
    x, offset = stack(name, x), _integer(name, "offset", offset)
    row, column = max(-offset, 0), max(offset, 0)
    size = max(min(x._shape[-2] - row, x._shape[-1] - column), 0)
    *batch_steps, down, across = x._strides
    start = row * down + column * across if size and x.size else 0
    return x._view((*x._shape[:-2], size), (*batch_steps, down + across), start)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A copy of each matrix's diagonal, which lies above the main one if `offset` is positive."""
    return elementwise.copy(diagonal_view("diagonal", x, offset))


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of each matrix's diagonal. Integers add in 64 bits unless `dtype` is given."""
    return statistics.sum(diagonal_view("trace", x, offset), axis=-1, dtype=dtype)


@without_autocast
def matrix_power(x: Array, n: int, /) -> Array:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    x, n = square("matrix_power", x), _integer("matrix_power", "the exponent", n)
    if n == 0:
        identity = creation.eye(x._shape[-1], dtype=x._dtype, device=x.device)
        return elementwise.copy(views.broadcast(identity, x._shape))
    result = base = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return elementwise.copy(x) if result is x else result

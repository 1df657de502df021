"""NumPy's products that the standard lacks, and polynomials."""

from xtensor._core import views
from xtensor._core.array import Array
from xtensor._core.precision import rounded_once
from xtensor._extras.library import from_library
from xtensor._namespace import checks
from xtensor._namespace.creation import zeros_like
from xtensor._namespace.elementwise import multiply
from xtensor._namespace.linear_algebra import matmul, tensordot


def dot(a: Array, b: Array, /) -> Array:
    """Sums of products over the last axis of `a` and the second-to-last, or only, one of `b`."""
    a, b = checks.arrays("dot", a, b)
    if not (a.ndim and b.ndim):
        return multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, axes=([-1], [-2]))


def outer(a: Array, b: Array, /) -> Array:
    """The matrix of all products of an element of `a` with one of `b`."""
    a, b = checks.arrays("outer", a, b)
    return views.flatten(a)[:, None] * views.flatten(b)


def kron(a: Array, b: Array, /) -> Array:
    """The Kronecker product: a block for each element of `a`, which is `b` times that element."""
    return from_library("kron", *checks.arrays("kron", a, b))


@rounded_once
def polyval(p: Array, x: Array | float, /) -> Array:
    """The polynomial with the coefficients `p`, the highest power's first, at `x`."""
    p, x = checks.arrays("polyval", p, x)
    if not p.ndim:
        raise TypeError("polyval: the coefficients must have an axis, but are one number")
    total = zeros_like(x)
    for power in range(len(p)):
        total = total * x + p[power, ...]
    return total

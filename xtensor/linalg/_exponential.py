"""The matrix exponential: a Padé approximant of a halved matrix, squared for each halving."""

import math

from xtensor._core import dispatch, elementwise, matrix_primitives as primitives
from xtensor._core.array import Array
from xtensor._core.elementwise import where
from xtensor._core.precision import without_autocast
from xtensor._namespace import creation, elementwise as functions, statistics
from xtensor.linalg._common import floating_square

_DEGREE = 9
_COEFFICIENTS = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_REACH = 2.0  # up to this size of a matrix, the approximant is exact in float64
_MOST_HALVINGS = 32  # a trace can't see how many are needed, and has a product for each


def _halvings(x: Array) -> Array:
    """How many bring each matrix within reach; none if it isn't finite.

    Each costs accuracy, so the size is taken from the fourth and fifth powers of the magnitudes.
    They bound the error as the norm does, and are far smaller for a nearly triangular matrix.
    """
    sizes = abs(elementwise.constant(x))
    sums, logarithms = creation.ones_like(sizes[..., :1, :]), []
    for _ in range(5):
        sums = sums @ sizes
        growth = statistics.max(sums, axis=-1, keepdims=True)
        sums = sums / where(growth > 0, growth, 1)
        logarithms.append(functions.log2(growth / _REACH))
    fourth = sum(logarithms[1:4], logarithms[0])
    needed = functions.ceil(functions.maximum(fourth / 4, (fourth + logarithms[4]) / 5))
    is_finite = statistics.max(sizes, axis=(-2, -1), keepdims=True) < math.inf
    return where(is_finite & ~(needed <= 0), needed, 0)


def _approximant(x: Array) -> Array:
    identity, square = creation.eye(x._shape[-1], dtype=x._dtype, device=x.device), x @ x
    even, odd = _COEFFICIENTS[0] * identity, _COEFFICIENTS[1] * identity
    power = square
    for k in range(2, _DEGREE, 2):
        power = power if k == 2 else power @ square
        even, odd = even + _COEFFICIENTS[k] * power, odd + _COEFFICIENTS[k + 1] * power
    odd = x @ odd
    return identity + dispatch.apply(primitives.SOLVE, even - odd, 2 * odd)


@without_autocast
def expm(x: Array, /) -> Array:
    """The exponential of each matrix: the sum of its powers over their factorials."""
    x = floating_square("expm", x)
    if not x.size:
        return elementwise.copy(x)
    halvings, most = _halvings(x), _MOST_HALVINGS
    message = f"expm: a matrix's norm is beyond 2**{most + 1}, too large for an accurate result"
    is_within = halvings <= most
    elementwise.require(is_within, ValueError, message)
    halvings = where(is_within, halvings, 0)
    if dispatch.current_tracer() is None:
        most = int(statistics.max(halvings).item())
    divisors = functions.round(2.0**halvings)  # a device's power need not be exact
    result = _approximant(x / divisors)
    for step in range(most):
        result = where(step < halvings, result @ result, result)
    return result

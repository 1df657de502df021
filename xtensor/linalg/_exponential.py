"""The matrix exponential: the series of a halved matrix, squared for each halving.

It takes only sums and products, so zeros stay zeros and small entries keep their digits. The pivots
of a Padé approximant's solve would mix large entries into them, for the squarings to blow up.
"""

import math

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.elementwise import where
from xtensor._core.precision import without_autocast
from xtensor._namespace import creation, elementwise as functions, statistics
from xtensor.linalg._common import floating_square
from xtensor.linalg._products import diagonal

_TERMS = 20  # up to a size of 1, so many are exact in float64
_STRIDE = 5
_MOST_HALVINGS = 33  # a trace can't see how many are needed, and has a product for each


def _halvings(x: Array) -> Array:
    """How many bring each matrix to a size of 1; none if it isn't finite.

    Each costs accuracy, so the size is taken from the fourth and fifth powers of the magnitudes.
    They bound the error as the norm does, and are far smaller for a nearly triangular matrix.
    """
    sizes = abs(elementwise.constant(x))
    sums, logarithms = creation.ones_like(sizes[..., :1, :]), []
    for _ in range(5):
        sums = sums @ sizes
        growth = statistics.max(sums, axis=-1, keepdims=True)
        sums = sums / where(growth > 0, growth, 1)
        logarithms.append(functions.log2(growth))
    fourth = sum(logarithms[1:4], logarithms[0])
    needed = functions.ceil(functions.maximum(fourth / 4, (fourth + logarithms[4]) / 5))
    is_finite = statistics.max(sizes, axis=(-2, -1), keepdims=True) < math.inf
    return where(is_finite & ~(needed <= 0), needed, 0)


def _series(x: Array, identity: Array) -> Array:
    """The exponential less the identity, by Horner's rule in a power of `x`: seven products."""
    powers = [identity, x]
    while len(powers) <= _STRIDE:
        powers.append(powers[-1] @ x)
    total = creation.zeros_like(x)
    for k in reversed(range(1, _TERMS)):  # the small terms first
        total = total + powers[k % _STRIDE] / float(math.factorial(k))
        if k % _STRIDE == 0:
            total = total @ powers[_STRIDE]
    return total


def _squared(rest: Array, identity: Array, halvings: Array, most: int) -> Array:
    """`identity + rest`, squared once for each halving.

    The diagonal's ones stay apart, since the sum would round away what changes slowly. Each joins
    the rest when its entry has decayed so far that the difference would lose digits instead.
    """
    ones = creation.ones_like(rest[..., :1].real)
    for step in range(most):
        rest = where(step < halvings, rest @ rest + (ones + ones.mT) * rest, rest)
        joining = where(diagonal(rest).real[..., None] < -0.5, ones, 0)
        rest, ones = rest + joining * identity, ones - joining
    return rest + ones * identity


@without_autocast
def expm(x: Array, /) -> Array:
    """The exponential of each matrix: the sum of its powers over their factorials."""
    x = floating_square("expm", x)
    if not x.size:
        return elementwise.copy(x)
    halvings, most = _halvings(x), _MOST_HALVINGS
    message = f"expm: a matrix's norm is beyond 2**{most}, too large for an accurate result"
    is_within = halvings <= most
    elementwise.require(is_within, ValueError, message)
    halvings = where(is_within, halvings, 0)
    if dispatch.current_tracer() is None:
        most = int(statistics.max(halvings).item())
    divisors = functions.round(2.0**halvings)  # a device's power need not be exact
    identity = creation.eye(x._shape[-1], dtype=x._dtype, device=x.device)
    return _squared(_series(x / divisors, identity), identity, halvings, most)

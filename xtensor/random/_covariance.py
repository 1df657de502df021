"""The factor that gives independent Gaussians a covariance."""

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._namespace.creation import positions
from xtensor._namespace.data_types import finfo
from xtensor._namespace.elementwise import sqrt
from xtensor.linalg import diagonal


def square_root(name: str, cov: Array) -> Array:
    """The upper triangle U with `U.mT @ U == cov`, also for a singular one.

    It is Cholesky's, with a row of zeros where a variable follows from the earlier ones. Unlike
    eigenvectors it is the same on every device, and smooth where eigenvalues are equal.
    """
    size, variances = cov.shape[-1], elementwise.constant(diagonal(cov))
    units = 4 * min(size, 4 * size**0.5)  # many rounding errors largely cancel
    noise, columns = units * finfo(cov.dtype).eps * variances, positions(variances, -1)
    factor = cov * 0
    for k in range(size):
        rest = cov[..., k, :] - (factor[..., None, :k, k] @ factor[..., :k, :])[..., 0, :]
        is_new = rest[..., k, None] > noise[..., k, None]
        row = rest / sqrt(elementwise.where(is_new, rest[..., k, None], 1))
        factor[..., k, :] = elementwise.where(is_new & (columns >= k), row, 0)
    slack = 10 * finfo(cov.dtype).eps ** 0.5 * sqrt(variances[..., None] * variances[..., None, :])
    message = f"{name}: cov must be symmetric and positive semidefinite"
    elementwise.require(abs(factor.mT @ factor - cov) <= slack, ValueError, message)
    return factor

"""NumPy's products and factorizations, where their meaning is not quite ours."""

from typing import Any

import numpy as np

from xtensor import _extras, linalg
from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.device import resolve
from xtensor._core.layout import as_axes
from xtensor._namespace import statistics
from xtensor._namespace.creation import positions
from xtensor._namespace.linear_algebra import tensordot
from xtensor._namespace.manipulation import moveaxis
from xtensor._numpy.operands import Unsupported, as_array, converted
from xtensor.linalg._decompositions import EigResult
from xtensor.linalg._products import diagonal_view


def _conjugate(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def inner(a: Array, b: Array) -> Array:
    return tensordot(a, b, axes=([-1], [-1])) if a.ndim and b.ndim else a * b


def vdot(a: Array, b: Array) -> Array:
    return _conjugate(views.flatten(a)) @ views.flatten(b)


def correlate(a: Array, v: Array, mode: Any = "valid") -> Array:
    if v.size > a.size:  # "same" then has its middle on the other side
        return _conjugate(correlate(v, a, mode))[::-1].copy()
    return _extras.convolve(a, _conjugate(v)[::-1], mode=mode)


def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if 2 in (a.shape[-1], b.shape[-1]):
        raise Unsupported("vectors of 2 elements")
    return moveaxis(linalg.cross(a, b), -1, axisc)


def einsum(*given: Any, dtype: Any = None, casting: str = "safe", optimize: Any = False) -> Array:
    is_spelled = isinstance(given[0], str)
    places = range(1, len(given)) if is_spelled else range(0, len(given) - 1, 2)
    arrays = {n: as_array(given[n], resolve(None)) for n in places}
    if dtype is not None or casting != "safe":
        common = dtype or dtypes.promote_all([x.dtype for x in arrays.values()])
        arrays = {n: converted(x, common, casting, "einsum") for n, x in arrays.items()}
    return _extras.einsum(*(arrays.get(n, each) for n, each in enumerate(given)))


def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    axes = as_axes("diagonal", (axis1, axis2), x.ndim)
    view = diagonal_view("diagonal", moveaxis(x, axes, (-2, -1)), offset)
    view._readonly = "a view of a diagonal, which is read-only"
    return view


def trace(x: Array, dtype: Any = None, **which: int) -> Array:
    return statistics.sum(diagonal(x, **which), axis=-1, dtype=dtype)


def _lower(x: Array, triangle: str) -> Array:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    return x if triangle.upper() == "L" else _conjugate(x.mT)


def eigh(x: Array, UPLO: str = "L") -> Any:
    return linalg.eigh(_lower(x, UPLO))


def eigvalsh(x: Array, UPLO: str = "L") -> Array:
    return linalg.eigvalsh(_lower(x, UPLO))


def _are_real(x: Array, values: Array) -> bool:
    """Before version 2.5, NumPy's dtype depends on the values, so this reads one."""
    return (
        np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"
        and x.dtype.kind != "c"
        and not values.imag.any()
    )


def eig(x: Array) -> EigResult:
    result = linalg.eig(x)
    return EigResult(*(each.real.copy() for each in result)) if _are_real(x, result[0]) else result


def eigvals(x: Array) -> Array:
    values = linalg.eigvals(x)
    return values.real.copy() if _are_real(x, values) else values


def qr(x: Array, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported(f"mode={mode!r}")
    return linalg.qr(x).R if mode == "r" else linalg.qr(x, mode=mode)


def _hermitian(x: Array, hermitian: bool) -> Array:
    """The matrix that NumPy then takes: it reads only the lower triangle."""
    if not hermitian:
        return x
    rows, columns = positions(x, -2), positions(x, -1)
    mirrored = elementwise.where(rows == columns, x.real, _conjugate(x.mT))
    return elementwise.where(rows > columns, x, mirrored)


def svd(
    x: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = _hermitian(x, hermitian)
    return linalg.svd(x, full_matrices=full_matrices) if compute_uv else linalg.svdvals(x)


def pinv(x: Array, rcond: Any = None, hermitian: bool = False, **options: Any) -> Array:
    if rcond is not None and options:
        raise ValueError("pinv: give rcond or rtol, not both")
    rtol = options.get("rtol", 1e-15 if rcond is None else rcond)
    return linalg.pinv(_hermitian(x, hermitian), rtol=rtol)


def matrix_rank(x: Array, tol: Any = None, hermitian: bool = False, rtol: Any = None) -> Array:
    if x.ndim < 2:
        return converted(x.any(), dtypes.int64)
    if tol is None:
        return linalg.matrix_rank(_hermitian(x, hermitian), rtol=rtol)
    if rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    return statistics.sum(linalg.svdvals(_hermitian(x, hermitian)) > tol[..., None], axis=-1)


def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, ...]:
    if a.ndim != 2:
        raise linalg.LinAlgError(f"lstsq: NumPy's takes one matrix, not shape {a.shape}")
    x, residuals, rank, values = linalg.lstsq(a, b, rcond=rcond)
    rows, columns = a.shape
    # NumPy leaves the residuals out unless the rank is full, which a trace cannot know.
    if rows <= columns or (not dispatch.current_tracer() and int(rank) < columns):
        residuals = residuals[:0]
    return x, residuals, converted(rank, dtypes.int32), values

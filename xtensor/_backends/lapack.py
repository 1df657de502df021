"""Eigenvalues and singular values of NumPy arrays, for the back ends that compute them here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core.dispatch import quiet
from xtensor._core.errors import LinAlgError
from xtensor._core.matrix_primitives import NOT_CONVERGED

Matrices = NDArray[Any]


def _decompose(function: Callable[..., Any], a: Matrices, **options: Any) -> list[Matrices]:
    """The results of `function`, with NaN for matrices that aren't finite: LAPACK can hang."""
    is_bad = np.asarray(~np.isfinite(a).all(axis=(-2, -1)))
    has_bad = is_bad.any()
    if has_bad:
        a = np.where(is_bad[..., None, None], 0, a)
    try:
        results = quiet.copy().run(function, a, **options)
    except np.linalg.LinAlgError:
        raise LinAlgError(NOT_CONVERGED.format(name=function.__name__)) from None
    results = list(results) if isinstance(results, tuple) else [results]
    if has_bad:
        for result in results:
            result[is_bad] = np.nan
    return results


def _as_complex(results: list[Matrices]) -> list[Matrices]:
    return [x.astype(np.promote_types(x.dtype, np.complex64), copy=False) for x in results]


def eigh(a: Matrices) -> list[Matrices]:
    """Eigenvalues and eigenvectors, from the lower triangle."""
    return _decompose(np.linalg.eigh, np.tril(a))


def eigvalsh(a: Matrices) -> list[Matrices]:
    """Eigenvalues alone, from the lower triangle."""
    return _decompose(np.linalg.eigvalsh, np.tril(a))


def svd(a: Matrices, *, full: bool) -> list[Matrices]:
    """U, the singular values and Vh."""
    return _decompose(np.linalg.svd, a, full_matrices=full)


def svdvals(a: Matrices) -> list[Matrices]:
    """Singular values alone."""
    return _decompose(np.linalg.svdvals, a)


def eig(a: Matrices) -> list[Matrices]:
    """Eigenvalues and eigenvectors, complex even where they could be real."""
    return _as_complex(_decompose(np.linalg.eig, a))


def eigvals(a: Matrices) -> list[Matrices]:
    """Complex eigenvalues alone."""
    return _as_complex(_decompose(np.linalg.eigvals, a))

"""Matrix products through BLAS that stay accurate over long sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PIECE = 4096
_LONG = 2 * _PIECE  # sums up to this length need no care


def matmul(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any] | None = None) -> Any:
    """`np.matmul` for stacks of matrices.

    BLAS sums a product of matrices in blocks, but one with a vector term after term, which in
    single precision loses up to 1% over a million terms. Such a product is done in pieces.
    """
    depth = a.shape[-1]
    if depth <= _LONG or a.dtype.char not in "fF" or 1 not in (a.shape[-2], b.shape[-1]):
        return np.matmul(a, b, out)
    pieces = depth // _PIECE
    end = pieces * _PIECE
    left = a[..., :end].reshape(*a.shape[:-1], pieces, _PIECE).swapaxes(-2, -3)
    right = b[..., :end, :].reshape(*b.shape[:-2], pieces, _PIECE, b.shape[-1])
    total = np.add.reduce(left @ right, -3, np.result_type(a.dtype, np.float64))
    return np.add(total, a[..., end:] @ b[..., end:, :], out=out, dtype=a.dtype)

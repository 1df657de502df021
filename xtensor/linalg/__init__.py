"""Linear algebra on stacks of matrices: the standard's extension, and a few solvers more."""

from xtensor._core.errors import LinAlgError
from xtensor._namespace.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from xtensor.linalg._decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from xtensor.linalg._exponential import expm
from xtensor.linalg._least_squares import lstsq, matrix_rank, pinv
from xtensor.linalg._norms import cond, matrix_norm, norm, vector_norm
from xtensor.linalg._products import cross, diagonal, matrix_power, outer, trace
from xtensor.linalg._systems import (
    cho_solve,
    det,
    inv,
    lu_factor,
    lu_solve,
    slogdet,
    solve,
    solve_triangular,
)

__all__ = [
    "LinAlgError",
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

"""Blocked Cholesky, LU and QR of (count, rows, columns) arrays that are not empty.

A team of threads factorizes a panel of each matrix, and the whole device updates the rest. Small
matrices are a single panel, and many of them share a work group.
"""

from typing import NamedTuple

from xtensor._backends.kernels import blocks
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.blocks import cut, diagonal, panels, strides
from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import Limits, ceil_div, power_of_two
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.errors import LinAlgError, fault_code
from xtensor._core.matrix_primitives import INDEFINITE

_CHOLESKY_SPAN = 128  # the rows of a panel that one team takes
_THREAD_BYTES = 512  # of a matrix in one thread's registers
_PIECE_ROWS = 1024  # a taller, thin matrix is factorized in pieces, each by a team of its own


class LU(NamedTuple):
    """The results of the back end's `lu`, except that `factors` is column-major."""

    factors: Array
    order: Array
    signs: Array
    pivots: Array


def solve_triangular(
    backend: KernelBackend, a: Array, b: Array, *, lower: bool, is_unit: bool, code: int = 0
) -> None:
    """Overwrite `b` with the solution. A zero on the diagonal is reported under `code`."""
    size = a._shape[1]
    for panel in panels(size) if lower else reversed(panels(size)):
        block, known = cut(a, panel, panel), cut(b, panel)
        divisors = None if is_unit else diagonal(block)
        blocks.substitute(backend, block, divisors, known, lower=lower, code=code)
        if rest := range(panel.stop, size) if lower else range(panel.start):
            blocks.subtract_product(backend, cut(b, rest), cut(a, rest, panel), known)


def _cholesky_panel(backend: KernelBackend, panel: Array, out: Array) -> None:
    (count, rows, width), code = panel._shape, fault_code(LinAlgError, INDEFINITE)
    side = min(max(power_of_two(rows), 8), blocks.BLOCK)
    span = side if rows <= side else _CHOLESKY_SPAN
    shares = ceil_div(rows - side, span - side) if rows > side else 1
    numbers = {"rows": rows, "width": width, "shares": shares, "code": code, **strides(a=panel)}

    def launch(limits: Limits) -> None:
        lanes, name = min(span, blocks.team_size(limits)), ("registers.h", "matrix_cholesky.c")
        settings = {"SIDE": side, "LANES": lanes, "OWN": span // lanes}
        arrays = {"a": panel, "out": out}
        blocks.launch_teams(backend, limits, name, count * shares, lanes, arrays, numbers, settings)

    planned(launch, backend.runtime.limits)


def cholesky(backend: KernelBackend, a: Array) -> Array:
    """The lower factor."""
    work, size = backend.copy(a.mT).mT, a._shape[1]
    out = backend.empty(shape=a._shape, dtype=a._dtype).mT
    for panel in panels(size):
        down = range(panel.start, size)
        _cholesky_panel(backend, cut(work, down, panel), cut(out, down, panel))
        if rest := range(panel.stop, size):
            below, corner = cut(out, rest, panel), cut(work, rest, rest)
            blocks.subtract_product(
                backend, corner.mT, below, below.mT, conjugate_a=True, upper_only=True
            )
    return blocks.triangle(backend, out, lower=True)


def lu(backend: KernelBackend, a: Array) -> LU:
    """LU with partial pivoting."""
    work, (count, size, _) = backend.copy(a.mT).mT, a._shape
    pivots = backend.empty(shape=(count, size), dtype=dtypes.int32)
    for panel in panels(size):
        moves = backend.empty(shape=(count, 2, len(panel)), dtype=dtypes.int32)
        arrays, down = {"a": work, "moves": moves, "pivots": pivots}, range(panel.start, size)
        numbers = {"size": size, "first": panel.start, "width": len(panel)}
        blocks.run_strips(backend, "matrix_lu_panel.c", cut(work, down, panel), arrays, numbers)
        side = 8 if size <= 8 else blocks.BLOCK
        blocks.run_teams(
            backend, "matrix_lu_swap.c", count * size, side, arrays, numbers, holds=True
        )
        if rest := range(panel.stop, size):
            beside = cut(work, panel, rest)
            blocks.substitute(backend, cut(work, panel, panel), None, beside, lower=True)
            blocks.subtract_product(backend, cut(work, rest, rest), cut(work, rest, panel), beside)
    return LU(work, *row_order(backend, pivots, a._dtype), pivots)


def fits_a_thread(a: Array, limits: Limits) -> bool:
    """Whether `solve_small` takes these matrices."""
    return limits.is_gpu and a._shape[1] ** 2 * a._dtype.itemsize <= _THREAD_BYTES


def solve_small(backend: KernelBackend, a: Array, b: Array, code: int) -> Array:
    """The solutions, in one launch. A singular matrix is reported under `code`."""
    out = backend.empty(shape=b._shape, dtype=b._dtype)
    count, size, columns = b._shape
    numbers = {"count": count, "columns": columns, "code": code, **strides(a=a, b=b)}
    name, arrays = ("registers.h", "matrix_solve.c"), {"a": a, "b": b, "out": out}
    blocks.run(backend, name, count * columns, arrays, numbers, SIZE=size)
    return out


def row_order(backend: KernelBackend, pivots: Array, dtype: DType) -> tuple[Array, Array]:
    """The order of rows that contiguous `pivots` lead to, and its sign in `dtype`."""
    order = backend.empty(shape=pivots._shape, dtype=dtypes.int64)
    signs = backend.empty(shape=pivots._shape[:-1], dtype=dtype)
    arrays = {"signs": signs, "pivots": pivots, "order": order}
    numbers = {"count": signs.size, "size": pivots._shape[-1]}
    blocks.run(backend, "matrix_order.c", order.size, arrays, numbers)
    return order, signs


def reorder(backend: KernelBackend, b: Array, order: Array) -> Array:
    """A copy of `b` with each matrix's rows in its `order`."""
    out = backend.empty(shape=b._shape, dtype=b._dtype)
    arrays, numbers = {"x": b, "order": order, "out": out}, blocks.sizes(b) | strides(x=b)
    backend.launcher.run_template("matrix_reorder.c", b.size, arrays, numbers)
    return out


def determinant(backend: KernelBackend, of: LU, *, as_logarithm: bool) -> list[Array]:
    """The determinant alone, or its sign and the logarithm of its magnitude."""
    factors, (count, size, _) = of.factors, of.factors._shape
    out = backend.empty(shape=(count,), dtype=factors._dtype)
    logarithms = backend.empty(shape=(count,), dtype=dtypes.real_of(factors._dtype))
    arrays = {"factors": factors, "signs": of.signs, "out": out, "logarithms": logarithms}
    numbers = {"count": count, "size": size, "as_logarithm": as_logarithm}
    blocks.run(backend, "matrix_determinant.c", count, arrays, numbers)
    return [out, logarithms] if as_logarithm else [out]


class Reflectors(NamedTuple):
    """The product of a panel's reflectors: I - V T⁻¹ Vᴴ.

    T is the upper triangle of `overlaps`, which is Vᴴ V, with `divisors` on its diagonal.
    """

    transposed: Array  # of V
    overlaps: Array
    divisors: Array

    @classmethod
    def of(cls, backend: KernelBackend, transposed: Array, divisors: Array) -> "Reflectors":
        """Those that are the rows of `transposed`."""
        overlaps = blocks.product(backend, transposed, transposed.mT, conjugate_a=True)
        return cls(transposed, overlaps, divisors)

    def apply(self, backend: KernelBackend, c: Array, *, adjoint: bool) -> None:
        """Multiply `c` from the left, in place."""
        weights = blocks.product(backend, self.transposed, c, conjugate_a=True)
        t = self.overlaps.mT if adjoint else self.overlaps
        blocks.substitute(backend, t, self.divisors, weights, lower=adjoint, conjugate=adjoint)
        blocks.subtract_product(backend, c, self.transposed.mT, weights)


def _reflect_panel(backend: KernelBackend, panel: Array) -> Reflectors:
    """Leave R at the top of `panel`, and give the reflectors that made it."""
    (count, rows, width), dtype = panel._shape, panel._dtype
    vectors = backend.empty(shape=(count, width, rows), dtype=dtype)
    divisors = backend.empty(shape=(count, width), dtype=dtype)
    arrays = {"a": panel, "vectors": vectors, "divisors": divisors}
    numbers = {"rows": rows, "width": width, **strides(a=panel)}
    blocks.run_strips(backend, "matrix_qr_panel.c", panel, arrays, numbers, sums_columns=True)
    return Reflectors.of(backend, vectors, divisors)


def _triangularize(
    backend: KernelBackend, a: Array
) -> tuple[Array, list[tuple[range, Reflectors]]]:
    """A copy with R in its upper triangle, and the reflectors of each panel with their rows."""
    (_, rows, columns), work, steps = a._shape, backend.copy(a), []
    for panel in panels(min(rows, columns)):
        down = range(panel.start, rows)
        reflectors = _reflect_panel(backend, cut(work, down, panel))
        if rest := range(panel.stop, columns):
            reflectors.apply(backend, cut(work, down, rest), adjoint=True)
        steps.append((down, reflectors))
    return work, steps


def _pieces(backend: KernelBackend, a: Array) -> Array | None:
    """The rows of very tall matrices, with some zeros, as a longer stack of lower ones."""
    count, rows, columns = a._shape
    if rows <= 4 * (height := max(_PIECE_ROWS, 8 * columns)):
        return None
    pieces = ceil_div(rows, height)
    height = ceil_div(rows, pieces)
    padded = backend.zeros((count, pieces * height, columns), a._dtype)
    backend.write(cut(padded, range(rows)), a)
    return views.reshape(padded, (count * pieces, height, columns))


def _on_top(triangles: Array, count: int) -> Array:
    pieces, columns, _ = triangles._shape
    return views.reshape(triangles, (count, pieces // count * columns, columns))


def r_factor(backend: KernelBackend, a: Array) -> Array:
    """The R of the reduced `qr`, at half the cost."""
    if (pieces := _pieces(backend, a)) is not None:
        return r_factor(backend, _on_top(r_factor(backend, pieces), a._shape[0]))
    work = _triangularize(backend, a)[0]
    return blocks.triangle(backend, cut(work, range(min(a._shape[1:]))), lower=False)


def qr(backend: KernelBackend, a: Array, complete: bool) -> list[Array]:
    """Q and R."""
    count, rows, columns = a._shape
    if not complete and (pieces := _pieces(backend, a)) is not None:
        q, triangles = qr(backend, pieces, complete=False)
        mix, r = qr(backend, _on_top(triangles, count), complete=False)
        q = backend.matmul(q, views.reshape(mix, triangles._shape))
        q = views.reshape(q, (count, q.size // (count * columns), columns))
        return [backend.copy(cut(q, range(rows))), r]
    work, steps = _triangularize(backend, a)
    inner = rows if complete else min(rows, columns)
    q = blocks.identity(backend, (count, rows, inner), a._dtype)
    for down, reflectors in reversed(steps):
        reflectors.apply(backend, cut(q, down, range(down.start, inner)), adjoint=False)
    return [q, blocks.triangle(backend, cut(work, range(inner)), lower=False)]

"""Eigenvalues and singular values of (count, rows, columns) arrays that are not empty.

A matrix that fits local memory takes Jacobi's method, and a larger one `tridiagonal`.
"""

from xtensor._backends.kernels import blocks, factorizations, tridiagonal
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.blocks import cut
from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import Limits, power_of_two
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.errors import LinAlgError, fault_code
from xtensor._core.matrix_primitives import NOT_CONVERGED
from xtensor._core.primitives import MAX

_LARGEST_SIDE = 64
_CAPPED_SIDE = 16  # where a thread's trips are limited


def normalized(backend: KernelBackend, a: Array) -> tuple[Array, Array]:
    """A contiguous stack whose largest elements are near 1, and the unit of each matrix.

    Its elements can be squared. One that isn't finite becomes zeros, with the unit NaN.
    """
    a, real = backend.contiguous(a), dtypes.real_of(a._dtype)
    count, cells = a._shape[0], a.size // a._shape[0]
    parts = views.reinterpret(views.reshape(a, (count, cells)), real)
    sizes = backend.map(ops.ABS, (parts,), parts._shape, real)
    largest = backend.reduce(MAX, sizes, axes=(1,), keepdims=False)
    out = backend.empty(shape=a._shape, dtype=a._dtype)
    units = backend.empty(shape=largest._shape, dtype=real)
    arrays = {"x": a, "largest": largest, "out": out, "units": units}
    blocks.run(backend, "matrix_normalize.c", a.size, arrays, {"count": count, "cells": cells})
    return out, units


def restored(
    backend: KernelBackend, results: list[Array], scaled: int, units: Array
) -> list[Array]:
    """Undo `normalized` in place: result number `scaled` grows with the matrix."""
    ones = backend.map(ops.DIVIDE, (units, units), units._shape, units._dtype)  # or NaN
    for position, x in enumerate(results):
        factors = backend.copy(units if position == scaled else ones, x._dtype)
        factors = views.reshape(factors, units._shape + (1,) * (x.ndim - 1))
        backend.map(ops.MULTIPLY, (x, factors), x._shape, x._dtype, x)
    return results


def _hermitian(backend: KernelBackend, x: Array, shift: int = 0) -> Array:
    count, size = x._shape[0], x._shape[1] + shift
    out = backend.empty(shape=(count, size, size), dtype=x._dtype)
    numbers = {"count": count, "size": size, "shift": shift, **blocks.strides(x=x)}
    blocks.run(backend, "matrix_hermitian.c", out.size, {"x": x, "out": out}, numbers)
    return out


def _side(a: Array) -> int:
    return max(power_of_two(max(a._shape[1:])), 4)


def _teams_that_fit(a: Array, limits: Limits) -> int:
    """How many such matrices Jacobi's kernel can have in local memory."""
    side, itemsize = _side(a), a._dtype.itemsize
    if side > (_CAPPED_SIDE if limits.trips else _LARGEST_SIDE):
        return 0
    room = limits.local_bytes - 8 * limits.group_size - 256
    return max(room, 0) // (side * ((2 * side + 4) * itemsize + 4))


def _jacobi(backend: KernelBackend, a: Array, *, is_hermitian: bool) -> tuple[Array, ...]:
    """The values and vectors; or else `a @ V`, the singular values and Vh."""
    (count, _, columns), side = a._shape, _side(a)
    values = backend.empty(shape=(count, columns), dtype=dtypes.real_of(a._dtype))
    vectors = backend.empty(shape=(count, columns, columns), dtype=a._dtype)
    left = vectors if is_hermitian else backend.empty(shape=a._shape, dtype=a._dtype)
    arrays = {"a": a, "values": values, "vectors": vectors, "left": left}
    code = fault_code(LinAlgError, NOT_CONVERGED.format(name="eigh" if is_hermitian else "svd"))
    numbers = blocks.sizes(a) | blocks.strides(a=a) | {"code": code}

    def launch(limits: Limits) -> None:
        lanes = min(side * side // 4, limits.group_size)
        size = min(power_of_two(_teams_that_fit(a, limits) + 1) // 2 * lanes, limits.group_size)
        settings = {"SIDE": side, "LANES": lanes, "HERMITIAN": int(is_hermitian)}
        name, threads = "matrix_jacobi.c", count * lanes
        blocks.run(backend, name, threads, arrays, numbers, group_size=size, **settings)

    planned(launch, backend.runtime.limits)
    return (values, vectors) if is_hermitian else (left, values, vectors)


def eigh(backend: KernelBackend, a: Array, with_vectors: bool) -> list[Array]:
    """The values, and perhaps the vectors, from the lower triangle."""
    if _teams_that_fit(a, backend.runtime.limits):
        return list(_jacobi(backend, a, is_hermitian=True)[: 1 + with_vectors])
    a, units = normalized(backend, _hermitian(backend, a))
    return restored(backend, tridiagonal.solve(backend, a, a._shape[1] * with_vectors), 0, units)


def _orthonormal(backend: KernelBackend, x: Array, *, full: bool) -> Array:
    """Each column without its parts along the earlier ones, at length 1; any if nothing is left."""
    q, r = factorizations.qr(backend, x, complete=full)
    numbers = blocks.sizes(q) | blocks.strides(r=r) | {"width": x._shape[2]}
    blocks.run(backend, "matrix_orient.c", q.size, {"q": q, "r": r}, numbers)
    return q


def _polished(backend: KernelBackend, q: Array) -> Array:
    """A Newton step to orthonormal columns: in QR, the rounding of equal elements adds up."""
    excess, out = blocks.product(backend, q.mT, q, conjugate_a=True), backend.copy(q)
    parts = views.reinterpret(excess, dtypes.real_of(q._dtype))
    backend.map(ops.MULTIPLY, (parts, 0.5), parts._shape, parts._dtype, parts)
    lengths = blocks.diagonal(excess).real
    backend.map(ops.SUBTRACT, (lengths, 0.5), lengths._shape, lengths._dtype, lengths)
    blocks.subtract_product(backend, out, q, excess)
    return out


def _small_svd(backend: KernelBackend, a: Array, full: bool | None) -> tuple[Array, ...]:
    left, values, vh = _jacobi(backend, a, is_hermitian=False)
    return (values,) if full is None else (_orthonormal(backend, left, full=full), values, vh)


def _square_svd(backend: KernelBackend, a: Array, *, with_vectors: bool) -> list[Array]:
    """From [[0, Aᴴ], [A, 0]], which has the eigenvalues ±s with the vectors (v, ±u).

    That squares nothing. The vectors of a small s mix with those of its neighbours' negatives, by
    eps / s; so making them orthonormal, from the largest s down, moves the product by only eps.
    """
    count, size, _ = a._shape
    both, *found = tridiagonal.solve(backend, _hermitian(backend, a, size), size * with_vectors)
    ends = views.flip(both[:, size:], 1), both[:, :size]
    values = backend.map(ops.SUBTRACT, ends, (count, size), both._dtype)  # so none is negative
    backend.map(ops.MULTIPLY, (values, 0.5), values._shape, values._dtype, values)
    if not with_vectors:
        return [values]
    halves = views.flip(views.reshape(found[0], (2 * count, size, size)), 2)
    vectors = _orthonormal(backend, halves, full=False)
    vectors = _polished(backend, vectors)
    v = vectors[0::2].mT
    vh = backend.map(ops.CONJ if a._dtype.kind == "c" else ops.CAST, (v,), v._shape, v._dtype)
    return [backend.copy(vectors[1::2]), values, vh]


def svd(backend: KernelBackend, a: Array, full: bool | None) -> list[Array]:
    """U, the values and Vh; the values alone if `full` is None."""
    _, rows, columns = a._shape
    if rows < columns:
        return [backend.copy(x.mT) if x.ndim == 3 else x for x in svd(backend, a.mT, full)[::-1]]
    if _teams_that_fit(a, backend.runtime.limits):
        return list(_small_svd(backend, a, full))
    a, units = normalized(backend, a)
    if rows == columns:
        results = _square_svd(backend, a, with_vectors=full is not None)
    elif full is None:
        results = svd(backend, factorizations.r_factor(backend, a), None)
    else:
        q, r = factorizations.qr(backend, a, complete=full)
        u, values, vh = svd(backend, cut(r, range(columns)), False)
        leading = cut(q, range(rows), range(columns))
        u = backend.matmul(leading, u)
        if full:
            backend.write(leading, u)
        results = [q if full else u, values, vh]
    return restored(backend, results, int(full is not None), units)

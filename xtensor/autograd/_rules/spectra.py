"""Derivatives of eigenvalues, singular values, their vectors, and the pseudo-inverse.

Complex vectors of `eigh` and `svd` reach a user only with their phases fixed by ordinary ops, so
no gradient here depends on a phase.
"""

import math
from typing import Any

from xtensor._core import matrix_primitives as primitives
from xtensor._core.array import Array
from xtensor._core.elementwise import where
from xtensor._namespace import statistics, utility
from xtensor._namespace.creation import positions, zeros_like
from xtensor._namespace.searching import argmax
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._rules.define import chain, derivative, follow_results
from xtensor.autograd._rules.matrices import (
    constant,
    from_lower,
    on_diagonal,
    refuse,
    rounding,
    undefined,
)
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape
from xtensor.linalg import solve
from xtensor.linalg._common import adjoint, decompose

Gradients = tuple[Array | None, ...]
Results = tuple[Array, ...]

_REPEATED = (
    "{}: the vectors of repeated values have no derivative; if only the values matter, use "
    "linalg.{}, or else perturb the matrix"
)


def _is_used(of_values: Array | None, *of_vectors: Array) -> Array:
    """Which vectors a gradient depends on.

    A value's gradient counts too: in V f(w) Vᴴ, a vector's own gradient is zero where f(w) is.
    """
    is_used = utility.any(of_vectors[0] != 0, axis=-2)
    for g in of_vectors[1:]:
        is_used = is_used | utility.any(g != 0, axis=-2)
    return is_used if of_values is None else is_used | (of_values != 0)


def _reciprocal(x: Array, is_pole: Array) -> Array:
    return where(is_pole, math.nan, 1 / where(is_pole, 1, x))


def _inverse_gaps(values: Array, is_used: Array, message: str) -> Array:
    """1 / (values[j] - values[i]) off the diagonal. An error if a used value is repeated."""
    gaps = values[..., None, :] - values[..., :, None]
    is_repeated = abs(gaps) <= rounding(values) * abs(values)[..., None, :]
    refuse(is_repeated & ~on_diagonal(gaps) & is_used[..., None, :], message)
    return where(on_diagonal(gaps), 0, _reciprocal(gaps, is_repeated))


def _with_diagonal(inner: Array, of_values: Array | None) -> Array:
    if of_values is None:
        return inner
    return inner + where(on_diagonal(inner), of_values[..., None, :], 0)


def _eigh(g: Gradients, out: Results) -> Array:
    (of_values, of_vectors), (values, vectors) = g, out
    if of_vectors is None:
        assert of_values is not None
        return from_lower(vectors * of_values[..., None, :] @ adjoint(vectors))
    turns = adjoint(vectors) @ of_vectors
    message = _REPEATED.format("eigh", "eigvalsh")
    gaps = _inverse_gaps(values, _is_used(of_values, of_vectors), message)
    inner = _with_diagonal(chain((turns - adjoint(turns)) / 2, gaps), of_values)
    return from_lower(vectors @ inner @ adjoint(vectors))


def _reduced_svd(
    of_u: Array, of_s: Array | None, of_v: Array, u: Array, s: Array, v: Array
) -> Array:
    is_used = _is_used(of_s, of_u, of_v)
    gaps = _inverse_gaps(s, is_used, _REPEATED.format("svd", "svdvals"))
    if u._shape != v._shape or u._dtype.kind == "c":
        refuse(
            is_used & (s == 0),
            "svd: the vectors of a zero singular value have no derivative; leave them out, or "
            "use linalg.svdvals or linalg.pinv",
        )
    sums = s[..., None, :] + s[..., :, None]
    left, right = adjoint(u) @ of_u, adjoint(v) @ of_v
    together, apart = left + right, left - right
    inner = chain((together - adjoint(together)) / 2, gaps)
    inner = inner + chain((apart - adjoint(apart)) / 2, _reciprocal(sums, sums == 0))
    inner, inverse = _with_diagonal(inner, of_s), _reciprocal(s, s == 0)[..., None, :]
    if u._shape[-2] > v._shape[-2]:  # the longer vectors can also turn out of their own span
        return (u @ inner + chain(of_u - u @ left, inverse)) @ adjoint(v)
    if u._shape[-2] < v._shape[-2]:
        return u @ (inner @ adjoint(v) + adjoint(chain(of_v - v @ right, inverse)))
    return u @ inner @ adjoint(v)


def _svd(g: Gradients, out: Results) -> Array:
    (of_u, of_s, of_vh), (u, s, vh), count = g, out, out[1]._shape[-1]
    if of_u is None and of_vh is None:
        assert of_s is not None
        return u[..., :count] * of_s[..., None, :] @ vh[..., :count, :]
    of_u = zeros_like(u) if of_u is None else of_u
    of_v = zeros_like(vh) if of_vh is None else of_vh
    of_v, v = adjoint(of_v), adjoint(vh)
    total = _reduced_svd(
        of_u[..., :count], of_s, of_v[..., :count], u[..., :count], s, v[..., :count]
    )
    for each in (of_u, of_v):
        if each._shape[-1] > count:
            message = (
                "svd: the vectors beyond the first min(M, N) are arbitrary, and have no "
                "derivative; pass full_matrices=False"
            )
            total = total + undefined(each, positions(each, -1) >= count, message)
    return total


def _without_phase(g: Array, vectors: Array) -> Array:
    """The gradient for eigenvectors of any phase, from that for LAPACK's, with one real element."""
    real_sizes = where(vectors.imag == 0, abs(vectors.real), -1)
    is_anchor = positions(vectors, -2) == argmax(real_sizes, axis=-2, keepdims=True)
    turn = statistics.sum((vectors.conj() * g).imag, axis=-2, keepdims=True)
    return g - 1j * where(is_anchor, turn / where(is_anchor, vectors.real, 1), 0)


def _eig(g: Gradients, x: Array, out: Results) -> Array | None:
    (of_values, of_vectors), (values, vectors) = g, out
    if not x.size:
        return None
    overlaps = adjoint(vectors) @ vectors
    refuse(
        (abs(overlaps) > 1 - rounding(values)) & ~on_diagonal(overlaps),
        "eig: a matrix is defective, and its eigenvalues have no derivative; perturb it",
    )
    inner = zeros_like(vectors)
    if of_vectors is not None:
        turns = adjoint(vectors) @ _without_phase(of_vectors, vectors)
        stretches = statistics.sum((vectors.conj() * of_vectors).real, axis=-2, keepdims=True)
        message = _REPEATED.format("eig", "eigvals")
        gaps = _inverse_gaps(values, _is_used(of_values, of_vectors), message)
        inner = chain(turns - overlaps * stretches, gaps)
    total = solve(adjoint(vectors), _with_diagonal(inner, of_values) @ adjoint(vectors))
    return total if x._dtype.kind == "c" else total.real


def _eigvals(g: Array, x: Array, out: Array) -> Array | None:
    """This is met only in a recorded program: `linalg.eigvals` calls `eig` under a gradient."""
    if not x.size:
        return None
    values, vectors = decompose(primitives.EIG, x)
    tolerance = math.sqrt(rounding(out)) * statistics.max(abs(out), axis=-1, keepdims=True)
    message = "eigvals: the eigenvectors came in another order; use linalg.eig(x).eigenvalues"
    refuse(abs(values - out) > tolerance, message)
    return _eig((g, None), x, (values, vectors))


def _at_constant_rank(g: Array, a: Array, p: Array) -> Array:
    """Golub and Pereyra's derivative of the pseudo-inverse `p`, through the smaller squares."""
    if a._shape[-2] < a._shape[-1]:
        return _at_constant_rank(g.mT, a.mT, p.mT).mT
    ph = adjoint(p)
    columns, rows = adjoint(g) @ (p @ ph), p @ adjoint(g)
    return columns - a @ (p @ columns) + ph @ (rows - rows @ (p @ a) - g @ ph)


def _for_dropped_values(g: Array, u: Array, s: Array, vh: Array, kept: Array) -> Array:
    """What Golub and Pereyra leave out if the singular values that were dropped aren't zero."""
    # Cutting the vectors off keeps repeated values from harming higher derivatives at full rank.
    drops = ~utility.all(kept, axis=-1)[..., None, None]
    u, vh = where(drops, u, 0), where(drops, vh, 0)
    large, is_pair = where(kept, s, 1)[..., :, None], kept[..., :, None] & ~kept[..., None, :]
    ratios = where(is_pair, s[..., None, :] / large, 0)
    crossed = ratios / large / large / (1 - ratios**2)
    direct, turns = crossed * ratios, vh @ g @ u
    return u @ ((direct + direct.mT) * adjoint(turns) + (crossed + crossed.mT) * turns) @ vh


def _pinv(tape: Tape, operands: tuple[Any, ...], _: dict[str, Any], result: Any) -> Step | None:
    """This avoids the derivative of the SVD, which has poles where that of `pinv` has none."""
    source = tape.place(operands[1])
    if source is None:
        return None
    saved, take = [save(x) for x in (result, *operands[1:])], follow_results(tape, result)

    def step(cotangents: Cotangents) -> None:
        if (g := take(cotangents)) is None or not g.size:
            return
        p, a, u, s, vh, kept = map(restore, saved)
        largest = constant(s)[..., None, :1]
        unit = where(largest > 0, largest, 1)  # so that no product of inverses overflows
        total = _at_constant_rank(g / unit, a / unit, p * unit)
        total = total + _for_dropped_values(g / unit, u, s / unit[..., 0], vh, kept)
        cotangents.add(source, total / unit, is_new=True)

    return step


derivative(primitives.EIGH, _eigh)
derivative(primitives.EIGVALSH, lambda g, x: _eigh((g, None), tuple(decompose(primitives.EIGH, x))))
derivative(primitives.SVD, _svd)
derivative(
    primitives.SVDVALS,
    lambda g, x: _svd((None, g, None), tuple(decompose(primitives.SVD, x, full=False))),
)
derivative(primitives.EIG, _eig)
derivative(primitives.EIGVALS, _eigvals)
RULES[primitives.PINV] = _pinv

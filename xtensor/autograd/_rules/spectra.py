"""Derivatives of eigenvalues, singular values, their vectors, and the pseudo-inverse.

Complex vectors of `eigh` and `svd` reach a user only with their phases fixed by ordinary ops, so
no gradient here depends on a phase.
"""

import math
from typing import Any

from xtensor._core import matrix_primitives as primitives
from xtensor._core.array import Array
from xtensor._core.dispatch import derivative_order
from xtensor._core.elementwise import constant, where
from xtensor._namespace import statistics, utility
from xtensor._namespace.creation import positions, zeros_like
from xtensor._namespace.searching import argmax
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._rules.define import chain, follow_results
from xtensor.autograd._rules.matrices import (
    Use,
    arbitrary,
    decomposition,
    from_lower,
    on_diagonal,
    refuse,
    rounding,
)
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape
from xtensor.linalg import inv, solve, vector_norm
from xtensor.linalg._common import adjoint, decompose

_REPEATED = (
    "{}: the vectors of repeated values have no derivative, and values count as repeated if they "
    "differ by no more than the largest one's rounding; slice out the vectors that you need, use "
    "linalg.{} if only the values matter, or perturb the matrix. A second derivative of any "
    "vector reads all the others"
)


def _errors(values: Array) -> Array:
    """How far rounding may have moved each value. The largest sets that for the smallest too."""
    sizes = abs(constant(values))
    unit = rounding(values)
    return sizes * unit + statistics.max(sizes, axis=-1, keepdims=True) * unit


def _are_repeated(values: Array, errors: Array) -> Array:
    """For each two different positions, whether their values can't be told apart."""
    gaps = abs(constant(values)[..., None, :] - constant(values)[..., :, None])
    return (gaps <= errors[..., None, :] + errors[..., :, None]) & ~on_diagonal(gaps)


def _reciprocal(x: Array, is_pole: Array) -> Array:
    return where(is_pole, math.nan, 1 / where(is_pole, 1, x))


def _inverse_gaps(values: Array, are_repeated: Array) -> Array:
    """1 / (values[j] - values[i]) off the diagonal; NaN, which `jvp` shows, for repeated ones."""
    gaps = values[..., None, :] - values[..., :, None]
    return where(on_diagonal(gaps), 0, _reciprocal(gaps, are_repeated | on_diagonal(gaps)))


def _columns(is_read: Array) -> Array:
    return utility.any(is_read, axis=-2, keepdims=True)


def _with_diagonal(inner: Array, of_values: Array | None) -> Array:
    if of_values is None:
        return inner
    return inner + where(on_diagonal(inner), of_values[..., None, :], 0)


def _needed(use: Use, number: int, vectors: Array) -> Array:
    """The vectors that the gradient depends on, so that a higher derivative reads no others.

    That is all of them if any was read, and else those whose value, in result `number`, was.
    """
    if number not in use.reads:
        return vectors
    is_needed = use.reads[number][..., None, :]
    for other, is_read in use.reads.items():
        if other != number:
            is_needed = is_needed | utility.any(is_read, axis=(-2, -1), keepdims=True)
    return where(is_needed, vectors, 0)


def _by_values(of_values: Array | None, left: Array, right: Array) -> Array:
    assert of_values is not None
    return left * of_values[..., None, :] @ adjoint(right)


def _eigh(use: Use, values: Array, vectors: Array) -> Array:
    of_values, of_vectors = use.gradients
    vectors = _needed(use, 0, vectors)
    if of_vectors is None:
        return from_lower(_by_values(of_values, vectors, vectors))
    are_repeated = _are_repeated(values, _errors(values))
    use.refuse(are_repeated & _columns(use.reads[1]), _REPEATED.format("eigh", "eigvalsh"))
    turns = adjoint(vectors) @ of_vectors
    inner = chain((turns - adjoint(turns)) / 2, _inverse_gaps(values, are_repeated))
    return from_lower(vectors @ _with_diagonal(inner, of_values) @ adjoint(vectors))


def _eigvalsh(use: Use, _: Array, x: Array) -> Array:
    vectors = _needed(use, 0, decompose(primitives.EIGH, x)[1])
    return from_lower(_by_values(use.gradients[0], vectors, vectors))


def _reduced_svd(use: Use, of_u: Array, of_v: Array, u: Array, s: Array, v: Array) -> Array:
    count, is_complex, errors = s._shape[-1], u._dtype.kind == "c", _errors(s)
    reads_u, reads_v = _columns(use.reads[0][..., :count]), _columns(use.reads[2].mT[..., :count])
    are_repeated, is_zero = _are_repeated(s, errors), (s <= 2 * errors)[..., None, :]
    use.refuse(are_repeated & (reads_u | reads_v), _REPEATED.format("svd", "svdvals"))
    # Such a vector is any one from a larger space, or has any phase against its partner.
    for is_read, own, other in ((reads_u, u, v), (reads_v, v, u)):
        if is_complex or own._shape[-2] > other._shape[-2]:
            use.refuse(
                is_zero & is_read,
                "svd: the vectors of a zero singular value have no derivative; leave them out, or "
                "use linalg.svdvals or linalg.pinv",
            )
    sums = s[..., None, :] + s[..., :, None]
    inverse_sums = _reciprocal(sums, is_zero & is_zero.mT)
    if not is_complex:
        inverse_sums = where(on_diagonal(sums), 0, inverse_sums)
    left, right = adjoint(u) @ of_u, adjoint(v) @ of_v
    together, apart = left + right, left - right
    inner = chain((together - adjoint(together)) / 2, _inverse_gaps(s, are_repeated))
    inner = inner + chain((apart - adjoint(apart)) / 2, inverse_sums)
    inner, inverse = _with_diagonal(inner, use.gradients[1]), _reciprocal(s[..., None, :], is_zero)
    if u._shape[-2] > v._shape[-2]:  # the longer vectors can also turn out of their own span
        return (u @ inner + chain(of_u - u @ left, inverse)) @ adjoint(v)
    if u._shape[-2] < v._shape[-2]:
        return u @ (inner @ adjoint(v) + adjoint(chain(of_v - v @ right, inverse)))
    return u @ inner @ adjoint(v)


def _svd(use: Use, u: Array, s: Array, vh: Array) -> Array:
    (of_u, of_s, of_vh), count = use.gradients, s._shape[-1]
    left, right = (_needed(use, 1, each[..., :count]) for each in (u, adjoint(vh)))
    if of_u is None and of_vh is None:
        return _by_values(of_s, left, right)
    of_u = zeros_like(u) if of_u is None else of_u
    of_v = adjoint(zeros_like(vh) if of_vh is None else of_vh)
    total = _reduced_svd(use, of_u[..., :count], of_v[..., :count], left, s, right)
    for each in (of_u, of_v):
        if each._shape[-1] > count:
            message = (
                "svd: the vectors beyond the first min(M, N) are arbitrary, and have no "
                "derivative; pass full_matrices=False"
            )
            total = total + arbitrary(each, count, message)
    return total


def _svdvals(use: Use, _: Array, x: Array) -> Array:
    u, _, vh = decompose(primitives.SVD, x, full=False)
    return _by_values(use.gradients[0], _needed(use, 0, u), _needed(use, 0, adjoint(vh)))


def _without_phase(g: Array, vectors: Array) -> Array:
    """The gradient for eigenvectors of any phase, from that for LAPACK's, with one real element."""
    real_sizes = where(vectors.imag == 0, abs(vectors.real), -1)
    is_anchor = positions(vectors, -2) == argmax(real_sizes, axis=-2, keepdims=True)
    turn = statistics.sum((vectors.conj() * g).imag, axis=-2, keepdims=True)
    return g - 1j * where(is_anchor, turn / where(is_anchor, vectors.real, 1), 0)


def _eig(use: Use, values: Array, vectors: Array, x: Array) -> Array:
    of_values, of_vectors = (*use.gradients, None)[:2]
    defective = "eig: a matrix is defective, and its eigenvalues have no derivative; perturb it"
    overlaps, unit = adjoint(vectors) @ vectors, rounding(values)
    refuse((abs(overlaps) > 1 - unit) & ~on_diagonal(overlaps), defective)
    left, right = abs(inv(constant(vectors))).mT, abs(constant(vectors))
    # To first order, this is how far each value moves if each element of `x` is rounded.
    moves = statistics.sum(left * (abs(constant(x)) @ right), axis=-2) * unit
    are_repeated = _are_repeated(values, _errors(values) + moves)
    # Rounding splits a defective value into several, with condition numbers from 1 / sqrt(eps) up.
    conditions = vector_norm(left, axis=-2, keepdims=True)
    refuse(are_repeated & (conditions > unit**-0.4), defective)
    inner = zeros_like(vectors)
    if of_vectors is not None:
        use.refuse(are_repeated & _columns(use.reads[1]), _REPEATED.format("eig", "eigvals"))
        turns = adjoint(vectors) @ _without_phase(of_vectors, vectors)
        stretches = statistics.sum((vectors.conj() * of_vectors).real, axis=-2, keepdims=True)
        inner = chain(turns - overlaps * stretches, _inverse_gaps(values, are_repeated))
    total = solve(adjoint(vectors), _with_diagonal(inner, of_values) @ adjoint(vectors))
    return total if x._dtype.kind == "c" else total.real


def _eigvals(use: Use, out: Array, x: Array) -> Array:
    """This is met only in a recorded program: `linalg.eigvals` calls `eig` under a gradient."""
    values, vectors = decompose(primitives.EIG, x)
    tolerance = math.sqrt(rounding(out)) * statistics.max(abs(out), axis=-1, keepdims=True)
    message = "eigvals: the eigenvectors came in another order; use linalg.eig(x).eigenvalues"
    refuse(abs(values - out) > tolerance, message)
    return _eig(use, values, vectors, x)


def _at_constant_rank(g: Array, a: Array, p: Array) -> Array:
    """Golub and Pereyra's derivative of the pseudo-inverse `p`, through the smaller squares."""
    if a._shape[-2] < a._shape[-1]:
        return _at_constant_rank(g.mT, a.mT, p.mT).mT
    ph = adjoint(p)
    columns, rows = adjoint(g) @ (p @ ph), p @ adjoint(g)
    return columns - a @ (p @ columns) + ph @ (rows - rows @ (p @ a) - g @ ph)


def _for_dropped_values(
    g: Array, u: Array, s: Array, vh: Array, kept: Array, dropped: Array, order: int
) -> Array:
    """What Golub and Pereyra leave out if the singular values that were dropped aren't zero.

    It is a series in their ratios to the kept values, here without the powers up to `order`.
    """
    # Cutting the other vectors off keeps repeated values from harming higher derivatives.
    counts = utility.any(dropped, axis=-1, keepdims=True) & (kept | dropped)
    u, vh = where(counts[..., None, :], u, 0), where(counts[..., :, None], vh, 0)
    is_pair = kept[..., :, None] & dropped[..., None, :]
    large = where(is_pair, s[..., :, None], 1)
    ratios = where(is_pair, s[..., None, :], 0) / large
    common, turns = 1 / large / large / (1 - ratios**2), vh @ g @ u
    crossed = common * ratios ** (1 + (order + 1) // 2 * 2)
    direct = common * ratios ** (2 + order // 2 * 2)
    return u @ ((direct + direct.mT) * adjoint(turns) + (crossed + crossed.mT) * turns) @ vh


def _first_powers(g: Array, a: Array, p: Array, order: int) -> Array:
    """That series up to the power `order`, from the dropped part of `a` and without any vector."""
    if a._shape[-2] < a._shape[-1]:
        return _first_powers(g.mT, a.mT, p.mT, order).mT
    rest, ph = a - a @ (p @ a), adjoint(p)
    # Kept on the left and dropped on the right, and the other way round.
    one, other, total = ph @ (p @ adjoint(g)), adjoint(g) @ (p @ ph), zeros_like(a)
    for _ in range(order):
        one, other = ph @ (adjoint(other) @ rest), rest @ (adjoint(one) @ ph)
        total = total + one + other
    return total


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
        g, a, p, s = g / unit, a / unit, p * unit, s / unit[..., 0]
        total, order, dropped = _at_constant_rank(g, a, p), derivative_order(s), ~kept
        if order:  # zeros matter to these derivatives, but their vectors have none
            drops = utility.any(dropped, axis=-1)[..., None, None]
            total = total + where(drops, _first_powers(g, a, p, order), 0)
            dropped = dropped & (s > 4 * _errors(s))
        total = total + _for_dropped_values(g, u, s, vh, kept, dropped, order)
        cotangents.add(source, total / unit, is_new=True)

    return step


decomposition(primitives.EIGH, _eigh, watched=(1,))
decomposition(primitives.EIGVALSH, _eigvalsh, watched=(), keeps_operand=True)
decomposition(primitives.SVD, _svd, watched=(0, 2))
decomposition(primitives.SVDVALS, _svdvals, watched=(), keeps_operand=True)
decomposition(primitives.EIG, _eig, watched=(1,), keeps_operand=True)
decomposition(primitives.EIGVALS, _eigvals, watched=(), keeps_operand=True)
RULES[primitives.PINV] = _pinv

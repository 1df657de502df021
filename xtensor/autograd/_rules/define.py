"""How a derivative is written down.

A formula is a function whose parameter names say what it needs, and only that is kept for it:

- `g`, which comes first: the gradient of the result. For several results it is a tuple, with None
  for zeros.
- `x`, `y`, `z`: the first three operands, which for an elementwise op may be Python scalars.
- `out`: the result, or the tuple of results. `shapes`: the operands' shapes.
- any parameter of the primitive, such as `axis`.

It gives an operand's gradient, or None for zeros. Broadcasting and promotion are undone
afterwards. Formulas use ordinary ops, so they can be differentiated in turn; they must be linear
in `g` also as seen by a tape, so never branch on `g` or compare it.

Forward mode needs no formulas of its own. An elementwise op's serve in both directions, a `linear`
or `bilinear` op is applied to the tangents, and any other op has its reverse rule transposed.
"""

import cmath
from collections.abc import Callable, Sequence
from typing import Any

from xtensor._core import dispatch, elementwise, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape
from xtensor._core.precision import rounded_once
from xtensor._core.primitives import CUMULATIVE_PROD, PROD, Primitive
from xtensor.autograd._cotangents import Cotangents, Place, Results, Slot
from xtensor.autograd._forward import PUSHES, Forward, Push, fitted
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape

Formula = Callable[..., Any]
# An operand's place, the formula for its gradient, and what was kept for that.
Edge = tuple[Place, Formula, tuple[Any, ...]]
_POSITIONS = {"x": 0, "y": 1, "z": 2}
_WORTH_REUSING = 1 << 13  # from this many elements on, a sum in place is the quicker
# Beside the costly ops, those whose slopes would leave the range of a half on the way.
_STEEP = {ops.DIVIDE, ops.RECIPROCAL, ops.SQUARE, PROD, CUMULATIVE_PROD}


def _needs(formula: Formula) -> tuple[str, ...]:
    code = formula.__code__
    return code.co_varnames[1 : code.co_argcount]


def _kept(name: str, operands: tuple[Any, ...], params: dict[str, Any], result: Any) -> Any:
    if name in _POSITIONS:
        operand = operands[_POSITIONS[name]]
        return save(operand) if isinstance(operand, Array) else operand
    if name == "out":
        return save(result)
    if name == "shapes":
        return [getattr(x, "_shape", ()) for x in operands]
    return params[name]


def follow_all(tape: Tape, results: Sequence[Array]) -> Results:
    """Follow the floating ones among the results of an operation."""
    return [(tape.follow(x._storage), x._shape) if x._dtype.kind in "fc" else None for x in results]


def follow_results(tape: Tape, result: Any) -> Callable[[Cotangents], Any]:
    """Follow one result or several. The function that it gives takes out their gradients."""
    if isinstance(result, Array):
        slot, shape = tape.follow(result._storage), result._shape
        return lambda cotangents: cotangents.pop(slot, shape)
    results = follow_all(tape, result)
    return lambda cotangents: cotangents.pop_all(results)


def derivative(primitive: Primitive, *formulas: Formula | None) -> None:
    """Give a primitive one formula for each operand, with None for one that gets no gradient."""
    table = [(n, formula, _needs(formula)) for n, formula in enumerate(formulas) if formula]
    for_halves = table
    if primitive in _STEEP or getattr(primitive, "costly", False):
        for_halves = [(n, rounded_once(formula), names) for n, formula, names in table]

    def rule(
        tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> Step | None:
        # Few objects for each op: a long tape's time goes into the garbage collector's scans.
        edges: tuple[Edge, ...] = ()
        is_half = isinstance(result, Array) and result._dtype._is_half
        for position, formula, names in for_halves if is_half else table:
            place = tape.place(operands[position])
            if place is not None:
                kept: tuple[Any, ...] = ()
                for name in names:
                    kept += (_kept(name, operands, params, result),)
                edges += ((place, formula, kept),)
        if not edges:
            return None
        if isinstance(result, Array):
            return _Step(tape.follow(result._storage), result._shape, edges)
        take = follow_results(tape, result)
        return lambda cotangents: _distribute(take(cotangents), edges, cotangents)

    RULES[primitive] = rule
    if isinstance(primitive, ops.Elementwise) or not table:
        PUSHES[primitive] = _from_partials(for_halves)


def _from_partials(table: list[tuple[int, Formula, tuple[str, ...]]]) -> Push:
    """The forward rule of an elementwise op, whose formulas multiply by a conjugate slope."""
    positions = {**_POSITIONS, "out": -1}
    terms = [(n, formula, [positions[name] for name in names]) for n, formula, names in table]

    def push(forward: Forward, operands: tuple[Any, ...], _: dict[str, Any], result: Any) -> Any:
        total, is_new, values = None, False, (*operands, result)
        for position, formula, needs in terms:
            if (t := forward.tangent(operands[position])) is None:
                continue
            if t._dtype.kind == "c":
                share = formula(t.conj(), *[values[n] for n in needs])
                share = share if share is None else conj(share)
            else:
                share = formula(t, *[values[n] for n in needs])
            if share is not None:
                total, is_new = _sum(total, share, is_new), total is not None or share is not t
        return total if total is None else fitted(total, result, is_new=is_new)

    return push


def _sum(total: Array | None, term: Array, is_new: bool) -> Array:
    if total is None:
        return term
    if is_new and total.size >= _WORTH_REUSING and total._shape == term._shape:
        total += term
        return total
    return total + term


def linear(*primitives: Primitive) -> None:
    """Mark primitives as linear in their floating operands, taken together."""
    PUSHES.update({each: _applied_to_tangents(each) for each in primitives})


def _applied_to_tangents(primitive: Primitive) -> Push:
    by_partials = PUSHES.get(primitive)

    def push(
        forward: Forward, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> Any:
        moved, is_live = list(operands), False
        for position, x in enumerate(operands):
            if isinstance(x, Array) and x._dtype.kind not in "fc":
                continue
            if (t := forward.tangent(x)) is not None:
                moved[position], is_live = t, True
            elif by_partials is not None:
                return by_partials(forward, operands, params, result)
            else:
                moved[position] = zeros(x._shape, x)
        return dispatch.run(primitive, result.device, tuple(moved), params) if is_live else None

    return push


def bilinear(primitive: Primitive) -> None:
    """Mark a primitive as linear in each of its two operands."""

    def push(
        forward: Forward, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> Any:
        (x, y), total = operands, None
        for pair in ((forward.tangent(x), y), (x, forward.tangent(y))):
            if pair[0] is not None and pair[1] is not None:
                total = _sum(total, dispatch.run(primitive, result.device, pair, params), True)
        return total

    PUSHES[primitive] = push


class _Step:
    """The step of an operation with one result."""

    __slots__ = ("_edges", "_shape", "_slot")

    def __init__(self, slot: Slot, shape: Shape, edges: tuple[Edge, ...]) -> None:
        self._slot, self._shape, self._edges = slot, shape, edges

    def __call__(self, cotangents: Cotangents) -> None:
        _distribute(cotangents.pop(self._slot, self._shape), self._edges, cotangents)


def _distribute(g: Any, edges: tuple[Edge, ...], cotangents: Cotangents) -> None:
    if g is None:
        return
    for place, formula, kept in edges:
        share = formula(g, *map(restore, kept)) if kept else formula(g)
        if share is not None:
            is_new = isinstance(g, Array) and share._storage is not g._storage
            cotangents.add(place, share, is_new=is_new)


def joint_derivative(primitive: Primitive, formula: Formula) -> None:
    """Give a primitive one formula for all its operands, which gives a sequence of gradients.

    It may also name `wanted`, a bool for each operand, and give None for those not wanted.
    """
    names = _needs(formula)

    def rule(tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any) -> Step:
        places = [tape.place(x) for x in operands]
        params = {**params, "wanted": [place is not None for place in places]}
        kept = [_kept(name, operands, params, result) for name in names]
        take = follow_results(tape, result)

        def step(cotangents: Cotangents) -> None:
            if (g := take(cotangents)) is not None:
                for place, share in zip(places, formula(g, *map(restore, kept)), strict=True):
                    if place is not None and share is not None:
                        cotangents.add(place, share)

        return step

    RULES[primitive] = rule


def no_derivative(*primitives: Primitive) -> None:
    """Mark primitives whose results are constant wherever they are differentiable."""
    for primitive in primitives:
        derivative(primitive)


def conj(x: Any) -> Any:
    """The conjugate of an array or scalar, at no cost for a real one."""
    if isinstance(x, Array):
        return x.conj() if x._dtype.kind == "c" else x
    return x.conjugate()


def chain(g: Array, slope: Any) -> Array:
    """The chain rule for an analytic function: `g * conj(slope)`, and zero wherever `g` is."""
    if isinstance(slope, Array):
        return elementwise.binary(ops.CHAIN, g, conj(slope))
    op = ops.MULTIPLY if cmath.isfinite(slope) else ops.CHAIN
    return elementwise.binary(op, g, slope.conjugate())


def zeros(shape: Shape, like: Array) -> Array:
    """Zeros that take no memory."""
    return views.broadcast(elementwise.fill((), 0, like._dtype, like.device), shape)


def as_array(value: Any, like: Array) -> Array:
    """An operand that may be a Python scalar, as an array."""
    if isinstance(value, Array):
        return value
    return elementwise.fill((), value, like._dtype, like.device)

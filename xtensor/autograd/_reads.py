"""Which elements of a result the output was computed from, whatever their gradient happens to be.

A gradient of zero does not show that a vector is unused: in V log(w) Vᴴ at the identity it is zero
for all of them. So a rule can watch its results. The backward pass then carries marks beside the
gradients, back over the first ops that only move elements or keep them apart. Any other op reads
the whole view that it is given.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xtensor._core import elementwise, elementwise_ops as ops, primitives, views
from xtensor._core.array import Array
from xtensor._core.elementwise import constant
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.matrix_primitives import P_NORM
from xtensor._core.primitives import MATMUL, Primitive
from xtensor._namespace.moments import STAGED_SUM, total
from xtensor.autograd._cotangents import Cotangents, Place, Slot, marks_like
from xtensor.autograd._saved import restore, save

if TYPE_CHECKING:
    from xtensor.autograd._tape import Step, Tape

# How many ops in a row are seen through. This bounds the cost in a deep model.
REACH = 16
_WRITES = primitives.WRITE, primitives.PUT
# Their steps only pick and add, so they serve for marks too.
_SELECTIONS = {
    *(*_WRITES, primitives.TAKE, primitives.CONCAT, primitives.TRANSFER, primitives.SORT),
    *(primitives.SUM, STAGED_SUM, primitives.MAX, primitives.MIN, ops.WHERE),
}


def with_marks(
    tape: Tape, primitive: Primitive, operands: tuple[Any, ...], result: Any, step: Step
) -> Step:
    """`step`, which also passes marks back if it has a watched operand and can tell how."""
    places = [place if (place := tape.place(x)) and place.slot.reach else None for x in operands]
    is_apart = isinstance(primitive, Elementwise) or primitive in (MATMUL, P_NORM)
    if not any(places) or not (is_apart or primitive in _SELECTIONS):
        return step
    target = tape.place(operands[0] if primitive in _WRITES else result)
    assert target is not None
    slot = target.slot
    slot.reach = max(slot.reach, *(place.slot.reach - 1 for place in places if place))
    if not slot.reach:
        return step
    if primitive in _SELECTIONS:
        pass_back = step
    else:
        is_product = primitive in (ops.MULTIPLY, ops.CHAIN)
        factors = [x for x in operands if is_product and isinstance(x, Array) and not tape.place(x)]
        pass_back = _Apart(slot, target.shape, places, primitive is MATMUL, save(factors))

    def both(cotangents: Cotangents) -> None:
        pass_back(cotangents.marks)
        cotangents.marks_all, before = False, cotangents.marks_all
        step(cotangents)
        cotangents.marks_all = before

    return both


class _Apart:
    """Passes marks back over an elementwise op or a matrix product."""

    def __init__(
        self,
        slot: Slot,
        shape: tuple[int, ...],
        places: list[Place | None],
        is_matmul: bool,
        factors: Any,
    ) -> None:
        self._slot, self._shape, self._places = slot, shape, places
        self._is_matmul, self._factors = is_matmul, factors

    def __call__(self, marks: Cotangents) -> None:
        marked = marks.pop(self._slot, self._shape)
        if marked is None:
            return
        if marked._dtype.kind == "c":
            marked = marked.real + marked.imag
        for factor in restore(self._factors):  # a constant zero hides what it multiplies
            marked = elementwise.where(constant(factor) == 0, 0, marked)
        for number, place in enumerate(self._places):
            if place is not None:
                is_complex = place.dtype.kind == "c"
                # A row of a product reads a row of the left operand, a column one of the right.
                share = total(marked, (marked.ndim - 1 - number,)) if self._is_matmul else marked
                marks.add(place, marks_like(place, share != 0) if is_complex else share)


def was_read(cotangents: Cotangents, place: Place) -> Array:
    """Which elements of a watched result were read. It can be asked once."""
    marked = cotangents.marks.pop(place.slot, place.shape)
    if marked is None:
        marked = views.broadcast(
            elementwise.fill((), 0, place.dtype, place.slot.device), place.shape
        )
    is_read: Array = marked != 0
    return is_read

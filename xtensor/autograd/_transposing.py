"""The forward derivative of one operation, from its reverse rule.

That rule is linear in the results' gradients. So its own pullback, at any point, takes the
operands' tangents to the results'.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.dispatch import differentiating
from xtensor._core.primitives import Primitive
from xtensor._core.storage import Storage
from xtensor.autograd._cotangents import Place, Slot
from xtensor.autograd._tape import Tape, walk_back

if TYPE_CHECKING:
    from xtensor.autograd._forward import Forward


class _OneOp(Tape):
    """A tape for which each operand is an array of its own, whatever it is a view of."""

    def __init__(self, operands: list[Array], results: list[Array]) -> None:
        super().__init__()
        self.places = {id(x): Place.whole(Slot(x), x._shape) for x in operands + results}
        self._slots = {y._storage: self.places[id(y)].slot for y in results}

    def follow(self, storage: Storage) -> Slot:
        return self._slots[storage]

    def place(self, x: Any) -> Place | None:
        return self.places.get(id(x))


def transposed(
    forward: Forward,
    primitive: Primitive,
    operands: tuple[Any, ...],
    params: dict[str, Any],
    result: Any,
) -> Any:
    """The tangent of `result`, or a list of them. It is called where `forward` is hidden."""
    results = [result] if isinstance(result, Array) else list(result)
    floating = [y for y in results if y._dtype.kind in "fc"]
    moving = list({id(x): x for x in operands if forward.moves(x)}.values())
    if not moving or not floating:
        return None
    op = _OneOp(moving, floating)
    op.record(primitive, operands, params, result)

    tape, seeds = Tape(), []
    differentiating.set((*differentiating.get(), tape))  # hiding gave us a context of our own
    origin = {id(y): elementwise.fill(y._shape, 0, y._dtype, y.device) for y in floating}
    slots = {key: tape.follow(g._storage) for key, g in origin.items()}
    try:
        gradients = walk_back(op.close(), [(op.places[key], g) for key, g in origin.items()])
        for x in moving:
            place = tape.place(gradients.pop(op.places[id(x)].slot, x._shape))
            if place is not None and (t := forward.tangent(x)) is not None:
                seeds.append((place, t))
    finally:
        steps = tape.close()
    del origin, gradients
    back = walk_back(steps, seeds)

    def tangent(y: Array) -> Array | None:
        slot = slots.get(id(y))
        if slot is None or slot not in back:
            return None
        return Place.whole(slot, y._shape).over(back.own(slot))

    return tangent(result) if isinstance(result, Array) else list(map(tangent, results))

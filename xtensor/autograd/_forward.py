"""Forward mode: a followed storage carries its tangent, which is computed as each op runs."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from xtensor._core import dispatch, elementwise, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.errors import GradientError
from xtensor._core.locks import new_lock
from xtensor._core.origin import user_line
from xtensor._core.precision import without_autocast
from xtensor._core.primitives import CALL, Primitive
from xtensor._core.storage import Storage
from xtensor.autograd._cotangents import Cotangents, Place, Slot
from xtensor.autograd._recorder import Recorder
from xtensor.autograd._saved import restore, save
from xtensor.autograd._transposing import transposed

# Given (forward, operands, params, result): the result's tangent, or None for zeros; for several
# results, a sequence of them. Nothing else may refer to their memory.
Push = Callable[["Forward", tuple[Any, ...], dict[str, Any], Any], Any]
PUSHES: dict[Primitive, Push] = {}  # any other primitive has its reverse rule transposed


class Tangent(Slot):
    """The tangent of a storage, which lives no longer than that does.

    `values` mirrors the storage's memory, so the tangent of any view is the same view of it. It is
    None for zeros, and `Saved` for an argument, which nothing writes to. Where there is no
    derivative it is an error, which passes from op to op and is raised if it reaches the output.
    """

    __slots__ = ("values",)

    def __init__(self, storage: Storage) -> None:
        self.size, self.dtype, self.device = storage.size, storage.dtype, storage.device
        self.reach = 0
        self.values: Any = None

    def get(self) -> Array | None:
        """The values, or their error."""
        if isinstance(self.values, Exception):
            raise self.values.with_traceback(None)
        values: Array | None = restore(self.values)
        return values


class Forward(Recorder[Tangent]):
    """Gives each operation's results their tangents."""

    slot_type = Tangent
    order = 2  # it also differentiates a custom backward rule

    def __init__(self) -> None:
        super().__init__()
        self._lock = new_lock()

    def moves(self, x: Any) -> bool:
        """Whether an operand's tangent may be other than zeros."""
        return self.place(x) is not None and x._storage.slots[self].values is not None

    def tangent(self, x: Any) -> Array | None:
        """The tangent of an operand; None for zeros."""
        slots = x._storage.slots if isinstance(x, Array) else None
        if slots is None or self not in slots:
            return None
        values: Array | None = slots[self].values
        if type(values) is not Array:
            values = slots[self].get()
        if values is None or (
            values._shape == x._shape
            and values._strides == x._strides
            and values._dtype is x._dtype
        ):
            return values
        place = self.place(x)
        assert place is not None
        return place.over(values)

    def overwrite(self, target: Array, t: Array | None) -> None:
        """Write `t`, or zeros, to the tangent of `target`."""
        if views.is_whole(target):
            self._slot(target).values = None if t is None else fitted(t, target, is_new=False)
        elif (view := self.writable(target, t)) is not None:
            elementwise.write(view, 0 if t is None else t)

    def writable(self, target: Array, t: Array | None) -> Array | None:
        """The tangent of `target`, for writing `t` into; None if both are zeros."""
        with self._lock:  # threads may fill parts of one array
            if t is not None and (slot := self._slot(target)).values is None:
                slot.values = elementwise.fill((slot.size,), 0, slot.dtype, slot.device)
        return self.tangent(target)

    def _slot(self, target: Array) -> Tangent:
        slot = self.written(target).slot
        assert isinstance(slot, Tangent)
        return slot

    def record(
        self, primitive: Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> None:
        if isinstance(result, Array) and result._dtype.kind not in "fc":
            return
        # To the outer recorders a tangent is a value like any other. The rest must not see it.
        unseen, has_outer = [], False
        for x in operands:
            if isinstance(x, Array) and (slots := x._storage.slots):
                for each in slots:
                    if each.serial >= self.serial:
                        unseen.append(each)
                    else:
                        has_outer = True
        if has_outer and result is not None and primitive is not CALL:
            # A tangent may be made of the result, so the outer recorders have to know that first.
            results = (result,) if isinstance(result, Array) else result
            told = [each for y in results for each in y._storage.slots or ()]
            dispatch.unseen_by(unseen + told, dispatch.record, primitive, operands, params, result)
        dispatch.unseen_by(unseen, self._push, primitive, operands, params, result)

    @without_autocast
    def _push(
        self, primitive: Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> None:
        push = PUSHES.get(primitive) or functools.partial(_push_any, primitive)
        try:
            if self._detector is None:
                found = push(self, operands, params, result)
            else:
                name = params["name"] if primitive is CALL else primitive.name
                work = functools.partial(push, self, operands, params, result)
                found = self._detector.checked(work, name, user_line())
        except (GradientError, FloatingPointError) as error:
            found = error.with_traceback(None)  # whose frames would keep their arrays
            if result is None:
                self._slot(operands[0]).values = found
        if found is None or result is None:
            return
        if isinstance(result, Array):
            self.follow(result._storage).values = found
            return
        for number, y in enumerate(result):
            t = found if isinstance(found, Exception) else found[number]
            if t is not None and y._dtype.kind in "fc":
                self.follow(y._storage).values = t


def _push_any(
    primitive: Primitive,
    forward: Forward,
    operands: tuple[Any, ...],
    params: dict[str, Any],
    result: Any,
) -> Any:
    if primitive is not CALL or params.get("pushforward") is None:
        return transposed(forward, primitive, operands, params, result)
    given = tuple(map(forward.tangent, operands))
    if all(t is None for t in given):
        return None
    others = (*given, *operands, *result, *params["kept"])
    taken = {x._storage.root for x in others if isinstance(x, Array)}
    found = list(params["pushforward"](params["kept"], given))
    for number, (t, y) in enumerate(zip(found, result, strict=True)):
        if t is not None:
            found[number] = fitted(t, y, is_new=t._storage.root not in taken)
            taken.add(t._storage.root)
    return found


def fitted(t: Array, y: Array, *, is_new: bool) -> Array:
    """`t` as the tangent of the whole array `y`: broadcast, promoted, and in memory of its own."""
    is_alike = t._shape == y._shape and t._strides == y._strides and t._dtype is y._dtype
    if is_new and is_alike and t._storage.dtype is y._dtype and t._storage.size == y._storage.size:
        return t
    if t._dtype.kind == "c" and y._dtype.kind != "c":
        t = t.real
    copy: Array = dispatch.run(ops.CAST, y.device, (t,), {"shape": y._shape, "dtype": y._dtype})
    return copy


def give(pairs: Iterable[tuple[Place, Array]], strays: Mapping[Slot, Exception]) -> None:
    """Set the arguments' tangents, and the errors of the weights that can have none."""
    sums = Cotangents()  # a Parameter may be given more than once
    slots = {}
    for place, t in pairs:
        sums.add(place, t)
        slots[place.slot] = place.shape if place.is_whole() else (place.slot.size,)
    found = {slot: x for slot, shape in slots.items() if (x := sums.pop(slot, shape)) is not None}
    whole = {slot: t if views.is_whole(t) else elementwise.copy(t) for slot, t in found.items()}
    for slot, values in {**whole, **strays}.items():
        assert isinstance(slot, Tangent)
        slot.values = save(values)


def take_out(place: Place, taken: set[Slot]) -> Array:
    """The tangent of an output as a new array. `taken` has the slots that gave up their own."""
    slot = place.slot
    assert isinstance(slot, Tangent)
    if (values := slot.get()) is None:
        return elementwise.fill(place.shape, 0, place.dtype, slot.device)
    if values is slot.values and place.is_whole() and slot not in taken:
        taken.add(slot)
        return place.over(values)
    return elementwise.copy(place.over(values))

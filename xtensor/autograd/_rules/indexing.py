"""Derivatives of gathers, writes and other ways to move elements.

A read or write of a few elements costs only that few here too: the gradient of the whole array
is changed in place.
"""

import itertools
from typing import Any

from xtensor._core import dispatch, dtypes, elementwise, exchange, primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import overlaps_itself, with_size
from xtensor._core.primitives import CONCAT, INDEX_ADD, PUT, TAKE
from xtensor.autograd._cotangents import Cotangents, Place
from xtensor.autograd._forward import PUSHES, Forward
from xtensor.autograd._rules.define import derivative, follow_results, linear, no_derivative, zeros
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape

# Below this share of an axis, picks are added one by one and not through a dense array.
_SPARSE = 1 / 64


def _put(target: Array, values: Array, index: Array, axis: int) -> None:
    dispatch.prepare_write(target)
    dispatch.apply(PUT, target, values, index, axis=axis)


def _last_picks(index: Array, size: int) -> tuple[Array, Array]:
    """The number of each pick, and that of the last pick with the same index."""
    numbers = dispatch.run(primitives.IOTA, index.device, (), {"size": index.size})
    spec = {"shape": (size,), "dtype": dtypes.int64}
    last = dispatch.run(primitives.EMPTY, index.device, (), spec)
    _put(last, numbers, index, 0)
    return numbers, dispatch.apply(TAKE, last, index, axis=0)


def _take(
    tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any
) -> Step | None:
    source, axis = tape.place(operands[0]), params["axis"]
    if source is None:
        return None
    saved, take, size = save(operands[1]), follow_results(tape, result), source.shape[axis]
    is_sparse = operands[1].size < _SPARSE * size or operands[1].size == 1
    is_sparse &= not overlaps_itself(source.shape, source.strides)

    def step(cotangents: Cotangents) -> None:
        if (g := take(cotangents)) is None:
            return
        index = restore(saved)
        if is_sparse and source.slot in cotangents:
            view, sums = source.over(cotangents.own(source.slot)), g
            if index.size > 1:  # equal indices get the same sum
                _, last = _last_picks(index, size)
                sums = dispatch.apply(INDEX_ADD, g, last, axis=axis, size=index.size)
                sums = dispatch.apply(TAKE, sums, last, axis=axis)
            _put(view, dispatch.apply(TAKE, view, index, axis=axis) + sums, index, axis)
        else:
            dense = dispatch.apply(INDEX_ADD, g, index, axis=axis, size=size)
            cotangents.add(source, dense, is_new=True)

    return step


def _written(tape: Tape, target: Array, source: Any) -> tuple[Place | None, Place | None, bool]:
    """The places of a write, and whether the target's old contents need a gradient."""
    origin, was_followed = tape.place(source), tape.place(target) is not None
    return tape.place(target) if origin is None else tape.written(target), origin, was_followed


def _write(tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], _: Any) -> Step | None:
    target, source, was_followed = _written(tape, *operands)
    if target is None:
        return None

    def step(cotangents: Cotangents) -> None:
        if target.slot not in cotangents:
            return
        if target.is_whole():
            g = cotangents.pop(target.slot, target.shape)
        else:
            view = target.over(cotangents.own(target.slot))
            g = None if source is None else elementwise.copy(view)
            if was_followed:
                elementwise.write(view, 0)
            else:
                cotangents.pop(target.slot, (target.slot.size,))
        if source is not None and g is not None:
            cotangents.add(source, g, is_new=not target.is_whole())

    return step


def _scatter(tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], _: Any) -> Step | None:
    target, source, _ = _written(tape, *operands[:2])
    if target is None:
        return None
    saved, axis, shape = save(operands[2]), params["axis"], operands[1]._shape

    def step(cotangents: Cotangents) -> None:
        if target.slot not in cotangents:
            return
        view, index = target.over(cotangents.own(target.slot)), restore(saved)
        g = None if source is None else dispatch.apply(TAKE, view, index, axis=axis)
        _put(view, zeros(shape, view), index, axis)
        if source is not None and g is not None:
            if index.size > 1:
                numbers, last = _last_picks(index, target.shape[axis])
                stays = views.reshape(numbers == last, (index.size, *[1] * (len(shape) - axis - 1)))
                g = elementwise.where(stays, g, 0.0)
            cotangents.add(source, g, is_new=True)

    return step


def _push_write(forward: Forward, operands: tuple[Any, ...], *_: Any) -> None:
    forward.overwrite(operands[0], forward.tangent(operands[1]))


def _push_scatter(
    forward: Forward, operands: tuple[Any, ...], params: dict[str, Any], _: Any
) -> None:
    target, values, index = operands
    t = forward.tangent(values)
    if (view := forward.writable(target, t)) is not None:
        _put(view, zeros(values._shape, view) if t is None else t, index, params["axis"])


def _transfer(tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any) -> Step:
    source, take = tape.place(operands[0]), follow_results(tape, result)

    def step(cotangents: Cotangents) -> None:
        if (g := take(cotangents)) is not None and source is not None:
            cotangents.add(source, exchange.to_device(g, source.slot.device), is_new=True)

    return step


def _concat(tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any) -> Step:
    places, take, axis = (
        list(map(tape.place, operands)),
        follow_results(tape, result),
        params["axis"],
    )
    sizes = [x._shape[axis] for x in operands]
    whole = _rolled(places, axis)

    def step(cotangents: Cotangents) -> None:
        if (g := take(cotangents)) is None:
            return
        starts = itertools.accumulate(sizes, initial=0)
        parts = [views.narrow(g, axis, *pair) for pair in zip(starts, sizes, strict=False)]
        if whole is not None:  # unlike sums into parts, those of several rolls can share a kernel
            return cotangents.add(
                whole, dispatch.apply(CONCAT, *parts[::-1], axis=axis), is_new=True
            )
        for place, part in zip(places, parts, strict=True):
            if place is not None:
                cotangents.add(place, part)

    return step


def _rolled(places: list[Place | None], axis: int) -> Place | None:
    """The view whose end and start along `axis` they are, if there is one."""
    if len(places) != 2 or places[0] is None or places[1] is None:
        return None
    end, start = places[0], places[1]
    length, stride = start.shape[axis], start.strides[axis]
    is_alike = (end.slot, end.dtype, end.strides) == (start.slot, start.dtype, start.strides)
    if not is_alike or end.offset != start.offset + length * stride:
        return None
    shape = with_size(start.shape, axis, length + end.shape[axis])
    return Place(start.slot, start.dtype, shape, start.strides, start.offset)


RULES.update({TAKE: _take, primitives.WRITE: _write, PUT: _scatter, primitives.TRANSFER: _transfer})
derivative(INDEX_ADD, lambda g, y, axis: dispatch.apply(TAKE, g, y, axis=axis))
RULES[CONCAT] = _concat
PUSHES.update({primitives.WRITE: _push_write, PUT: _push_scatter})
linear(TAKE, INDEX_ADD, CONCAT, primitives.TRANSFER)
no_derivative(primitives.EMPTY, primitives.UPLOAD, primitives.IOTA, primitives.NONZERO)

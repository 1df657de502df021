"""Functions that give derivatives of functions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xtensor._core import elementwise, trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.errors import GradientError
from xtensor._core.layout import Shape, as_integers
from xtensor._namespace.conversion import asarray
from xtensor._namespace.creation import zeros_like
from xtensor.autograd._cotangents import Place, Slot
from xtensor.autograd._forward import Forward, give, take_out
from xtensor.autograd._rebinding import LastingCopy
from xtensor.autograd._recording import Recording
from xtensor.autograd._tape import walk_back

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _positions(name: str, argnums: Argnums, count: int) -> tuple[int, ...]:
    numbers = as_integers(name, "argnums", argnums)
    if any(not -count <= number < count for number in numbers):
        raise TypeError(
            f"{name}: argnums is {argnums}, but the call has {count} positional arguments; "
            "pass the differentiated ones by position"
        )
    positions = tuple(number % count for number in numbers)
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name}: argnums {argnums} names an argument twice")
    return positions


def record(
    name: str, function: Function, args: tuple[Any, ...], argnums: Argnums, has_aux: bool
) -> tuple[Recording, Any, Any, Any]:
    """Call `function`, and give the recording, the output, its places and the auxiliary data."""
    recording = Recording(name)
    result, places = recording.run(function, args, _positions(name, argnums, len(args)))
    return recording, *_without_aux(name, result, places, has_aux)


def _without_aux(name: str, result: Any, places: Any, has_aux: bool) -> tuple[Any, Any, Any]:
    if not has_aux:
        return result, places, None
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise GradientError(f"{name}: with has_aux=True the function must return (output, aux)")
    return result[0], places[0], result[1]


def one_or_all(values: tuple[Any, ...], argnums: Argnums) -> Any:
    """The derivative by one argument, or a tuple for a sequence of them."""
    return values if isinstance(argnums, (tuple, list)) else values[0]


def _check_scalar(name: str, value: Any) -> None:
    if not isinstance(value, Array):
        remedy = (
            "has_aux=True" if isinstance(value, tuple) else "an array, without float() or .item()"
        )
        raise GradientError(
            f"{name}: the function must return an array, not {type(value).__name__}; use {remedy}"
        )
    if value._shape:
        raise GradientError(
            f"{name}: the function must return a scalar, not shape {value._shape}; "
            "sum the output, or use xt.vjp or xt.jacobian"
        )
    if value._dtype.kind != "f":
        raise GradientError(
            f"{name}: the function must return a real floating scalar, not {value._dtype}; "
            "take xt.real or xt.abs of a complex one, or use xt.vjp"
        )


def _value_and_grad(name: str, function: Function, argnums: Argnums, has_aux: bool) -> Function:
    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **options: Any) -> tuple[Any, Any]:
        call = functools.partial(function, **options)
        recording, value, place, aux = record(name, call, args, argnums, has_aux)
        _check_scalar(name, value)
        seeds = [(place, elementwise.fill((), 1, value._dtype, value.device))] if place else []
        gradients = recording.gradients(walk_back(recording.steps, seeds))
        return (value, aux) if has_aux else value, one_or_all(gradients, argnums)

    return differentiated


def value_and_grad(f: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)`."""
    return _value_and_grad("value_and_grad", f, argnums, has_aux)


def grad(f: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `f`, which returns a real 0-d array.

    The gradient is for the argument number `argnums`, or a tuple for several. It is a tree like
    that argument, with a dict like `parameters()` in place of each Module. With `has_aux`, `f`
    returns `(value, aux)` and the result is `(gradient, aux)`.
    """
    both = _value_and_grad("grad", f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **options: Any) -> Any:
        value, gradients = both(*args, **options)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def paired(name: str, what: str, tree: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """The leaves of `tree`, each with the leaf at the same path in `other`."""
    if not trees.is_container(tree):
        yield tree, other
        return
    children = dict(trees.children(tree))
    others = dict(trees.children(other)) if trees.is_container(other) else None
    if others is None or others.keys() != children.keys():
        found = type(other).__name__ if others is None else list(others)
        raise ValueError(f"{name}: the {what} must have the entries {list(children)}, not {found}")
    if not trees.is_record(tree):
        for key, child in children.items():
            yield from paired(name, what, child, others[key])
        return
    given = dict(trees.keyed_leaves(other))
    for keys, leaf in trees.keyed_leaves(tree):
        if keys not in given:
            raise ValueError(f"{name}: the {what} lacks the entry {'.'.join(map(str, keys))}")
        yield leaf, given[keys]


def fitting(name: str, what: str, value: Any, shape: Shape, dtype: DType, device: Device) -> Array:
    """A tangent or cotangent, checked against the array that it belongs to."""
    g = value if isinstance(value, Array) else asarray(value, dtype=dtype, device=device)
    if g._shape != shape or g.device is not device:
        raise ValueError(
            f"{name}: a {what} has shape {g._shape} on {g.device}, but its array has "
            f"shape {shape} on {device}"
        )
    if g._dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name}: a {what} is {g._dtype}, but its array is {dtype}")
    return elementwise.cast(g, dtype)


def _check_arrays(name: str, output: Any) -> None:
    for leaf in trees.leaves(output):
        if leaf is not None and not isinstance(leaf, Array):
            raise GradientError(
                f"{name}: the function must return arrays, alone or in a tree, not "
                f"{type(leaf).__name__}; return other data with has_aux=True"
            )


def _pullback(recording: Recording, output: Any, places: Any) -> Function:
    name, what = "vjp", "cotangent"
    _check_arrays(name, output)
    outputs = trees.map_leaves(lambda leaf: leaf, output)  # the caller may change the containers

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        pairs = zip(trees.leaves(places), paired(name, what, outputs, cotangent), strict=True)
        seeds: list[tuple[Place, Array]] = []
        for place, (leaf, g) in pairs:
            if g is not None and leaf is not None and leaf._dtype.kind in "fc":
                g = fitting(name, what, g, leaf._shape, leaf._dtype, leaf.device)
                seeds += [(place, g)] if place else []
        return recording.gradients(walk_back(list(recording.steps), seeds))

    return pullback


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)` and its pullback, followed by the auxiliary data if `has_aux`.

    The pullback takes a cotangent shaped like the output, and gives a tuple with one gradient for
    each primal. It can be called any number of times.
    """
    recording, output, places, aux = record("vjp", f, primals, tuple(range(len(primals))), has_aux)
    pullback = _pullback(recording, output, places)
    return (output, pullback, aux) if has_aux else (output, pullback)


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)` and its derivative along `tangents`, followed by the auxiliary data if asked.

    `primals` and `tangents` are tuples with one entry for each argument.
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples; write jvp(f, (x,), (v,))")
    recording = Recording("jvp", Forward())

    def with_tangents(*args: Any) -> Any:
        pairs = [
            (x, fitting("jvp", "tangent", t, x.shape, x.dtype, x.slot.device))
            for x, t in paired("jvp", "tangent", tuple(recording.inputs), tangents)
            if x is not None and t is not None
        ]
        give(pairs, recording.strays)
        return f(*args)

    result, places = recording.run(with_tangents, tuple(primals), tuple(range(len(primals))))
    for x in trees.arrays(result).values():
        x._storage.open_tapes()  # which lets go of its tangent
    output, places, aux = _without_aux("jvp", result, places, has_aux)
    _check_arrays("jvp", output)
    next_place, taken = iter(trees.leaves(places)), set[Slot]()

    def tangent_of(y: Array | None) -> Array | None:
        place = next(next_place)
        if y is None or y._dtype.kind not in "fc":
            return None
        return take_out(place, taken) if place else zeros_like(y)

    tangent = trees.map_leaves(tangent_of, output)
    return (output, tangent, aux) if has_aux else (output, tangent)


def stop_gradient(x: Any, /) -> Any:
    """A copy of an array, or of a tree of arrays, that every derivative treats as a constant."""

    def constant(leaf: Array) -> Array:
        return elementwise.copy(elementwise.constant(leaf))

    return constant(x) if isinstance(x, Array) else LastingCopy(constant).copy(x)

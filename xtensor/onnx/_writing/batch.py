"""One graph for every batch size, from the graphs at a few."""

import copy
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from xtensor._core.dtypes import int64
from xtensor.onnx._writing.fitting import Fitter, NoFormula, are_same
from xtensor.onnx._writing.tensors import Tensor, gather, in_order, integers

Dimensions = list[int | str | None]
BATCH = "batch"


class Mismatch(Exception):
    """Two graphs differ in more than the batch size."""


class Merged(NamedTuple):
    """A graph's results, and their shapes as the file declares them."""

    outputs: list[Tensor]
    shapes: list[Dimensions]


def size_along(x: Tensor, axis: int) -> Tensor:
    """The size of an axis when the file runs."""
    return gather(Tensor("Shape", (x,), int64, (len(x.shape),)), integers(axis))


def merge(graphs: dict[int, list[Tensor]], batch: Tensor) -> Merged:
    """The graph that is each of `graphs` when `batch` is its key."""
    sizes, orders = list(graphs), [in_order(outputs) for outputs in graphs.values()]
    _compare(sizes, orders, list(graphs.values()))
    fitter, twins = (
        Fitter(batch, sizes),
        dict(zip(orders[0], zip(*orders, strict=True), strict=True)),
    )
    merged: dict[Tensor, Tensor] = {}

    def resolved(x: Tensor, user: Tensor, is_shape: bool = False) -> Tensor:
        if x in merged:
            return merged[x]
        samples = [twin.data for twin in twins[x]]
        if are_same(samples):
            return x
        if is_shape and (shape := _with_wildcard(samples)) is not None:
            return shape
        try:
            return fitter.fit(samples, x.dtype)
        except NoFormula:
            shown = [each.tolist() if each.size < 5 else f"data {each.shape}" for each in samples]
            raise Mismatch(
                f"at batch sizes {sizes[:3]} it uses the constants {shown[:3]}"
                f"{_place(orders[0], user)}, which follow no known formula"
            ) from None

    for x in orders[0]:
        if x.op != "Constant":
            merged[x] = copy.copy(x)
            merged[x].inputs = [
                resolved(each, x, x.op == "Reshape" and n == 1) for n, each in enumerate(x.inputs)
            ]
    outputs = graphs[sizes[0]]
    shapes = [
        [_dimension(lengths, sizes) for lengths in zip(*(t.shape for t in twins[x]), strict=True)]
        for x in outputs
    ]
    return Merged([resolved(x, x) for x in outputs], shapes)


def _dimension(lengths: tuple[int, ...], sizes: list[int]) -> int | str | None:
    if len(set(lengths)) == 1:
        return lengths[0]
    return BATCH if list(lengths) == sizes else None


def _with_wildcard(shapes: list[Any]) -> Tensor | None:
    """A Reshape's shape with -1 for its one varying size."""
    varies = (np.stack(shapes) != shapes[0]).any(axis=0)
    if varies.sum() == 1 and shapes[0][~varies].all():
        return integers(np.where(varies, -1, shapes[0]))
    return None


def _compare(sizes: list[int], orders: list[list[Tensor]], outputs: list[list[Tensor]]) -> None:
    def described(order: list[Tensor], results: list[Tensor]) -> list[Any]:
        places = {x: n for n, x in enumerate(order)}
        steps = [
            (x.op, x.name, x.dtype, len(x.shape), x.attributes, [places[i] for i in x.inputs])
            for x in order
        ]
        return [*steps, [places[x] for x in results]]

    first, *others = map(described, orders, outputs)
    for size, other in zip(sizes[1:], others, strict=True):
        for position, (ours, theirs) in enumerate(zip_longest(first, other)):
            if ours != theirs:
                place = _place(orders[0], orders[0][min(position, len(orders[0]) - 1)])
                raise Mismatch(f"it takes other steps at batch sizes {sizes[0]} and {size}{place}")


def _place(order: list[Tensor], x: Tensor) -> str:
    """The user's line that `x` is part of."""
    origin = next((each.origin for each in order[order.index(x) :] if each.origin), None)
    return f", near {origin.quoted()}" if origin else ""

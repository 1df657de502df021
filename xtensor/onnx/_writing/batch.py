"""One graph for every batch size, from the graphs at a few."""

import copy
from typing import Any

import numpy as np

from xtensor._core.dtypes import int64
from xtensor.onnx._writing.fitting import Fitter, NoFormula, are_same
from xtensor.onnx._writing.tensors import Tensor, gather, in_order, integers

Dimensions = list[int | str | None]
BATCH = "batch"


class Mismatch(Exception):
    """Two graphs differ in more than the batch size."""


class Graph:
    """The graph at one batch size. Its `steps` are all of it but the sizes and the constants."""

    def __init__(self, outputs: list[Tensor]) -> None:
        self.outputs, self.order = outputs, in_order(outputs)
        places = {x: n for n, x in enumerate(self.order)}
        self.steps: list[Any] = [
            (x.op, x.name, x.dtype, len(x.shape), x.attributes, [places[i] for i in x.inputs])
            for x in self.order
        ]
        self.steps.append([places[x] for x in outputs])

    def difference(self, other: "Graph") -> str | None:
        """The place at which `other` first differs, in steps or constants, if it does."""
        rows = zip(self.order, other.order, self.steps, other.steps, strict=False)
        for x, twin, ours, theirs in rows:
            if ours != theirs or (x.op == "Constant" and not are_same([x.data, twin.data])):
                return self.place(x)
        return None if self.steps == other.steps else ""

    def place(self, x: Tensor) -> str:
        """The user's line that `x` is part of."""
        origin = next((y.origin for y in self.order[self.order.index(x) :] if y.origin), None)
        return f", near {origin.quoted()}" if origin else ""


def size_along(x: Tensor, axis: int) -> Tensor:
    """The size of an axis when the file runs."""
    return gather(Tensor("Shape", (x,), int64, (len(x.shape),)), integers(axis))


def merge(graphs: dict[int, Graph], batch: Tensor) -> list[Tensor]:
    """The outputs of the graph that is each of `graphs` when `batch` is its key."""
    sizes, (first, *others) = list(graphs), graphs.values()
    for size, other in zip(sizes[1:], others, strict=True):
        if other.steps != first.steps:
            pairs = zip(first.order, first.steps, other.steps, strict=False)
            x = next((x for x, ours, theirs in pairs if ours != theirs), first.order[-1])
            raise Mismatch(
                f"it takes other steps at batch sizes {sizes[0]} and {size}{first.place(x)}"
            )
    fitter = Fitter(batch, sizes)
    twins = {row[0]: row for row in zip(*(graph.order for graph in graphs.values()), strict=True)}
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
            return fitter.fit(samples, x.stored)
        except NoFormula:
            shown = [each.tolist() if each.size < 5 else f"data {each.shape}" for each in samples]
            raise Mismatch(
                f"at batch sizes {sizes[:3]} it uses the constants {shown[:3]}"
                f"{first.place(user)}, which follow no known formula"
            ) from None

    for x in first.order:
        if x.op != "Constant":
            merged[x] = copy.copy(x)
            merged[x].inputs = [
                resolved(each, x, x.op == "Reshape" and n == 1) for n, each in enumerate(x.inputs)
            ]
    return [resolved(x, x) for x in first.outputs]


def limited(outputs: list[Tensor], batch: Tensor, most: int) -> list[Tensor]:
    """`outputs`, or an error above the size `most`. ONNX has no assertion, but checks indices."""
    zero = gather(integers([0]), (batch > most).cast(int64))
    zero.name = f"the_batch_size_must_be_at_most_{most}"
    shapes = (Tensor("Shape", (x,), int64, (len(x.shape),)) + zero for x in outputs)
    pairs = zip(outputs, shapes, strict=True)
    return [Tensor("Reshape", (x, shape), x.dtype, x.shape) for x, shape in pairs]


def output_shapes(graphs: dict[int, Graph]) -> list[Dimensions]:
    """The shapes that the file declares for its outputs."""
    forms = {tuple((x.dtype, len(x.shape)) for x in graph.outputs) for graph in graphs.values()}
    if len(forms) > 1:
        raise Mismatch(
            "at some sizes its results have another dtype or number of axes, as after a squeeze"
        )
    return [
        [_dimension(lengths, list(graphs)) for lengths in zip(*(x.shape for x in row), strict=True)]
        for row in zip(*(graph.outputs for graph in graphs.values()), strict=True)
    ]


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

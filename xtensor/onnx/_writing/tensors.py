"""An ONNX graph as linked tensors, with operators so that formulas read like formulas.

Runtimes have few kernels for half dtypes. So the tensor for such an array is float32, with values
that the half holds; only the file's inputs, outputs and constants are stored as halves.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, host
from xtensor._core.dtypes import DType, int64
from xtensor._core.layout import Shape, broadcast_shapes, with_size
from xtensor._core.origin import Origin

SMALLEST_INT = -(2**63)
SMALL = 64  # constants up to this size are shared by value, larger ones by address
_WHERE_DTYPES = (dtypes.float32, dtypes.float64, dtypes.int32, int64, dtypes.uint8)


class Tensor:
    """The result of the ONNX operator `op`, or else a "Constant" or an "Input"."""

    data: Any = None  # of a constant; a Python float keeps double precision until it is written
    stored: DType  # a constant's dtype in the file
    name = ""  # of an input or a weight, or of a node that an error is to name
    origin: Origin | None = None

    def __init__(
        self, op: str, inputs: Iterable[Tensor], dtype: DType, shape: Shape, /, **attributes: Any
    ) -> None:
        self.op, self.inputs, self.attributes = op, list(inputs), attributes
        self.dtype, self.shape = dtype, shape

    def like(self, number: Any) -> Tensor:
        """A number as a constant of this dtype; a tensor as it is."""
        return number if isinstance(number, Tensor) else constant(number, self.dtype)

    def apply(self, op: str, *others: Any, dtype: DType | None = None, **attributes: Any) -> Tensor:
        """An elementwise operator on this tensor and `others`."""
        inputs = [self, *map(self.like, others)]
        shape = broadcast_shapes(op, *(x.shape for x in inputs))
        return Tensor(op, inputs, dtype or self.dtype, shape, **attributes)

    def test(self, op: str, *others: Any) -> Tensor:
        """An elementwise operator that gives bools."""
        return self.apply(op, *others, dtype=dtypes.bool)

    def cast(self, dtype: DType) -> Tensor:
        """The values that another dtype holds, in the dtype that it computes in."""
        if self.op == "Constant" and self.stored is dtype:
            return self
        return self.stored_as(dtype).stored_as(dtype._wide)

    def stored_as(self, dtype: DType) -> Tensor:
        """The values in that very dtype."""
        if self.op == "Cast" and dtype._is_half and self.inputs[0].dtype is dtype:
            return self.inputs[0]  # which was only widened
        return self if dtype is self.dtype else self.apply("Cast", dtype=dtype, to=dtype)

    def equals(self, other: Any) -> Tensor:
        """`==`, which itself is left to compare identities."""
        return self.test("Equal", other)

    def __add__(self, other: Any) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        """Integers round towards zero."""
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self.like(other) / self

    def __neg__(self) -> Tensor:
        return 0 - self if self.dtype.kind == "u" else self.apply("Neg")

    def __abs__(self) -> Tensor:
        return self if self.dtype.kind in "bu" else self.apply("Abs")

    def __lt__(self, other: Any) -> Tensor:
        return self.test("Less", other)

    def __gt__(self, other: Any) -> Tensor:
        return self.test("Greater", other)

    def __le__(self, other: Any) -> Tensor:
        return self.test("LessOrEqual", other)

    def __ge__(self, other: Any) -> Tensor:
        return self.test("GreaterOrEqual", other)

    def _logic(self, op: str, *others: Any) -> Tensor:
        return self.apply(op if self.dtype.kind == "b" else f"Bitwise{op}", *others)

    def __and__(self, other: Any) -> Tensor:
        return self._logic("And", other)

    def __or__(self, other: Any) -> Tensor:
        return self._logic("Or", other)

    def __xor__(self, other: Any) -> Tensor:
        return self._logic("Xor", other)

    def __invert__(self) -> Tensor:
        return self._logic("Not")


def constant(data: Any, dtype: DType, name: str = "") -> Tensor:
    """A tensor of known values."""
    if dtype._is_half:
        data = dispatch.quiet.copy().run(host.converted, data, dtype)
    is_scalar_float = dtype.kind == "f" and not isinstance(data, np.ndarray)
    array = np.asarray(data, np.float64 if is_scalar_float else dtype._numpy)
    result = Tensor("Constant", (), dtype._wide, array.shape)
    result.data, result.stored, result.name = array, dtype, name
    return result


def graph_input(name: str, dtype: DType, shape: Shape) -> Tensor:
    """One of the file's inputs."""
    result = Tensor("Input", (), dtype, shape)
    result.name = name
    return result.cast(dtype)


def integers(numbers: Any) -> Tensor:
    """An int64 constant, such as a shape or a list of axes."""
    return constant(numbers, int64)


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    """`a` where `condition` holds, else `b`. One of the two may be a number."""
    a = a if isinstance(a, Tensor) else b.like(a)
    b = a.like(b)
    if a.dtype.kind == "b":
        either: Tensor = (condition & a) | (~condition & b)
        return either
    if a.dtype not in _WHERE_DTYPES:  # runtimes have Where for few dtypes
        return where(condition, a.cast(int64), b.cast(int64)).cast(a.dtype)
    return condition.apply("Where", a, b, dtype=a.dtype)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """`x` in another shape."""
    if x.op == "Reshape":
        x = x.inputs[0]
    if x.shape == shape:
        return x
    if x.op == "Constant":
        data = x.data.reshape(shape)
        if data.size <= SMALL or np.may_share_memory(data, x.data):  # a copy would lose its ties
            return constant(data, x.stored, x.name)
    return Tensor("Reshape", (x, integers(shape)), x.dtype, shape)


def transpose(x: Tensor, axes: Iterable[int]) -> Tensor:
    """`x` with its axes in another order."""
    axes = list(axes)
    shape, moved = tuple(x.shape[a] for a in axes), [a for a in axes if x.shape[a] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if x.op == "Constant":
        return constant(x.data.transpose(axes), x.stored, x.name)
    return Tensor("Transpose", (x,), x.dtype, shape, perm=axes)


def expand(x: Tensor, shape: Shape) -> Tensor:
    """`x` broadcast to `shape`."""
    if (1,) * (len(shape) - len(x.shape)) + x.shape == shape:
        return reshape(x, shape)
    return Tensor("Expand", (x, integers(shape)), x.dtype, shape)


def sliced(x: Tensor, cuts: dict[int, tuple[int, int, int]]) -> Tensor:
    """For each axis in `cuts`, the slices (first, count, step) along it."""
    if not cuts:
        return x
    shape = tuple(cuts[a][1] if a in cuts else size for a, size in enumerate(x.shape))
    starts, _, steps = zip(*cuts.values(), strict=True)
    ends = [i + n * step if step > 0 else SMALLEST_INT for i, n, step in cuts.values()]
    return Tensor("Slice", (x, *map(integers, (starts, ends, list(cuts), steps))), x.dtype, shape)


def gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """The slices of `x` at `index`."""
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    return Tensor("Gather", (x, index), x.dtype, shape, axis=axis)


def scatter(x: Tensor, index: Tensor, values: Tensor, axis: int = 0, **attributes: Any) -> Tensor:
    """`x` with `values` as its slices at the 1-D `index`."""
    spread = expand(along(index, axis, len(x.shape)), values.shape)
    return Tensor("ScatterElements", (x, spread, values), x.dtype, x.shape, axis=axis, **attributes)


def along(x: Tensor, axis: int, ndim: int) -> Tensor:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return reshape(x, with_size((1,) * ndim, axis, x.shape[0]))


def iota(size: int) -> Tensor:
    """The int64 numbers from 0 up to `size`."""
    return Tensor("Range", map(integers, (0, size, 1)), int64, (size,))


def in_order(outputs: Iterable[Tensor], *, enters: bool = True) -> list[Tensor]:
    """Every tensor that `outputs` need, each after its inputs. It `enters` loops and branches."""
    done: dict[Tensor, None] = {}
    pending = [(x, False) for x in reversed(list(outputs))]
    while pending:
        x, is_ready = pending.pop()
        if is_ready:
            done[x] = None
        elif x not in done:
            inputs = x.inputs if enters else x.inputs[: x.attributes.get("outer")]
            pending += [(x, True), *((each, False) for each in reversed(inputs))]
    return list(done)

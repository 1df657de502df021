"""The operations that a back end implements, apart from the elementwise ones.

A primitive trusts its operands: they are checked, promoted and on one device. Its results are
new C-contiguous arrays. `Backend` describes what each one computes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from xtensor._core import dtypes, pending
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, reduced_shape, with_size

if TYPE_CHECKING:
    from xtensor._core.backend import Backend

Spec = tuple[Shape, DType]
REGISTRY: dict[str, Primitive] = {}


class Primitive:
    """An operation with its rule for result shapes; the back-end method `name` computes it.

    `infer` takes the operands and parameters, and gives one (shape, dtype) or a list of them.
    It is None where the shape depends on the data, or the primitive writes to its first operand.
    """

    raises = False  # it can report an error, so it must run even if nothing reads its result
    is_program = False  # it is a compiled graph, whose parts a profiler times
    only_launches = False  # on a GPU it queues all its work, and reads nothing on the host

    def __init__(
        self, name: str, infer: Callable[..., Spec | list[Spec]] | None, *, register: bool = True
    ) -> None:
        self.name = name
        self.infer = infer
        if register:
            REGISTRY[name] = self

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """Compute the result on `backend`."""
        return getattr(backend, self.name)(*operands, **params)

    def start(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """`execute` where nobody watches, so that it may leave a result pending, or join one."""
        return self.execute(backend, operands, params)

    def __repr__(self) -> str:
        return self.name


class Reduction(Primitive):
    """A reduction over `axes`. The two that give positions take exactly one axis."""

    def __init__(self, name: str) -> None:
        self.gives_position = name.startswith("arg")
        super().__init__(name, self._infer)

    def _infer(self, x: Any, *, axes: Shape, keepdims: bool) -> Spec:
        dtype = dtypes.int64 if self.gives_position else x._dtype
        return reduced_shape(x._shape, axes, keepdims), dtype

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return backend.reduce(self, *operands, **params)

    def start(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if pending.waits(operands[0]):
            return pending.reduce(backend, self, REGISTRY["cast"], *operands, **params)
        return backend.reduce(self, *operands, **params)


class _Write(Primitive):
    """Writes to its first operand."""

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        pending.release(operands[0]._storage.root)  # a copy may have been put off just now
        return super().execute(backend, operands, params)

    def start(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if self is WRITE and pending.write(REGISTRY["cast"], operands[1:], operands[0]):
            return None
        return self.execute(backend, operands, params)


class _Concat(Primitive):
    """Writes into a new array, as one step: its gradient is then a set of views."""

    def __init__(self) -> None:
        super().__init__("concat", self._infer)

    def _infer(self, *parts: Any, axis: int) -> Spec:
        return with_size(parts[0]._shape, axis, sum(x._shape[axis] for x in parts)), parts[0]._dtype

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        shape, dtype = self._infer(*operands, **params)
        out, axis, start = backend.empty(shape=shape, dtype=dtype), params["axis"], 0
        for x in operands:
            backend.write(out._view(x._shape, out._strides, start * out._strides[axis]), x)
            start += x._shape[axis]
        return out


class Convolution(NamedTuple):
    """The geometry of a 2-D cross-correlation of NHWC images with HWIO filters."""

    image: Shape
    filter: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # rows of zeros above, and columns to the left
    after: Shape
    groups: int

    @property
    def is_pointwise(self) -> bool:
        """Whether it is one matrix product of the pixels."""
        return (*self.filter[:2], *self.stride, self.groups) == (1,) * 5 and not any(
            self.before + self.after
        )

    @property
    def output(self) -> Shape:
        """The shape of the result."""
        sizes = []
        for axis in range(2):
            padded = self.image[axis + 1] + self.before[axis] + self.after[axis]
            reach = (self.filter[axis] - 1) * self.dilation[axis] + 1
            sizes.append((padded - reach) // self.stride[axis] + 1)
        return (self.image[0], *sizes, self.filter[3])


def like_operand(x: Any, *_: Any, **__: Any) -> Spec:
    """The shape rule of a primitive whose result looks like its first operand."""
    return x._shape, x._dtype


EMPTY = Primitive("empty", lambda *, shape, dtype: (shape, dtype))
UPLOAD = Primitive("upload", lambda *, data: (data.shape, dtypes.FROM_NUMPY[data.dtype]))
IOTA = Primitive("iota", lambda *, size: ((size,), dtypes.int64))
TRANSFER = Primitive("transfer", like_operand)
WRITE = _Write("write", None)
PUT = _Write("put", None)
CONCAT = _Concat()
# Many ops as one step, for recorders and graphs. `autograd/_rules/calls.py` has its parameters.
CALL = Primitive("call", None, register=False)

SUM, PROD, MAX, MIN = map(Reduction, ("sum", "prod", "max", "min"))
ARGMAX, ARGMIN = map(Reduction, ("argmax", "argmin"))
CUMULATIVE_SUM = Primitive("cumulative_sum", like_operand)
CUMULATIVE_PROD = Primitive("cumulative_prod", like_operand)

TAKE = Primitive(
    "take", lambda x, index, *, axis: (with_size(x._shape, axis, index._shape[0]), x._dtype)
)
INDEX_ADD = Primitive(
    "index_add", lambda x, index, *, axis, size: (with_size(x._shape, axis, size), x._dtype)
)
NONZERO = Primitive("nonzero", None)
SORT = Primitive("sort", like_operand)
ARGSORT = Primitive("argsort", lambda x, *, descending: (x._shape, dtypes.int64))
ARGSELECT = Primitive(
    "argselect", lambda x, *, descending, count: ((*x._shape[:-1], count), dtypes.int64)
)
RANKED = Primitive("ranked", lambda x, ranks: (ranks._shape, x._dtype))
SEARCHSORTED = Primitive("searchsorted", lambda x, values, *, right: (values._shape, dtypes.int64))

FEW_ROWS = 4  # up to so many, a product is better done as sums than by tiles or a library
MATMUL = Primitive("matmul", lambda a, b: ((*a._shape[:-1], b._shape[-1]), a._dtype))
CONV = Primitive("conv", lambda x, w, *, geometry: (geometry.output, x._dtype))
CONV_IMAGE_GRAD = Primitive("conv_image_grad", lambda g, w, *, geometry: (geometry.image, g._dtype))
CONV_FILTER_GRAD = Primitive(
    "conv_filter_grad", lambda x, g, *, geometry: (geometry.filter, x._dtype)
)

"""The protocol between the core and a device."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numpy.typing import NDArray

from xtensor._core.array import Array
from xtensor._core.elementwise_ops import CAST

if TYPE_CHECKING:
    from xtensor._core.attention import Operands
    from xtensor._core.device import Device
    from xtensor._core.dtypes import DType
    from xtensor._core.elementwise_ops import Elementwise
    from xtensor._core.layout import Shape
    from xtensor._core.matrix_backend import MatrixBackend
    from xtensor._core.primitives import Convolution, Reduction
    from xtensor._core.terms import Outline

Method = TypeVar("Method", bound=Callable[..., Array])


def widening(method: Method) -> Method:
    """Let a back end's method that knows no halves get float32 copies, and round what it gives."""

    @functools.wraps(method)
    def widened(self: Backend, *operands: Any, **params: Any) -> Array:
        half = operands[not isinstance(operands[0], Array)]._dtype
        if not half._is_half:
            return method(self, *operands, **params)

        def converted(x: Any, old: DType, new: DType) -> Any:
            is_old = isinstance(x, Array) and x._dtype is old
            return self.map(CAST, (x,), x._shape, new) if is_old else x

        wide = method(self, *(converted(x, half, half._wide) for x in operands), **params)
        return cast(Array, converted(wide, half._wide, half))

    return cast(Method, widened)


class Backend(abc.ABC):
    """Computes primitives on one device. It knows nothing of gradients or tracing.

    Operands may be any strided view, empty ones too. Results are new and C-contiguous.
    """

    device: Device
    name: str
    has_doubles: bool
    breadth = 1  # times the least size of a pending result
    joins_reductions = False  # an outline may end in one
    matrices: MatrixBackend
    target: Any  # for the compiler: a `Target` of `_backends`, which is above this layer

    def defers(
        self, op: Elementwise, operands: tuple[Any, ...], shape: Shape, dtype: DType
    ) -> bool:
        """Whether an op may be part of a chain: it has the same bits in any `fused`."""
        return False

    def fused(self, outline: Outline) -> Any:
        """`launch(arrays, scalars)` for a chain; None for the time being, or False for good."""
        return False

    def attends(self, given: Operands, *, is_backward: bool) -> bool:
        """Whether its method `attention`, or else `attention_gradient`, takes these."""
        return False

    @abc.abstractmethod
    def empty(self, *, shape: Shape, dtype: DType) -> Array:
        """An array whose contents are undefined."""

    @abc.abstractmethod
    def upload(self, *, data: NDArray[Any]) -> Array:
        """A copy of host data."""

    @abc.abstractmethod
    def download(self, x: Array) -> NDArray[Any]:
        """The values of `x` on the host, after raising any error that a kernel reported."""

    def transfer(self, x: Array) -> Array:
        """A copy of an array from another device."""
        return self.upload(data=x._storage.device._backend.download(x))

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for queued work, and raise any error that a kernel reported."""

    @abc.abstractmethod
    def map(
        self,
        op: Elementwise,
        operands: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        out: Array | None = None,
    ) -> Array:
        """Apply `op` to arrays and Python scalars, which broadcast to `shape`.

        An operand that overlaps `out` is the very same view.
        """

    @abc.abstractmethod
    def iota(self, *, size: int) -> Array:
        """The int64 numbers from 0 up to `size`."""

    @abc.abstractmethod
    def write(self, target: Array, source: Any) -> None:
        """Broadcast a scalar, or an array that does not overlap `target`, into `target`."""

    @abc.abstractmethod
    def reduce(self, op: Reduction, x: Array, *, axes: Shape, keepdims: bool) -> Array:
        """Reduce over `axes`, which ascend. Only sums and products may be over no elements."""

    @abc.abstractmethod
    def cumulative_sum(self, x: Array, *, axis: int) -> Array:
        """Running sums along `axis`."""

    @abc.abstractmethod
    def cumulative_prod(self, x: Array, *, axis: int) -> Array:
        """Running products along `axis`."""

    @abc.abstractmethod
    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        """The slices of `x` along `axis` at a 1-D int64 `index`.

        Here and below, -1 marks an index that was reported as out of range, and is passed over.
        """

    @abc.abstractmethod
    def put(self, target: Array, values: Array, index: Array, *, axis: int) -> None:
        """The reverse of `take`: write slices, of which the last for each index stays."""

    @abc.abstractmethod
    def index_add(self, x: Array, index: Array, *, axis: int, size: int) -> Array:
        """Sum the slices of `x` into `size` bins along `axis`, in a fixed order."""

    @abc.abstractmethod
    def nonzero(self, mask: Array) -> Array:
        """The positions at which a 1-D bool array is true."""

    @abc.abstractmethod
    def sort(self, x: Array, *, descending: bool) -> Array:
        """Stably sort the last axis, with NaN as the largest value."""

    @abc.abstractmethod
    def argsort(self, x: Array, *, descending: bool) -> Array:
        """The positions that `sort` takes its values from."""

    @abc.abstractmethod
    def argselect(self, x: Array, *, descending: bool, count: int) -> Array:
        """The first `count` positions of `argsort`."""

    @abc.abstractmethod
    def ranked(self, x: Array, ranks: Array) -> Array:
        """`take_along_axis(sort(x), ranks)`, for a few ranks of long rows. -0 may become 0."""

    @abc.abstractmethod
    def searchsorted(self, x: Array, values: Array, *, right: bool) -> Array:
        """Where `values` belong in the sorted 1-D array `x`."""

    @abc.abstractmethod
    def matmul(self, a: Array, b: Array) -> Array:
        """The products of two equally long stacks of matrices."""

    @abc.abstractmethod
    def conv(self, x: Array, w: Array, *, geometry: Convolution) -> Array:
        """Cross-correlate images with filters."""

    @abc.abstractmethod
    def conv_image_grad(self, g: Array, w: Array, *, geometry: Convolution) -> Array:
        """The transpose of `conv` as a linear map of its images."""

    @abc.abstractmethod
    def conv_filter_grad(self, x: Array, g: Array, *, geometry: Convolution) -> Array:
        """The transpose of `conv` as a linear map of its filters."""

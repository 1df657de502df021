"""The array object. Its methods that compute are in `_namespace/methods.py`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape
from xtensor._core.storage import Storage

if TYPE_CHECKING:  # at run time, that module binds them to the class
    from xtensor._namespace.methods import ArrayMethods
else:
    ArrayMethods = object


class Array(ArrayMethods):
    """An n-dimensional array on one device. Make one with `xt.asarray`, `xt.zeros` and the like.

    It is a strided view of a block of memory, which slices and reshapes share with it.
    """

    __slots__ = (
        "__weakref__",
        "_dtype",
        "_host",
        "_offset",
        "_readonly",
        "_shape",
        "_storage",
        "_strides",
    )
    __array_priority__ = 1.0  # above NumPy's, so that dask joins mixed chunks with our functions
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    def __init__(
        self,
        storage: Storage,
        dtype: DType,
        shape: Shape,
        strides: Shape,
        offset: int = 0,
        readonly: str | None = None,
        host: NDArray[Any] | None = None,
    ) -> None:
        self._storage = storage
        self._dtype = dtype
        self._shape = shape
        self._strides = strides
        self._offset = offset
        self._readonly = readonly  # if it is: what to call it in the error
        self._host = host  # on cpu, NumPy's view of the same elements, once it has been needed

    def _view(self, shape: Shape, strides: Shape, shift: int = 0) -> Array:
        offset = self._offset + shift
        return Array(self._storage, self._dtype, shape, strides, offset, self._readonly)

    def _over(self, storage: Storage) -> Array:
        """The same layout over another storage."""
        return Array(storage, self._dtype, self._shape, self._strides, self._offset, self._readonly)

    def _twin(self, storage: Storage) -> Array:
        """Its stand-in over another storage, for the length of a transform."""
        return self._over(storage)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return self._storage.device

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes that the elements would take if stored one by one."""
        return self.size * self._dtype.itemsize

    @property
    def T(self) -> Array:
        """A view with the axes reversed. For a stack of matrices, use `mT`."""
        return self._view(self._shape[::-1], self._strides[::-1])

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        shape, strides = self._shape, self._strides
        if len(shape) < 2:
            raise ValueError(f"matrix_transpose needs at least 2 axes, not shape {shape}")
        return self._view(shape[:-2] + shape[:-3:-1], strides[:-2] + strides[:-3:-1])

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length and cannot be iterated over")
        return self._shape[0]

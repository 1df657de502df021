"""The methods of `Array` that compute, which are bound to it here, above all that they call."""

# mypy: disable-error-code="misc"
# That check would object to each `self: Array`, in what type checkers take for Array's base.

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from xtensor._core import (
    dispatch,
    elementwise,
    elementwise_ops as ops,
    exchange,
    host,
    indexing,
    origin,
    pending,
    views,
)
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.errors import GradientError
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.storage import Storage, is_tracked
from xtensor._namespace import data_types, manipulation, searching, statistics, utility
from xtensor._namespace.linear_algebra import matmul

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
Operator = Callable[[Array, Any], Array]
_hook, _quietly, _new = dispatch.interceptor.get, dispatch.quiet.copy, object.__new__
_only_ints, _are_plain = {int}.issuperset, {"keepdims", "correction"}.issuperset


def _operator(op: Elementwise, *, reflected: bool = False) -> Operator:
    is_plain, ufunc = not reflected and op is not ops.POW, op.numpy
    results = {given: made for given, made in op.results.items() if not given._is_half}

    def method(self: Array, other: Any, /) -> Any:
        if is_plain and type(other) is Array:
            shape, storage = self._shape, self._storage
            if not (
                op.is_ufunc
                and (left := self._host) is not None
                and (right := other._host) is not None
                and shape
                and shape == other._shape
                and (size := left.size) < pending.SMALL
                and self._dtype is other._dtype
                and (dtype := results.get(self._dtype))
                and _hook() is None
            ):
                return elementwise.binary(op, self, other)
            # Small host arrays spend most of their time in dispatch, so they get this one frame.
            strides: Shape = (1,)
            if len(shape) == 1:
                data = _quietly().run(ufunc, left, right)
            else:
                data, strides = (
                    _quietly().run(ufunc, left, right, order="C"),
                    contiguous_strides(shape),
                )
            memory, result = _new(Storage), _new(Array)
            memory.buffer, memory.size, memory.dtype = data, size, dtype
            memory.device = storage.device
            result._storage, result._dtype, result._host = memory, dtype, data
            result._shape, result._strides = shape, strides
            result._offset, result._readonly = 0, None
            if storage.slots or other._storage.slots:
                dispatch.record(op, (self, other), {"shape": shape, "dtype": dtype}, result)
            return result
        if not isinstance(other, elementwise.OPERAND_TYPES):
            return _decline(op, other)
        a, b = (other, self) if reflected else (self, other)
        return elementwise.power(a, b) if op is ops.POW else elementwise.binary(op, a, b)

    return method


def _decline(op: Elementwise, other: Any) -> Any:
    if isinstance(other, (list, tuple)):  # Python would compare identities, or repeat the list
        elementwise.as_operand(op.name, other)
    return NotImplemented


def _operators(op: Elementwise) -> tuple[Operator, Operator, Operator]:
    """The plain, reflected and in-place forms of an operator."""

    def in_place(self: Array, other: Any, /) -> Array:
        elementwise.update(op, self, other)
        return self

    return _operator(op), _operator(op, reflected=True), in_place


@functools.cache
def _numpy() -> Any:
    """The layer above that answers NumPy's calls. It loads at their first use."""
    return importlib.import_module("xtensor._numpy.protocols")


def _like_numpy(name: str) -> Callable[..., Any]:
    """NumPy's function of that name as a method."""

    def method(self: Array, /, *args: Any, **options: Any) -> Any:
        return _numpy().call_function(getattr(np, name), self, (self, *args), options)

    method.__name__, method.__doc__ = name, f"The same as `np.{name}(x, ...)`."
    return method


def _method(function: Callable[..., Array]) -> Callable[..., Array]:
    """A reduction of the namespace as a method, which takes NumPy's further arguments too."""
    general = _like_numpy(function.__name__)

    def method(self: Array, /, axis: Any = None, *args: Any, **options: Any) -> Any:
        if args or not _are_plain(options):
            return general(self, axis, *args, **options)
        return function(self, axis=axis, **options)

    method.__name__ = function.__name__
    method.__doc__ = f"The same as `xt.{function.__name__}(x, ...)`."
    return method


def _lost_gradient(conversion: str) -> GradientError:
    return GradientError(
        f"{conversion}() would lose the gradient of an array at {origin.user_line().quoted()}; "
        "compute with xtensor's functions, or use x.item() if no gradient is wanted"
    )


def _printable(data: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Halves as the doubles with the fewest digits that stand for them."""
    if not dtype._is_half:
        return data

    def shortest(x: float) -> float:
        candidates = (float(f"{x:.{digits}g}") for digits in range(1, 6))
        is_whole = x.is_integer() and abs(x) < 1e5
        return x if is_whole else next((y for y in candidates if host.rounded(y, dtype) == x), x)

    return np.reshape([shortest(x) for x in data.ravel().tolist()], data.shape)


class ArrayMethods:
    """Holds them until the end of this file."""

    __slots__ = ()

    @property
    def real(self: Array) -> Array:
        """A view of the real parts."""
        if self._dtype.kind == "c":
            return views.complex_part(self, 0)
        return self._view(self._shape, self._strides)

    @real.setter
    def real(self: Array, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self: Array) -> Array:
        """A view of the imaginary parts; read-only zeros for a real array."""
        if self._dtype.kind == "c":
            return views.complex_part(self, 1)
        return views.broadcast(elementwise.fill((), 0, self._dtype, self.device), self._shape)

    @imag.setter
    def imag(self: Array, value: Any) -> None:
        self.imag[...] = value

    def __array_namespace__(self: Array, /, *, api_version: str | None = None) -> Any:
        """The `xtensor` module."""
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {API_VERSIONS}, not {api_version!r}")
        return sys.modules["xtensor"]

    def to_device(self: Array, device: Device | str, /, *, stream: Any = None) -> Array:
        """A copy on `device`, or the array itself if it is there already."""
        if stream is not None:
            raise ValueError("to_device: xtensor orders its own work; leave stream as None")
        return exchange.to_device(self, Device(device))

    def __getitem__(self: Array, key: Any, /) -> Array:
        storage, dtype, shape = self._storage, self._dtype, self._shape
        if type(key) is int:
            is_one = len(shape) == 1
        else:
            is_one = type(key) is tuple and len(key) == len(shape) and _only_ints(map(type, key))
        if not is_one or storage.device.kind != "cpu" or storage.slots or _hook():
            return indexing.getitem(self, key)
        # A loop over elements would wait for the dispatch.
        value = np.asarray((host.view(self) if self._host is None else self._host)[key])
        return Array(Storage(value, 1, dtype, storage.device), dtype, (), (), 0, None, value)

    def __setitem__(self: Array, key: Any, value: Any, /) -> None:
        indexing.setitem(self, key, value)

    def __iter__(self: Array) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __contains__(self: Array, value: Any) -> bool:
        return bool((self == value).any())

    __add__, __radd__, __iadd__ = _operators(ops.ADD)
    __sub__, __rsub__, __isub__ = _operators(ops.SUBTRACT)
    __mul__, __rmul__, __imul__ = _operators(ops.MULTIPLY)
    __truediv__, __rtruediv__, __itruediv__ = _operators(ops.DIVIDE)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(ops.FLOOR_DIVIDE)
    __mod__, __rmod__, __imod__ = _operators(ops.REMAINDER)
    __pow__, __rpow__, __ipow__ = _operators(ops.POW)
    __and__, __rand__, __iand__ = _operators(ops.BITWISE_AND)
    __or__, __ror__, __ior__ = _operators(ops.BITWISE_OR)
    __xor__, __rxor__, __ixor__ = _operators(ops.BITWISE_XOR)
    __lshift__, __rlshift__, __ilshift__ = _operators(ops.LEFT_SHIFT)
    __rshift__, __rrshift__, __irshift__ = _operators(ops.RIGHT_SHIFT)
    __lt__ = _operator(ops.LESS)
    __le__ = _operator(ops.LESS_EQUAL)
    __gt__ = _operator(ops.GREATER)
    __ge__ = _operator(ops.GREATER_EQUAL)
    __eq__: ClassVar[Operator] = _operator(ops.EQUAL)  # type: ignore[assignment]
    __ne__: ClassVar[Operator] = _operator(ops.NOT_EQUAL)  # type: ignore[assignment]

    def __divmod__(self: Array, other: Any, /) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self: Array, other: Any, /) -> tuple[Array, Array]:
        return other // self, other % self

    def __neg__(self: Array, /) -> Array:
        return elementwise.unary(ops.NEGATIVE, self)

    def __pos__(self: Array, /) -> Array:
        return elementwise.copy(self)

    def __abs__(self: Array, /) -> Array:
        return elementwise.unary(ops.ABS, self)

    def __invert__(self: Array, /) -> Array:
        return elementwise.unary(ops.BITWISE_INVERT, self)

    def __matmul__(self: Array, other: Array, /) -> Array:
        if not isinstance(other, elementwise.OPERAND_TYPES):
            return NotImplemented
        return matmul(self, other)

    def __rmatmul__(self: Array, other: Array, /) -> Array:
        return matmul(other, self)

    def __imatmul__(self: Array, other: Array, /) -> Array:
        elementwise.write_result("matmul", self, self @ other)
        return self

    def item(self: Array) -> Any:
        """The only element as a Python scalar. No gradient flows through it."""
        if self.size != 1:
            raise TypeError(f"only one element converts to a scalar, not shape {self._shape}")
        return dispatch.read(self).item()

    def tolist(self: Array) -> Any:
        """The elements as nested lists. No gradient flows through them."""
        return dispatch.read(self).tolist()

    def __bool__(self: Array, /) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of an array of shape {self._shape} is ambiguous; "
                "use xt.any or xt.all"
            )
        return bool(self.item())

    def __int__(self: Array, /) -> int:
        return int(self.item())

    def __float__(self: Array, /) -> float:
        if is_tracked(self) and not origin.is_formatting(sys._getframe(1)):
            raise _lost_gradient("float")
        return float(self.item())

    def __complex__(self: Array, /) -> complex:
        if is_tracked(self):
            raise _lost_gradient("complex")
        return complex(self.item())

    def __round__(self: Array, ndigits: int | None = None, /) -> Any:
        return round(self.item(), ndigits)

    def __index__(self: Array, /) -> int:
        if self._dtype.kind not in "iu" or self._shape:
            raise TypeError(
                f"only a 0-d integer array is an index, not {self._dtype} of shape {self._shape}"
            )
        return int(self.item())

    def __array__(self: Array, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return exchange.to_ndarray(self, dtype, copy)

    def __array_ufunc__(
        self: Array, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any
    ) -> Any:
        return _numpy().array_ufunc(self, ufunc, method, inputs, options, sys._getframe().f_back)

    def __array_function__(
        self: Array, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        return _numpy().array_function(self, function, types, args, options, sys._getframe().f_back)

    def __dask_tokenize__(self: Array) -> str:
        return str(_numpy().dask_token())

    def __dlpack__(
        self: Array,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return exchange.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self: Array, /) -> tuple[exchange.DLDeviceType, int]:
        return exchange.dlpack_device(self.device)

    @property
    def __cuda_array_interface__(self: Array) -> dict[str, Any]:
        return exchange.cuda_array_interface(self)

    def to_numpy(self: Array) -> NDArray[Any]:
        """The same as `xt.to_numpy(x)`. Matplotlib takes a matrix without it for a list of rows."""
        return exchange.to_numpy(self)

    def to_pyopencl(self: Array) -> Any:
        """A PyOpenCL array over the same memory, on xtensor's queue; a copy if it is read-only.

        PyOpenCL has no `from_dlpack`, through which other libraries take arrays.
        """
        return exchange.to_pyopencl(self)

    def __reduce__(self: Array) -> tuple[Any, ...]:
        dispatch.refuse_if_tracked("pickle", self)
        return exchange.unpickle, (np.array(dispatch.read(self)), str(self.device))

    def __copy__(self: Array) -> Array:
        return self.copy()

    def __deepcopy__(self: Array, memo: dict[int, Any]) -> Array:
        return self.copy()

    def __repr__(self: Array) -> str:
        details = f"dtype={self._dtype}, device='{self.device}'"
        if dispatch.current_tracer() is not None:
            return f"Array(traced, shape={self._shape}, {details})"
        shown, options = self, np.get_printoptions()
        is_long, edge = self.size > options["threshold"], options["edgeitems"]
        for axis, size in enumerate(self._shape):
            if is_long and size > 2 * edge + 1:  # fetch only the corners that get printed
                shown = shown[(slice(None),) * axis + ([*range(edge + 1), *range(-edge, 0)],)]
        values = np.array2string(
            _printable(dispatch.read(shown), self._dtype),
            separator=", ",
            prefix="Array(",
            threshold=0 if is_long else None,
        )
        shape = f"shape={self._shape}, " if is_long or not self.size else ""
        return f"Array({values}, {shape}{details}{', tracked' if is_tracked(self) else ''})"

    def __format__(self: Array, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def copy(self: Array) -> Array:
        """A C-contiguous copy."""
        return elementwise.copy(self)

    def astype(self: Array, dtype: DType, /, *, copy: bool = True) -> Array:
        """The same as `xt.astype(x, dtype)`."""
        return data_types.astype(self, dtype, copy=copy)

    def reshape(self: Array, /, *shape: Any, copy: bool | None = None) -> Array:
        """The same as `xt.reshape(x, shape)`; the sizes may also be separate arguments."""
        sizes = shape[0] if len(shape) == 1 else shape
        return manipulation.reshape(self, sizes, copy=copy)

    def transpose(self: Array, /, *axes: Any) -> Array:
        """A view with the axes in another order, as a tuple or separate; reversed by default."""
        order = axes[0] if len(axes) == 1 else axes or None
        return self.T if order is None else manipulation.permute_dims(self, order)

    def fill(self: Array, value: Any, /) -> None:
        """Set every element to `value`."""
        self[...] = value

    def sort(self: Array, /, axis: int = -1, **options: Any) -> None:
        """Sort in place."""
        self[...] = _like_numpy("sort")(self, operator.index(axis), **options)

    def ravel(self: Array) -> Array:
        """The elements in one dimension: a view if the layout allows."""
        return views.flatten(self)

    def flatten(self: Array) -> Array:
        """A copy of the elements in one dimension."""
        return views.flatten(self.copy())

    def squeeze(self: Array, axis: int | tuple[int, ...] | None = None) -> Array:
        """The same as `xt.squeeze(x, axis)`."""
        return manipulation.squeeze(self, axis)

    def conj(self: Array) -> Array:
        """The complex conjugate."""
        return elementwise.unary(ops.CONJ, self)

    def view(self: Array, dtype: DType, /) -> Array:
        """The same bytes seen as another dtype."""
        return views.reinterpret(self, as_dtype(dtype))

    sum, prod, mean = map(_method, (statistics.sum, statistics.prod, statistics.mean))
    std, var = map(_method, (statistics.std, statistics.var))
    max, min = map(_method, (statistics.max, statistics.min))
    argmax, argmin = map(_method, (searching.argmax, searching.argmin))
    any, all = map(_method, (utility.any, utility.all))
    cumsum, cumprod, dot, clip = map(_like_numpy, ("cumsum", "cumprod", "dot", "clip"))
    round, take, repeat, nonzero = map(_like_numpy, ("round", "take", "repeat", "nonzero"))
    swapaxes, diagonal, trace = map(_like_numpy, ("swapaxes", "diagonal", "trace"))
    argsort, searchsorted = map(_like_numpy, ("argsort", "searchsorted"))
    conjugate = conj


for _name, _member in vars(ArrayMethods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Array, _name, _member)

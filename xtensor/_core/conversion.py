"""Arrays from Python data and from other libraries' arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dtypes, elementwise, exchange, host
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dispatch import LateFloat, apply, current_tracer, quiet
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.errors import DeviceError
from xtensor._core.primitives import CONCAT
from xtensor._core.weak import Weak, typed

_PYTHON_DATA = (bool, int, float, complex, list, tuple, range)
_PLAIN_SCALARS = {bool, int, float, complex}
_ON_CUDA = (exchange.DLDeviceType.cuda, 13)  # DLPack's 13 is CUDA's managed memory
_ON_HOST = (exchange.DLDeviceType.cpu, 3, 11)  # and these are CUDA's and ROCm's pinned memory


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Array:
    """An array from a scalar, nested sequences, a buffer, or an array of any library.

    Memory is shared where that is possible, unless `copy` is True; `copy=False` makes it an error
    if it is not. Without `device`, host data goes to the default device, while xtensor arrays
    and other libraries' GPU arrays stay where they are.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if type(obj) is Weak:  # as of a Python number, a new array with a dtype of its own
        return _converted(typed(obj), dtype, device, True)
    if isinstance(obj, Array):
        return _converted(obj, dtype, device, copy)
    if not isinstance(obj, _PYTHON_DATA):
        obj = _resolved("asarray", obj, copy)
        if (foreign := _from_gpu_library(obj, copy)) is not None:
            return _converted(foreign, dtype, device, copy)
    if copy is False and isinstance(obj, (*_PYTHON_DATA, np.generic)):
        raise ValueError(f"asarray: a Python {type(obj).__name__} cannot be used without a copy")
    if isinstance(obj, LateFloat):
        target = resolve(device)
        return elementwise.fill((), obj, dtype or narrowed(dtypes.float64, target), target)
    if isinstance(obj, (list, tuple)) and (inner := _first_array(obj)) is not None:
        # Stacking keeps the data on its device, and keeps its gradient.
        target = inner.device if device is None and isinstance(inner, Array) else resolve(device)
        return _stacked(obj, dtype, target, move=device is not None)
    return _from_host(obj, dtype, resolve(device), copy)


def _resolved(name: str, obj: Any, copy: bool | None) -> Any:
    """`obj` with its values in its memory. PyTorch may keep a sign apart, which exports lose."""
    if not hasattr(obj, "resolve_neg") or not (obj.is_neg() or obj.is_conj()):
        return obj
    if copy is False:
        raise exchange.CopyError(
            f"{name}: a lazily negated or conjugated tensor cannot be used without a copy"
        )
    return obj.resolve_conj().resolve_neg()


def _converted(
    x: Array, dtype: DType | None, device: Device | str | None, copy: bool | None
) -> Array:
    if device is None and not copy and (dtype is None or dtype is x._dtype):
        return x
    dtype, target = dtype or x._dtype, x.device if device is None else Device(device)
    if copy is False and (dtype is not x._dtype or target is not x.device):
        raise ValueError(
            f"asarray: {x._dtype} on {x.device} cannot become {dtype} on {target} without a copy"
        )
    return astype(x, dtype, target, copy=bool(copy))


def astype(x: Array, dtype: DType, device: Device | str | None, *, copy: bool) -> Array:
    """`x` in `dtype`, and on `device` if one is given."""
    if x._dtype.kind == "c" and dtype.kind in "iuf":
        raise TypeError(f"astype: {x._dtype} to {dtype} would drop a part; use xt.real or xt.abs")
    result = x
    # Move the narrower form, if the first device can hold it.
    if device is not None and (
        dtype.itemsize > x._dtype.itemsize or narrowed(dtype, x.device) is not dtype
    ):
        result = exchange.to_device(x, Device(device))
    result = elementwise.cast(result, dtype)
    if device is not None:
        result = exchange.to_device(result, Device(device))
    return elementwise.copy(x) if copy and result is x else result


def _first_array(items: list[Any] | tuple[Any, ...]) -> Array | LateFloat | None:
    if set(map(type, items)) <= _PLAIN_SCALARS:
        return None
    late = None
    for item in items:
        found = _first_array(item) if isinstance(item, (list, tuple)) else item
        if isinstance(found, Array):
            return found
        if isinstance(found, LateFloat):
            late = found
    return late


def _stacked(items: Any, dtype: DType | None, device: Device, *, move: bool) -> Array:
    parts = []
    for item in items:
        if isinstance(item, (list, tuple)) and _first_array(item) is not None:
            parts.append(_stacked(item, dtype, device, move=move))
        else:
            stays = isinstance(item, Array) and not move
            parts.append(asarray(item, dtype=dtype, device=None if stays else device))
    if len(shapes := list(dict.fromkeys(x._shape for x in parts))) > 1:
        raise ValueError(f"asarray: the items' shapes {shapes[0]} and {shapes[1]} are not the same")
    common = elementwise.unify("asarray", tuple(parts))[2]
    return apply(CONCAT, *(elementwise.cast(x, common)[None] for x in parts), axis=0)


def _from_python(obj: Any, dtype: DType | None) -> NDArray[Any]:
    """`np.array`, except that integers beyond int64 become neither floats nor objects."""
    if dtype is not None and dtype._is_half:
        return _from_python(obj, dtypes.float64)  # whoever asks rounds them
    data: NDArray[Any] = quiet.copy().run(np.array, obj, dtype and dtype._numpy)
    if dtype is not None or data.dtype.kind not in "fO" or not data.size:
        return data
    if data.dtype.kind == "f" and not float(data.max()) >= 2.0**63:
        return data
    items = np.array(obj, object)
    if all(isinstance(item, (int, np.integer)) for item in items.flat):
        if items.min() < 0 or items.max() >= 2**64:
            raise OverflowError("asarray: no integer dtype holds these; give a floating dtype")
        return items.astype(np.uint64)
    if data.dtype.kind == "O" and all(isinstance(item, (int, float)) for item in items.flat):
        return items.astype(np.float64)
    return data


def _from_host(obj: Any, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    is_python = isinstance(obj, _PYTHON_DATA)
    if is_python:
        data = _from_python(obj, dtype)
    else:
        data = exchange.host_data(memoryview(obj) if isinstance(obj, bytes) else obj, copy)
    if dtypes.kind_of(data.dtype) not in "biufc" and (dtype is None or obj is None):
        raise TypeError(
            f"asarray: Unsupported input: {type(obj).__name__} of {data.dtype} is not numeric"
        )
    if dtype is None:
        dtype = narrowed(as_dtype(data.dtype), device) if is_python else as_dtype(data.dtype)
    if data.dtype.kind == "c" and dtype.kind in "iuf":
        raise TypeError(f"asarray: {dtype} cannot hold complex numbers; take the real part first")
    can_share = device.kind == "cpu" and data.dtype == dtype._numpy and host.can_share(data)
    if copy is False and not can_share:
        raise ValueError(f"asarray: {data.dtype} data cannot become {dtype} on {device} uncopied")
    copies = bool(current_tracer()) if copy is None else copy
    if can_share and not (copies or is_python or isinstance(obj, np.generic)):
        return host.share(data)
    return exchange.upload(quiet.copy().run(host.converted, data, dtype), device)


def _from_gpu_library(obj: Any, copy: bool | None) -> Array | None:
    """An array over another library's GPU memory; None for anything else."""
    if type(obj).__module__.partition(".")[0] == "pyopencl":
        opencl: Any = Device("opencl")._backend
        x: Array = opencl.from_native(obj, may_copy=copy is not False)
        return x
    if hasattr(obj, "__dlpack_device__"):
        is_on_cuda = obj.__dlpack_device__()[0] in _ON_CUDA
        return from_dlpack(obj, copy=False if copy is False else None) if is_on_cuda else None
    if hasattr(obj, "__cuda_array_interface__"):
        cuda: Any = Device("cuda")._backend
        imported: Array = cuda.from_native(obj)
        return imported
    return None


def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """An array over the memory of any library's array, on its device unless one is named."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__; use xt.asarray")
    target = None if device is None else exchange.present_device(device)
    if isinstance(x, Array):
        shared = x._view(x._shape, x._strides)
    else:
        shared = _imported(_resolved("from_dlpack", x, copy), target, copy)
    if copy is False and target is not None and target is not shared.device:
        raise exchange.CopyError(f"from_dlpack: {shared.device} to {target} takes a copy")
    return _converted(shared, None, target, copy)


def _imported(producer: Any, target: Device | None, copy: bool | None) -> Array:
    """A producer's memory where it is. Any that xtensor can't use comes through the host."""
    kind, index = producer.__dlpack_device__()
    if kind in _ON_HOST:
        data = exchange.through_dlpack(producer, copy)
        if copy is False and data.dtype in dtypes.FROM_NUMPY and not host.can_share(data):
            raise exchange.CopyError("from_dlpack: unaligned data cannot be used without a copy")
        return host.share(data)
    cause = f"xtensor cannot share memory of DLPack device type {int(kind)}"
    if kind in _ON_CUDA:
        try:
            cuda: Any = Device(f"cuda:{index}")._backend
        except DeviceError as error:
            cause = str(error)
        else:
            shared: Array = cuda.from_dlpack(producer, may_copy=copy is not False)
            return shared
    if target is None or copy is False:
        raise exchange.AbsentError(f"from_dlpack: {cause}; for a copy, name a device to put it on")
    return host.share(exchange.through_dlpack(producer, None, dl_device=(_ON_HOST[0], 0)))

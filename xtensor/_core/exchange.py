"""How an array leaves: for another device, for NumPy, and through DLPack."""

from __future__ import annotations

import enum
import types
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import capsules, dispatch, elementwise, host
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.errors import DeviceError, TraceError
from xtensor._core.primitives import TRANSFER, UPLOAD


class DLDeviceType(enum.IntEnum):
    """DLPack's numbers for our kinds of device."""

    cpu = 1
    cuda = 2
    opencl = 4


class CopyError(BufferError, ValueError):
    """`copy=False` cannot be kept. The standard names both of these types for that."""


class AbsentError(BufferError, DeviceError):
    """DLPack is to use a device that is not there, for which the standard names BufferError."""


def to_device(x: Array, device: Device) -> Array:
    """`x` on `device`; gradients follow it back."""
    if device is x._storage.device:
        return x
    moved: Array = dispatch.run(TRANSFER, device, (x,), {})
    return moved


def upload(data: NDArray[Any], device: Device) -> Array:
    """A copy on `device` of host data in one of our dtypes."""
    result: Array = dispatch.run(UPLOAD, device, (), {"data": data})
    return result


def to_numpy(x: Array, /) -> NDArray[Any]:
    """A NumPy copy of an array on any device, which shares no memory with it."""
    if not isinstance(x, Array):
        return np.array(x)
    return to_ndarray(x, None, True)


def to_ndarray(x: Array, dtype: Any, copy: bool | None) -> NDArray[Any]:
    """NumPy's `__array__` protocol: a view on cpu, a copy from any other device."""
    dispatch.refuse_if_tracked("conversion to NumPy", x)
    if x.device.kind != "cpu":
        if copy is False:
            raise ValueError(f"an array on {x.device} cannot reach NumPy without a copy")
        return np.asarray(dispatch.read(x), dtype)
    if not copy and (tracer := dispatch.current_tracer()):
        return np.asarray(tracer.lend(x), dtype)
    data = dispatch.read(x)
    if copy:
        return np.array(data, dtype, order="C")
    return np.asarray(host.export(x), dtype, copy=copy)


def unpickle(data: NDArray[Any], device: str) -> Array:
    """Rebuild a pickled array. Pickles name this function, so it has to stay where it is."""
    return upload(data, Device(device))


def dlpack_device(device: Device) -> tuple[DLDeviceType, int]:
    """A device as DLPack names it."""
    return DLDeviceType[device.kind], device.index


def device_from_dlpack(pair: tuple[int, int]) -> Device:
    """The device that DLPack's (type, number) names."""
    if pair[0] not in list(DLDeviceType):
        raise BufferError(f"DLPack device type {pair[0]} is not cpu, cuda or opencl")
    if pair[1] < 0:
        raise BufferError(f"DLPack device number {pair[1]} is negative")
    return present_device(f"{DLDeviceType(pair[0]).name}:{pair[1]}")


def present_device(name: Device | str) -> Device:
    """`Device(name)`, for an exchange through DLPack."""
    try:
        return Device(name)
    except DeviceError as error:
        raise AbsentError(f"DLPack: {error}") from None


def request_capsule(producer: Any, *, may_copy: bool, **options: Any) -> Any:
    """Another library's capsule, of version 1 if it has that. `options` go to every version."""
    try:
        copy = None if may_copy else False
        capsule = producer.__dlpack__(max_version=(1, 0), copy=copy, **options)
    except TypeError:  # it is older than these keywords
        capsule = producer.__dlpack__(**options)
    if not may_copy and capsules.flags(capsule)[1]:
        raise CopyError(f"from_dlpack: this {type(producer).__name__} exports only a copy")
    return capsule


def through_dlpack(producer: Any, copy: bool | None, **options: Any) -> NDArray[Any]:
    """`np.from_dlpack`, also for bfloat16, and for a producer that is older than `copy`."""
    capsule = request_capsule(producer, may_copy=copy is not False, **options)
    dtype = capsules.strip_dtype(capsule)
    data = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
    return data.view(dtype._numpy) if dtype else data


def host_data(obj: Any, copy: bool | None = None) -> NDArray[Any]:
    """`np.asarray`, also for another library's array that gets here only through DLPack."""
    if isinstance(obj, np.ndarray) or not hasattr(obj, "__dlpack__"):
        return host.plain(obj)
    if not hasattr(obj, "__array__"):
        return through_dlpack(obj, copy)
    try:
        return host.plain(obj)
    except TypeError as refusal:  # PyTorch gives NumPy no bfloat16
        try:
            return through_dlpack(obj, copy)
        except (BufferError, RuntimeError, ValueError):
            raise refusal from None


def to_dlpack(
    x: Array,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """The `__dlpack__` protocol."""
    _refuse_export("DLPack export", x)
    device = x.device if dl_device is None else device_from_dlpack(dl_device)
    if device.kind == "opencl":
        # A capsule names no context, and PyTorch frees one twice when it fails to import it.
        raise BufferError(
            "DLPack cannot share OpenCL memory; export x.to_device('cpu'), or use x.to_pyopencl()"
        )
    if device.kind != "cuda" and stream is not None:
        raise ValueError(f"DLPack has no streams on {device}; leave stream as None")
    is_readonly = bool(x._readonly or x._storage.root.locks)
    has_flags = max_version is not None and max_version[0] >= 1
    # PyTorch aborts on negative strides, and writes to what is marked read-only.
    is_unsafe = min(x._strides, default=0) < 0
    is_unsafe |= is_readonly and not (has_flags and device.kind == "cpu")
    source = x
    if device is not x.device:
        if copy is False:
            raise CopyError(f"an array on {x.device} cannot reach {device} without a copy")
        x = to_device(x, device)
    elif copy or (copy is None and is_unsafe):
        x = elementwise.copy(x)
    elif is_readonly and not has_flags:
        raise CopyError("before version 1, DLPack cannot export a read-only view without a copy")
    bits = Array(x._storage, x._dtype._bits, x._shape, x._strides, x._offset, x._readonly)
    if device.kind == "cpu":
        capsule = host.export(bits).__dlpack__(max_version=max_version)
    else:
        host.mark_shared(x._storage)
        backend: Any = device._backend
        capsule = backend.to_dlpack(bits, stream, max_version)
    capsules.restore_dtype(capsule, x._dtype)
    capsules.add_flags(capsule, readonly=is_readonly and x is source, copied=x is not source)
    return capsule


def cuda_array_interface(x: Array) -> dict[str, Any]:
    """The `__cuda_array_interface__` protocol, which only arrays on cuda have."""
    if x.device.kind != "cuda":
        raise AttributeError(f"an array on {x.device} has no __cuda_array_interface__")
    _refuse_export("__cuda_array_interface__", x)
    host.mark_shared(x._storage)
    backend: Any = x.device._backend
    interface: dict[str, Any] = backend.array_interface(x)
    return interface


def to_pyopencl(x: Array) -> Any:
    """A PyOpenCL array over the memory of `x`."""
    if x.device.kind != "opencl":
        raise ValueError(f"to_pyopencl: the array is on {x.device}; use x.to_device('opencl')")
    _refuse_export("to_pyopencl", x)
    if x._readonly or x._storage.root.locks:
        x = elementwise.copy(x)
    host.mark_shared(x._storage)
    backend: Any = x.device._backend
    backend.synchronize()
    return backend.to_native(x)


def _refuse_export(name: str, x: Array) -> None:
    dispatch.refuse_if_tracked(name, x)
    if dispatch.current_tracer():
        raise TraceError(f"{name}: a traced array has no memory; return it, and export the result")

"""Devices, the default device, and the loading of a device's back end."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from xtensor._core import dtypes
from xtensor._core.dtypes import DType
from xtensor._core.errors import DeviceError
from xtensor._core.locks import new_lock

if TYPE_CHECKING:
    from xtensor._core.backend import Backend

KINDS = ("cpu", "cuda", "opencl")
_REMEDIES = {
    "cuda": "install xtensor[cuda12] or xtensor[cuda13] on a machine with an NVIDIA driver",
    "opencl": "install xtensor[opencl] and your vendor's driver, or xtensor[pocl] for a CPU device",
}
# For each kind, what loads its back end: a module with `count_devices` and `open`.
plug_ins: dict[str, Callable[[], Any]] = {}
_known: dict[str, Device] = {}
_loading = new_lock()
_started_in: dict[str, int] = {}  # for each kind whose driver is running, the id of its process


class Device:
    """Where an array lives: `Device("cpu")`, `Device("cuda:0")` or `Device("opencl:1")`.

    Naming a device that is not there raises an error that says why.
    """

    __slots__ = ("_backend", "index", "kind")
    kind: str
    index: int
    _backend: Backend

    def __new__(cls, name: str | Device) -> Device:
        if isinstance(name, Device):
            return name
        if isinstance(name, str) and name in _known:
            return _known[name]
        match = isinstance(name, str) and re.fullmatch(r"(cpu|cuda|opencl)(?::([0-9]+))?", name)
        if not match:
            raise ValueError(f"{name!r} is not a device; use 'cpu', 'cuda[:n]' or 'opencl[:n]'")
        kind, index = match[1], int(match[2] or 0)
        with _loading:
            if f"{kind}:{index}" not in _known:
                device = super().__new__(cls)
                device.kind, device.index = kind, index
                device._backend = _open(device)
                _known[f"{kind}:{index}"] = device
            return _known.setdefault(name, _known[f"{kind}:{index}"])

    @property
    def name(self) -> str:
        """The hardware's own name."""
        return self._backend.name

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"Device('{self}')"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other == str(self) or (self.index == 0 and other == self.kind)
        return self is other

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


def _is_inherited(kind: str) -> bool:
    """Whether the driver was started before a fork, which its threads do not survive."""
    return kind != "cpu" and _started_in.get(kind, os.getpid()) != os.getpid()


def count_devices(kind: str) -> int:
    """How many devices of `kind` there are; a DeviceError with the cause if there is none."""
    if _is_inherited(kind):
        raise DeviceError(
            f"{kind} was in use before this process was forked, and cannot be used in the child; "
            "start processes with multiprocessing.get_context('spawn')"
        )
    try:
        count: int = plug_ins[kind]().count_devices()
        cause = "the driver lists none"
    except Exception as error:  # drivers fail in many ways, and each is the cause to report
        count, cause = 0, f"{type(error).__name__}: {str(error).strip()}"
    if not count:
        raise DeviceError(f"there is no {kind} device ({cause}); {_REMEDIES.get(kind)}")
    _started_in[kind] = os.getpid()
    return count


def _open(device: Device) -> Backend:
    count = count_devices(device.kind)
    if device.index >= count:
        raise DeviceError(
            f"there is no device {device.kind}:{device.index}; "
            f"the last one is {device.kind}:{count - 1}"
        )
    try:
        backend: Backend = plug_ins[device.kind]().open(device)
    except DeviceError:
        raise
    except Exception as error:
        raise DeviceError(
            f"{device} cannot be opened ({type(error).__name__}: {str(error).strip()}); if no "
            f"other program has filled it, {_REMEDIES.get(device.kind)}"
        ) from error
    return backend


def _usable(kind: str) -> Iterator[Device]:
    with contextlib.suppress(DeviceError):
        for index in range(count_devices(kind)):
            with contextlib.suppress(DeviceError):
                yield Device(f"{kind}:{index}")


@functools.cache
def _present() -> tuple[Device, ...]:
    return tuple(device for kind in KINDS for device in _usable(kind))


def devices() -> tuple[Device, ...]:
    """Every device present. `python -m xtensor` says why one is missing."""
    return _present()


_default: contextvars.ContextVar[Device | None] = contextvars.ContextVar("device", default=None)


def resolve(device: Device | str | None) -> Device:
    """The device that a `device=` argument names; the default one for None."""
    if device is not None:
        return Device(device)
    return _default.get() or Device(os.environ.get("XTENSOR_DEVICE") or "cpu")


@contextlib.contextmanager
def default_device(device: Device | str) -> Iterator[Device]:
    """Create arrays on `device` inside the `with` block, in this thread or task."""
    chosen = Device(device)
    token = _default.set(chosen)
    try:
        yield chosen
    finally:
        _default.reset(token)


def synchronize(device: Device | str | None = None) -> None:
    """Wait for the work queued on `device`, or on every device in use, and raise its errors."""
    if device is not None:
        Device(device)._backend.synchronize()
        return
    for each in set(_known.copy().values()):  # another thread may be opening one
        if not _is_inherited(each.kind):
            each._backend.synchronize()


def narrowed(dtype: DType, device: Device) -> DType:
    """`dtype`, or its single-precision form if the device has no doubles."""
    return dtype if device._backend.has_doubles else dtypes.SINGLE_OF.get(dtype, dtype)

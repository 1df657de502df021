"""The memory of a program: storages that get their buffers anew on each call."""

from typing import Any

import numpy as np

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.storage import Storage


class Buffer(Storage):
    """Launches are made once, with arrays over these, and `bind` then points them at memory."""

    def __init__(self, size: int, dtype: DType, device: Device) -> None:
        super().__init__(None, size, dtype, device)
        self.views: dict[int, Array] = {}
        self.start = 0  # the bytes that the views' offsets include at present
        self.is_adopted = False  # it takes over the result of a primitive that allocates its own
        self.address = 0  # on cpu
        self._unmoved: tuple[int, list[tuple[Array, int]]] | None = None  # `start` and the offsets

    @property
    def nbytes(self) -> int:
        """The size of its elements."""
        return self.size * self.dtype.itemsize

    def fresh(self) -> Storage:
        """A new storage like this one; without memory yet, if it will adopt some."""
        backend: Any = self.device._backend
        if self.is_adopted:
            return Storage(None, self.size, self.dtype, self.device)
        if self.device.kind == "cpu":
            return Storage(
                np.empty(self.size, self.dtype._numpy), self.size, self.dtype, self.device
            )
        return Storage(
            backend.runtime.allocate(self.nbytes or 1), self.size, self.dtype, self.device
        )

    def bind(self, buffer: Any, start: int = 0) -> None:
        """Let the elements be those from byte `start` of a back end's `buffer`."""
        self.buffer = buffer
        if self.device.kind == "cpu":
            self.address = buffer.ctypes.data
        if start != self.start:
            if self._unmoved is None:
                self._unmoved = self.start, [(view, view._offset) for view in self.views.values()]
            first, offsets = self._unmoved
            self.start = -1  # so that the next call does it all again if Ctrl-C falls in the loop
            for view, offset in offsets:
                view._offset = offset + (start - first) // view._dtype.itemsize
            self.start = start


_idle: dict[int, Storage] = {}  # by the id of the device


def borrow_workspace(device: Device, nbytes: int) -> Storage:
    """Memory for one call's temporaries. All programs share it, so its address seldom changes."""
    idle = _idle.pop(id(device), None)
    if idle is not None and idle.size >= nbytes:
        return idle
    del idle
    return device._backend.empty(shape=(nbytes,), dtype=dtypes.uint8)._storage


def return_workspace(workspace: Storage) -> None:
    """Offer it to the next call, whose launches will queue behind this one's."""
    if _idle.setdefault(id(workspace.device), workspace).size < workspace.size:
        _idle[id(workspace.device)] = workspace


def release_workspace(device: Device) -> None:
    """Free the idle workspace of `device`."""
    _idle.pop(id(device), None)

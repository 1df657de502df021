"""An array that stays in its file until it is needed, and then comes a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from xtensor._core.layout import Shape

PIECE = 1 << 22  # bytes


class Source(Protocol):
    """An open file."""

    path: str

    def read(self, offset: int, count: int) -> NDArray[np.uint8]:
        """Some bytes of its data."""


class Stored:
    """An array in a file, with a `shape` and a NumPy `dtype`. `xt.asarray` reads it.

    `T`, `transpose` and a slice of the file's first axis read nothing.
    """

    def __init__(
        self, file: Source, start: int, shape: Shape, dtype: np.dtype[Any], axes: Shape = ()
    ) -> None:
        self._file, self._start, self._shape, self.dtype = file, start, shape, dtype
        self._axes = axes or tuple(range(len(shape)))
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self.shape, self.ndim = tuple(shape[axis] for axis in self._axes), len(shape)

    def transpose(self, axes: Shape) -> Stored:
        """With its axes in another order."""
        if sorted(axes) != list(range(self.ndim)):
            raise ValueError(f"transpose: {axes} is no order of the axes of {self.shape}")
        order = tuple(self._axes[axis] for axis in axes)
        return Stored(self._file, self._start, self._shape, self.dtype, order)

    @property
    def T(self) -> Stored:
        """With its axes in reverse."""
        return self.transpose(tuple(reversed(range(self.ndim))))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.step is None and self._axes[:1] == (0,):
            return self._rows(range(self._shape[0])[key])
        return np.asarray(self)[key]

    def _rows(self, rows: range) -> Stored:
        start, shape = self._start + rows.start * self._row_bytes, (len(rows), *self._shape[1:])
        return Stored(self._file, start, shape, self.dtype, self._axes)

    def pieces(self) -> Iterator[tuple[Any, NDArray[Any]]]:
        """Small parts that make it up, each after its index."""
        step = max(PIECE // max(self._row_bytes, 1), 1)
        if not self.ndim or self._shape[0] <= step:
            yield ..., np.asarray(self)
            return
        before = (slice(None),) * self._axes.index(0)
        for first in range(0, self._shape[0], step):
            rows = slice(first, first + step)
            yield (*before, rows), np.asarray(self._rows(range(self._shape[0])[rows]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        data = self._file.read(self._start, math.prod(self._shape) * self.dtype.itemsize)
        return np.asarray(data.view(self.dtype).reshape(self._shape).transpose(self._axes), dtype)

    def __repr__(self) -> str:
        return f"Stored(shape={self.shape}, dtype={self.dtype})"

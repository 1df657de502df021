"""Shuffled batches, fetched and copied to the device ahead of their use."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xtensor import random
from xtensor._core import dtypes, exchange, state
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._namespace.conversion import asarray
from xtensor.nn import _checks
from xtensor.random._generator import as_key


class Batches:
    """The rows of equally long arrays in batches: `for x, y in Batches(xs, ys, batch_size=64)`.

    Each loop is one epoch, in an order that depends only on `seed` and the number `epoch`. The
    arrays are NumPy's (memory maps too) or xtensor's. Batches go to `device`, or else where
    `xt.asarray` would put the arrays. A thread prepares the next batch while the last is in use.

    With `size` processes, `batch_size` is their combined batch, and each gets the part `rank` of
    it. All get as many batches and rows: up to `size - 1` rows of the last batch are left out.
    """

    def __init__(
        self,
        *arrays: Any,
        batch_size: int,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
        device: Device | str | None = None,
        rank: int = 0,
        size: int = 1,
    ) -> None:
        self._arrays = [x if isinstance(x, Array) else exchange.host_data(x) for x in arrays]
        if len({x.shape[:1] for x in self._arrays}) != 1 or not self._arrays[0].ndim:
            shapes = [x.shape for x in self._arrays]
            raise ValueError(f"Batches needs arrays with one number of rows, not shapes {shapes}")
        self._devices = [
            x.device if isinstance(x, Array) and device is None else resolve(device) for x in arrays
        ]
        self._batch_size = _checks.size("Batches", "batch_size", batch_size)
        if not 0 <= rank < size or batch_size % size:
            raise ValueError(
                f"Batches: rank ({rank}) must be below size ({size}), which must divide "
                f"batch_size ({batch_size})"
            )
        if shuffle and seed is None:
            if size > 1:
                raise ValueError("Batches: all processes must shuffle alike; give them one seed")
            seed = int(random.integers(2**64, dtype=dtypes.uint64, device="cpu"))
        self._shuffle, self._seed = shuffle, as_key(seed or 0)
        self._rank, self._size = rank, size
        rows = len(self._arrays[0])
        self._rows = rows - rows % (self._batch_size if drop_last else size)
        self.epoch = 0
        self._position = 0  # how many batches of this epoch have been handed out
        self._resumes = False

    def __len__(self) -> int:
        return -(-self._rows // self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        """Tuples with a batch of each array, or bare batches if there is one array."""
        from concurrent.futures import ThreadPoolExecutor

        if self._position and not self._resumes:  # the last loop was left early
            self.epoch, self._position = self.epoch + 1, 0
        self._resumes = False
        epoch, first, count = self.epoch, self._position, len(self)
        if not count:
            return
        order = self._order()
        with ThreadPoolExecutor(1) as worker:
            coming = worker.submit(self._fetch, order, first)
            for done in range(first + 1, count + 1):
                batch = coming.result()
                if done < count:
                    coming = worker.submit(self._fetch, order, done)
                self.epoch, self._position = epoch + done // count, done % count
                yield batch

    def _order(self) -> NDArray[np.int64]:
        rows = len(self._arrays[0])
        if not self._shuffle:
            return np.arange(self._rows)
        generator = random.Generator(self._seed, device="cpu")
        generator.counter[...] = self.epoch * rows
        return np.asarray(generator.permutation(rows))[: self._rows]

    def _fetch(self, order: NDArray[np.int64], number: int) -> Any:
        start = number * self._batch_size
        rows = order[start : start + self._batch_size].reshape(self._size, -1)[self._rank]
        pairs = zip(self._arrays, self._devices, strict=True)
        batch = tuple(asarray(x[rows], device=device) for x, device in pairs)
        return batch if len(batch) > 1 else batch[0]

    def state(self) -> dict[str, Array]:
        """The seed, the epoch, and how many of its batches have been handed out."""
        numbers = {"seed": self._seed, "epoch": self.epoch, "position": self._position}
        return {name: asarray(n, dtype=dtypes.uint64, device="cpu") for name, n in numbers.items()}

    def load_state(self, values: Mapping[str, Any]) -> Self:
        """Let the next loop start with the batch that was due when `state()` was taken."""
        loaded = self.state()
        state.load("Batches", loaded, values)
        seed, epoch, position = map(int, loaded.values())
        if position >= max(len(self), 1):
            raise ValueError(
                f"Batches.load_state: the run had reached batch {position}, but an epoch now has "
                f"{len(self)}; use the same data and batch_size"
            )
        self._seed, self.epoch, self._position, self._resumes = seed, epoch, position, True
        return self

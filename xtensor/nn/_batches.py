"""Shuffled batches, fetched and copied to the device ahead of their use."""

import functools
import inspect
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xtensor import random
from xtensor._core import dispatch, dtypes, exchange, state, trees
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.layout import Shape
from xtensor._namespace.conversion import asarray
from xtensor.nn import _checks
from xtensor.nn._collating import collated
from xtensor.random._generator import as_key

_KEEPS_ITS_PLACE = "it uses Batches, which keep their place,"


class _Column:
    """An array, or any other data set by index."""

    def __init__(self, data: Any) -> None:
        is_foreign = any(hasattr(type(data), name) for name in ("__array__", "__dlpack__"))
        self.data = exchange.host_data(data) if is_foreign and not isinstance(data, Array) else data
        self.is_array = is_foreign and getattr(self.data.dtype, "kind", "") != "O"
        is_indexed = all(hasattr(type(data), name) for name in ("__len__", "__getitem__"))
        if not is_foreign and (not is_indexed or isinstance(data, (str, bytes))):
            raise TypeError(
                "Batches takes arrays, data sets with __len__ and __getitem__, and dicts of "
                f"these, not a {type(data).__name__}"
            )
        self.shape: Shape = self.data.shape if is_foreign else (len(data),)

    def take(self, rows: NDArray[np.int64]) -> Any:
        """An array's rows are copies, which a transform may write to."""
        return self.data[rows] if self.is_array else [self.data[row] for row in rows.tolist()]


def _columns(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _columns(each) for key, each in data.items()}
    return _Column(data)


def _takes_rng(transform: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(transform).parameters
    except ValueError:  # a function written in C need not tell
        return False


def _one_ahead(fetch: Callable[[int], Any], numbers: range) -> Iterator[Any]:
    """The results, with a thread that works on the next result while the last is in use."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(fetch, numbers[0])
        for number in numbers[1:]:
            batch, coming = coming.result(), worker.submit(fetch, number)
            yield batch
        yield coming.result()


class Batches:
    """The rows of equally long arrays in batches: `for x, y in Batches(xs, ys, batch_size=64)`.

    Each loop is one epoch, in an order that depends only on `seed` and the number `epoch`. The
    arrays are NumPy's (memory maps too) or xtensor's. Batches go to `device`, or else where
    `xt.asarray` would put the arrays. A thread prepares the next batch while the last is in use.

    In place of an array there may be a data set with `__len__` and `__getitem__`, or a dict of
    either. An example has an item of each. `transform(example)` replaces it; if that has a
    parameter `rng`, it gets a NumPy generator that depends only on `seed`, the epoch and the row.
    The examples' dicts, tuples and dataclasses become ones of stacked arrays, unless
    `collate(examples)` makes the batch.

    `padding_value` fills sequences up to the longest in the batch, rounded up to a multiple of
    `pad_to_multiple_of`. It is a number, or a dict or tuple with numbers for some of the fields.

    With `size` processes, `batch_size` is their combined batch, and each gets the part `rank` of
    it. All get as many batches and rows: up to `size - 1` rows of the last batch are left out.
    """

    _depends_on = ("_rows", "_batch_size")  # for `len`: a compiled function replays nothing else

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
        transform: Callable[..., Any] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        padding_value: Any = None,
        pad_to_multiple_of: int = 1,
    ) -> None:
        columns = tuple(map(_columns, arrays))
        self._columns, self._spec = trees.flatten(columns[0] if len(columns) == 1 else columns)
        shapes = [column.shape for column in self._columns]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(f"Batches needs arrays with one number of rows, not shapes {shapes}")
        self._device, self._moves = resolve(device), device is not None
        self._transform, self._collate, self._padding = transform, collate, padding_value
        self._is_random = transform is not None and _takes_rng(transform)
        self._multiple = _checks.size("Batches", "pad_to_multiple_of", pad_to_multiple_of)
        if padding_value is None and self._multiple > 1:
            raise ValueError("Batches: pad_to_multiple_of needs a padding_value")
        if padding_value is not None and collate is not None:
            raise ValueError(
                "Batches: `collate` makes the whole batch, so it has to do the padding"
            )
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
        rows: int = shapes[0][0]
        self._examples = rows
        self._rows = rows - rows % (self._batch_size if drop_last else size)
        self.epoch = 0
        self._position = 0  # how many batches of this epoch have been handed out
        self._resumes = False

    def __len__(self) -> int:
        return -(-self._rows // self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        """Tuples with a batch of each array, or bare batches if there is one array."""
        dispatch.rule_out_replay(_KEEPS_ITS_PLACE)
        if self._position and not self._resumes:  # the last loop was left early
            self.epoch, self._position = self.epoch + 1, 0
        self._resumes = False
        epoch, first, count = self.epoch, self._position, len(self)
        if not count:
            return
        with dispatch.intercepting(None):
            fetch = functools.partial(self._fetch, self._order(), epoch=epoch)
        numbers = range(first, count)
        # A tracer sees only its own thread.
        batches = (
            (fetch(n) for n in numbers) if dispatch.current_tracer() else _one_ahead(fetch, numbers)
        )
        for done, batch in enumerate(batches, first + 1):
            self.epoch, self._position = epoch + done // count, done % count
            yield batch

    def _order(self) -> NDArray[np.int64]:
        rows = self._examples
        if not self._shuffle:
            return np.arange(self._rows)
        generator = random.Generator(self._seed, device="cpu")
        generator.counter[...] = self.epoch * rows
        return np.asarray(generator.permutation(rows))[: self._rows]

    def _fetch(self, order: NDArray[np.int64], number: int, epoch: int) -> Any:
        start = number * self._batch_size
        rows = order[start : start + self._batch_size].reshape(self._size, -1)[self._rank]
        taken = [column.take(rows) for column in self._columns]
        is_plain = self._transform is None and self._collate is None and self._padding is None
        if is_plain and all(column.is_array for column in self._columns):
            return trees.unflatten(self._spec, map(self._placed, taken))
        examples = [trees.unflatten(self._spec, items) for items in zip(*taken, strict=True)]
        if self._transform is not None:
            for n, row in enumerate(rows.tolist()):
                seed = [self._seed, epoch, row]
                options = {"rng": np.random.default_rng(seed)} if self._is_random else {}
                examples[n] = self._transform(examples[n], **options)
        if self._collate is None:
            return trees.map_leaves(self._placed, collated(examples, self._padding, self._multiple))
        batch = self._collate(examples)
        return trees.map_leaves(self._placed, dict(batch) if isinstance(batch, UserDict) else batch)

    def _placed(self, x: Any) -> Any:
        """An array of any library on the device. What else `collate` gives stays as it is."""
        if isinstance(x, Array):
            return x.to_device(self._device) if self._moves else x
        return asarray(x, device=self._device) if hasattr(type(x), "__dlpack__") else x

    def state(self) -> dict[str, Array]:
        """The seed, the epoch, and how many of its batches have been handed out."""
        dispatch.rule_out_replay(_KEEPS_ITS_PLACE)
        numbers = {"seed": self._seed, "epoch": self.epoch, "position": self._position}
        arrays = (asarray(n, dtype=dtypes.uint64, device="cpu") for n in numbers.values())
        return dict(zip(numbers, map(state.snapshot, arrays), strict=True))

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

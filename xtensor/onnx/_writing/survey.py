"""A function's graphs at any batch size, and the sizes at which it is worth looking."""

import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import pairwise

from xtensor._core.errors import TraceError
from xtensor._core.layout import Shape
from xtensor.onnx._writing.batch import Graph
from xtensor.onnx._writing.mentions import mentioned
from xtensor.onnx._writing.tracing import Subject, Trace, Unexportable
from xtensor.onnx._writing.translation import translate

# A trace has no data, so it can be made at sizes that no machine could run.
_LARGEST_SIZE, _LARGEST_ARRAY = 2**32, 2**40
# But the function's own Python and NumPy may grow with the size: by this much, and no further.
_MOST_BYTES, _MOST_SECONDS = 2**25, 2.0
_LONG_STEP = 16


class Survey:
    """The traces of one function. `shapes` gives its inputs' shapes at a batch size."""

    def __init__(self, subject: Subject, shapes: Callable[[int], list[Shape]]) -> None:
        self._subject, self._shapes = subject, shapes
        self._traces: dict[int, Trace | Exception] = {}
        self._graphs: dict[int, Graph] = {}

    def _attempt(self, size: int) -> Trace | Exception:
        try:
            return self._subject.trace(self._shapes(size))
        except (Unexportable, TraceError):  # it works at this size, but can't be written down
            raise
        except Exception as error:  # the user's function may reject a size in any way
            return error

    def failure(self, size: int) -> Exception | None:
        """The error with which the function rejects this size, if it does."""
        if size not in self._traces:
            self._traces[size] = self._attempt(size)
        outcome = self._traces[size]
        return outcome if isinstance(outcome, Exception) else None

    def works(self, size: int) -> bool:
        """Whether the function takes this size."""
        return self.failure(size) is None

    def trace(self, size: int) -> Trace:
        """The trace, or the function's own error."""
        self.failure(size)
        if isinstance(outcome := self._traces[size], Exception):
            raise outcome
        return outcome

    def graph(self, size: int) -> Graph:
        """The trace in ONNX's operators."""
        if size not in self._graphs:
            self._graphs[size] = Graph(translate(self.trace(size)))
        return self._graphs[size]

    def largest_array(self, size: int) -> int:
        """The most elements that the function holds in one array, apart from its weights."""
        trace = self.trace(size)
        values = (*trace.inputs, *(value for node in trace.nodes for value in node.results))
        return max(value.size for value in values)

    def has_a_loop(self, sizes: list[int]) -> bool:
        """Whether the function takes more steps at each of these rising sizes than at the last."""
        if not all(map(self.works, sizes)):
            return False
        return all(a < b for a, b in pairwise(len(self.trace(size).nodes) for size in sizes))

    def is_beyond_reach(self, size: int) -> bool:
        """Whether no machine could run the function at this size, or a larger one."""
        return size >= _LARGEST_SIZE or self.largest_array(size) >= _LARGEST_ARRAY

    def mentioned(self, sizes: list[int]) -> set[int]:
        """The numbers that the function names at each of `sizes`, and so whatever the size."""
        found = (mentioned(lambda: self._attempt(size)) for size in sizes)  # noqa: B023
        return set.intersection(*found)

    def rising(self, size: int, unit: int) -> Iterator[int]:
        """Ever larger multiples of `unit`, up to the last that works and can be traced."""
        first_bytes, first_seconds = self._cost(size)

        def growth(size: int) -> float:
            used, seconds = self._cost(size)
            return max(
                (used - first_bytes) / _MOST_BYTES, (seconds - 2 * first_seconds) / _MOST_SECONDS
            )

        factor = 2
        while not self.is_beyond_reach(size):
            below, size = size, unit * next(primes(size // unit * factor, 1))
            share = growth(size)
            if not self.works(size):
                yield last_that(self.works, below, size, unit)
                return
            yield size
            if share > 1 and growth(size) > 1:  # once could be another thread's doing
                return
            factor = _LONG_STEP if share * _LONG_STEP**2 < 2 else 2

    def falling(self, size: int, unit: int) -> Iterator[int]:
        """Smaller multiples of `unit`, down to the last that works."""
        for smaller in (5 * unit, unit):
            if smaller < size:
                works = self.works(smaller)
                size = smaller if works else last_that(self.works, size, smaller, -unit)
                yield size

    def _cost(self, size: int) -> tuple[int, float]:
        """Trace at this size, and give the bytes and the seconds that it took."""
        was_on = tracemalloc.is_tracing()
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            (held, _), start = tracemalloc.get_traced_memory(), time.thread_time()
            self._traces.setdefault(size, self._attempt(size))
            return tracemalloc.get_traced_memory()[1] - held, time.thread_time() - start
        finally:
            if not was_on:
                tracemalloc.stop()


def primes(after: int, direction: int) -> Iterator[int]:
    """The primes above or below a number. No other size in a model shares a factor with them."""
    n = after
    while (n := n + direction) > 1:
        if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)):
            yield n


def last_that(holds: Callable[[int], bool], good: int, bad: int, step: int) -> int:
    """By bisection, the size from `good` towards `bad` after which `holds` is false."""
    while (count := (bad - good) // step) > 1:
        middle = good + count // 2 * step
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good

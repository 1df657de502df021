"""Large NumPy calls in slices, which several threads share."""

import functools
import itertools
import os
import threading
from collections.abc import Callable

from xtensor._core.dispatch import quiet
from xtensor._core.layout import LARGE

_MOST_THREADS = 8  # more find no memory bandwidth


@functools.cache
def cores() -> int:
    """How many threads to compute with."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() and int(wanted) else len(os.sched_getaffinity(0))


def in_slices(work: Callable[[slice], object], length: int, size: int) -> None:
    """Call `work` on slices that cover `length`, for a task of `size` elements in all."""
    # Two hardware threads share a core's way to memory, so the second one gains nothing here.
    count = min(cores() // 2, _MOST_THREADS, 2 * size // LARGE)
    slices = min(4 * count if count > 1 else 1, length)  # so that a busy core holds up little
    bounds = [length * number // slices for number in range(slices + 1)]
    waiting = list(itertools.starmap(slice, itertools.pairwise(bounds)))
    errors: list[Exception] = []

    def serve() -> None:
        while True:
            try:
                part = waiting.pop()
            except IndexError:
                return
            try:
                quiet.copy().run(work, part)
            except Exception as error:
                errors.append(error)

    started = []
    try:
        for thread in [threading.Thread(target=serve) for _ in range(count - 1)]:
            try:
                thread.start()
            except RuntimeError:  # the process has too many, or is ending
                break
            started.append(thread)
        serve()
    finally:
        for thread in started:
            thread.join()
    if errors:
        raise errors[0]

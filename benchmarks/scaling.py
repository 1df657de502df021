"""Does ten times the elements cost ten times the time? `python -m benchmarks.scaling --device D`.

Each workload runs at n and at 10 n elements, and the best of three runs counts. The exit status
is 1 if one grows more than three times as fast as it should; a quadratic one grows ten times so.
The time for each element shows what a ratio cannot: a workload that runs on one thread of a GPU.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import xtensor as xt

TOLERANCE = 3


class Data(NamedTuple):
    """Operands of one size."""

    x: xt.Array  # float32, in no order
    ordered: xt.Array
    mask: xt.Array
    index: xt.Array  # of `x`, all over it
    zeros: xt.Array  # of `x`, one index again and again
    prime: int  # the largest one up to the size


def make_data(size: int) -> Data:
    """Operands with `size` elements, made on the default device."""
    steps = xt.arange(size)
    index = (steps * steps % 1_000_000_007 * 48_271 + steps) % size
    x = xt.astype(index, xt.float32) / size
    prime = next(n for n in range(size, 1, -1) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    return Data(x, xt.sort(x), x > 0.5, index, index * 0, prime)


def scatter(data: Data, index: xt.Array) -> None:
    """Write `x` at `index`."""
    xt.empty_like(data.x)[index] = data.x


def scatter_add(data: Data, index: xt.Array) -> xt.Array:
    """Add up `x` by `index`, which is what the gradient of a gather does."""
    return xt.grad(lambda x: xt.sum(x[index] * data.x))(data.x)


Workloads = dict[str, Callable[[Data], object]]
LINEAR: Workloads = {
    "sum, one long row": lambda d: xt.sum(d.x),
    "sum, short rows": lambda d: xt.sum(d.x.reshape(-1, 4), axis=1),
    "sum, long columns": lambda d: xt.sum(d.x.reshape(-1, 4), axis=0),
    "sum, short columns": lambda d: xt.sum(d.x.reshape(4, -1), axis=0),
    "sum, middle axis": lambda d: xt.sum(d.x.reshape(10, -1, 10), axis=1),
    "sum, outer axes": lambda d: xt.sum(d.x.reshape(-1, 10, 10), axis=(0, 2)),
    "argmax, one long row": lambda d: xt.argmax(d.x),
    "scan, one long row": lambda d: xt.cumulative_sum(d.x),
    "scan, short rows": lambda d: xt.cumulative_sum(d.x.reshape(-1, 4), axis=1),
    "scan, long columns": lambda d: xt.cumulative_sum(d.x.reshape(-1, 4), axis=0),
    "sort, short rows": lambda d: xt.sort(d.x.reshape(-1, 10)),
    "nonzero": lambda d: xt.nonzero(d.mask),
    "gather": lambda d: d.x[d.index],
    "gather, one index": lambda d: d.x[d.zeros],
    "scatter": lambda d: scatter(d, d.index),
    "scatter, one index": lambda d: scatter(d, d.zeros),
    "fft, short rows": lambda d: xt.fft.fft(d.x.reshape(-1, 10)),
}
LOG_LINEAR: Workloads = {
    "sort": lambda d: xt.sort(d.x),
    "sort, in order": lambda d: xt.sort(d.ordered, descending=True),
    "argsort": lambda d: xt.argsort(d.x),
    "argsort, all equal": lambda d: xt.argsort(d.zeros),
    "searchsorted": lambda d: xt.searchsorted(d.ordered, d.x),
    "unique_all": lambda d: xt.unique_all(d.index),
    "unique_counts, all equal": lambda d: xt.unique_counts(d.zeros),
    "scatter-add": lambda d: scatter_add(d, d.index),
    "scatter-add, one index": lambda d: scatter_add(d, d.zeros),
    "fft": lambda d: xt.fft.fft(d.x),
    "fft, prime length": lambda d: xt.fft.fft(d.x[: d.prime]),
}


def seconds(workload: Callable[[Data], object], data: Data) -> float:
    """The best of three runs, after one that builds the kernels."""
    times = []
    for _ in range(4):
        xt.synchronize()
        start = time.perf_counter()
        workload(data)
        xt.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def report(size: int) -> list[str]:
    """Print a row for each workload, and give the names of those that grow too fast."""
    small, large, too_steep = make_data(size), make_data(10 * size), []
    print(f"{'':26}{size:>13,}{10 * size:>13,}{'ratio':>8}{'ideal':>8}{'ns/element':>12}")
    log_ratio = math.log(10 * size) / math.log(size)
    for workloads, ideal in ((LINEAR, 10.0), (LOG_LINEAR, 10 * log_ratio)):
        for name, workload in workloads.items():
            short, long = seconds(workload, small), seconds(workload, large)
            print(
                f"{name:26}{short * 1e3:10.3f} ms{long * 1e3:10.3f} ms"
                f"{long / short:8.1f}{ideal:8.1f}{long * 1e8 / size:12.3f}",
                flush=True,
            )
            if long / short > TOLERANCE * ideal:
                too_steep.append(name)
    return too_steep


def main() -> int:
    """Run the benchmark on the device that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=xt.Device, default="cpu")
    parser.add_argument("--size", type=int, default=1_000_000, help="n, a multiple of 100")
    options = parser.parse_args()
    if options.size < 100 or options.size % 100:
        parser.error("--size must be a positive multiple of 100")
    print(f"{options.device}: {options.device.name}")
    with xt.default_device(options.device):
        too_steep = report(options.size)
    print(f"Too steep: {'; '.join(too_steep)}" if too_steep else "All grow as they should.")
    return int(bool(too_steep))


if __name__ == "__main__":
    sys.exit(main())

"""Times of the factorizations and transforms in float32, each at sizes that show its growth."""

import argparse
import functools
import time

import numpy as np

import xtensor as xt

FACTORIZATIONS = {
    "cholesky": xt.linalg.cholesky,
    "solve": lambda a: xt.linalg.solve(a, a[..., :1]),
    "inv": xt.linalg.inv,
    "qr": xt.linalg.qr,
    "eigh": xt.linalg.eigh,
}


def milliseconds(work, repeats=3):
    """The best of a few runs, after one that builds the kernels."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        xt.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times[1:])


def report(label, functions, x):
    times = (
        f"{name} {milliseconds(functools.partial(f, x)):9.2f}" for name, f in functions.items()
    )
    print(f"{label:>16}  {'  '.join(times)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=int, default=1024, help="rows of the largest matrix")
    options = parser.parse_args()
    random, n = np.random.default_rng(0), options.size
    with xt.default_device(options.device):
        print(f"ms on {options.device}")
        for shape in [(n // 4,) * 2, (n // 2,) * 2, (n, n), (n * n // 16, 4, 4), (n, 32, 32)]:
            a = xt.asarray(random.standard_normal(shape, np.float32))
            a = a @ a.mT + shape[-1] * xt.eye(shape[-1], dtype=xt.float32)
            report("x".join(map(str, shape)), FACTORIZATIONS, a)
        # Round lengths, then primes.
        for length in (10**4, 10**5, 10**6, 10**7, 10_007, 100_003, 1_000_003):
            x = xt.asarray(random.standard_normal(length, np.float32))
            report(str(length), {"fft": xt.fft.fft, "rfft": xt.fft.rfft}, x)


if __name__ == "__main__":
    main()

"""Milliseconds for factorizations, sorts and transforms beside the peers, each with its error.

Each contender has a process. They build their kernels side by side, and are timed one at a time.
"""

import argparse
import concurrent.futures
import functools
import importlib.util
import math
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


def normal(shape, dtype):
    values = np.random.default_rng(0).standard_normal(
        (2, *shape) if "complex" in dtype else shape, "f"
    )
    return (values[0] + 1j * values[1] if "complex" in dtype else values).astype(dtype)


def definite(shape, dtype):
    a = normal(shape, dtype)
    return ((a + a.conj().mT) / (4 * shape[-1] ** 0.5) + 2 * np.eye(shape[-1])).astype(dtype)


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def product_error(a, *factors, orthonormal=()):
    """Of the factors' product and of the columns' angles, as a random vector sees them."""
    got = probe = normal((a.shape[-1], 1), "float64")
    for factor in reversed(factors):
        got = factor[..., None] * got if factor.ndim < a.ndim else factor @ got
    errors = [distance(got, a @ probe)]
    errors += [distance(q.conj().mT @ (q @ probe), probe + 0 * q[..., :1, :1]) for q in orthonormal]
    return max(errors)


def sorted_values(xp, x):
    result = xp.sort(x)
    return getattr(result, "values", result)


# kind: (what makes the operand, the call, its error from the operand and the results)
KINDS = {
    "sort": (normal, sorted_values, lambda a, y: distance(y, np.sort(a))),
    "argsort": (
        normal,
        lambda xp, x: xp.argsort(
            x, **{"kind": "stable"} if xp.__name__ == "cupy" else {"stable": True}
        ),
        lambda a, y: np.mean(y[-9:] != np.argsort(a[-9:], stable=True)),
    ),
    "top 50": (
        normal,
        lambda xp, x: (xp.top_k if hasattr(xp, "top_k") else xp.topk)(x, 50)[0],
        lambda a, y: distance(y, np.sort(a)[..., :-51:-1]),
    ),
    "median": (  # of an odd count, where PyTorch's is NumPy's
        normal,
        lambda xp, x: xp.median(x),
        lambda a, y: distance(y, np.median(a)),
    ),
    "rfft": (
        normal,
        lambda xp, x: xp.fft.rfft(x),
        lambda a, y: distance(y[-9:], np.fft.rfft(a[-9:].astype(float))),
    ),
    "rfft2": (normal, lambda xp, x: xp.fft.rfft2(x), lambda a, y: distance(y, np.fft.rfft2(a))),
    "cholesky": (
        definite,
        lambda xp, x: xp.linalg.cholesky(x),
        lambda a, c: product_error(a, c, c.conj().mT),
    ),
    "solve": (
        lambda shape, dtype: definite(shape, dtype) + normal(shape, dtype) / (4 * shape[-1]),
        lambda xp, x: xp.linalg.solve(x, x.swapaxes(-1, -2)[..., : max(x.shape[-1] // 64, 1)]),
        lambda a, y: distance(a @ y, a.mT[..., : y.shape[-1]]),
    ),
    "qr": (
        normal,
        lambda xp, x: xp.linalg.qr(x),
        lambda a, q, r: product_error(a, q, r, orthonormal=[q]),
    ),
    "eigh": (
        definite,
        lambda xp, x: xp.linalg.eigh(x),
        lambda a, w, v: product_error(a, v, w, v.conj().mT, orthonormal=[v]),
    ),
    "svd": (
        normal,
        lambda xp, x: xp.linalg.svd(x, full_matrices=False),
        lambda a, u, s, vh: product_error(a, u, s, vh, orthonormal=[u, vh.mT]),
    ),
}
FACTORIZATIONS = ("cholesky", "solve", "qr", "eigh", "svd")
STANDARD = [
    ("sort", (50_000_000,)),
    ("argsort", (8192, 2048)),
    ("median", (49_999_999,)),
    ("top 50", (256, 50_257)),
    ("rfft2", (4096, 4096)),
    ("rfft", (32_768, 1000)),
    ("cholesky", (4096, 4096)),
    ("solve", (4096, 4096)),
    ("qr", (4096, 2048)),
    ("eigh", (2048, 2048)),
    ("svd", (100_000, 128)),
    ("eigh", (20_000, 3, 3)),
    ("solve", (100_000, 8, 8)),
]
VARIED = [
    ("sort", (64, 500_000)),
    ("argsort", (1, 1_000_000)),
    ("argsort", (100_000, 100)),
    ("rfft2", (3000, 3000)),
    ("rfft2", (2048, 2048)),
    ("rfft", (8, 1 << 20)),
    ("cholesky", (1000, 1000)),
    ("solve", (1000, 1000)),
    ("eigh", (1025, 1025)),
    ("eigh", (1000, 32, 32)),
    ("eigh", (32, 100, 100)),
    ("svd", (1000, 1000)),
    ("svd", (500_000, 64)),
    ("svd", (20_000, 3, 3)),
]


def seconds(work, wait):
    """For one call: the best of five batches."""

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            results = work()
        wait(results)
        return (time.perf_counter() - start) / count

    count = min(math.ceil(0.02 / batch(1)), 200)
    return min(batch(count) for _ in range(5))


class Contender(NamedTuple):
    xp: Any
    upload: Callable
    download: Callable
    wait: Callable
    compile: Callable = lambda f: f


def contender(library, device):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    xp = importlib.import_module(library)
    if library == "cupy":
        return Contender(xp, xp.asarray, xp.asnumpy, lambda _: xp.cuda.Device().synchronize())
    if library == "jax":
        xp.config.update("jax_enable_x64", True)
        xp.config.update("jax_default_matmul_precision", "highest")
        upload = functools.partial(xp.device_put, device=xp.devices(device)[0])
        return Contender(xp.numpy, upload, np.asarray, xp.block_until_ready, xp.jit)
    upload = functools.partial(xp.asarray, device=device)
    if library == "xtensor":
        return Contender(xp, upload, xp.to_numpy, lambda _: xp.synchronize(device))
    wait = (lambda _: xp.cuda.synchronize()) if device == "cuda" else (lambda _: None)
    return Contender(xp, upload, lambda y: y.numpy(force=True), wait)


def prepare(own, jobs, dtype):
    """The call and the error of each job that the library has."""
    for kind, shape in jobs:
        if kind != "top 50" or hasattr(own.xp, "top_k") or hasattr(own.xp, "topk"):
            make, call, error = KINDS[kind]
            a, call = make(shape, dtype), own.compile(functools.partial(call, own.xp))
            results = call(x := own.upload(a))
            results = map(own.download, results if isinstance(results, tuple) else [results])
            yield (kind, shape), functools.partial(call, x), error(a, *results)


def contend(library, device, jobs, dtype, barrier, lock):
    """The milliseconds and the error of each job."""
    try:
        try:
            own = contender(library, device)
            prepared = list(prepare(own, jobs, dtype))
        finally:
            barrier.wait()
        with lock:
            return {job: (1e3 * seconds(call, own.wait), error) for job, call, error in prepared}
    finally:
        barrier.wait()  # freeing its memory would disturb the next one


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument(
        "--peer", choices=["cpu", "cuda"], help="the device of PyTorch, JAX and CuPy"
    )
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--varied", action="store_true", help="other shapes instead")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--shrink", type=int, default=1, help="divide the long axes by this")
    args = parser.parse_args()
    jobs = [
        (kind, tuple(min(n, max(n // args.shrink, 64)) for n in shape))
        for kind, shape in (VARIED if args.varied else STANDARD)
        if kind in args.only and ("complex" not in args.dtype or kind in FACTORIZATIONS)
    ]
    contenders = [("xtensor", each) for each in args.device]
    peers = {None: [], "cpu": ["torch", "jax"], "cuda": ["torch", "jax", "cupy"]}[args.peer]
    contenders += [(name, args.peer) for name in peers if importlib.util.find_spec(name)]
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(len(contenders), context)
    with context.Manager() as manager, pool:
        turns = manager.Barrier(len(contenders)), manager.Lock()
        runs = [pool.submit(contend, *each, jobs, args.dtype, *turns) for each in contenders]
        columns = [run.result() for run in runs]
    print(f"{args.dtype:28}", *(f"{' '.join(each):>20}" for each in contenders))
    for kind, shape in jobs:
        row = [column.get((kind, shape), (math.nan, math.nan)) for column in columns]
        label = f"{kind} {' x '.join(map(str, shape))}"
        print(f"{label:28}", *(f"{ms:12.3f} ({error:.0e})" for ms, error in row))


if __name__ == "__main__":
    main()

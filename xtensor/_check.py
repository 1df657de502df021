"""A few kernels of each family against NumPy, to tell whether a driver can be trusted."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import xtensor as xt
from xtensor._core.dtypes import HALVES

# Pairs of a device's result and the right one. A family's name is its function's.
Results = Iterator[tuple[xt.Array, Any]]
FAMILIES: dict[str, Callable[[], Results]] = {}
_ULPS = 200  # of the largest element: drivers round differently, and a fault is far beyond this


def _family(function: Callable[[], Results]) -> Callable[[], Results]:
    FAMILIES[function.__name__.strip("_").replace("_", " ")] = function
    return function


def _sample(*shape: int, dtype: str = "float32") -> tuple[xt.Array, Any]:
    """Values on the device, and the same ones in NumPy's widest dtype of their kind."""
    real, imag = np.random.default_rng(shape).normal(size=(2, *shape))
    kind = np.dtype(dtype).kind
    values = {"f": real, "c": real + 1j * imag, "i": real * 1000}[kind].astype(dtype)
    return xt.asarray(values, copy=True), values.astype({"f": float, "c": complex, "i": int}[kind])


@_family
def _arithmetic() -> Results:
    x, a = _sample(260, 260)
    yield x, a
    yield x[::-1] / (x.T + 9), a[::-1] / (a.T + 9)
    if "float64" in xt.__array_namespace_info__().dtypes():
        x, a = _sample(301, dtype="float64")
        yield xt.exp(x), np.exp(a)


@_family
def _integers() -> Results:
    x, a = _sample(301, dtype="int64")
    yield (x << 40) // 7, (a << 40) // 7
    yield xt.astype(x, xt.int8), a.astype(np.int8)


@_family
def _functions() -> Results:
    def formula(xp: Any, x: Any) -> Any:
        return xp.sin(1024 * x) + xp.tanh(x) + xp.log1p(x * x) + xp.sqrt(abs(x)) + 2.0**x

    x, a = _sample(301)
    yield xt.compile(lambda x: formula(xt, x))(x), formula(np, a)
    yield xt.special.erf(x), scipy.special.erf(a)
    yield xt.special.digamma(abs(x) + 1), scipy.special.digamma(abs(a) + 1)


@_family
def _complex_numbers() -> Results:
    z, c = _sample(301, dtype="complex64")
    yield xt.compile(lambda z: 1 / z + xt.log(z) + z)(z), 1 / c + np.log(c) + c


@_family
def _half_precision() -> Results:
    """Bit for bit, since `_ULPS` of a half would let anything pass. The sums here are exact."""
    (x, a), whole = _sample(301), np.rint(_sample(40, 300)[1] * 4)
    for half in HALVES:
        y, b = x.astype(half), a.astype(half.dtype).astype(np.float32)
        z = xt.asarray(whole, dtype=half)
        for got, wanted in (
            (y, b),
            (y * y[::-1], b * b[::-1]),
            (xt.sum(abs(z), axis=1), abs(whole).sum(axis=1)),
            (z @ z.T, whole @ whole.T),
        ):
            yield got.view(xt.int16), wanted.astype(half.dtype).view(np.int16)


@_family
def _reductions() -> Results:
    x, a = _sample(260, 260)
    yield xt.sum(x, axis=0), a.sum(axis=0)
    yield xt.argmax(x, axis=1), a.argmax(axis=1)
    yield xt.max(x), a.max()


@_family
def _scans_and_sorting() -> Results:
    x, a = _sample(3, 1100, dtype="int64")
    yield xt.cumulative_sum(x, axis=1), a.cumsum(axis=1)
    yield xt.argsort(x), np.argsort(a, stable=True)


@_family
def _indexing() -> Results:
    (x, a), (index, picks) = _sample(9001), _sample(3001, dtype="int64")
    yield x[index], a[picks]
    x[index], a[picks] = x[:3001].copy(), a[:3001].copy()
    yield x, a


@_family
def _products() -> Results:
    (x, a), (y, b) = _sample(70, 1500), _sample(1500, 45)
    yield x @ y, a @ b
    z, c = _sample(20, 20, dtype="complex64")
    yield z @ z, c @ c


@_family
def _convolutions() -> Results:
    (x, a), (w, b) = _sample(2, 9, 9, 4), _sample(3, 3, 4, 8)
    patches = sliding_window_view(a, (3, 3), axis=(1, 2))
    yield xt.nn.conv2d(x, w), np.einsum("nhwcyx,yxcd->nhwd", patches, b)


@_family
def _factorizations() -> Results:
    a = (_sample(30, 30)[1] / 20 + np.eye(30)[::-1]).astype(np.float32)
    x, a = xt.asarray(a), a.astype(float)
    yield xt.linalg.inv(x), np.linalg.inv(a)
    yield xt.linalg.det(x), np.linalg.det(a)


@_family
def _fourier_transforms() -> Results:
    z, c = _sample(3, 64, dtype="complex64")
    yield xt.fft.fft(z), np.fft.fft(c)


@_family
def _random_numbers() -> Results:
    ours, on_host = (
        xt.random.Generator(7, device=device).uniform((301,), dtype=xt.float32)
        for device in (None, "cpu")
    )
    yield ours, xt.to_numpy(on_host)


@_family
def _fused_gradients() -> Results:
    x, a = _sample(37, 300)
    slope = xt.compile(xt.grad(lambda x: xt.sum(xt.log(xt.sum(xt.exp(x), axis=1)))))
    yield slope(x), scipy.special.softmax(a, axis=1)


def fault(name: str, device: xt.Device) -> str | None:
    """What is wrong with a family of kernels on `device`, if anything is."""
    try:
        with xt.default_device(device):
            for number, (result, wanted) in enumerate(FAMILIES[name](), 1):
                got, allowed = xt.to_numpy(result), 0
                if got.dtype.kind in "fc":
                    allowed = _ULPS * np.finfo(got.dtype).eps * np.abs(wanted).max()
                is_wrong = np.ravel(~(np.abs(got - wanted) <= allowed))
                if is_wrong.any():
                    at = is_wrong.argmax()
                    return (
                        f"WRONG: case {number} differs in {is_wrong.sum()} of {got.size} values; "
                        f"at {at} it has {got.flat[at]} for {np.ravel(wanted)[at]}"
                    )
    except Exception as error:  # whatever it is belongs in the report, and the rest still runs
        return f"FAILED: {type(error).__name__}: {error}"
    return None

"""Elementwise functions for the host, where NumPy has none or departs from the standard."""

from typing import Any

import numpy as np

from xtensor._core.errors import fault


def _complex(real: Any, imag: Any, like: Any) -> Any:
    out = np.empty(np.broadcast(real, imag).shape, like.dtype)
    out.real, out.imag = real, imag
    return out


def floor_divide(a: Any, b: Any) -> Any:
    """Infinite operands give the true quotient, where NumPy gives NaN or -1."""
    result = np.floor_divide(a, b)
    if result.dtype.kind != "f":
        return result
    return np.where(np.isinf(a) | np.isinf(b), np.divide(a, b), result)


def power(a: Any, b: Any) -> Any:
    """NumPy takes `x ** 0.5` as a square root, which is wrong at -0 and -inf.

    And it takes a complex `z ** -n` as `1 / z ** n`, which overflows on the way.
    """
    result = np.power(a, b)
    if result.dtype.kind == "c" and (suspect := ~np.isfinite(result) | (result == 0)).any():
        a, b = np.asarray(a, result.dtype), np.asarray(b, result.dtype)
        suspect &= ~np.isnan(a) & (a != 0) & (b.real < 0) & (b == np.rint(b.real))
        return np.where(suspect, np.power(reciprocal(a), -b), result)
    if result.dtype.kind == "f" and (b == 0.5 if type(b) is float else (b == 0.5).any()):
        fixed = np.where(a == -np.inf, np.inf, result + 0)
        return np.where(b == 0.5, fixed, result)
    return result


def expm1(z: Any) -> Any:
    """Accurate near 0, with the special values of `exp(z) - 1`."""
    if z.dtype.kind != "c":
        return np.expm1(z)
    x, y = z.real, z.imag
    near = _complex(np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y), z)
    result = np.where((np.abs(x) < 1) & np.isfinite(y), near, np.exp(z) - 1)
    return np.where(z == 0, _complex(0, y, z), result)


def log1p(z: Any) -> Any:
    """NumPy rounds `1 + z` first, which loses a small complex argument."""
    if z.dtype.kind != "c":
        return np.log1p(z)
    x, y = z.real, z.imag
    near = _complex(np.log1p(x * (2 + x) + y * y) / 2, np.arctan2(y, 1 + x), z)
    return np.where((np.abs(x) < 0.5) & (np.abs(y) < 0.5), near, np.log(_complex(x + 1, y, z)))


def tanh(z: Any) -> Any:
    """At an infinite real part, the imaginary zero takes the sign of the argument's."""
    result = np.tanh(z)
    if z.dtype.kind != "c":
        return result
    limit = _complex(np.copysign(1, z.real), np.copysign(0, z.imag), z)
    return np.where(np.isinf(z.real), limit, result)


def sign(z: Any) -> Any:
    """`z / abs(z)` without overflow, and NaN if either part is."""
    result = np.sign(z)
    if z.dtype.kind != "c":
        return result
    largest = np.maximum(np.abs(z.real), np.abs(z.imag))
    x, y = z.real / largest, z.imag / largest
    unit = _complex(x / np.hypot(x, y), y / np.hypot(x, y), z)
    return np.where(np.isinf(largest) | (largest == 0), result, unit)


def divide(a: Any, b: Any) -> Any:
    """Complex operands at the ends of the range are scaled, or NumPy's quotient overflows."""
    result = np.divide(a, b)
    if result.dtype.kind != "c":
        return result
    suspect = ~np.isfinite(result) | (result == 0)
    if not suspect.any():
        return result
    a, b = np.asarray(a, result.dtype), np.asarray(b, result.dtype)
    (top, up), (bottom, down) = _split_exponent(a), _split_exponent(b)
    ratio = top / bottom
    scaled = _complex(np.ldexp(ratio.real, up - down), np.ldexp(ratio.imag, up - down), result)
    return np.where(suspect & np.isfinite(a) & np.isfinite(b) & (b != 0), scaled, result)


def _split_exponent(z: Any) -> tuple[Any, Any]:
    exponent = np.frexp(np.maximum(np.abs(z.real), np.abs(z.imag)))[1]
    return _complex(np.ldexp(z.real, -exponent), np.ldexp(z.imag, -exponent), z), exponent


def reciprocal(z: Any) -> Any:
    """`1 / z`."""
    return divide(1, z)


ON_REALS: dict[Any, np.ufunc] = {divide: np.divide, expm1: np.expm1, log1p: np.log1p, tanh: np.tanh}


def chain(cotangent: Any, slope: Any) -> Any:
    """A product in which a zero on the left annihilates inf and NaN."""
    product = np.multiply(cotangent, slope, order="C")
    norm = np.vdot(product, product)  # the quickest way to learn that there is no NaN
    return product if norm == norm else np.where(cotangent == 0, 0, product)


def sigmoid(x: Any) -> Any:
    """The logistic function, accurate in both tails."""
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def index_step(flat: Any, index: Any, size: Any, code: int) -> Any:
    """Append one checked axis to a flat index."""
    index = np.asarray(index)
    if index.size:
        low, high = index.min(), index.max()
        if low < -size or high >= size:
            raise fault(code, low if low < -size else high, size)
        if low < 0:
            index = np.where(index < 0, index + size, index)
    return flat * size + index


def require(holds: Any, code: int) -> Any:
    """Raise the error `code` unless every element holds."""
    if not np.all(holds):
        raise fault(code)
    return np.array(holds)

"""Fourier transforms of any length: Stockham's passes, and Bluestein's for large prime factors.

The private functions transform the middle axis of a contiguous (outer, size, inner) array.
"""

import contextlib
import itertools
import math
from typing import Any

import numpy as np

from xtensor._backends.kernels import source
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.runtime import GroupTooLargeError, planned
from xtensor._backends.kernels.schedule import Limits, ceil_div, power_of_two
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, with_size
from xtensor._core.matrix_primitives import complex_of

_ODD_RADICES = (13, 11, 7, 5, 3)
_MOST_BITS = 4  # of a radix that is a power of two
_LARGE = 1 << 19  # from this many elements on, a length is worth kernels of its own
_MOST_CELLS = 4096
_LEAST_LINES = 8  # that lie side by side, so that a group reads whole stretches of memory
_MOST_LINES = 128
_KEPT_ROOTS = 1 << 13


def _radices(size: int) -> list[int] | None:
    """The radix of each pass, or None if `size` has a prime factor that no pass handles."""
    radices = []
    for radix in _ODD_RADICES:
        while size % radix == 0:
            radices.append(radix)
            size //= radix
    if size != power_of_two(size):
        return None
    bits = size.bit_length() - 1
    passes = ceil_div(bits, _MOST_BITS)
    return radices + [1 << (bits + each) // passes for each in range(passes)]


def _word(value: float, dtype: DType) -> int:
    """The bits of a real number, as a kernel's number."""
    return int.from_bytes(source.scalar_words(value, dtypes.real_of(dtype)), "little", signed=True)


def _roots(
    backend: KernelBackend,
    dtype: DType,
    count: int,
    period: int,
    inverse: bool,
    is_chirp: bool = False,
) -> Array:
    if count <= _KEPT_ROOTS:  # made now, and kept by the recording that needs them
        backend = backend.eager
    out = backend.empty(shape=(count,), dtype=dtype)
    copies = 4 if count == period and period % 4 == 0 else 1
    numbers = {"count": count // copies, "copies": copies, "period": period, "is_chirp": is_chirp}
    numbers["direction"] = 1 if inverse else -1
    backend.launcher.run_template("fft_roots.c", count // copies, {"out": out}, numbers)
    return out


def _sizes(x: Array) -> dict[str, int]:
    return dict(zip(("outer", "size", "inner"), x._shape, strict=True))


def _large_radices(x: Array, cells: int) -> list[int]:
    """The fewest passes for which the lines that a group takes fit `cells` of local memory."""
    _, size, inner = x._shape
    if inner == 1 and size <= cells:
        return [size]
    primes: list[int] = []
    for radix in _radices(size) or ():
        primes += [radix] if radix % 2 else [2] * (radix.bit_length() - 1)
    radices = [size]
    while max(radices) > cells // _LEAST_LINES:
        radices = [1] * (len(radices) + 1)
        for prime in primes:
            radices[radices.index(min(radices))] *= prime
    return radices


def _cells(x: Array, limits: Limits) -> int:
    """How many elements a group can have in local memory; 0 if that is not worth a kernel."""
    # The gaps between the cells, and the places of the lines, take room too.
    cells = min(power_of_two(limits.local_bytes // (x._dtype.itemsize + 3) + 1) // 2, _MOST_CELLS)
    return cells * (limits.is_gpu and x.size >= _LARGE and cells >= 16 * _LEAST_LINES)


def _twiddles(radix: int, length: int, inverse: bool) -> Any:
    """The table of a step of `fft_local.c`."""
    stride = length // radix
    powers = np.append(np.arange(radix) * stride, np.outer(range(radix), range(stride)))
    half_turn = np.arccos(np.longdouble(-1))
    return np.exp((2j if inverse else -2j) * half_turn * powers / length)


def _local_pass(
    backend: KernelBackend,
    arrays: dict[str, Array],
    numbers: dict[str, int],
    radix: int,
    inverse: bool,
    last: str = "LAST",
) -> None:
    x, small = arrays["x"], sorted(_radices(radix) or (), reverse=True)
    (_, size, inner), span = x._shape, numbers["span"]
    lines = min(_cells(x, backend.runtime.limits) // radix, _MOST_LINES)
    steps = [(each, math.prod(small[n:])) for n, each in enumerate(small)]
    tables = [_twiddles(*step, inverse) for step in steps]
    kinds = ["FIRST", *["MIDDLE"] * (len(steps) - 2), last]
    starts = itertools.accumulate(map(len, tables), initial=0)
    settings: dict[str, Any] = {
        "RADIX": radix,
        "LINES": lines,
        "STEPS": " ".join(f"{a}{(*b, c)}" for a, b, c in zip(kinds, steps, starts, strict=False)),
        "DIGITS": " ".join(f"DIGIT{step}" for step in steps),
        "READS_ALONG": int(size * inner == radix),
        "WRITES_ALONG": int(span * inner == 1),
        "HAS_SPAN": int(span > 1),
        "INDEX": "i32" if x.size < 2**30 else "i64",
        "MULTIPLY_ADD": backend.runtime.limits.multiply_add,
    }
    table = backend.eager.upload(data=np.concatenate(tables).astype(x._dtype._numpy))
    arrays, name = arrays | {"twiddles": table}, ("fft_butterfly.h", "fft_local.c")

    def launch(limits: Limits) -> None:
        group = limits.group_size
        threads = ceil_div(x.size // radix, lines) * group
        backend.launcher.run_template(
            name, threads, arrays, numbers, exact=True, group_size=group, **settings
        )

    planned(launch, backend.runtime.limits)


def _numbers(x: Array, scale: float, span: int, radix: int) -> dict[str, int]:
    step = x._shape[1] // (span * radix)
    return {"scale": _word(scale, x._dtype), **_sizes(x), "span": span, "root_step": step}


def _stockham(backend: KernelBackend, x: Array, inverse: bool, scale: float) -> Array:
    size, span, limits = x._shape[1], 1, backend.runtime.limits
    radices, roots = list(_radices(size) or ()), _roots(backend, x._dtype, size, size, inverse)
    if cells := _cells(x, limits):
        radices = min(radices, _large_radices(x, cells), key=len)
    while radices:
        # The last pass writes where it reads. The first must leave the operand as it is.
        radix, is_in_place = radices.pop(0), span > 1 and not radices
        out = x if is_in_place else backend.empty(shape=x._shape, dtype=x._dtype)
        numbers = _numbers(x, scale if span == 1 else 1.0, span, radix)
        arrays, name = {"x": x, "roots": roots, "out": out}, ("fft_butterfly.h", "fft_pass.c")
        if _radices(radix) == [radix]:
            settings: dict[str, Any] = {"RADIX": radix, "MULTIPLY_ADD": limits.multiply_add}
            backend.launcher.run_template(
                name, x.size // radix, arrays, numbers, exact=bool(cells), **settings
            )
        else:
            try:
                _local_pass(backend, arrays, numbers, radix, inverse)
            except GroupTooLargeError:  # even for one thread: do its steps in global memory
                radices[:0] = _radices(radix) or ()
                continue
        x, span = out, span * radix
    return x


def _modulate(backend: KernelBackend, x: Array, weights: Array, length: int) -> Array:
    out = backend.empty(shape=with_size(x._shape, 1, length), dtype=x._dtype)
    arrays, numbers = {"x": x, "weights": weights, "out": out}, _sizes(x) | {"length": length}
    backend.launcher.run_template("fft_modulate.c", out.size, arrays, numbers)
    return out


def _bluestein(backend: KernelBackend, x: Array, inverse: bool, scale: float) -> Array:
    """The transform as a convolution with a chirp, which may be padded to an easy length."""
    size, dtype = x._shape[1], x._dtype
    length = min(odd * power_of_two(ceil_div(2 * size - 1, odd)) for odd in (1, 3, 5))
    chirp = _roots(backend, dtype, size, 2 * size, inverse, is_chirp=True)
    taps = backend.empty(shape=(1, length, 1), dtype=dtype)
    numbers = {"size": size, "length": length, "scale": _word(1 / length, dtype)}
    backend.launcher.run_template("fft_filter.c", length, {"chirp": chirp, "out": taps}, numbers)
    x = _stockham(backend, _modulate(backend, x, chirp, length), False, scale)
    x = _modulate(backend, x, _stockham(backend, taps, False, 1.0), length)
    return _modulate(backend, _stockham(backend, x, True, 1.0), chirp, size)


def _transform(backend: KernelBackend, x: Array, inverse: bool, scale: float) -> Array:
    size = x._shape[1]
    if size == 1:
        out = backend.empty(shape=x._shape, dtype=x._dtype)
        parts = _parts(out)  # a complex product would make NaN of an infinity
        backend.map(ops.MULTIPLY, (_parts(x), scale), parts._shape, parts._dtype, parts)
        return out
    if _radices(size) is None:
        return _bluestein(backend, x, inverse, scale)
    return _stockham(backend, x, inverse, scale)


def _untangle(backend: KernelBackend, x: Array, points: int, length: int, inverse: bool) -> Array:
    out = backend.empty(shape=with_size(x._shape, 1, length), dtype=x._dtype)
    roots = x if points % 2 else _roots(backend, x._dtype, length, points, inverse)
    numbers = _sizes(x) | {"points": points, "length": length, "inverse": inverse}
    arrays = {"x": x, "roots": roots, "out": out}
    backend.launcher.run_template("fft_real.c", out.size, arrays, numbers)
    return out


def _half_spectrum(backend: KernelBackend, z: Array, points: int, scale: float) -> Array:
    """Of real lines as `_untangle` describes them. One that fits a group takes one pass."""
    (outer, size, inner), length = z._shape, points // 2 + 1
    fits = inner == 1 and size <= _cells(z, backend.runtime.limits)
    if fits and points % 2 == 0 and len(_radices(size) or ()) > 1:
        out = backend.empty(shape=(outer, length, 1), dtype=z._dtype)
        arrays = {"x": z, "roots": _roots(backend, z._dtype, length, points, False), "out": out}
        with contextlib.suppress(GroupTooLargeError):
            _local_pass(backend, arrays, _numbers(z, scale, 1, size), size, False, "UNTANGLE")
            return out
    return _untangle(backend, _transform(backend, z, False, scale), points, length, False)


def _lines(backend: KernelBackend, x: Array, axis: int) -> Array:
    shape = math.prod(x._shape[:axis]), x._shape[axis], math.prod(x._shape[axis + 1 :])
    return views.reshape(backend.contiguous(x), shape)


def _pairs(x: Array) -> Array:
    """A view of real lines with each two samples side by side, like a complex number's parts."""
    outer, size, inner = x._shape
    return views.move_axis(views.reshape(x, (outer, size // 2, 2, inner)), 2, 3)


def _parts(z: Array) -> Array:
    """A view of complex lines with an axis for the two parts."""
    return views.reshape(views.reinterpret(z, dtypes.real_of(z._dtype)), (*z._shape, 2))


def fft(backend: KernelBackend, x: Array, axes: Shape, inverse: bool, power: float) -> Array:
    """The complex transform over `axes`; `x` itself if there are none."""
    for axis in axes:
        lines = _transform(backend, _lines(backend, x, axis), inverse, x._shape[axis] ** -power)
        x = views.reshape(lines, x._shape)
    return x


def rfft(backend: KernelBackend, x: Array, axes: Shape, power: float) -> Array:
    """The transform of real input."""
    lines, dtype = _lines(backend, x, axes[-1]), complex_of(x._dtype)
    outer, points, inner = lines._shape
    scale, length = points**-power, points // 2 + 1
    if points % 2:
        z = backend.copy(lines, dtype)
    elif inner == 1 and lines._offset % 2 == 0:  # the pairs already lie like complex numbers
        z, scale = views.reinterpret(views.reshape(lines, (outer, points)), dtype), scale / 2
        z = views.reshape(z, (outer, points // 2, 1))
    else:
        z, scale = backend.empty(shape=(outer, points // 2, inner), dtype=dtype), scale / 2
        backend.write(_parts(z), _pairs(lines))
    z = views.reshape(
        _half_spectrum(backend, z, points, scale), with_size(x._shape, axes[-1], length)
    )
    return fft(backend, z, axes[:-1], False, power)


def irfft(backend: KernelBackend, x: Array, axes: Shape, points: int, power: float) -> Array:
    """The transform to real output."""
    z = _lines(backend, fft(backend, x, axes[:-1], True, power), axes[-1])
    z = _untangle(backend, z, points, points if points % 2 else points // 2, True)
    z = _transform(backend, z, True, points**-power)
    out = backend.empty(shape=with_size(x._shape, axes[-1], points), dtype=dtypes.real_of(x._dtype))
    lines = _lines(backend, out, axes[-1])
    if points % 2:
        backend.write(lines, z.real)
    else:
        backend.write(_pairs(lines), _parts(z))
    return out

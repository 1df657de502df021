"""Which frequency each element of a transform stands for."""

from collections.abc import Sequence

from xtensor._core import dtypes, elementwise
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.layout import as_axes, as_integers
from xtensor._namespace import checks, creation, manipulation


def _frequencies(
    name: str, n: int, d: float, dtype: DType | None, device: Device | str | None, *, half: bool
) -> Array:
    (size,) = as_integers(name, "n", n)
    if size < 1:
        raise ValueError(f"{name}: n must be at least 1, not {size}")
    device = resolve(device or (d.device if isinstance(d, Array) else None))
    wide = narrowed(dtypes.float64, device)
    dtype = wide if dtype is None else as_dtype(dtype)
    if dtype.kind != "f":
        raise TypeError(f"{name}: dtype must be float32 or float64, not {dtype}")
    cycles = creation.iota(size // 2 + 1 if half else size, device)
    if not half:
        cycles = elementwise.where(cycles < (size + 1) // 2, cycles, cycles - size)
    return elementwise.cast(elementwise.cast(cycles, wide) / (size * d), dtype)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """The frequency of each result of `fft`, in cycles per unit, for `n` samples `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device, half=False)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """The frequency of each of the `n // 2 + 1` results of `rfft`, for `n` samples `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device, half=True)


def _shift(name: str, x: Array, axes: int | Sequence[int] | None, direction: int) -> Array:
    x = checks.array(name, x)
    chosen = as_axes(name, axes, x.ndim)
    if not chosen:
        return elementwise.copy(x)
    shifts = tuple(direction * (x._shape[axis] // 2) for axis in chosen)
    return manipulation.roll(x, shifts, axis=chosen)


def fftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """A transform reordered so that its frequencies ascend along `axes`, by default all."""
    return _shift("fftshift", x, axes, 1)


def ifftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """The inverse of `fftshift`, which puts frequency zero first again."""
    return _shift("ifftshift", x, axes, -1)

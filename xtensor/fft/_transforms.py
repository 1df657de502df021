"""The transforms. Each crops or pads its input, and calls one of three primitives."""

from collections.abc import Sequence
from typing import Any, Literal

from xtensor._core import dispatch, elementwise, matrix_primitives as primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape, as_axes, as_axis, as_integers
from xtensor._namespace import checks, creation

Norm = Literal["backward", "ortho", "forward"]
Sizes = Sequence[int] | None

_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _power(name: str, norm: Norm | None, *, inverse: bool) -> float:
    """The power of the number of points by which a transform is divided."""
    if norm not in _FORWARD_POWERS:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return 1 - _FORWARD_POWERS[norm] if inverse else _FORWARD_POWERS[norm]


def _one_axis(name: str, x: Array, n: int | None, axis: int) -> tuple[Any, Shape]:
    """`n` and `axis` as `s` and `axes`."""
    return None if n is None else (n,), (as_axis(name, axis, checks.array(name, x).ndim),)


def _plan(
    name: str, x: Array, s: Sizes, axes: Sizes, *, is_half: bool = False
) -> tuple[Shape, Shape]:
    """The axes to transform, and the number of points along each."""
    if s is None:
        chosen = as_axes(name, axes, x.ndim)
        sizes = [x._shape[axis] for axis in chosen]
        if is_half and sizes:
            sizes[-1] = 2 * (sizes[-1] - 1)
    else:
        sizes = list(as_integers(name, "the number of points", s))
        chosen = as_axes(name, tuple(range(-len(sizes), 0)) if axes is None else axes, x.ndim)
        if len(chosen) != len(sizes):
            raise ValueError(f"{name}: s and axes must be equally long, but are {s} and {axes}")
        if name.endswith(("n", "2")):  # there, -1 stands for the input's size
            sizes = [x._shape[a] if n == -1 else n for a, n in zip(chosen, sizes, strict=True)]
    for axis, size in zip(chosen, sizes, strict=True):
        if size < 1:
            raise ValueError(
                f"{name}: invalid number of data points ({size}) along axis {axis} of shape "
                f"{x._shape}; ask for at least 1"
            )
    return chosen, tuple(sizes)


def _resize(x: Array, axes: Shape, sizes: Shape) -> Array:
    """`x` cropped, or padded with zeros, to `sizes` along `axes`."""
    shape = list(x._shape)
    for axis, size in zip(axes, sizes, strict=True):
        x, shape[axis] = views.narrow(x, axis, 0, min(size, shape[axis])), size
    if tuple(shape) == x._shape:
        return x
    padded = creation.zeros(tuple(shape), dtype=x._dtype, device=x.device)
    elementwise.write(padded._view(x._shape, padded._strides), x)
    return padded


def _as_complex(name: str, x: Array) -> Array:
    x = checks.standard_floating(name, x)
    return elementwise.cast(x, primitives.complex_of(x._dtype))


def _needs_axis(name: str, x: Array, axes: Shape) -> None:
    if not axes:
        raise ValueError(f"{name} needs an axis to transform, but has none of shape {x._shape}")


def _complex(
    name: str, x: Array, s: Sizes, axes: Sizes, norm: Norm | None, *, inverse: bool
) -> Array:
    x, power = _as_complex(name, x), _power(name, norm, inverse=inverse)
    chosen, sizes = _plan(name, x, s, axes)
    if not chosen:
        return elementwise.copy(x)
    x = _resize(x, chosen, sizes)
    return dispatch.apply(primitives.FFT, x, axes=chosen, inverse=inverse, power=power)


def _from_real(name: str, x: Array, s: Sizes, axes: Sizes, power: float) -> Array:
    x = checks.standard_floating(name, x)
    if x._dtype.kind == "c":
        raise TypeError(f"{name} takes real input, not {x._dtype}; use fft.fft, or xt.real(x)")
    chosen, sizes = _plan(name, x, s, axes)
    _needs_axis(name, x, chosen)
    return dispatch.apply(primitives.RFFT, _resize(x, chosen, sizes), axes=chosen, power=power)


def _to_real(name: str, x: Array, s: Sizes, axes: Sizes, power: float) -> Array:
    x = _as_complex(name, x)
    chosen, sizes = _plan(name, x, s, axes, is_half=True)
    _needs_axis(name, x, chosen)
    x = _resize(x, chosen, (*sizes[:-1], sizes[-1] // 2 + 1))
    return dispatch.apply(primitives.IRFFT, x, axes=chosen, size=sizes[-1], power=power)


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The discrete Fourier transform along `axis`, after cropping or zero-padding it to `n`.

    `norm` names the direction that is divided by `n`; "ortho" divides both by its square root.
    """
    return _complex("fft", x, *_one_axis("fft", x, n, axis), norm, inverse=False)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `fft` with the same `norm`."""
    return _complex("ifft", x, *_one_axis("ifft", x, n, axis), norm, inverse=True)


def fftn(x: Array, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Array:
    """`fft` along each of `axes`, by default all, with `s` points along each; -1 keeps a size."""
    return _complex("fftn", x, s, axes, norm, inverse=False)


def ifftn(x: Array, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Array:
    """The inverse of `fftn` with the same `norm`."""
    return _complex("ifftn", x, s, axes, norm, inverse=True)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """`fft` of real input: only the `n // 2 + 1` frequencies from zero up, which imply the rest."""
    power = _power("rfft", norm, inverse=False)
    return _from_real("rfft", x, *_one_axis("rfft", x, n, axis), power)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `rfft`: `n` real samples, by default the even number that `x` implies."""
    power = _power("irfft", norm, inverse=True)
    return _to_real("irfft", x, *_one_axis("irfft", x, n, axis), power)


def rfftn(x: Array, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Array:
    """`fftn` of real input, with only the frequencies from zero up along the last of `axes`."""
    return _from_real("rfftn", x, s, axes, _power("rfftn", norm, inverse=False))


def irfftn(x: Array, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Array:
    """The inverse of `rfftn`. `s` gives the result's sizes; without it the last one is even."""
    return _to_real("irfftn", x, s, axes, _power("irfftn", norm, inverse=True))


def fft2(x: Array, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None) -> Array:
    """`fftn`, by default over the last two axes."""
    return _complex("fft2", x, s, axes, norm, inverse=False)


def ifft2(x: Array, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None) -> Array:
    """The inverse of `fft2` with the same `norm`."""
    return _complex("ifft2", x, s, axes, norm, inverse=True)


def rfft2(x: Array, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None) -> Array:
    """`rfftn`, by default over the last two axes."""
    return _from_real("rfft2", x, s, axes, _power("rfft2", norm, inverse=False))


def irfft2(x: Array, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None) -> Array:
    """The inverse of `rfft2`. `s` gives the result's sizes; without it the last one is even."""
    return _to_real("irfft2", x, s, axes, _power("irfft2", norm, inverse=True))


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The real transform, of `n` points, of the Hermitian signal whose first half is `x`."""
    power = _power("hfft", norm, inverse=False)
    return _to_real("hfft", _as_complex("hfft", x).conj(), *_one_axis("hfft", x, n, axis), power)


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `hfft`: the first half of the Hermitian signal with the real spectrum `x`."""
    power = _power("ihfft", norm, inverse=True)
    return _from_real("ihfft", x, *_one_axis("ihfft", x, n, axis), power).conj()

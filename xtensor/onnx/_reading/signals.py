"""ONNX's Fourier transforms and windows. A last axis of 2 holds real and imaginary parts."""

from typing import Any

import numpy as np

from xtensor import fft
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.elementwise import cast
from xtensor._core.layout import as_axis
from xtensor._core.precision import rounded_once
from xtensor._namespace.conversion import asarray
from xtensor._namespace.manipulation import stack
from xtensor.onnx._reading.operators import ELEMENT_TYPES, operator
from xtensor.onnx._reading.values import single


@operator("DFT", 1, 2)
def _dft(
    x: Array,
    length: Any = None,
    /,
    axis: Any = None,
    *,
    opset: int,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    axis = as_axis("DFT", (1 if opset < 20 else -2) if axis is None else single(axis), x.ndim)
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise ValueError(f"the last axis of {x.shape} must hold 1 or 2 parts, and not the signal")
    # In float32 the rounding of a strong frequency shows in the weak ones.
    wide = cast(x, dtypes.float64 if x.device._backend.has_doubles else x.dtype._wide)
    signal = wide[..., 0] if x.shape[-1] == 1 else wide[..., 0] + wide[..., 1] * 1j
    transform = ((fft.fft, fft.rfft), (fft.ifft, fft.irfft))[bool(inverse)][bool(onesided)]
    y = transform(signal, n=single(length), axis=axis)
    return cast(stack((y.real, y.imag), axis=-1) if y.dtype.kind == "c" else y[..., None], x.dtype)


@operator("STFT", 1, 3)
@rounded_once
def _stft(
    x: Array, step: Any, window: Array | None = None, length: Any = None, /, *, onesided: int = 1
) -> Array:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch's older exporter gives real samples
    (batch, samples, parts), (across, along, within) = x.shape, x._strides
    step, length = single(step), single(length)
    length = (samples if window is None else len(window)) if length is None else length
    if not 0 < length <= samples or step < 1:
        raise ValueError(f"{samples} samples have no frames of length {length} and step {step}")
    shape = (batch, (samples - length) // step + 1, length, parts)
    frames = x._view(shape, (across, along * step, along, within))
    frames = frames if window is None else frames * window.reshape((length, 1))
    return _dft(frames, opset=20, onesided=onesided)


def _cosines(
    terms: tuple[float, ...], size: Any, periodic: int, kind: int, device: Device
) -> Array:
    """The window that is the sum of `terms[k] * cos(k * angle)`, over one turn."""
    angles = np.linspace(0, 2 * np.pi, single(size), endpoint=not periodic)
    values = sum(term * np.cos(k * angles) for k, term in enumerate(terms))
    return cast(asarray(values, device=device), ELEMENT_TYPES[kind])


@operator("HannWindow", 0, output_datatype=ELEMENT_TYPES)
def _hann(size: Any, /, *, device: Device, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosines((0.5, -0.5), size, periodic, output_datatype, device)


@operator("BlackmanWindow", 0, output_datatype=ELEMENT_TYPES)
def _blackman(
    size: Any, /, *, device: Device, output_datatype: int = 1, periodic: int = 1
) -> Array:
    return _cosines((0.42, -0.5, 0.08), size, periodic, output_datatype, device)


@operator("HammingWindow", 0, output_datatype=ELEMENT_TYPES)
def _hamming(
    size: Any,
    /,
    *,
    device: Device,
    opset: int,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Array:
    terms = (alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46)
    return _cosines(terms, size, periodic, output_datatype, device)

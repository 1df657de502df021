"""Derivatives of the Fourier transforms, each of which is linear, with another as its adjoint."""

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.dispatch import apply
from xtensor._core.layout import Shape
from xtensor._core.matrix_primitives import FFT, IRFFT, RFFT
from xtensor._namespace.creation import positions
from xtensor.autograd._rules.define import derivative, linear


def _scale_pairs(half: Array, axis: int, size: int, factor: float) -> Array:
    """A half spectrum with `factor` on the frequencies that also stand for their negatives."""
    frequency = positions(half, axis)
    return elementwise.where((frequency > 0) & (frequency < (size + 1) // 2), half * factor, half)


def _rfft(g: Array, shapes: list[Shape], axes: Shape, power: float) -> Array:
    size = shapes[0][axes[-1]]
    return apply(IRFFT, _scale_pairs(g, axes[-1], size, 0.5), axes=axes, size=size, power=power)


def _irfft(g: Array, axes: Shape, size: int, power: float) -> Array:
    return _scale_pairs(apply(RFFT, g, axes=axes, power=power), axes[-1], size, 2.0)


derivative(
    FFT, lambda g, axes, inverse, power: apply(FFT, g, axes=axes, inverse=not inverse, power=power)
)
derivative(RFFT, _rfft)
derivative(IRFFT, _irfft)
linear(FFT, RFFT, IRFFT)

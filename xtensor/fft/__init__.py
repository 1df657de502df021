"""Discrete Fourier transforms of any length, in O(n log n) on every device."""

from xtensor.fft._frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from xtensor.fft._transforms import fft, fftn, hfft, ifft, ifftn, ihfft, irfft, irfftn, rfft, rfftn

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

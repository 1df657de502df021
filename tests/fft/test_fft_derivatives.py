"""Derivatives of the Fourier transforms against finite differences."""

import pytest
from matrix_support import normal
from support import arr

from xtensor import fft
from xtensor.autograd import check_grad


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize(
    ("n", "norm"), [(None, "backward"), (3, "ortho"), (7, "forward"), (1, "ortho")]
)
def test_one_axis(name, n, norm):
    x = arr(normal((4, 2), "float64" if name in ("rfft", "ihfft") else "complex128"))
    check_grad(lambda x: getattr(fft, name)(x, n=n, axis=0, norm=norm) ** 2, x, order=2)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("options", [{}, {"s": (2, 5), "axes": (1, 0), "norm": "ortho"}])
def test_several_axes(name, options):
    x = arr(normal((3, 4), "float64" if name == "rfftn" else "complex128"))
    check_grad(lambda x: getattr(fft, name)(x, **options) ** 2, x, order=2)


def test_real_input_and_shifts():
    check_grad(lambda x: abs(fft.fftshift(fft.fft(x))), arr(normal(5)), order=2)

"""Fourier transforms against NumPy's."""

import numpy as np
import pytest
from matrix_support import close, layouts, normal, real_dtype, wide
from support import arr, check

import xtensor as xt
from xtensor import fft

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = ["fftn", "ifftn", "rfftn", "irfftn"]
each_precision = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def signal(name, shape, dtype="complex128"):
    return normal(shape, real_dtype(dtype) if name in ("rfft", "rfftn", "ihfft") else dtype)


def compare(name, a, x=None, **options):
    x = arr(a) if x is None else x
    want = getattr(np.fft, name)(wide(a), **options)
    dtype = real_dtype(a.dtype)
    if want.dtype.kind == "c":
        dtype = np.promote_types(dtype, np.complex64)
    close(getattr(fft, name)(x, **options), want, dtype, 12)
    check(x, a)


@each_precision
@pytest.mark.parametrize("name", ONE_AXIS)
def test_every_kind_of_length(name, dtype):
    for size in [*range(1, 20), 32, 34, 64, 97, 121, 169, 360, 512, 1009, 2 * 1009, 3003, 4096]:
        compare(name, signal(name, (3, size), dtype), n=size)


@each_precision
@pytest.mark.parametrize("size", [1 << 17, 100_003])
def test_long_transforms_stay_accurate(size, dtype):
    # The square of an index is beyond 32 bits here, and far beyond what float32 holds exactly.
    compare("fft", normal(size, dtype))


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_axes_lengths_and_norms(name, norm):
    a = signal(name, (6, 17, 5))
    for axis in (0, 1, -1):
        for n in (None, 1, 2, 3, 4, 19, 34):
            compare(name, a, n=n, axis=axis, norm=norm)


@each_precision
@pytest.mark.parametrize("name", MANY_AXES)
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_several_axes(name, norm, dtype):
    a = signal(name, (6, 17, 5), dtype)
    compare(name, a, norm=norm)
    for s, axes in [(None, (2, 0)), ((4, 9), (1, 0)), ((7, 1, 8), (0, 1, 2)), ((-1, 6), (0, 1))]:
        compare(name, a, s=s, axes=axes, norm=norm)
    compare(name, signal(name, (2, 3, 2, 4, 3), dtype), norm=norm)


@pytest.mark.parametrize("name", ONE_AXIS + MANY_AXES)
def test_layouts(name, gpu_shapes):
    a = signal(name, (2, 5, 6))
    for x in layouts(a):
        compare(name, a, x)
    compare(name, np.broadcast_to(a[0, 0], (3, 6)), xt.broadcast_to(arr(a[0, 0]), (3, 6)))
    compare(name, a.ravel()[1:9], arr(a.ravel())[1:9])


@pytest.mark.devices("cuda")
def test_a_large_image():
    compare("rfft2", normal((4096, 4098), "float32"), norm="ortho")


@pytest.mark.parametrize("name", ONE_AXIS)
def test_empty_operands(name):
    compare(name, signal(name, (0, 4)))
    padded = getattr(fft, name)(arr(signal(name, (2, 0))), n=4)
    check(padded, np.zeros((2, 3 if name in ("rfft", "ihfft") else 4)))


def test_real_signals_have_exactly_real_end_bins():
    for size, ends in [(17, [0]), (34, [0, 17])]:
        assert not xt.to_numpy(fft.rfft(arr(normal(size))))[ends].imag.any()


def test_inverse_real_transform_of_odd_length():
    a = normal((15, 4))
    close(fft.irfft(fft.rfft(arr(a), axis=0), n=15, axis=0), a, "float64")
    close(fft.irfftn(fft.rfftn(arr(a.T)), s=(4, 15), axes=(0, 1)), a.T, "float64")


def test_real_and_integer_input_is_converted():
    compare("fft", normal(6, "float32"))
    close(fft.rfft(arr([1, 2, 3])), np.fft.rfft([1, 2, 3]), "complex128")
    check(fft.fftn(arr([1.0, 2]), axes=()), [1, 2], dtype=np.complex128)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n):
    for name in ("fftfreq", "rfftfreq"):
        close(getattr(fft, name)(n), getattr(np.fft, name)(n), "float64", 1)
        got = getattr(fft, name)(n, d=0.3, dtype=xt.float32)
        close(got, getattr(np.fft, name)(n, 0.3), "float32", 1)
    a = np.arange(3 * n).reshape(3, n)
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 1, [0]):
            check(getattr(fft, name)(arr(a), axes=axes), getattr(np.fft, name)(a, axes))


def test_bad_arguments():
    x = xt.ones((3, 1))
    for kind, message, call in [
        (ValueError, "fft: invalid number of data points", lambda: fft.fft(x, n=0)),
        (ValueError, "irfft: invalid number", lambda: fft.irfft(x)),
        (ValueError, "norm must be", lambda: fft.fft(x, norm="unit")),
        (ValueError, "equally long", lambda: fft.fftn(x, s=(2,), axes=(0, 1))),
        (ValueError, "repeated axis", lambda: fft.fftn(x, axes=(0, 0))),
        (ValueError, "needs an axis", lambda: fft.rfftn(x, axes=())),
        (IndexError, "axis 2", lambda: fft.ifft(x, axis=2)),
        (TypeError, "real input", lambda: fft.rfft(x * 1j)),
        (TypeError, "integer", lambda: fft.fft(x, n=2.5)),
        (ValueError, "at least 1", lambda: fft.fftfreq(0)),
        (TypeError, "float32 or float64", lambda: fft.fftfreq(4, dtype=xt.int32)),
    ]:
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.devices("opencl")
@pytest.mark.parametrize(
    ("shape", "dtype"), [((9, 500), "complex64"), ((2, 1092, 3), "complex128")], ids=str
)
def test_passes_in_local_memory(gpu_shapes, shape, dtype, monkeypatch):
    monkeypatch.setattr("xtensor._backends.kernels.fourier._LARGE", 0)
    a = normal(shape, dtype)
    close(xt.fft.fft(arr(a), axis=1), np.fft.fft(wide(a), axis=1), dtype, 8)
    close(xt.fft.ifft(arr(a), axis=1), np.fft.ifft(wide(a), axis=1), dtype, 8)


@pytest.mark.devices("opencl")
@pytest.mark.parametrize(
    ("shape", "dtype"), [((9, 1000), "float32"), ((70, 90), "float64")], ids=str
)
def test_real_lines_in_one_pass(gpu_shapes, shape, dtype, monkeypatch):
    monkeypatch.setattr("xtensor._backends.kernels.fourier._LARGE", 0)
    a = normal(shape, dtype)
    got = xt.fft.rfft(arr(a), norm="ortho")
    close(got, np.fft.rfft(wide(a), norm="ortho"), np.result_type(a, 1j), 8)
    assert not xt.any(got[:, :: shape[1] // 2].imag)

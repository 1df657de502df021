"""Each template of linalg and fft, at sizes small enough for oclgrind and compute-sanitizer."""

import numpy as np
import pytest
from matrix_support import close, normal, positive_definite, real_dtype, wide
from support import arr

import xtensor as xt
from xtensor._backends.cuda import nvrtc
from xtensor._backends.kernels import source


def factorize(shape, dtype):
    a = positive_definite(shape, dtype)
    x = arr(a)
    close(xt.linalg.inv(x), np.linalg.inv(wide(a)), dtype)
    close(xt.linalg.det(x), np.linalg.det(wide(a)), dtype, 200)
    close(xt.linalg.cholesky(x), np.linalg.cholesky(wide(a)), dtype)
    close(xt.linalg.qr(x[..., 1:]).R, np.linalg.qr(wide(a)[..., 1:]).R, dtype)


def decompose(shape, dtype):
    a = positive_definite(shape, dtype)
    want, real = np.linalg.eigvalsh(wide(a)), real_dtype(dtype)
    close(xt.linalg.eigh(arr(a)).eigenvalues, want, real)
    close(xt.linalg.svd(arr(a)).S, want[..., ::-1], real)


def transform(size):
    a = normal((2, size, 3))
    close(xt.fft.irfft(xt.fft.rfft(arr(a), axis=1), n=size, axis=1), a, "float64")


@pytest.mark.devices("cuda", "opencl")
@pytest.mark.parametrize(("shape", "dtype"), [((5, 3, 3), "complex128"), ((35, 35), "float32")])
def test_factorizations(gpu_shapes, shape, dtype):
    factorize(shape, dtype)


@pytest.mark.devices("cuda", "opencl")
@pytest.mark.parametrize("size", [17, 96])
def test_transforms(size):
    transform(size)


@pytest.mark.devices("cuda", "opencl")
def test_spectra(gpu_shapes, device, monkeypatch):
    decompose((2, 3, 3), "float32")
    monkeypatch.setattr("xtensor._backends.kernels.spectra._LARGEST_SIDE", 0)
    monkeypatch.setattr("xtensor._backends.kernels.spectra._CAPPED_SIDE", 0)
    runtime = device._backend.runtime  # so few threads that the first steps have launches
    monkeypatch.setattr(runtime, "limits", runtime.limits.with_group_size(16))
    monkeypatch.setattr(device._backend, "shortcuts", {})
    decompose((1, 9, 9), "float32")


@pytest.mark.devices("opencl")
def test_the_templates_build_as_cuda(gpu_shapes, device, monkeypatch):
    runtime = device._backend.runtime
    monkeypatch.setattr(runtime, "limits", runtime.limits._replace(has_fma=True))
    sources, from_template = set(), source.from_template

    def both_dialects(dialect, *rest):
        sources.add(from_template("cuda", *rest))
        return from_template(dialect, *rest)

    monkeypatch.setattr(source, "from_template", both_dialects)
    factorize((35, 35), "complex128")
    factorize((3, 3), "complex128")
    transform(17)
    decompose((5, 5), "complex128")
    decompose((33, 33), "complex128")
    monkeypatch.setattr("xtensor._backends.kernels.sorting._FEW_ELEMENTS", 0)
    xt.argsort(xt.ones(20_000, dtype=xt.float32))
    assert len(sources) > 10
    assert all(nvrtc.build(text, "90") for text in sources)

"""Arrays to and from NumPy, PyOpenCL, PyTorch, CuPy and JAX."""

import gc
import importlib.util
import os
import types

import array_api_compat
import array_api_strict
import numpy as np
import pytest
from half_support import halves
from lesser_devices import widest
from standard.samples import DTYPES, LAYOUTS, both, equal, same, sample
from support import arr

import xtensor as xt
from xtensor._core import capsules

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of the GPU


def needs(package):
    """Define a test only where an optional peer is installed."""
    return lambda test: test if importlib.util.find_spec(package) else None


class Capsuled:
    """An array of a library that has DLPack and nothing else."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def test_array_api_compat_finds_the_namespace(device):
    x = arr([1.0])
    assert array_api_compat.array_namespace(x, 2.0, None) is xt
    assert array_api_compat.device(x) == device
    assert array_api_compat.is_writeable_array(x)
    assert not array_api_compat.is_lazy_array(x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_both_ways(layout, device):
    x, a = both(sample((4, 5), widest()), layout)
    for back in (np.asarray(x), np.array(x), np.from_dlpack(x, device="cpu"), xt.to_numpy(x)):
        np.testing.assert_array_equal(back, a, strict=True)
    for y in (xt.asarray(a), xt.from_dlpack(a, device=device), xt.asarray(Capsuled(a))):
        same(y, a)
        assert y.device == device
    assert xt.from_dlpack(a).device == "cpu"


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_of_every_dtype(dtype, device):
    a = sample(3, dtype)
    x = xt.from_dlpack(a, device=device, copy=True)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), a, strict=True)
    equal(xt.from_dlpack(array_api_strict.asarray(a), device=device), a)


def test_dlpack_between_our_own_arrays():
    x = arr([1, 2])
    shared, copied = xt.from_dlpack(x, copy=False), xt.from_dlpack(x, copy=True)
    x += 1
    same(shared, [2, 3])
    same(copied, [1, 2])


@pytest.mark.devices("cpu", "cuda")
def test_capsules_say_what_they_hold(device):
    def flags(x, **options):
        capsule = x.__dlpack__(max_version=(1, 0), **options)
        return capsules.contents(capsule).flags

    x, readonly, copied = arr([1.0, 2.0]), 1, 2
    assert flags(x) == 0
    assert flags(x, copy=True) == flags(x[::-1]) == copied
    assert flags(x, dl_device=(1, 0)) == copied * (device.kind != "cpu")
    assert flags(xt.broadcast_to(x, (2, 2)), copy=False) == readonly
    for version in (None, (1, 0)):
        capsule = x.__dlpack__(max_version=version)
        tensor = capsules.tensor(capsule)
        assert (tensor.device_type, tensor.device_id) == x.__dlpack_device__()
    with pytest.raises(BufferError, match="read-only"):
        xt.broadcast_to(x, (2, 2)).__dlpack__(copy=False)
    with pytest.raises(BufferError, match="device type"):
        x.__dlpack__(dl_device=(8, 0))


@pytest.mark.parametrize("target", [(1, 99), (2, 99), (4, 99), (2, -1)])
def test_export_to_an_absent_device(target):
    with pytest.raises(BufferError):
        xt.ones(2).__dlpack__(dl_device=target, max_version=(1, 0))


@pytest.mark.parametrize("kind", [2, 4, 8])
def test_memory_on_an_absent_device_comes_only_as_a_copy(kind, device):
    a = np.arange(3.0)
    far = types.SimpleNamespace(__dlpack__=a.__dlpack__, __dlpack_device__=lambda: (kind, 99))
    for options in ({}, {"device": device, "copy": False}):
        with pytest.raises(BufferError, match="name a device"):
            xt.from_dlpack(far, **options)
    same(xt.from_dlpack(far, device=device), a)
    with pytest.raises(BufferError, match="cuda"):
        xt.from_dlpack(a, device="cuda:99")


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("load", [xt.asarray, xt.from_dlpack])
def test_a_producer_hears_of_copy_and_version(load):
    x = xt.arange(3.0)
    shared = load(Capsuled(x[::-1]), copy=False)  # which it would copy if it were free to
    shared[0] = 7
    same(x, [0.0, 1, 7])
    with pytest.raises(ValueError, match="read-only"):
        load(Capsuled(xt.broadcast_to(x, (1, 3))), copy=False)[0, 0] = 1

    old, stubborn = Capsuled(x), Capsuled(x)
    old.__dlpack__ = lambda stream=None: x.__dlpack__(stream=stream)
    stubborn.__dlpack__ = lambda **options: x.__dlpack__(**options | {"copy": True})
    for copy in (None, False, True):
        same(load(old, copy=copy), [0.0, 1, 7])
    with pytest.raises(BufferError, match="copy"):
        load(stubborn, copy=False)


@pytest.mark.devices("opencl")
def test_opencl_memory_leaves_only_through_the_host(device):
    x = arr([1.0, 2.0])
    for options in ({}, {"max_version": (1, 0)}, {"copy": True}):
        with pytest.raises(BufferError, match="to_device"):
            x.__dlpack__(**options)
    same(xt.from_dlpack(Capsuled(x), device=device), [1.0, 2.0])


def test_a_tracked_array_does_not_leave():
    for leave in (np.asarray, xt.to_numpy, xt.Array.__dlpack__):
        with pytest.raises(xt.GradientError):
            xt.grad(leave)(arr(1.0))


@pytest.mark.devices("cuda", "opencl")
def test_leaving_a_gpu_takes_a_copy(device):
    x = arr([1.0])
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, copy=False)
    with pytest.raises(ValueError, match="cannot become"):
        xt.asarray(np.ones(1), copy=False)
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(BufferError, match="copy"):
        xt.from_dlpack(np.ones(1), device=device, copy=False)


@pytest.mark.devices("cpu")
def test_numpy_shares_memory_on_the_host():
    a = np.zeros((4, 5))
    x = xt.asarray(a[::-1, 1::2], copy=False)
    x += 1
    assert a.sum() == 8
    for view in (np.asarray(x), np.from_dlpack(x, copy=False)):
        assert np.shares_memory(view, a)
    for copied in (xt.to_numpy(x), np.array(x), np.asarray(xt.asarray(a, copy=True))):
        assert not np.shares_memory(copied, a)
    assert not hasattr(x, "__cuda_array_interface__")


@pytest.mark.devices("cpu")
def test_two_imports_of_one_array_overlap():
    for load in (xt.asarray, xt.from_dlpack):
        a = np.arange(7.0)
        load(a)[::2] = load(a[:4])
        assert a.tolist() == [0, 1, 1, 3, 2, 5, 3]


@pytest.mark.devices("cpu")
def test_read_only_memory_stays_so():
    windows = np.lib.stride_tricks.as_strided(np.ones(4), (3, 2), (8, 8))
    for source in (b"ab", np.broadcast_to(1.0, 2), windows):
        with pytest.raises(ValueError, match="read-only"):
            xt.asarray(source)[0] = 0
    assert not np.asarray(xt.broadcast_to(arr(1.0), (2,))).flags.writeable


@needs("torch")
@pytest.mark.devices("cpu", "cuda")
def test_torch_both_ways(device):
    import torch

    for load in (xt.asarray, xt.from_dlpack):
        tensor = torch.zeros(4, 5, device=str(device))
        x = load(tensor[1:, ::2].T, copy=False)
        x += 1
        assert (x.device, x.shape, tensor.sum().item()) == (device, (3, 3), 9)
    x, a = both(sample((4, 5)))
    torch.from_dlpack(x[1:].T).add_(1)
    a[1:] += 1
    same(x, a)
    assert torch.from_dlpack(x[::-1]).tolist() == a[::-1].tolist()
    z = torch.tensor([1 + 2j], device=str(device))
    same(xt.from_dlpack(z.conj().imag), np.float32([-2]))
    with pytest.raises(ValueError, match="read-only"):
        xt.asarray(z.expand(3))[0] = 0


@needs("torch")
@pytest.mark.parametrize("load", [xt.asarray, xt.from_dlpack])
def test_a_lazy_sign_is_never_lost(load, device):
    import torch

    z = torch.tensor([1 + 2j], device="cuda" if device.kind == "cuda" else "cpu")
    for tensor, want in ((z.conj().imag, np.float32([-2])), (z.conj(), np.complex64([1 - 2j]))):
        for copy in (None, True):
            same(load(tensor, copy=copy), want)
        with pytest.raises(ValueError, match="lazily"):
            load(tensor, copy=False)


@needs("torch")
@pytest.mark.devices("opencl")
def test_torch_is_refused_an_opencl_array():
    import torch

    with pytest.raises(BufferError, match="OpenCL"):
        torch.from_dlpack(xt.arange(6.0))


@needs("torch")
def test_torch_through_the_host(device):
    import torch

    x = xt.asarray(torch.arange(3))
    assert x.device == device
    assert torch.from_dlpack(x.to_device("cpu")).tolist() == [0, 1, 2]


@pytest.mark.devices("opencl")
def test_pyopencl_in_our_context():
    import pyopencl.array

    x, a = both(sample((4, 5), "float32"))
    native = x[1:].to_pyopencl()
    native += 1
    a[1:] += 1
    same(x, a)
    own = pyopencl.array.to_device(native.queue, a)
    y = xt.asarray(own[1:, ::-2], copy=False)
    same(y, a[1:, ::-2])
    y[...] = a[1:, ::-2] = 0
    np.testing.assert_array_equal(own.get(), a)


@pytest.mark.devices("opencl")
def test_pyopencl_in_another_context(device):
    import pyopencl.array

    context = pyopencl.Context([device._backend.runtime.cl_device])
    a = sample((4, 5), "int32")
    native = pyopencl.array.to_device(pyopencl.CommandQueue(context), a)
    with xt.default_device("cpu"):
        x = xt.asarray(native[1:, ::-2].T)
    assert x.device == device
    same(x, a[1:, ::-2].T)
    same(xt.asarray(native[:0]), a[:0])
    with pytest.raises(ValueError, match="copy"):
        xt.asarray(native, copy=False)


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_cupy_both_ways(layout, device):
    import cupy

    x, a = both(sample((4, 5)), layout)
    for native in (cupy.asarray(x), cupy.from_dlpack(x)):
        np.testing.assert_array_equal(cupy.ascontiguousarray(native).get(), a)
    native = LAYOUTS[layout](cupy, cupy.asarray(sample((4, 5))))
    interface = types.SimpleNamespace(__cuda_array_interface__=native.__cuda_array_interface__)
    with xt.default_device("cpu"):
        for y in (xt.asarray(native), xt.from_dlpack(native), xt.asarray(interface)):
            assert y.device == device
            same(y + 0, a)


@pytest.mark.devices("cuda")
def test_cupy_shares_memory_and_keeps_it_alive():
    import cupy

    native = cupy.zeros(100_001, "float32")
    x = xt.asarray(native[1:], copy=False)
    x += 1
    cupy.asarray(x)[:10] += 1
    cupy.from_dlpack(x)[:10] += 1
    assert float(native.sum()) == 100_020
    exported = cupy.from_dlpack(xt.full(1000, 3.0))
    del native
    gc.collect()
    cupy.full(100_001, 7, "float32"), xt.zeros(1000)  # these would reuse freed memory
    assert (float(xt.sum(x)), float(exported.sum())) == (100_020, 3000)


@pytest.mark.devices("cuda")
def test_streams_are_ordered_both_ways():
    import cupy

    steps = 200
    for load, send in ((xt.asarray, cupy.asarray), (xt.from_dlpack, cupy.from_dlpack)):
        with cupy.cuda.Stream(non_blocking=True):
            native = cupy.zeros(1 << 25, "float32")
            for _ in range(steps):
                native += 1
            x = load(native) + 0
            for _ in range(steps):
                x += 1
            assert float(send(x).min()) == 2 * steps


@needs("jax")
@pytest.mark.devices("cuda")
def test_jax_both_ways(device):
    import jax.numpy as jnp

    native = jnp.arange(6, dtype="float32")
    for load in (xt.asarray, xt.from_dlpack):
        x = load(native)
        assert x.device == device
        same(x * 2, np.arange(6, dtype="float32") * 2)
        with pytest.raises(ValueError, match="immutable"):
            x[0] = 1
    assert jnp.from_dlpack(x + 1).tolist() == [1, 2, 3, 4, 5, 6]


HALF_GRID = (np.arange(20, dtype=np.float32).reshape(4, 5) - 7) / 4  # exact in both half dtypes


def halves_are_shared_with_torch(half, place):
    import torch

    dtype, want = getattr(torch, half.name), HALF_GRID.T[1:, ::2]
    x = xt.asarray(HALF_GRID, dtype=half).T[1:, ::2]
    for tensor in (torch.from_dlpack(x), torch.from_dlpack(x.__dlpack__())):
        assert (tensor.dtype, tensor.device.type, tensor.tolist()) == (dtype, place, x.tolist())
        tensor += 1
    assert x.tolist() == (want + 2).tolist()
    for load in (xt.asarray, xt.from_dlpack, lambda t, copy: xt.asarray(Capsuled(t), copy=copy)):
        tensor = torch.tensor(HALF_GRID, dtype=dtype, device=place).T[1:, ::2]
        y, apart = load(tensor, copy=False), load(tensor, copy=True)
        y += 1
        xt.synchronize()
        assert (y.dtype, y.device.kind, tensor.tolist()) == (half, place, (want + 1).tolist())
        del tensor
        gc.collect()
        assert (y.tolist(), apart.tolist()) == ((want + 1).tolist(), want.tolist())
    for shape in ((), (0, 3)):
        back = xt.from_dlpack(torch.from_dlpack(xt.ones(shape, dtype=half)))
        assert (back.dtype, back.tolist()) == (half, np.ones(shape).tolist())


@halves
@pytest.mark.devices("cpu")
def test_halves_are_shared_with_torch(half):
    halves_are_shared_with_torch(half, "cpu")


@halves
@pytest.mark.devices("cuda")
def test_halves_are_shared_with_torch_on_cuda(half):
    halves_are_shared_with_torch(half, "cuda")


@halves
def test_halves_cross_between_the_host_and_any_device(half, device):
    import torch

    tensor = torch.tensor(HALF_GRID, dtype=getattr(torch, half.name))
    x = xt.asarray(tensor)
    assert (x.dtype, x.device, x.tolist()) == (half, device, HALF_GRID.tolist())
    same(xt.asarray(tensor, dtype=xt.float32), HALF_GRID)
    back = torch.from_dlpack(x[::-1].__dlpack__(dl_device=(1, 0), max_version=(1, 0)))
    assert back.dtype == tensor.dtype and torch.equal(back, tensor.flip(0))
    for source in (tensor, np.asarray(x), x):
        (batch,) = xt.nn.Batches(source, batch_size=4, shuffle=False)
        assert (batch.dtype, batch.tolist()) == (half, HALF_GRID.tolist())


@pytest.mark.devices("cpu")
def test_what_cannot_carry_a_dtype_says_so():
    import torch

    x = xt.zeros(3, dtype=xt.float16)
    np.from_dlpack(x)[0] = 2
    assert np.from_dlpack(x).dtype == np.float16 and x.tolist() == [2, 0, 0]
    with pytest.raises((BufferError, RuntimeError), match="dtype"):
        np.from_dlpack(x.astype(xt.bfloat16))
    with pytest.raises(TypeError, match="Float8"):
        xt.asarray(torch.ones(2).to(torch.float8_e5m2))


@halves
@pytest.mark.devices("opencl")
def test_halves_are_shared_with_pyopencl(half):
    x = xt.asarray(HALF_GRID, dtype=half)
    native = x.to_pyopencl()
    assert native.dtype == half.dtype
    y = xt.asarray(native[1:], copy=False)
    y += 1
    assert y.dtype is half and x[1:].tolist() == (HALF_GRID[1:] + 1).tolist()


@halves
@pytest.mark.devices("cuda")
def test_halves_in_the_cuda_array_interface(half):
    x = xt.asarray(HALF_GRID, dtype=half)[::-1]
    interface = types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    assert interface.__cuda_array_interface__["typestr"] == half.dtype.str
    if half is xt.float16:
        y = xt.asarray(interface)
        assert (y.dtype, y.tolist()) == (half, HALF_GRID[::-1].tolist())
    else:
        with pytest.raises(TypeError, match=r"opaque.*__dlpack__"):
            xt.asarray(interface)


@halves
def test_a_custom_op_gets_halves_in_their_own_dtype(half):
    def negate(x, *, out):
        assert x.dtype == out.dtype == half.dtype
        out.view(np.uint16)[...] = x.view(np.uint16) ^ np.uint16(0x8000)

    op = xt.custom_op("negate", shape=lambda x: x, cpu=negate, cuda=negate, opencl=negate)
    y = op(xt.asarray(HALF_GRID, dtype=half).T)
    assert (y.dtype, y.tolist()) == (half, (-HALF_GRID.T).tolist())

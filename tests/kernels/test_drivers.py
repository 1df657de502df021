"""What differs between OpenCL drivers: platforms, limits, errors and kinds of memory."""

import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lesser_devices import widest
from standard.samples import both, equal, sample
from support import arr, check

import xtensor as xt
from xtensor._backends.kernels import source

cl = pytest.importorskip("pyopencl")
pytestmark = pytest.mark.devices("opencl")
INFO = cl.kernel_work_group_info


@pytest.fixture
def runtime(device, monkeypatch):
    """The device's runtime, which loads its kernels anew during the test and after it."""
    runtime = device._backend.runtime
    monkeypatch.setattr(runtime, "too_large", {})
    monkeypatch.setattr(device._backend, "shortcuts", {})
    runtime._programs.cache_clear()
    yield runtime
    runtime._programs.cache_clear()


def test_a_released_program_is_not_used(runtime, monkeypatch, tmp_path):
    """`kernel.program` would retain a handle that Intel's runtime has already freed."""
    monkeypatch.setenv("XTENSOR_CACHE", str(tmp_path))
    monkeypatch.setattr(cl.Kernel, "program", property(lambda _: pytest.fail("kernel.program")))
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # of what the driver logs
        assert xt.sum(xt.ones(3)) == 3
    assert list(tmp_path.rglob("built/*"))


def test_only_pyopencls_public_names_are_used():
    for path in Path(xt.__file__).parent.glob("_backends/opencl/*.py"):
        assert not re.findall(r"\b(?:cl|pyopencl|program|kernel)\._\w+", path.read_text())
        assert set(re.findall(r"ctypes\.(\w+)", path.read_text())) <= {  # none writes to memory
            *("CDLL", "byref", "c_size_t", "c_void_p")
        }
        assert "kernel.program" not in path.read_text()


def test_two_platforms_of_one_name_both_count_and_a_repeated_one_once(monkeypatch):
    from xtensor._backends.opencl.runtime import list_devices

    def platform(name):
        gpus = [SimpleNamespace(name=name, type=cl.device_type.GPU)]
        return SimpleNamespace(name="Intel", version="OpenCL 3.0", get_devices=lambda: gpus)

    discrete, integrated = platform("Arc"), platform("UHD")
    monkeypatch.setattr(cl, "get_platforms", lambda: [discrete, integrated, discrete])
    assert [each.name for each in list_devices.__wrapped__()] == ["Arc", "UHD"]


def test_complex_functions_leave_their_arguments_alone():
    """These scale their arguments, and rusticl passes a struct by reference."""

    def f(xp, a, b):
        return a / b, xp.sign(b), xp.log(b), a + b

    a, b = np.complex64([1, 3e20j]), np.complex64([1 + 2j, 1e20 - 2e20j])
    results = xt.compile(lambda a, b: f(xt, a, b))(arr(a), arr(b))
    for got, wanted in zip(results, f(np, a.astype(complex), b.astype(complex)), strict=True):
        check(got, wanted, rtol=1e-6)


def test_arithmetic_with_a_constant_zero_is_done():
    a = np.float32([-0.0, -1, np.inf, np.nan])
    results = xt.compile(lambda x: (1 / (x + 0.0), x * 0.0, x**-0.5))(arr(a))
    with np.errstate(all="ignore"):
        for got, wanted in zip(
            results, (1 / (a + 0), a * 0, np.pow(a, a.dtype.type(-0.5))), strict=True
        ):
            equal(got, wanted)


def test_fused_reductions_are_planned_for_32_kib_of_local_memory(runtime, monkeypatch):
    def f(xp, x):
        totals = [xp.max(xp.astype(x, dtype), axis=0) for dtype in dtypes]
        return *totals, xp.argmax(x, axis=0), xp.any(x > 98, axis=0)

    dtypes = ["float32", "int32", "uint32", "int64", widest(), "int16"]
    limits = runtime.limits._replace(is_gpu=True, local_bytes=32 << 10, compute_units=8)
    monkeypatch.setattr(runtime, "limits", limits)
    x, a = both(abs(sample((260, 256), "float32")))
    for got, wanted in zip(xt.compile(lambda x: f(xt, x))(x), f(np, a), strict=True):
        equal(got, wanted)
    assert not runtime.too_large


def lower_limit(monkeypatch, info, answer):
    """Make kernels give `answer(their source)` about themselves; gives the sizes then launched."""
    from xtensor._backends.opencl import runtime as opencl
    from xtensor._backends.opencl.runtime import OpenCLRuntime

    texts, sizes = {}, set()
    program, geometry = OpenCLRuntime._program, opencl._geometry
    real, make = cl.Kernel.get_work_group_info, OpenCLRuntime._kernel

    def noting_kernel(runtime, built):
        kernel = make(runtime, built[0])
        kernel.built_from, texts[kernel.int_ptr] = built, built[1]
        return kernel

    def work_group_info(kernel, name, device):
        return answer(texts[kernel.int_ptr]) if name == info else real(kernel, name, device)

    monkeypatch.setattr(OpenCLRuntime, "_program", lambda self, text: (program(self, text), text))
    monkeypatch.setattr(OpenCLRuntime, "_kernel", noting_kernel)
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", work_group_info)
    monkeypatch.setattr(opencl, "_geometry", lambda *args: sizes.add(args[1]) or geometry(*args))
    return sizes


@pytest.mark.parametrize(
    ("most", "transform"), [(24, xt.compile), (4, lambda f: f)], ids=["compiled", "eager"]
)
def test_kernels_that_allow_fewer_threads_are_planned_again(
    most, transform, gpu_shapes, runtime, monkeypatch
):
    def f(xp, x, m):
        x += 1  # which must happen once, however many plans are dropped
        return xp.sum(x), xp.cumulative_sum(x), m @ m, xp.linalg.det(m)

    sizes = lower_limit(monkeypatch, INFO.WORK_GROUP_SIZE, lambda _: most)
    x, a = both(sample(9001, "float32"))
    m, b = both(np.triu(np.ones((20, 20), "float32"))[::-1].copy())
    function = transform(lambda x, m: f(xt, x, m))
    for _ in range(2):
        for got, wanted in zip(function(x, m), f(np, a, b), strict=True):
            equal(got, wanted)
    assert most // 2 < max(sizes) <= most


def test_only_the_kernel_that_overfills_local_memory_gets_smaller(gpu_shapes, runtime, monkeypatch):
    fits = runtime.limits.group_size // 2

    def local_bytes(text):
        return ("shared_f32" in text) * source.group_size(text) * runtime.limits.local_bytes // fits

    sizes = lower_limit(monkeypatch, INFO.LOCAL_MEM_SIZE, local_bytes)
    x, a = both(sample((5, 700), "float32"))
    equal(xt.sum(x, axis=1), a.sum(axis=1))
    check(xt.nn.softmax(x * 0), np.full(a.shape, 1 / 700), rtol=1e-6)
    assert sizes == {fits, 2 * fits}


@pytest.mark.parametrize("transform", [xt.compile, lambda f: f], ids=["compiled", "eager"])
def test_a_kernel_that_no_thread_can_run(transform, runtime, monkeypatch):
    x = arr([1, 2])
    lower_limit(monkeypatch, INFO.WORK_GROUP_SIZE, lambda _: 0)
    with pytest.raises(xt.DeviceError, match="too few registers"):
        transform(xt.negative)(x)


def test_no_error_of_the_drivers_gets_through(runtime, monkeypatch):
    def fail(*_, **__):
        cl.Buffer(runtime.context, cl.mem_flags.READ_WRITE, 0)

    x = arr([1, 2])
    monkeypatch.setattr("xtensor._backends.opencl.runtime._enqueue", lambda *_: -5)
    native = x.to_pyopencl()
    broken = SimpleNamespace(finish=fail, free_held=fail)
    for holder, name, value, use in (
        (cl, "enqueue_copy", fail, lambda: arr([1, 2])),
        (cl, "enqueue_copy", fail, lambda: xt.to_numpy(x)),
        (cl, "enqueue_nd_range_kernel", fail, lambda: -x),
        (cl, "Kernel", fail, lambda: x + x),
        (runtime, "queue", broken, lambda: xt.synchronize(x.device)),
        (runtime, "pool", broken, runtime.release_pool),
        (type(native), "finish", fail, lambda: xt.asarray(native)),
    ):
        with monkeypatch.context() as patch, pytest.raises(xt.DeviceError, match="It says: "):
            patch.setattr(holder, name, value)
            use()
    check(x + x, [2, 4])


def test_a_long_loop_is_right_or_refused(runtime, monkeypatch):
    """llvmpipe ends loops early. A product that is planned as if it didn't runs into that."""
    x = xt.ones((16, 6000), dtype=xt.float32)
    check(x @ x.T, np.full((16, 16), 6000))
    if runtime.limits.trips:
        limits = runtime.limits._replace(is_gpu=False, trips=None, compute_units=0)
        monkeypatch.setattr(runtime, "limits", limits)
        with pytest.raises(xt.DeviceError, match="after 65,535 trips"):
            xt.to_numpy(x[1:] @ x.T)
        check(x[0, :2] + 1, [2, 2])


@pytest.mark.parametrize("is_ours", [True, False], ids=["our context", "another"])
def test_views_of_shared_virtual_memory(is_ours, device):
    from pyopencl import array, characterize, tools

    queue = xt.zeros(1).to_pyopencl().queue
    if not characterize.has_coarse_grain_buffer_svm(queue.device) or "rusticl" in device.name:
        pytest.skip("the driver has no shared virtual memory")
    context = queue.context if is_ours else cl.Context([queue.device])
    queue = queue if is_ours else cl.CommandQueue(context)
    a = np.arange(8, dtype="float32")
    svm = array.to_device(queue, a, allocator=tools.SVMAllocator(context, queue=queue))
    for part in (slice(None), slice(2, None), slice(1, 3), slice(6, 0, -2)):
        equal(xt.asarray(svm[part]), a[part])
        equal(xt.asarray(svm[part]) + 1, a[part] + 1)
    other = xt.asarray(array.to_device(queue, a[:4]))
    xt.compile(lambda x, y: x.__iadd__(y))(xt.asarray(svm[4:]), other)
    xt.synchronize()
    assert svm.get().tolist() == ([0, 1, 2, 3, 4, 6, 8, 10] if is_ours else a.tolist())


def test_sums_beside_sines_in_one_thread():
    def f(xp, x, y):
        scale = xp.mean(xp.sin(xp.sin(x * 1.5) * y[::-1, :1])) + xp.mean(xp.sin(0.8 * y))
        return xp.tanh(x * scale), y * 1, xp.sum(x)

    data = np.random.default_rng(0).normal(size=(2, 3, 4))
    got = xt.compile(lambda x, y: f(xt, x, y))(*map(xt.asarray, data))
    for each, want in zip(got, f(np, *data), strict=True):
        np.testing.assert_allclose(xt.to_numpy(each), want, rtol=1e-9)


def test_a_widened_integer_compares_with_a_constant():
    def compared(x):
        wide = x.astype(np.int64)
        return [wide < 5, wide >= -5, wide > 300]

    data = np.int32([-100, -6, -5, 0, 5, 6, 1000])
    for got, want in zip(xt.compile(compared)(xt.asarray(data)), compared(data), strict=True):
        assert got.tolist() == want.tolist()

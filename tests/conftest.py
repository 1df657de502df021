"""Every test runs once on each kind of device present, with that device as the default one.

`--devices cpu,opencl` names the devices instead, and one that is missing is then an error.
"""

import gc
import os
import re
import tomllib
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, on import

import lesser_devices
import pytest
import threadpoolctl

import xtensor as xt
from xtensor._backends.kernels import specialization


def pytest_addoption(parser):
    parser.addoption("--devices", help="comma-separated devices to test on")
    parser.addoption(
        "--gpu-shapes", action="store_true", help="give OpenCL CPUs the kernels of a GPU throughout"
    )
    parser.addoption(
        "--shared-kernels", action="store_true", help="use the kernels that serve many shapes"
    )
    parser.addoption("--thorough", action="store_true", help="include slow_builds.toml's tests")
    parser.addoption("--all-pending", action="store_true", help="fuse eager ops of every size")


def pytest_configure(config):
    # Processes that tests start must import this xtensor, whether or not it is installed.
    folders = str(Path(xt.__file__).parents[1]), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    config.addinivalue_line("markers", "devices(*kinds): run only on these kinds of device")
    if names := config.getoption("--devices"):
        config.devices = [xt.Device(name) for name in names.split(",")]
    else:
        config.devices = [device for device in xt.devices() if device.index == 0]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("device", metafunc.config.devices, ids=lambda d: d.kind, indirect=True)


def pytest_collection_modifyitems(config, items):
    listed = tomllib.loads(Path(__file__).with_name("slow_builds.toml").read_text())["patterns"]
    slow = re.compile("|".join(listed))

    def applies(item):
        marker, device = item.get_closest_marker("devices"), item.callspec.params["device"]
        is_spared = device.kind == "opencl" and not config.getoption("--thorough")
        if is_spared and slow.search(item.nodeid) and not device._backend.runtime.limits.is_gpu:
            return False
        return marker is None or device.kind in marker.args

    items[:] = filter(applies, items)
    lesser_devices.skip_what_needs_doubles(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except TypeError as error:
        if not item.callspec.params["device"]._backend.has_doubles:
            lesser_devices.skip_if_its_data_are_doubles(item, error)
        raise


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every test, and every library that one imports
    # Each worker's BLAS would spin a thread on every core, and make all of them many times slower.
    # This reaches only libraries that are loaded, so it waits for the tests' imports.
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        threadpoolctl.threadpool_limits(max(len(os.sched_getaffinity(0)) // int(workers), 1))


@pytest.fixture(autouse=True)
def device(request):
    """The default device during the test. Its draws don't depend on which tests ran before."""
    xt.random.seed(0)
    with xt.default_device(request.param):
        if request.config.getoption("--gpu-shapes"):
            request.getfixturevalue("_gpu_shapes")(request.param)
        counts_builds = "own_kernels" in request.fixturenames
        if request.config.getoption("--shared-kernels") and not counts_builds:
            request.getfixturevalue("shared_kernels")
        if request.config.getoption("--all-pending"):
            request.getfixturevalue("all_pending")
        with pytest.MonkeyPatch.context() as patch:
            if not (
                request.param._backend.has_doubles or lesser_devices.runs_as_it_is(request.node)
            ):
                lesser_devices.in_single_precision(patch, request.param)
            yield request.param
    xt.synchronize(request.param)  # a fault that nothing read belongs to this test, not the next


@pytest.fixture
def _gpu_shapes(monkeypatch):
    def switch(device):
        if device.kind == "opencl" and not device._backend.runtime.limits.is_gpu:
            runtime = device._backend.runtime
            local_bytes = min(runtime.limits.local_bytes, 48 << 10)
            limits = runtime.limits._replace(is_gpu=True, compute_units=8, local_bytes=local_bytes)
            monkeypatch.setattr(runtime, "limits", limits)
            monkeypatch.setattr(device._backend, "shortcuts", {})

    return switch


@pytest.fixture
def gpu_shapes(device, _gpu_shapes):
    """Make an OpenCL CPU run the schedules and tilings that a GPU gets."""
    _gpu_shapes(device)


@pytest.fixture
def is_real_gpu(device):
    """For wide sweeps: on an OpenCL CPU each further dtype and size costs seconds of building."""
    if device.kind != "opencl":
        return device.kind == "cuda"
    import pyopencl

    return bool(device._backend.runtime.queue.device.type & pyopencl.device_type.GPU)


@pytest.fixture(params=["native", "gpu_shapes"])
def schedules(request):
    """Run the test with the device's own schedules, and again with a GPU's."""
    if request.param == "gpu_shapes":
        request.getfixturevalue("gpu_shapes")


@pytest.fixture
def own_kernels():
    """Forget the shapes of earlier tests, so that the next ones get kernels of their own."""
    specialization._early_forms.cache_clear()


@pytest.fixture
def shared_kernels(own_kernels, monkeypatch):
    """Treat every shape as one that comes after many others."""
    monkeypatch.setattr("xtensor._compile.callee.EARLY_PROGRAMS", 0)
    monkeypatch.setattr("xtensor._backends.kernels.launcher.EARLY_LAYOUTS", 0)


@pytest.fixture
def whole_products(monkeypatch):
    """A GPU's compiler leaves small products as they are: in a profile, and to the last bit."""
    monkeypatch.setattr("xtensor._compile.passes.products._is_slight", lambda node: False)


@pytest.fixture
def all_pending(monkeypatch):
    """Leave the smallest results pending too, and build each chain's kernel at its first run."""
    monkeypatch.setattr("xtensor._core.pending.LEAST", 1)
    monkeypatch.setattr("xtensor._core.pending.SMALL", 1)
    monkeypatch.setattr("xtensor._backends.kernels.chains.PATIENCE", 1)


@pytest.fixture
def other_device(request, device):
    """A device that is not the default one, or that one itself if there is no other."""
    return next((each for each in request.config.devices if each is not device), device)

"""What is missing or broken on a machine gives one message, with the remedy."""

import ast
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from robustness.helpers import losses, python, step
from support import arr, check

import xtensor as xt
from xtensor._backends.cpu import native
from xtensor._core import device as devices

opencl = pytest.mark.devices("opencl")


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_no_c_compiler(compiler):
    code = """
    import warnings
    from robustness.helpers import losses, step

    warnings.simplefilter("always")
    xt.compile(xt.exp)(xt.ones(3))
    print(losses(xt.compile(step)))
    """
    done = python(code, CC=compiler)
    assert done.stderr.count("Warning") == done.stderr.count("install gcc or clang") == 1
    np.testing.assert_allclose(ast.literal_eval(done.stdout), losses(step), rtol=1e-5)


@pytest.mark.devices("cpu")
def test_no_temporary_folder(tmp_path, monkeypatch):
    assert native.limits()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    compiled = xt.compile(lambda x: x * 7907 + 1)
    with pytest.raises(xt.DeviceError, match="set TMPDIR"):
        compiled(arr([1, 2]))
    monkeypatch.undo()
    check(compiled(arr([1, 2])), [7908, 15815])


@pytest.mark.devices("cpu")
def test_drivers_that_do_not_load(tmp_path, monkeypatch):
    """Python's debugging allocator helps to show it if the loader damages the heap."""
    monkeypatch.setenv("OCL_ICD_FILENAMES", "")
    (tmp_path / "broken.icd").write_text(str(tmp_path / "missing.so"))
    code = """
    import os, sys
    from xtensor.__main__ import main

    sys.modules["cupy"] = None
    main()
    assert "OCL_ICD_FILENAMES" not in os.environ
    print(*(each for each in xt.devices() if each.kind != "opencl"))
    """
    lines = python(code, OCL_ICD_VENDORS=tmp_path, PYTHONMALLOC="debug").stdout.splitlines()
    assert "install xtensor[cuda12]" in lines[2]
    # The extra `pocl` brings a driver that is found wherever the others are.
    assert "install xtensor[opencl]" in lines[3] or "Portable Computing Language" in lines[3]
    assert lines[-1] == "cpu"


@pytest.fixture
def unopened(monkeypatch):
    monkeypatch.setattr(devices, "_known", {"cpu:0": xt.Device("cpu")})


@opencl
def test_a_driver_that_gives_no_context(device, unopened, monkeypatch):
    import pyopencl

    monkeypatch.setattr(pyopencl, "Context", lambda _, real=pyopencl.Context: real([]))
    with pytest.raises(xt.DeviceError, match=r"cannot be opened .*your vendor's driver"):
        xt.Device(str(device))
    assert not list(devices._usable("opencl"))


@opencl
def test_a_driver_that_cannot_build(device):
    with pytest.raises(xt.DeviceError, match=r"(?s)update the driver.*It says: .*stumble"):
        device._backend.runtime.program("#error stumble")


@opencl
def test_no_linker_for_pocl(device, unopened, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    if "Portable Computing Language" in device.name:
        with pytest.raises(xt.DeviceError, match="install binutils"):
            xt.Device(str(device))
    else:
        assert xt.Device(str(device)).name == device.name


@opencl
def test_pips_pocl_on_a_cpu_that_it_does_not_know(device, unopened, monkeypatch):
    from xtensor._backends.opencl import runtime

    version = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF"
    lost = SimpleNamespace(
        name="pthread-AMD EPYC",
        type=2,
        version="OpenCL 1.2 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic",
        platform=SimpleNamespace(
            name="Portable Computing Language", version=version, get_devices=lambda: [lost]
        ),
    )
    sound = device._backend.runtime.cl_device
    monkeypatch.setattr("pyopencl.get_platforms", lambda: [lost.platform, sound.platform])
    assert runtime.list_devices.__wrapped__()[-1] is lost
    monkeypatch.setattr(runtime, "list_devices", lambda: [lost])
    with pytest.raises(xt.DeviceError, match=r"older than this CPU.*apt install pocl-opencl-icd"):
        xt.Device("opencl")


@opencl
def test_small_work_groups(device, gpu_shapes, monkeypatch):
    from xtensor._backends.opencl.runtime import _group_size

    runtime = device._backend.runtime
    monkeypatch.setenv("XTENSOR_GROUP_SIZE", "20")
    assert _group_size(runtime.cl_device) == 16
    monkeypatch.setattr(runtime, "limits", runtime.limits._replace(group_size=16))
    sizes, launch = set(), runtime.launch
    monkeypatch.setattr(runtime, "launch", lambda *args: sizes.add(args[2]) or launch(*args))
    data = np.arange(70 * 70, dtype="float32").reshape(70, 70) % 5
    check(xt.compile(lambda x: xt.sum(x @ x + 1, axis=1))(arr(data)), (data @ data + 1).sum(1))
    assert max(sizes) == 16


@pytest.mark.devices("cuda")
def test_none_of_nvidias_libraries(monkeypatch):
    from xtensor._backends.cuda import libraries

    for name, module in (("cuDNN", "convolution"), ("cuBLAS", "cublas"), ("cuFFT", "cufft")):
        monkeypatch.setitem(sys.modules, f"xtensor._backends.cuda.{module}", None)
        unused = libraries._optional(getattr(libraries, f"_{name.lower()}"), name)
        monkeypatch.setattr(libraries, name.lower(), unused)
    x, w = (xt.ones(shape, dtype=xt.float32) for shape in [(16, 56, 56, 64), (3, 3, 64, 64)])
    a = xt.ones((512, 512), dtype=xt.float32)
    for library, compute, wanted in (
        ("cuDNN", lambda: xt.nn.conv2d(x, w), 576),
        ("cuBLAS", lambda: a @ a, 512),
        ("cuFFT", lambda: xt.fft.rfft(a)[:, 0], 512),
    ):
        with pytest.warns(UserWarning, match=rf"{library} .*install xtensor\[cuda12\]") as caught:
            assert xt.all(compute() == wanted)
            assert xt.all(compute() == wanted)
        assert len(caught) == 1

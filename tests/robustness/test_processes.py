"""Spawned processes can use any device. Forked ones can use cpu, and are told about the rest."""

import ast
import multiprocessing

import numpy as np
import pytest
from robustness.helpers import losses, python, step
from support import arr, check

import xtensor as xt

# Runs `child` in a fork that ends as a program does, with the interpreter's own cleaning up.
FORK = """
import os, signal, sys

def forked(child):
    if not (process := os.fork()):
        signal.alarm(120)
        child()
        sys.exit()
    assert os.waitpid(process, 0)[1] == 0
"""


def test_arrays_travel_to_a_spawned_process_and_back(device):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(xt.square, (arr([1, 2, 3]),)).get(timeout=240)
    assert result.device == device
    check(result, [1, 4, 9])


def test_a_fork_before_the_first_use_can_train():
    code = """
from robustness.helpers import losses, step
forked(lambda: print(losses(step)))
"""
    np.testing.assert_allclose(ast.literal_eval(python(FORK + code).stdout), losses(step), 1e-5)


@pytest.mark.devices("cuda", "opencl")
def test_a_fork_after_the_first_use_is_told_to_spawn():
    code = """
x, compiled = xt.ones(3), xt.compile(lambda x: x + x)
compiled(x + x)

def child():
    for use in (
        lambda: xt.ones(3),
        lambda: x + x,
        lambda: x.__iadd__(1),
        lambda: xt.to_numpy(x),
        lambda: compiled(x),
        lambda: xt.synchronize(x.device),
        lambda: xt.Device(f"{x.device.kind}:99"),
        xt.release_memory,
    ):
        try:
            use()
        except xt.DeviceError as error:
            print(error)
    xt.synchronize()
    print(int(xt.sum(xt.arange(4, device="cpu"))))

forked(child)
print(int(xt.sum(compiled(x))))
"""
    *errors, on_cpu, in_parent = python(FORK + code).stdout.splitlines()
    assert ["forked" in error and "spawn" in error for error in errors] == [True] * 8
    assert on_cpu == in_parent == "6"


@pytest.mark.devices("cpu")
def test_a_fork_after_fused_kernels_started_their_threads():
    code = """
x, compiled = xt.ones(1 << 22, dtype=xt.float32), xt.compile(lambda x: x * x + 1)
threads = len(os.listdir("/proc/self/task"))
compiled(x)
assert len(os.listdir("/proc/self/task")) >= threads + 3
forked(lambda: print(xt.min(compiled(x)).item(), xt.min(xt.compile(lambda x: x * 3)(x)).item()))
print(xt.min(compiled(x)).item())
"""
    assert python(FORK + code, OMP_NUM_THREADS=4).stdout.split() == ["2.0", "3.0", "2.0"]


@pytest.mark.devices("cpu")
def test_importing_loads_no_driver_and_no_large_library():
    loaded = python("import sys; print(*sys.modules)").stdout.split()
    heavy = {"cupy", "cuda", "pyopencl", "scipy", "onnx", "mpi4py", "PIL", "array_api_extra"}
    assert "numpy" in loaded
    assert not heavy.intersection(loaded)

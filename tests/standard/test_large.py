"""An array of more than 2^31 elements. Only GPUs with the memory for it collect this test."""

import numpy as np
import pytest
from standard.samples import same
from support import arr

import xtensor as xt

SIZE = 2**31 + 2**20
NEEDED_BYTES = 12 * SIZE  # the sum goes through a copy in int64


def has_room(device):
    if device.kind == "cuda":
        import cupy

        return cupy.cuda.Device(device.index).mem_info[1] >= NEEDED_BYTES
    if device.kind == "opencl" and device._backend.runtime.limits.is_gpu:
        return device._backend.runtime.cl_device.max_mem_alloc_size >= 8 * SIZE
    return False


KINDS = [device.kind for device in xt.devices() if device.index == 0 and has_room(device)]


@pytest.fixture
def memory_given_back(device):
    yield
    device._backend.runtime.release_pool()


@pytest.mark.devices(*KINDS)
def test_more_than_two_billion_elements(memory_given_back):
    x = xt.ones(SIZE, dtype=xt.int8)
    far = arr([2**31 - 1, 2**31, SIZE - 2])
    x[far] = arr([2, 3, 4], "int8")
    x[-1] = 5
    y = x + x[::-1]
    same(y[far], np.int8([3, 4, 5]))
    same(y[:3], np.int8([6, 5, 2]))
    same(y[2**31 - 2 : 2**31 + 2], np.int8([2, 3, 4, 2]))
    y += 1
    same(xt.sum(y), 3 * SIZE + 20)
    same(xt.argmax(x), SIZE - 1)
    same(xt.nonzero(x > 1)[0], [2**31 - 1, 2**31, SIZE - 2, SIZE - 1])
    same(xt.max(xt.reshape(x, (-1, 1024)), axis=0)[-3:], np.int8([1, 4, 5]))
    same(xt.max(xt.reshape(x, (-1, 1024)), axis=1)[-2:], np.int8([1, 5]))

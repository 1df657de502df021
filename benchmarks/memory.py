"""Memory on the host and the device over 10,000 training steps, and over 1,000 shapes."""

import argparse
import functools
import gc
import resource
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import xtensor as xt
from xtensor import nn


class Usage(NamedTuple):
    resident: int  # bytes of the process, which include those of an OpenCL CPU
    used: int  # bytes of the device's pool
    reserved: int
    objects: int  # that Python's collector follows
    arrays: int


def usage():
    xt.synchronize()
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    objects = gc.get_objects()
    arrays = sum(type(each) is xt.Array for each in objects)
    return Usage(resident, *xt.memory_info(), len(objects), arrays)


def train(model, opt, x, y):
    loss, grads = xt.value_and_grad(lambda model: nn.cross_entropy(model(x), y))(model)
    opt.step(model, grads)
    return loss


def steps(*, compiled):
    """Adam on a new batch each time, with a learning rate that keeps changing."""
    model = nn.Sequential(nn.Dense(32, 64), nn.ReLU(), nn.Dropout(0.1), nn.Dense(64, 10))
    opt, random = nn.optim.Adam(model), np.random.default_rng(0)
    step = xt.compile(train) if compiled else train

    def work(number):
        opt.lr = 1e-3 / (1 + number / 1000)
        x, y = random.standard_normal((64, 32), np.float32), random.integers(0, 10, 64)
        step(model, opt, xt.asarray(x), xt.asarray(y))

    return work


def shapes(*, compiled):
    """A gradient for a new batch size on each call. They rise to 8 MiB in every hundred."""
    w = xt.ones((256, 4), dtype=xt.float32)
    gradient = xt.grad(lambda w, x: xt.mean(xt.tanh(x @ w)))
    gradient = xt.compile(gradient) if compiled else gradient

    def work(number):
        hundreds, rest = divmod(number, 100)
        gradient(w, xt.ones((8 + 80 * rest + hundreds, 256), dtype=xt.float32))

    return work


WORKLOADS = {
    "eager steps": functools.partial(steps, compiled=False),
    "compiled steps": functools.partial(steps, compiled=True),
    "eager shapes": functools.partial(shapes, compiled=False),
    "compiled shapes": functools.partial(shapes, compiled=True),
}


def measure(work, counts):
    """The usage after each of the rising `counts` of calls."""
    for start, stop in zip([0, *counts], counts, strict=False):
        for number in range(start, stop):
            work(number)
        yield usage()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--shapes", type=int, default=1000)
    parser.add_argument("--only", default="", help="a part of the workloads' names")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* has been compiled")
    with xt.default_device(options.device) as device:
        print(f"MiB on {device} ({device.name})")
        print(f"{'':16}{'calls':>7}{'host':>9}{'used':>9}{'reserved':>9}{'objects':>9}")
        for name in (name for name in WORKLOADS if options.only in name):
            total = options.steps if "steps" in name else options.shapes
            counts = [total * tenths // 10 for tenths in (1, 4, 7, 10)]
            for count, now in zip(counts, measure(WORKLOADS[name](), counts), strict=True):
                sizes = "".join(f"{nbytes / 2**20:9.1f}" for nbytes in now[:3])
                print(f"{name:16}{count:7}{sizes}{now.objects:9}", flush=True)
            xt.release_memory()


if __name__ == "__main__":
    main()

"""A small training run, and ways to run code in other threads and processes."""

import concurrent.futures
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np

import xtensor as xt
from xtensor import nn

THREADS = 8


def batch(seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((16, 6), np.float32)
    return xt.asarray(x).copy(), xt.asarray(random.integers(0, 3, 16)).copy()


def learner():
    """The same model and optimizer each time, in any thread."""
    model, random = (
        nn.Sequential(nn.Dense(6, 8), nn.ReLU(), nn.Dense(8, 3)),
        np.random.default_rng(0),
    )
    model.load_state({k: random.standard_normal(x.shape) / 2 for k, x in model.state().items()})
    return model, nn.optim.SGD(model, lr=0.1, momentum=0.9)


def loss(model, x, y):
    return nn.cross_entropy(model(x), y)


def step(model, opt, x, y):
    value, grads = xt.value_and_grad(loss)(model, x, y)
    opt.step(model, grads)
    return value


def losses(train, seed=0, steps=5):
    state = (*learner(), *batch(seed))
    return [float(train(*state)) for _ in range(steps)]


def in_threads(work):
    """`work(number)` from eight threads that start together and take turns as often as they can."""
    device, start = xt.empty(0).device, threading.Barrier(THREADS)

    def run(number):
        with xt.default_device(device):
            start.wait()
            return work(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def python(code, **variables):
    """Run code in a new process that has `xt` and this test's device. A hang is an error too."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parents[1])]),
        "XTENSOR_DEVICE": str(xt.empty(0).device),
        **{name: str(value) for name, value in variables.items()},
    }
    command = [sys.executable, "-c", f"import xtensor as xt\n{textwrap.dedent(code)}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done

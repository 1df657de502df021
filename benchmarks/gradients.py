"""What differentiation costs: `python -m benchmarks.gradients --device D`.

Long chains and loops over single elements must take linear time, the backward pass must free what
it has used without the cycle collector, and on cpu small ops must be faster than in HIPS autograd.
`jvp` must take constant memory, and on large arrays at most three times the function's time.
The exit status is 1 if a target is missed.
"""

import argparse
import functools
import gc
import sys
import time
import tracemalloc

import autograd
import autograd.numpy
import numpy as np

import xtensor as xt

# A time for each op that grows by more than this at ten times the size is not linear.
TOLERANCE = 2


def seconds(work, repeats=3):
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        xt.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def chain(x, xp, ops):
    for _ in range(ops // 4):
        x = xp.sin(x) * 0.001 + x * 0.999
    return xp.sum(x)


def element_loop(x, steps):
    work = x.copy()
    for i in range(1, steps + 1):
        work[i] = work[i - 1] * x[i]
    return xt.sum(work)


def is_linear(label, unit, sizes, work):
    small, large = (1e6 * seconds(lambda size=size: work(size)) / size for size in sizes)
    print(f"{label}: {small:.1f} µs for each {unit} at {sizes[0]:,}, {large:.1f} at {sizes[1]:,}")
    return large < TOLERANCE * small


def long_chain():
    """Far longer than Python's recursion limit, which stays as it is."""
    x = xt.linspace(0.0, 1.0, 10)
    return is_linear("chain", "op", (10_000, 100_000), lambda ops: xt.grad(chain)(x, xt, ops))


def single_elements():
    """The array grows with the loop, so that a copy of it at each step would show."""
    arrays = {steps: xt.ones(100 * steps) for steps in (1_000, 10_000)}
    label = "two reads and a write in an array of 100 elements for each step"
    return is_linear(label, "step", list(arrays), lambda n: xt.grad(element_loop)(arrays[n], n))


def freed_on_the_way_back():
    """Counts the arrays that are alive as the backward pass goes by. This runs on cpu."""
    x, layers, alive = xt.ones(1 << 18, device="cpu"), 40, []

    def count():
        alive.append(round(tracemalloc.get_traced_memory()[0] / x.nbytes))

    probe = xt.custom_vjp(lambda x: x)
    probe.defvjp(lambda x: (x, None), lambda _, g: (count() or g,))

    def f(x):
        for layer in range(layers):
            x = xt.sin(probe(x) if layer % (layers // 2) == 0 else x)
        return xt.sum(probe(x))

    gc.disable()
    tracemalloc.start()
    xt.grad(f)(x)
    count()
    tracemalloc.stop()
    gc.enable()
    start, middle, end, after = alive
    print(
        f"arrays alive in the backward pass of {layers} layers, without the cycle collector: "
        f"{start} at its start, {middle} halfway, {end} at its end, {after} after it"
    )
    return middle <= layers // 2 + 3 and end <= 3 and after == 0


def pendulums(x, steps):
    for _ in range(steps):
        x = x + 0.01 * xt.sin(x)
    return x


def diffusion(x, steps):
    u = x.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def peak_arrays(work, like):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / like.nbytes


def forward_mode():
    """This runs on cpu. The memory must not grow with the steps."""
    is_met = True
    for f in (pendulums, diffusion):
        for size in (100_000, 10):
            x = xt.linspace(0.0, 1.0, size, dtype=xt.float32, device="cpu")

            def push(steps, f=f, x=x):
                return xt.jvp(lambda x: f(x, steps), (x,), (x,))

            calls = functools.partial(f, x, 300), functools.partial(push, 300)
            plain, both = np.min([[seconds(call) for call in calls] for _ in range(5)], axis=0)
            line = f"jvp of {f.__name__} on {size:,} elements: {both / plain:.1f} times its time"
            if size > 10:
                few, many = (peak_arrays(functools.partial(push, n), x) for n in (30, 300))
                line += f"; {few:.1f} arrays at the peak of 30 steps, {many:.1f} of 300"
                is_met &= both <= 3 * plain and many < few + 1
            print(line)
    return is_met


def beside_hips_autograd():
    """This runs on cpu. The two take turns, so that a busy machine slows both."""
    x, ops = np.linspace(0, 1, 10), 1_000
    calls = (
        lambda: xt.grad(chain)(xt.asarray(x, device="cpu"), xt, ops),
        lambda: autograd.grad(chain)(x, autograd.numpy, ops),
    )
    np.testing.assert_allclose(*(call() for call in calls), rtol=1e-12)
    ours, theirs = np.min([[seconds(call) for call in calls] for _ in range(10)], axis=0) / ops
    print(f"ops on 10 elements: {1e6 * ours:.1f} µs each, and {1e6 * theirs:.1f} in HIPS autograd")
    return ours < theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="for the chain and the loop")
    targets = long_chain, single_elements, freed_on_the_way_back, forward_mode, beside_hips_autograd
    with xt.default_device(parser.parse_args().device):
        missed = [target.__name__ for target in targets if not target()]
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()

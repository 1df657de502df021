"""Time the norms, variances and log-softmax: `python benchmarks/norms.py --device D`.

It times whichever xtensor is on the path, so two checkouts can be compared by their `PYTHONPATH`.
Each figure is the least of several batches of calls, in milliseconds.
"""

import argparse
import functools
import time

import numpy as np

import xtensor as xt
from xtensor import nn


def cases(n):
    """Each name, with a function and the shape of its argument."""
    rows, images = (n, n // 2), (n // 128, 56, 56, 64)
    labels, channels = xt.arange(n) % 10, [xt.ones(64, dtype=xt.float32) for _ in range(4)]

    def batch_norm(x):
        return nn.batch_norm(x, *channels, training=True)

    return {
        "layer_norm": (nn.layer_norm, (4 * n, 768)),
        "layer_norm_small": (nn.layer_norm, (32, 64)),
        "rms_norm": (nn.rms_norm, (4 * n, 768)),
        "group_norm": (lambda x: nn.group_norm(x, 8), images),
        "batch_norm": (batch_norm, images),
        "batch_norm_small": (batch_norm, (128, 64)),
        "var": (xt.var, rows),
        "var_small": (xt.var, (100,)),
        "std_axis0": (lambda x: xt.std(x, axis=0), rows),
        "std_axis1": (lambda x: xt.std(x, axis=1), rows),
        "nanvar_axis0": (lambda x: xt.nanvar(x, axis=0), rows),
        "sum_axis0": (lambda x: xt.sum(x, axis=0), rows),
        "sum_axis1": (lambda x: xt.sum(x, axis=1), rows),
        "log_softmax": (nn.log_softmax, rows),
        "cross_entropy": (lambda x: nn.cross_entropy(x, labels), rows),
        "cross_entropy_small": (lambda x: nn.cross_entropy(x, labels[:128]), (128, 10)),
    }


def with_gradient(f, x, g):
    y, pullback = xt.vjp(f, x)
    return y, pullback(g)


def milliseconds(call):
    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        xt.synchronize()
        return (time.perf_counter() - start) / count

    batch(3)
    count = int(0.01 / batch(3)) + 1
    return 1000 * min(batch(count) for _ in range(9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=int, default=2048, help="8192 fills a large GPU")
    parser.add_argument("--offset", type=float, default=0.0, help="the mean of the input")
    parser.add_argument("--only", nargs="+", metavar="CASE")
    args = parser.parse_args()
    print(f"{'':20}{'eager':>10}{'compiled':>10}{'+gradient':>10}{'compiled':>10}")
    with xt.default_device(args.device):
        for name, (f, shape) in cases(args.size).items():
            if args.only and name not in args.only:
                continue
            x = xt.asarray(np.random.default_rng(0).standard_normal(shape, "f4") + args.offset)
            both = functools.partial(with_gradient, f)
            calls = [
                functools.partial(each, *arrays)
                for function, arrays in ((f, (x,)), (both, (x, f(x))))
                for each in (function, xt.compile(function))
            ]
            print(f"{name:20}", *(f"{milliseconds(call):10.3f}" for call in calls), sep="")


if __name__ == "__main__":
    main()

"""What a new shape costs a compiled function, and what it costs to share kernels among shapes."""

import argparse
import math
import os
import statistics
import tempfile
import time
import warnings
from unittest import mock

import numpy as np

from benchmarks import libraries, timing, workloads
from xtensor._backends.kernels import specialization


def first_calls(library, count):
    """The seconds of the first mlp_step at each of `count` batch sizes."""
    step = library.prepare(workloads.standard(is_gpu=True)["mlp_step"])
    model, opt, x, y = step.args
    for size in range(len(x) - count, len(x)):
        start = time.perf_counter()
        library.wait(step.func(model, opt, x[:size].copy(), y[:size].copy()))
        yield time.perf_counter() - start


def timed(library, workload, early):
    """A sample of the result and the seconds of a call, if `early` programs get their own forms."""
    specialization._early_forms.cache_clear()
    with (
        mock.patch("xtensor._compile.callee.EARLY_PROGRAMS", early),
        mock.patch.object(specialization, "HOT_CALLS", math.inf),
    ):
        call = library.prepare(workload)
        return timing.sample(library, call()), timing.seconds_per_call(library, call)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--small", action="store_true", help="the sizes for a CPU")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* has been compiled")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XTENSOR_CACHE"] = folder
        library, early = libraries.Xtensor(options.device, True), specialization.EARLY_PROGRAMS
        seconds = list(first_calls(library, 8 * early))
        medians = map(statistics.median, (seconds[:early], seconds[early:]))
        print("A new shape: {:.3f} s early, {:.3f} s later".format(*medians))
        print(f"{'ms':14}{'own':>9}{'shared':>9}{'ratio':>7}")
        for name, workload in workloads.standard(not options.small).items():
            (a, own), (b, shared) = (timed(library, workload, each) for each in (early, 0))
            np.testing.assert_array_equal(a, b)
            print(f"{name:14}{own * 1e3:9.3f}{shared * 1e3:9.3f}{shared / own:7.2f}", flush=True)


if __name__ == "__main__":
    main()

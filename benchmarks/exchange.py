"""The cost of `distributed.average` for each step and for each byte.

Run it as `mpiexec -n 2 python -m benchmarks.exchange --device cpu`.
"""

import argparse
import statistics
import time

import xtensor as xt
from xtensor import distributed

ARRAYS = 16  # as many as the weights and biases of eight layers
SIZES = (2**10, 2**14, 2**18, 2**20, 2**22, 2**24, 2**26)  # bytes


def seconds_to_average(nbytes, device):
    """The median time, as a mean over the ranks, with the result ready on the device."""
    tree = [xt.ones(nbytes // 4 // ARRAYS, dtype=xt.float32, device=device) for _ in range(ARRAYS)]
    times = []
    for _ in range(15 if nbytes > 2**22 else 101):
        start = time.perf_counter()
        distributed.average(tree)
        xt.synchronize(device)
        times.append(time.perf_counter() - start)
    return distributed.average(statistics.median(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda", "opencl"))
    device, ranks = distributed.device(parser.parse_args().device), distributed.size()
    if ranks == 1:
        parser.error("there is nothing to exchange in one process; start it with mpiexec -n 2")
    times = {nbytes: seconds_to_average(nbytes, device) for nbytes in SIZES}
    if distributed.rank():
        return
    print(f"{ranks} ranks on {device.name}, {ARRAYS} float32 arrays")
    for nbytes, seconds in times.items():
        print(f"{nbytes:>12,} bytes {seconds * 1e3:9.3f} ms")
    per_step = times[SIZES[0]]
    per_byte = (times[SIZES[-1]] - per_step) / SIZES[-1]
    print(f"{per_step * 1e3:.2f} ms a step + {per_byte * 1e9:.2f} ns a byte")


if __name__ == "__main__":
    main()

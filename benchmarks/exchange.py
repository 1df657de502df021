"""The cost of `distributed.average` for each step and each byte, and where a second machine pays.

Run it as `mpiexec -n 2 python -m benchmarks.exchange --device cpu`.
"""

import argparse
import statistics
import time

import xtensor as xt
from xtensor import distributed

ARRAYS = 16  # as many as the weights and biases of eight layers
SIZES = (2**10, 2**14, 2**18, 2**20, 2**22, 2**24, 2**26)  # bytes
USES = (64, 1024, 65536, 1048576)  # of each weight in a step
# Assumed, not measured: (operations a second on one machine, bits a second between two).
SETUPS = ((1e11, 1e10), (2e13, 1e10), (2e13, 1e11))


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


def print_break_even(per_step, per_byte):
    """The float32 parameters from which two machines beat one, by docs/distributed.md's formula."""
    print("| Assumed F, R |", " | ".join(f"U = {uses:,}" for uses in USES), "|")
    print("|---" * (len(USES) + 1) + "|")
    for flops, bits in SETUPS:
        gains = [3 * uses / flops - 4 * (per_byte + 8 / bits) for uses in USES]
        cells = [
            f"{float(f'{per_step / gain:.2g}'):,.0f}" if gain > 0 else "never" for gain in gains
        ]
        print(f"| {flops / 1e12:g} TFLOP/s, {bits / 1e9:g} Gbit/s |", " | ".join(cells), "|")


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
    if ranks == 2:
        print_break_even(per_step, per_byte)


if __name__ == "__main__":
    main()

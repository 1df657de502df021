"""Milliseconds for unmodified SciPy calls with and without pending results, beside PyTorch."""

import argparse
import math
import os
import statistics
import time
import warnings

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, on import

import numpy as np
from scipy import special, stats
from scipy.spatial.transform import Rotation

import xtensor as xt
from xtensor._core import pending

CALLS = {
    "logsumexp": lambda x, y: special.logsumexp(x, axis=1),
    "softmax": lambda x, y: special.softmax(x, axis=1),
    "zscore": lambda x, y: stats.zscore(x),
    "skew": lambda x, y: stats.skew(x),
    "ttest_ind": lambda x, y: stats.ttest_ind(x, y),
    "pearsonr": lambda x, y: stats.pearsonr(x, y, axis=0),
    "entropy": lambda x, y: stats.entropy(x * x, y * y, axis=1),
    "Rotation": lambda x, y: Rotation.from_quat(x.reshape(-1, 4)[: 8 * len(x)]).as_euler("zyx"),
}


def milliseconds(call, arrays, wait, warm_up):
    times = []
    for _ in range(warm_up + 7):
        start = time.perf_counter()
        result = call(*arrays)
        wait()  # while the result is held, so that it is computed
        times.append(time.perf_counter() - start)
        del result
    return 1e3 * statistics.median(times[warm_up:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", help="PyTorch's device")
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000], help="of 64 float32")
    args, least = parser.parse_args(), pending.LEAST
    warnings.simplefilter("ignore")
    noise = np.random.default_rng(0).standard_normal((2, 50_000, 64), np.float32)
    for rows in args.rows:
        data = [np.resize(x, (rows, 64)) for x in noise]
        print(f"{rows:<12,}{'one by one':>12}{'fused':>12}{'PyTorch':>12}")
        with xt.default_device(args.device):
            arrays = [xt.asarray(x, copy=True) for x in data]
            theirs = peer_times(args.peer, data) if args.peer else {}
            for name, call in CALLS.items():
                row = []
                for pending.LEAST in (math.inf, least):
                    is_built = least == pending.LEAST and args.device != "cpu"
                    row.append(milliseconds(call, arrays, xt.synchronize, 34 if is_built else 2))
                print(f"{name:12}", *(f"{ms:11.2f}" for ms in (*row, theirs.get(name, math.nan))))


def peer_times(device, data):
    import torch

    wait, times = torch.cuda.synchronize if device == "cuda" else lambda: None, {}
    with torch.device(device):
        arrays = [torch.asarray(x, device=device) for x in data]
        for name in CALLS.keys() - {"ttest_ind", "pearsonr"}:  # these go through NumPy
            times[name] = milliseconds(CALLS[name], arrays, wait, 4)
    return times


if __name__ == "__main__":
    main()

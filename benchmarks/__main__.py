"""Time xtensor beside whichever peers are installed: `python -m benchmarks --device D [D ...]`.

Each library gets a process, and times while the others are idle. A time is the median of five
batches of calls, each batch waited for; where the host sets the pace, it is the median of seven
such rounds. Caches start empty, so a first call includes all its building. The exit status is 1 if
the results disagree or xtensor fails.
"""

import argparse
import importlib.util
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import loops, models, report, workloads
from benchmarks.timing import measure

MODULES = {"torch.compile": "torch", "jax.jit": "jax"}


def disagreements(results, ours, chosen, table):
    for key in chosen:
        samples = {name: each[key].pop("sample") for name, each in results.items() if key in each}
        yield from (f"{name} has no result for {key}" for name in ours if name not in samples)
        reference, wanted = next(iter(samples.items()), (None, None))
        for name, values in samples.items():
            error = np.linalg.norm(values - wanted) / np.linalg.norm(wanted)
            if not error < (2e-2 if table[key].is_half else 1e-4):
                yield f"{key}: {name} differs from {reference} by {error:.1e}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", nargs="+", default=["cpu"], help="GPUs, or CPU devices")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--varied", action="store_true", help="add other shapes and models")
    parser.add_argument("--loops", action="store_true", help="scan, while_loop and vmap instead")
    parser.add_argument("--models", action="store_true", help="whole models in bfloat16 instead")
    parser.add_argument("--peers", nargs="*", help="by default all that are installed")
    parser.add_argument(
        "--modes", nargs="+", default=["eager", "compiled"], choices=["eager", "compiled"]
    )
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    import xtensor as xt

    devices = [xt.Device(name) for name in args.device]
    is_gpu = any(d.kind != "cpu" and d._backend.runtime.limits.is_gpu for d in devices)
    table = loops.WORKLOADS if args.loops else workloads.standard(is_gpu)
    if args.models:
        table = models.table(is_gpu)
    elif args.varied or args.only:
        table = table | workloads.varied(is_gpu) | (loops.WORKLOADS if args.only else {})
    if unknown := set(args.only or ()) - set(table):
        parser.error(f"no workload {', '.join(sorted(unknown))}; there are {', '.join(table)}")
    chosen, peers = args.only or list(table), args.peers
    if peers is None:
        peers = ["cupy" if is_gpu else "numpy", "torch", "torch.compile", "jax.jit"]
        peers = peers[args.models :]
        peers += ["tinygrad"] * (not args.models and any(each.kind == "opencl" for each in devices))
        peers = [name for name in peers if importlib.util.find_spec(MODULES.get(name, name))]
    ours = [f"{name} {mode}" for name in args.device for mode in reversed(args.modes)]
    if args.models:  # each of them holds gigabytes
        ours = [name for name in ours if name != "opencl eager" or len(ours) < 3]
    with tempfile.TemporaryDirectory() as folder:
        for name in (
            "XTENSOR_CACHE",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "POCL_CACHE_DIR",
            "CUDA_CACHE_PATH",
        ):
            os.environ[name] = str(Path(folder, name))
        results = measure(ours, peers, is_gpu, chosen, apart=args.models)
    problems = list(disagreements(results, ours, chosen, table))
    figures = {
        "hardware": [
            *(device.name for device in devices),
            f"{len(os.sched_getaffinity(0))} {platform.machine()} cores",
        ],
        "work": {key: {"bytes": table[key].nbytes, "flops": table[key].flops} for key in chosen},
        "results": results,
    }
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1))
    print(report.tables(figures), *problems or ["The results agree."], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())

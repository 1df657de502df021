"""Take the moments of a file that is larger than a memory cap, with dask, on the device."""

import argparse
import tempfile
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import xtensor as xt

COLUMNS, THREADS = 256, 2
ROWS_PER_MIB = 2**20 // (4 * COLUMNS)


def write_data(path, rows, chunk):
    """Fill the file, and give its columns' means and root mean squares to check against."""
    rng, sums = np.random.default_rng(0), np.zeros((2, COLUMNS))
    with open(path, "wb") as file:
        for start in range(0, rows, chunk):
            block = rng.random((min(chunk, rows - start), COLUMNS), np.float32)
            block.tofile(file)
            sums += [np.sum(np.log1p(block) ** n, axis=0, dtype=float) for n in (1, 2)]
    return sums[0] / rows, np.sqrt(sums[1] / rows)


def open_data(path, rows, chunk, device):
    """A dask array whose chunks are read, and moved to the device, only as they are needed."""

    def load(block_info):
        start, stop = block_info[None]["array-location"][0]
        block = np.fromfile(path, np.float32, (stop - start) * COLUMNS, offset=4 * COLUMNS * start)
        return xt.asarray(block.reshape(-1, COLUMNS), device=device)

    chunks = da.core.normalize_chunks((chunk, COLUMNS), (rows, COLUMNS))
    sample = xt.empty((0, 0), dtype=xt.float32, device=device)
    return da.map_blocks(load, chunks=chunks, meta=sample, dtype=np.float32)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=xt.Device, default=xt.devices()[-1])
    parser.add_argument("--size", type=int, default=512, help="MiB of data (default: 512)")
    parser.add_argument("--cap", type=int, default=64, help="MiB of memory (default: 64)")
    args = parser.parse_args(argv)
    # Each thread holds a chunk and a few temporaries of its size.
    rows, chunk = args.size * ROWS_PER_MIB, args.cap * ROWS_PER_MIB // (8 * THREADS)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.bin")
        expected = write_data(path, rows, chunk)
        x = np.log1p(open_data(path, rows, chunk, args.device))
        moments = x.mean(axis=0), np.sqrt(np.mean(x**2, axis=0))

        xt.release_memory(args.device)
        before = xt.memory_info(args.device).reserved
        if is_host := args.device.kind == "cpu":  # which has no pool to ask
            tracemalloc.start()
        results = dask.compute(*moments, scheduler="threads", num_workers=THREADS)
        pool = xt.memory_info(args.device).reserved - before
        peak = (tracemalloc.get_traced_memory()[1] if is_host else pool) / 2**20
        tracemalloc.stop()

    print(
        f"{args.size} MiB reduced on {results[0].device} in {peak:.1f} MiB; the cap is {args.cap}"
    )
    if peak > args.cap:
        raise SystemExit("that is above the cap")
    np.testing.assert_allclose(results, expected, rtol=1e-4)
    print("the moments agree with NumPy's")


if __name__ == "__main__":
    main()

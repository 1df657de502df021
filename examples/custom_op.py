"""An op of your own: the layer tanh(x @ w + b) and its three gradients, one kernel each.

The NumPy code, the CuPy kernel and the PyOpenCL kernel here work on the arrays' own memory:

    python examples/custom_op.py --device opencl
"""

import argparse
import functools

import numpy as np

import xtensor as xt
from xtensor.autograd import check_grad

# One thread for each element of the results. x is (rows, inner) and w is (inner, units).
KERNELS = """
KERNEL forward(IN x, IN w, IN b, OUT y, long rows, long inner, long units) {
    long i = THREAD;
    if (i >= rows * units) return;
    REAL sum = b[i % units];
    for (long k = 0; k < inner; k++) sum += x[i / units * inner + k] * w[k * units + i % units];
    y[i] = tanh(sum);
}

#define DZ(row, unit) (g[(row) * units + (unit)] * SLOPE(y[(row) * units + (unit)]))
#define SLOPE(value) (1 - (value) * (value))

KERNEL backward(IN x, IN w, IN y, IN g, OUT dx, OUT dw, OUT db, long rows, long inner, long units) {
    long i = THREAD, j = i - rows * inner, unit = j - inner * units;
    REAL sum = 0;
    if (j < 0) {
        for (long u = 0; u < units; u++) sum += DZ(i / inner, u) * w[i % inner * units + u];
        dx[i] = sum;
    } else if (unit < 0) {
        for (long r = 0; r < rows; r++) sum += x[r * inner + j / units] * DZ(r, j % units);
        dw[j] = sum;
    } else if (unit < units) {
        for (long r = 0; r < rows; r++) sum += DZ(r, unit);
        db[unit] = sum;
    }
}
"""
CUDA_SOURCE = f"""
#define KERNEL extern "C" __global__ void
#define IN const REAL*
#define OUT REAL*
#define THREAD (blockIdx.x * (long)blockDim.x + threadIdx.x)
{KERNELS}"""
OPENCL_SOURCE = f"""
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL __kernel void
#define IN __global const REAL*
#define OUT __global REAL*
#define THREAD get_global_id(0)
{KERNELS}"""
BLOCK = 128
REALS = {"float32": "#define REAL float", "float64": "#define REAL double"}


def forward_numpy(x, w, b, *, out):
    np.tanh(x @ w + b, out=out)


def backward_numpy(x, w, y, g, *, out):
    dx, dw, db = out
    dz = g * (1 - y * y)
    np.matmul(dz, w.T, out=dx)
    np.matmul(x.T, dz, out=dw)
    np.sum(dz, axis=0, out=db)


def launch_plan(x, w, out):
    """The results as a tuple, the number of threads, and the kernel's last three arguments."""
    results = out if isinstance(out, tuple) else (out,)
    sizes = [np.int64(size) for size in (x.shape[0], *w.shape)]
    return results, sum(each.size for each in results), sizes


@functools.cache
def cuda_kernel(name, dtype):
    import cupy

    return cupy.RawKernel(REALS[dtype] + CUDA_SOURCE, name)


def launch_cuda(name, x, w, *others, out):
    """xtensor has made its own device and stream CuPy's current ones."""
    results, threads, sizes = launch_plan(x, w, out)
    blocks = (threads + BLOCK - 1) // BLOCK
    cuda_kernel(name, x.dtype.name)((blocks,), (BLOCK,), (x, w, *others, *results, *sizes))


@functools.cache
def opencl_kernel(context, name, dtype):
    import pyopencl

    return pyopencl.Kernel(pyopencl.Program(context, REALS[dtype] + OPENCL_SOURCE).build(), name)


def launch_opencl(name, x, w, *others, out):
    """The arrays carry xtensor's queue, which orders the kernel with the work around it."""
    results, threads, sizes = launch_plan(x, w, out)
    buffers = [each.data for each in (x, w, *others, *results)]
    opencl_kernel(x.context, name, x.dtype.name)(x.queue, (threads,), None, *buffers, *sizes)


def forward_shape(x, w, b):
    """The kernels check nothing, so the shape rule refuses whatever they cannot take."""
    if x.dtype.name not in REALS or not x.dtype == w.dtype == b.dtype:
        raise TypeError(
            f"dense_tanh takes all float32 or all float64, not {x.dtype}, {w.dtype} and {b.dtype}"
        )
    fits = len(x.shape) == 2 and len(b.shape) == 1 and w.shape == x.shape[1:] + b.shape
    if not fits or 0 in x.shape + b.shape:
        raise ValueError(
            "dense_tanh takes non-empty shapes (rows, inner), (inner, units) and (units,), "
            f"not {x.shape}, {w.shape} and {b.shape}"
        )
    return xt.ArraySpec(x.shape[:1] + b.shape, x.dtype)


dense_tanh_backward = xt.custom_op(
    "dense_tanh_backward",
    shape=lambda x, w, y, g: (x, w, xt.ArraySpec(w.shape[1:], w.dtype)),
    cpu=backward_numpy,
    cuda=functools.partial(launch_cuda, "backward"),
    opencl=functools.partial(launch_opencl, "backward"),
)
dense_tanh = xt.custom_op(
    "dense_tanh",
    shape=forward_shape,
    cpu=forward_numpy,
    cuda=functools.partial(launch_cuda, "forward"),
    opencl=functools.partial(launch_opencl, "forward"),
    gradient=lambda g, y, x, w, b: dense_tanh_backward(x, w, y, g),
)


def error(weights, x, target):
    return xt.mean((dense_tanh(x, weights["w"], weights["b"]) - target) ** 2)


@xt.compile
def step(weights, x, target):
    loss, grads = xt.value_and_grad(error)(weights, x, target)
    for name, g in grads.items():
        weights[name] -= 2 * g
    return loss


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, cuda or opencl (default: XTENSOR_DEVICE, or cpu)")
    device = parser.parse_args(argv).device

    random = np.random.default_rng(0)
    shapes = (200, 5), (5, 3), (3,)
    # Python's floats become float64, or float32 on a device that has no doubles.
    x, w, b = (xt.asarray(random.normal(0, 0.6, shape).tolist(), device=device) for shape in shapes)
    target = xt.tanh(x @ w + b)
    difference = xt.max(abs(dense_tanh(x, w, b) - target))
    print(f"on {x.device}, the op differs from tanh(x @ w + b) by {difference:.1e}")

    check_grad(dense_tanh, x, w, b, check_jvp=False)
    print("its three gradients match finite differences")

    weights = {"w": xt.zeros_like(w), "b": xt.zeros_like(b)}
    losses = [float(step(weights, x, target)) for _ in range(300)]
    print(f"a compiled training step took the error from {losses[0]:.1e} to {losses[-1]:.1e}")


if __name__ == "__main__":
    main()

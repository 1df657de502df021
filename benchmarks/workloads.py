"""What is timed. Each workload is written once, against a library's adapter `on`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    """A function, the shapes of its inputs, and the least that any implementation has to do."""

    function: Callable
    shapes: list
    nbytes: int = 0
    flops: int = 0
    dtype: type = np.float32
    weights: list | None = None  # shapes; `function(on, weights, x)` then gives logits
    trains: bool = False  # a step of Adam on the cross-entropy is timed
    needs_nn: bool = False
    is_half: bool = False  # a step runs under autocast, and anything else gets bfloat16 arrays

    def inputs(self):
        """The same random arrays for every library."""
        shapes = [*self.shapes, *(self.weights or ())]
        noise = _noise(self.dtype, (max(map(math.prod, shapes)) - 1).bit_length())
        arrays = [
            noise[1000 * number :][: math.prod(shape)].reshape(shape)
            for number, shape in enumerate(shapes)
        ]
        arrays, weights = arrays[: len(self.shapes)], arrays[len(self.shapes) :]
        if self.trains:
            arrays.append(np.random.default_rng(0).integers(0, 10, self.shapes[0][0]))
        return [w * math.prod(w.shape[:-1]) ** -0.5 for w in weights], arrays


@functools.cache
def _noise(dtype, bits):
    """Over 2**bits normal numbers. They repeat, which is much quicker than drawing them all."""
    return np.resize(np.random.default_rng(0).standard_normal(1_000_003, dtype), 2**bits + 10**5)


def gelu(on, x):
    return 0.5 * x * (1 + on.xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def option_prices(on, *noise):
    """Black and Scholes's formula, as one would write it."""
    xp, (price, strike, years) = on.xp, (abs(x) + 0.5 for x in noise)
    spread = 0.3 * xp.sqrt(years)
    d = (xp.log(price / strike) + 0.065 * years) / spread
    normal = [
        0.5 * (1 + xp.tanh(0.7978845608 * (z + 0.044715 * z * z * z))) for z in (d, d - spread)
    ]
    return price * normal[0] - strike * xp.exp(-0.02 * years) * normal[1]


def zscore(on, x):
    deviation = x - x.mean(axis=1, keepdims=True)
    return deviation / on.xp.sqrt((deviation * deviation).mean(axis=1, keepdims=True))


def nbody(on, p):
    d = p[None, :, :] - p[:, None, :]
    return (d * ((d * d).sum(axis=2, keepdims=True) + 0.01) ** -1.5).sum(axis=1)


def conv2d_grad(on, x, w):
    return on.gradients(lambda x, w: (on.conv(x, w) ** 2).sum(), x, w)


def mlp(on, weights, x):
    *hidden, last = zip(weights[::2], weights[1::2], strict=True)
    for w, b in hidden:
        x = on.relu(on.dense(x, w, b))
    return on.dense(x, *last)


def convnet(on, weights, x):
    for w, b in (weights[:2], weights[2:4]):
        x = on.pool(on.relu(on.conv(x, w) + b), 2, 2, 0)
    return mlp(on, weights[4:], x.reshape(x.shape[0], -1))


def lstm(on, weights, x):
    return on.dense(on.lstm(x, *weights[:3]), *weights[3:])


def resnet_convolutions():
    """(kernel, inputs, outputs, stride, output size) in the order in which `resnet18` runs them."""
    yield 7, 3, 64, 2, 112
    for stage, (before, width) in enumerate(itertools.pairwise((64, 64, 128, 256, 512))):
        size, stride = 56 >> stage, 2 if stage else 1
        yield from [(3, before, width, stride, size), (3, width, width, 1, size)]
        yield from [(1, before, width, 2, size)] * bool(stage)
        yield from [(3, width, width, 1, size)] * 2


def resnet18(on, weights, x):
    """Inference, with each batch normalisation folded into a bias."""
    layers = zip(resnet_convolutions(), weights[::2], weights[1::2], strict=False)

    def layer(x):
        (_, _, _, stride, _), w, b = next(layers)
        return on.conv(x, w, stride) + b

    x = on.pool(on.relu(layer(x)), 3, 2, 1)
    for block in range(8):
        y = layer(on.relu(layer(x)))
        x = on.relu(y + (layer(x) if block in (2, 4, 6) else x))
    return on.dense(x.mean(axis=(1, 2)), *weights[-2:])


def dense_shapes(*sizes):
    return [shape for a, b in itertools.pairwise(sizes) for shape in ((a, b), (b,))]


def streaming(function, shape, passes, dtype=np.float32):
    nbytes = passes * math.prod(shape) * np.dtype(dtype).itemsize
    return Workload(function, [shape], nbytes, dtype=dtype)


def product(m, k, n, dtype=np.float32):
    nbytes = (m * k + k * n + m * n) * np.dtype(dtype).itemsize
    return Workload(lambda on, a, b: a @ b, [(m, k), (k, n)], nbytes, 2 * m * k * n, dtype)


def training(function, shape, weights, multiplications):
    """Three products for each layer, and Adam reads and writes three arrays for each weight."""
    nbytes = 24 * sum(map(math.prod, weights))
    flops = 6 * shape[0] * multiplications
    return Workload(function, [shape], nbytes, flops, weights=weights, trains=True, needs_nn=True)


def standard(is_gpu):
    n, batch = (8192, 64) if is_gpu else (2048, 8)
    images = [(batch, 56, 56, 64), (3, 3, 64, 64)]
    conv_flops = 2 * batch * 56 * 56 * 9 * 64 * 64
    filters = [(3, 3, 1, 32), (32,), (3, 3, 32, 64), (64,), *dense_shapes(3136, 128, 10)]
    return {
        "tiny_add": Workload(lambda on, a, b: a + b, [(16,), (16,)]),
        "sum": streaming(lambda on, x: x.sum(), (n, n), 1),
        "sum_axis1": streaming(lambda on, x: x.sum(axis=1), (n, n), 1),
        "softmax": streaming(lambda on, x: on.softmax(x), (n, n), 2),
        "gelu": streaming(gelu, (n, n), 2),
        "zscore": streaming(zscore, (n, n), 2),
        "nbody": Workload(nbody, [(n // 2, 3)], flops=18 * (n // 2) ** 2),
        "matmul": product(n // 2, n // 2, n // 2),
        "conv2d": Workload(lambda on, x, w: on.conv(x, w), images, 0, conv_flops, needs_nn=True),
        "conv2d_grad": Workload(conv2d_grad, images, 0, 3 * conv_flops, needs_nn=True),
        "mlp_step": training(mlp, (256, 784), dense_shapes(784, 512, 512, 10), 668_672),
        "convnet_step": training(convnet, (128, 28, 28, 1), filters, 4_241_152),
    }


def varied(is_gpu):
    """Other kinds of shape, layout and dtype, where a cliff would show."""
    n, batch = (8192, 32) if is_gpu else (2048, 2)
    layers = list(resnet_convolutions())
    filters = [shape for k, a, b, _, _ in layers for shape in ((k, k, a, b), (b,))]
    resnet_flops = 2 * batch * sum(k * k * a * b * size**2 for k, a, b, _, size in layers)
    recurrent = [(28, 512), (128, 512), (512,), *dense_shapes(128, 10)]
    return {
        "sum_axis0": streaming(lambda on, x: x.sum(axis=0), (n, n), 1),
        "sum_tall": streaming(lambda on, x: x.sum(axis=0), (n * n // 10, 10), 1),
        "sum_short_rows": streaming(lambda on, x: x.sum(axis=1), (n * n // 10, 10), 1),
        "softmax_odd": streaming(lambda on, x: on.softmax(x), (n - 1, n - 3), 2),
        "softmax_short": streaming(lambda on, x: on.softmax(x), (n * n // 100, 100), 2),
        "softmax_wide": streaming(lambda on, x: on.softmax(x), (16, n * n // 16), 2),
        "add_transposed": streaming(lambda on, x: x + x.T, (n, n), 2),
        "option_prices": Workload(option_prices, [(n * n // 2,)] * 3, 8 * n * n),
        "gelu_float64": streaming(gelu, (n // 2, n), 2, np.float64),
        "matmul_odd": product(n // 2 - 1, n // 2 + 1, n // 2 - 3),
        "matmul_tall": product(64 * n, 64, 64),
        "matmul_deep": product(64, 64 * n, 64),
        "matmul_vector": product(n, n, 1),
        "matmul_transposed": product(n // 2, n // 2, n // 2)._replace(
            function=lambda on, a, b: a.T @ b.T
        ),
        "matmul_float64": product(n // 4, n // 4, n // 4, np.float64),
        "lstm_step": training(lstm, (128, 28, 28), recurrent, 28 * 156 * 512),
        "resnet18": Workload(
            resnet18,
            [(batch, 224, 224, 3)],
            0,
            resnet_flops,
            weights=filters + dense_shapes(512, 1000),
            needs_nn=True,
        ),
    }

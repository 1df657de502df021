"""Whole training steps in bfloat16, and the two operations that take most of their time."""

import math

import numpy as np

from benchmarks.workloads import Workload


class Gain(tuple):
    """The shape of a norm's factors, which start as ones."""


class Model(Workload):
    """A step of AdamW under autocast. An input of two axes is tokens."""

    def inputs(self):
        rng, (shape,), classes = np.random.default_rng(0), self.shapes, self.weights[-1][-1]
        noise = rng.standard_normal(1_000_003, np.float32)

        def weight(number, shape):
            if isinstance(shape, Gain):
                return np.ones(shape, np.float32)
            scale = 0.02 if len(shape) == 1 else math.prod(shape[:-1]) ** -0.5
            return np.resize(np.roll(noise, 1000 * number) * np.float32(scale), shape)

        x = rng.integers(0, classes, shape) if len(shape) == 2 else np.resize(noise, shape)
        labels = rng.integers(0, classes, shape if len(shape) == 2 else shape[0])
        return [weight(*pair) for pair in enumerate(self.weights)], [x, labels]


def norm_shapes(width):
    return [Gain((width,)), (width,)]


def gpt(layers, width, heads, vocabulary, batch, length):
    def logits(on, weights, tokens):
        w = iter(weights)
        x = on.embedding(tokens, next(w))
        for _ in range(layers):
            packed = on.dense(on.layer_norm(x, next(w), next(w)), next(w), next(w))
            packed = on.permute(packed.reshape(batch, length, 3, heads, -1), (2, 0, 3, 1, 4))
            mixed = on.permute(on.attention(*on.unstack(packed)), (0, 2, 1, 3))
            x = x + on.dense(mixed.reshape(x.shape), next(w), next(w))
            hidden = on.gelu(on.dense(on.layer_norm(x, next(w), next(w)), next(w), next(w)))
            x = x + on.dense(hidden, next(w), next(w))
        return on.layer_norm(x, next(w), next(w)) @ next(w)

    block = [*norm_shapes(width), (width, 3 * width), (3 * width,), (width, width), (width,)]
    block += [*norm_shapes(width), (width, 4 * width), (4 * width,), (4 * width, width), (width,)]
    shapes = [(vocabulary, width), *block * layers, *norm_shapes(width), (width, vocabulary)]
    return Model(logits, [(batch, length)], weights=shapes, trains=True, is_half=True)


def unit_shapes(side, inputs, outputs):
    return [(side, side, inputs, outputs), *norm_shapes(outputs)]


def unit(on, w, x, stride=1):
    filters = next(w)
    return on.batch_norm(on.conv(x, filters, stride), next(w), next(w))


def classifier(features, shapes, width, batch, side):
    def logits(on, weights, x):
        w = iter(weights)
        return on.dense(features(on, w, x).mean(axis=(1, 2)), next(w), next(w))

    shapes = [*shapes, (width, 1000), (1000,)]
    return Model(logits, [(batch, side, side, 3)], weights=shapes, trains=True, is_half=True)


def resnet(stages, batch, side):
    blocks = [(width, n) for width, count in stages for n in range(count)]

    def features(on, w, x):
        x = on.pool(on.relu(unit(on, w, x, 2)), 3, 2, 1)
        for width, n in blocks:
            stride = 2 if n == 0 and width > 64 else 1
            y = unit(on, w, on.relu(unit(on, w, on.relu(unit(on, w, x)), stride)))
            x = on.relu(y + (x if n else unit(on, w, x, stride)))
        return x

    shapes, before = unit_shapes(7, 3, 64), 64
    for width, n in blocks:
        shapes += unit_shapes(1, before, width) + unit_shapes(3, width, width)
        shapes += unit_shapes(1, width, 4 * width) + (
            [] if n else unit_shapes(1, before, 4 * width)
        )
        before = 4 * width
    return classifier(features, shapes, before, batch, side)


def mobilenet(blocks, batch, side):
    def features(on, w, x):
        x = on.relu(unit(on, w, x, 2))
        for _, stride in blocks:
            x = on.relu(unit(on, w, on.relu(unit(on, w, x, stride))))
        return x

    shapes, before = unit_shapes(3, 3, 32), 32
    for width, _ in blocks:
        shapes += unit_shapes(3, 1, before) + unit_shapes(1, before, width)
        before = width
    return classifier(features, shapes, before, batch, side)


def attention(on, *operands):
    return on.gradients(lambda *a: (on.single(on.attention(*a)) ** 2).sum(), *operands)


def table(is_gpu):
    """On a CPU they are small enough to try."""
    stages = [(64, 3), (128, 4), (256, 6), (512, 3)]
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
    blocks += [(1024, 2), (1024, 1)]
    images, side = ((64, 224), 8192) if is_gpu else ((4, 32), 512)
    heads = (4, 16, 4096, 64) if is_gpu else (1, 4, 512, 64)
    return {
        "gpt2": gpt(12, 768, 12, 50304, 8, 1024) if is_gpu else gpt(2, 64, 4, 512, 4, 64),
        "resnet50": resnet(stages if is_gpu else [(64, 1)], *images),
        "mobilenet": mobilenet(blocks if is_gpu else blocks[:2], *images),
        "attention": Workload(attention, [heads] * 3, needs_nn=True, is_half=True),
        "matmul_half": Workload(lambda on, a, b: a @ b, [(side, side)] * 2, is_half=True),
    }

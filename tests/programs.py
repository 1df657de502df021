"""Random array programs with aliased views and writes, which run on NumPy or on xtensor."""

import copy
import math
import random

import numpy as np


class Program:
    """The same seed gives the same steps, whatever the namespace and the values."""

    def __init__(self, seed, *, steps=14, mixed=False, writes_arguments=False):
        self.seed, self.steps = seed, steps
        self.mixed, self.writes_arguments = mixed, writes_arguments

    def __call__(self, xp, *arguments):
        # On a copy, or a compiled call would have to store every intermediate array here.
        return copy.copy(self).run(xp, arguments)

    def run(self, xp, arguments):
        self.xp, self.random = xp, random.Random(self.seed)
        self.pool = [(x, self.writes_arguments) for x in arguments]
        self.pool += [(x * 1.5, True) for x in arguments]
        self.pool.append((xp.ones(arguments[0].shape, dtype=arguments[0].dtype), True))
        actions = [self.view] * 3 + [self.write] * 3 + [self.compute] * 3
        actions += [self.reduce, self.reduce, self.move, self.pick, self.scatter]
        for _ in range(self.steps):
            self.random.choice(actions + [self.convert] * self.mixed)()
        return [x for x, _ in self.pool]

    def keep(self, x, writable=True):
        self.pool.append((self.xp.asarray(x), writable))

    def any(self, *, writable=False, ndim=0):
        fits = [e for e in self.pool if e[1] >= writable and e[0].ndim >= ndim]
        return self.random.choice(fits[-6:] if self.random.random() < 0.5 else fits)

    def shaped(self, shape):
        """A view of some array that broadcasts to `shape`."""
        for _ in range(8):
            x, _ = self.any()
            if x.ndim > 1 and self.random.random() < 0.3:
                x = self.xp.matrix_transpose(x)
            while x.ndim > len(shape):
                x = x[self.random.randrange(x.shape[0]), ...]
            key = []
            for have, want in zip(x.shape, shape[len(shape) - x.ndim :], strict=True):
                count = want if have >= want else 1
                start = self.random.randint(0, have - count)
                key.append(slice(start, start + count))
            x = x[(*key, ...)]
            if math.prod(x.shape) > 1:
                break
        return self.xp.flip(x, axis=0) if x.ndim and self.random.random() < 0.3 else x

    def view(self):
        x, writable = self.any(ndim=1)
        choices = [slice(None), slice(None, None, -1), slice(None, None, 2), slice(-2, None), -1]
        kind = self.random.random()
        if kind < 0.6:
            x = x[(*(self.random.choice(choices) for _ in x.shape), ...)]
        elif kind < 0.85:
            x = self.xp.permute_dims(x, tuple(self.random.sample(range(x.ndim), x.ndim)))
        elif x.ndim < 3:
            x, writable = self.xp.broadcast_to(x, (2, *x.shape)), False
        self.keep(x, writable)

    def write(self):
        target, _ = self.any(writable=True)
        source = self.shaped(target.shape) if self.random.random() < 0.85 else 0.25
        if self.xp is np and isinstance(source, np.ndarray):
            source = source.copy()  # NumPy itself mishandles some overlaps
        kind = self.random.randrange(4)
        if kind == 0:
            target += source
        elif kind == 1:
            target *= self.xp.tanh(source) if hasattr(source, "shape") else source
        else:
            target[...] = source

    def compute(self):
        xp, (x, _) = self.xp, self.any()
        y = self.shaped(x.shape)
        options = [
            lambda: xp.sin(x) * y,
            lambda: x - y * 0.5,
            lambda: x / (1 + y * y),
            lambda: xp.exp(-x * x) + y,
            lambda: xp.where(xp.cos(y * 3) > 0.123, x, -y),
            lambda: xp.asarray(x, copy=True),
        ]
        self.keep(xp.asarray(self.random.choice(options)(), copy=True))

    def reduce(self):
        x, _ = self.any(ndim=1)
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim)))
        function = getattr(self.xp, self.random.choice(["sum", "mean", "max", "var"]))
        total = function(x, axis=axes, keepdims=True)
        self.keep(x - total if self.random.random() < 0.5 else self.xp.squeeze(total, axis=axes))

    def move(self):
        xp, (x, _) = self.xp, self.any(ndim=1)
        axis, size = self.random.randrange(x.ndim), math.prod(x.shape)
        options = [
            lambda: xp.reshape(x * 2, (size // 2, 2) if size % 2 == 0 else (size,), copy=True),
            lambda: xp.reshape(x, (x.shape[-1], -1), copy=True),
            lambda: xp.concat([x, x * x], axis=axis) if size < 200 else -x,
            lambda: xp.cumulative_sum(x, axis=axis) * 0.5,
            lambda: xp.tanh(x @ xp.matrix_transpose(x)) if x.ndim > 1 else xp.roll(x, 1),
        ]
        self.keep(self.random.choice(options)())

    def index(self, x):
        return self.xp.asarray([self.random.randrange(-len(x), len(x)) for _ in range(3)])

    def pick(self):
        x, _ = self.any(ndim=1)
        self.keep(x[self.index(x)])

    def scatter(self):
        x, _ = self.any(writable=True, ndim=1)
        x[self.index(x)] = self.xp.asarray(self.shaped((3, *x.shape[1:])), copy=True)

    def convert(self):
        xp, (x, _) = self.xp, self.any()
        options = [
            lambda: xp.astype(xp.astype(x * 4.123, xp.int32) % 3, xp.float64),
            lambda: xp.astype(xp.astype(x, xp.float32), xp.float64),
            lambda: xp.astype(xp.sum(x > 0.123), xp.float64),
            lambda: xp.abs(x * (1 + 2j)) * 0.5,
        ]
        self.keep(self.random.choice(options)())

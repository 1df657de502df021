"""Compiled random programs against the same programs in NumPy."""

import nestings
import numpy as np
import pytest
from programs import Program
from support import arr, check

import xtensor as xt

SHAPES = [(3, 4), (6, 6), (2, 5, 4), (12,), (8, 2, 6), (40, 36)]


def check_program(seed, shape=None, steps=14):
    program = Program(seed, steps=steps, mixed=True, writes_arguments=seed % 2 == 0)
    rng = np.random.default_rng(seed)
    shape = shape or SHAPES[seed % len(SHAPES)]

    def f(xp, a, b):
        return program(xp, a, b)[-1 :: -(1 + seed % 5)]

    compiled = xt.compile(lambda a, b: f(xt, a, b))
    for shift in (0, 1):
        memory = rng.normal(size=(2 * shape[0] + 2, *shape[1:]))
        second = 1 if seed % 3 == 0 else shape[0]  # every third program's arguments overlap
        parts = [slice(start + shift, start + shift + shape[0]) for start in (0, second)]
        x = arr(memory)
        got = compiled(*(x[part] for part in parts))
        want = f(np, *(memory[part] for part in parts))
        for each, expected in zip(got, want, strict=True):
            check(each, expected, rtol=1e-6, atol=1e-6, dtype=expected.dtype)
        check(x, memory, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed):
    check_program(seed)


@pytest.mark.devices("opencl", "cuda")
@pytest.mark.parametrize("seed", range(100, 108))
def test_random_programs_on_large_arrays(seed, gpu_shapes):
    check_program(seed, [(256, 288), (16, 40, 128)][seed % 2], steps=8)


@pytest.mark.parametrize("seed", range(200, 205))
def test_gradients_of_random_programs(seed):
    program, x = Program(seed, steps=8), arr(np.random.default_rng(seed).normal(size=(4, 6)))
    gradient = xt.grad(lambda x: sum(xt.sum(xt.sin(y)) for y in program(xt, x)))
    check(xt.compile(gradient)(x), xt.to_numpy(gradient(x)), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(16))
def test_random_nestings_of_the_transforms(seed):
    _, nested, plain = nestings.draw(seed)
    for x, y in map(arr, np.random.default_rng(seed).normal(size=(2, 2, 3, 4))):
        check(nested(x, y), xt.to_numpy(plain(x, y)), rtol=1e-8, atol=1e-8)

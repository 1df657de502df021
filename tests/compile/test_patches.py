"""Rolled, padded and joined arrays that kernels read in place, and totals that they finish."""

import numpy as np
import pytest
from support import arr

import xtensor as xt
from xtensor._compile import program


def laplacian(xp, u):
    return sum(xp.roll(u, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u


def shifted(xp, u):
    moved = xp.full_like(u, 7)
    moved[2:, :-3] = u[:-2, 3:]
    return moved * u


def in_place(xp, u):
    u = u.copy()
    u += xp.roll(u, 5, axis=1)
    u[1:] = xp.roll(u, 3, axis=0)[1:] * 2
    return u


def conjugate_step(xp, u):
    q = laplacian(xp, u)
    r = u - xp.sum(u * q) % 5 * q
    return r + xp.max(r) * u


CASES = {
    "laplacian": laplacian,
    "shifted": shifted,
    "in place": in_place,
    "conjugate step": conjugate_step,
    "pad": lambda xp, u: xp.pad(u, ((1, 2), (3, 0)))[1:, 1:] + 1,
    "three parts": lambda xp, u: xp.concat([u[:, 9:], u[:, :4], u[:, 60:]], axis=1) * 3,
    "flat": lambda xp, u: xp.roll(u, 77) + u,
    "turned": lambda xp, u: xp.roll(u, 7, axis=1).T + 1,
    "from turned": lambda xp, u: xp.roll(u.T, 7, axis=0) + 1,
    "flipped": lambda xp, u: xp.roll(u, 7, axis=1)[::-1, ::-2] + 1,
    "reshaped": lambda xp, u: xp.roll(u, 70, axis=1).reshape(-1, 4).sum(axis=1),
    "down": lambda xp, u: xp.sum(xp.roll(u, 1, axis=0) * xp.roll(u, -9, axis=1), axis=0),
    "twice in a row": lambda xp, u: (r := xp.roll(u, 1, axis=1)) - r.max(axis=1, keepdims=True),
    "rolled twice": lambda xp, u: xp.roll(u, (2, 3), axis=(0, 1)) - u,
    "one element": lambda xp, u: xp.roll(u, 1, axis=1)[3, 0] + u,
    "where": lambda xp, u: xp.argmax(xp.roll(u, 11, axis=1), axis=1),
}


@pytest.mark.parametrize(("shape", "dtype"), [((260, 256), "float32"), ((9, 76), "int64")], ids=str)
def test_against_numpy(schedules, shape, dtype):
    a = np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)
    cases = CASES if shape[0] > 9 else dict(list(CASES.items())[:6])
    found = xt.compile(lambda xs: [f(xt, x) for f, x in zip(cases.values(), xs, strict=True)])(
        [arr(a.copy()) for _ in cases]
    )
    for (name, f), got in zip(cases.items(), found, strict=True):
        np.testing.assert_array_equal(xt.to_numpy(got), f(np, a), name)


def test_an_argument_that_is_rolled_onto_itself(schedules):
    @xt.compile
    def advance(u):
        u += xt.roll(u, 1, axis=1)

    a = np.arange(600, dtype="float32").reshape(2, 300)
    advance(u := arr(a.copy()))
    np.testing.assert_array_equal(xt.to_numpy(u), a + np.roll(a, 1, axis=1))


@pytest.mark.parametrize(("f", "most"), [(laplacian, 1), (conjugate_step, 3)])
def test_launches(gpu_shapes, device, f, most, monkeypatch):
    built, build = [], program.Program.__init__
    monkeypatch.setattr(program.Program, "__init__", lambda *a: built.append(a[0]) or build(*a))
    limits = device._backend.target.limits
    rows = limits.group_size**2 // 256 if limits.is_gpu else 256  # a group finishes so many
    xt.compile(lambda u: f(xt, u))(xt.ones((rows, 256), dtype=xt.float32))
    assert len(built[0].commands) <= most


def next_array(xp, rng, made):
    x = made[-1 - (len(made) > 1 and rng.random() < 0.2)]
    axis, n = int(rng.integers(2)), int(rng.integers(-4, 5))
    cut = x[abs(n) % len(x) :] if axis == 0 else x[:, abs(n) % x.shape[1] :]
    alike = next(y for y in made if y.shape == x.shape)
    return [
        lambda: xp.roll(x, n, axis=axis),
        lambda: xp.roll(x, n, axis=axis) - alike,
        lambda: xp.pad(x, ((axis, 1), (abs(n), 0)), constant_values=n) * 2,
        lambda: xp.concat([cut, x], axis=axis) + 1,
        lambda: (x.T, x[::-1], x[:, ::2], cut, x.reshape(x.shape[::-1]))[abs(n)],
        lambda: x - xp.max(x, axis=axis, keepdims=True),
        lambda: x + xp.sum(x * alike % 3) % 5,
    ][rng.integers(7)]()


def drawn(xp, seed, x):
    rng, made = np.random.default_rng(seed), [x]
    for _ in range(7):
        made.append(next_array(xp, rng, made))
    return made[-1] + 1


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(schedules, seed, monkeypatch):
    monkeypatch.setattr("xtensor._compile.passes.patching._SHORTEST", 1)
    a = np.random.default_rng(seed).integers(-3, 4, [(6, 8), (20, 132), (70, 3)][seed % 3], "int32")
    got = xt.compile(lambda x: drawn(xt, seed, x))(arr(a))
    np.testing.assert_array_equal(xt.to_numpy(got), drawn(np, seed, a))

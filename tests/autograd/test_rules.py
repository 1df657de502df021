"""First and second derivatives of every rule against finite differences."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor._core import dispatch, elementwise, elementwise_ops as ops, primitives
from xtensor.autograd import check_grad
from xtensor.autograd._tape import RULES

ANALYTIC = [
    "negative",
    "positive",
    "square",
    "reciprocal",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "atanh",
    "abs",
    "sign",
    "conj",
    "real",
    "imag",
]
CONSTANT = ["ceil", "floor", "trunc", "round"]
BINARY = ["add", "subtract", "multiply", "divide", "pow"]
REAL_BINARY = [
    "remainder",
    "floor_divide",
    "maximum",
    "minimum",
    "atan2",
    "hypot",
    "logaddexp",
    "copysign",
    "nextafter",
]


def sample(shape, dtype=float, seed=0):
    """Distinct values, away from zero, one and the other kinks."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(0.15, 0.85, shape)
    return arr(values + 1j * rng.uniform(0.15, 0.85, shape) if dtype is complex else values)


def test_every_primitive_has_a_rule():
    def may_give_floats(primitive):
        results = getattr(primitive, "results", None)
        return results is None or any(dtype.kind in "fc" for dtype in results.values())

    missing = [p for p in primitives.REGISTRY.values() if may_give_floats(p) and p not in RULES]
    assert missing == []


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", ANALYTIC)
def test_unary(name, dtype):
    check_grad(getattr(xt, name), sample(3, dtype), order=2)


@pytest.mark.parametrize("name", ["asin", "acos", "acosh", "asinh", "atan", "atanh", "sqrt", "log"])
def test_inverse_functions_in_every_quadrant(name):
    check_grad(getattr(xt, name), arr([2 + 1j, -2 + 1j, -2 - 1j, 2 - 1j, -0.3 + 3j, -0.3 - 3j]))


def test_other_unary():
    check_grad(xt.acosh, sample(3) + 1, order=2)
    check_grad(lambda x: elementwise.unary(ops.SIGMOID, x), sample(3) - 0.5, order=2)
    check_grad(lambda x: abs(x) * x, -sample(3), order=2)
    for name in CONSTANT:
        check(xt.grad(lambda x, name=name: xt.sum(getattr(xt, name)(x)))(sample(3)), np.zeros(3))


@pytest.mark.parametrize("name", BINARY + REAL_BINARY)
def test_binary_with_broadcasting_and_scalars(name):
    f = getattr(xt, name)
    check_grad(f, sample((2, 1)) * 3.3, sample(3, seed=1), order=2)
    check_grad(lambda x: f(x, 0.4) + f(0.6, x), sample(3), order=2)


@pytest.mark.parametrize("kinds", [(complex, complex), (float, complex), (complex, float)])
@pytest.mark.parametrize("name", BINARY)
def test_complex_binary(name, kinds):
    check_grad(getattr(xt, name), sample((2, 1), kinds[0]), sample(3, kinds[1], 1), order=2)


def write_twice(x):
    y = x * 2
    y[arr([1, 0, 1])] = xt.sin(x)
    y[:, arr([-1])] *= x[:, :1]
    return y


def write_through_mask(x):
    y = x * 2
    y[xt.real(x) > 0.5] = x[0, 0]
    mask = xt.real(x) < 0.4
    y[mask] = x[mask] ** 2
    return y


def write_parts(x):
    z = xt.astype(x, xt.complex128)
    z.imag[0] = xt.real(x[1])
    z.real[:, 1] *= 3
    return z * z


STRUCTURAL = {
    "sum": lambda x: xt.sum(x, axis=1),
    "sum keepdims": lambda x: xt.sum(x, axis=0, keepdims=True) * x,
    "mean": xt.mean,
    "var": lambda x: xt.var(x, axis=0, correction=1),
    "std": xt.std,
    "prod": lambda x: xt.prod(x, axis=0),
    "prod of all": xt.prod,
    "cumulative_sum": lambda x: xt.cumulative_sum(x, axis=1, include_initial=True),
    "cumulative_prod": lambda x: xt.cumulative_prod(x, axis=1),
    "diff": lambda x: xt.diff(x, n=2, prepend=x[:, :1]),
    "where": lambda x: xt.where(xt.real(x) > 0.5, x * x, x[0]),
    "slices": lambda x: x[::-1, 1:] * x[1, :3],
    "transpose": lambda x: xt.reshape(x.T, (2, 6)),
    "flip": lambda x: xt.flip(x) * x,
    "broadcast": lambda x: xt.broadcast_to(x[:, None, :1], (3, 2, 4)),
    "concat": lambda x: xt.concat([x, xt.ones((3, 1)), x[:, :2] ** 2], axis=1),
    "stack": lambda x: xt.stack(xt.unstack(x)[::-1], axis=1),
    "roll": lambda x: xt.roll(x, (1, -1), axis=(0, 1)),
    "tile": lambda x: xt.tile(x, (2, 1, 2)),
    "repeat": lambda x: xt.repeat(xt.repeat(x, 2, axis=1), arr([2, 0, 1]), axis=0),
    "triangles": lambda x: xt.tril(x) + xt.triu(x, k=2),
    "meshgrid": lambda x: xt.meshgrid(x[0], x[:, 1]),
    "full": lambda x: xt.full((2, 2), x[0, 1]) + xt.full_like(x[:2, :2], x[2, 2]),
    "linspace": lambda x: xt.linspace(x[0, 0], x[1, 1], 4),
    "asarray": lambda x: (
        xt.asarray([[x[0, 0], 1.0], [x[1, 2], x[0, 0]]]),
        xt.asarray(x, copy=True),
    ),
    "take": lambda x: xt.take(x, arr([3, 0, 3, -1]), axis=1),
    "take_along_axis": lambda x: xt.take_along_axis(x, arr([[0, 0], [1, 3], [2, 1]])),
    "integer arrays": lambda x: x[arr([[0], [2]]), arr([1, 1, 3])],
    "mask": lambda x: x[xt.real(x) > 0.5],
    "indexed writes": write_twice,
    "masked writes": write_through_mask,
    "complex parts": write_parts,
    "matmul": lambda x: x @ x.T @ x[:, 0],
    "batched matmul": lambda x: xt.reshape(x, (3, 1, 2, 2)) @ xt.reshape(x[:2], (2, 2, 2)),
    "tensordot": lambda x: xt.tensordot(x, x * x, axes=((0,), (0,))),
    "vecdot": lambda x: xt.vecdot(x, x[0]),
    "overlapping windows": lambda x: x._view((2, 3, 2, 2), (4, 1, 4, 1)) ** 2,
    "empty": lambda x: xt.sum(x[:0] * 2) + xt.prod(x[:, :0], axis=1) + x[:, 0],
}
ORDERED = {
    "max": lambda x: xt.max(x, axis=1),
    "min": lambda x: xt.min(x, keepdims=True),
    "clip": lambda x: xt.clip(x, x[0, 0] * 0.9, 0.7),
    "sort": lambda x: (xt.sort(x, axis=0), xt.sort(x, descending=True)),
    "unique": lambda x: (xt.unique_values(x), xt.unique_all(x).values),
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", STRUCTURAL)
def test_structural(name, dtype):
    check_grad(STRUCTURAL[name], sample((3, 4), dtype), order=2)


@pytest.mark.parametrize("name", ORDERED)
def test_ordered(name):
    check_grad(ORDERED[name], sample((3, 4)), order=2)


def test_few_picks_from_a_long_array():
    def f(x):
        return x[arr([5, 900, 5])] * x[arr([5, 5, 7])] + xt.sum(x * x)

    check_grad(f, sample(1000), order=2)


def test_convolution():
    geometry = primitives.Convolution((2, 5, 4, 4), (3, 2, 2, 2), (2, 1), (1, 2), (1, 0), (0, 2), 2)

    def conv(x, w):
        return dispatch.apply(primitives.CONV, x, w, geometry=geometry)

    check_grad(conv, sample(geometry.image), sample(geometry.filter), order=3)


def test_astype_and_to_device(other_device):
    x = sample(3)
    g = xt.grad(lambda x: xt.sum(xt.astype(x, xt.float32).to_device(other_device) ** 2))(x)
    assert (g.device, g.dtype) == (x.device, xt.float64)
    check(g, 2 * xt.to_numpy(x), rtol=1e-6)
    check_grad(lambda x: xt.sin(x.to_device(other_device)), x, order=2)


@pytest.mark.parametrize("f", [xt.prod, xt.cumulative_prod], ids=["prod", "cumulative_prod"])
@pytest.mark.parametrize("values", [[2, 0, 3, 4, 5], [0, 2, 0, 3, 1], [1, 2, 3, 4, 0]])
def test_products_at_zeros(f, values):
    check_grad(f, arr(values, float), order=2)


def test_powers_at_zero():
    zero = xt.zeros(4)
    check(xt.grad(lambda x: xt.sum(x ** arr([0.0, 1, 2, 3])))(zero), [0, 1, 0, 0])
    check(xt.hessian(lambda x: xt.sum(x ** arr([0.0, 1, 2, 3])))(zero), np.diag([0, 0, 2, 0]))
    check(xt.grad(lambda x: xt.sum(x**0 + x**1))(zero), np.ones(4))
    check(xt.grad(lambda y: xt.sum(zero**y))(arr([0.0, 0.5, 1, 2])), np.zeros(4))
    check_grad(lambda x, y: x**y, arr([0.7]), arr([0.0]), order=2)


def test_zero_cotangent_absorbs_infinities_and_nans():
    x = arr([0.0, -1.0, 4.0, np.inf, np.nan])
    for f, slope in [(xt.sqrt, 0.25), (xt.log, 0.25), (lambda x: 16 / x, -1), (lambda x: x * x, 8)]:
        g = xt.grad(lambda x, f=f: xt.sum(xt.where(x == 4, f(x), 0)))(x)
        check(g, [0, 0, slope, 0, 0])
        check(xt.grad(lambda x, f=f: f(x)[2])(x), [0, 0, slope, 0, 0])
    check(xt.hessian(lambda x: xt.sqrt(x)[1])(arr([0.0, 4.0])), [[0, 0], [0, -1 / 32]])


def test_logaddexp_at_ties_and_infinities():
    check_grad(xt.logaddexp, arr([1.0]), arr([1.0]), order=2)
    g = xt.grad(lambda x: xt.sum(xt.logaddexp(x, arr([-np.inf, -np.inf, 1e4]))))
    check(g(arr([-np.inf, 0.0, 0.0])), [0.5, 1, 0])


def test_complex_gradient_follows_pytorch():
    check(xt.grad(lambda z: xt.sum(abs(z) ** 2))(arr([1 + 2j])), [2 + 4j], rtol=1e-14)
    check(xt.grad(lambda z: xt.sum(xt.real(z * (3 + 1j))))(arr([1 + 2j])), [3 - 1j])

"""Forward mode keeps no tape, and nests with everything."""

import concurrent.futures
import gc
import itertools
import tracemalloc
import types

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import linalg, nn
from xtensor._core import dispatch
from xtensor._core.primitives import CALL
from xtensor.autograd import check_grad, detect_anomaly


def along(f, x, v=None):
    return xt.jvp(f, (x,), (xt.ones_like(x) if v is None else v,))[1]


@xt.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (cube(x), x), lambda x, g: (3 * x * x * g,))


def through_writes(u):
    u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    u[xt.asarray([0, 5])] = u[3] * u[4]
    return u


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    "step",
    [
        lambda u: u + 0.01 * xt.sin(u),
        through_writes,
        lambda u: u / xt.max(u),
        lambda u: cube(u) / 2,
    ],
)
def test_memory_does_not_grow_with_the_steps(step):
    x = xt.linspace(0.1, 1.0, 20_000)

    def peak(steps):
        def f(u):
            u = u.copy()
            for _ in range(steps):
                u = step(u)
            return u

        gc.disable()
        tracemalloc.start()
        try:
            results = xt.jvp(f, (x,), (x,))
            left, most = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
        assert left < (len(results) + 0.9) * x.nbytes
        return most

    assert peak(40) < peak(4) + x.nbytes


MODES = {"jvp": lambda f: lambda x: along(f, x), "grad": xt.grad}


def by_write(x):
    work = xt.zeros(3)
    work[1] = x
    work[1:] *= x
    work[xt.asarray([2, 1])] = work[xt.asarray([1, 1])] * x
    return work[2]


CUBES = {
    "a custom rule": cube,
    "writes": by_write,
    "a determinant": lambda x: linalg.det(x * xt.eye(3)),
    "a solver": lambda x: linalg.solve(xt.eye(2) / x, x * x * xt.ones(2))[0],
    "a product": lambda x: xt.prod(xt.broadcast_to(x, (3,))),
    "complex numbers": lambda x: abs(x * xt.exp(1j * x)) * (xt.sign(x + 0j) * x * x).real,
}


@pytest.mark.parametrize("name", CUBES)
def test_the_modes_nest_in_any_order(name):
    for order, want in ((1, 12), (2, 12), (3, 6)):
        for modes in itertools.product(MODES.values(), repeat=order):
            f = CUBES[name]
            for mode in modes:
                f = mode(f)
            check(f(arr(2.0)), want, rtol=1e-4)


@pytest.mark.parametrize("name", ["a custom rule", "writes"])
def test_it_can_be_compiled(name):
    twice = MODES["jvp"](MODES["jvp"](CUBES[name]))
    check(xt.compile(twice)(arr(2.0)), 12, rtol=1e-6)
    check(along(xt.compile(CUBES[name]), arr(2.0)), 12, rtol=1e-6)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MODES.values(), repeat=2)))
def test_perturbations_are_not_confused(outer, inner):
    check(outer(lambda x: x * inner(lambda y: x + y)(x))(arr(3.0)), 1)
    # The inner variable comes first, and its slope is made of the result.
    check(outer(lambda x: inner(lambda y: xt.hypot(y, x))(arr(3.0)))(arr(4.0)), -12 / 125, 1e-6)
    check(outer(lambda x: inner(lambda y: y * y * xt.stop_gradient(x))(x))(arr(3.0)), 6)


def test_a_tangent_can_be_differentiated():
    check_grad(lambda x, v: along(lambda y: xt.sort(xt.sin(y) / y), x, v), *arr([[1.0, 2], [3, 4]]))


def test_tangents_are_promoted_and_broadcast_into_new_arrays():
    def f(x):
        wide, same = x + xt.zeros((2, 2), dtype=xt.complex64), x + 1
        kept = same + 1
        same[0] = 0
        return x, x, wide, same, same, kept, x[::-1]

    x, v = arr([1, 2], np.float32), arr([3, 4], np.float32)
    tangents = along(f, x, v)
    wanted = [3, 4], [3, 4], [[3, 4], [3, 4]], [0, 4], [0, 4], [3, 4], [4, 3]
    for got, want in zip(tangents, wanted, strict=True):
        check(got, want)
        got[...] = -1
    assert tangents[2].dtype == xt.complex64
    check(v, [3, 4])


def test_the_function_may_write_to_the_given_tangent():
    v = arr([1.0, 2.0])

    def f(x):
        v[...] = 0
        return 2 * x

    check(along(f, xt.ones(2), v), [2, 4])


def test_a_zero_tangent_annihilates():
    check(along(xt.sqrt, arr([0.0, 4.0]), arr([0.0, 1.0])), [0, 0.25])
    check(along(lambda x: xt.where(x > 0, xt.log(x), 0.0), arr([0.0, 2.0])), [0, 0.5])
    check(xt.jvp(xt.multiply, (arr(np.inf), arr(2.0)), (arr(1.0), None))[1], 2)


def test_a_missing_derivative_matters_only_if_the_output_needs_it():
    opaque = xt.custom_vjp(lambda x: 2 * x)
    opaque.defvjp(lambda x: (opaque(x), None), lambda _, g: (xt.asarray(2 * float(g)),))

    def through_memory(x):
        work = xt.zeros(2)
        work[0] = opaque(x)
        return xt.sum(work)

    check(along(lambda x: x * xt.stop_gradient(opaque(x)) * (opaque(x) > 0), arr(3.0)), 6)
    with pytest.raises(xt.GradientError, match="would lose the gradient"):
        along(through_memory, arr(3.0))
    with pytest.raises(xt.GradientError, match="defective"):
        xt.to_numpy(along(linalg.eigvals, arr([[1.0, 1], [0, 1]])))


@pytest.mark.parametrize("outer", MODES.values())
@pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals, lambda x: linalg.eigh(x)[0]])
def test_a_lone_value_has_second_derivatives_though_others_repeat(outer, values):
    a, v = arr(np.diag([1.0, 1, 3])), arr([[0.0, 0, 1], [0, 0, 0], [1, 0, 0]])
    check(outer(MODES["jvp"](lambda t: xt.max(values(a + t * v))))(arr(0.0)), 1, rtol=1e-5)


def test_a_module_takes_a_dict_of_tangents():
    layer, x = nn.Dense(2, 1), arr([[1.0, 2.0]], np.float32)
    tangents = {name: xt.ones_like(each) for name, each in layer.parameters().items()}
    check(xt.jvp(lambda m: m(x), (layer,), (tangents,))[1], [[4]])
    layer.helper = types.SimpleNamespace(other=nn.Dense(2, 1))
    check(xt.jvp(lambda m: m(x), (layer,), (tangents,))[1], [[4]])
    with pytest.raises(xt.GradientError, match="SimpleNamespace"):
        xt.jvp(lambda m: m(x) + m.helper.other(x), (layer,), (tangents,))


def test_threads_may_fill_one_array():
    def f(x):
        out = xt.zeros((8, 50_000), device=x.device)
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda n: out.__setitem__(n, cube(x) * n), range(8)))
        return out[:, 0]

    check(along(f, arr(1.0)), 3 * np.arange(8))


def test_anomalies_name_the_op():
    with detect_anomaly():
        with pytest.raises(FloatingPointError, match=r"gradient of sqrt made an inf.*xt.sqrt"):
            along(lambda x: xt.sqrt(x) + 1, arr([0.0]))
        check(along(xt.sqrt, arr([0.0, 4.0]), arr([0.0, 1.0])), [0, 0.25])
        check(along(lambda x: linalg.eigh(x).eigenvalues.sum(), xt.eye(2)), 2, rtol=1e-6)


def test_a_call_may_bring_its_own_pushforward():
    def twins(x):
        results = tuple(xt.stop_gradient(x) for _ in range(2))
        params = {"name": "twins", "kept": (), "pushforward": lambda _, ts: (ts[0], ts[0])}
        dispatch.record(CALL, (x,), params, results)
        results[0][0] = 0
        return (*results, x)

    check(xt.stack(along(twins, xt.ones(2))), [[0, 1], [1, 1], [1, 1]])


@pytest.mark.parametrize("outer", [xt.grad, lambda f: lambda x: xt.jvp(f, (x,), (x * x,))[1]])
@pytest.mark.parametrize("f", [xt.var, lambda x: nn.cross_entropy(x[None], xt.asarray([1]))])
def test_an_outer_transform_sees_the_tangent_of_a_rule(outer, f):
    x, v = xt.asarray([1.0, 2.0, 4.0]), xt.asarray([0.5, -1.0, 2.0])
    want = outer(lambda x: xt.sum(xt.grad(f)(x) * v))(x)
    check(outer(lambda x: xt.jvp(f, (x,), (v,))[1])(x), xt.to_numpy(want), rtol=1e-9, atol=1e-12)

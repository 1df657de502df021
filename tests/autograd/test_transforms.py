"""The transforms, their trees and their errors."""

import collections

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor._core.trees import Parameter, Stateful
from xtensor.autograd import check_grad, detect_anomaly


class Model(Stateful):
    def __init__(self):
        self.weight = Parameter([[1.0, 2.0], [3.0, 4.0]])
        self.layers = [{"tied": self.weight}]
        self.transposed = self.weight.T
        self.frozen = Parameter([5.0], trainable=False)
        self.calls = xt.zeros(())
        self.method = self.corner

    def corner(self):
        return self.weight[0, 0]


def test_gather_with_repeated_indices():
    rng = np.random.default_rng(6)
    rows = rng.choice([0, 2, 4, -1], size=3000)
    weights = rng.integers(1, 9, (3000, 2)).astype(np.float64)
    want = np.zeros((5, 2))
    np.add.at(want, rows, weights)
    i, w = arr(rows), arr(weights)
    check(xt.grad(lambda t: xt.sum(t[i] * w))(xt.ones((5, 2))), want)
    check(xt.grad(lambda t: xt.sum(xt.take(t, i, axis=0) * w))(xt.ones((5, 2))), want)


def test_tied_maxima_share_one_gradient():
    x = arr([[7.0, 1.0, 7.0, 7.0], [-2.0, -2.0, -2.0, -2.0], [0.0, 3.0, 2.999999, 1.0]])
    g = xt.grad(lambda x: xt.sum(xt.max(x, axis=1) * arr([3.0, 5.0, 0.5])))(x)
    check(g, [[1, 0, 1, 1], [1.25] * 4, [0, 0.5, 0, 0]])
    check(xt.grad(lambda x: xt.sum(xt.maximum(x, x)))(x), np.ones((3, 4)))


@pytest.mark.devices("cpu")  # others multiply in another order, which may be out of range itself
@pytest.mark.parametrize("factors", [[10.0] * 30 + [0.1] * 55, [0.3] * 60 + [3.0] * 100])
def test_prod_whose_last_factors_alone_are_out_of_range(factors):
    check(xt.grad(xt.prod)(arr(factors, "float32")), np.prod(factors) / factors, rtol=1e-3)


def test_prod_with_zeros():
    x = arr([[1.5, -2.0, 4.0], [5.0, 0.0, -3.0], [0.0, 7.0, 0.0]])
    g = xt.grad(lambda x: xt.sum(xt.prod(x, axis=1) * arr([1.0, 2.0, 3.0])))(x)
    check(g, [[-8.0, 6.0, -3.0], [0.0, -30.0, 0.0], [0.0, 0.0, 0.0]], atol=1e-12)


def test_nested_grad_keeps_levels_apart():
    def f(x):  # x**2 * cos(x**2)
        return x * xt.grad(lambda y: xt.sin(x * y))(x)

    p = 0.8
    value, slope = xt.value_and_grad(f)(arr(p))
    check(value, p**2 * np.cos(p**2), rtol=1e-12)
    check(slope, 2 * p * np.cos(p**2) - 2 * p**3 * np.sin(p**2), rtol=1e-12)
    check(xt.grad(xt.grad(lambda x: x * x * xt.stop_gradient(x)))(arr(p)), 2 * p, rtol=1e-12)
    check(xt.grad(xt.grad(xt.grad(xt.grad(xt.sin))))(p), np.sin(p), rtol=1e-12)


def test_each_argument_has_its_own_identity():
    x = xt.asarray([1.0, 2.0])
    a, b = xt.grad(lambda a, b: xt.sum(a * b * b), argnums=(0, 1))(x, x)
    check(a, [1, 4])
    check(b, [2, 8])
    check(xt.grad(lambda a: xt.sum(a * x))(x), [1, 2])


def test_gradients_are_new_writable_arrays():
    x = xt.ones((2, 2))
    a, b, unused = xt.grad(lambda a, b, _: xt.sum(a + b.T), argnums=[0, 1, -1])(x, x, x)
    xt.reshape(b, (4,), copy=False)[0] = 7
    a += 1
    check(a, np.full((2, 2), 2))
    check(b, [[7, 1], [1, 1]])
    check(unused, np.zeros((2, 2)))


def test_trees_and_auxiliary_data():
    pair = collections.namedtuple("pair", "left right")

    def f(tree, *, scale):
        value = tree["a"].left * tree["a"].right[0] * scale
        return value, {"twice": value * 2, "note": "text"}

    tree = {"a": pair(2.0, [np.float32(3)]), "nothing": None}
    (value, aux), g = xt.value_and_grad(f, has_aux=True)(tree, scale=10)
    check(value, 60.0)
    check(np.asarray(aux["twice"]), 120.0)
    assert aux["note"] == "text"
    assert g["nothing"] is None
    check(g["a"].left, 30.0)
    check(g["a"].right[0], 20.0, dtype=np.float32)


def test_module_gradient_and_state():
    def loss(model):
        model.calls += 1
        model.last = model.weight[1]
        paths = model.layers[0]["tied"][0, 1] + 2 * model.transposed[0, 1] + 3 * model.method()
        return paths * model.frozen[0]

    model = Model()
    g = xt.grad(loss)(model)
    assert list(g) == ["weight"]
    check(g["weight"], [[15, 5], [10, 0]])
    check(model.calls, 1.0)
    check(model.last, [3, 4])
    check_grad(lambda model: xt.sin(model.weight @ model.layers[0]["tied"]), model, order=2)


def test_write_to_a_parameter_is_refused():
    def loss(model):
        model.weight *= 2
        return xt.sum(model.weight)

    with pytest.raises(xt.GradientError, match="Parameter"):
        xt.grad(loss)(Model())


def test_jvp_vjp_jacobian_and_hessian():
    a, v = np.array([0.3, -1.2]), np.array([2.0, 5.0])

    def f(x):
        return xt.stack([x[0] * x[1], xt.sin(x[0]), x[1] ** 3])

    matrix = np.array([[a[1], a[0]], [np.cos(a[0]), 0], [0, 3 * a[1] ** 2]])
    check(xt.jacobian(f)(arr(a)), matrix, rtol=1e-14)
    check(xt.jvp(f, (arr(a),), (arr(v),))[1], matrix @ v, rtol=1e-14)
    check(xt.vjp(f, arr(a))[1](arr([1.0, 2, 3]))[0], [1, 2, 3] @ matrix, rtol=1e-14)
    check(xt.hessian(lambda x: xt.sum(f(x)))(arr(a)), [[-np.sin(a[0]), 1], [1, 6 * a[1]]], 1e-14)
    check(xt.jacobian(lambda x: xt.exp(1j * x))(arr(a)), np.diag(1j * np.exp(1j * a)), atol=1e-15)
    blocks = xt.hessian(lambda x, y: x * x * y, argnums=(0, 1))(2.0, 3.0)
    check(xt.asarray(blocks), [[6, 4], [4, 0]])


def test_jvp_of_trees_constants_and_integers():
    def f(tree):
        return {
            "y": tree["x"] ** 2,
            "same": tree["x"],
            "one": xt.ones(2),
            "n": xt.argmax(tree["x"]),
        }

    _, tangent = xt.jvp(f, ({"x": arr([3.0])},), ({"x": arr([0.5])},))
    check(tangent["y"], [3])
    check(tangent["same"], [0.5])
    check(tangent["one"], [0, 0])
    assert tangent["n"] is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: xt.grad(lambda x: x * 2)(x), "sum the output"),
        (lambda x: xt.grad(lambda x: float(x[0]))(x), "float"),
        (lambda x: xt.grad(lambda x: (x[0], x))(x), "has_aux"),
        (lambda x: xt.grad(lambda x: x[0], has_aux=True)(x), r"\(output, aux\)"),
        (lambda x: xt.grad(lambda x: x[0] * 1j)(x), "real floating"),
        (lambda x: xt.grad(xt.sum)(xt.arange(3)), "astype"),
        (lambda x: xt.grad(xt.sin)(3), "astype"),
        (lambda x: xt.grad(xt.sum, argnums=1)(x), "1 positional"),
        (lambda x: xt.grad(lambda x: np.asarray(x).sum())(x), "stop_gradient"),
        (lambda x: xt.grad(lambda x: np.from_dlpack(x * 2, device="cpu"))(x), "stop_gradient"),
        (lambda x: xt.jacobian(lambda z: z * z)(x * 1j), "no single Jacobian"),
        (lambda x: xt.jacobian(lambda x: (x, xt.argmax(x)))(x), "has_aux=True"),
        (lambda x: xt.jvp(xt.sin, x, x), "tuples"),
    ],
)
def test_errors_give_the_remedy_and_leave_nothing_behind(call, message):
    x = xt.ones(2)
    with pytest.raises(TypeError, match=message):
        call(x)
    x[0] = 3
    check(np.asarray(x), [3, 1])
    check(xt.grad(lambda x: xt.sum(x * x))(x), [6, 2])


def test_cotangent_of_the_wrong_form():
    _, pullback = xt.vjp(lambda x: {"y": x * 2}, xt.ones(2))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        pullback({"y": xt.ones(3)})
    with pytest.raises(ValueError, match="entries"):
        pullback({"z": xt.ones(2)})


def test_python_scalars_stop_the_gradient():
    check(xt.grad(lambda x: x * x.item() if x > 0 else -x)(3.0), 3.0)


def test_anomalies_name_the_op_and_the_line():
    def f(x):
        root = xt.sqrt(x)
        return xt.sum(root)

    with detect_anomaly():
        with pytest.raises(FloatingPointError, match=r"^sqrt made a NaN .*root = xt.sqrt"):
            xt.grad(f)(arr([-1.0]))
        with pytest.raises(FloatingPointError, match=r"gradient of sqrt made an inf.*root = xt"):
            xt.grad(f)(arr([0.0]))
        check(xt.grad(lambda x: xt.sqrt(x)[1])(arr([0.0, 4.0])), [0, 0.25])
        check(xt.exp(xt.full(1, -np.inf)), [0])

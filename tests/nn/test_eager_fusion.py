"""On a GPU back end these functions are one kernel each way. cpu runs them op by op."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import nn

pytestmark = pytest.mark.devices("cuda", "opencl")


def classes(x):
    return (xt.arange(x.size // x.shape[-1], device=x.device) * 7 % x.shape[-1]).reshape(
        x.shape[:-1]
    )


ROWS = {
    "softmax": nn.softmax,
    "log_softmax": lambda x: nn.log_softmax(x, axis=0),
    "cross_entropy": lambda x: nn.cross_entropy(x, classes(x), reduction="none"),
    "standardize": nn.layer_norm,
}
FUNCTIONS = ROWS | {
    name: getattr(nn, name) for name in ("relu", "relu6", "leaky_relu", "elu", "silu", "gelu")
}
LAYOUTS = {
    "one": lambda x: x[0, :1],
    "short": lambda x: x[:5, :3],
    "vectors": lambda x: x,
    "misaligned": lambda x: x[:, 1:-3],
    "transposed": lambda x: x[::-1].T,
    "broadcast": lambda x: xt.broadcast_to(x[:7, :1], (2, 7, 9)),
    "one long row": lambda x: x.reshape(-1),
}


def value_and_gradient(f, x):
    y, pullback = xt.vjp(f, x)
    return y, *pullback(xt.cos(xt.arange(y.size, device=x.device)).reshape(y.shape))


def agrees_with_cpu(f, values, layout=lambda x: x):
    here, there = (layout(xt.asarray(values, device=each)) for each in (None, "cpu"))
    for got, want in zip(f(here), f(there), strict=True):
        check(got, xt.to_numpy(want), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ROWS)
def test_rows_of_any_layout(name, layout, schedules):
    values = np.random.default_rng(0).normal(size=(260, 256)) * 4
    agrees_with_cpu(lambda x: value_and_gradient(FUNCTIONS[name], x), values, LAYOUTS[layout])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_corners_and_second_derivatives(name):
    f = FUNCTIONS[name]
    values = np.array([[0, 6, -0.0, 7], [-np.inf, 1, 1, -2], [np.nan, 2, 3, 4], [900, -900, 1, 2]])
    agrees_with_cpu(lambda x: value_and_gradient(f, x), values)
    agrees_with_cpu(
        lambda x: value_and_gradient(lambda x: value_and_gradient(f, x)[1] * x, x), values[::3] / 99
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_kernel_each_way_whose_source_other_shapes_share(name, device, monkeypatch):
    runtime, sources = device._backend.runtime, []
    program = runtime.program
    monkeypatch.setattr(runtime, "program", lambda text: sources.append(text) or program(text))
    monkeypatch.setattr(device._backend, "shortcuts", {})
    counts = set()
    for shape in [(9, 11), (10, 13), (12, 15)]:
        with xt.profile() as profile:
            value_and_gradient(FUNCTIONS[name], xt.ones(shape))
        assert [e.name for e in profile.events if name in e.name] == [name, f"{name} gradient"]
        counts.add(len(set(sources)))
    assert len(counts) == 1


@pytest.mark.parametrize("f", [nn.relu, nn.softmax])
def test_argument_and_result_may_be_overwritten(f):
    def overwriting(x):
        x = x * 2
        y = f(x)
        x[...] = -1
        y -= 5
        return y

    values = np.random.default_rng(0).normal(size=(3, 4))
    agrees_with_cpu(lambda x: value_and_gradient(overwriting, x), values)


def test_a_setting_may_be_an_array_with_a_gradient():
    x = arr([[-1.0, 2.0], [-3.0, -4.0]])
    by_slope = xt.grad(lambda slope: nn.leaky_relu(x, negative_slope=slope).sum())
    check(by_slope(arr(0.1)), -8)
    check(by_slope(arr([0.1, 0.2])), [-4, -4])
    check(nn.leaky_relu(x, negative_slope=np.float64(0.5)), [[-0.5, 2], [-1.5, -2]])


def test_a_bad_label_is_reported_on_every_call():
    for _ in range(2):
        with pytest.raises(IndexError, match="less than 3"):
            float(nn.cross_entropy(xt.ones((2, 3)), arr([0, 3])))

"""The generated CUDA C builds with NVRTC. This needs no GPU."""

import re

import numpy as np
import pytest

import xtensor as xt
from xtensor import nn
from xtensor._backends.cuda import nvrtc
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.products import Products
from xtensor._backends.kernels.runtime import Faults, Runtime
from xtensor._backends.kernels.schedule import Limits
from xtensor._backends.kernels.target import KernelTarget
from xtensor._core import primitives
from xtensor._core.elementwise_ops import Elementwise

pytestmark = pytest.mark.devices("cpu")


class BuildOnly(Runtime):
    """Builds what a GPU would be given, and runs nothing."""

    name = identity = "NVRTC"
    capacity = 80 << 30
    has_doubles = True
    limits = Limits("cuda", True, 256, 132, 48 << 10)

    def __init__(self):
        super().__init__()
        self.cubins = {}

    def program(self, source):
        if source not in self.cubins:
            self.cubins[source] = nvrtc.build(source, "80")

    def read(self, source, data):
        data[...] = 0

    def time(self, work):
        return 0.0

    def pool_bytes(self):
        return 0, 0

    allocate = take = release_pool = overlap = write = launch = finish = lambda *_: 0


def arity(op):
    return (
        max("abcd".index(name) for name in re.findall(r"\b[a-d]\b", str(op.c_forms.values()))) + 1
    )


@pytest.fixture
def cubins():
    device = object.__new__(xt.Device)
    device.kind, device.index = "nvrtc", 0
    runtime = BuildOnly()
    device._backend = backend = KernelBackend(
        Launcher(runtime, Faults(device, runtime)), Products()
    )
    backend.target = KernelTarget(backend)
    with xt.default_device(device):
        yield device._backend.runtime.cubins
    assert all(cubin.startswith(b"\x7fELF") for cubin in device._backend.runtime.cubins.values())


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "int8",
        "uint64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ],
)
def test_every_elementwise_op(name, cubins):
    dtype = getattr(xt, name)
    table = [op for op in primitives.REGISTRY.values() if isinstance(op, Elementwise)]
    table = [op for op in table if dtype in op.results and not op.raises and op.name != "where"]

    def everything(x):
        params = {op: {"shape": x.shape, "dtype": op.results[dtype]} for op in table}
        return [xt._core.dispatch.apply(op, *[x] * arity(op), **params[op]) for op in table]

    assert len(xt.compile(everything)(xt.empty(1001, dtype=dtype))) > 15
    assert cubins


@pytest.mark.parametrize("dtype", [xt.float32, xt.complex128, xt.int16, xt.bfloat16], ids=str)
def test_eager_kernels(dtype, cubins):
    x, index = xt.ones((300, 400), dtype=dtype), xt.arange(5)
    x[index] = xt.cumulative_sum(x, axis=0, dtype=dtype)[index]
    results = [x @ x.T, x @ x[0], xt.sum(x), xt.prod(x, axis=0), xt.nonzero(x[:4])]
    if dtype is not xt.complex128:
        results += [xt.argmax(x, axis=1), xt.sort(x), xt.searchsorted(x[0], x[1]), xt.min(x.T)]
        results.append(xt.median(xt.ones(1 << 20, dtype=dtype)))
    assert len(cubins) > len(results)


@pytest.mark.parametrize("way", ["eager", "compiled", "shared"])
def test_training_step(way, cubins, request):
    if way == "shared":
        request.getfixturevalue("shared_kernels")
    layers = nn.Conv2d(4, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dense(72, 10)
    model = nn.Sequential(*layers, nn.Dropout(0.5), nn.LayerNorm(10))

    def step(model, opt, x, y):
        opt.step(model, xt.grad(lambda m: nn.cross_entropy(m(x), y))(model))

    images, labels = xt.asarray(np.ones((64, 8, 8, 4), np.float32)), xt.zeros(64, dtype=xt.int64)
    (step if way == "eager" else xt.compile(step))(model, nn.optim.Adam(model), images, labels)
    assert len(cubins) > 8


@pytest.mark.parametrize("dtype", [xt.float32, xt.complex128], ids=str)
def test_loops_in_one_kernel(dtype, cubins, monkeypatch):
    conditions = [False, True]
    monkeypatch.setattr("xtensor._control.until.is_any", lambda _: conditions.pop())

    def run(u, table):
        def step(state, row):
            u, count = state
            return (xt.roll(xt.sin(u), 1) * table[count] + row, count + 1), xt.sum(u)

        u, sums = xt.scan(step, (u, 0), table)
        return sums, xt.while_loop(lambda u: abs(u[0]) < 9, lambda u: u * u, u[0])

    ones = xt.ones((100, 3), dtype=dtype)
    xt.compile(xt.vmap(run, (0, None)))(ones, ones)
    assert sum("trip += direction" in source for source in cubins) == 2


def test_inner_loops(cubins, monkeypatch):
    monkeypatch.setattr("xtensor._compile.stepping.is_any", lambda _: False)

    def step(u, _):
        u, path = xt.scan(lambda u, _: (xt.sin(u), u), u, length=300)
        return xt.while_loop(lambda u: u < 9, lambda u: u + 1, u), path

    xt.compile(xt.vmap(lambda u: xt.scan(step, u, length=50)))(xt.ones(100))
    assert sum("--fuel" in source for source in cubins) == 1


@pytest.mark.parametrize("dtype", [xt.float16, xt.float64], ids=str)
def test_attention_and_depthwise_convolution(dtype, cubins):
    def loss(x, mask, w):
        options = {"mask": mask, "is_causal": True, "offset": xt.asarray(1), "dropout_p": 0.1}
        y = nn.scaled_dot_product_attention(x, x, x, **options)
        return nn.conv2d(y, w, groups=72).sum()

    shapes = (2, 3, 50, 72), (50, 50), (3, 3, 1, 72)
    xt.grad(loss, (0, 2))(*(xt.ones(shape, dtype=dtype) for shape in shapes))
    assert sum("DECLARE_TILES" in source for source in cubins) == 2
    assert sum("#define CHANNELS" in source for source in cubins) == 3

"""Each mapped function of NumPy's gives on our arrays what it gives on its own, on the device."""

import functools
import itertools
import os
import re
from unittest import mock

import numpy as np
import pytest
from numpy_cases import CASES, DATA

import xtensor as xt
from xtensor._numpy import operands, protocols, rows, table

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
# Their shapes, dtypes or checks depend on values.
READS = (
    r"nonzero|argwhere|unique|where\(m\)|bincount|repeat\(b, k|delete\(y|lstsq|eig(vals)?\(|, m, 2"
)
TRUTHS = "allclose|array_equal"
EVERY = 1 if os.environ.get("XTENSOR_WIDE_TESTS") else 40  # OpenCL builds kernels for each case


def is_mapped(case):
    name = re.match(r"np\.([\w.]+)\(", case)
    function = name and table._numpys(name[1])
    return function not in table.FUNCTIONS or table.row_of(function)


MAPPED = list(filter(is_mapped, CASES))


@pytest.fixture(autouse=True)
def no_host(monkeypatch):
    def refuse(name, *rest, **options):
        operands.on_host(name, *rest, **options)  # which may raise NumPy's own error
        raise AssertionError(f"{name} went to the host")

    monkeypatch.setattr(protocols, "on_host", refuse)


@functools.cache
def as_function(case):
    return eval(f"lambda new, {', '.join(inputs(case))}: {case}", {"np": np})


def evaluate(case, arrays):
    like = next(iter(arrays.values()))
    return as_function(case)(
        lambda shape, dtype=float: np.zeros_like(like, dtype, shape=shape), **arrays
    )


def inputs(case):
    names = [name for name in DATA if re.search(rf"(?<![.'])\b{name}\b", case)]
    return {name: DATA[name].copy() for name in names or "a"}


def ours(arrays):
    return {name: xt.asarray(x, copy=True) for name, x in arrays.items()}


def leaves(result):
    return [*result] if isinstance(result, (tuple, list)) else [result]


def same(got, want, case):
    rtol = 1e-5 if "float32" in case else 1e-10
    for x, y in zip(leaves(got), leaves(want), strict=True):
        assert isinstance(x, xt.Array) or re.search(TRUTHS, case)
        np.testing.assert_allclose(np.asarray(x), y, rtol, rtol / 100, strict=True)


def check_values(case, device):
    given = ours(inputs(case))
    with xt.default_device("cpu"):  # what a call creates must follow its operands
        got = evaluate(case, given)
    assert all(x.device is device for x in leaves(got) if isinstance(x, xt.Array))
    same(got, evaluate(case, inputs(case)), case)
    same(list(given.values()), list(inputs(case).values()), "")


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("case", MAPPED)
def test_values(case, device):
    check_values(case, device)


@pytest.mark.devices("opencl")
@pytest.mark.parametrize("case", MAPPED[::EVERY])
def test_values_without_downloads(case, device):
    check_values(case, device)
    given, backend = ours(inputs(case)), device._backend
    with mock.patch.object(backend, "download", wraps=backend.download) as download:
        evaluate(case, given)
    if not re.search("svd|eig|pinv|rank|lstsq|cond", case):  # linalg.md says where those compute
        assert all(call.args[0].size == 1 for call in download.call_args_list)


@pytest.mark.devices("cpu")
def test_the_cases_use_every_argument(monkeypatch):
    seen, bind = {}, rows.Row._bind

    def noting(row, args, options):
        named = bind(row, args, options)
        seen.setdefault(row.name, set()).update(named)
        return named

    monkeypatch.setattr(rows.Row, "_bind", noting)
    for case in MAPPED:
        evaluate(case, ours(inputs(case)))
    # NumPy 2.2 lacks `sorted`, and loses `out` in two of its own transforms.
    excused = {"unique": {"sorted"}, "fft.ifft2": {"out"}, "fft.irfft2": {"out"}}
    unused = {
        row.name: row.parameters.keys() - seen.get(row.name, set()) - excused.get(row.name, set())
        for function, row in table.FUNCTIONS.items()
        if table.row_of(function)
    }
    assert not {name: left for name, left in unused.items() if left}


def check_gradient(case):
    """Along one direction, backward and forward, against differences of NumPy's own results."""
    data, rng = inputs(case), np.random.default_rng(1)
    moved = {name: x for name, x in data.items() if x.dtype.kind == "f"}
    direction = {name: rng.normal(size=x.shape) for name, x in moved.items()}
    results = leaves(evaluate(case, inputs(case)))
    weights = [np.isfinite(y) * rng.normal(size=np.shape(y)) for y in results]
    if not moved or not any(np.asarray(y).dtype.kind in "fc" for y in results):
        return

    def loss(arrays, rest):
        pairs = zip(leaves(evaluate(case, rest | arrays)), weights, strict=True)
        return sum(np.sum(np.where(w != 0, y, 0) * w * (1 + 1j)).real for y, w in pairs)

    h, rtol = (1e-3, 2e-2) if "float32" in case else (1e-6, 1e-5)
    up, down = ({n: x + step * direction[n] for n, x in moved.items()} for step in (h, -h))
    want = (loss(up, data) - loss(down, data)) / (2 * h)
    rest = ours(data)
    slopes = xt.grad(loss)(ours(moved), rest)
    got = sum(np.sum(np.where(np.isnan(moved[n]), 0, slopes[n]) * direction[n]) for n in moved)
    forward = xt.jvp(lambda arrays: loss(arrays, rest), (ours(moved),), (ours(direction),))[1]
    np.testing.assert_allclose([float(got), float(forward)], want, rtol, 1e-7)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("case", MAPPED)
def test_gradients(case):
    check_gradient(case)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("case", [c for c in MAPPED if not re.search(READS, c)][:: min(EVERY, 12)])
def test_mapped_over_rows(case):
    data = inputs(case)
    batch = {name: xt.asarray(np.stack([x, x])) for name, x in data.items()}

    as_function(case)

    def as_arrays(arrays):
        return [xt.asarray(y) for y in leaves(evaluate(case, arrays))]

    same([y[1] for y in xt.vmap(as_arrays)(batch)], evaluate(case, data), case)


@pytest.mark.parametrize("case", [c for c in MAPPED if not re.search(READS, c)][7::110])
def test_compiled(case):
    as_function(case)
    compiled = xt.compile(lambda arrays: evaluate(case, arrays))
    for _ in range(2):
        same(compiled(ours(inputs(case))), evaluate(case, inputs(case)), case)


UFUNCS = sorted((f for f in table.UFUNCS if not f.signature), key=lambda f: f.__name__)
DTYPES = ["bool", "int8", "uint8", "int64", "float16", "float32", "float64"]


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_ufuncs_have_numpys_dtypes_and_values(ufunc):
    first, second = np.array([-7.5, -1, 0.5, 2, 27]), np.array([2, 3, 1.5, 1, 4])
    for kinds in itertools.product(DTYPES, *[[*DTYPES, int, float]] * (ufunc.nin - 1)):
        given = [
            (abs(x) if kind == "uint8" else x).astype(kind) if isinstance(kind, str) else kind(2)
            for x, kind in zip((first, second), kinds, strict=False)
        ]
        if ufunc is np.reciprocal:
            given = [second.astype(kinds[0])]
        mine = [xt.asarray(x) if isinstance(x, np.ndarray) else x for x in given]
        try:
            want = leaves(ufunc(*given))
        except TypeError:
            with pytest.raises(TypeError):
                ufunc(*mine)
            continue
        for x, y in zip(leaves(ufunc(*mine)), want, strict=True):
            rtol = 4 * np.finfo(y.dtype).eps if y.dtype.kind == "f" else 0
            np.testing.assert_allclose(np.asarray(x), y, rtol, strict=True, err_msg=str(kinds))
    if "d" * ufunc.nin + "->d" in "".join(ufunc.types) and ufunc is not np.nextafter:
        shift = " + 1" if ufunc is np.acosh else ""
        check_gradient(f"np.{ufunc.__name__}(a{shift}{', w' * (ufunc.nin - 1)})")

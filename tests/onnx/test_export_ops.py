"""The standard's functions mean the same in an exported file."""

import itertools

import numpy as np
import pytest
from onnx_support import agree, normal, round_trip, runtime
from programs import Program

import xtensor as xt
import xtensor.onnx

pytestmark = pytest.mark.devices("cpu")  # a trace is the same on every device

UNARY = (
    "abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite isinf isnan "
    "log log1p log2 log10 logical_not negative positive real reciprocal round sign signbit sin "
    "sinh sqrt square tan tanh trunc"
)
COMPARISONS = "equal greater greater_equal less less_equal not_equal maximum minimum"
BINARY = (
    f"add multiply subtract divide floor_divide remainder logical_and logical_xor {COMPARISONS}"
)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-20, -1e-9, 1e-3, 0.1, 0.5, -0.5, 0.999, 1.0, -1.0]
SPECIAL += [1.5, 2.5, -2.0, 3.0, -7.25, 30.0, -88.0, 1e10, -1e30]


def pairs(values, dtype):
    return tuple(np.array(list(itertools.product(values, repeat=2)), dtype).T.copy())


def extremes(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 63, 64, 100, info.max, info.max - 1, info.max // 3, info.min]
    return values + [-1, -2, -7, info.min + 1] * (info.min < 0)


def check_fixed(f, path, *args, tolerance=0.0, absolute=0.0):
    round_trip(f, path, lambda n: args, (0,), tolerance, absolute, batch_axes=None)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name, dtype, tmp_path):
    values = [x for x in SPECIAL if name not in ("sin", "cos", "tan") or not 1e5 < abs(x) < np.inf]
    tolerance = 2e-6 if dtype == "float32" else 1e-14
    check_fixed(
        getattr(xt, name), tmp_path / "f.onnx", np.array(values, dtype), tolerance=tolerance
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", f"{BINARY} atan2 copysign hypot logaddexp pow".split())
def test_binary(name, dtype, tmp_path):
    tolerance, absolute = 2e-6 if dtype == "float32" else 1e-14, 1e-37
    args = pairs(SPECIAL, dtype)
    f = getattr(xt, name)
    check_fixed(f, tmp_path / "f.onnx", *args, tolerance=tolerance, absolute=absolute)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nextafter_is_exact(dtype, tmp_path):
    info = np.finfo(dtype)
    edges = [info.max, info.tiny, 2 * info.tiny, info.smallest_subnormal, info.tiny / info.eps, 4]
    check_fixed(xt.nextafter, tmp_path / "f.onnx", *pairs(SPECIAL + edges, dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact(dtype, tmp_path):
    names = f"{BINARY} bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    unary = "abs negative sign square bitwise_invert ceil round isnan isfinite"

    def f(a, b):
        results = [getattr(xt, name)(a, b) for name in names.split()]
        results += [getattr(xt, name)(a) for name in unary.split()]
        return [*results, a**3, a ** (b & 127), a // 3, xt.clip(a, 2, 50), xt.where(a > b, a, 1)]

    check_fixed(f, tmp_path / "f.onnx", *pairs(extremes(dtype), dtype))


def test_bools_and_casts(tmp_path):
    def f(a, b, x):
        names = f"add multiply bitwise_and logical_or logical_xor {COMPARISONS}".split()
        casts = [xt.astype(x, getattr(xt, name)) for name in ("bool", "int8", "int64", "float32")]
        return [getattr(xt, name)(a, b) for name in names], ~a, xt.where(a, b, ~b), casts, a * x

    check_fixed(f, tmp_path / "f.onnx", *pairs([0, 1], bool), np.array([0, -2.7, 0.3, 9.9]))


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "bool", "int8", "int32", "int64", "uint64"]
)
def test_reductions_and_sorting(dtype, tmp_path):
    is_float = dtype.startswith("float")
    choices = [np.nan, np.inf, -np.inf, *range(-4, 16)] if is_float else [0, 1]
    choices = extremes(dtype) if "int" in dtype else choices
    x = np.random.default_rng(0).choice(np.array(choices, dtype), (4, 3, 9))

    def f(x):
        results = []
        for axis in (None, 0, -1, (0, 2), ()):
            functions = (xt.sum, xt.max, xt.min, xt.any, xt.all, xt.count_nonzero)
            results += [each(x, axis=axis, keepdims=axis == 0) for each in functions]
        for axis in (0, -1):
            functions = (xt.argmax, xt.argmin, xt.cumulative_sum, xt.cumulative_prod, xt.prod)
            results += [each(x, axis=axis) for each in functions]
            for each, descending in itertools.product((xt.sort, xt.argsort), (False, True)):
                results.append(each(x, axis=axis, descending=descending))
        edges = xt.sort(x[0].reshape(-1))
        results.append(xt.top_k(x, 2).indices)
        return results, xt.argmax(x), [xt.searchsorted(edges, x, side=s) for s in ("left", "right")]

    check_fixed(f, tmp_path / "f.onnx", x, tolerance=1e-6)


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def in_place(x):
    x[:, 1:] += x[:, :-1]
    return x


ARRANGEMENTS = {
    "itself": lambda x: (x, x),
    "slices": lambda x: (x[:, 1:3], x[:, ::-1, ::2], x[..., -1], x[:, None, 2, 4:0:-2], x[:, :0]),
    "batch_slices": lambda x: (x[0], x[-1], x[1:], x[:-1, 2], x[::-1], x[::2], x[1::2, 1]),
    "halves": lambda x: x[: len(x) // 2] * 2,
    "transposes": lambda x: (x.mT, xt.moveaxis(x, 0, -1), xt.permute_dims(x, (1, 0, 2))[1:, :, 2]),
    "reshapes": lambda x: (x.reshape(-1), x.reshape(-1, 8)[:, 3:], x.mT.reshape(len(x), -1)),
    "joins": lambda x: (xt.concat([x, x]), xt.stack([x, -x], axis=2), xt.concat([x, x], axis=None)),
    "unstack": lambda x: xt.unstack(x, axis=1),
    "broadcasts": lambda x: (xt.broadcast_to(x[:, :1], (2, len(x), 3, 6)), x[:, None] - x),
    "repeats": lambda x: (xt.repeat(x, 2, axis=0), xt.tile(x, (2, 1, 2)), xt.repeat(x, 3)),
    "rolls": lambda x: (xt.roll(x, 2, axis=-1), xt.roll(x, 1, axis=0), xt.flip(x)),
    "triangles": lambda x: (xt.tril(x), xt.triu(x, k=1), xt.linalg.diagonal(x), xt.linalg.trace(x)),
    "statistics": lambda x: (xt.mean(x), xt.var(x, axis=0), xt.std(x, correction=1), xt.diff(x)),
    "along_batch": lambda x: (xt.cumulative_sum(x, axis=0), xt.sort(x, axis=0), xt.argmax(x)),
    "products": lambda x: (x @ x.mT, x @ x[0].T, x[:, 0] @ x[:, 1].T, x @ x[0, 0], xt.vecdot(x, x)),
    "contractions": lambda x: (
        xt.tensordot(x, x, axes=((0,), (0,))),
        xt.einsum("bij,bik->bjk", x, x),
    ),
    "take": lambda x: (x[:, [3, -1, 0]], x[:, [[0], [2]], [-1, 1]], xt.take(x, [0, -1], axis=0)),
    "take_along": lambda x: xt.take_along_axis(x, xt.argsort(x, axis=1) - 4, axis=1),
    "rows": lambda x: x[xt.arange(len(x)), xt.argmax(x[:, :, 0], axis=1)],
    "writes": lambda x: (written(x, (..., slice(1, 5, 2)), 7), written(x, 0, x[-1, 1])),
    "puts": lambda x: written(x, (slice(None), [1, -1, 1]), x[:, :3]),
    "mask": lambda x: written(x, x > 0, 0.5),
    "in_place": in_place,
    "pad": lambda x: (xt.pad(x, ((0, 0), (1, 2), (0, 1))), xt.pad(x[0], 2, mode="reflect")),
    "creation": lambda x: (
        xt.eye(len(x)),
        xt.ones_like(x),
        xt.linspace(0, 1, len(x)),
        xt.arange(3),
    ),
    "scalars": lambda x: (x * len(x), x * (1 / len(x)), x * len(x) ** -0.5, x / (len(x) ** 2 + 1)),
    "uploads": lambda x: (
        xt.asarray(np.arange(len(x))[::-1]),
        xt.asarray([len(x), 2.0, 1 / len(x)]),
    ),
    "grown_uploads": lambda x: x * xt.asarray(np.full((len(x), 4, 1), 1 / len(x), np.float32)),
    "gradient": xt.grad(lambda x: xt.sum(xt.tanh(x[:, [0, 0, 2], 1:]) ** 2)),
    "norms": lambda x: [xt.linalg.vector_norm(x, axis=-1, ord=p) for p in (1, 2, 3, xt.inf)],
    "unit_length": lambda x: x / xt.linalg.matrix_norm(x, keepdims=True),
    "special": lambda x: (xt.special.erf(x), xt.special.logsumexp(x, 1), xt.special.expit(x)),
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_with_a_variable_batch(name, tmp_path):
    sizes = (4, 1, 2, 6, 7, 300 if name != "broadcasts" else 24)
    round_trip(ARRANGEMENTS[name], tmp_path / "f.onnx", lambda n: [normal(n, 4, 6)], sizes, 2e-4)


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_of_views_and_writes(seed, tmp_path):
    program, args = Program(seed), [normal(4, 3, 5, dtype=float), normal(6, 4, dtype=float)]
    check_fixed(
        lambda *xs: program(xt, *xs), tmp_path / "f.onnx", *args, tolerance=1e-9, absolute=1e-9
    )


@pytest.mark.parametrize("bad", [3, -4])
def test_a_bad_index_is_still_an_error(bad, tmp_path):
    path, x, good = tmp_path / "f.onnx", normal(2, 3, 3), np.array([0, -3])
    xtensor.onnx.export(lambda x, i: x[:, i, i[::-1]], path, x, good, batch_axes=(0, None))
    agree(runtime(path)(x, good), x[:, good, good[::-1]])
    with pytest.raises(Exception, match="out of data bounds"):
        runtime(path)(x, np.array([0, bad]))

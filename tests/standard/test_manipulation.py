"""Functions that rearrange arrays, and the products of the main namespace."""

import numpy as np
import pytest
from standard.samples import DTYPES, LAYOUTS, both, equal, same, sample
from support import arr

import xtensor as xt

VIEWS = {
    "broadcast_to": lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[..., :1], x)[0],
    "expand_dims": lambda xp, x: xp.expand_dims(x, axis=(-1, 1)),
    "flip": lambda xp, x: xp.flip(x, axis=(0, -1)),
    "matrix_transpose": lambda xp, x: xp.matrix_transpose(x),
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, 2), (-1, 1)),
    "permute_dims": lambda xp, x: xp.permute_dims(x, (1, -1, 0)),
    "squeeze": lambda xp, x: xp.squeeze(x[:, :1, None], axis=(1, 2)),
    "unstack": lambda xp, x: xp.unstack(x, axis=1)[-1],
}
COPIES = {
    "concat": lambda xp, x: xp.concat([x, x[:, :0], x[:, ::-2]], axis=-2),
    "concat_flat": lambda xp, x: xp.concat([x, x.T], axis=None),
    "concat_one": lambda xp, x: xp.concat([x]),
    "stack": lambda xp, x: xp.stack([x, xp.flip(x)], axis=-1),
    "repeat": lambda xp, x: xp.repeat(x, 2, axis=1),
    "repeat_flat": lambda xp, x: xp.repeat(x, 1),
    "repeat_none": lambda xp, x: xp.repeat(x, 0, axis=0),
    "repeat_each": lambda xp, x: xp.repeat(x, xp.arange(x.shape[1]) % 3, axis=1),
    "reshape": lambda xp, x: xp.reshape(x, (x.shape[1], -1), copy=True),
    "roll": lambda xp, x: xp.roll(x, (1, -9), axis=(0, 2)),
    "roll_flat": lambda xp, x: xp.roll(x, 5),
    "roll_none": lambda xp, x: xp.roll(x, 0, axis=1),
    "tile": lambda xp, x: xp.tile(x, (2, 1, 1, 3)),
    "tile_once": lambda xp, x: xp.tile(x, (1,)),
    "tril": lambda xp, x: xp.tril(x, k=1),
    "triu": lambda xp, x: xp.triu(x, k=-1),
    "take": lambda xp, x: xp.take(x, xp.asarray([-1, 0, 0]), axis=1),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.asarray([[[1, -1, 0]]]), axis=2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", VIEWS | COPIES)
def test_values_and_sharing(name, layout):
    a = sample((4, 5, 6))
    x, function = arr(a), (VIEWS | COPIES)[name]
    got, want = function(xt, LAYOUTS[layout](xt, x)), function(np, LAYOUTS[layout](np, a))
    same(got, want)
    before = want.copy()
    x += 1
    same(got, before + (name in VIEWS))


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_of_every_dtype(dtype):
    x, a = both(sample((4, 5, 6), dtype), "transposed")
    for name in ("concat", "take", "tril"):
        equal(COPIES[name](xt, x), COPIES[name](np, a))


def test_reshape_is_a_view_exactly_when_numpys_is():
    rng = np.random.default_rng(0)
    x, a = both(np.arange(576.0).reshape(4, 6, 4, 6))
    for _ in range(200):
        key = tuple(
            slice(None, rng.choice([None, 1, 2]), rng.choice([1, 1, -1, 2])) for _ in "abcd"
        )
        axes = tuple(rng.permutation(4).tolist()) if rng.random() < 0.3 else (0, 1, 2, 3)
        y, b = xt.permute_dims(x[key], axes), a[key].transpose(axes)
        first = int(rng.choice([n for n in range(1, b.size + 1) if b.size % n == 0]))
        want = b.reshape(first, 1, -1)
        same(xt.reshape(y, (first, 1, -1)), want)
        if np.shares_memory(want, a):
            same(xt.reshape(y, want.shape, copy=False), want)
        else:
            with pytest.raises(ValueError, match="reshape"):
                xt.reshape(y, want.shape, copy=False)


def test_joining_promotes_in_any_order():
    parts = [np.ones(1, dtype) for dtype in ("int16", "uint16", "float32")]
    for order in (parts, parts[::-1]):
        same(xt.concat([arr(part) for part in order]), np.concat(order))
    same(xt.stack([arr(1), arr(2.5)]), [1.0, 2.5])


def test_zero_dimensional_operands():
    x = arr(2.0)
    same(xt.tile(x, (2, 1)), [[2.0], [2.0]])
    same(xt.tile(x, (1,) * 64), np.full((1,) * 64, 2.0))
    same(xt.repeat(x, 2), [2.0, 2.0])
    same(xt.roll(x, 1), 2.0)
    same(xt.flip(x), 2.0)
    same(xt.reshape(x, (-1, 1)), [[2.0]])
    assert xt.broadcast_shapes((), (3, 1), (0,)) == (3, 0)
    assert xt.broadcast_shapes() == ()


def test_counts_and_indices_may_be_host_data():
    x, a = both(sample(3))
    for counts in ([2, 0, 1], np.array([2, 0, 1], ">u2"), [2]):
        same(xt.repeat(x, counts), np.repeat(a, counts))
        same(xt.take(x, counts), np.take(a, counts))
    same(xt.take(x, []), a[:0])


@pytest.mark.parametrize(
    "first, second",
    [
        ((4,), (4,)),
        ((3, 4), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (3, 4, 5)),
        ((3, 0), (0, 5)),
        ((0, 3, 4), (1, 4, 2)),
    ],
    ids=str,
)
def test_matmul_shapes(first, second):
    (x, a), (y, b) = both(sample(first), "reversed"), both(sample(second, seed=1))
    equal(x @ y, a @ b)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex128"])
def test_products(dtype):
    (x, a), (y, b) = both(sample((3, 4, 5), dtype)), both(sample((4, 5), dtype, seed=1))
    equal(xt.tensordot(x, y), np.tensordot(a, b))
    equal(xt.vecdot(x, y, axis=-2), np.vecdot(a, b, axis=-2))


def test_tensordot_axes():
    (x, a), (y, b) = both(sample((3, 4, 5))), both(sample((5, 2, 3), seed=1))
    for axes in (0, 1, ((0, -1), (2, 0))):
        equal(xt.tensordot(x, y, axes=axes), np.tensordot(a, b, axes))


def test_integer_products_are_exact():
    x = arr([[2**31 + 1, 1]])
    same(x @ x.T, [[(2**31 + 1) ** 2 + 1]])

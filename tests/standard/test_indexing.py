"""NumPy's indexing, for reads and writes."""

import numpy as np
import pytest
from standard.samples import DTYPES, INTEGERS, LAYOUTS, both, equal, same, sample
from support import arr

import xtensor as xt


def random_slice(rng, size):
    start, stop = (
        None if rng.random() < 0.5 else int(rng.integers(-size - 2, size + 3)) for _ in "ab"
    )
    return slice(start, stop, rng.choice([None, 1, -1, 2, -3]))


def random_key(rng, shape):
    """A key of all the kinds of item. Its arrays broadcast together, most of the time."""
    items, axis, picks = [], 0, int(rng.integers(4))
    while axis < len(shape) and rng.random() < 0.9:
        size, used = shape[axis], 1
        kind = rng.choice(
            ["int", "slice", "slice", "array", "array", "mask", "new", "dots", "flag"]
        )
        if kind == "int" and size:
            items.append(int(rng.integers(-size, size)))
        elif kind == "array" and size:
            own = [(), (picks,), (picks,), (2, 1), (1, picks)][rng.integers(5)]
            items.append(np.asarray(rng.integers(-size, size, own)))
        elif kind == "mask":
            used = min(int(rng.integers(1, 3)), len(shape) - axis)
            mask = np.zeros(shape[axis : axis + used], bool)
            mask.flat[rng.permutation(mask.size)[:picks]] = True
            items.append(mask)
        elif kind == "dots" and not any(item is ... for item in items):
            used = int(rng.integers(len(shape) - axis + 1))
            items.append(...)
        elif kind in ("new", "flag"):
            used = 0
            items.append(None if kind == "new" or rng.random() < 0.5 else bool(rng.random() < 0.8))
        else:
            items.append(random_slice(rng, size))
        axis += used
    if any(item is ... for item in items):
        items += [slice(None)] * (len(shape) - axis)
    return tuple(items)


def on_device(key):
    return tuple(arr(item) if isinstance(item, np.ndarray) else item for item in key)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_reads(layout):
    rng = np.random.default_rng(0)
    x, a = both(np.arange(840.0).reshape(6, 4, 5, 7), layout)
    for _ in range(400):
        key = random_key(rng, a.shape)
        try:
            want = a[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[on_device(key)]
        else:
            same(x[on_device(key)], want)
            same(x[key], want)


def check_write(rng, base, view, key):
    """Write a scalar, a full block or one that broadcasts, and compare all of the memory."""
    x, a = arr(base), base.copy()
    cells = view(np, np.arange(a.size).reshape(a.shape))[key]
    shape = [1 if rng.random() < 0.2 else size for size in cells.shape]
    value = -1 - rng.random(shape[rng.choice([0, 0, 1, 9]) :])
    view(xt, x)[on_device(key)] = arr(value) if value.ndim else float(value)
    for cell, each in zip(cells.flat, np.broadcast_to(value, cells.shape).flat, strict=True):
        a.flat[cell] = each
    same(x, a)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "reversed", "strided", "empty"])
def test_random_writes(layout):
    rng, base = np.random.default_rng(1), np.arange(840.0).reshape(6, 4, 5, 7)
    a = LAYOUTS[layout](np, base)
    for _ in range(300):
        key = random_key(rng, a.shape)
        try:
            a[key]
        except IndexError:
            continue
        check_write(rng, base, LAYOUTS[layout], key)


@pytest.mark.parametrize(
    "view",
    [lambda xp, x: x.T, lambda xp, x: x[::-1, 5:, 1:], lambda xp, x: x[:, ::-2]],
    ids=["transposed", "cropped", "strided"],
)
def test_few_picks_from_a_large_view(view):
    rng, base = np.random.default_rng(2), np.arange(600_000.0).reshape(200, 100, 30)
    x, a = view(xt, arr(base)), view(np, base)
    i, j = np.array([3, -1, 3]), np.array([[0], [7]])
    for key in ((i, j), (i, slice(None), j), (..., i), (i,), (i, j, i), (i[:0], j)):
        same(x[on_device(key)], a[key])
        check_write(rng, base, view, key)
    with pytest.raises(IndexError, match="9999"):
        xt.to_numpy(x[arr([0, 9999]), arr([0, 0])])


def test_picks_from_a_broadcast_view_too_large_to_copy():
    x = xt.broadcast_to(xt.arange(1_000_000), (1_000_000, 1_000_000))
    same(x[arr([5, -1]), arr([7, -2])], [7, 999_998])
    assert "shape=(1000000, 1000000)" in repr(x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    (x, a), (y, b) = both(sample((5, 3), dtype)), both(sample((2, 3), dtype, seed=1))
    equal(x[[4, 0]], a[[4, 0]])
    x[[1, -1]], a[[1, -1]] = y, b
    x[x == x[0, 0]], a[a == a[0, 0]] = 1, 1
    equal(x, a)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_index_dtypes(dtype):
    x, a = both(sample((300, 300)))
    index = np.array([127, 0, -128 if dtype[0] == "i" else 255], dtype)
    same(x[arr(index), arr(index)], a[index, index])


def test_other_things_that_index():
    x, a = both(sample((4, 5)))
    for key in ([], [[0], [1]], [True, False] * 2, range(2), np.int8(2), (0, (1, 2)), np.True_):
        same(x[key], a[key])
    same(x[np.array([1], ">i4")], a[[1]])
    same(x[[arr(1), arr(3)]], a[[1, 3]])
    same(x[arr(1) : arr(3)], a[1:3])
    same(x[:: 10**30], a[:1])
    same(arr(2.0)[arr(True)], [2.0])


def test_the_last_of_repeated_indices_wins():
    for index in (np.random.default_rng(3).integers(0, 50, 100_000), np.zeros(100_000, int)):
        x, want = xt.full((50, 2), -1), np.full((50, 2), -1)
        x[arr(index)] = xt.arange(100_000)[:, None]
        np.maximum.at(want, index, np.arange(100_000)[:, None])
        same(x, want)
    x = xt.zeros(3)
    x[[0, 0, 2]] += 1
    same(x, [1.0, 0.0, 1.0])


def test_few_writes_to_a_long_axis():
    x, index = xt.zeros(20_000_000, dtype=xt.int8), arr([9, -1, 9, 4, -1])
    x[index] = xt.arange(1, 6)
    same(x[index], np.int8([3, 5, 3, 4, 5]))
    same(xt.sum(x, dtype=xt.int8), np.int8(12))


@pytest.mark.parametrize("size", [7, 70_001])
def test_a_write_acts_as_if_its_source_was_copied(size):
    a = np.arange(float(size))
    half, backwards = (size + 1) // 2, np.arange(size)[::-1]
    pairs = [np.s_[::2, :half], np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[:, ::-1], np.s_[:, 3]]
    for target, source in [*pairs, (backwards, slice(None))]:
        x, y, assigned, added = arr(a), arr(a), a.copy(), a.copy()
        x[target] = x[source]
        y[target] += y[source]
        assigned[target] = a[source]
        added[target] += a[source]
        same(x, assigned)
        same(y, added)


def test_an_index_may_be_its_own_target():
    x = arr([1, 2, 0])
    x[x] = arr([7, 8, 9])
    same(x, [9, 7, 8])
    mask = arr([True, True, False])
    mask[mask[::-1]] = False
    same(mask, [True, False, False])


def test_rows_and_parts_that_overlap_their_target():
    x, a = both(sample((300, 300)))
    x -= x[0]
    same(x, a - a[0])
    z = arr([1 + 2j, 3 + 4j])
    z += z.imag[::-1]
    equal(z, [5 + 2j, 5 + 4j])


def test_writes_convert_their_values():
    x = xt.zeros((2, 3), dtype=xt.int32)
    x[0] = [1, 2, 3]
    x[1, :2] = arr([[2.9, -2.9]])
    x[1, 2] = True
    same(x, np.int32([[1, 2, 3], [2, -2, 1]]))


def test_gradients_of_few_picks_from_a_large_view():
    a, want = sample((300, 400)), np.zeros((300, 400))
    i, j = np.array([3, 399, 3]), np.array([7, 0, 7])

    def f(x):
        y = x * 1
        y.T[arr(i), arr(j) + 1] = x.T[arr(i), arr(j)] ** 2
        return xt.sum(y[::2, 1:][arr([4, 4])]) + xt.sum(x[::-1, 5:][arr(j), arr(j)])

    want[8, 1:] += 2
    want[8, 3], want[7, 3] = 0, 4 * a[7, 3]
    np.add.at(want[::-1, 5:], (j, j), 1)
    equal(xt.grad(f)(arr(a)), want)

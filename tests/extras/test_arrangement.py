import numpy as np
import pytest
from support import arr, check

import xtensor as xt

GRID = np.arange(1.0, 13.0).reshape(3, 4)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode):
    for a in (GRID, GRID[:1]):
        for width in (0, 2, (1, 0), [(0, 2), (3, 1)], [[1], [2]], (9, 11), np.int64(1)):
            check(xt.pad(arr(a), width, mode=mode), np.pad(a, width, mode))
    x = arr(GRID)
    xt.pad(x, 0, mode=mode)[...] = 0
    check(x, GRID)


def test_pad_values():
    for values in (-1.5, (7, 8), [(1, 2), (3, 4)]):
        want = np.pad(GRID, (1, 2), constant_values=values)
        check(xt.pad(arr(GRID), (1, 2), constant_values=values), want)
    check(xt.pad(arr([1.0]), 1, constant_values=arr(5.0)), [5, 1, 5])
    check(xt.pad(xt.zeros(0), 1, constant_values=3), [3, 3])
    check(xt.pad(arr(2.0), 1), 2)


def test_split_gives_views():
    x = arr(GRID)
    for cuts in (2, [1, 3], [], [3, 1, -1, 9], np.array([2])):
        for got, want in zip(xt.split(x, cuts, axis=-1), np.split(GRID, cuts, -1), strict=True):
            check(got, want)
    for count in (2, 5):
        for got, want in zip(xt.array_split(x, count), np.array_split(GRID, count), strict=True):
            check(got, want)
    xt.split(x, 3)[1][...] = 0
    check(x, GRID * [[1], [0], [1]])


def test_diag():
    for k in (-5, -1, 0, 2, 4):
        for a in (GRID, GRID[0], GRID[0, :1], GRID[0, :0]):
            check(xt.diag(arr(a), k=k), np.diag(a, k))


def test_logspace():
    check(xt.logspace(-3, 0, 7), np.logspace(-3, 0, 7), rtol=1e-15)
    check(xt.logspace(0, 3, 3, base=2, endpoint=False, dtype=xt.float32), [1, 2, 4], dtype="f")


def test_put_along_axis():
    for axis in (0, 1):
        want, x = GRID.copy(), arr(GRID)
        order = np.argsort(np.sin(GRID), axis=axis)
        np.put_along_axis(want, order, GRID, axis)
        xt.put_along_axis(x, arr(order), x, axis=axis)
        check(x, want)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: xt.pad(x, -1), ValueError, "must not be negative"),
        (lambda x: xt.pad(x, 1.5), TypeError, "pad_width must be an integer"),
        (lambda x: xt.pad(x, (1, 2, 3)), ValueError, "2 pairs"),
        (lambda x: xt.pad(x, 1, mode="mirror"), ValueError, "mode must be"),
        (lambda x: xt.pad(x[:0], 1, mode="wrap"), ValueError, "nothing to repeat"),
        (lambda x: xt.split(x, 2), ValueError, "array_split"),
        (lambda x: xt.split(x, 0), ValueError, "positive"),
        (lambda x: xt.diag(x[None]), ValueError, "neither"),
        (lambda x: xt.convolve(x, x), ValueError, "1-D"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(arr(GRID))

"""One element is a value, and a 0-d integer array indexes as the integer does."""

import random

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import nn

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, xt.compile], ids=["eager", "compiled"])


@both_ways
def test_gauss_jordan_keeps_its_pivot(wrap):
    def eliminate(m):
        for i in range(3):
            pivot = m[i, i]
            for j in range(4):
                m[i, j] /= pivot
            for k in range(3):
                factor = m[k][i]
                for j in range(4 if k != i else 0):
                    m[k, j] -= factor * m[i, j]

    wrap(eliminate)(m := xt.asarray([[2.0, 1, -1, 8], [-3, -1, 2, -11], [-2, 1, 2, -3]]))
    check(m[:, 3], [2, 3, -1])


@both_ways
def test_elements_are_values(wrap):
    def f(x):
        past = [
            x[0],
            x[np.int64(0)],
            x[xt.argmin(x)],
            x[0, ...][()],
            next(iter(x)),
            xt.unstack(x)[0],
        ]
        live = x[0, ...]
        x[0], x[1] = x[1], x[0]
        for each in x:
            each *= 0
        return xt.stack([*past, live])

    check(wrap(f)(x := arr([1, 2])), [1] * 6 + [2])
    check(x, [2, 1])


def test_shuffling_loses_no_element():
    cards = xt.arange(9)
    random.Random(0).shuffle(cards)
    assert sorted(cards.tolist()) == list(range(9))


def test_the_gradient_of_an_element_that_is_overwritten():
    def f(x):
        work = x.copy()
        first = work[0]
        work[0] = work[1] * 3
        return first * work[0]

    check(xt.grad(f)(arr([2.0, 5.0])), [15, 6])


def through_views(m, i, j):
    row, column, cell = m[i], m[:, j], m[i, j, ...]
    i = i + 0
    later = m[i][None, ::-1]
    i += 1
    row[0] = row[1] * 2
    m[:, 1] += 10
    column *= column
    cell += 1
    later[0, 0] = m[0, 0]
    m[j][j - 1, ...] -= 3
    m[[0, 2], 0] = m[1, 1]
    return row * 1, column * 1, cell * 1, later * 1


@both_ways
@pytest.mark.parametrize(("i", "j"), [(0, 0), (1, 2), (-1, 1)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_0d_index_gives_a_view(wrap, i, j, is_transposed):
    data = np.arange(9.0).reshape(3, 3)
    m = arr(data)
    m, data = (m.T, data.T) if is_transposed else (m, data)
    got, wanted = wrap(through_views)(m, arr(i), arr(j)), through_views(data, i, j)
    for x, want in zip((m, *got), (data, *wanted), strict=True):
        check(x, want)


@both_ways
def test_the_gradient_through_a_view_by_a_0d_index(wrap):
    def f(m, i, j):
        m = m.copy()
        return sum(xt.sum(x * x) for x in (*through_views(m, i, j), m))

    m = arr(np.arange(9.0).reshape(3, 3))
    check(wrap(xt.grad(f))(m, arr(1), arr(2)), xt.to_numpy(xt.grad(f)(m, 1, 2)))


def test_such_a_view_passes_in_and_out_of_compiled_functions():
    m, increase = xt.zeros((3, 2)), xt.compile(lambda x: x.__iadd__(1))
    pick, both = xt.compile(lambda m, i: m[i]), xt.compile(lambda m, x: m.__iadd__(1)[0] + x)
    for i in range(3):
        row = pick(m, arr(i))
        increase(row)
        increase(m)
        check(row, xt.to_numpy(m[i]))
    check(m, [[4, 4]] * 3)
    check(both(m, row), [10, 10])
    check(both(m, m[arr(1)]), [12, 12])


def test_such_a_view_of_what_may_not_be_written():
    with pytest.raises(ValueError, match="read-only"):
        xt.broadcast_to(xt.zeros(2), (3, 2))[arr(1)][0] = 1
    with pytest.raises(xt.GradientError, match="being differentiated"):
        xt.grad(lambda m: m[arr(1)].__imul__(2).sum())(xt.ones((3, 2)))


def test_functions_that_pick_give_copies():
    layer, x = nn.Embedding(3, 2), xt.zeros((3, 2))
    before = xt.to_numpy(layer.weight)
    for picked in (layer(arr(1)), xt.take(x, arr(1), axis=0), x[arr([1])]):
        picked += 1
    check(layer.weight, before)
    check(x, np.zeros((3, 2)))


def test_a_0d_numpy_array_is_an_integer_too():
    m = xt.zeros((2, 2))
    m[np.array(1)][0] = 9
    check(m, [[0, 0], [9, 0]])


@pytest.mark.devices("cuda", "opencl")
def test_the_index_stays_on_the_device(device, monkeypatch):
    m, scores = xt.zeros((3, 2)), arr([0.1, 0.7, 0.2])
    with monkeypatch.context() as patch:
        patch.setattr(device._backend, "download", None)
        m[xt.argmax(scores)][0] = 9
        m[arr(3)][0] = 5
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        xt.synchronize(device)
    check(m, [[0, 0], [9, 0], [0, 0]])

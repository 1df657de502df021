import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor._core import dispatch

CASES = [
    ("ij,jk->ik", (3, 4), (4, 5)),
    ("ij,jk", (3, 4), (4, 5)),
    ("ba", (2, 3)),
    ("aB, Bc -> ca", (2, 3), (3, 4)),
    ("aZ", (2, 3)),
    ("ii", (4, 4)),
    ("ii->i", (4, 4)),
    ("iji->j", (3, 2, 3)),
    ("iij,jkk->ik", (2, 2, 3), (3, 4, 4)),
    ("i,i", (5,), (5,)),
    ("i,j", (2,), (3,)),
    ("ij,ij->i", (3, 4), (3, 4)),
    ("ij,kl->", (2, 3), (4, 2)),
    (",ij->ji", (), (2, 3)),
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 2, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...j,j...->...i", (2, 3, 4), (4, 5, 1)),
    ("...ii->...i", (2, 3, 3)),
    ("ij,jk->...ik", (3, 4), (4, 5)),
    ("ij,jk->ik", (3, 1), (4, 5)),
    ("ij,ij->ij", (1, 4), (3, 1)),
    ("ij,jk->ik", (3, 0), (0, 5)),
    ("ij,jk->ik", (0, 2), (2, 5)),
    ("ij,jk->ik", (3, 1), (0, 5)),
    ("i,ij,j", (3,), (3, 4), (4,)),
    ("ia,ja,ka->ijk", (2, 5), (3, 5), (4, 5)),
    ("ab,cd,bc,da->", (2, 3), (4, 5), (3, 4), (5, 2)),
]


def whole_numbers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(float) for shape in shapes]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_einsum_agrees_with_numpy(case):
    operands = whole_numbers(*case[1:])
    check(xt.einsum(case[0], *map(arr, operands)), np.einsum(case[0], *operands))


@pytest.mark.devices("cpu")
def test_random_subscripts():
    rng = np.random.default_rng(1)
    sizes = dict(zip("abcde", (2, 3, 1, 4, 2), strict=True))
    for _ in range(300):
        parts = [
            "".join(rng.choice(list(sizes), rng.integers(5))) for _ in range(rng.integers(1, 5))
        ]
        used = rng.permutation(sorted(set("".join(parts))))
        subscripts = ",".join(parts) + "->" + "".join(used[: rng.integers(4)])
        shapes = [[sizes[letter] for letter in part] for part in parts]
        operands = whole_numbers(*shapes)
        check(xt.einsum(subscripts, *map(arr, operands)), np.einsum(subscripts, *operands))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.complex64])
def test_the_dtype_is_kept(dtype):
    a, b = (x.astype(dtype) * dtype(31) for x in whole_numbers((3, 4), (4, 2)))
    for subscripts in ("ij,jk->ik", "ij,jk->j"):
        check(xt.einsum(subscripts, arr(a), arr(b)), np.einsum(subscripts, a, b), dtype=dtype)


def test_lists_of_axes():
    a, b = whole_numbers((2, 3, 4), (4, 5))
    check(xt.einsum(arr(a), [..., 30, 1], arr(b), [1, 2]), np.einsum(a, [..., 30, 1], b, [1, 2]))
    check(xt.einsum(arr(a), [0, 1, 2], [2, 0]), a.sum(axis=1).T)


def test_a_diagonal_is_a_writable_view():
    x = xt.zeros((3, 3))
    xt.einsum("ii->i", x)[...] = 1
    check(x, np.eye(3))


def test_a_chain_makes_no_large_intermediate():
    sizes = []

    class Sizes(dispatch.Interceptor):
        def run(self, *step):
            result = super().run(*step)
            sizes.append(result.size)
            return result

    a, b, v = whole_numbers((50, 40), (40, 50), (50,))
    operands = arr(a), arr(v), arr(b)
    with dispatch.intercepting(Sizes()):
        result = xt.einsum("ij,k,jk->i", *operands)
    check(result, a @ b @ v)
    assert max(sizes) == 50


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "needs 2 operands"),
        ("ij", [(2, 3, 4)], "does not fit"),
        ("ijk...", [(2, 3)], "does not fit"),
        ("ij,jk", [(2, 3), (4, 5)], "'j' has different sizes"),
        ("ii", [(1, 3)], "'i' has different sizes"),
        ("i1", [(2, 3)], "must be letters"),
        ("...i...", [(2, 3)], "must be letters"),
        ("ij->ii", [(2, 2)], "each once"),
        ("ij->k", [(2, 2)], "letters of the inputs"),
        ("...i->i", [(2, 2)], "the output needs it"),
    ],
)
def test_bad_subscripts(subscripts, shapes, message):
    with pytest.raises(ValueError, match=message):
        xt.einsum(subscripts, *map(xt.ones, shapes))


@pytest.mark.parametrize("at_once", [20, 100])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve(mode, at_once, monkeypatch):
    monkeypatch.setattr("xtensor._extras.contraction._PRODUCTS_AT_ONCE", at_once)
    for shapes in [((7,), (4,)), ((3,), (6,)), ((1,), (1,)), ((25,), (25,)), ((22,), (25,))]:
        a, v = whole_numbers(*shapes)
        a[0] = np.inf  # it must spoil only the sums that it is in
        with np.errstate(invalid="ignore"):
            check(xt.convolve(arr(a), arr(v), mode=mode), np.convolve(a, v, mode))

"""Bad input gets the right error, which names its cause, and the device works afterwards."""

import numpy as np
import pytest
from standard.samples import same
from support import arr

import xtensor as xt


def assign(target, key, value):
    target[key] = value
    return target


def add_to(target, value):
    target += value


# Each function gets a float64 array of shape (2, 3).
CASES = [
    (ValueError, r"add: shapes \(2, 3\) and \(3, 2\)", lambda x: x + x.T),
    (ValueError, r"where: shapes", lambda x: xt.where(x > 0, x.T, 0)),
    (ValueError, r"matmul: shapes \(2, 3\) and \(2, 3\)", lambda x: x @ x),
    (ValueError, "matmul", lambda x: x @ 2),
    (ValueError, "batch", lambda x: xt.ones((2, 1, 1)) @ xt.ones((3, 1, 1))),
    (ValueError, "vecdot", lambda x: xt.vecdot(x, x[:, :1])),
    (ValueError, "tensordot", lambda x: xt.tensordot(x, x.T)),
    (ValueError, "matrix_transpose", lambda x: x[0].mT),
    (ValueError, r"reshape: .*\(2, 3\).*\(4, -1\)", lambda x: xt.reshape(x, (4, -1))),
    (ValueError, "reshape", lambda x: xt.reshape(x, (-1, -1))),
    (ValueError, "reshape", lambda x: xt.reshape(x[:0], (0, -1))),
    (ValueError, "concat: shapes", lambda x: xt.concat([x, x.T])),
    (ValueError, "concat needs", lambda x: xt.concat([])),
    (ValueError, "stack: shapes", lambda x: xt.stack([x, x[:1]])),
    (ValueError, "broadcast_to", lambda x: xt.broadcast_to(x, (3,))),
    (ValueError, "squeeze", lambda x: xt.squeeze(x, axis=0)),
    (ValueError, "permute_dims", lambda x: xt.permute_dims(x, (0,))),
    (ValueError, "sum: repeated", lambda x: xt.sum(x, axis=(0, -2))),
    (ValueError, "max: .* no elements", lambda x: xt.max(x[:0])),
    (ValueError, "argmin: .* no elements", lambda x: xt.argmin(x[:0], axis=0)),
    (ValueError, "cumulative_sum: .* needs an axis", xt.cumulative_sum),
    (ValueError, "take: .* needs an axis", lambda x: xt.take(x, arr([0]))),
    (ValueError, "take_along_axis", lambda x: xt.take_along_axis(x, arr([0]))),
    (ValueError, "nonzero", lambda x: xt.nonzero(x[0, 0])),
    (ValueError, "searchsorted", lambda x: xt.searchsorted(x, 1)),
    (ValueError, "side", lambda x: xt.searchsorted(x[0], 1, side="top")),
    (ValueError, "tril", lambda x: xt.tril(x[0])),
    (ValueError, "diff", lambda x: xt.diff(x, n=-1)),
    (ValueError, "zeros: .* negative", lambda x: xt.zeros((2, -1))),
    (ValueError, "at most 64", lambda x: xt.ones((1,) * 65)),
    (ValueError, "step", lambda x: xt.arange(0, 5, 0)),
    (ValueError, "arange", lambda x: xt.arange(xt.inf)),
    (ValueError, "inhomogeneous", lambda x: xt.asarray([[1], [2, 3]])),
    (ValueError, "without a copy", lambda x: xt.asarray([1], copy=False)),
    (ValueError, "without a copy", lambda x: xt.asarray(x, dtype=xt.float32, copy=False)),
    (ValueError, "negative", lambda x: xt.repeat(x, -1)),
    (ValueError, "negative", lambda x: xt.repeat(x, arr([3, -1]), axis=0)),
    (ValueError, "negative integer powers", lambda x: arr([2]) ** -1),
    (ValueError, "negative integer powers", lambda x: arr([2]) ** arr([1, -1])),
    (ValueError, "ambiguous", bool),
    (ValueError, "read-only", lambda x: assign(xt.broadcast_to(x, (2, 2, 3))[0], 0, 1)),
    (ValueError, "read-only", lambda x: assign(xt.broadcast_to(x, (2, 2, 3)), [0], 1)),
    (ValueError, "read-only", lambda x: add_to(xt.broadcast_to(x, (2, 2, 3)), 1)),
    (ValueError, r"\(2,\) into shape \(3,\)", lambda x: assign(x, 0, x[:, 0])),
    (ValueError, "cannot write shape", lambda x: assign(x, x > 1, x[0])),
    (ValueError, "in-place add", lambda x: add_to(x[0], x)),
    (ValueError, "int64 cannot hold nan", lambda x: assign(arr([1]), 0, xt.nan)),
    (ValueError, "not a device", lambda x: x.to_device("gpu")),
    (ValueError, "no .*device", lambda x: x.to_device("opencl:99")),
    (TypeError, "bitwise_and .* float64", lambda x: x & x),
    (TypeError, "less .* complex128", lambda x: x * 1j < 1),
    (TypeError, "subtract .* bool", lambda x: (x > 0) - (x > 1)),
    (TypeError, "sort: complex128", lambda x: xt.sort(x * 1j)),
    (TypeError, "astype", lambda x: xt.astype(x * 1j, xt.float64)),
    (TypeError, "cannot hold", lambda x: assign(x, 0, 1j)),
    (TypeError, "cannot hold", lambda x: assign(x, ..., x * 1j)),
    (TypeError, "in-place add", lambda x: add_to(arr([1]), 0.5)),
    (TypeError, "not a dtype", lambda x: xt.zeros(2, dtype="float8")),
    (TypeError, "not numeric", lambda x: xt.asarray(["a"])),
    (TypeError, "not numeric", lambda x: xt.asarray(None)),
    (TypeError, "masked", lambda x: xt.asarray(np.ma.array([1.0], mask=True))),
    (TypeError, "masked", lambda x: x + np.ma.array([1.0], mask=True)),
    (TypeError, "xt.asarray", lambda x: xt.exp([1.0])),
    (TypeError, "xt.asarray", lambda x: x == [1.0]),
    (TypeError, "take: indices must be integers", lambda x: xt.take(x, x[0], axis=0)),
    (TypeError, "sum: axis", lambda x: xt.sum(x, axis=0.0)),
    (TypeError, "permute_dims", lambda x: xt.permute_dims(x, None)),
    (TypeError, "one element", float),
    (TypeError, "0-d", lambda x: list(x[0, 0])),
    (TypeError, "unhashable", hash),
    (OverflowError, "300 .* int8", lambda x: arr([1], "int8") + 300),
    (OverflowError, "-1 .* uint8", lambda x: add_to(arr([1], "uint8"), -1)),
    (OverflowError, "arange", lambda x: xt.arange(200, dtype=xt.int8)),
    (IndexError, "index 2 .* size 2", lambda x: x[2]),
    (IndexError, "index -4 .* size 3", lambda x: x[0, -4]),
    (IndexError, "index 2 .* size 2", lambda x: x[arr([0, 2])]),
    (IndexError, "index -4 .* size 3", lambda x: x[arr([1]), arr([-4])]),
    (IndexError, "index 3 .* size 3", lambda x: x[[0], [3]]),
    (IndexError, "size 0", lambda x: x[:0][arr([0])]),
    (IndexError, "out of bounds", lambda x: x[arr([2**64 - 1], "uint64")]),
    (IndexError, "out of bounds", lambda x: assign(x, arr([2**40]), 1)),
    (IndexError, "out of bounds", lambda x: xt.take(x, arr([3]), axis=1)),
    (IndexError, "out of bounds", lambda x: xt.take_along_axis(x, arr([[3], [0]]))),
    (IndexError, "too many", lambda x: x[0, 0, 0]),
    (IndexError, "ellipsis", lambda x: x[..., ...]),
    (IndexError, "mask", lambda x: x[x[0] > 0]),
    (IndexError, "broadcast", lambda x: x[[0, 1], [0, 1, 2]]),
    (IndexError, "float", lambda x: x[0.0]),
    (IndexError, "float64", lambda x: x[x]),
    (IndexError, "list", lambda x: x[["a"]]),
    (MemoryError, None, lambda x: xt.ones((2**25, 2**25))),
    (MemoryError, "larger than any", lambda x: xt.empty((2**40, 2**40))),
    (MemoryError, "larger than any", lambda x: xt.tile(x, (2**40, 2**40))),
]


@pytest.mark.parametrize("kind, message, function", CASES)
def test_error(kind, message, function):
    a = np.arange(6.0).reshape(2, 3)
    x = arr(a)
    with pytest.raises(kind, match=message):
        xt.to_numpy(function(x))  # a GPU raises some errors only at the next read
    same(x[arr([1, 0])], a[::-1])


@pytest.mark.parametrize(
    "name",
    [
        *("sum", "prod", "max", "min", "mean", "var", "std", "all", "any", "count_nonzero"),
        *("argmax", "argmin", "sort", "argsort", "cumulative_sum", "cumulative_prod", "diff"),
        *("flip", "squeeze", "expand_dims", "unstack", "concat", "stack"),
    ],
)
@pytest.mark.parametrize("axis", [3, -4])
def test_axis_out_of_range(name, axis):
    with pytest.raises(ValueError, match=f"^{name}: axis {axis}") as caught:
        getattr(xt, name)(xt.ones((2, 3)), axis=axis)
    assert isinstance(caught.value, IndexError)


def test_an_index_error_is_raised_once_by_any_kind_of_read(device):
    x = xt.arange(3)
    exportable = (1, 0) if device.kind == "opencl" else None  # only to the host
    for read in (
        lambda y: xt.synchronize(),
        xt.Array.tolist,
        repr,
        np.asarray,
        lambda y: y.__dlpack__(dl_device=exportable),
    ):
        with pytest.raises(IndexError):
            read(x[arr([7])])
        xt.synchronize()

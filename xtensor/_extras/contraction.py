"""`einsum`, as a sequence of pairwise products, and `convolve`."""

import collections
import itertools
import math
import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from xtensor._core import elementwise, views
from xtensor._core.array import Array
from xtensor._core.precision import autocasted, rounded_once, widened
from xtensor._namespace import checks, statistics
from xtensor._namespace.linear_algebra import matmul

# An axis is named by a letter, or by a negative number if it is one of those under "...".
Label = str | int
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FEW_TAPS = 256
_PRODUCTS_AT_ONCE = 1 << 22


class _Term(NamedTuple):
    x: Array
    labels: tuple[Label, ...]

    def arranged(self, labels: Sequence[Label]) -> Array:
        """A view with its axes in the order of `labels`, and of size 1 for those that it lacks."""
        x = views.permute(self.x, tuple(self.labels.index(n) for n in labels if n in self.labels))
        return x[tuple(slice(None) if n in self.labels else None for n in labels)]

    def summed_to(self, needed: set[Label]) -> "_Term":
        """The sum over all the axes that are not `needed`."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        if not axes:
            return self
        total = statistics.sum(self.x, axis=axes, dtype=self.x.dtype)
        return _Term(total, tuple(label for label in self.labels if label in needed))


def einsum(subscripts: Any, /, *operands: Any, optimize: Any = True) -> Array:
    """Sums of products in Einstein's notation, as in NumPy: `einsum("ij,jk->ik", a, b)`.

    Without `->`, the result has the letters that appear once, in alphabetical order. `...` stands
    for axes that broadcast. The order of contraction is always chosen to keep intermediate
    results small, whatever `optimize` says.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists((subscripts, *operands))
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(operands):
        raise ValueError(f"einsum: {subscripts!r} needs {len(parts)} operands, not {len(operands)}")
    arrays = checks.promoted("einsum", *(autocasted(*operands) if len(operands) > 1 else operands))
    labels = [_operand_labels(part, x) for part, x in zip(parts, arrays, strict=True)]
    output = _output_labels(right if arrow else None, labels)
    sizes = _sizes(arrays, labels)
    terms = [_distinct_axes(x, names, sizes) for x, names in zip(arrays, labels, strict=True)]
    terms = [term.summed_to(_needed(terms, output, n)) for n, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = _cheapest_pair(terms, output, sizes)
        product = _contract(terms[i], terms[j], _needed(terms, output, i, j), sizes)
        terms = [*(term for n, term in enumerate(terms) if n not in (i, j)), product]
    result = terms[0].arranged(output)
    is_view = result._storage is arrays[0]._storage
    return result if is_view else views.contiguous(result)


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The usual arguments, from the form `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def letters(axes: Any) -> str:
        if not isinstance(axes, (list, tuple)):
            raise TypeError("einsum: give a string first, or a list of axes after each operand")
        if not all(n is ... or 0 <= operator.index(n) < len(_LETTERS) for n in axes):
            raise ValueError(f"einsum: axes are numbered 0 to {len(_LETTERS) - 1}, not {axes}")
        return "".join("..." if n is ... else _LETTERS[n] for n in axes)

    subscripts = ",".join(map(letters, arguments[1::2]))
    if len(arguments) % 2:
        subscripts += f"->{letters(arguments[-1])}"
    return subscripts, arguments[:-1:2]


def _parse(part: str, unnamed: int) -> tuple[Label, ...]:
    before, dots, after = part.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"einsum: {part!r} must be letters with at most one '...'")
    return (*before, *range(-unnamed if dots else 0, 0), *after)


def _operand_labels(part: str, x: Array) -> tuple[Label, ...]:
    labels = _parse(part, x.ndim - len(part.replace("...", "")))
    if len(labels) != x.ndim:
        raise ValueError(f"einsum: {part!r} does not fit an operand of shape {x.shape}")
    return labels


def _output_labels(part: str | None, inputs: list[tuple[Label, ...]]) -> tuple[Label, ...]:
    counts = collections.Counter(itertools.chain(*inputs))
    unnamed = sum(isinstance(label, int) for label in counts)
    if part is None:
        part = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    if unnamed and "..." not in part:
        raise ValueError("einsum: the operands have axes under '...', so the output needs it too")
    labels = _parse(part, unnamed)
    if len(set(labels)) < len(labels) or not all(counts[label] for label in labels):
        raise ValueError(f"einsum: the output {part!r} must name letters of the inputs, each once")
    return labels


def _sizes(arrays: list[Array], labels: list[tuple[Label, ...]]) -> dict[Label, int]:
    """The size of each label. Size 1 broadcasts between operands, but not within one."""
    sizes: dict[Label, int] = {}
    for x, names in zip(arrays, labels, strict=True):
        for label, size in zip(names, x.shape, strict=True):
            known = sizes.get(label, 1)
            if size != x.shape[names.index(label)] or (size != known and 1 not in (size, known)):
                shapes = ", ".join(str(each.shape) for each in arrays)
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"einsum: {name!r} has different sizes in shapes {shapes}")
            sizes[label] = known if size == 1 else size
    return sizes


def _distinct_axes(x: Array, labels: tuple[Label, ...], sizes: dict[Label, int]) -> _Term:
    """A view along the diagonal of repeated labels, without the axes that only broadcast."""
    strides: dict[Label, int] = {}
    for label, size, stride in zip(labels, x.shape, x._strides, strict=True):
        if size == sizes[label]:
            strides[label] = strides.get(label, 0) + stride
    view = x._view(tuple(sizes[label] for label in strides), tuple(strides.values()))
    return _Term(view, tuple(strides))


def _needed(terms: list[_Term], output: tuple[Label, ...], *apart: int) -> set[Label]:
    """The labels of the output, and of all the terms but those numbered `apart`."""
    return set(output).union(*(term.labels for n, term in enumerate(terms) if n not in apart))


def _count(labels: Iterable[Label], sizes: dict[Label, int]) -> int:
    return math.prod(sizes[label] for label in labels)


def _cheapest_pair(
    terms: list[_Term], output: tuple[Label, ...], sizes: dict[Label, int]
) -> tuple[int, int]:
    """The two terms whose product frees the most memory; outer products come last."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (terms[n] for n in pair)
        labels = {*a.labels, *b.labels}
        growth = _count(labels & _needed(terms, output, *pair), sizes) - a.x.size - b.x.size
        return set(a.labels).isdisjoint(b.labels), growth, _count(labels, sizes)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _contract(a: _Term, b: _Term, needed: set[Label], sizes: dict[Label, int]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = (*batch, *rows, *columns)
    if not inner or (batch and not rows and not columns):  # no work for a matrix product
        every = (*labels, *inner)
        x, y = a.arranged(every), b.arranged(every)
        total = _Term(widened(x) * y if inner else x * y, every).summed_to(needed)
        return _Term(elementwise.cast(total[0], x.dtype), total.labels)

    def matrices(term: _Term, down: list[Label], across: list[Label]) -> Array:
        shape = (*(sizes[label] for label in batch), _count(down, sizes), _count(across, sizes))
        return views.reshape(term.arranged(batch + down + across), shape)

    product = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(views.reshape(product, tuple(sizes[label] for label in labels)), labels)


@rounded_once
def convolve(a: Array, v: Array, /, *, mode: Literal["full", "same", "valid"] = "full") -> Array:
    """The convolution of two 1-D arrays, by direct sums.

    "same" keeps the middle, as long as the longer operand; "valid", where they overlap fully.
    """
    operands = [x if x.ndim else x[None] for x in checks.promoted("convolve", a, v)]
    if any(x.ndim != 1 or not x.size for x in operands):
        shapes = " and ".join(str(x.shape) for x in operands)
        raise ValueError(f"convolve: the operands must be 1-D and not empty, not {shapes}")
    short, long = sorted(operands, key=len)
    m, n = short.size, long.size
    spans = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in spans:
        raise ValueError(f"convolve: mode must be 'full', 'same' or 'valid', not {mode!r}")
    start, size = spans[mode]
    total = elementwise.fill((size,), 0, long.dtype, long.device)
    step = max(min(_PRODUCTS_AT_ONCE // min(n, size + _FEW_TAPS), max(size, _FEW_TAPS)), 1)
    for first in range(0, m, step):
        taps = short[first : first + step]
        skipped = max(start - first - taps.size + 1, 0)  # these reach none of the results
        values = long[skipped : start + size - first]
        # Row k holds tap k's products, moved k places to the right.
        width, at = values.size + taps.size - 1, first + skipped
        rows = elementwise.fill((taps.size, width), 0, long.dtype, long.device)
        rows._view((taps.size, values.size), (width + 1, 1))[...] = taps[:, None] * values
        part = statistics.sum(rows, axis=0, dtype=long.dtype)
        low, high = max(start, at), min(start + size, at + width)
        total[low - start : high - start] += part[low - at : high - at]
    return total

"""Attention and its gradient in ordinary ops, for a block of queries at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xtensor._core import dispatch, dtypes, elementwise, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.composite import anew
from xtensor._core.elementwise import binary, cast, constant, unary, where
from xtensor._core.precision import widened
from xtensor._core.primitives import MATMUL, SUM
from xtensor._core.random_ops import THREEFRY
from xtensor._namespace.creation import iota
from xtensor._namespace.moments import is_at_hand, total
from xtensor.nn._activations import softmax

# The weights of one block: on a CPU they stay in the cache, and a GPU needs work for its threads.
_CPU_WEIGHTS, _GPU_WEIGHTS = 1 << 21, 1 << 26
_FEWEST_ROWS = 128
_KEY_COUNTS = 8  # a causal mask leaves blocks of so many lengths, each of which has its kernels


class Span(NamedTuple):
    """Which part of the work a block is."""

    batch: slice
    heads: slice
    key_heads: slice
    rows: slice
    keys: slice


def spans(form: Form, given: Operands) -> list[Span]:
    """Blocks that cover all the weights which a causal mask leaves."""
    (batch, heads, length, _), (_, key_heads, keys, _) = given.query._shape, given.key._shape
    limits = given.query.device.kind != "cpu" and given.query.device._backend.target.limits
    most, group = _GPU_WEIGHTS if limits and limits.is_gpu else _CPU_WEIGHTS, heads // key_heads
    offset = form.offset
    if given.offsets is not None and is_at_hand(given.offsets):
        offset = int(dispatch.read(given.offsets).max())
    if offset is not None:
        keys = min(max(length + offset, 1), keys)
    rows = length
    if batch * heads * length * keys > most:
        rows = most // (group * keys)
        if offset is not None:
            rows = min(rows, -(-length // _KEY_COUNTS))
        rows = min(max(rows, min(_FEWEST_ROWS, 8 * most // (group * keys)), 1), length)
    together = max(most // (group * rows * keys), 1)

    def pieces(size: int, step: int) -> Iterator[slice]:
        return (slice(start, min(start + step, size)) for start in range(0, size, step))

    def seen_by(part: slice) -> slice:
        step = -(-keys // _KEY_COUNTS)
        needed = keys if offset is None else max(part.stop + offset, 1)
        return slice(0, min(needed + -needed % step, keys))

    parts = pieces(batch, max(together // key_heads, 1)), pieces(key_heads, together)
    return [
        Span(b, slice(h.start * group, h.stop * group), h, part, seen_by(part))
        for b, h, part in itertools.product(*parts, pieces(length, rows))
    ]


def _product(a: Array, b: Array) -> Array:
    return dispatch.apply(MATMUL, a, b)  # which no autocast reaches


class Block:
    """Its arrays are in float32 at least. Without a `span`, it is all of the work."""

    def __init__(self, form: Form, given: Operands, span: Span | None = None) -> None:
        self._form, self._given, self._span = form, given, span
        self.query = widened(self.rows_of(given.query)) * form.scale
        self.key, self.value = (widened(self.keys_of(x)) for x in (given.key, given.value))
        self._shape = (*self.query._shape[:3], self.key._shape[2])
        self._is_dropped = self._draws() if form.dropout else None

    def _scores(self) -> Array:
        return self._masked(self.apart(_product(self.grouped(self.query), self.key.mT)))

    def powers(self) -> tuple[Array, Array, Array]:
        """The weights before they are divided, what they are divided by, and the rows' peaks."""
        scores = self._scores()
        peaks = constant(scores).max(-1, keepdims=True)
        peaks = where(peaks == -math.inf, 0, peaks)  # a query that sees no key
        powers = unary(ops.EXP, scores - peaks)
        sums = total(powers, (3,))
        return powers, where(sums == 0, 1, sums), peaks

    def by_softmax(self) -> tuple[Array, Array]:
        """The result and the weights, in the operands' dtype."""
        scores, given = self._scores(), self._given
        if given.mask is None and given.offsets is None and (self._form.offset or 0) >= 0:
            weights = softmax(scores)
        else:
            sees_nothing = (scores == -math.inf).all(-1, keepdims=True)
            weights = where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores)))
        weights, dtype = self.dropped(weights), given.query._dtype
        return cast(self.applied(weights, self.value), dtype), cast(weights, dtype)

    def rows_of(self, x: Array) -> Array:
        """The block's part of an array with a row for each query."""
        span = self._span
        return x if span is None else x[span.batch, span.heads, span.rows]

    def keys_of(self, x: Array) -> Array:
        """Its part of an array with a row for each key."""
        span = self._span
        return x if span is None else x[span.batch, span.key_heads, span.keys]

    def cells_of(self, x: Array) -> Array:
        """Its part of an array that broadcasts to the weights."""
        if (span := self._span) is None:
            return x
        parts = zip(x._shape, (span.batch, span.heads, span.rows, span.keys), strict=True)
        return x[tuple(part if size > 1 else slice(None) for size, part in parts)]

    def grouped(self, x: Array) -> Array:
        """The rows of all the heads that share a key head, one after another."""
        (batch, heads, rows, width), key_heads = x._shape, self.key._shape[1]
        return views.reshape(x, (batch, key_heads, heads // key_heads * rows, width))

    def apart(self, x: Array) -> Array:
        """The reverse of `grouped`."""
        return views.reshape(x, (*self.query._shape[:3], x._shape[3]))

    def _positions(self) -> tuple[Array, Array]:
        rows, keys = (iota(size, self.key.device) for size in self._shape[2:])
        start = self._span.rows.start if self._span else 0
        return (rows + start if start else rows)[:, None], keys

    def _of_batch(self, x: Array) -> Array:
        return self.cells_of(views.reshape(x, x._shape + (1,) * (4 - x.ndim)))

    def _masked(self, scores: Array) -> Array:
        mask, offsets = self._given.mask, self._given.offsets
        if mask is not None and mask._dtype.kind == "b":
            scores = where(self.cells_of(mask), scores, -math.inf)
        elif mask is not None:
            scores = scores + cast(self.cells_of(mask), scores._dtype)
        offset: Any = self._form.offset if offsets is None else self._of_batch(offsets)
        if offset is None:
            return scores
        rows, keys = self._positions()
        return where(keys <= rows + offset, scores, -math.inf)

    def _draws(self) -> Array:
        given, (rows, keys) = self._given, self._positions()
        assert given.counters is not None and given.seeds is not None
        places = cast(rows * given.key._shape[2] + keys, dtypes.uint64)
        bits = binary(
            THREEFRY, self._of_batch(given.counters) + places, self._of_batch(given.seeds)
        )
        return (bits >> 1) < self._form.drop_below

    def dropped(self, x: Array) -> Array:
        """Dropout, the same for any array like the weights."""
        return x if self._is_dropped is None else where(self._is_dropped, 0, x * self._form.boost)

    def applied(self, weights: Array, to: Array) -> Array:
        """The product of an array like the weights and one with a row for each key."""
        return self.apart(_product(self.grouped(weights), to))

    def gathered(self, weights: Array, rows: Array) -> Array:
        """For each key, the weighted sum of an array with a row for each query."""
        return _product(self.grouped(weights).mT, self.grouped(rows))

    def outcome(self) -> Outcome:
        """Its rows of the result, with the heads second."""
        powers, sums, peaks = self.powers()
        result = self.applied(self.dropped(powers), self.value) / sums
        logs = unary(ops.LOG, constant(sums))
        return Outcome(cast(result, self._given.query._dtype), peaks[..., 0], logs[..., 0])


def _zeros(form: Form, shape: tuple[int, ...], dtype: dtypes.DType, like: Array) -> Array:
    """With the heads second, over memory as a result has it."""
    return form.turned(elementwise.fill(form.stored(shape), 0, dtype, like.device))


def forward(form: Form, given: Operands) -> Outcome:
    """The results, as new contiguous arrays."""
    query, parts = given.query, spans(form, given)
    if len(parts) == 1:
        result, peaks, logs = Block(form, given, parts[0]).outcome()
    else:
        result = _zeros(form, (*query._shape[:3], given.value._shape[3]), query._dtype, query)
        peaks, logs = (
            elementwise.fill(query._shape[:3], 0, query._dtype._wide, query.device) for _ in "pl"
        )
        for span in parts:
            block = Block(form, given, span)
            for whole, part in zip((result, peaks, logs), block.outcome(), strict=True):
                elementwise.write(block.rows_of(whole), part)
    return Outcome(*map(_own, (form.turned(result), peaks, logs)))


def backward(
    form: Form, given: Operands, g: Array, by_mask: bool, *, at_once: bool = False
) -> list[Array]:
    """The gradients of the queries, keys and values as stored, and then perhaps of the mask."""
    parts: Sequence[Span | None] = [None] if at_once else spans(form, given)
    wide = given.query._dtype._wide
    if len(parts) > 1:
        given = given._replace(query=anew(given.query))
    totals = [_zeros(form, x._shape, wide, x) for x in given.arrays[:3]]
    mask = given.mask if by_mask else None
    by_cell = None if mask is None else elementwise.fill(mask._shape, 0, wide, mask.device)
    for span in parts:
        block = Block(form, given, span)
        weights = binary(ops.DIVIDE, *block.powers()[:2])
        own = views.contiguous(widened(block.rows_of(g)))
        shares = binary(ops.CHAIN, weights, block.dropped(block.applied(own, block.value.mT)))
        slopes = shares - binary(ops.CHAIN, weights, total(shares, (3,)))
        elementwise.write(block.rows_of(totals[0]), block.applied(slopes, block.key) * form.scale)
        pairs = (slopes, block.query), (block.dropped(weights), own)
        for whole, pair in zip(totals[1:], pairs, strict=True):
            elementwise.update(ops.ADD, block.keys_of(whole), block.gathered(*pair))
        if by_cell is not None:
            axes = tuple(axis for axis, size in enumerate(by_cell._shape) if size == 1)
            sums = dispatch.apply(SUM, slopes, axes=axes, keepdims=True)
            elementwise.update(ops.ADD, block.cells_of(by_cell), sums)
    found = [cast(form.turned(x), given.query._dtype) for x in totals]
    return found if mask is None or by_cell is None else [*found, cast(by_cell, mask._dtype)]


def _own(x: Array) -> Array:
    return x if views.is_whole(x) else elementwise.copy(x)

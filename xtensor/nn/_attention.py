"""Attention. A bool `mask` is true where a query may see a key; a floating one adds to scores."""

import math
from typing import Any

from xtensor import random
from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands
from xtensor._core.dtypes import DType, float32, int64, uint64
from xtensor._core.elementwise import cast, fill, where
from xtensor._core.layout import Shape, as_integer, broadcast_shapes
from xtensor._core.precision import autocasted
from xtensor._namespace import checks
from xtensor._namespace.creation import iota
from xtensor.nn import _checks
from xtensor.nn._attention_blocks import Block
from xtensor.nn._attention_op import Attention
from xtensor.nn._decoding import KVCache
from xtensor.nn._dropout import Dropout
from xtensor.nn._linear import Dense
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Where, glorot_uniform, zeros
from xtensor.random._default import stream


def _checked_mask(name: str, query: Array, mask: Array, shape: Shape) -> Array:
    """A mask with as many axes as the scores of `shape`."""
    mask = checks.array(name, mask)
    dispatch.common_device(name, query, mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{name}: a mask is bool or floating, not {mask.dtype}; write mask != 0")
    if broadcast_shapes(f"{name}: scores and mask", shape, mask.shape) != shape:
        raise ValueError(f"{name}: a mask {mask.shape} does not fit scores of shape {shape}")
    return mask[(None,) * (len(shape) - mask.ndim) + (...,)]


def _leading_axes(name: str, query: Array, key: Array, value: Array) -> tuple[Shape, int]:
    """The axes of the result before its last two, and the number of key heads."""
    what = (
        f"{name}: the leading axes of query {query.shape}, key {key.shape} and value {value.shape}"
    )
    own, shared = query.shape[:-2], broadcast_shapes(what, key.shape[:-2], value.shape[:-2])
    heads, key_heads = (own or (1,))[-1], (shared or (1,))[-1]
    if key_heads and heads and heads % key_heads == 0:
        return broadcast_shapes(what, own, (*shared[:-1], 1)[: len(shared)]), key_heads
    return broadcast_shapes(f"{what} (key heads must divide query heads)", own, shared), key_heads


def _as_heads(x: Array, batch: Shape, heads: int) -> Array:
    """`x` with one axis for the batch, and one for the heads."""
    whole = views.broadcast(x, (*batch, heads, *x.shape[-2:]))
    return views.reshape(whole, (math.prod(batch), heads, *x.shape[-2:]))


def _described(
    name: str,
    operands: tuple[Array, Array, Array],
    mask: Array | None,
    offset: int | Array | None,
    scale: Any,
    dropout_p: float,
    generator: random.Generator | None,
) -> tuple[Form, Operands, Shape]:
    """A call in the terms of its kernels, and the leading axes of its result."""
    leading, key_heads = _leading_axes(name, *operands)
    query, key, value = autocasted(*operands)
    batch, heads, device = leading[:-1], (leading or (1,))[-1], query.device
    cells, count = (query.shape[-2], key.shape[-2]), math.prod(leading[:-1])
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    if not isinstance(scale, (int, float)):  # one that changes, or is learned
        query, scale = cast(query * scale, query.dtype), 1.0
    given = Operands(
        _as_heads(query, batch, heads), *(_as_heads(x, batch, key_heads) for x in (key, value))
    )
    if mask is not None:
        mask = _checked_mask(name, query, mask, leading + cells)
        is_shared = math.prod(mask.shape[:-3]) == 1
        own = (1,) * len(batch) if is_shared else batch
        given = given._replace(mask=_as_heads(mask, own, mask.shape[-3] if leading else 1))
    if isinstance(offset, Array):
        given = given._replace(offsets=views.broadcast(cast(offset, int64), (count,)))
        offset = None
    if dropout_p := float(_checks.fraction(name, "dropout_p", dropout_p)):
        firsts, seed = (generator or stream)._reserve(count * heads, device, math.prod(cells))
        seeds = views.broadcast(fill((), seed, uint64, device), (count,))
        given = given._replace(counters=views.reshape(firsts, (count, heads)), seeds=seeds)
    strides = given.query._strides
    joins_heads = heads > 1 and 0 < strides[1] < strides[2]
    present = tuple(x is not None for x in given)
    return Form(float(scale), offset, dropout_p, present, joins_heads), given, leading


def _without_work(given: Operands) -> tuple[Array, Array] | None:
    """The result and the weights, if there are no queries or no keys."""
    shape = (*given.query.shape[:3], given.key.shape[2])
    if math.prod(shape):
        return None
    dtype, device = given.query.dtype, given.query.device
    return fill((*shape[:3], given.value.shape[3]), 0, dtype, device), fill(shape, 0, dtype, device)


def _attend(form: Form, given: Operands) -> Array:
    """The result, with its heads second."""
    if empty := _without_work(given):
        return empty[0]
    if not (given.query.size and given.value.size):
        return Block(form, given).by_softmax()[0]
    return form.turned(Attention(form, given)(given.arrays)[0])


def _check_operands(name: str, query: Array, key: Array, value: Array) -> None:
    for x in (query, key, value):
        checks.array(name, x)
    _checks.alike(name, query, key, value)
    is_flat = min(query.ndim, key.ndim, value.ndim) < 2
    if is_flat or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            f"{name}: query {query.shape}, key {key.shape} and value {value.shape} do not fit; "
            "they must be (..., L, E), (..., S, E) and (..., S, V)"
        )


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    mask: Array | None = None,
    is_causal: bool = False,
    offset: int | Array = 0,
    scale: float | None = None,
    dropout_p: float = 0.0,
    generator: random.Generator | None = None,
) -> Array:
    """softmax(query @ key.mT * scale) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    `scale` is 1 / sqrt(E) unless given. `mask` broadcasts to (..., L, S). With `is_causal`, query
    i sees the keys up to i + `offset`, an int or a 0-d array. A query that may see no key gives
    zeros. Keys and values may have fewer heads, along the third axis from the end: neighbouring
    query heads then share one. The (L, S) weights are not stored, for the gradient neither.
    """
    name = "scaled_dot_product_attention"
    _check_operands(name, query, key, value)
    reach = _checked_offset(name, query, offset, is_causal)
    operands = query, key, value
    form, given, leading = _described(name, operands, mask, reach, scale, dropout_p, generator)
    return views.reshape(_attend(form, given), (*leading, query.shape[-2], value.shape[-1]))


def _checked_offset(name: str, query: Array, offset: Any, is_causal: bool) -> int | Array | None:
    is_array = isinstance(offset, Array)
    if is_array:
        dispatch.common_device(name, query, checks.integers(name, "offset", offset))
        if offset.ndim:
            raise ValueError(f"{name}: offset must be one number, not of shape {offset.shape}")
    else:
        offset = as_integer(name, "offset", offset)
    if not is_causal and (is_array or offset):
        raise ValueError(f"{name}: an offset moves the causal mask, so it needs is_causal=True")
    return offset if is_causal else None


def _hidden_unless(is_seen: Array, mask: Array) -> Array:
    return where(is_seen, mask, False if mask.dtype.kind == "b" else -math.inf)


def _by_heads(
    query: Array,
    key: Array,
    value: Array,
    num_heads: int,
    mask: Array | None,
    key_padding_mask: Array | None,
    is_causal: bool,
    dropout_p: float,
    generator: random.Generator | None,
    cache: KVCache | None = None,
    need_weights: bool = False,
) -> tuple[Form, Operands]:
    """The arguments of `multi_head_attention`, checked and split into heads."""
    name = "multi_head_attention"
    _check_operands(name, query, key, value)
    heads = _checks.size(name, "num_heads", num_heads)
    if any(x.ndim != 3 or x.shape[2] % heads or len(x) != len(query) for x in (query, key, value)):
        raise ValueError(
            f"{name}: query {query.shape}, key {key.shape} and value {value.shape} must each be "
            f"(batch, length, features), with features that {heads} heads divide"
        )
    q, k, v = (
        views.move_axis(views.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)
        for x in (query, key, value)
    )
    offset: Any = 0
    if cache is not None:
        offset = cache.append(k, v)
        k, v = (cast(x, q.dtype) for x in (cache.keys, cache.values))
    if mask is not None:
        scores = (len(query), heads, query.shape[1], k.shape[2])
        mask = _checked_mask(name, query, mask[:, None] if mask.ndim == 3 else mask, scores)
    if key_padding_mask is not None:
        if key_padding_mask.dtype.kind != "b":
            raise TypeError(f"{name}: key_padding_mask must be bool, not {key_padding_mask.dtype}")
        if key_padding_mask.shape != (wanted := (len(k), k.shape[2])):
            raise ValueError(
                f"{name}: key_padding_mask must be {wanted}, not {key_padding_mask.shape}"
            )
        is_key = ~key_padding_mask[:, None, None]
        mask = is_key if mask is None else _hidden_unless(is_key, mask)
    if cache is not None and (need_weights or not is_causal):
        is_filled = iota(cache.room, q.device) < cache.position
        k, v = (where(is_filled[:, None], x, 0) for x in (k, v))  # a forgotten NaN must not count
        mask = is_filled if mask is None else _hidden_unless(is_filled, mask)
    offset = offset if is_causal else None
    return _described(name, (q, k, v), mask, offset, None, dropout_p, generator)[:2]


def _joined(x: Array) -> Array:
    batch, heads, length, width = x.shape
    return views.reshape(views.move_axis(x, 1, 2), (batch, length, heads * width))


def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    num_heads: int,
    *,
    mask: Array | None = None,
    key_padding_mask: Array | None = None,
    is_causal: bool = False,
    dropout_p: float = 0.0,
    generator: random.Generator | None = None,
) -> tuple[Array, Array]:
    """Attention within each of `num_heads` equal slices of (N, L, E), (N, S, E) and (N, S, V).

    Gives the joined results (N, L, V) and the weights (N, heads, L, S). `mask` is (L, S),
    (N, L, S) or (N, heads, L, S). `key_padding_mask` (N, S) is true at the keys to leave out.
    """
    form, given = _by_heads(
        query, key, value, num_heads, mask, key_padding_mask, is_causal, dropout_p, generator
    )
    return _with_weights(form, given)


def _with_weights(form: Form, given: Operands) -> tuple[Array, Array]:
    result, weights = _without_work(given) or Block(form, given).by_softmax()
    return _joined(result), weights


class MultiheadAttention(Module):
    """`multi_head_attention` between the Dense layers `q_proj`, `k_proj`, `v_proj` and `out_proj`.

    Keys have `kdim` features and values `vdim`; both are `embed_dim` unless given.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        dropout: float = 0.0,
        bias: bool = True,
        kdim: int | None = None,
        vdim: int | None = None,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        name = "MultiheadAttention"
        self.embed_dim = _checks.size(name, "embed_dim", embed_dim)
        self.num_heads = _checks.size(name, "num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{name}: {num_heads} heads must divide embed_dim, {embed_dim}")
        options: dict[str, Any] = {"bias": bias, "dtype": dtype, "device": device}
        self.q_proj, self.k_proj, self.v_proj = (
            Dense(size, embed_dim, weight_init=glorot_uniform, bias_init=zeros, **options)
            for size in (embed_dim, kdim or embed_dim, vdim or embed_dim)
        )
        self.out_proj = Dense(embed_dim, embed_dim, bias_init=zeros, **options)
        self.dropout = Dropout(dropout, device=device) if dropout else None

    def __call__(
        self,
        query: Array,
        key: Array | None = None,
        value: Array | None = None,
        *,
        mask: Array | None = None,
        key_padding_mask: Array | None = None,
        is_causal: bool = False,
        need_weights: bool = False,
        cache: KVCache | None = None,
    ) -> Any:
        """The result (N, L, embed_dim); with `need_weights`, also the weights (N, heads, L, S).

        `key` is `query` unless given, and `value` is `key`. With a `cache`, they are added to it,
        the queries see all that it holds, and S is its room.
        """
        key = query if key is None else key
        drop = self.dropout if self.dropout is not None and self.dropout.training else None
        operands = (
            self.q_proj(query),
            self.k_proj(key),
            self.v_proj(key if value is None else value),
        )
        options: dict[str, Any] = {
            "num_heads": self.num_heads,
            "mask": mask,
            "key_padding_mask": key_padding_mask,
            "is_causal": is_causal,
            "dropout_p": drop.p if drop else 0.0,
            "generator": drop._own_generator() if drop else None,
        }
        form, given = _by_heads(*operands, cache=cache, need_weights=need_weights, **options)
        if not need_weights:
            return self.out_proj(_joined(_attend(form, given)))
        joined, weights = _with_weights(form, given)
        return self.out_proj(joined), weights

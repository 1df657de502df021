"""Attention. A bool `mask` is true where a query may see a key; a floating one adds to scores."""

import math
from typing import Any

from xtensor import random
from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType, float32
from xtensor._core.elementwise import cast, where
from xtensor._core.layout import broadcast_shapes
from xtensor._namespace import checks
from xtensor._namespace.creation import positions
from xtensor.nn import _checks
from xtensor.nn._activations import softmax
from xtensor.nn._dropout import Dropout, dropout
from xtensor.nn._linear import Dense
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Where, glorot_uniform, zeros


def _masked(name: str, scores: Array, mask: Array) -> Array:
    mask = checks.array(name, mask)
    dispatch.common_device(name, scores, mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{name}: a mask is bool or floating, not {mask.dtype}; write mask != 0")
    if broadcast_shapes(f"{name}: scores and mask", scores.shape, mask.shape) != scores.shape:
        raise ValueError(f"{name}: a mask {mask.shape} does not fit scores of shape {scores.shape}")
    if mask.dtype.kind == "b":
        return where(mask, scores, -math.inf)
    return scores + cast(mask, scores.dtype)


def _attention_weights(
    name: str, query: Array, key: Array, masks: list[Array], is_causal: bool, scale: float | None
) -> Array:
    scores = (query @ key.mT) * (max(query.shape[-1], 1) ** -0.5 if scale is None else scale)
    for mask in masks:
        scores = _masked(name, scores, mask)
    if is_causal:
        scores = where(positions(scores, -1) <= positions(scores, -2), scores, -math.inf)
    if not masks:
        return softmax(scores)
    sees_nothing = (scores == -math.inf).all(-1, keepdims=True)
    return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores)))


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
    scale: float | None = None,
    dropout_p: float = 0.0,
    generator: random.Generator | None = None,
) -> Array:
    """softmax(query @ key.mT * scale) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    `scale` is 1 / sqrt(E) unless given. `mask` broadcasts to (..., L, S). With `is_causal`, query
    i sees the keys up to i. A query that may see no key gives zeros.
    """
    name = "scaled_dot_product_attention"
    _check_operands(name, query, key, value)
    weights = _attention_weights(name, query, key, [] if mask is None else [mask], is_causal, scale)
    return dropout(weights, dropout_p, generator=generator) @ value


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
    name = "multi_head_attention"
    _check_operands(name, query, key, value)
    heads = _checks.size(name, "num_heads", num_heads)
    if any(x.ndim != 3 or x.shape[2] % heads or len(x) != len(query) for x in (query, key, value)):
        raise ValueError(
            f"{name}: query {query.shape}, key {key.shape} and value {value.shape} must each be "
            f"(batch, length, features), with features that {heads} heads divide"
        )
    masks = [] if mask is None else [mask[:, None] if mask.ndim == 3 else mask]
    if key_padding_mask is not None:
        if key_padding_mask.dtype.kind != "b":
            raise TypeError(f"{name}: key_padding_mask must be bool, not {key_padding_mask.dtype}")
        if key_padding_mask.shape != key.shape[:2]:
            raise ValueError(
                f"{name}: key_padding_mask must be {key.shape[:2]}, not {key_padding_mask.shape}"
            )
        masks.append(~key_padding_mask[:, None, None])
    q, k, v = (
        views.move_axis(views.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)
        for x in (query, key, value)
    )
    weights = _attention_weights(name, q, k, masks, is_causal, None)
    weights = dropout(weights, dropout_p, generator=generator)
    joined = views.reshape(views.move_axis(weights @ v, 1, 2), (*query.shape[:2], value.shape[2]))
    return joined, weights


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
    ) -> Any:
        """The result (N, L, embed_dim); with `need_weights`, also the weights (N, heads, L, S).

        `key` is `query` unless given, and `value` is `key`.
        """
        key = query if key is None else key
        drop = self.dropout if self.dropout is not None and self.dropout.training else None
        joined, weights = multi_head_attention(
            self.q_proj(query),
            self.k_proj(key),
            self.v_proj(key if value is None else value),
            self.num_heads,
            mask=mask,
            key_padding_mask=key_padding_mask,
            is_causal=is_causal,
            dropout_p=drop.p if drop else 0.0,
            generator=drop.generator if drop else None,
        )
        result = self.out_proj(joined)
        return (result, weights) if need_weights else result

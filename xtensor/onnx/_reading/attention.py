"""ONNX's attention, its caches and its rotary embedding."""

import math
from typing import Any

from xtensor import nn
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.elementwise import cast, copy, where
from xtensor._core.layout import as_axis
from xtensor._core.precision import rounded_once
from xtensor._extras import pad
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import tanh
from xtensor._namespace.manipulation import concat, repeat, stack
from xtensor.onnx._reading.operators import operator
from xtensor.onnx._reading.values import in_range


def _by_heads(x: Array, heads: int) -> Array:
    """(batch, heads, length, features), from that or from (batch, length, heads * features)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"an input of shape {x.shape} cannot be split into {heads} heads")
    return views.move_axis(x.reshape((*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _joined_like(y: Array, x: Array) -> Array:
    return y if x.ndim == 4 else nn.flatten(views.move_axis(y, 1, 2), start_axis=2)


def _hidden(mask: Array) -> Any:
    return False if mask.dtype.kind == "b" else -math.inf


def _narrowed(mask: Array | None, is_seen: Array) -> Array:
    return is_seen if mask is None else where(is_seen, mask, _hidden(mask))


@operator("Attention", most_outputs=4, qk_matmul_output_mode=range(4), softmax_precision=(1, 11))
def _attention(
    x: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    /,
    *,
    opset: int,
    outputs: int,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 1,
) -> tuple[Array, ...]:
    query = _by_heads(x, q_num_heads)
    key, value = _by_heads(key, kv_num_heads), _by_heads(value, kv_num_heads)
    offset: Any = 0  # the number of keys ahead of the first query
    if past_key is not None and past_value is not None and lengths is None:
        offset = past_key.shape[2]
        key, value = concat((past_key, key), axis=2), concat((past_value, value), axis=2)
    elif past_key is not None or past_value is not None:
        raise ValueError("past keys and values come together, and without nonpad_kv_seqlen")
    if mask is not None:
        mask = mask if mask.dtype.kind == "b" else cast(mask, query.dtype)
        missing = key.shape[2] - mask.shape[-1] if mask.ndim else 0
        if missing > 0 and opset >= 24:  # hides the other keys, also where it could broadcast
            widths = [(0, 0)] * (mask.ndim - 1) + [(0, missing)]
            mask = pad(mask, widths, constant_values=_hidden(mask))
    if lengths is not None:
        lengths = lengths.reshape((len(query), 1, 1, 1))
        mask = _narrowed(mask, iota(key.shape[2], x.device) < lengths)
        offset = lengths - query.shape[2]
    needs_scores = outputs > 3 or softcap or softmax_precision == 11
    is_triangle = bool(is_causal) and lengths is None and not needs_scores  # which needs no mask
    left, right = left_window_size, 0 if is_causal else right_window_size
    if left >= 0 or (right >= 0 and not is_triangle):
        ahead = iota(key.shape[2], x.device) - (iota(query.shape[2], x.device)[:, None] + offset)
        mask = _narrowed(mask, ahead >= -left) if left >= 0 else mask
        mask = _narrowed(mask, ahead <= right) if right >= 0 else mask
    if needs_scores:
        dtype = dtypes.float64 if softmax_precision == 11 else x.dtype._wide
        q, k, v = (cast(each, dtype) for each in (query, key, value))
        y, stages = _in_stages(q, k, v, mask, scale, softcap)
        scores = cast(stages[qk_matmul_output_mode], x.dtype)
        return _joined_like(cast(y, x.dtype), x), key, value, scores
    offset = offset if is_triangle else 0
    y = nn.scaled_dot_product_attention(
        query, key, value, mask=mask, is_causal=is_triangle, offset=offset, scale=scale
    )
    return _joined_like(y, x), key, value


def _in_stages(
    query: Array, key: Array, value: Array, mask: Array | None, scale: float | None, softcap: float
) -> tuple[Array, list[Array]]:
    """The result, and the scores: raw, capped, masked and as weights."""
    key, value = (repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    raw = query @ key.mT * (query.shape[3] ** -0.5 if scale is None else scale)
    masked = capped = tanh(raw / softcap) * softcap if softcap else raw
    if mask is not None:
        masked = where(mask, capped, -math.inf) if mask.dtype.kind == "b" else capped + mask
    sees_nothing = (masked == -math.inf).all(-1, keepdims=True)
    weights = where(sees_nothing, 0, nn.softmax(where(sees_nothing, 0, masked)))
    return weights @ value, [raw, capped, masked, weights]


@operator("TensorScatter", mode=("linear", "circular"))
def _tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    /,
    *,
    label: str,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    axis, result = as_axis("TensorScatter", axis, cache.ndim), copy(cache)
    places, room = iota(update.shape[axis], cache.device), cache.shape[axis]
    places = places if starts is None else starts[:, None] + places
    places = places % room if mode == "circular" else in_range(places, room, label, wraps=False)
    rows = iota(len(cache), cache.device)[:, None]
    views.move_axis(result, axis, 1)[rows, places] = views.move_axis(update, axis, 1)
    return result


@operator("RotaryEmbedding")
@rounded_once
def _rotary_embedding(
    x: Array,
    cosines: Array,
    sines: Array,
    positions: Array | None = None,
    /,
    *,
    label: str,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    """The file brings tables of any numbers, where `nn.rotary_embedding` takes frequencies."""
    heads = _by_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    if positions is not None:
        rows = in_range(positions, len(cosines), label, wraps=False)
        cosines, sines = cosines[rows], sines[rows]
    if cosines.ndim != 3 or 2 * cosines.shape[2] != width:
        raise ValueError(f"{width} features cannot be turned by angles of shape {cosines.shape}")
    cosines, sines, part = cosines[:, None], sines[:, None], heads[..., :width]
    if interleaved:
        a, b = part[..., ::2], part[..., 1::2]
    else:
        a, b = part[..., : width // 2], part[..., width // 2 :]
    pairs = stack((a * cosines - b * sines, a * sines + b * cosines), axis=4 if interleaved else 3)
    y = pairs.reshape(part.shape)
    return _joined_like(y if y.shape == heads.shape else concat((y, heads[..., width:]), axis=3), x)

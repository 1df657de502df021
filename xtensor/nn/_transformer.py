"""The blocks of a transformer, with PyTorch's options and names of children."""

from collections.abc import Callable
from typing import Any

from xtensor._core.array import Array
from xtensor._core.dtypes import DType, float32
from xtensor.nn import _checks
from xtensor.nn._activations import gelu, relu
from xtensor.nn._attention import MultiheadAttention
from xtensor.nn._decoding import KVCache
from xtensor.nn._dropout import Dropout
from xtensor.nn._linear import Dense
from xtensor.nn._module import Module
from xtensor.nn._normalization import LayerNorm
from xtensor.nn.init._initializers import Where

Function = Callable[[Array], Array]


class _Block(Module):
    """Attention layers and then a feed-forward one, each added to its input beside a norm."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        *,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        norm_first: bool = False,
        bias: bool = True,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        if not callable(activation):
            _checks.choice(type(self).__name__, "activation", activation, "relu", "gelu")
            activation = relu if activation == "relu" else gelu
        self.activation, self.norm_first = activation, norm_first
        options: dict[str, Any] = {"bias": bias, "dtype": dtype, "device": device}
        for name in self._attentions:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout=dropout, **options))
        self.linear1 = Dense(d_model, dim_feedforward, **options)
        self.linear2 = Dense(dim_feedforward, d_model, **options)
        for number in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm(d_model, eps=layer_norm_eps, **options))
        self.dropout = Dropout(dropout, device=device) if dropout else None

    def _dropped(self, x: Array) -> Array:
        return x if self.dropout is None else self.dropout(x)

    def _feed_forward(self, x: Array) -> Array:
        return self.linear2(self._dropped(self.activation(self.linear1(x))))

    def _in_turn(self, x: Array, *attentions: Function) -> Array:
        for number, layer in enumerate((*attentions, self._feed_forward), 1):
            norm = getattr(self, f"norm{number}")
            x = (
                x + self._dropped(layer(norm(x)))
                if self.norm_first
                else norm(x + self._dropped(layer(x)))
            )
        return x


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward layer, for sequences (N, L, d_model).

    With `is_causal` it is the block of a language model.
    """

    _attentions = ("self_attn",)
    self_attn: MultiheadAttention

    def __call__(
        self,
        x: Array,
        *,
        mask: Array | None = None,
        key_padding_mask: Array | None = None,
        is_causal: bool = False,
        cache: KVCache | None = None,
    ) -> Array:
        """The options are those of `MultiheadAttention`."""
        options = {"mask": mask, "key_padding_mask": key_padding_mask, "cache": cache}
        return self._in_turn(x, lambda x: self.self_attn(x, is_causal=is_causal, **options))  # type: ignore[arg-type]


class TransformerDecoderLayer(_Block):
    """An encoder's layer that also attends to an encoder's `memory` (N, S, d_model)."""

    _attentions = ("self_attn", "multihead_attn")
    self_attn: MultiheadAttention
    multihead_attn: MultiheadAttention

    def __call__(
        self,
        x: Array,
        memory: Array,
        *,
        mask: Array | None = None,
        key_padding_mask: Array | None = None,
        is_causal: bool = False,
        cache: KVCache | None = None,
        memory_mask: Array | None = None,
        memory_key_padding_mask: Array | None = None,
        memory_cache: KVCache | None = None,
    ) -> Array:
        """With a `memory_cache`, give the memory once, and from then on `memory[:, :0]`."""

        def look_back(x: Array) -> Any:
            return self.self_attn(
                x, mask=mask, key_padding_mask=key_padding_mask, is_causal=is_causal, cache=cache
            )

        def recall(x: Array) -> Any:
            padding = memory_key_padding_mask
            return self.multihead_attn(
                x, memory, mask=memory_mask, key_padding_mask=padding, cache=memory_cache
            )

        return self._in_turn(x, look_back, recall)

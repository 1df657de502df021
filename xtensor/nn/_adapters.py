"""Layers that take the place of a Dense one: to fine-tune it cheaply, or to store it in bytes."""

import copy

from xtensor._core.array import Array
from xtensor._core.dtypes import int8
from xtensor._core.elementwise import cast, constant, where
from xtensor._core.parameter import Parameter
from xtensor._core.precision import autocasted, widened, without_autocast
from xtensor._namespace.elementwise import round
from xtensor._namespace.linear_algebra import has_few_rows
from xtensor.nn import _checks
from xtensor.nn._dropout import Dropout
from xtensor.nn._linear import Dense
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import by_fan, parameter, zeros


class Int8Dense(Module):
    """A Dense layer's copy for inference, with an int8 `weight` and a `scale` for each unit."""

    def __init__(self, layer: Dense) -> None:
        super().__init__()
        if not isinstance(layer, Dense):
            raise TypeError(f"Int8Dense takes a Dense layer, not a {type(layer).__name__}")
        self.in_features, self.units = layer.weight.shape
        values = widened(constant(layer.weight))
        self.scale = abs(values).max(0) / 127
        self.weight = cast(round(values / where(self.scale == 0, 1, self.scale)), int8)
        self.bias = None if layer.bias is None else constant(layer.bias).copy()

    def __call__(self, x: Array) -> Array:
        (x,) = autocasted(_checks.alike("Int8Dense", x, self.scale, mixes=True))
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"Int8Dense: input {x.shape} must be (..., {self.in_features})")
        if has_few_rows(x):  # then reading the bytes is all the work
            y = without_autocast(lambda: widened(x) @ self.weight)() * self.scale
        else:
            y = x @ cast(self.weight * self.scale, x.dtype)
        return cast(y if self.bias is None else y + self.bias, x.dtype)


class LoRA(Module):
    """`base(x) + x @ a @ b * alpha / rank`, in which only `a` and `b` learn (Hu and others, 2021).

    It freezes `base`, and starts out equal to it. `a` and `b` are in float32 at least.
    """

    def __init__(
        self,
        base: Dense | Int8Dense,
        rank: int,
        *,
        alpha: float | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if not isinstance(base, (Dense, Int8Dense)):
            raise TypeError(f"LoRA takes a Dense or Int8Dense layer, not a {type(base).__name__}")
        self.rank = _checks.size("LoRA", "rank", rank)
        self.alpha = float(rank if alpha is None else alpha)
        (inputs, units), device = base.weight.shape, base.weight.device
        dtype = (base.weight if isinstance(base, Dense) else base.scale).dtype._wide
        self.base = base.freeze()
        self.a = parameter(by_fan(inputs), (inputs, rank), dtype, device)
        self.b = parameter(zeros, (rank, units), dtype, device)
        self.dropout = Dropout(dropout, device=device) if dropout else None

    def __call__(self, x: Array) -> Array:
        y = self.base(x)
        x = x if self.dropout is None else self.dropout(x)
        return cast(y + (x @ self.a * (self.alpha / self.rank)) @ self.b, y.dtype)

    @without_autocast
    def merged(self) -> Dense:
        """A new, frozen Dense layer that gives the same at the cost of `base` alone."""
        if not isinstance(self.base, Dense):
            raise TypeError("LoRA.merged: rounding to int8 again would lose the change")
        old, layer = self.base.weight, copy.copy(self.base)
        change = constant(self.a) @ constant(self.b) * (self.alpha / self.rank)
        layer.weight = Parameter(cast(constant(old) + change, old.dtype))
        layer.bias = None if layer.bias is None else Parameter(constant(layer.bias).copy())
        return layer.freeze()

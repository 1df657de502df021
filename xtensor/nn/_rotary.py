"""Rotary position embeddings (Su and others, "RoFormer", 2021)."""

from collections.abc import Sequence

from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.elementwise import cast
from xtensor._core.layout import broadcast_shapes
from xtensor._core.precision import widened
from xtensor._namespace import checks
from xtensor._namespace.conversion import asarray
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import cos, sin
from xtensor._namespace.manipulation import concat
from xtensor.nn import _checks
from xtensor.nn._module import Module


@composite("rotate")
def _rotated(x: Array, partners: Array, cosines: Array, sines: Array) -> Array:
    return cast(widened(x) * cosines + widened(partners) * sines, x.dtype)


def rotary_embedding(
    x: Array,
    frequencies: Sequence[float] | Array,
    *,
    offset: int | Array = 0,
    interleaved: bool = False,
) -> Array:
    """Turn pair j of the features of x (..., L, E) at row i by (offset + i) * frequencies[j].

    With n frequencies, a pair is the features j and n + j, or if `interleaved` 2 j and 2 j + 1.
    Those from 2 n on stay. `offset` is an int, or integers that broadcast to the leading axes.
    """
    name = "rotary_embedding"
    x = _checks.real(name, x)
    rates = asarray(frequencies, dtype=x.dtype._wide, device=x.device)
    if x.ndim < 2 or rates.ndim != 1 or 2 * len(rates) > x.shape[-1]:
        raise ValueError(
            f"{name}: x {x.shape} must be (..., length, features), with two features for each of "
            f"the frequencies {rates.shape}"
        )
    positions, count = iota(x.shape[-2], x.device), len(rates)
    if isinstance(offset, Array):
        dispatch.common_device(name, x, checks.integers(name, "offset", offset))
        if broadcast_shapes(f"{name}: x and offset", x.shape[:-2], offset.shape) != x.shape[:-2]:
            raise ValueError(f"{name}: offsets {offset.shape} do not fit x {x.shape}")
        offset = offset[..., None]
    angles = cast(positions + offset, rates.dtype)[..., None] * rates
    signs = cast(iota(2, x.device) * 2 - 1, rates.dtype)
    if interleaved:
        axis, pair, angles = x.ndim, (count, 2), angles[..., None]
    else:
        axis, pair, angles, signs = x.ndim - 1, (2, count), angles[..., None, :], signs[:, None]
    pairs = views.reshape(x[..., : 2 * count], (*x.shape[:-1], *pair))
    turned = _rotated(pairs, views.flip(pairs, axis), cos(angles), sin(angles) * signs)
    turned = views.reshape(turned, (*x.shape[:-1], 2 * count))
    return turned if turned.shape == x.shape else concat((turned, x[..., 2 * count :]), axis=-1)


class RotaryEmbedding(Module):
    """`rotary_embedding` of the first `features`, with the `frequencies` base ** (-2 j / features).

    They are a tuple of floats, which no conversion of the model rounds. To scale them, assign.
    """

    def __init__(self, features: int, *, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__()
        self.features = _checks.size("RotaryEmbedding", "features", features)
        if features % 2 or not base > 0:
            raise ValueError(
                f"RotaryEmbedding needs even features and a base above 0, not {features}, {base}"
            )
        self.frequencies = tuple(base ** (-j / features) for j in range(0, features, 2))
        self.interleaved = interleaved

    def __call__(self, x: Array, offset: int | Array = 0) -> Array:
        frequencies = tuple(self.frequencies)
        return rotary_embedding(x, frequencies, offset=offset, interleaved=self.interleaved)

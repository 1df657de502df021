"""What `nn` and a back end's kernels agree on about one call of attention."""

from collections.abc import Iterable
from typing import NamedTuple

from xtensor._core import views
from xtensor._core.array import Array
from xtensor._core.layout import Shape


class Operands(NamedTuple):
    """Views with any strides, each with a first axis for the batch."""

    query: Array  # (B, H, L, E)
    key: Array  # (B, K, S, E), where each K serves H / K neighbouring query heads
    value: Array  # (B, K, S, V)
    mask: Array | None = None  # bool or floating; it broadcasts to (B, H, L, S)
    offsets: Array | None = None  # (B,), in place of the form's
    counters: Array | None = None  # (B, H): dropout's first, of L * S in a row
    seeds: Array | None = None  # (B,): their keys

    @property
    def arrays(self) -> list[Array]:
        """Those that are there."""
        return [x for x in self if x is not None]

    @property
    def are_few(self) -> bool:
        """Whether the queries would leave a tile mostly idle, as in decoding."""
        return self.query._shape[2] < 16 and self.query._shape[3] <= 1024 >= self.value._shape[3]


class Form(NamedTuple):
    """All but the arrays."""

    scale: float
    offset: int | None  # query i sees the keys up to i + offset
    dropout: float
    present: tuple[bool, ...]  # which of the operands there are
    # Results lie in memory as (B, L, H, V), so that joining the heads takes no copy.
    joins_heads: bool

    def operands(self, arrays: Iterable[Array]) -> Operands:
        """The reverse of `Operands.arrays`."""
        given = iter(arrays)
        return Operands(*(next(given) if flag else None for flag in self.present))  # type: ignore[arg-type]

    def stored(self, shape: Shape) -> Shape:
        """The shape in memory of a result with heads."""
        return (shape[0], shape[2], shape[1], shape[3]) if self.joins_heads else shape

    def turned(self, x: Array) -> Array:
        """A result as it lies in memory from one with the heads second, and the other way round."""
        return views.permute(x, (0, 2, 1, 3)) if self.joins_heads else x

    @property
    def drop_below(self) -> int:
        """A weight is dropped if its 63 random bits are less, as in `bernoulli`."""
        return int(self.dropout * 2.0**63)

    @property
    def boost(self) -> float:
        """The factor of the weights that stay."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


class Outcome(NamedTuple):
    """A forward pass. Weights are `exp(score - peak - log)`; a huge peak would swallow the log."""

    result: Array  # as stored
    peaks: Array  # (B, H, L), in float32 at least
    logs: Array

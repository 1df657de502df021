"""Dropout."""

from xtensor import random
from xtensor._core import dtypes, elementwise
from xtensor._core.array import Array
from xtensor.nn import _checks
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Where


def dropout(
    x: Array, p: float = 0.5, *, training: bool = True, generator: random.Generator | None = None
) -> Array:
    """In `training`, zero each element with probability `p`, and divide the others by 1 - p.

    The mask comes from `generator`, or else from the default stream.
    """
    x, p = _checks.real("dropout", x), _checks.fraction("dropout", "p", p)
    if not training or p == 0:
        return x
    draw = random.bernoulli if generator is None else generator.bernoulli
    scale = 1 / (1 - p) if p < 1 else 0.0
    return elementwise.where(draw(p, x.shape, device=x.device), 0, x * scale)


class Dropout(Module):
    """`dropout` with a `generator` of its own, which is part of the model's state.

    Without a `seed`, it takes one from the default stream, as other layers take their weights.
    """

    def __init__(self, p: float = 0.5, *, seed: int | None = None, device: Where = None) -> None:
        super().__init__()
        self.p = _checks.fraction("Dropout", "p", p)
        if seed is None:
            seed = int(random.integers(2**64, dtype=dtypes.uint64, device="cpu"))
        self.generator = random.Generator(seed, device=device)
        self.generator.counter._storage.is_state = True

    def __call__(self, x: Array) -> Array:
        return dropout(x, self.p, training=self.training, generator=self.generator)

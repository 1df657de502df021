"""Dropout."""

import functools
import os
import weakref
from typing import Any, Self

from xtensor import random
from xtensor._core import dispatch, dtypes, elementwise
from xtensor._core.array import Array
from xtensor.nn import _checks
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Where
from xtensor.random._default import stream

# What a derived key is for, so that no copy gets the key of a rank or of a forked child.
_COPY, _RANK, _FORK = range(3)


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


class _Offspring:
    """What has been made of a layer since its counter was last written.

    Starting again at each write makes the layer's saved state all that later keys depend on.
    """

    def __init__(self, layer: "Dropout") -> None:
        forget = functools.partial(_layers.pop, id(layer))
        self.layer, self.copies = weakref.ref(layer, forget), 0

    def watch(self, layer: "Dropout") -> None:
        """Have the next write to the counter call `detach`."""
        layer.generator.counter._storage.root.add_dependent(self)

    def detach(self) -> bool:
        """Start again."""
        self.copies = 0
        if (layer := self.layer()) is not None:
            vars(layer).pop("_inherited", None)  # it has been seeded or loaded in this process
        return True


_layers: dict[int, _Offspring] = {}  # by the id of the layer


def _offspring(layer: "Dropout") -> _Offspring:
    return _layers.get(id(layer)) or _layers.setdefault(id(layer), _Offspring(layer))


def _mark_inherited() -> None:
    """A forked child's layers change their keys at their first draw, so it can still save them."""
    own_key, _ = stream.advance(0)
    for each in _layers.copy().values():
        if (layer := each.layer()) is not None:
            vars(layer)["_inherited"] = own_key
            each.watch(layer)


os.register_at_fork(after_in_child=_mark_inherited)


class Dropout(Module):
    """`dropout` with a `generator` of its own, which is part of the model's state.

    Without a `seed`, it takes one from the default stream, as other layers take their weights.
    A deep copy, another rank after `broadcast` and a forked child each get a key of their own.
    """

    def __init__(self, p: float = 0.5, *, seed: int | None = None, device: Where = None) -> None:
        super().__init__()
        self.p = _checks.fraction("Dropout", "p", p)
        if seed is None:
            seed = int(random.integers(2**64, dtype=dtypes.uint64, device="cpu"))
        self.generator = random.Generator(seed, device=device)
        _offspring(self)

    def __call__(self, x: Array) -> Array:
        return dropout(x, self.p, training=self.training, generator=self._own_generator())

    def _own_generator(self) -> random.Generator:
        """The generator, which in a forked child first gets a key of its own."""
        if self.training and "_inherited" in vars(self):
            self.generator._derive(_FORK, vars(self).pop("_inherited"))
        return self.generator

    def __setstate__(self, saved: Any) -> None:
        super().__setstate__(saved)
        _offspring(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin, offspring = super().__deepcopy__(memo), _offspring(self)
        dispatch.rule_out_replay("it copies a Dropout layer, which gets a new key each time,")
        offspring.copies += 1
        offspring.watch(self)
        twin.generator._derive(_COPY, twin.generator.counter, offspring.copies)
        return twin

    def _diverge(self, number: int) -> None:
        self.generator._derive(_RANK, number)

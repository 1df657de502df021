"""Steps that the derivatives of matrix functions share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._core import elementwise, exchange
from xtensor._core.array import Array
from xtensor._core.dispatch import derivative_order
from xtensor._core.errors import GradientError
from xtensor._core.primitives import Primitive
from xtensor._namespace import statistics, utility
from xtensor._namespace.creation import positions, tril
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._reads import was_read
from xtensor.autograd._rules.define import chain, follow_results
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape
from xtensor.linalg._common import adjoint


class Use:
    """How one backward pass depends on the results of a decomposition."""

    def __init__(
        self, gradients: tuple[Array | None, ...], reads: dict[int, Array], seeds: list[Array]
    ) -> None:
        self.gradients = gradients  # for each result; None for zeros
        self.reads = reads  # by the number of a watched result, which of its elements were read
        self._seeds = seeds

    def refuse(self, is_asked: Array, message: str) -> None:
        """`refuse`, except in the pass from zeros that `jvp` makes only to transpose it."""
        is_live = elementwise.fill((), False, is_asked._dtype, is_asked.device)
        for seed in self._seeds:
            is_live = is_live | exchange.to_device(utility.any(seed != 0), is_asked.device)
        refuse(is_asked & is_live, message)


def decomposition(
    primitive: Primitive,
    formula: Callable[..., Array | None],
    watched: tuple[int, ...],
    *,
    keeps_operand: bool = False,
) -> None:
    """Give a decomposition the derivative `formula(use, *results)`, with the operand last if kept.

    It is told what was read of the results `watched`, and under a higher derivative of all.
    """

    def rule(tape: Tape, operands: tuple[Any, ...], _: dict[str, Any], result: Any) -> Step | None:
        (x,), results = operands, (result,) if isinstance(result, Array) else tuple(result)
        source = tape.place(x)
        if source is None or not x.size:
            return None
        take, saved = follow_results(tape, results), save(results + (x,) * keeps_operand)
        numbers = range(len(results)) if derivative_order(x) > 1 else watched
        places = {number: tape.watch(results[number]) for number in numbers}

        def step(cotangents: Cotangents) -> None:
            if (gradients := take(cotangents)) is not None:
                reads = {number: was_read(cotangents, place) for number, place in places.items()}
                share = formula(Use(gradients, reads, cotangents.seeds), *restore(saved))
                if share is not None:
                    cotangents.add(source, share)

        return step

    RULES[primitive] = rule


def rounding(x: Array) -> float:
    """The relative difference that rounding alone can explain."""
    return 8 * float(np.finfo(x._dtype._numpy).eps)


def on_diagonal(x: Array) -> Array:
    """Which cells of a matrix like those of `x` are on the diagonal."""
    return positions(x, -2) == positions(x, -1)


def from_lower(g: Array) -> Array:
    """From the gradient of a Hermitian matrix, that of the lower triangle that it was read from."""
    return elementwise.where(on_diagonal(g), g.real, tril(g + adjoint(g)))


def refuse(is_asked: Array, message: str) -> None:
    """Raise if a derivative that doesn't exist is asked for anywhere."""
    elementwise.require(~is_asked, GradientError, message)


def unknown(g: Array, is_unknown: Array) -> Array:
    """A term for the gradient of each matrix, which makes some cells of a result NaN in `jvp`.

    It is zero as long as `g` is zero in those cells.
    """
    slope = elementwise.where(is_unknown, math.nan, elementwise.fill((), 0, g._dtype, g.device))
    return statistics.sum(chain(g, slope), axis=(-2, -1), keepdims=True)


def arbitrary(g: Array, count: int, message: str) -> Array:
    """The term for the columns after `count`, which only complete a basis: an error, or zero.

    Their span is continuous, so here a gradient that happens to be zero hides nothing.
    """
    is_extra = positions(g, -1) >= count
    refuse(is_extra & (g != 0), message)
    return unknown(g, is_extra)

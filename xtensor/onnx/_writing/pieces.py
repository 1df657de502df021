"""Divides the batch sizes into ranges, in each of which the function has one graph.

A slice, `min` or `if` changes the graph at some size. The sizes are followed from a few that
agree, up and down to their ends, and each change is then found by bisection.
"""

import bisect
from collections.abc import Iterable
from itertools import islice

from xtensor.onnx._writing import batch
from xtensor.onnx._writing.batch import Mismatch
from xtensor.onnx._writing.survey import Survey, last_that, primes
from xtensor.onnx._writing.tensors import Tensor

_SEEDS = 4  # one more than a formula has coefficients
_MOST_PIECES = 4  # a loop over chunks has no last one
_FEW = 64  # so many sizes can be checked one by one
_ALWAYS_CHECKED = (1, 2, 3, 4, 1051)
_MOST_TO_RUN = 2**28  # elements in one array


class Piece:
    """The graph that the function has at each of `sizes`."""

    def __init__(self, survey: Survey, size: Tensor, seeds: list[int]) -> None:
        self._survey, self._size, self.sizes = survey, size, seeds
        for seed in seeds:
            if error := survey.failure(seed):
                raise Mismatch(f"at batch size {seed} it fails with {error!r}")
        self.outputs = self._merged(seeds)

    def _merged(self, sizes: list[int]) -> list[Tensor]:
        return batch.merge({size: self._survey.graph(size) for size in sizes}, self._size)

    def admits(self, size: int) -> bool:
        """Take in a further size, if the function has this graph there too."""
        if size not in self.sizes and self._survey.works(size):
            try:
                self.outputs = self._merged([*self.sizes, size])
            except Mismatch:
                return False
            self.sizes.append(size)
        return size in self.sizes

    def end(self, step: int) -> int:
        """Its furthest multiple of `step`, in that direction."""
        return (max if step > 0 else min)(size for size in self.sizes if size % step == 0)


class Cover:
    """Pieces for all sizes up to `top`, found from `seeds`, which are multiples of `unit`.

    Piece n serves the sizes above `bounds[n - 1]`, up to `bounds[n]`. At the sizes in `doubtful`
    the function has another graph, which may yet give the same values: at batch 1, or one that
    equals another size, it often takes fewer steps.
    """

    def __init__(
        self, survey: Survey, size: Tensor, seeds: list[int], unit: int, example: int
    ) -> None:
        self._survey, self._size, self._unit = survey, size, unit
        self._probes, self._mentioned = {*_ALWAYS_CHECKED, example}, set[int]()
        self.pieces, self.bounds = [self._piece(seeds)], list[int]()
        self._follow(survey.falling(min(seeds), unit), -unit)
        self.top = max(self._follow(survey.rising(max(seeds), unit), unit), example)
        if not (self.pieces[-1].admits(self.top) or self._can_run(self.top)):
            self._add(Piece(survey, size, [self.top]), self.top - 1, 1)
        self._probes |= {n + more for n in self._mentioned if n > 1 for more in (-1, 0, 1)}
        # Where the function changes at all, it may do so again between two sizes that agree.
        unsettled = 2 * max(self.bounds, default=unit)
        self._probes |= {round(unsettled ** (n / _FEW)) for n in range(_FEW)}
        self.doubtful = [
            n
            for n in sorted(self._probes)
            if n <= self.top
            and survey.works(n)
            and not self.pieces[bisect.bisect_left(self.bounds, n)].admits(n)
        ]
        for n in self.doubtful:
            if not self._can_run(n):
                raise Mismatch(f"at batch size {n} it is not what it is at the sizes around")

    @property
    def sizes(self) -> list[int]:
        """All that were found to work."""
        return [n for piece in self.pieces for n in piece.sizes] + self.doubtful

    def _piece(self, seeds: list[int]) -> Piece:
        """A formula that divides must see every remainder, and the seeds have only some."""
        piece, low, unit = Piece(self._survey, self._size, list(seeds)), min(seeds), self._unit
        others = [low + rest for rest in (1, 2, 3, unit // 2, unit - 1)]
        self._probes.update(n for n in others if not piece.admits(n))
        self._mentioned |= self._survey.mentioned(seeds[:2])
        return piece

    def _can_run(self, size: int) -> bool:
        return self._survey.largest_array(size) <= _MOST_TO_RUN

    def _follow(self, targets: Iterable[int], step: int) -> int:
        """Extend the pieces to each of `targets` in turn, and give the last."""
        side = -1 if step > 0 else 0

        def ahead() -> range:
            return range(self.pieces[side].end(step) + step, target + step, step)

        target = self.pieces[side].end(step)
        for target in targets:
            while len(ahead()) > _SEEDS and not (piece := self.pieces[side]).admits(target):
                edge = last_that(piece.admits, piece.end(step), target, step)
                if len(ahead()) <= _SEEDS:
                    break
                try:
                    self._begin_piece(edge, step)
                except Mismatch:
                    if step > 0 or len(ahead()) > _FEW:
                        raise
                    break
        self._probes.update(ahead())  # they have no formula of their own
        return target

    def _begin_piece(self, edge: int, step: int) -> None:
        after = edge + step
        change = f"it changes between batch sizes {edge} and {after}"
        if self._survey.works(after):
            change += self._survey.graph(edge).difference(self._survey.graph(after)) or ""
        if len(self.pieces) == _MOST_PIECES or self._unit > _FEW:
            raise Mismatch(f"{change}, and perhaps at any number of sizes")
        beyond = primes(after // self._unit, step // self._unit)  # a slice of one row is special
        seeds = [n * self._unit for n in islice(beyond, _SEEDS)]
        if len(seeds) < _SEEDS:
            seeds = [after + n * step for n in range(_SEEDS)]
        piece = self._piece(seeds)
        first = next(
            (n for n in range(after, after + _SEEDS * step, step) if piece.admits(n)), None
        )
        if first is None:
            raise Mismatch(f"{change}, and again right after")
        self._probes.update(range(min(edge, first), max(edge, first)))
        self._add(piece, min(edge, after), step)

    def _add(self, piece: Piece, bound: int, step: int) -> None:
        place = len(self.pieces) if step > 0 else 0
        self.pieces.insert(place, piece)
        self.bounds.insert(place, bound)

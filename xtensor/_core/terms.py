"""Values that are still formulas, and the chain of them that one kernel computes."""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xtensor._core.array import Array
from xtensor._core.layout import Shape
from xtensor._core.storage import Storage

if TYPE_CHECKING:
    from xtensor._core.device import Device
    from xtensor._core.dtypes import DType

ALIGNMENT = 8  # in elements: a generated kernel may load so many at once
_SHORT = 8  # terms, up to which a formula is computed twice before it is stored
_serials = itertools.count()
# An elementwise op, the shape of its result, and its operands: scalars, and arrays over terms.
Formula = tuple[Any, Shape, tuple[Any, ...]]


class Term(Storage):
    """The contents of a storage at one time: memory that will not change, a formula, or both."""

    buffer: Any = None
    formula: Formula | None = None
    sources: Sequence[Term] = ()
    holder: weakref.ref[Storage] | None = None  # the storage whose contents these are
    is_costly = False  # the op of one of its members is
    readers = 0  # how often it has become an operand
    viewed = 0  # the elements that have been asked of it through views
    uses = 0.0  # how often it has been computed without being stored

    def __init__(self, size: int, dtype: DType, device: Device) -> None:
        self.size, self.dtype, self.device = size, dtype, device
        self.nbytes = self.promise = size * dtype.itemsize  # the promise: what it has yet to take
        self.serial = serial = next(_serials)
        self.members = {serial}  # it and all under it, as numbers, which keep no memory alive

    def set_formula(self, formula: Formula, sources: Sequence[Term]) -> None:
        """`sources` are the storages of its operands."""
        self.formula, self.sources, self.is_costly = formula, sources, formula[0].costly
        for source in sources:
            source.readers += 1
            self.members |= source.members
            self.is_costly |= source.is_costly

    def count_members(self) -> None:
        """Leave out those under the sources that have been stored since."""
        self.members = {self.serial}.union(*[source.members for source in self.sources])

    @property
    def is_held(self) -> bool:
        """Whether the program can still ask for these contents."""
        return self.holder is not None and self.holder() is not None

    def forget_formula(self) -> None:
        """From now on it is only its memory."""
        self.formula, self.sources, self.is_costly = None, (), False
        self.members = {self.serial}

    def ghosts(self) -> set[Term]:
        """The memory under it that the program has dropped."""
        seen, stack = {*self.sources}, [*self.sources]
        while stack:
            stack += (new := [each for each in stack.pop().sources if each not in seen])
            seen.update(new)
        return {each for each in seen if each.buffer is not None and not each.is_held}


class Edge(NamedTuple):
    """An array operand: a view of the link `source`, or for ~n of the kernel's array n."""

    source: int
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int


class Outline(NamedTuple):
    """All that the kernel of a `Chain` depends on.

    A link is (op, shape, dtype, operands), each operand an `Edge` or the number of a scalar. The
    kernel takes `inputs` arrays, a new one for each link in `stored`, and maybe one for the `end`
    of the last link: ("write", strides, offset), or ("reduce", op, axes).
    """

    box: Shape
    links: tuple[tuple[Any, Shape, DType, tuple[Any, ...]], ...]
    inputs: tuple[DType, ...]
    stored: tuple[int, ...]
    end: tuple[Any, ...] | None


class Chain:
    """The formulas under some terms of one shape, operands first."""

    def __init__(self, roots: list[Term], *, stores_roots: bool) -> None:
        assert roots[0].formula
        self.box, self._backend = roots[0].formula[1], roots[0].device._backend
        self.terms: dict[Term, int] = {}
        self.stored = dict.fromkeys(roots if stores_roots else ())
        self.apart: list[Term] = []  # these are due to be stored too, but have another shape
        self.scalars: list[Any] = []
        self._inputs: dict[tuple[Term, DType, int], int] = {}
        self._links: list[Any] = []
        self._wear: list[float] = []  # for each link, the most uses of one that it would repeat
        for root in roots:
            self._visit(root)

    def _visit(self, term: Term) -> int:
        if (number := self.terms.get(term)) is not None:
            return number
        assert term.formula
        op, shape, operands = term.formula
        edges: list[Any] = []
        wear = term.uses
        for x in operands:
            if type(x) is not Array:
                edges.append(len(self.scalars))
                self.scalars.append(x)
                continue
            source: Any = x._storage
            offset = x._offset
            if source.formula:
                number = self._visit(source)
                wear = max(wear, self._wear[number])
            else:  # slices at different places share a kernel
                offset %= ALIGNMENT
                place = source, x._dtype, x._offset - offset
                number = ~self._inputs.setdefault(place, len(self._inputs))
            edges.append((number, x._dtype, x._shape, x._strides, offset))
        if wear >= 1 + (len(term.members) <= _SHORT) and term.is_held:
            wear = 0
            if shape == self.box:
                self.stored[term] = None
            else:
                self.apart.append(term)
        number = self.terms[term] = len(self._links)
        self._links.append((op, shape, term.dtype, tuple(edges)))
        self._wear.append(wear)
        return number

    def outline(self, end: tuple[Any, ...] | None) -> Outline:
        """The key of its kernel."""
        inputs = tuple([dtype for _, dtype, _ in self._inputs])
        stored = tuple([self.terms[term] for term in self.stored])
        return Outline(self.box, tuple(self._links), inputs, stored, end)

    def run_fused(self, launch: Callable[..., None], *last: Array) -> None:
        """Give memory to the terms in `stored`, with the kernel of its outline."""
        inputs = [Array(term, dtype, (), (), start) for term, dtype, start in self._inputs]
        outputs = [self._backend.empty(shape=self.box, dtype=term.dtype) for term in self.stored]
        launch([*inputs, *outputs, *last], self.scalars)
        for term, x in zip(self.stored, outputs, strict=True):
            term.buffer = x._storage.buffer

    def run_in_turn(self, roots: list[Term]) -> None:
        """The same for `roots` too, an op at a time.

        A term that the program holds keeps its memory beside its formula: nothing is computed
        twice, and later chains have the outlines that they will have once this one is fused.
        """
        reads = collections.Counter(each for term in self.terms for each in term.sources)
        left = reads.copy()
        for term in (*self.stored, *roots):
            _evaluate(term, reads, left)


def _evaluate(term: Term, reads: dict[Term, int], left: dict[Term, int]) -> None:
    """`reads` counts the readers that each term has in the chain, and `left` those yet to come."""
    if term.buffer is not None:
        return
    for source in term.sources:
        _evaluate(source, reads, left)
    compute_alone(term)
    for source in term.sources:
        left[source] -= 1
        if source.formula and not left[source] and not source.is_held:
            if source.readers > reads[source]:
                source.forget_formula()
            else:
                source.buffer = None


def compute_alone(term: Term) -> None:
    """Give memory to a term whose sources have theirs."""
    assert term.formula
    op, shape, operands = term.formula
    made = term.device._backend.map(op, anew(operands), shape, term.dtype)
    term.buffer, term.promise = made._storage.buffer, 0


def anew(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """On cpu an array remembers its memory, which one in a formula must not."""
    return tuple([x._over(x._storage) if type(x) is Array else x for x in operands])

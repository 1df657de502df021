"""Large elementwise results wait until something needs them, and are then computed together.

Reading a storage's `buffer` computes it. A storage that is about to change calls `release`.
"""

from __future__ import annotations

import math
import operator
import os
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from xtensor._core.array import Array
from xtensor._core.layout import LARGE, Shape, contiguous_strides, is_contiguous, reduced_shape
from xtensor._core.locks import new_lock
from xtensor._core.storage import Storage
from xtensor._core.terms import ALIGNMENT, Chain, Term, anew, compute_alone

if TYPE_CHECKING:
    from xtensor._core.backend import Backend
    from xtensor._core.device import Device
    from xtensor._core.dtypes import DType


def _least() -> int:
    text = os.environ.get("XTENSOR_FUSE_FROM") or str(1 << 20)
    if not text.isdecimal():
        raise ValueError(f"XTENSOR_FUSE_FROM must be a number of elements, not {text!r}")
    return max(int(text), 1)


LEAST = _least()  # elements
SMALL = min(LEAST, LARGE)  # host arrays below this size take a short way past all this
_MOST_TERMS = 64  # in one formula
_MOST_WAITING = 64
_GRACE = 3  # an operand may keep so many times its size alive, as the op may be the end of it
_lock = new_lock()
# The callbacks of these weak references are all in C: one in Python could swallow a Ctrl-C.
waiting: dict[weakref.ref[Storage], Term] = {}  # the formulas that the program holds, oldest first
_ghosts: dict[weakref.ref[Term], int] = {}  # the bytes that it has dropped, and they may yet read
fallen: list[Any] = []  # the holders of terms that it has dropped since the last `review`
_promise = operator.attrgetter("promise")


class Pending(Storage):
    """Memory that does not exist yet. It turns into a plain Storage."""

    def __init__(self, size: int, dtype: DType, device: Device) -> None:
        self.size, self.dtype, self.device = size, dtype, device

    @property
    def buffer(self) -> Any:
        if self.owner is not None:
            return self.owner.buffer
        with _lock:
            if self.term is not None and not _computes_alone(self.term):
                _compute([self.term])
            self.__class__ = Storage  # type: ignore[assignment]
        return vars(self)["buffer"]


class _Holder(weakref.ref[Storage]):
    __slots__ = ("term",)
    term: weakref.ref[Term]


def _attach(root: Storage, term: Term) -> None:
    old = root.term
    term.holder = holder = _Holder(root, fallen.append)
    holder.term = weakref.ref(term)
    if term.formula:
        waiting[weakref.ref(root, waiting.pop)] = term
    root.term = term
    if old is not None:
        old.holder = None


def _settle(term: Term) -> None:
    """Hand a term's memory over to its storage. After a Ctrl-C at any point it can be repeated."""
    root = None if term.holder is None else term.holder()
    if root is not None:
        vars(root)["buffer"] = term.buffer
    term.forget_formula()
    if root is not None:
        root.__class__ = Storage
        waiting.pop(weakref.ref(root), None)


def _are_private(operands: tuple[Any, ...]) -> bool | None:
    """Whether no other library can reach them; None for a compiled program's own memory.

    That changes without a word, and is never part of a formula.
    """
    answer = True
    for x in operands:
        if isinstance(x, Array):
            root = x._storage.owner or x._storage
            if type(root) is not Storage and type(root) is not Pending:
                return None
            if root.is_shared:
                answer = False
    return answer


def waits(x: Any) -> bool:
    """Whether it is an array that has yet to be computed."""
    return isinstance(x, Array) and type(x._storage.owner or x._storage) is Pending


def _term(op: Any, operands: tuple[Any, ...], shape: Shape, dtype: DType, device: Device) -> Term:
    """A new formula. The operands that it had better read from memory are computed first."""
    size, edges, sources = math.prod(shape), [], []
    for x in operands:
        if isinstance(x, Array):
            root = x._storage.owner or x._storage
            if (term := root.term) is None:
                term = Term(root.size, root.dtype, device)
                term.buffer = root.buffer
                _attach(root, term)
            elif term.formula:
                formula = term.formula
                is_as_made = x._shape == shape == formula[1] and x._dtype is term.dtype
                if not (
                    is_as_made and x._strides == contiguous_strides(shape)
                ) and _is_worth_storing(term, x, size, op.costly):
                    _compute([term])
            sources.append(term)
            x = Array(term, x._dtype, x._shape, x._strides, x._offset)
        edges.append(x)
    term = Term(size, dtype, device)
    term.set_formula((op, shape, tuple(edges)), sources)
    if len(term.members) > _MOST_TERMS:
        _compute(sources)
        term.count_members()
    return term


def _is_worth_storing(term: Term, x: Array, size: int, is_costly: bool) -> bool:
    """Whether an op with `size` results would make too much work of its view `x` of `term`."""
    if x._dtype is not term.dtype:
        return True
    if size == x.size == term.size and is_contiguous(x._shape, x._strides):
        return False
    term.viewed += size
    if (is_costly or term.is_costly) and term.device.kind == "cpu":
        return True  # the last bit of NumPy's functions may depend on the strides
    return term.viewed > term.size and (term.is_costly or len(term.members) > 2)


def start(
    backend: Backend, op: Any, operands: tuple[Any, ...], shape: Shape, dtype: DType
) -> Array:
    """`backend.map`, whose result is left pending if it is large and that is safe."""
    size = math.prod(shape)
    # Waiting costs the host microseconds, in which a larger GPU gets through a larger array.
    is_large = size > (LEAST - 1) * backend.breadth
    if op.raises or not (is_large or (size and any(map(waits, operands)))):
        return backend.map(op, operands, shape, dtype)
    with _lock:
        are_private = _are_private(operands) if backend.defers(op, operands, shape, dtype) else None
        if are_private is not None:
            term = _term(op, operands, shape, dtype, backend.device)
            root = Pending(size, dtype, backend.device)
            _attach(root, term)
            if not (are_private and is_large):  # a few elements need no more of their operands
                _compute([term])
            elif len(waiting) > _MOST_WAITING:
                _compute([*waiting.values()][:1])
            return Array(root, dtype, shape, contiguous_strides(shape))
    return backend.map(op, operands, shape, dtype)


def write(op: Any, operands: tuple[Any, ...], target: Array) -> bool:
    """`target[...] = op(*operands)`, if there is something pending to join it with."""
    if not waiting:
        return False
    root, shape, dtype = target._storage.root, target._shape, target._dtype
    release(root)
    if not (any(map(waits, (target, *operands))) and target.size):
        return False
    with _lock:
        backend = root.device._backend
        is_fit = backend.defers(op, operands, shape, dtype)
        if not is_fit or (are_private := _are_private((target, *operands))) is None:
            return False
        is_whole = target.size == root.size and is_contiguous(shape, target._strides)
        if not (is_whole and dtype is root.dtype and are_private):
            root.buffer  # noqa: B018  (which computes it)
        term = _term(op, operands, shape, dtype, root.device)
        if waits(target):
            _attach(root, term)
            return True
        rest = target._offset % ALIGNMENT
        out = Array(target._storage, dtype, (), (), target._offset - rest)
        if not _finish(term, ("write", target._strides, rest), out):
            backend.map(op, anew(term.formula[2]), shape, dtype, target)  # type: ignore[index]
    return True


def reduce(backend: Backend, op: Any, copy: Any, x: Array, axes: Shape, keepdims: bool) -> Array:
    """`backend.reduce`, in one kernel with what is pending of `x`. `copy` is the op that casts."""
    if not (x.size and backend.joins_reductions):
        return backend.reduce(op, x, axes=axes, keepdims=keepdims)
    with _lock:
        term = _term(copy, (x,), x._shape, x._dtype, x.device)
        shape, dtype = (
            reduced_shape(x._shape, axes, keepdims),
            op.infer(x, axes=axes, keepdims=0)[1],
        )
        out = backend.empty(shape=shape, dtype=dtype)
        if _finish(term, ("reduce", op, axes), out):
            return out
        del out
        return backend.reduce(op, *anew(term.formula[2]), axes=axes, keepdims=keepdims)  # type: ignore[index]


def _chain(roots: list[Term], *, stores_roots: bool) -> Chain:
    while (chain := Chain(roots, stores_roots=stores_roots)).apart:
        _compute(chain.apart)
    return chain


def _finish(last: Term, end: tuple[Any, ...], out: Array) -> bool:
    """Run a chain whose last link goes to `out`; or else only give that link's sources memory."""
    chain = _chain([last], stores_roots=False)
    launch = len(chain.terms) > 1 and last.device._backend.fused(chain.outline(end))
    if launch:
        chain.run_fused(launch, out)
    elif launch is None:
        chain.run_in_turn([*last.sources])
    else:
        _compute(last.sources)
        return False
    _account(chain)
    return bool(launch)


def _compute(terms: Iterable[Term]) -> None:
    """Store these. Those of one shape that have a part in common share a kernel."""
    left = sorted(set(terms), key=lambda term: term.serial)
    while left := [term for term in left if term.formula]:
        roots = [left.pop()]
        members, shape = roots[0].members, roots[0].formula[1]  # type: ignore[index]
        for term in reversed(left):
            is_kin = term.formula and term.formula[1] == shape and members & term.members
            if is_kin and len(members | term.members) <= _MOST_TERMS:
                roots.append(term)
                members = members | term.members
        if len(roots) == 1 and _computes_alone(roots[0]):
            continue
        chain = _chain(roots, stores_roots=True)
        launch = roots[0].device._backend.fused(chain.outline(None))
        if launch and any(term.buffer is None for term in chain.stored):
            chain.run_fused(launch)
        else:
            chain.run_in_turn([])
        _account(chain)


def _computes_alone(term: Term) -> bool:
    """Store a term if it is a single op, which needs no chain."""
    for source in term.sources:
        if source.formula:
            return False
    if term.buffer is None:
        compute_alone(term)
    _settle(term)
    return True


def _account(chain: Chain) -> None:
    size = math.prod(chain.box)
    for term in chain.terms:
        term.uses += 1 if 16 * size > term.size else 1 / 16
    for term in chain.stored:
        _settle(term)


def compute_all(device: Device | None = None) -> None:
    """Leave nothing pending on `device`, or on any."""
    if waiting:
        with _lock:
            _compute([term for term in [*waiting.values()] if device in (None, term.device)])


def release(root: Storage) -> None:
    """Let no formula depend on the contents of `root`, which are about to change."""
    if root.term is None:
        return
    with _lock:
        if (term := root.term) is None:
            return
        if term.formula is None:
            _compute([each for each in [*waiting.values()] if term.serial in each.members])
            term.holder = root.term = None
        elif term.readers:  # they keep the formula, and the storage gets a copy of it
            twin = Term(term.size, term.dtype, term.device)
            twin.set_formula(term.formula, term.sources)
            twin.buffer, twin.promise, term.buffer = term.buffer, term.promise, None
            _attach(root, twin)


def share(root: Storage) -> None:
    """Note that another library may write to `root` from now on, without telling us."""
    with _lock:
        release(root)
        root.is_shared, root.loan = True, None


def review(operands: tuple[Any, ...]) -> None:
    """Compute the results that keep more memory alive than they would take, before another op."""
    with _lock:
        while fallen:
            if (holder := fallen.pop()) and (term := holder.term()) and term.buffer is not None:
                _ghosts[weakref.ref(term, _ghosts.pop)] = term.nbytes
        if not _ghosts:
            return
        held = [*waiting.values()]
        if sum([*_ghosts.values()]) <= sum(map(_promise, held)):
            return
        used, due = [x._storage.root.term for x in operands if isinstance(x, Array)], []
        for term in held:
            excess = sum([each.nbytes for each in term.ghosts()]) - term.promise
            if excess > (_GRACE - 1) * term.promise * (term in used):
                due.append(term)
            elif excess > 0:
                fallen.append(None)  # for another look
        _compute(due)


def _forget_the_gpus() -> None:
    """A forked child can't use them."""
    for holder, term in [*waiting.items()]:
        if term.device.kind != "cpu":
            waiting.pop(holder, None)


os.register_at_fork(after_in_child=_forget_the_gpus)

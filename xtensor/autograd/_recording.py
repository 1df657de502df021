"""One differentiated call: its arguments under new identities, its tape, and its results."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from xtensor._core import elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.dispatch import LateFloat, current_tracer, differentiating
from xtensor._core.errors import GradientError
from xtensor._core.layout import contiguous_strides
from xtensor._core.storage import Storage
from xtensor._namespace.conversion import asarray
from xtensor.autograd._cotangents import Cotangents, Place
from xtensor.autograd._rebinding import Rebinding
from xtensor.autograd._tape import Step, Tape

T = TypeVar("T")
_locking = threading.Lock()


def differentiable(tree: Any) -> Any:
    """A tree shaped like its gradient: each Module in it becomes the dict of its Parameters."""
    return trees.map_leaves(
        lambda x: trees.parameters(x) if isinstance(x, trees.Stateful) else x, tree
    )


def as_floating(name: str, value: Any) -> Array:
    """A leaf that is to be differentiated, as an array."""
    if isinstance(value, (int, float, complex, np.number, np.ndarray, LateFloat)):
        value = asarray(value)
    if not isinstance(value, Array) or value._dtype.kind not in "fc":
        raise GradientError(
            f"{name}: only floating arrays can be differentiated, not "
            f"{getattr(value, 'dtype', type(value).__name__)}; convert with xt.astype, or leave "
            "this argument out of argnums"
        )
    return value


class Locks:
    """Refuses writes to some arrays until `run` ends."""

    def __init__(self) -> None:
        self._locked: list[Array] = []

    def lock(self, x: Array) -> None:
        """Add `x` to them."""
        root, own = x._storage.root, x._over(x._storage)  # other threads may lock `x` too
        with _locking:
            self._locked.append(own)
            root.locks = [*(root.locks or ()), own]

    def run(self, work: Callable[[], T]) -> T:
        """The result of `work`, after which the arrays can be written again."""
        try:
            try:
                return work()
            finally:
                self._release()
        finally:
            self._release()  # again, since Ctrl-C may have cut the first one short

    def _release(self) -> None:
        with _locking:
            for x in self._locked:
                root = x._storage.root
                root.locks = [each for each in root.locks or () if each is not x] or None
        self._locked = []


class Recording:
    """Runs a function with a tape that follows some of its arguments."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._tape, self._locks = Tape(), Locks()
        self._owners: dict[Storage, Storage] = {}
        self._stand_ins: list[trees.StandIn] = []
        self.inputs: list[Any] = []  # for each followed argument, a tree of places
        self.steps: list[Step] = []

    def run(
        self, function: Callable[..., Any], args: tuple[Any, ...], argnums: tuple[int, ...]
    ) -> tuple[Any, Any]:
        """The function's result, and the same tree with a place, or None, for each leaf."""

        def call() -> tuple[Any, Any]:
            differentiating.set(True)
            followed = list(args)
            for number in argnums:
                followed[number] = self._follow_argument(args[number])
            self.inputs = [self._places(differentiable(followed[n])) for n in argnums]
            result = function(*followed)
            return trees.map_leaves(self._release, result), self._places(result)

        was_differentiating = differentiating.get()
        try:
            return self._locks.run(call)
        finally:
            differentiating.set(was_differentiating)
            self.steps = self._tape.close()
            for alias, source in self._owners.items():
                alias.rejoin(source)
            for stand_in in self._stand_ins:
                for branch, key, value in list(stand_in.changes()):
                    trees.set_child(branch, key, stand_in.original(value))

    def _places(self, tree: Any) -> Any:
        return trees.map_leaves(self._tape.place, tree)

    def _follow(self, x: Array) -> Array:
        """`x` under an identity of its own, which outer tapes see through."""
        self._locks.lock(x)
        is_volatile = x._storage.root.is_shared and current_tracer() is None
        if views.is_whole(x) and not is_volatile:
            storage = x._storage.alias()
            storage.slots, self._owners[storage] = x._storage.slots, x._storage
            twin = x._over(storage)
        else:
            twin = elementwise.copy(x)
            if isinstance(x, trees.Parameter):
                twin = trees.Parameter(twin, trainable=x.trainable)
            self._locks.lock(twin)
        self._tape.follow(twin._storage)
        return twin

    def _follow_argument(self, tree: Any) -> Any:
        modules = [leaf for leaf in trees.leaves(tree) if isinstance(leaf, trees.Stateful)]
        learned = trees.parameters(modules).values()
        twins = {id(x): self._follow(x) for x in learned}
        by_storage = {x._storage: twins[id(x)]._storage for x in learned}

        def replace(x: Array) -> Array:
            if id(x) in twins:
                return twins[id(x)]
            # A view of a Parameter, such as a tied transpose, has to follow it.
            return x._over(by_storage[x._storage]) if x._storage in by_storage else x

        stand_in = Rebinding(replace)
        self._stand_ins.append(stand_in)

        def follow_leaf(leaf: Any) -> Any:
            if leaf is None or isinstance(leaf, trees.Stateful):
                return stand_in.copy(leaf)
            if isinstance(leaf, trees.Parameter):
                if id(leaf) not in twins:
                    twins[id(leaf)] = self._follow(leaf)
                return twins[id(leaf)]
            return self._follow(as_floating(self._name, leaf))

        return trees.map_leaves(follow_leaf, tree)

    def _release(self, leaf: Any) -> Any:
        """A result that is an argument, or a view of one, as the caller knows it."""
        for stand_in in self._stand_ins:
            leaf = stand_in.original(leaf)
        if isinstance(leaf, Array) and leaf._storage in self._owners:
            return leaf._over(self._owners[leaf._storage])
        return leaf

    def gradients(self, cotangents: Cotangents) -> tuple[Any, ...]:
        """For each followed argument, its gradient as a tree of new arrays."""

        def gradient(place: Place | None) -> Array | None:
            if place is None:
                return None
            return cotangents.own(place.slot)._view(place.shape, contiguous_strides(place.shape))

        return tuple(trees.map_leaves(gradient, tree) for tree in self.inputs)

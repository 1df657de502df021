"""One differentiated call: its arguments under new identities, its recorder, and its results."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from xtensor._core import elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.dispatch import LateFloat, current_tracer, differentiating
from xtensor._core.errors import GradientError
from xtensor._core.locks import new_lock
from xtensor._core.parameter import Parameter, covers
from xtensor._core.storage import Storage
from xtensor._namespace.conversion import asarray
from xtensor.autograd._cotangents import Cotangents, Place, Slot
from xtensor.autograd._rebinding import Rebinding
from xtensor.autograd._recorder import Recorder
from xtensor.autograd._tape import Step, Tape

T = TypeVar("T")
_locking = new_lock()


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
        """Add `x` to them. It has to be a new view, which no other thread locks too."""
        root = x._storage.owner or x._storage
        with _locking:
            self._locked.append(x)
            root.locks = [*root.locks, x] if root.locks else [x]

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
                root = x._storage.owner or x._storage
                root.locks = [each for each in root.locks or () if each is not x] or None
        self._locked = []


class Recording:
    """Runs a function with a recorder that follows some of its arguments."""

    def __init__(self, name: str, recorder: Recorder[Any] | None = None) -> None:
        self._name = name
        self._recorder, self._locks = recorder or Tape(), Locks()
        self._owners: dict[Storage, Storage] = {}
        self._stand_ins: list[Rebinding] = []
        self._outside: list[tuple[str, Array]] = []  # which only a stored function holds
        self.strays: dict[Slot, GradientError] = {}  # with the error if the output needs it
        self.inputs: list[Any] = []  # for each followed argument, a tree of places
        self.steps: list[Step] = []
        self.is_linear = True  # as the tape says

    def run(
        self, function: Callable[..., Any], args: tuple[Any, ...], argnums: tuple[int, ...]
    ) -> tuple[Any, Any]:
        """The function's result, and the same tree with a place, or None, for each leaf."""

        def call() -> tuple[Any, Any]:
            differentiating.set((*was_differentiating, self._recorder))
            followed = list(args)
            for number in argnums:
                followed[number], own = self._follow_argument(args[number])
                self.inputs.append(self._places(own))
            self._follow_strays()
            result = function(*followed)
            return trees.map_leaves(self._release, result), self._places(result)

        was_differentiating = differentiating.get()
        try:
            return self._locks.run(call)
        finally:
            differentiating.set(was_differentiating)
            self._recorder.is_open = False
            if isinstance(self._recorder, Tape):
                self.steps, self.is_linear = self._recorder.close(), self._recorder.is_linear
            for alias, source in self._owners.items():
                alias.rejoin(source)
            for stand_in in self._stand_ins:
                stand_in.carry_over()

    def _places(self, tree: Any) -> Any:
        return trees.map_leaves(self._recorder.place, tree)

    def _follow(self, x: Array) -> Array:
        """`x` under an identity of its own, which outer tapes see through."""
        given = x._storage
        is_volatile = (given.owner or given).is_shared and current_tracer() is None
        if views.is_whole(x) and not is_volatile:
            twin = x._over(storage := given.alias())
            storage.slots, self._owners[storage] = given.slots, given
        else:
            self._locks.lock(x._over(given))
            twin = elementwise.copy(x)
        self._locks.lock(twin)
        self._recorder.follow(twin._storage)
        return twin

    def _follow_argument(self, tree: Any) -> tuple[Any, Any]:
        """The stand-in for an argument, and that as `differentiable` gives it."""
        entries = trees.traverse(tree)
        leaves = [node for _, node, role in entries if role == trees.LEAF]
        given = {id(leaf) for leaf in leaves}
        holders = [leaf for leaf in leaves if isinstance(leaf, (trees.Stateful, Parameter))]
        # For each memory, the weights in it, each with the identity that it and its views get.
        followed: dict[Storage, list[tuple[Parameter, Storage]]] = {}
        weights = trees.owned(holders[0] if len(holders) == 1 else holders) if holders else {}
        owners = {x._storage.root for x in weights.values()}
        for x in weights.values():
            if isinstance(x, Parameter) and (x.trainable or id(x) in given):
                storage = self._follow(views.whole(x._storage))._storage
                followed.setdefault(x._storage.root, []).append((x, storage))

        outside = self._outside  # not through `self`, or only the collector would free the tape

        def replace(x: Array) -> Array:
            for weight, storage in followed.get(x._storage.root, ()):
                if weight is x or covers(weight, x):
                    return x._twin(storage)
            root = x._storage.root
            if (
                root.ties
                and root not in owners
                and all(p.trainable for p in root.ties.members.values())
            ):
                outside.append(("function", x))
            return x

        stand_in = Rebinding(replace)
        self._stand_ins.append(stand_in)

        def follow_leaf(leaf: Any) -> Any:
            if leaf is None or isinstance(leaf, (trees.Stateful, Parameter)):
                return stand_in.copy(leaf)
            return self._follow(as_floating(self._name, leaf))

        twin = trees.map_leaves(follow_leaf, tree)
        if any(role > 0 and trees.is_record(node) for _, node, role in entries):
            stand_in.rebind_records(tree, twin)
        if not isinstance(tree, trees.Stateful):
            return twin, differentiable(twin) if holders else twin
        learned = ((k, x) for k, x in weights.items() if isinstance(x, Parameter) and x.trainable)
        return twin, {path: stand_in.copy(x) for path, x in learned}

    def _follow_strays(self) -> None:
        """Follow the weights that no copy stands in for, to notice if the result needs them."""
        for holder, x in itertools.chain(self._outside, *(s.strays() for s in self._stand_ins)):
            place = self._recorder.place(x)
            self.strays[place.slot if place else self._recorder.follow(x._storage)] = GradientError(
                f"{self._name}: the model uses a weight through a {holder} object, where it "
                "gets no gradient and is not saved; keep its layer in a Module, dataclass, "
                "list or dict, or freeze() it"
            )

    def _release(self, leaf: Any) -> Any:
        """A result that is an argument, or a view of one, as the caller knows it."""
        for stand_in in self._stand_ins:
            leaf = stand_in.original(leaf)
        if isinstance(leaf, Array) and leaf._storage in self._owners:
            return leaf._over(self._owners[leaf._storage])
        return leaf

    def gradients(self, cotangents: Cotangents) -> tuple[Any, ...]:
        """For each followed argument, its gradient as a tree of new arrays."""
        for slot, error in self.strays.items():
            if slot in cotangents:
                raise error

        def gradient(place: Place | None) -> Array | None:
            if place is None:
                return None
            g = place.over(cotangents.own(place.slot))
            return g if place.is_whole() else elementwise.copy(g)

        return tuple(trees.map_leaves(gradient, tree) for tree in self.inputs)

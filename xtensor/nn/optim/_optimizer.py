"""What all optimizers share: matching gradients to weights, the learning rate, and state."""

from __future__ import annotations

import collections
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from xtensor._compile.function import Compiled
from xtensor._core import dispatch, dtypes, elementwise, state, trees
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed
from xtensor._core.dtypes import DType
from xtensor._core.errors import TraceError
from xtensor._core.layout import Shape
from xtensor._core.precision import widened, without_autocast
from xtensor._core.trees import Parameter, Stateful
from xtensor._core.weak import weak
from xtensor._graph.inner import InnerTracer
from xtensor._namespace.conversion import asarray
from xtensor._namespace.data_types import astype
from xtensor.nn import _habits

Schedule = Callable[[Array], Any]
Rate = float | Array | Schedule
Slots = dict[str, Array]
_fused: weakref.WeakKeyDictionary[Optimizer, Compiled] = weakref.WeakKeyDictionary()


class Optimizer(Stateful):
    """Updates the Parameters of the Modules in a tree, and the floating arrays outside them.

    It knows them by path and holds no reference to them, so it can be saved, moved and compiled
    on its own. Everything that changes from step to step is in device arrays. A weight that is
    frozen when the optimizer is made has no state until its first update.
    """

    def __init__(
        self, tree: Any, lr: Rate, weight_decay: float, maximize: bool, slots: dict[str, float]
    ) -> None:
        """`slots` names the arrays to keep for each weight, with their initial values."""
        weights = _weights(tree)
        if not weights:
            raise ValueError(
                f"{type(self).__name__}: there is nothing to learn in this {type(tree).__name__}; "
                "pass a Module with Parameters, or a dict or list of floating arrays"
            )
        self.weight_decay = self._at_least_zero("weight_decay", weight_decay)
        self.maximize = maximize
        self._shapes = tuple((path, x.shape) for path, x in weights.items())
        device = next(iter(weights.values())).device
        self._step = elementwise.fill((), 0, dtypes.int64, device)
        # Each weight's own number of updates, which falls behind while it is frozen.
        self._updates = elementwise.fill((len(weights),), 0, dtypes.int64, device)
        self._lr = elementwise.fill((), 0.0, narrowed(dtypes.float64, device), device)
        self._initial = tuple(slots.items())
        self._dtypes = tuple(x.dtype._wide for x in weights.values())
        self._slots = {
            path: self._new_slots(x.shape, x.dtype._wide, x.device)
            for path, x in weights.items()
            if _is_trainable(x)
        }
        self._schedule: Schedule | None = None
        self.lr = lr

    def _new_slots(self, shape: Shape, dtype: DType, device: Device) -> Slots:
        """Those of a weight that has had no update."""
        if dtype.kind == "c":  # see `_as_real`
            shape, dtype = (*shape, 2), dtypes.real_of(dtype)
        return {name: elementwise.fill(shape, x, dtype, device) for name, x in self._initial}

    def _at_least_zero(self, what: str, value: float, below: float | None = None) -> float:
        if not value >= 0 or (below is not None and value >= below):
            limit = "" if below is None else f" and less than {below}"
            raise ValueError(
                f"{type(self).__name__}: {what} must be at least 0{limit}, not {value}"
            )
        return self._constant(what, value)

    def _constant(self, what: str, value: float) -> float:
        if isinstance(value, Array):  # only the learning rate can carry a gradient
            dispatch.refuse_if_tracked(f"{type(self).__name__}: {what}", value)
        return float(value)

    @property
    def lr(self) -> Any:
        """The rate of the next step: a float, or a 0-d array inside a compiled function.

        Set it to a number, or to a schedule: a function of the number of steps taken so far.
        """
        rate = self._rate()
        return weak(rate.copy()) if dispatch.current_tracer() else float(rate)

    @lr.setter
    def lr(self, value: Rate) -> None:
        if callable(value):
            self._schedule = value
            return
        if not isinstance(value, (Array, dispatch.LateFloat)):  # comparing one would recompile
            self._at_least_zero("lr", value)
        self._lr[...] = value.to_device(self._lr.device) if isinstance(value, Array) else value
        self._schedule = None

    def _rate(self) -> Array:
        if self._schedule is None:
            return self._lr
        value = self._schedule(self._step.copy())
        if not isinstance(value, Array):
            return elementwise.fill((), value, self._lr.dtype, self._lr.device)
        if value.shape:
            raise ValueError(f"a schedule must give one learning rate, not shape {value.shape}")
        return value

    def step(self, tree: Any, grads: Any) -> None:
        """Update the weights of `tree` in place, given the gradient that `xt.grad` made for it.

        Frozen Parameters, and weights whose gradient is None, stay as they are.
        """
        self._step_if(None, tree, grads)

    @without_autocast
    def _step_if(self, goes: Array | None, tree: Any, grads: Any) -> None:
        """`step`, which changes nothing if the 0-d `goes` is false."""
        chosen, weights, gradients = self._matched(tree, grads)
        if chosen:
            self._follow(chosen, weights)
        advance: Callable[..., None] = Optimizer._advance
        # On a GPU, a dozen launches for each weight would take longer than the rest of the step.
        if self._step.device.kind != "cpu":
            advance = _fused.get(self) or _fused.setdefault(self, Compiled(advance, patience=8))
        is_all = len(chosen) == len(self._shapes)
        advance(self, goes, self._rate(), None if is_all else chosen, weights, gradients)

    def _advance(
        self, goes: Array | None, rate: Array, chosen: list[int] | None, *pairs: list[Array]
    ) -> None:
        """Update the weights at the positions `chosen`, or all, given them and their gradients."""
        count = 1 if goes is None else goes.to_device(self._step.device)
        self._step += count
        if chosen is None:
            self._updates += count
        for position in chosen or ():
            self._updates[position, ...] += count

        @functools.cache
        def factors(dtype: DType, device: Device) -> tuple[Array, ...]:
            given = (astype(x, dtype, copy=False, device=device) for x in (rate, self._updates))
            return self._factors(*given)

        positions = range(len(self._shapes)) if chosen is None else chosen
        for position, x, g in zip(positions, *pairs, strict=True):
            slots, dtype = self._slots[self._shapes[position][0]], x._dtype._wide
            own = (f[position, ...] if f.ndim else f for f in factors(dtype, x.device))
            g = widened(-g if self.maximize else g)
            if goes is None and x._dtype is dtype:
                self._update(x, g, *own, **slots)
                continue
            # On copies: a half is rounded only at the end, and a skipped step leaves no trace.
            olds, is_made = [x, *slots.values()], goes if goes is None else goes.to_device(x.device)
            news = [elementwise.copy(old, dtype) for old in olds]
            self._update(news[0], g, *own, **dict(zip(slots, news[1:], strict=True)))
            for old, new in zip(olds, news, strict=True):
                old[...] = new if is_made is None else elementwise.where(is_made, new, old)

    def _factors(self, lr: Array, updates: Array) -> tuple[Array, ...]:
        """The numbers that `_update` needs, computed once for all the weights.

        `updates` counts each weight's updates, this one included. A factor is 0-d or like it.
        """
        return (lr,)

    # (weight, gradient, *factors, **slots): updates the weight and its slots in place.
    _update: Callable[..., None]

    def _decayed(self, x: Array, g: Array) -> Array:
        """The gradient with that of the L2 penalty."""
        return g + x * self.weight_decay if self.weight_decay else g

    def _matched(self, tree: Any, grads: Any) -> tuple[list[int], list[Array], list[Array]]:
        """The positions, weights and gradients of the updates, all checked before any is made."""
        name, weights = f"{type(self).__name__}.step", _weights(tree)
        if tuple([(path, x._shape) for path, x in weights.items()]) != self._shapes:
            paths = dict(self._shapes)
            now = {(p, x.shape) for p, x in weights.items() if p in paths or _is_trainable(x)}
            if differing := now ^ set(self._shapes):
                raise ValueError(
                    f"{name}: the optimizer was made for other weights; these differ: "
                    f"{_listed(path for path, _ in differing)}. Pass the same model, or make a "
                    "new optimizer"
                )
            weights = {path: weights[path] for path in paths}
        if type(grads) is not dict or grads.keys() != weights.keys():
            grads = {path: g for path, g in trees.walk(grads) if not trees.is_branch(g)}
            missing = [p for p in weights.keys() - grads.keys() if _is_trainable(weights[p])]
            extra = [p for p in grads.keys() - weights.keys() if grads[p] is not None]
            # Not the other paths of tied weights, nor leaves that are not learned.
            extra = [path for path in extra if trees.find(tree, path) is trees.MISSING]
            if missing or extra:
                raise ValueError(
                    f"{name}: the gradients do not match the weights (missing: {_listed(missing)}; "
                    f"extra: {_listed(extra)}); pass what xt.grad gives for the same model"
                )
        chosen, xs, gs = [], [], []
        for position, (path, x) in enumerate(weights.items()):
            if (g := grads.get(path)) is not None and _is_trainable(x):
                _check_gradient(name, path, x, g)
                dispatch.prepare_write(x)
                if x._dtype.kind == "c":
                    x, g = _as_real(x), _as_real(g)
                chosen.append(position)
                xs.append(x)
                gs.append(g)
        return chosen, xs, gs

    def _follow(self, chosen: list[int], weights: list[Array]) -> None:
        """Take the state to where the model has gone, after its `to_device` or `astype`.

        The weights that have none get theirs.
        """
        made = {}
        for position, x in zip(chosen, weights, strict=True):
            path, dtype, device = self._shapes[position][0], x._dtype._wide, x._storage.device
            if (slots := self._slots.get(path)) is None:
                made[path] = self._new_slots(x._shape, dtype, device)
                continue
            for slot in slots.values():
                if slot._dtype is not dtype or slot._storage.device is not device:
                    made[path] = {k: astype(old, dtype, device=device) for k, old in slots.items()}
                    break
        if made and isinstance(dispatch.current_tracer(), InnerTracer):
            raise TraceError(
                f"{type(self).__name__}.step: {next(iter(made))!r} was unfrozen or converted after "
                "the optimizer was made, and a loop, a branch or vmap cannot make its state; take "
                "the first step outside it, or make the optimizer afterwards"
            )
        if made:  # a trace can repeat and undo an assignment of ours, but no change to a dict
            self._slots = self._slots | made
        if all(x.device is not self._step.device for x in weights):
            device = weights[0].device
            self._step = self._step.to_device(device)
            self._updates = self._updates.to_device(device)
            self._lr = astype(self._lr, narrowed(dtypes.float64, device), device=device)

    def state(self) -> dict[str, Array]:
        """The optimizer's arrays: "step", "lr", and "<weight's path>.<name>" for the rest.

        "lr" is a copy of the next step's rate. The others go on changing.
        """
        return self._state_with(self._slots)

    def _state_with(self, slots: dict[str, Slots]) -> dict[str, Array]:
        rate = astype(self._rate(), self._lr.dtype, device=self._lr.device)
        if self._schedule is None:  # +0 stands for a schedule's rate, see `load_state`
            rate = elementwise.where(rate == 0, -0.0, rate)
        found = {"step": self._step, "lr": state.snapshot(rate)}
        for position, (path, _) in enumerate(self._shapes):
            if path in slots:
                own = {"updates": self._updates[position, ...], **slots[path]}
                found.update({f"{path}.{name}" if path else name: x for name, x in own.items()})
        return found

    def _slots_for(self, paths: set[str]) -> dict[str, Slots]:
        """The slots of these weights, which are new where we have none."""
        found, device = {}, self._step.device
        for position, (path, shape) in enumerate(self._shapes):
            if path in paths:
                found[path] = self._slots.get(path) or self._new_slots(
                    shape, narrowed(self._dtypes[position], device), device
                )
        return found

    def _targets(self, names: Iterable[Any]) -> dict[str, Array]:
        """What a saved state with these names has to fit."""
        return self._state_with(self._slots_for(_paths_in(names)))

    def _conform(self, broadcast: Callable[[Array], None]) -> None:
        held = asarray([int(path in self._slots) for path, _ in self._shapes], device="cpu")
        broadcast(held)
        pairs = zip(self._shapes, held.tolist(), strict=True)
        self._slots = self._slots_for({path for (path, _), is_held in pairs if is_held})

    def load_state(self, values: Mapping[str, Any]) -> Self:
        """Continue from a saved `state()`. Options and a schedule are not part of it.

        A weight for which it has no entries was frozen, and starts anew.
        """
        slots = self._slots_for(_paths_in(values if isinstance(values, Mapping) else ()))
        targets = self._state_with(slots)
        state.load(type(self).__name__, targets, values)
        for position, (path, _) in enumerate(self._shapes):
            if path in self._slots and path not in slots:
                self._updates[position] = 0
        self._slots = slots
        # A schedule that stood at 0 must not stop an optimizer without one for good.
        is_void = 1 / targets["lr"] == math.inf
        self._lr[...] = elementwise.where(is_void, self._lr, abs(targets["lr"]))
        return self

    def to_device(self, device: Device | str) -> Self:
        """Move the state now, and return the optimizer. `step` does so when the model has moved."""
        target = Device(device)
        state.convert(self, lambda x: astype(x, narrowed(x.dtype, target), device=target))
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property has failed, and its own error is wanted
                return object.__getattribute__(self, name)
            owner = f"{type(self).__name__!r} object"
            raise _habits.missing(owner, name, _habits.OPTIMIZER_METHODS, ())

    def __repr__(self) -> str:
        options = (f", {name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}(lr={self._schedule or self.lr!r}{''.join(options)})"


def _weights(tree: Any) -> dict[str, Array]:
    """Every Parameter, and the floating arrays that no Module holds, by their first path."""
    if isinstance(tree, Stateful):
        return {path: x for path, x in trees.owned(tree).items() if isinstance(x, Parameter)}
    uses = collections.Counter(map(id, trees.leaves(tree)))
    found = {
        path: x
        for path, x in trees.owned(tree).items()
        if isinstance(x, Parameter) or (uses[id(x)] and dtypes.is_floating(x.dtype))
    }
    for path, x in found.items():
        if uses[id(x)] > 1 and not isinstance(x, Parameter):
            raise ValueError(
                f"the optimizer's tree holds the array {path!r} twice, with a gradient for each "
                "use; make it an nn.Parameter to tie them, or copy it"
            )
    return found


def _paths_in(names: Iterable[Any]) -> set[str]:
    """The weights that a saved state has entries for."""
    return {str(name).rpartition(".")[0] for name in names if name not in ("step", "lr")}


def _is_trainable(x: Array) -> bool:
    return not isinstance(x, Parameter) or x.trainable


def _listed(paths: Any) -> str:
    return ", ".join(map(repr, sorted(set(paths)))) or "none"


def _check_gradient(name: str, path: str, x: Array, g: Any) -> None:
    is_alike = (
        isinstance(g, Array) and g._shape == x._shape and g._dtype in (x._dtype, x._dtype._wide)
    )
    if is_alike and g._storage.device is x._storage.device:
        return
    what = f"{name}: the gradient of {path!r}"
    if not isinstance(g, Array):
        raise TypeError(f"{what} is a {type(g).__name__}, not an array; convert with xt.asarray")
    if g.shape != x.shape:
        raise ValueError(f"{what} has shape {g.shape}, and the weight {x.shape}")
    if g.dtype not in (x.dtype, x.dtype._wide):
        raise TypeError(f"{what} is {g.dtype}, and the weight {x.dtype}; convert with xt.astype")
    dispatch.common_device(what, x, g)


def _as_real(x: Array) -> Array:
    """A view of a complex array with a last axis for the two parts, which learn separately."""
    if x.dtype.kind != "c":
        return x
    real = x.real
    return real._view((*real._shape, 2), (*real._strides, 1))

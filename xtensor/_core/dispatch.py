"""The one path that every primitive takes: to a tracer or a back end, then onto the tapes."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xtensor._core import pending
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.errors import GradientError
from xtensor._core.layout import extent
from xtensor._core.primitives import Primitive
from xtensor._core.storage import Recorder, Storage, hidden, is_tracked

R = TypeVar("R")


class Interceptor:
    """Sees each primitive before the back end does. Tracers and profilers derive from it."""

    def __init__(self) -> None:
        self.outer = interceptor.get()

    def find(self, kind: type[R]) -> R | None:
        """The innermost interceptor of a class, this one included."""
        if isinstance(self, kind):
            return self
        return self.outer.find(kind) if self.outer else None

    @property
    def tracer(self) -> Interceptor | None:
        """The interceptor that records primitives in place of running them, if there is one."""
        return self.outer and self.outer.tracer

    @property
    def later_derivatives(self) -> int:
        """How many derivatives will be taken of the tracer's graph."""
        return self.outer.later_derivatives if self.outer else 0

    @property
    def wants_each_op(self) -> bool:
        """Whether it has to see the ops within a compiled function."""
        return self.outer is not None and self.outer.wants_each_op

    def run(
        self,
        primitive: Primitive,
        device: Device,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> Any:
        """Give the primitive's result."""
        if self.outer is not None:
            return self.outer.run(primitive, device, operands, params)
        return primitive.execute(device._backend, operands, params)

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """Give the result of a `composite` function."""
        if self.outer is not None:
            return self.outer.call(function, args, options)
        return function(*args, **options)

    def read(self, x: Array) -> NDArray[Any]:
        """Give the values of `x`."""
        return self.outer.read(x) if self.outer else x._storage.device._backend.download(x)

    def lend(self, x: Array) -> NDArray[Any]:
        """A tracer's copy of the values of `x`, in place of the view that NumPy would get."""
        raise TypeError("only a tracer has no memory to share")

    def knows(self, x: Array) -> bool:
        """Whether `read` can give the values of `x`."""
        return self.outer is None or self.outer.knows(x)

    def rule_out_replay(self, cause: str) -> None:
        """Tell a tracer that later calls would not do what this one does."""

    def on_each_call(self, action: Callable[[], Any]) -> int:
        """Have a tracer's program call `action` before it runs. The result is for `number`."""
        raise TypeError("only a tracer has calls")

    def number(self, source: int, position: int, dtype: DType, device: Device) -> Array:
        """A 0-d array with one of the numbers that an action gives on each call."""
        raise TypeError("only a tracer has calls")


class LateFloat:
    """A Python float whose value a compiled function takes anew on each call."""

    def as_array(self, dtype: DType, device: Device) -> Array:
        """A 0-d array that holds the value of each call."""
        raise TypeError("only a tracer makes late floats")


interceptor: contextvars.ContextVar[Interceptor | None] = contextvars.ContextVar(
    "interceptor", default=None
)
# The recorders of the transforms that this thread is inside, from the outermost on.
differentiating = contextvars.ContextVar[tuple[Recorder, ...]]("differentiating", default=())

# Running NumPy in a copy of this context silences its floating-point warnings, as on the other
# devices, at a tenth of the cost of `np.errstate`.
quiet: contextvars.Context = contextvars.Context()
quiet.run(np.seterr, all="ignore")


@contextlib.contextmanager
def intercepting(hook: Interceptor | None) -> Iterator[None]:
    """Send this thread's primitives through `hook`."""
    token = interceptor.set(hook)
    try:
        yield
    finally:
        interceptor.reset(token)


def current_tracer() -> Interceptor | None:
    """The tracer at work in this thread, if any."""
    hook = interceptor.get()
    return hook and hook.tracer


def rule_out_replay(cause: str) -> None:
    """Tell the tracer at work, if any, that later calls would not do what this one does."""
    if tracer := current_tracer():
        tracer.rule_out_replay(cause)


def is_current(tracer: Interceptor | None) -> bool:
    """Whether an op would now be recorded by `tracer`, or for None be computed.

    What was made under a tracer whose ops have since been computed counts as made eagerly.
    """
    return current_tracer() is (tracer and tracer.tracer)


def run(
    primitive: Primitive, device: Device, operands: tuple[Any, ...], params: dict[str, Any]
) -> Any:
    """Compute a primitive on `device`, and record it on the tapes that follow its operands."""
    hook = interceptor.get()
    if hook is None:
        if pending.fallen:
            pending.review(operands)
        result = primitive.start(device._backend, operands, params)
    else:
        result = hook.run(primitive, device, operands, params)
    record(primitive, operands, params, result)
    return result


def record(
    primitive: Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Any
) -> None:
    """Tell the tapes that follow the operands."""
    tapes: tuple[Recorder, ...] = ()
    for operand in operands:
        if isinstance(operand, Array) and (slots := operand._storage.slots) is not None:
            for tape in slots:
                if not tape.is_open:
                    operand._storage.open_tapes()  # which forgets it
                elif tape not in tapes:
                    tapes += (tape,)
    for tape in tapes:
        if tape not in hidden.get():
            tape.record(primitive, operands, params, result)


def unseen_by(recorders: Iterable[Recorder], work: Callable[..., R], *args: Any) -> R:
    """`work(*args)`, for which some recorders follow nothing."""
    context = contextvars.copy_context()  # so that no Ctrl-C can leave them hidden
    context.run(hidden.set, (*hidden.get(), *recorders))
    return context.run(work, *args)


def later_derivatives() -> int:
    """How many derivatives will be taken of the graph that is being traced."""
    hook = interceptor.get()
    return 0 if hook is None else hook.later_derivatives


def derivative_order(x: Array) -> int:
    """How many derivatives may be taken through `x`, now or of the graph that it is part of."""
    return len(x._storage.open_tapes()) + later_derivatives() if x._dtype.kind in "fc" else 0


def apply(primitive: Primitive, *operands: Array, **params: Any) -> Array:
    """Compute a primitive with one result, on its operands' device."""
    device = operands[0]._storage.device
    if len(operands) > 2 or operands[-1]._storage.device is not device:
        common_device(primitive.name, *operands)
    result: Array = run(primitive, device, operands, params)
    return result


def common_device(name: str, first: Array, *others: Array) -> Device:
    """The one device that the arrays are on."""
    device = first._storage.device
    for other in others:
        if other._storage.device is not device:
            raise ValueError(
                f"{name}: the operands are on two devices, {device} and {other._storage.device}; "
                f"move one with x.to_device('{device}')"
            )
    return device


def read(x: Array) -> NDArray[Any]:
    """The values of `x` on the host, outside any gradient. On cpu this is its own memory."""
    hook = interceptor.get()
    return hook.read(x) if hook else x._storage.device._backend.download(x)


def refuse_if_tracked(name: str, x: Array) -> None:
    """Keep an array from leaving for a library that would drop its gradient."""
    if is_tracked(x):
        raise GradientError(
            f"{name}: a gradient is being taken through this array, and would be lost outside "
            "xtensor; use xtensor's functions, or xt.stop_gradient(x) if no gradient is wanted"
        )


def prepare_write(target: Array) -> None:
    """Check that `target` may be written, and preserve the values that others still need."""
    if target._readonly:
        raise ValueError(f"cannot write to {target._readonly}; write to a copy: x.copy()")
    root = target._storage.owner or target._storage
    if root.mirror and not root.mirror.is_writing:
        prepare_write(root.mirror.source)
    if root.locks and any(may_overlap(target, locked) for locked in tuple(root.locks)):
        raise GradientError(
            "cannot write to an argument or Parameter while it is being differentiated; write to "
            "a copy, x = x.copy(), or make the change outside the differentiated function"
        )
    if root.dependents:
        root.detach_dependents()
    if root.term is not None:
        pending.release(root)


def finish_write(storage: Storage) -> None:
    """Pass a write on to the copies that stand for views of `storage`, or to what it stands for."""
    root = storage.owner or storage
    if root.mirrors is not None:
        for reference in root.mirrors.valuerefs():
            if (mirror := reference()) is not None:
                mirror.follow(root)


def may_overlap(a: Array, b: Array) -> bool:
    """Whether two arrays may have memory in common."""
    first, second = a._storage.owner or a._storage, b._storage.owner or b._storage
    if first is not second:
        return first.is_shared and second.is_shared  # two imports can be the same memory
    a_low, a_high = (n * a._dtype.itemsize for n in extent(a._shape, a._strides, a._offset))
    b_low, b_high = (n * b._dtype.itemsize for n in extent(b._shape, b._strides, b._offset))
    return a_low < b_high and b_low < a_high


def same_view(a: Array, b: Array) -> bool:
    """Whether two arrays are the same elements in the same order."""
    return (
        a._storage is b._storage
        and a._offset == b._offset
        and a._shape == b._shape
        and a._strides == b._strides
        and a._dtype is b._dtype
    )

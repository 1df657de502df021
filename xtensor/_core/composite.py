"""Functions that are made of primitives, and count as one op."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, ParamSpec, TypeVar

from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.dispatch import interceptor
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import AFTER
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import CALL, Primitive
from xtensor._core.storage import hidden
from xtensor._core.terms import ALIGNMENT

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]
_SETTINGS = frozenset((int, float, bool, str, tuple, type(None)))
_ARRAY = object()  # holds the place of one
_HEAVY = 1 << 20  # bytes


class Derivative(NamedTuple):
    """`forward` takes the body's arguments, and gives `(result, kept)`.

    `kept` and the other two are the parameters of `CALL`, whose operands are the positional
    arguments. Only the innermost transform gets them: outer ones see the ops of all three.
    """

    forward: Function
    pullback: Function
    pushforward: Function | None = None


class Composite:
    """A function that takes an array first, and gives a new array or a tuple of new arrays.

    `kernels` has a function for some kinds of device. From the layouts of the body's arguments it
    gives `launch(*arrays)`, or None where it does not apply. Failing that, a Composite
    that `fuses` gets a kernel made from its body's trace, in eager code on a GPU. A kernel's
    gradient is another Composite, which computes the body again, unless `derivative` is given.
    For large arrays on a GPU, a compiled gradient computes it again too.
    That of one which `is_idempotent` is taken at the result, so the argument need not be kept.

    The way that a call takes never depends on earlier calls, so a resumed run has the same bits.
    """

    # Both are bound from above.
    make_kernel: ClassVar[Function]
    vjp: ClassVar[Function]

    def __init__(
        self,
        name: str,
        body: Function,
        *,
        derivative: Derivative | None = None,
        kernels: Mapping[str, Function] | None = None,
        fuses: bool = True,
        is_idempotent: bool = False,
    ) -> None:
        self.name, self.body, self.derivative, self.kernels = name, body, derivative, kernels
        self._fuses, self._is_idempotent = fuses, is_idempotent

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        is_usual = args and isinstance(args[0], Array)
        if not is_usual or (options and not _SETTINGS.issuperset(map(type, options.values()))):
            return self.body(*args, **options)
        if self.derivative and (recorders := recorders_of(args)):
            return self._by_rule(self.derivative, recorders, args, options)
        device, hook, launch = args[0]._storage.device, interceptor.get(), None
        backend = device._backend
        if self.kernels and device.kind in self.kernels and not dispatch.later_derivatives():
            launch = self.kernels[device.kind](*args, **options)
        if not launch and self._fuses and hasattr(backend, "shortcuts"):
            launch = None if hook and hook.tracer else self._generated(backend, args, options)
        if not launch:
            if hook and self._fuses and is_heavy(args[0]) and (recorders := recorders_of(args)):
                return self._forgetful(recorders, args, options)
            return self.body(*args, **options)
        arrays, is_followed = [], None
        for x in args:
            if isinstance(x, Array):
                arrays.append(x)
                is_followed = is_followed or x._storage.slots
        if hook is None:
            result = launch(*arrays)
        else:
            # A tracer needs the results' shapes. Nothing will read the body's nodes.
            body = functools.partial(self.body, *args, **options)
            like = dispatch.unseen_by(recorders_of(args), body) if hook.tracer else ()
            op = _Launched(self, launch, like, args, options)
            result = hook.run(op, device, tuple(arrays), {})
        if is_followed:
            self._record(args, options, result)
        return result

    def _record(self, args: tuple[Any, ...], options: dict[str, Any], result: Any) -> None:
        results = result if type(result) is tuple else (result,)
        params = {
            "name": self.name,
            "kept": results if self._is_idempotent else args,
            "pullback": functools.partial(self._pullback, options),
        }
        dispatch.record(CALL, args, params, results)

    def _forgetful(self, recorders: set[Any], args: tuple[Any, ...], options: Any) -> Any:
        """The body in a graph, for which tapes keep no more than they do for its kernel."""
        if any(each.order > 1 for each in recorders):
            return self.body(*args, **options)
        result = dispatch.unseen_by(recorders, functools.partial(self.body, *args, **options))
        self._record(args, options, result)
        return result

    def _generated(self, backend: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The launch that is made from the body's trace, or False."""
        key: tuple[Any, ...] = (self, tf32_is_allowed(), repr(options) if options else None)
        for x in args:
            if isinstance(x, Array) and x._storage.device is backend.device:
                key += (x._dtype, x._shape, x._strides, x._offset % ALIGNMENT)
            elif type(x) in _SETTINGS or isinstance(x, DType):
                key += (repr(x),)  # which tells -0.0 from 0.0
            else:
                return False
        launch = backend.shortcuts.get(key)
        if launch is None or (launch and launch.specializer.turns_hot()):
            body = functools.partial(self.body, **options)
            launch = Composite.make_kernel(body, args, launch is not None)
            backend.remember(key, launch)
        return launch

    def _by_rule(
        self, rule: Derivative, recorders: set[Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        inner = max(recorders, key=lambda each: each.serial)
        result, kept = dispatch.unseen_by(
            (inner,), functools.partial(rule.forward, *args, **options)
        )
        params = {"name": self.name, "kept": kept, "pullback": rule.pullback}
        if rule.pushforward:
            params["pushforward"] = rule.pushforward
        results = result if type(result) is tuple else (result,)
        inner.record(CALL, args, params, results)
        return result

    def _pullback(self, options: dict[str, Any], kept: Any, gs: Any, wanted: Any) -> list[Any]:
        kept = map(again, kept) if interceptor.get() else kept
        shares = iter(self._gradient(*kept, *gs, tuple(wanted), **options))
        return [next(shares) if each else None for each in wanted]

    @functools.cached_property
    def _gradient(self) -> Function:
        def gradient(*everything: Any, **options: Any) -> Any:
            *values, wanted = everything
            args, gs = values[: len(wanted)], values[len(wanted) :]

            def results(*given: Any) -> Any:
                result = self.body(*given, **options)
                return result if type(result) is tuple else (result,)

            primals = itertools.compress(args, wanted)
            return Composite.vjp(partly(results, args, wanted), *primals)[1](gs)

        return Composite(f"{self.name} gradient", gradient).__call__


def is_heavy(x: Any) -> bool:
    """Whether a graph had better compute something of `x` twice than keep it."""
    return (
        isinstance(x, Array)
        and x.nbytes >= _HEAVY
        and hasattr(x.device._backend, "shortcuts")
        and dispatch.current_tracer() is not None
    )


def again(x: Any) -> Any:
    """`x`, such that a compiler keeps nothing of a first pass for a second one that starts here."""
    return anew(x) if is_heavy(x) else x


def anew(x: Array) -> Array:
    """`again`, whatever the size and the device."""
    if dispatch.current_tracer() is None:
        return x
    once = views.distinct(x)
    params = {"shape": once._shape, "dtype": x._dtype}
    return views.broadcast(dispatch.run(AFTER, x.device, (once, 0), params), x._shape)


def partly(function: Function, args: Sequence[Any], flags: Sequence[bool]) -> Function:
    """`function(*args)` as a function of the flagged arguments alone."""

    def of_flagged(*flagged: Any) -> Any:
        new = iter(flagged)
        return function(*(next(new) if flag else x for x, flag in zip(args, flags, strict=True)))

    return of_flagged


def recorders_of(args: Sequence[Any]) -> set[Any]:
    """Those that follow any array among `args`."""
    found: set[Any] = set()
    for x in args:
        if isinstance(x, Array) and (slots := x._storage.slots):
            found.update(slots)
    return {each for each in found if each.is_open}.difference(hidden.get()) if found else found


class _Launched(Primitive):
    """One launch, as an interceptor sees it. Its result is `like` the body's."""

    def __init__(
        self, whole: Composite, launch: Function, like: Any, args: Sequence[Any], options: Any
    ) -> None:
        is_one = isinstance(like, Array)
        specs = [(x._shape, x._dtype) for x in ([like] if is_one else like)]
        super().__init__(whole.name, lambda *_: specs[0] if is_one else specs, register=False)
        self._whole, self._launch, self._options = whole, launch, options
        self._layouts = _layouts(args)
        self._settings = [_ARRAY if isinstance(x, Array) else x for x in args]

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if _layouts(operands) == self._layouts:
            return self._launch(*operands)
        # A checkpoint repeats it, on the copy of an array that has been overwritten since.
        arrays = (x._over(x._storage.alias()) for x in operands)
        args = [next(arrays) if x is _ARRAY else x for x in self._settings]
        with dispatch.intercepting(None):
            return self._whole(*args, **self._options)


def _layouts(args: Sequence[Any]) -> list[Any]:
    return [(x._strides, x._offset % ALIGNMENT) for x in args if isinstance(x, Array)]


def composite(name: str, **traits: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function the body of a `Composite`, which interceptors may then keep whole."""

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        whole = Composite(name, body, **traits)
        is_only_named = traits == {"fuses": False}
        call: Function = body if is_only_named else whole.__call__

        @functools.wraps(body)
        def announced(*args: P.args, **options: P.kwargs) -> Any:
            hook = interceptor.get()
            return call(*args, **options) if hook is None else hook.call(whole, args, options)

        return announced

    return decorate

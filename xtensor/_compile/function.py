"""`xt.compile`: the cache of traces behind one function."""

import functools
import inspect
import itertools
import math
import threading
import types
import warnings
from collections.abc import Callable, Hashable
from contextvars import copy_context
from typing import Any

from xtensor._compile.arguments import Arguments
from xtensor._compile.capture import Capture
from xtensor._compile.fingerprints import Environment, object_fingerprint
from xtensor._compile.outer_arrays import ArgumentBranches, OuterArrays
from xtensor._compile.profiler import Profiler, wants_each_op
from xtensor._compile.replay import DECLINED, Replay
from xtensor._compile.tracer import TracedStorage, Tracer
from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.device import resolve
from xtensor._core.dispatch import differentiating, interceptor
from xtensor._core.errors import TraceError
from xtensor._core.origin import user_line
from xtensor._core.precision import tf32_is_allowed

MOST_TRACES = 64
_WARN_AT = 10
_clock = itertools.count()
Function = Callable[..., Any]


class _Attributes(trees.Stateful):
    """Shares the attributes of a method's `self`, so that they count as arguments."""


def _with_attributes(method: Function) -> Function:
    @functools.wraps(method, updated=())
    def call(kind: type, attributes: _Attributes, /, *args: Any, **options: Any) -> Any:
        twin: Any = object.__new__(kind)
        twin.__dict__ = vars(attributes)
        return method(twin, *args, **options)

    return call


def unbound(f: Function) -> tuple[Function, tuple[Any, ...], dict[str, Any]]:
    """The plain function behind `f`, and the arguments that `f` has built in."""
    if isinstance(f, functools.partial):
        function, args, options = unbound(f.func)
        return function, args + f.args, options | f.keywords
    if isinstance(f, trees.Stateful):
        return type(f).__call__, (f,), {}
    if (
        not inspect.ismethod(f)
        or inspect.isclass(f.__self__)
        or not hasattr(f.__self__, "__dict__")
    ):
        return f, (), {}
    if isinstance(f.__self__, trees.Stateful):
        return f.__func__, (f.__self__,), {}
    attributes = _Attributes()
    attributes.__dict__ = vars(f.__self__)
    return _with_attributes(f.__func__), (type(f.__self__), attributes), {}


def _as_method(f: Function) -> Function:
    """The `__call__` of an object of the user's, so that its attributes count as arguments."""
    call = inspect.getattr_static(type(f), "__call__", None)
    is_ours = type(f).__module__.startswith("xtensor.") or isinstance(f, trees.Stateful)
    is_object = inspect.isfunction(call) and not (is_ours or hasattr(f, "__wrapped__"))
    return types.MethodType(call, f) if is_object else f


class Compiled:
    """A function that replays its traces. `xt.compile` makes one."""

    def __init__(self, f: Function, *, patience: float = math.inf) -> None:
        """After `patience` traces, a call that none of them fits runs eagerly."""
        self._patience = patience
        functools.update_wrapper(self, f, updated=())
        self._original = f
        self._function, self._args, self._options = unbound(_as_method(f))
        self._environment = Environment(self._function)
        self._traces: dict[Hashable, tuple[Replay, ...]] = {}
        # Replays that write wait for a trace, which may be setting their random stream's counter.
        self._lock = threading.RLock()
        self._count, self._latest = 0, dict[str, str]()
        self._for_plain_objects: Compiled | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if isinstance(instance, trees.Stateful) or not hasattr(instance, "__dict__"):
            return types.MethodType(self, instance)
        if self._for_plain_objects is None:
            self._for_plain_objects = Compiled(_with_attributes(self._original))
        return functools.partial(
            self._for_plain_objects, *unbound(types.MethodType(self, instance))[1]
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        module, name = inspect.getmodule(self._original), getattr(self, "__qualname__", "")
        return name if getattr(module, name, None) is self else (Compiled, (self._original,))

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        """Call the function, by a replay if there is a trace for such arguments."""
        hook = interceptor.get()
        if (hook and wants_each_op(hook)) or differentiating.get():
            return self._original(*args, **options)
        tree = (self._args + args, self._options | options)
        arguments = Arguments(tree)
        key = (*arguments.key, *self._environment.key(), id(resolve(None)), tf32_is_allowed())
        for replay in self._traces.get(key, ()):
            if not replay.capture.pins or replay.accepts(arguments.floats):
                replay.last_use = next(_clock)
                break
        else:
            if self._count >= self._patience:
                return self._original(*args, **options)
            with self._lock:
                known = [
                    each for each in self._traces.get(key, ()) if each.accepts(arguments.floats)
                ]
                replay = known[0] if known else self._trace(key, tree, arguments)
        result = replay.run(arguments, hook.observe if isinstance(hook, Profiler) else None)
        return self._original(*args, **options) if result is DECLINED else result

    def _trace(self, key: Hashable, tree: tuple[Any, Any], arguments: Arguments) -> Replay:
        environment = self._environment
        before, fingerprints = environment.values(), environment.key()
        variables = list(zip(environment.names, before, strict=True))
        nodes = named_nodes(self._function, tree)
        outer, branches = OuterArrays(variables + nodes), ArgumentBranches(nodes)
        try:
            # In a context of its own, so that no Ctrl-C can leave the tracer switched on.
            capture = copy_context().run(Capture, self._function, tree, arguments, Tracer())
            self._refuse_escapes(before)
            branches.refuse_changed()
            outer.refuse_replaced()
        except BaseException:
            environment.restore(before)
            raise
        replay = Replay(capture, capture.dataflow, self._lock)
        replay.last_use = next(_clock)
        if capture.changes:
            replay.closed_over = OuterArrays(variables).holders
        # A function that has assigned to a variable or an option is traced again: a replay won't.
        if environment.key() == fingerprints and Arguments(tree).key == arguments.key:
            self._traces[key] = (*self._traces.get(key, ()), replay)
        entries = [(each, key) for key, replays in self._traces.items() for each in replays]
        if len(entries) > MOST_TRACES:
            oldest, key = min(entries, key=lambda entry: entry[0].last_use)
            if others := tuple(each for each in self._traces.pop(key) if each is not oldest):
                self._traces[key] = others
        self._warn_if_frequent(
            tree, dict(zip(environment.names, fingerprints, strict=True)), capture
        )
        return replay

    def _refuse_escapes(self, before: list[Any]) -> None:
        environment = self._environment
        for name, old, new in zip(environment.names, before, environment.values(), strict=True):
            arrays = trees.arrays(new).values() if new is not old else ()
            if any(isinstance(x._storage.root, TracedStorage) for x in arrays):
                raise TraceError(
                    f"the compiled function assigns an array to its outer variable `{name}`; "
                    f"write into it, as in `{name}[...] = value`, or return the array"
                )

    def _warn_if_frequent(
        self, tree: Any, variables: dict[str, Hashable], capture: Capture
    ) -> None:
        facts = {f"`{name}`": _plainly(value) for name, value in variables.items()}
        facts["the default device"] = str(resolve(None))
        for path, node in named_nodes(self._function, tree):
            if isinstance(node, Array):
                facts[path] = (
                    f"{node._dtype} {node._shape} with strides {node._strides} on {node.device}"
                )
            elif isinstance(node, trees.Stateful):
                settings = {k: v for k, v in vars(node).items() if isinstance(v, (int, float, str))}
                facts |= {f"{path}.{key}": repr(value) for key, value in settings.items()}
            elif not isinstance(node, (float, *trees.BRANCHES)):
                facts[path] = _plainly(object_fingerprint(node))
        facts["a float that Python inspects"] = str(
            [float.fromhex(text) for _, text in capture.pins]
        )
        self._count += 1
        if self._count == _WARN_AT:
            changes = [
                f"{name} went from {self._latest.get(name, 'absent')} to {fact}"
                for name, fact in facts.items()
                if self._latest.get(name) != fact
            ]
            cause = "; ".join(changes[:3]) or "its arguments overlap or nest differently"
            message = (
                f"{getattr(self, '__name__', 'a function')} has been compiled {_WARN_AT} times, "
                f"now because {cause}. Keep shapes fixed, and pass numbers that change as floats "
                "or arrays"
            )
            warnings.warn_explicit(message, UserWarning, *user_line())
        self._latest = facts


def _plainly(fingerprint: Hashable) -> str:
    is_typed = isinstance(fingerprint, tuple) and len(fingerprint) == 2
    return str(fingerprint[1] if is_typed else fingerprint)  # type: ignore[index]


def named_nodes(function: Function, tree: tuple[Any, Any]) -> list[tuple[str, Any]]:
    """Everything in (args, options), by a dotted path that starts with its parameter's name."""
    args, options = tree
    try:
        named = inspect.signature(function).bind(*args, **options).arguments
    except (TypeError, ValueError):
        named = {f"argument{number}": value for number, value in enumerate(args)} | options
    return list(trees.walk(dict(named)))[1:]


def compile(f: Function) -> Function:
    """A function that does what `f` does, faster: `f` is traced once, fused and then replayed.

    It is traced again for other shapes, dtypes, devices and non-float Python values, whether in
    the arguments or in the closure variables and globals that `f` itself names. Deeper Python
    state is frozen. Modules and optimizers have to be arguments; `f` may itself be a Module or a
    method. Under `grad` it runs eagerly, so put `compile` outermost.
    """
    if not callable(f):
        raise TypeError(f"compile takes a function or a Module, not {type(f).__name__}")
    return f if isinstance(f, Compiled) else Compiled(f)

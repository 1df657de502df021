"""`xt.compile`: the cache of traces behind one function."""

import dataclasses
import functools
import inspect
import itertools
import math
import types
import warnings
from collections.abc import Callable, Hashable
from contextvars import copy_context
from typing import Any

from xtensor._compile.arguments import Arguments
from xtensor._compile.capture import ArgumentCopy, Capture, Run, Tree, named_nodes
from xtensor._compile.catching_up import catch_up
from xtensor._compile.floats import Floats
from xtensor._compile.replay import Replay, write_back
from xtensor._compile.watching import changes
from xtensor._compile.watching.guards import Difference, Guard, Guards
from xtensor._compile.watching.natures import is_plain
from xtensor._core import layers
from xtensor._core.array import Array
from xtensor._core.device import resolve
from xtensor._core.dispatch import differentiating, interceptor
from xtensor._core.errors import TraceError
from xtensor._core.locks import new_lock
from xtensor._core.origin import user_line
from xtensor._core.precision import autocast_dtype, tf32_is_allowed
from xtensor._core.storage import Storage
from xtensor._graph.identity import depth, open_recorders

MOST_TRACES = 64
_WARN_AT = 10
_MOST_SPOILED = 4  # traces in a row that the function's own changes make useless
_clock = itertools.count()
Function = Callable[..., Any]
_Match = tuple[Replay | None, list[Any], list[Any]]  # with what its guard found, and the floats


def unbound(f: Function) -> tuple[Function, tuple[Any, ...], dict[str, Any]]:
    """The function behind a partial, and the arguments that `f` has built in."""
    if type(f) is not functools.partial:
        return f, (), {}
    function, args, options = unbound(f.func)
    return function, args + f.args, options | f.keywords


@dataclasses.dataclass(eq=False, slots=True)
class _Trace:
    """What is known of the calls that pass a guard."""

    guard: Guard
    floats: Floats
    replay: Replay | None  # without one they run eagerly
    last_use: int


class Compiled:
    """A function that replays its traces. `xt.compile` makes one."""

    _depends_on = ("_original",)  # for a compiled function that calls this one
    _holds = ("_original",)  # where `grad` looks for weights
    _is_compiled = True  # for the copy of a model, which may need its own

    def __init__(self, f: Function, *, patience: float = math.inf) -> None:
        """After `patience` traces, a call that none of them fits runs eagerly, without warning."""
        functools.update_wrapper(self, f, updated=())
        self._original, self._patience = f, patience
        self._function, self._args, self._options = unbound(f)
        self._traces: dict[Hashable, tuple[_Trace, ...]] = {}
        self._tracing, self._writing = new_lock(), new_lock()
        self._count, self._latest = 0, dict[str, str]()
        self._spoiled: list[Hashable] = []  # the keys that the last traces in a row left behind
        self._has_warned = patience < math.inf

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        module, name = inspect.getmodule(self._original), getattr(self, "__qualname__", "")
        return name if getattr(module, name, None) is self else (Compiled, (self._original,))

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        """Call the function, by a replay if there is a trace for such arguments."""
        hook = interceptor.get()
        if hook and hook.wants_each_op:
            return self._original(*args, **options)
        tree = (self._args + args, self._options | options)
        arguments = Arguments(tree)
        key = _key(arguments)
        match = self._match(key, arguments)
        if match is None and self._count < self._patience:
            with self._tracing:
                match = self._match(key, arguments)  # another thread may have been quicker
                finish = None if match else self._trace(key, tree, arguments)
            if finish is not None:
                return finish()
        replay, found, floats = match or (None, [], [])
        if replay is None or (memory := replay.bind(arguments, found)) is None:
            return self._eagerly(tree, arguments)
        if self._spoiled:
            self._spoiled = []
        return replay.run(arguments, found, floats, memory)

    def _match(self, key: Hashable, arguments: Arguments) -> _Match | None:
        for trace in self._traces.get(key, ()):
            floats = trace.floats.evaluate(arguments.floats) if arguments.floats else []
            if floats is not None and type(found := trace.guard(arguments.objects)) is list:
                trace.last_use = next(_clock)
                return trace.replay, found, floats
        return None

    def _eagerly(self, tree: Tree, arguments: Arguments) -> Any:
        """Call the function itself, with the NumPy arguments converted as for a trace."""
        if not arguments.uploads:
            return self._function(*tree[0], **tree[1])
        copies = ArgumentCopy(arguments.uploads)
        flags = [_Written(x._storage) for x in arguments.uploads.values()]
        args, options = copies.of_call(tree)
        try:
            return copies.original(self._function(*args, **options))
        finally:
            copies.carry_over()
            write_back(arguments, [flag.storage for flag in flags if flag.is_set])

    def _trace(self, key: Hashable, tree: Tree, arguments: Arguments) -> Callable[[], Any]:
        """Trace the function. The result finishes this call, without running its Python again."""
        self._warn_if_frequent(key, tree, arguments)
        guards = Guards()
        run = Run(self._function, tree, arguments, guards)
        try:
            # In a context of its own, so that no Ctrl-C can leave the tracer switched on.
            copy_context().run(run.call)
            made = changes.changes(run.ledger)
            capture = Capture(run, made)
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, TraceError):
                catch_up(run)  # the caller finds what the function did before it failed
                raise
            run.undo()
            if not (isinstance(error, TraceError) and run.is_differentiated):
                raise
            self._keep(key, _Trace(guards.build(), run.floats, None, next(_clock)))
            self._warn(f"runs eagerly under a derivative, since {error}")
            return functools.partial(self._eagerly, tree, arguments)
        if run.ledger.obstacle:
            self._keep(key, _Trace(guards.build(), run.floats, None, next(_clock)))
        if run.ledger.obstacle or run.ledger.is_unsure:
            return functools.partial(self._finish_op_by_op, key, run, made)
        changes.undo(made)  # the replay assigns it all again, with real arrays
        guard, replay = guards.build(), Replay(capture, capture.dataflow, self._writing)
        found = guard(arguments.objects)
        if type(found) is not list or (memory := replay.bind(arguments, found)) is None:
            changes.redo(made)
            return functools.partial(self._finish_op_by_op, key, run, made)
        self._keep(key, _Trace(guard, run.floats, replay, next(_clock)))

        def finish() -> Any:
            result = replay.run(arguments, found, run.floats.numbers, memory)
            after = Arguments(tree) if made else arguments
            difference = guard(after.objects) if made and _key(after) == key else None
            if _key(after) == key and not isinstance(difference, Difference):
                self._spoiled = []
            else:
                self._note_spoiled(key, _key(after), made, difference)
            return result

        return finish

    def _finish_op_by_op(self, key: Hashable, run: Run, made: list[changes.Change]) -> Any:
        result = catch_up(run)
        if run.ledger.obstacle:
            self._warn(f"runs eagerly, since {run.ledger.obstacle}")
        self._note_spoiled(key, key, made, None)
        return result

    def _keep(self, key: Hashable, trace: _Trace) -> None:
        self._traces[key] = (trace, *self._traces.get(key, ()))
        entries = [(each, key) for key, traces in self._traces.items() for each in traces]
        if len(entries) > MOST_TRACES:
            oldest, key = min(entries, key=lambda entry: entry[0].last_use)
            if others := tuple(each for each in self._traces.pop(key) if each is not oldest):
                self._traces[key] = others

    def _note_spoiled(
        self, key: Hashable, next_key: Hashable, made: list[changes.Change], difference: Any
    ) -> None:
        """Stop tracing a function whose traces are of no use to its very next call."""
        self._spoiled = [*(self._spoiled if self._spoiled[-1:] == [key] else ()), next_key]
        if len(self._spoiled) < _MOST_SPOILED:
            return
        self._patience = 0
        cause = "it writes to an array that it has under two names, or what it reads keeps changing"
        if made:
            named = [each for each in made if each.path == getattr(difference, "path", None)]
            change = (named or made)[0]
            cause = (
                f"it keeps changing `{change.path}`, which it also reads, at "
                f"{(change.origin or user_line()).quoted()}. Keep a counter in a 0-d array, and "
                "write into arrays of a fixed shape"
            )
        self._warn(f"runs eagerly from now on, since {cause}")

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self, "__name__", type(self._function).__name__)
            warnings.warn_explicit(f"{name} {message}", UserWarning, *user_line())

    def _warn_if_frequent(self, key: Hashable, tree: Tree, arguments: Arguments) -> None:
        self._count += 1
        if self._count not in (_WARN_AT - 1, _WARN_AT):
            return
        facts = {"the default device": str(resolve(None))}
        for path, x in named_nodes(self._function, tree):
            if isinstance(x, Array):
                facts[path] = f"{x._dtype} {x._shape} with strides {x._strides} on {x.device}"
            elif is_plain(x) and not isinstance(x, (float, tuple)):
                facts[path] = repr(x)
        before, self._latest = self._latest, facts
        if self._count < _WARN_AT:
            return
        causes = [
            f"{name} went from {before.get(name, 'absent')} to {fact}"
            for name, fact in facts.items()
            if before.get(name) != fact
        ]
        if key in self._traces:
            difference = self._traces[key][0].guard(arguments.objects)
            is_float = type(difference) is list
            causes = ["a float that Python inspects has changed" if is_float else str(difference)]
        cause = "; ".join(causes[:3]) or "its arguments overlap or nest differently"
        message = (
            f"{getattr(self, '__name__', 'a function')} has been compiled {_WARN_AT} times, "
            f"now because {cause}. Keep shapes fixed, and pass numbers that change as floats "
            "or arrays"
        )
        warnings.warn_explicit(message, UserWarning, *user_line())


class _Written:
    """Notices whether an eager call writes to the copy of a NumPy argument."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.is_set = storage, False
        storage.add_dependent(self)

    def detach(self) -> bool:
        """The storage calls this before a write."""
        self.is_set = True
        return True


def _key(arguments: Arguments) -> Hashable:
    derivatives = depth(open_recorders()) if differentiating.get() else None
    return (*arguments.key, id(resolve(None)), tf32_is_allowed(), autocast_dtype(), derivatives)


def compile(f: Function) -> Function:
    """A function that does what `f` does, faster: `f` is traced once, fused and then replayed.

    It is traced again for other shapes, dtypes and devices, and when any Python state that it
    has read has changed. What it assigns is assigned on each call. If it uses what cannot be
    watched, such as the clock, it runs eagerly after a warning. Its derivatives are compiled too.
    `f` may be a method, or a Module, for which the result is a Module with the same children.
    """
    if not callable(f):
        raise TypeError(f"compile takes a function or a Module, not {type(f).__name__}")
    if isinstance(f, Compiled) or isinstance(type(f).__call__, Compiled):
        return f
    return layers.transformed(f, compile) if layers.is_layer(f) else Compiled(f)

"""Follows the bytecode of a call, with a copy of as much of Python's stack as can be known."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from numpy.random import RandomState

from xtensor._compile.collector import without_collections
from xtensor._compile.watching import calls, reports
from xtensor._compile.watching.instructions import steps_of
from xtensor._compile.watching.lookups import UNSEEN, Awaited, Lookups
from xtensor._compile.watching.reports import Tracing
from xtensor._core.errors import TraceError
from xtensor._core.origin import LIBRARY, OURS, USER, author
from xtensor._core.trees import MISSING

# What these do, and all that they call, happens while tracing alone, and changes no result.
_IGNORED = {
    *("logging", "warnings", "_py_warnings", "traceback", "linecache", "pprint", "importlib"),
    *("_frozen_importlib", "inspect", "re", "typing", "abc", "sysconfig", "_distutils_hack"),
}
_NULL: Any = object()


class Watcher:
    """Calls a function, and tells `lookups` what its Python code does."""

    def __init__(self, lookups: Lookups, after_step: Callable[[], None] | None = None) -> None:
        """`after_step` is called before each instruction once `lookups.met` has anything."""
        self.lookups, self.after_step = lookups, after_step
        self.is_deaf = False  # inside `print`, logging and the like
        self.frames: dict[FrameType, Frame] = {}
        self.refusal: TraceError | None = None  # the last that reached the user's code
        self._before: Any = sys.gettrace()
        outer = getattr(self._before, "__self__", None)
        self._outer = outer if isinstance(outer, Watcher) else None  # it goes on watching too
        self._debugger: Any = None if self._outer else self._before

    def call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """`function(*args, **options)`."""
        self.lookups.constant(function, getattr(function, "__name__", "self"))
        calls.result_of(self.lookups, function, [*args, *options.values()])
        return self.watch(function, args, options)

    def watch(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The same, once `lookups` has been told of all that `function` is given."""
        # A collection runs finalizers and callbacks, which would count as the function's own code.
        return without_collections(lambda: self._listen(function, args, options))

    def _listen(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        listener = self._on_call
        try:
            sys.settrace(listener)
            result = function(*args, **options)
            if sys.gettrace() != listener:
                self.lookups.give_up("a debugger has taken over")
        finally:
            if sys.gettrace() in (listener, None):
                sys.settrace(self._before)
            for frame in self.frames:  # those whose end went unheard
                reports.stop(frame)
            self.frames.clear()
        if self.lookups.refusal is not None:
            raise self.lookups.refusal
        if self.refusal is not None and not self.lookups.names_trace_error:
            raise self.refusal  # a handler for other errors took it, on a path that is not eager's
        return result

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        own = self._enter(frame, event, arg)
        if self._outer is None:
            return own
        listener, other = sys.gettrace(), self._outer._on_call(frame, event, arg)
        if sys.gettrace() != listener:
            sys.settrace(listener)
        return _Both(own, other) if own and other else own or other

    def _enter(self, frame: FrameType, event: str, arg: Any) -> Any:
        code, lookups = frame.f_code, self.lookups
        writer = author(code.co_filename)
        if code.co_filename == "<string>":  # a generated method, as of a dataclass or named tuple
            scope = frame.f_globals
            is_tuple = str(scope.get("__name__")).startswith("namedtuple_")
            writer = OURS if is_tuple else author(scope.get("__file__") or "<string>")
        if writer == OURS or self.is_deaf:
            return None
        is_library = writer == LIBRARY
        if is_library and frame.f_globals.get("__name__", "").partition(".")[0] in _IGNORED:
            self.is_deaf, frame.f_trace_lines = True, False
            return self._until_return
        if is_library and frame.f_back not in self.frames and code not in lookups.codes:
            return None  # it works for xtensor
        lookups.in_library = is_library
        lookups.enter(code)
        watched = self.frames[frame] = Frame(self, frame, is_library)
        if self._debugger is not None:  # breakpoints and coverage go on working
            watched.debugger = self._debugger(frame, event, arg)
            sys.settrace(self._on_call)
        frame.f_trace, frame.f_trace_lines = watched.on_event, watched.debugger is not None
        reports.start(frame, watched.on_event)
        return watched.on_event

    def _until_return(self, frame: FrameType, event: str, arg: Any) -> Any:
        self.is_deaf = event != "return"
        return self._until_return


class _Both(NamedTuple):
    """Tells two watchers what a frame does."""

    first: Tracing
    second: Tracing

    def __call__(self, frame: FrameType, event: str, arg: Any) -> Any:
        self.first(frame, event, arg)
        self.second(frame, event, arg)
        return self


class Frame:
    """One running function. `_stack` is the top of Python's, with UNSEEN for what is not known."""

    def __init__(self, watcher: Watcher, frame: FrameType, is_library: bool) -> None:
        self._watcher, self._lookups, self._is_library = watcher, watcher.lookups, is_library
        self._frame, self._steps = frame, steps_of(frame.f_code)
        self._stack: list[Any] = []
        self._prefixed = -1  # the instruction whose prefix was reported last
        self._stored: Any = UNSEEN
        self._imported = ""
        self.debugger: Tracing | None = None
        code = frame.f_code
        self._has_private_cells = is_library and not self._lookups.has_cells(code)
        count = bool(code.co_flags & inspect.CO_VARARGS) + bool(
            code.co_flags & inspect.CO_VARKEYWORDS
        )
        for name in code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:count]:
            packed = frame.f_locals.get(name)
            for each in (
                packed.values() if type(packed) is dict else packed if type(packed) is tuple else ()
            ):
                self._lookups.release(each, is_direct=False)
        if code.co_qualname == "Random.seed" and frame.f_locals.get("a") is None:
            self._lookups.give_up("it seeds a generator from the system")
        if is_library and code.co_qualname == "current_thread":
            self._lookups.give_up("it asks for the current thread")

    def on_event(self, frame: FrameType, event: str, arg: Any) -> Any:
        """Python calls this before each instruction, and when the function ends or raises."""
        watcher, lookups = self._watcher, self._lookups
        watcher.is_deaf, lookups.in_library = False, self._is_library
        if event == "opcode":
            offset, steps = self._steps[frame.f_lasti]
            try:
                for method, argument in steps if offset != self._prefixed else ():
                    getattr(self, method)(argument)
            except Exception as error:  # such as a chain of objects too long to follow
                self._stack.clear()
                lookups.give_up(f"what it reads cannot be followed ({error!r})")
            self._prefixed = offset if offset != frame.f_lasti else -1
            if lookups.met and watcher.after_step:
                watcher.after_step()
            return self.on_event
        if event == "return":
            reports.stop(frame)
            self._return(arg)
            self._stack, self._stored = [], UNSEEN
            del self._frame  # which refers to this, and would keep its arrays until a collection
        elif event == "exception":
            self._stack.clear()
            if isinstance(arg[1], AttributeError) and arg[1].name and not self._is_library:
                lookups.read_everywhere(arg[1].name, type(arg[1].obj))
            if isinstance(arg[1], TraceError) and author(frame.f_code.co_filename) == USER:
                watcher.refusal = arg[1]
        if self.debugger is not None:
            self.debugger(frame, event, arg)
        return self.on_event

    def _return(self, value: Any) -> None:
        frames = self._watcher.frames
        frames.pop(self._frame, None)
        caller = frames.get(self._frame.f_back)  # type: ignore[arg-type]
        stack = caller._stack if caller else []
        is_generator = self._frame.f_code.co_flags & inspect.CO_GENERATOR
        for position in range(max(len(stack) - 2, 0), len(stack)) if not is_generator else ():
            if type(stack[position]) is Awaited and stack[position].code is self._frame.f_code:
                stack[position] = value
                return
        self._lookups.release(value, is_direct=False)

    def _pop(self, count: int = 1) -> list[Any]:
        stack = self._stack
        taken = [stack.pop() if stack else UNSEEN for _ in range(count)]
        return [UNSEEN if type(each) is Awaited else each for each in reversed(taken)]

    def push(self, value: Any) -> None:
        self._stack.append(UNSEEN if value is MISSING else value)

    def push_null(self, _: None) -> None:
        self._stack.append(_NULL)

    def drop(self, count: int) -> None:
        self._pop(count)

    def operate(self, count: int) -> None:
        for each in self._pop(count):
            self._lookups.release(each)
        self._stack.append(UNSEEN)

    def show(self, count: int) -> None:
        for each in self._pop(count):
            calls.show(self._lookups, each)
        self._stack.append(UNSEEN)

    def flush(self, _: None = None) -> None:
        for each in self._pop(len(self._stack)):
            self._lookups.release(each)

    def compare(self, _: None) -> None:
        self._lookups.compare(*self._pop(2))
        self.push(UNSEEN)

    def touch(self, _: None) -> None:
        target, operand = self._pop(2)
        if target is UNSEEN or isinstance(target, (dict, list)):
            self._lookups.touch(target)
        self._stack += (target, operand)

    def copy(self, depth: int) -> None:
        taken = self._pop(depth)
        self._stack += (*taken, taken[0])

    def swap(self, depth: int) -> None:
        first, *middle, last = self._pop(depth)
        self._stack += (last, *middle, first)

    def load_local(self, name: str) -> None:
        self.push(self._frame.f_locals.get(name, UNSEEN))

    def store_local(self, _: None) -> None:
        (self._stored,) = self._pop()

    def load_stored(self, _: None) -> None:
        self.push(self._stored)

    def load_global(self, name: str) -> None:
        frame, lookups = self._frame, self._lookups
        value = lookups.variable(lookups.scope(frame.f_globals), name)
        self.push(frame.f_builtins.get(name, UNSEEN) if value is MISSING else value)

    def load_name(self, name: str) -> None:
        self.load_global(name)
        if self._frame.f_locals is not self._frame.f_globals and name in self._frame.f_locals:
            self.drop(1)
            self.load_local(name)

    def store_global(self, name: str) -> None:
        self._lookups.release(*self._pop(), is_direct=False)
        self._lookups.assign(self._lookups.scope(self._frame.f_globals), name)

    def load_cell(self, name: str) -> None:
        code = self._frame.f_code
        is_followed = name in code.co_freevars and not self._has_private_cells
        for cell in self._lookups.cells(code, name) if is_followed else ():
            self._lookups.variable(cell, "cell_contents")
        self.load_local(name)

    def store_cell(self, name: str) -> None:
        (value,), code = self._pop(), self._frame.f_code
        if name in code.co_freevars and not self._has_private_cells:
            self._lookups.release(value, is_direct=False)
            self._lookups.assign_cell(code, name)

    def load_attribute(self, name: str) -> None:
        (target,) = self._pop()
        if target is UNSEEN:
            self._reach_self(name)
        self.push(self._lookups.attribute(target, name))

    def load_super(self, name: str) -> None:
        self.flush()
        self.load_attribute(name)
        self.flush()

    def _reach_self(self, name: str) -> None:
        """What is not seen may be `super()`, which stands for the first argument."""
        code = self._frame.f_code
        if "__class__" in code.co_freevars and code.co_argcount:
            self._lookups.inherited(self._frame.f_locals.get(code.co_varnames[0]), name)

    def store_attribute(self, name: str) -> None:
        value, target = self._pop(2)
        self._lookups.release(value, is_direct=False)
        self._lookups.set_attribute(target, name)

    def load_item(self, _: None) -> None:
        self.push(calls.item(self._lookups, *self._pop(2)))

    def store_item(self, _: None) -> None:
        value, container, key = self._pop(3)
        self._lookups.release(value, is_direct=False)
        calls.set_item(self._lookups, container, key)

    def contains(self, _: int) -> None:
        key, container = self._pop(2)
        calls.item(self._lookups, container, key if type(container) is dict else UNSEEN)
        self._lookups.release(key)
        self.push(UNSEEN)

    def match_class(self, _: int) -> None:
        self.flush()
        self._lookups.expose_all()

    def import_module(self, name: str) -> None:
        level, _ = self._pop(2)
        if type(level) is int and level and (package := self._frame.f_globals.get("__package__")):
            name = importlib.util.resolve_name("." * level + name, package)
        self._imported = name
        self.push(UNSEEN)

    def import_from(self, name: str) -> None:
        self.push(self._lookups.attribute(sys.modules.get(self._imported, UNSEEN), name))

    def call(self, count: int) -> None:
        function, *args = [each for each in self._pop(count + 2) if each is not _NULL]
        if function is print:
            self._watcher.is_deaf, result = True, None
        elif function is RandomState and args and all(type(each) is int for each in args):
            self._watcher.is_deaf, result = True, UNSEEN  # it asks for entropy, and then drops it
        elif function is importlib.import_module and len(args) == 1 and type(args[0]) is str:
            result = sys.modules.get(args[0], UNSEEN)
            if result is UNSEEN and not self._is_library:  # once it is there, a new trace sees it
                name, modules = map(self._lookups.guards.constant, (args[0], sys.modules))
                self._lookups.guards.require(name, f"x not in {modules}", args[0])
        elif function is globals:
            result = self._lookups.scope(self._frame.f_globals).value
        elif function is locals or function is eval or (function is vars and not args):
            result = calls.result_of(self._lookups, UNSEEN, [*args, *self._frame.f_locals.values()])
        else:
            result = calls.result_of(self._lookups, function, args)
        self.push(result)

"""What a subscript or a call reads, worked out without running it."""

import types
from typing import Any

from xtensor._compile.watching import natures, places
from xtensor._compile.watching.lookups import BY_ANY_NAME, CODE, UNSEEN, Awaited, Lookups
from xtensor._compile.watching.natures import Nature, is_plain, nature_of
from xtensor._core.origin import OURS, author
from xtensor._core.trees import MISSING


def item(lookups: Lookups, container: Any, key: Any) -> Any:
    """The value of `container[key]`, or MISSING."""
    kind = type(container)
    is_index = kind in (list, tuple) and type(key) is int
    if not (is_index or _is_plain_lookup(container, key)):
        if issubclass(kind, dict) and hasattr(kind, "__missing__"):
            lookups.touch(container)
        lookups.release(container)
        lookups.release(key)
        return UNSEEN
    if kind is tuple:
        return container[key] if -len(container) <= key < len(container) else MISSING
    known = lookups.known.get(id(container))
    if known is not None and known.length is not None:
        lookups.loosen(known)
    return places.peek(container, key) if known is None else lookups.read(known, key)


def set_item(lookups: Lookups, container: Any, key: Any) -> None:
    """Note that `container[key]` is about to be assigned."""
    known = lookups.known.get(id(container))
    is_plain_dict = isinstance(container, dict) and type(container).__setitem__ is dict.__setitem__
    if known is not None and is_plain_dict and _is_simple_key(key):
        lookups.store(known, key)
    else:
        if container is UNSEEN or nature_of(container) in natures.CONTAINERS:
            lookups.touch(container)
        lookups.release(container)
        lookups.release(key)


def _is_plain_lookup(container: Any, key: Any) -> bool:
    """Whether it is that of a dict, which no subclass's code takes part in."""
    kind: Any = type(container)
    if not (
        issubclass(kind, dict) and kind.__getitem__ is dict.__getitem__ and _is_simple_key(key)
    ):
        return False
    return dict.__contains__(container, key) or not hasattr(kind, "__missing__")


def _is_simple_key(key: Any) -> bool:
    return key is not UNSEEN and (is_plain(key) or nature_of(key) in CODE)


def result_of(lookups: Lookups, function: Any, args: list[Any]) -> Any:
    """The value of a call, as far as it is seen."""
    kind = type(function)
    if kind is types.MethodType:
        return result_of(lookups, function.__func__, [function.__self__, *args])
    if kind is types.FunctionType and author(function.__code__.co_filename) != OURS:
        if not lookups.in_library and function.__code__ not in lookups.codes:
            lookups.constant(function, function.__qualname__)
        return Awaited(function.__code__)
    if kind in (types.BuiltinFunctionType, types.WrapperDescriptorType) or function is type:
        value = _built_in_result(lookups, function, args)
        if value is not NotImplemented:
            return UNSEEN if value is MISSING else value
    module = getattr(function, "__module__", None) if kind is types.BuiltinFunctionType else None
    if module in ("_heapq", "_bisect", "_operator") or kind is types.MethodDescriptorType:
        lookups.changes_unknown = True
    for each in (function, *args):
        lookups.release(each)
        if function is id or function is hash or nature_of(function) is Nature.CACHE:
            lookups.pin(each)
        elif function is repr or function is str or function is format:
            show(lookups, each)
    return UNSEEN


def show(lookups: Lookups, value: Any) -> None:
    """Note that `value` is compared or made text, for which a namespace reads all that it has."""
    lookups.release(value)
    if issubclass(type(value), types.SimpleNamespace):
        lookups.expose(value)


def _built_in_result(lookups: Lookups, function: Any, args: list[Any]) -> Any:
    """For the common functions that read only part of their arguments; else NotImplemented."""
    owner: Any
    owner, name = getattr(function, "__self__", None), function.__name__
    if function in (isinstance, issubclass, callable):
        for each in args[1:]:
            lookups.release(each)
        return UNSEEN
    if function is type and len(args) == 1:
        return UNSEEN if args[0] is UNSEEN else type(args[0])
    if function is len and args and type(args[0]) in (dict, list):
        if (known := lookups.known.get(id(args[0]))) is not None:
            lookups.measure(known)
        return len(args[0])
    if function is vars and args:
        return lookups.attribute(args[0], "__dict__")
    if isinstance(owner, (dict, list)) and (method := lookups.known.get(id(function))):
        lookups.constant(owner, method.path)  # a stored method may be the only way to it
    if type(owner) is dict and name == "get" and args:
        value, default = item(lookups, owner, args[0]), args[1] if args[1:] else None
        if value is UNSEEN:
            lookups.release(default)
        return default if value is MISSING else value
    if name == "setdefault" and args and _is_plain_lookup(owner, args[0]) and args[0] in owner:
        return item(lookups, owner, args[0])
    is_sized = name == "extend" and args and type(args[0]) in (list, tuple)
    if type(owner) is list and len(args) == 1 and (name == "append" or is_sized):
        if (known := lookups.known.get(id(owner))) is not None:
            lookups.append(known, len(args[0]) if is_sized else 1)
        lookups.release(args[0], is_direct=False)
        return None
    if len(args) >= 2 and (function in natures.REFLECTIVE or name in BY_ANY_NAME):
        return _reflected(lookups, name, *args)
    return NotImplemented


def _reflected(lookups: Lookups, verb: str, target: Any, name: Any, *others: Any) -> Any:
    """For `getattr` and its kin."""
    for each in others:
        lookups.release(each, is_direct=False)
    lookups.changes_unknown |= type(name) is not str and ("set" in verb or "del" in verb)
    if type(name) is not str and target is UNSEEN:
        lookups.expose_all()
    elif type(name) is not str:
        lookups.release(target)
        lookups.expose(target)
    elif "set" in verb or "del" in verb:
        lookups.set_attribute(target, name)
    else:
        if target is UNSEEN:
            lookups.read_everywhere(name, may_be_absent=True)
        value = lookups.attribute(target, name)
        return UNSEEN if verb == "hasattr" else value
    return UNSEEN

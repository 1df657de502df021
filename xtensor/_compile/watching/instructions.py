"""Bytecode as a few kinds of step that are the same in every version of Python.

An instruction that is not named here is a `flush`, which is never wrong: everything on the stack
then counts as read in full. So a new version of Python costs precision at most.
"""

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

Step = tuple[str, Any]  # a method of `frames.Frame`, and its argument

_IDLE = {
    *("NOP", "NOT_TAKEN", "RESUME", "PRECALL", "KW_NAMES", "COPY_FREE_VARS", "MAKE_CELL"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "DELETE_FAST"),
}
_NAMED = {
    "LOAD_CONST": "push",
    "LOAD_SMALL_INT": "push",
    "LOAD_DEREF": "load_cell",
    "LOAD_CLASSDEREF": "load_cell",
    "LOAD_NAME": "load_name",
    "STORE_GLOBAL": "store_global",
    "STORE_DEREF": "store_cell",
    "STORE_ATTR": "store_attribute",
    "STORE_SUBSCR": "store_item",
    "BINARY_SUBSCR": "load_item",
    "CONTAINS_OP": "contains",
    "IMPORT_NAME": "import_module",
    "IMPORT_FROM": "import_from",
    "LOAD_SUPER_ATTR": "load_super",
    "MATCH_CLASS": "match_class",
    "COPY": "copy",
    "SWAP": "swap",
    "CALL": "call",
}
_DELETES = {
    "DELETE_GLOBAL": "store_global",
    "DELETE_DEREF": "store_cell",
    "DELETE_ATTR": "store_attribute",
}
# These leave one result.
_OPERATORS = ("BINARY_", "UNARY_", "BUILD_", "TO_BOOL", "GET_ITER", "MAKE_FUNCTION", "SET_FUNCTION")
_PRINTERS = ("COMPARE_OP", "FORMAT_", "CONVERT_VALUE")


@functools.lru_cache(4096)
def steps_of(code: types.CodeType) -> dict[int, tuple[int, list[Step]]]:
    """For each offset at which Python may report: that of the instruction, and its steps."""
    table: dict[int, tuple[int, list[Step]]] = {}
    prefixes: list[int] = []
    for each in dis.get_instructions(code):
        prefixes.append(each.offset)
        if each.opname != "EXTENDED_ARG":
            table |= dict.fromkeys(prefixes, (each.offset, list(_steps(each))))
            prefixes = []
    return table


def _steps(each: dis.Instruction) -> Iterator[Step]:
    name, value = each.opname, each.argval
    effect = dis.stack_effect(each.opcode, each.arg)
    if name in _IDLE:
        return
    if name.startswith(("LOAD_FAST", "STORE_FAST")):  # two of them may be one instruction
        verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
        variables = value if isinstance(value, tuple) else (value,)
        stored = {}
        for verb, variable in zip(verbs, variables, strict=True):
            if verb == "STORE":
                stored[variable] = True
                yield "store_local", None
            else:
                yield ("load_stored", None) if variable in stored else ("load_local", variable)
    elif name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
        load = "load_global" if name == "LOAD_GLOBAL" else "load_attribute", value
        if effect == (name == "LOAD_GLOBAL"):
            yield load
        elif name == "LOAD_GLOBAL" and each.argrepr.startswith("NULL"):  # a call will follow
            yield from (("push_null", None), load)
        else:
            yield from (load, ("push_null", None))
    elif name == "PUSH_NULL":
        yield "push_null", None
    elif name == "LOAD_CLOSURE":
        yield "operate", 0
    elif name in _NAMED:
        yield _NAMED[name], value
    elif name in _DELETES:
        if name == "DELETE_ATTR":
            yield from (("operate", 0), ("swap", 2))
        else:
            yield "operate", 0
        yield _DELETES[name], value
    elif name == "CALL_KW":
        yield from (("drop", 1), ("call", value))
    elif name == "BINARY_OP" and each.argrepr == "[]":
        yield "load_item", None
    elif name == "IS_OP":
        yield "compare", None
    elif name == "DELETE_SUBSCR" or (name == "BINARY_OP" and each.argrepr in ("+=", "*=", "|=")):
        yield from (("touch", None), ("operate", 2), ("drop", int(name != "BINARY_OP")))
    elif name == "STORE_SLICE":
        yield from (("drop", 1), ("touch", None), ("flush", None))
    elif name in ("POP_TOP", "RETURN_VALUE") or (name.startswith("POP_JUMP") and "NONE" in name):
        yield "drop", 1
    elif name.startswith("POP_JUMP"):
        yield from (("operate", 1), ("drop", 1))
    elif name.startswith(_PRINTERS):
        yield "show", 1 - effect
    elif name.startswith(_OPERATORS):
        yield "operate", 1 - effect
    else:
        yield "flush", None


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of the functions, classes and comprehensions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_codes(constant)

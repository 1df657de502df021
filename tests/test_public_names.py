"""The public names and signatures, which programs rely on, are those in `public_names.txt`.

After adding a name or an option, run `python tests/test_public_names.py` and commit the change.
A line that goes away, or loses a parameter, breaks somebody's program.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import xtensor as xt
from xtensor._compile import graph, memory, profiler

pytestmark = pytest.mark.devices("cpu")

SNAPSHOT = Path(__file__).with_name("public_names.txt")
PACKAGE = Path(xt.__file__).parent
# Users get objects of these classes, but do not make them: their constructors are private.
RESULTS = [graph.GraphNode, memory.MemoryInfo, profiler.Profile, profiler.Event]
NOT_CONSTRUCTED = [xt.Array, xt.DType, xt.Graph, xt.nn.optim.Optimizer, *RESULTS]
CONSTRUCTION = "__new__", "__init__", "__post_init__"


def modules(name="xtensor"):
    module = importlib.import_module(name)
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            yield from modules(f"{name}.{child.name}")


def exports():
    for module in modules():
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}", getattr(module, name)


def public_classes():
    return [value for _, value in exports() if inspect.isclass(value)]


def members(cls):
    """The public attributes and the special methods, apart from those of public base classes."""
    public = public_classes()
    inherited = {each for base in cls.__mro__[1:] if base in public for each in base.__mro__}
    found = {}
    for owner in reversed(cls.__mro__):
        if owner not in inherited and owner.__module__.startswith("xtensor"):
            found |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    for name, value in sorted(found.items()):
        # Methods that a dataclass generates differ between versions of Python.
        code = getattr(inspect.unwrap(value), "__code__", None)
        is_written = code is not None and PACKAGE in Path(code.co_filename).parents
        is_special = name.startswith("__") and is_written and name not in CONSTRUCTION
        if is_special or not name.startswith("_"):
            yield name, value


class Named(str):
    __repr__ = str.__str__


def signature(function):
    def plain(parameter):
        default = parameter.default
        if inspect.isroutine(default):
            default = Named(default.__name__)
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(map(plain, inspect.signature(function).parameters.values())))


def describe(path, value):
    if not inspect.isclass(value):
        yield path + (signature(value) if inspect.isroutine(value) and callable(value) else "")
        return
    has_signature = value not in NOT_CONSTRUCTED and not issubclass(value, Exception)
    known = {*public_classes(), *(value.__bases__ if issubclass(value, Exception) else ())}
    bases = [base.__name__ for base in value.__mro__[1:] if base in known]
    yield f"{path}{signature(value) if has_signature else ''} class {' '.join(bases)}".rstrip()
    for name, member in members(value):
        yield from describe(f"{path}.{name}", member)


def snapshot():
    named = [*exports(), *((f"result {cls.__name__}", cls) for cls in RESULTS)]
    return [line for path, value in named for line in describe(path, value)]


def test_names_and_signatures_are_those_of_the_snapshot():
    now, recorded = set(snapshot()), set(SNAPSHOT.read_text().splitlines())
    assert not recorded - now, "these were public, and have gone or changed"
    assert not now - recorded, "these are new; record them: python tests/test_public_names.py"


def test_nothing_is_public_by_accident():
    every = list(modules())
    for module in every:
        names = {name for name in dir(module) if not name.startswith("_")}
        assert not {n for n in names - set(module.__all__) if getattr(module, n) not in every}


def test_every_public_name_has_a_docstring():
    named = dict(exports())
    for path, value in list(named.items()):
        if inspect.isclass(value):
            named |= {f"{path}.{n}": getattr(value, n, None) for n, _ in members(value)}
    undocumented = [
        path
        for path, value in named.items()
        if (callable(value) or isinstance(value, property) or inspect.ismodule(value))
        and not path.endswith("__")
        and not (value.__doc__ if inspect.isclass(value) else inspect.getdoc(value))
    ]
    assert not undocumented


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in snapshot()))

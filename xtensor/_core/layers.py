"""A transform of a Module is a Module, with the same children under the same paths."""

from collections.abc import Callable
from typing import Any, SupportsIndex

from xtensor._core import trees

Transform = Callable[[Any], Any]


def is_layer(f: Any) -> bool:
    """Whether `transformed` can take `f`."""
    return isinstance(f, trees.Stateful) and not trees.slots_of(f)


def transformed(layer: Any, transform: Transform) -> Any:
    """An object that shares all the attributes of `layer`, and has `transform` around its call."""
    kind, transforms = vars(type(layer)).get("_recipe", (type(layer), ()))
    twin = hollow(kind, (*transforms, transform))
    object.__setattr__(twin, "__dict__", vars(layer))
    twin._watch()
    return twin


def hollow(kind: Any, transforms: tuple[Transform, ...]) -> Any:
    """An empty object of a new subclass. Pickles name this function, so it has to stay here."""
    call = kind.__call__
    for transform in transforms:
        call = transform(call)

    def reduce(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        return hollow, (kind, transforms), self.__getstate__()

    members = {"__call__": call, "__reduce_ex__": reduce, "_recipe": (kind, transforms)}
    names = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    return object.__new__(type(kind)(kind.__name__, (kind,), members | names))

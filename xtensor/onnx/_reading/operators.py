"""The table of the ONNX operators that can be loaded.

An operator is a function of xtensor arrays. Its positional parameters are the node's inputs, and
its named parameters are the attributes that it knows: any other attribute is an error. What was
an attribute in early opsets and is an input in later ones is one parameter that takes both.
"""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xtensor._core import dtypes
from xtensor._core.dtypes import DType

Function = TypeVar("Function", bound=Callable[..., Any])
# ONNX's numbers for the element types that xtensor has.
_TYPE_NAMES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 11: "f8"}
ELEMENT_TYPES: dict[int, DType] = {
    number: dtypes.FROM_NUMPY[np.dtype(name)]
    for number, name in (_TYPE_NAMES | {12: "u4", 13: "u8"}).items()
}


class Operator(NamedTuple):
    """A function, and what the loader has to know of its parameters."""

    function: Callable[..., Any]
    signature: inspect.Signature
    on_host: frozenset[int]  # the inputs that it takes as Python numbers and lists
    accepted: dict[str, Collection[Any] | Callable[[Any], bool]]
    since: int
    most_outputs: int | None

    def accepts(self, attribute: str, value: Any) -> bool:
        """Whether the function does what this attribute asks for."""
        if attribute not in self.signature.parameters or attribute in CONTEXT:
            return False
        test = self.accepted.get(attribute)
        return test is None or (test(value) if callable(test) else value in test)


# Parameters that the loader fills in: the file's opset, the node's number of outputs, the device.
CONTEXT = ("opset", "outputs", "device")
OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, *on_host: int, since: int = 1, most_outputs: int | None = 1, **accepted: Any
) -> Callable[[Function], Function]:
    """Enter a function as the operator `name`. Keywords limit the values of attributes."""

    def enter(function: Function) -> Function:
        signature = inspect.signature(function)
        OPERATORS[name] = Operator(
            function, signature, frozenset(on_host), accepted, since, most_outputs
        )
        return function

    return enter

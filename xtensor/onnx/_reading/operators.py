"""The table of the ONNX operators that can be loaded.

An operator is a function of xtensor arrays. Its positional parameters are the node's inputs, and
its named parameters are the attributes that it knows: any other attribute is an error. What was
an attribute in early opsets and is an input in later ones is one parameter that takes both.
One that takes several steps is `rounded_once`: in a half dtype, a step could overflow.
"""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from xtensor._core import dtypes
from xtensor._core.dtypes import DType

Function = TypeVar("Function", bound=Callable[..., Any])
# ONNX's numbers for the element types that xtensor has.
ELEMENT_TYPES: dict[int, DType] = {
    **{1: dtypes.float32, 11: dtypes.float64, 10: dtypes.float16, 16: dtypes.bfloat16},
    **{3: dtypes.int8, 5: dtypes.int16, 6: dtypes.int32, 7: dtypes.int64, 9: dtypes.bool},
    **{2: dtypes.uint8, 4: dtypes.uint16, 12: dtypes.uint32, 13: dtypes.uint64},
}


class Operator(NamedTuple):
    """A function, and what the loader has to know of its parameters."""

    function: Callable[..., Any]
    signature: inspect.Signature
    on_host: frozenset[int]  # the inputs that it takes as Python numbers and lists
    accepted: dict[str, Collection[Any] | Callable[[Any], bool]]
    since: int
    most_outputs: int | None
    is_random: bool  # then it runs anew in every call, and on the device

    def accepts(self, attribute: str, value: Any) -> bool:
        """Whether the function does what this attribute asks for."""
        if attribute not in self.signature.parameters or attribute in CONTEXT:
            return False
        test = self.accepted.get(attribute)
        return test is None or (test(value) if callable(test) else value in test)


# Parameters that the loader fills in: the file's opset, the node's number of outputs and the words
# that name it, the device.
CONTEXT = ("opset", "outputs", "label", "device")
OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    *on_host: int,
    since: int = 1,
    most_outputs: int | None = 1,
    is_random: bool = False,
    **accepted: Any,
) -> Callable[[Function], Function]:
    """Enter a function as the operator `name`. Keywords limit the values of attributes."""

    def enter(function: Function) -> Function:
        signature = inspect.signature(function)
        OPERATORS[name] = Operator(
            function, signature, frozenset(on_host), accepted, since, most_outputs, is_random
        )
        return function

    return enter

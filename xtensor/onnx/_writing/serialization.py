"""Linked tensors as an ONNX ModelProto."""

from collections import Counter
from collections.abc import Hashable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core.dtypes import DType
from xtensor.onnx._library import onnx_library
from xtensor.onnx._writing.batch import Dimensions
from xtensor.onnx._writing.tensors import Tensor, in_order

# A file gets the oldest opset that has its operators, so that most runtimes can read it.
_OPSET = 18
_LATER_OPSETS = {"Gelu": 20, "RMSNormalization": 23, "CumProd": 26}
_SMALL = 64  # constants up to this size are shared by value, larger ones by address


def to_model(
    name: str,
    inputs: dict[str, tuple[DType, Dimensions]],
    shapes: dict[str, Dimensions],
    graph: list[Tensor],
) -> Any:
    """The ModelProto whose outputs are `graph`, with the names and shapes in `shapes`."""
    onnx = onnx_library()
    helper, writer = onnx.helper, _Writer(onnx, set(inputs))
    output_names = [writer.fresh(each) for each in shapes]
    wanted = dict(zip(graph, output_names, strict=True))
    for x in in_order(graph):
        writer.add(x, wanted.get(x))
    for x, output in zip(graph, output_names, strict=True):
        if writer.name(x) != output:
            writer.nodes.append(helper.make_node("Identity", [writer.name(x)], [output]))

    def described(name: str, dtype: DType, shape: Dimensions) -> Any:
        return helper.make_tensor_value_info(name, writer.element_type(dtype), shape)

    outputs = map(described, output_names, (x.dtype for x in graph), shapes.values())
    body = helper.make_graph(
        writer.nodes, name, [described(key, *form) for key, form in inputs.items()], list(outputs)
    )
    opset = max([_OPSET, *(_LATER_OPSETS.get(node.op_type, 0) for node in writer.nodes)])
    model = helper.make_model_gen_version(
        body,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="xtensor",
        producer_version=import_module("xtensor").__version__,
    )
    for key, data in writer.initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, key))
    return model


class _Writer:
    """Names the tensors. Equal ones get one name, and only constants in use are stored."""

    def __init__(self, onnx: Any, taken: set[str]) -> None:
        self._onnx, self._taken, self._counts = onnx, taken, Counter[str]()
        self._names: dict[Tensor, str] = {}
        self._constants: dict[Tensor, tuple[str, NDArray[Any]]] = {}
        self._by_content: dict[Hashable, str] = {}
        self.nodes: list[Any] = []
        self.initializers: dict[str, NDArray[Any]] = {}

    def element_type(self, dtype: DType) -> Any:
        return self._onnx.helper.np_dtype_to_tensor_dtype(dtype._numpy)

    def fresh(self, stem: str) -> str:
        name = stem
        while not name or name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def name(self, x: Tensor) -> str:
        if x not in self._names:
            stem, data = self._constants[x]
            place = data.tobytes() if data.size <= _SMALL else (data.ctypes.data, data.strides)
            key = (x.dtype, data.shape, place)
            if key not in self._by_content:
                self._by_content[key] = self.fresh(stem or "constant")
                self.initializers[self._by_content[key]] = data
            self._names[x] = self._by_content[key]
        return self._names[x]

    def add(self, x: Tensor, wanted: str | None) -> None:
        if x.op == "Input":
            self._names[x] = x.name
        elif x.op == "Constant":
            with np.errstate(over="ignore"):
                self._constants[x] = x.name, x.data.astype(x.dtype._numpy, copy=False)
        elif x.op == "Slice" and all(each in self._constants for each in x.inputs):
            self._constants[x] = self._sliced(*x.inputs)
        else:
            inputs = [self.name(each) for each in x.inputs]
            key = (x.op, *inputs, repr(x.attributes))
            if key not in self._by_content:
                self._by_content[key] = wanted or self.fresh(x.op.lower())
                self._add_node(x, inputs, self._by_content[key])
            self._names[x] = self._by_content[key]

    def _sliced(self, x: Tensor, *bounds: Tensor) -> tuple[str, NDArray[Any]]:
        """A row of a closed-over array must not bring the rest of that array into the file."""
        stem, data = self._constants[x]
        for start, end, axis, step in zip(*(each.data.tolist() for each in bounds), strict=True):
            data = data[(slice(None),) * axis + (slice(start, end, step),)]
        return stem, data

    def _add_node(self, x: Tensor, inputs: list[str], output: str) -> None:
        attributes = dict(x.attributes)
        if x.op == "Cast":
            attributes["to"] = self.element_type(x.dtype)
        if x.op == "Reshape" and (x.inputs[1].op != "Constant" or 0 in x.inputs[1].data):
            attributes["allowzero"] = 1
        outputs = [self.fresh("sorted"), output] if x.op == "TopK" else [output]
        self.nodes.append(self._onnx.helper.make_node(x.op, inputs, outputs, output, **attributes))

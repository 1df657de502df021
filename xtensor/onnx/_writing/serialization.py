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
from xtensor.onnx._writing.tensors import SMALL, Tensor, in_order, reshape, transpose
from xtensor.onnx._writing.views import inverse

# A file gets the oldest opset that has its operators, so that most runtimes can read it.
_OPSET = 18
_LATER_OPSETS = {"Gelu": 20, "RMSNormalization": 23, "CumProd": 26}


def to_model(
    name: str,
    inputs: dict[str, tuple[DType, Dimensions]],
    shapes: dict[str, Dimensions],
    graphs: list[list[Tensor]],
    conditions: list[Tensor],
) -> Any:
    """The ModelProto whose outputs have the names and shapes in `shapes`.

    They are the first of `graphs` whose condition holds; the last has none.
    """
    onnx = onnx_library()
    helper, writer = onnx.helper, _Writer(onnx, set(inputs))
    body = writer.graph(name, shapes, graphs, conditions)
    body.input.extend(writer.described(key, *form) for key, form in inputs.items())
    opset = max([_OPSET, *(_LATER_OPSETS.get(op, 0) for op in writer.operators)])
    model = helper.make_model_gen_version(
        body,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="xtensor",
        producer_version=import_module("xtensor").__version__,
    )
    for key, data in writer.initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, key))
    return model


def _falling(data: NDArray[Any]) -> list[int]:
    """The axes in the order in which they lie in memory."""
    return sorted(range(data.ndim), key=lambda axis: -data.strides[axis])


def _identity(data: NDArray[Any]) -> Hashable:
    """What two constants share if one can be made of the other, as a weight and its transpose."""
    if data.size <= SMALL:
        return data.dtype, data.shape, data.tobytes()
    is_dense = data.transpose(_falling(data)).flags.c_contiguous
    return data.dtype, data.ctypes.data, data.size if is_dense else (data.shape, data.strides)


class _Writer:
    """Names the tensors. Equal ones get one name, and only constants in use are stored."""

    def __init__(self, onnx: Any, taken: set[str]) -> None:
        self._onnx, self._taken, self._counts = onnx, taken, Counter[str]()
        self._names: dict[Tensor, str] = {}
        self._constants: dict[Tensor, tuple[str, NDArray[Any]]] = {}
        self._by_content: dict[Hashable, str] = {}
        self._by_operation: dict[Hashable, str] = {}
        self._nodes: list[Any] = []
        self._results: dict[Tensor, list[str]] = {}  # of each loop and branch
        self.operators: set[str] = set()
        self.initializers: dict[str, NDArray[Any]] = {}

    def graph(
        self,
        title: str,
        shapes: dict[str, Dimensions],
        graphs: list[list[Tensor]],
        conditions: list[Tensor],
    ) -> Any:
        """A GraphProto without inputs. Its nodes are out of sight for the graphs that follow."""
        outer = self._nodes, self._names, self._by_operation
        self._nodes, self._names, self._by_operation = [], {**outer[1]}, {**outer[2]}
        helper, names = self._onnx.helper, [self.fresh(each) for each in shapes]
        if conditions:
            for x in in_order(conditions[:1]):
                self.add(x, None)
            unsized: dict[str, Dimensions] = {k: [None] * len(v) for k, v in shapes.items()}
            sides = {
                "then_branch": self.graph("smaller", unsized, graphs[:1], []),
                "else_branch": self.graph("larger", unsized, graphs[1:], conditions[1:]),
            }
            self._nodes.append(helper.make_node("If", [self.name(conditions[0])], names, **sides))
        else:
            wanted = dict(zip(graphs[0], names, strict=True))
            for x in in_order(graphs[0], enters=False):
                self.add(x, wanted.get(x))
            for x, output in zip(graphs[0], names, strict=True):
                if self.name(x) != output:
                    self._nodes.append(helper.make_node("Identity", [self.name(x)], [output]))
        outputs = map(self.described, names, (x.dtype for x in graphs[0]), shapes.values())
        body = helper.make_graph(self._nodes, title, [], list(outputs))
        self._nodes, self._names, self._by_operation = outer
        return body

    def described(self, name: str, dtype: DType, shape: Dimensions) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self.element_type(dtype), shape)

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
            if (key := _identity(data)) not in self._by_content:
                self._by_content[key] = self.fresh(stem or "constant")
                self.initializers[self._by_content[key]] = data
            name = self._by_content[key]
            stored = self.initializers[name]
            if data.dtype != x.dtype._numpy:
                name = self._operation(
                    Tensor("Cast", (), x.dtype, x.shape, to=x.dtype), [name], None
                )
            y = Tensor("Input", (), x.dtype, stored.shape)
            self._names[y] = name
            if data.size > SMALL and (data.shape, data.strides) != (stored.shape, stored.strides):
                order = _falling(data)
                y = reshape(transpose(y, _falling(stored)), data.transpose(order).shape)
                y = transpose(y, inverse(order))
                for step in in_order([y]):
                    self.add(step, None)
            self._names[x] = self._names[y]
        return self._names[x]

    def add(self, x: Tensor, wanted: str | None) -> None:
        if x in self._names:  # by a graph around this one
            return
        if x.op == "Input":
            self._names[x] = x.name
        elif "outer" in x.attributes:
            self._add_control(x, **x.attributes)
        elif x.op == "Result":
            self._names[x] = self._results[x.inputs[0]][x.attributes["number"]]
        elif x.op == "Constant":
            with np.errstate(over="ignore"):
                self._constants[x] = x.name, x.data.astype(x.stored._numpy, copy=False)
        elif x.op == "Slice" and all(each in self._constants for each in x.inputs):
            self._constants[x] = self._sliced(*x.inputs)
        else:
            self._names[x] = self._operation(x, [self.name(each) for each in x.inputs], wanted)

    def _operation(self, x: Tensor, inputs: list[str], wanted: str | None) -> str:
        key = (x.op, *inputs, repr(x.attributes))
        if key not in self._by_operation:
            self._by_operation[key] = wanted or self.fresh(x.name or x.op.lower())
            self._add_node(x, inputs, self._by_operation[key])
        return self._by_operation[key]

    def _add_control(self, x: Tensor, given: int, outer: int, variables: int) -> None:
        formals, outputs = x.inputs[outer : outer + variables], x.inputs[outer + variables :]
        self._names |= {each: self.fresh("variable") for each in formals}
        count = len(outputs) - 1 if formals else len(outputs) // 2
        parts = (
            {"body": outputs}
            if formals
            else {"then_branch": outputs[:count], "else_branch": outputs[count:]}
        )
        graphs = {}
        for key, ys in parts.items():
            shapes: dict[str, Dimensions] = {
                f"inner{n}": [None] * len(y.shape) for n, y in enumerate(ys)
            }
            graphs[key] = self.graph(key, shapes, [ys], [])
            graphs[key].input.extend(
                self.described(self.name(v), v.dtype, [None] * len(v.shape)) for v in formals
            )
        self._results[x] = results = [self.fresh(x.op.lower()) for _ in range(count)]
        inputs, self._names[x] = list(map(self.name, x.inputs[:given])), results[0]
        self._nodes.append(self._onnx.helper.make_node(x.op, inputs, results, results[0], **graphs))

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
        self.operators.add(x.op)
        self._nodes.append(self._onnx.helper.make_node(x.op, inputs, outputs, output, **attributes))

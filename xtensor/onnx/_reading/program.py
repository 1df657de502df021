"""An ONNX graph as steps to run. What depends on constants and shapes alone stays on the host."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xtensor._core import dispatch, host
from xtensor._core.device import Device
from xtensor.onnx._library import onnx_library
from xtensor.onnx._reading import (  # noqa: F401
    arithmetic,
    arrangement,
    attention,
    detection,
    drawing,
    layers,
    quantized,
    recurrent,
    resizing,
    signals,
)
from xtensor.onnx._reading.control import CONTROL
from xtensor.onnx._reading.operators import ELEMENT_TYPES, OPERATORS, Operator
from xtensor.onnx._reading.values import Known, on_host, placed

STANDARD_DOMAINS = ("", "ai.onnx")
_MOST_ON_HOST = 1024  # larger arrays are data, to be computed on the device, and not shapes
_READS_SHAPE_ONLY = ("Shape", "Size")
_NAMES_A_NODE = re.compile(r"[\w.]+ node ['\"]")
Problems = dict[str, list[str]]  # what cannot be run, and where it is


class Step(NamedTuple):
    """One node. One that holds graphs has no operator."""

    op: str
    label: str
    operator: Operator | None
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Program:
    """A graph's constants and steps. `problems` collects what cannot be run."""

    def __init__(self, graph: Any, opset: int, problems: Problems) -> None:
        self._opset, self._problems = opset, problems
        self.inputs, self.outputs = ([x.name for x in each] for each in (graph.input, graph.output))
        self.constants: dict[str, Any] = {}
        for tensor in graph.initializer:
            if (data := self._data(tensor, f"weight {tensor.name!r}")) is not None:
                array = host.adopt(np.array(data), Device("cpu"))
                self.constants[tensor.name] = Known(array, is_constant=True)
        if graph.sparse_initializer:
            self._refuse("sparse initializers", f"graph {graph.name!r}")
        self._used = _names_read(graph)
        self._steps = [self._step(node) for node in graph.node]
        self._reads = Counter(name for step in self._steps for name in step.inputs)
        self._kept = set(self.outputs).union(*map(_names_read, _subgraphs(graph)))

    def _refuse(self, problem: str, place: str) -> None:
        self._problems.setdefault(problem, []).append(place)

    def _data(self, tensor: Any, place: str) -> Any:
        if tensor.data_type in ELEMENT_TYPES:
            with _naming(place):
                return onnx_library().numpy_helper.to_array(tensor)
        self._refuse(f"tensors of {type_name(tensor.data_type)}", place)
        return None

    def _attribute(self, attribute: Any, place: str) -> Any:
        value = onnx_library().helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return self._data(value, place)
        if attribute.type == attribute.GRAPH:
            return Program(value, self._opset, self._problems)
        if attribute.type == attribute.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _step(self, node: Any) -> Step:
        op = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        place = f"node {node.name or next(filter(None, node.output), '')!r}"
        label = f"{op} {place}"
        attributes = {each.name: self._attribute(each, place) for each in node.attribute}
        inputs, outputs, operator = list(node.input), list(node.output), OPERATORS.get(op)
        while inputs and not inputs[-1]:
            inputs.pop()
        if operator is not None:
            # Further outputs of BatchNormalization mean training mode, even if nothing reads them.
            while (
                len(outputs) > 1
                and operator.most_outputs
                and (not outputs[-1] or (op == "MaxPool" and outputs[-1] not in self._used))
            ):
                outputs.pop()
            for problem in self._check(op, operator, inputs, outputs, attributes):
                self._refuse(problem, place)
            context = {"opset": self._opset, "outputs": len(outputs), "label": label}
            attributes |= {k: v for k, v in context.items() if k in operator.signature.parameters}
        elif op not in CONTROL or (op == "Scan" and self._opset < 9):
            self._refuse(op, place)
        return Step(op, label, operator, inputs, outputs, attributes)

    def _check(
        self, op: str, operator: Operator, inputs: list[str], outputs: list[str], attributes: Any
    ) -> list[str]:
        problems = [
            f"{op} with {name}={value!r:.60}"
            for name, value in attributes.items()
            if not operator.accepts(name, value)
        ]
        if self._opset < operator.since:
            problems.append(f"{op} before opset {operator.since}")
        if len(outputs) > (operator.most_outputs or len(outputs)):
            problems.append(f"{op} with {len(outputs)} outputs")
        try:
            operator.signature.bind_partial(*inputs)
        except TypeError:
            problems.append(f"{op} with {len(inputs)} inputs")
        return problems

    def fold(self) -> None:
        """Run the steps that depend on constants alone, once and for all."""
        steps, self._steps = self._steps, []
        for step in steps:
            is_fixed = step.operator and not step.operator.is_random
            if is_fixed and all(name in self.constants for name in step.inputs if name):
                with _naming(step.label):
                    results = _run(step, self.constants, Device("cpu"), is_constant=True)
                self.constants.update(zip(step.outputs, results, strict=False))
            else:
                self._steps.append(step)
        needed = self._kept.union(*(step.inputs for step in self._steps))
        self.constants = {name: x for name, x in self.constants.items() if name in needed}

    def run(self, given: dict[str, Any], device: Device) -> list[Any]:
        """The outputs, from the inputs or from the values of an enclosing graph."""
        values, reads = given | self.constants, self._reads.copy()
        for step in self._steps:
            with _naming(step.label):
                results = _run(step, values, device)
            values.update(zip(step.outputs, results, strict=False))
            for name in step.inputs:  # let go of what is no longer needed
                reads[name] -= 1
                if not reads[name] and name not in self._kept:
                    values.pop(name, None)
        return [values[name] for name in self.outputs]


def type_name(number: int) -> str:
    """ONNX's name for an element type."""
    names = {value: key.lower() for key, value in onnx_library().TensorProto.DataType.items()}
    return str(names.get(number, f"type {number}"))


def _subgraphs(graph: Any) -> list[Any]:
    return [a.g for node in graph.node for a in node.attribute if a.type == a.GRAPH]


def _names_read(graph: Any) -> set[str]:
    names = {name for node in graph.node for name in node.input} | {x.name for x in graph.output}
    return names.union(*map(_names_read, _subgraphs(graph)))


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unwrapped, value))
    return value.array if isinstance(value, Known) else value


def _wrapped(value: Any, is_constant: bool) -> Any:
    if isinstance(value, list):
        return [_wrapped(each, is_constant) for each in value]
    return Known(value, is_constant=is_constant)


@contextlib.contextmanager
def _naming(label: str) -> Iterator[None]:
    """Put `label` into any error, which keeps its type, unless it names a node already."""
    try:
        yield
    except Exception as error:
        if not _NAMES_A_NODE.match(str(error)):
            if error.args == (str(error),):
                error.args = (f"{label}: {error}",)
            else:  # it makes its message in a way of its own
                error.add_note(f"in {label}")
        raise


def _run(
    step: Step, values: dict[str, Any], device: Device, *, is_constant: bool = False
) -> list[Any]:
    args = [values[name] if name else None for name in step.inputs]
    if (operator := step.operator) is None:
        return CONTROL[step.op](values, device, *args, **step.attributes)
    arrays = [x for n, x in enumerate(args) if x is not None and n not in operator.on_host]
    args = [
        on_host(x) if x is not None and n in operator.on_host else x for n, x in enumerate(args)
    ]
    is_small = all(isinstance(x, Known) and x.array.size <= _MOST_ON_HOST for x in arrays)
    if is_constant or (is_small and not operator.is_random) or step.op in _READS_SHAPE_ONLY:
        with dispatch.intercepting(None):
            results = _call(step, list(map(_unwrapped, args)), Device("cpu"))
        return [_wrapped(x, is_constant) for x in results]
    args = [x if n in operator.on_host else placed(x, device) for n, x in enumerate(args)]
    return _call(step, args, device)


def _call(step: Step, args: list[Any], device: Device) -> list[Any]:
    assert step.operator is not None
    context = {"device": device} if "device" in step.operator.signature.parameters else {}
    results = step.operator.function(*args, **step.attributes, **context)
    return list(results) if isinstance(results, tuple) else [results]

"""The Composites that become one ONNX operator. Each rule has the body's parameter names."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xtensor._core.array import Array
from xtensor._core.composite import Composite
from xtensor._core.dtypes import float32, float64
from xtensor._core.layout import Shape
from xtensor._core.primitives import Primitive
from xtensor._graph.dataflow import Node, View
from xtensor.nn import _checks, _windows
from xtensor.onnx._writing.tensors import Tensor, constant, expand, reshape, where
from xtensor.onnx._writing.views import Held

if TYPE_CHECKING:
    from xtensor.onnx._writing.translation import Translation

CHANNELS_FIRST = (0, 3, 1, 2)
# The others have float32 attributes or lack float64 kernels, and are spelled out in float64.
_IN_FLOAT64 = ("relu", "softmax", "log_softmax", "max_pool2d")
_signature = functools.cache(inspect.signature)


class Layer(Primitive):
    """One call of a Composite. Its operands are the arguments `array_names`."""

    def __init__(self, whole: Composite, array_names: list[str]) -> None:
        super().__init__(whole.name, None, register=False)
        self.body, self.array_names = whole.body, array_names

    def arguments(self, operands: tuple[Any, ...], params: dict[str, Any]) -> dict[str, Any]:
        """All the arguments by name."""
        return dict(zip(self.array_names, operands, strict=True)) | params

    def execute(self, backend: Any, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return self.body(**self.arguments(operands, params))


def operator_arguments(
    whole: Composite, args: tuple[Any, ...], options: dict[str, Any]
) -> dict[str, Any] | None:
    """A call's arguments by name, if it has an ONNX operator of its own."""
    if (name := whole.name) not in _RULES:
        return None
    bound = _signature(whole.body).bind(*args, **options)
    bound.apply_defaults()
    if not isinstance(x := bound.arguments["x"], Array) or not x.size:
        return None
    if name.endswith("softmax") and type(bound.arguments["axis"]) is not int:
        return None
    if name == "batch_norm_given" and x.ndim < 2:
        return None
    fits = x.dtype._wide is float32 or (x.dtype is float64 and name in _IN_FLOAT64)
    return bound.arguments if fits else None


def translate(graph: Translation, node: Node) -> Tensor | Held:
    """The result of a node whose primitive is a `Layer`."""
    assert isinstance(node.primitive, Layer)
    arguments = node.primitive.arguments(node.operands, node.params)
    return _RULES[node.primitive.name](graph, node.results[0].shape, **arguments)


def _activation(op: str, **renamed: str) -> Callable[..., Held]:
    def rule(graph: Translation, shape: Shape, x: View, **options: Any) -> Held:
        order = graph.order_for(x)
        attributes = {renamed[k]: v if isinstance(v, str) else float(v) for k, v in options.items()}
        return Held(graph.read(x, order).apply(op, dtype=None, **attributes), order)

    return rule


def _softmax(op: str) -> Callable[..., Held]:
    def rule(graph: Translation, shape: Shape, x: View, axis: int) -> Held:
        order = graph.order_for(x)
        return Held(graph.read(x, order).apply(op, axis=order.index(axis % len(shape))), order)

    return rule


def _image_order(data_format: str) -> Shape:
    return CHANNELS_FIRST if data_format == "NHWC" else (0, 1, 2, 3)


def _pooled(op: str, images: Tensor, shape: Shape, **attributes: Any) -> Tensor:
    """Runtimes' maxima pass over NaN, so a mean finds it, in which no infinities cancel."""
    result = Tensor(op, (images,), images.dtype, shape, **attributes)
    if "Max" not in op:
        return result
    positive = images.cast(float32).apply("Relu")
    means = Tensor(op.replace("Max", "Average"), (positive,), float32, shape, **attributes)
    return where(means.test("IsNaN"), math.nan, result)


def _pool(op: str) -> Callable[..., Held]:
    def rule(
        graph: Translation,
        shape: Shape,
        x: View,
        window: Any,
        stride: Any,
        padding: Any,
        data_format: str,
        **flags: bool,
    ) -> Held:
        order = _image_order(data_format)
        images = graph.read(x, order)
        taps = _checks.sizes(op, "the window", window, 2)
        steps = taps if stride is None else _checks.sizes(op, "stride", stride, 2)
        before, after = _windows.borders(op, padding, images.shape[2:], taps, steps)
        attributes = {"kernel_shape": taps, "strides": steps, "pads": before + after}
        numbers = {name: int(flag) for name, flag in flags.items()}
        pooled = tuple(shape[axis] for axis in order)
        return Held(_pooled(op, images, pooled, **attributes, **numbers), order)

    return rule


def _global_pool(op: str) -> Callable[..., Tensor]:
    def rule(graph: Translation, shape: Shape, x: View, data_format: str) -> Tensor:
        images = graph.read(x, _image_order(data_format))
        return reshape(_pooled(op, images, (*shape, 1, 1)), shape)

    return rule


def _affine(graph: Translation, shape: Shape, *parameters: View | None) -> list[Tensor]:
    """The weight and the bias; ones and zeros where the layer has none."""
    return [
        expand(constant(default, float32), shape) if x is None else graph.read(x)
        for x, default in zip(parameters, (1, 0), strict=False)
    ]


def _channels_second(ndim: int, axis: int) -> Shape:
    first, *rest = (each for each in range(ndim) if each != axis)
    return (first, axis, *rest)


def _batch_norm(
    graph: Translation,
    shape: Shape,
    x: View,
    mean: View,
    var: View,
    weight: View | None,
    bias: View | None,
    eps: float,
    axis: int,
) -> Held:
    order = _channels_second(len(shape), axis)
    source, statistics = graph.read(x, order), (graph.read(mean), graph.read(var))
    inputs = (source, *_affine(graph, mean.shape, weight, bias), *statistics)
    result = Tensor("BatchNormalization", inputs, float32, source.shape, epsilon=float(eps))
    return Held(result, order)


def _layer_norm(
    graph: Translation,
    shape: Shape,
    x: View,
    weight: View | None,
    bias: View | None,
    num_axes: int,
    eps: float,
) -> Tensor:
    inputs = (graph.read(x), *_affine(graph, shape[-num_axes:], weight, bias))
    return Tensor("LayerNormalization", inputs, float32, shape, axis=-num_axes, epsilon=float(eps))


def _rms_norm(
    graph: Translation, shape: Shape, x: View, weight: View | None, eps: float | None
) -> Tensor:
    inputs = (graph.read(x), *_affine(graph, shape[-1:], weight))
    epsilon = 2.0**-23 if eps is None else float(eps)
    return Tensor("RMSNormalization", inputs, float32, shape, axis=-1, epsilon=epsilon)


def _group_norm(
    graph: Translation,
    shape: Shape,
    x: View,
    num_groups: int,
    weight: View | None,
    bias: View | None,
    eps: float,
) -> Held:
    """Each group as an instance: GroupNormalization's variance cancels away under a large mean."""
    order, count = _channels_second(len(shape), len(shape) - 1), int(num_groups)
    source = graph.read(x, order)
    groups = reshape(source, (shape[0], count, math.prod(shape[1:]) // count))
    inputs = (groups, *_affine(graph, (count,), None, None))
    normalized = Tensor("InstanceNormalization", inputs, float32, groups.shape, epsilon=float(eps))
    y, per_channel = reshape(normalized, source.shape), shape[-1:] + (1,) * (len(shape) - 2)
    y = y if weight is None else y * reshape(graph.read(weight), per_channel)
    return Held(y if bias is None else y + reshape(graph.read(bias), per_channel), order)


_RULES: dict[str, Callable[..., Tensor | Held]] = {
    "relu": _activation("Relu"),
    "leaky_relu": _activation("LeakyRelu", negative_slope="alpha"),
    "elu": _activation("Elu", alpha="alpha"),
    "softplus": _activation("Softplus"),
    "gelu": _activation("Gelu", approximate="approximate"),
    "softmax": _softmax("Softmax"),
    "log_softmax": _softmax("LogSoftmax"),
    "max_pool2d": _pool("MaxPool"),
    "avg_pool2d": _pool("AveragePool"),
    "global_max_pool2d": _global_pool("GlobalMaxPool"),
    "global_avg_pool2d": _global_pool("GlobalAveragePool"),
    "batch_norm_given": _batch_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
}

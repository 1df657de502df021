"""Which layers get flattened images, whose features PyTorch has in another order."""

from collections.abc import Iterator
from typing import Any

from xtensor.nn._convolution import _Convolution
from xtensor.nn._linear import Dense, Flatten
from xtensor.nn._module import Module, Sequential
from xtensor.nn._normalization import BatchNorm, LayerNorm, RMSNorm


def after_flattening(model: Module, flatten_order: str | None) -> dict[int, int]:
    """By id, the layers that get channels last where PyTorch's get them first, and how many."""
    if flatten_order == "NCHW":
        return {}
    found: dict[int, int] = {}
    for convolution, others in _stretches(model):
        channels, made = convolution.out_channels, set[int]()
        flat = None  # the size of the images, once a layer has shown it
        for path, layer in others:
            size, between = _inputs(layer), _between(model, convolution, layer)
            fits = size > channels > 1 and size % channels == 0
            is_plain = between is not None and all(map(_is_ours, between))
            if between is not None and any(isinstance(step, Dense) for step in between):
                fits = False  # it gets another layer's features
            if fits and (size == flat or not (made or flat)):
                flat = size
                if size in made:
                    raise ValueError(
                        f"load_torch_state: {path} may get flattened images or the features of a "
                        "Dense layer. Flatten xt.moveaxis(images, -1, 1) in the model, and pass "
                        'flatten_order="NCHW"; nothing was changed'
                    )
                is_plain = is_plain and any(isinstance(step, Flatten) for step in between or ())
                if flatten_order is None and not is_plain:
                    raise ValueError(
                        f"load_torch_state: {path} may get flattened images of {channels} "
                        'channels, which PyTorch orders by channel first. Pass flatten_order="NHWC"'
                        ' if this model flattens them as they are, or "NCHW" if its features are '
                        "in PyTorch's order; nothing was changed"
                    )
                found[id(layer)] = channels
            if isinstance(layer, Dense):
                made.add(layer.weight.shape[1])
    if flatten_order and not found:
        raise ValueError(
            'load_torch_state: flatten_order is "NHWC", but no layer fits the flattened images of '
            "the convolution before it; define the layers in the order of their use"
        )
    return found


def _stretches(model: Module) -> Iterator[tuple[_Convolution, list[tuple[str, Module]]]]:
    """Each convolution with channels last, and the layers up to the next one.

    Those that are defined before all convolutions may still be called after the last.
    """
    layers = list(model.modules().items())
    starts = [n for n, (_, layer) in enumerate(layers) if isinstance(layer, _Convolution)]
    for start, stop in zip(starts, [*starts[1:], None], strict=False):
        convolution: Any = layers[start][1]
        others = layers[start + 1 : stop]
        if stop is None:
            early = layers[: starts[0]]
            others += [each for each in early if _between(model, each[1], convolution) is None]
        if convolution._data_format == "NHWC":
            yield convolution, [(path, layer) for path, layer in others if _inputs(layer)]


def _inputs(layer: Any) -> int:
    """How many features a layer has weights for, if it takes flat ones; else 0."""
    if isinstance(layer, BatchNorm):
        return layer.num_features
    if isinstance(layer, (LayerNorm, RMSNorm)) and layer.weight is not None:
        return layer.weight.size * (layer.weight.ndim == 1)
    return layer.weight.shape[0] if isinstance(layer, Dense) else 0


def _is_ours(step: Any) -> bool:
    return getattr(step, "__module__", "").startswith("xtensor.nn")


def _between(model: Module, first: Module, last: Module) -> list[Any] | None:
    """The steps from `first` up to `last`, if one Sequential has them both."""

    def in_turn(layer: Any) -> list[Any]:
        is_plain = type(layer).__call__ is Sequential.__call__
        return [step for each in layer for step in in_turn(each)] if is_plain else [layer]

    for steps in map(in_turn, model.modules().values()):
        if first in steps and last in steps:
            return steps[steps.index(first) : steps.index(last)]
    return None

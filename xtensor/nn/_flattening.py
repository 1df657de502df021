"""Which layers get flattened images, whose features PyTorch has in another order."""

from collections.abc import Iterator, Mapping
from typing import Any

from xtensor.nn._convolution import _Convolution
from xtensor.nn._linear import Dense, Embedding, Flatten, Identity, flatten
from xtensor.nn._module import Module, Sequential
from xtensor.nn._normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from xtensor.nn._pooling import _Pool


def after_flattening(model: Module, stated: Mapping[str, int] | None) -> dict[int, int]:
    """By id, the layers that get channels last where PyTorch's get them first, and how many."""
    layers, seen = model.modules(), dict[int, int | None]()
    for layer in layers.values():
        for step, channels in _in_plain_sight(layer):
            seen.setdefault(id(step), channels)
    if stated is None:
        unsure = {*_suspects(layers)} - seen.keys() | {key for key, n in seen.items() if not n}
        if paths := [path for path, layer in layers.items() if id(layer) in unsure]:
            raise ValueError(
                f"load_torch_state: {', '.join(paths)} may get flattened images, which PyTorch "
                "orders by channel first. Name each layer that gets them with their channels last, "
                f"as in flattened={{{paths[0]!r}: channels}}, or pass flattened={{}} if there is "
                "none; nothing was changed"
            )
    for path, channels in (stated or {}).items():
        size = _inputs(layer := model.get_submodule(path))
        if not (isinstance(channels, int) and 0 < channels <= size and size % channels == 0):
            raise ValueError(f"load_torch_state: {path} can't take images of {channels} channels")
        seen[id(layer)] = channels
    found = {key: channels for key, channels in seen.items() if channels and channels > 1}
    for path, layer in layers.items():
        if id(layer) in found and isinstance(layer, GroupNorm) and layer.num_groups > 1:
            raise ValueError(
                f"load_torch_state: the groups of {path} are not PyTorch's unless the model "
                "flattens xt.moveaxis(images, -1, 1)"
            )
    return found


def _in_plain_sight(layer: Any) -> Iterator[tuple[Module, int | None]]:
    """The layers of a Sequential whose inputs it shows, each with the channels that lie last there.

    That is 1 for what are no flattened images, and None for images of unknown channels.
    """
    images: int | None = None
    state = "unknown"
    for step in _in_turn(layer):
        if isinstance(step, (_Convolution, _Pool)):
            state = "images" if getattr(step, "_data_format", "NHWC") == "NHWC" else "features"
            images = step.out_channels if isinstance(step, _Convolution) else images
        elif step is flatten or (type(step) is Flatten and step.start_axis == 1):
            state = "flat" if state == "images" else state
        elif isinstance(step, Dense) or _inputs(step):
            if state != "unknown":
                yield step, images if state == "flat" else 1
            if isinstance(step, Dense):
                state, images = "images" if state == "images" else "features", step.weight.shape[1]
            elif state == "unknown" and isinstance(step, BatchNorm) and step.axis == -1:
                images = step.num_features
        elif not _keeps_channels(step):
            state, images = "unknown", None


def _suspects(layers: dict[str, Module]) -> Iterator[int]:
    """The ids of those whose inputs no other layer makes, or fit the last convolution's images."""
    convolutions = [x for x in layers.values() if isinstance(x, _Convolution)]
    if not any(each._data_format == "NHWC" for each in convolutions):
        return
    made = {0, *(n for each in convolutions for n in (each.in_channels, each.out_channels))}
    made |= {x.weight.shape[1] for x in layers.values() if isinstance(x, (Dense, Embedding))}
    channels = 0  # of the last convolution, until a Dense layer has followed it
    for layer in layers.values():
        size = _inputs(layer)
        if size not in made or (size > channels > 1 and size % channels == 0):
            yield id(layer)
        if isinstance(layer, (_Convolution, Dense)):
            channels = 0 if isinstance(layer, Dense) else layer.out_channels


def _inputs(layer: Any) -> int:
    """How many features a layer has weights for, if it takes flat ones; else 0."""
    if isinstance(layer, BatchNorm):
        return layer.num_features
    if isinstance(layer, (LayerNorm, RMSNorm, GroupNorm)) and layer.weight is not None:
        return layer.weight.size * (layer.weight.ndim == 1)
    return layer.weight.shape[0] if isinstance(layer, Dense) else 0


def _keeps_channels(step: Any) -> bool:
    module = getattr(step, "__module__", "").removeprefix("xtensor.nn.")
    return module in ("_activations", "_dropout", "_pooling") or isinstance(step, Identity)


def _in_turn(layer: Any) -> list[Any]:
    is_plain = type(layer).__call__ is Sequential.__call__
    return [step for each in layer for step in _in_turn(each)] if is_plain else [layer]

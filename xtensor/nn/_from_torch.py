"""How PyTorch names and lays out the weights of each kind of layer."""

from collections.abc import Mapping
from typing import Any

from xtensor._core import exchange, state, trees, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape
from xtensor.nn._attention import MultiheadAttention
from xtensor.nn._convolution import _Convolution
from xtensor.nn._decoding import KVCache
from xtensor.nn._flattening import after_flattening
from xtensor.nn._linear import Dense
from xtensor.nn._module import Module
from xtensor.nn._recurrent import _Recurrent
from xtensor.random import Generator


def _place(model: Module, path: Any) -> tuple[Any, str]:
    """The object that holds an entry, and the entry's name there."""
    owner, _, name = str(path).rpartition(".")
    return trees.find(model, owner), name


def _order(layer: Any, name: str) -> Shape:
    """The axes of PyTorch's array in the order of ours, where they differ."""
    if isinstance(layer, _Convolution) and name == "weight":
        return (*range(2, layer.weight.ndim), *((0, 1) if layer._is_transposed else (1, 0)))
    is_recurrent = isinstance(layer, _Recurrent) and name.startswith(("weight_ih_l", "weight_hh_l"))
    return (1, 0) if is_recurrent or (isinstance(layer, Dense) and name == "weight") else ()


def refuse_unconverted(model: Module, values: Mapping[str, Any]) -> None:
    """Refuse a `torch.Tensor` that is, or for all that its shape says may be, in their layout."""
    for path, x in values.items():
        if not any(kind.__module__ == "torch" for kind in type(x).__mro__):
            continue
        layer, name = _place(model, path)
        order, target = _order(layer, name), getattr(layer, name, x)
        long = [axis for axis in order if len(order) == x.ndim and x.shape[axis] > 1]
        if long != sorted(long) and tuple(x.shape[axis] for axis in order) == target.shape:
            raise ValueError(
                f"{type(model).__name__}.load_state: {path} is a torch.Tensor of shape "
                f"{tuple(x.shape)}, which fits PyTorch's layout of a {type(layer).__name__}; "
                "nothing was changed. Call load_torch_state, which converts it; or if it is in "
                "xtensor's layout already, pass xt.asarray of it"
            )


def _by_projection(model: Module, path: str, x: Any) -> dict[str, Any]:
    """An entry under our names: PyTorch's attention may join its three projections."""
    layer, name = _place(model, path)
    start = path.removesuffix(name)
    if isinstance(layer, MultiheadAttention):
        if name in ("q_proj_weight", "k_proj_weight", "v_proj_weight"):
            return {f"{start}{name[:6]}.weight": x}
        if name in ("in_proj_weight", "in_proj_bias") and x.shape:
            size = x.shape[0] // 3
            parts = x[:size], x[size : 2 * size], x[2 * size :]
            return {f"{start}{n}_proj.{name[8:]}": p for n, p in zip("qkv", parts, strict=True)}
    return {path: x}


def load(
    model: Module, values: Mapping[str, Any], strict: bool, stated: Mapping[str, int] | None
) -> list[str]:
    """`Module.load_torch_state`."""
    name = f"{type(model).__name__}.load_torch_state"
    if not isinstance(values, Mapping):
        raise TypeError(
            f"{name} takes a dict of arrays, not {type(values).__name__}; pass "
            "model.state_dict(), or xtensor.io.open_arrays(path)"
        )
    flattened, ours, unused = after_flattening(model, stated), {}, []
    for key, value in values.items():
        if isinstance(_place(model, key)[0], MultiheadAttention):
            value = _readable(value)
        entries = _by_projection(model, str(key), value)
        if not all(isinstance(trees.find(model, path), Array) for path in entries):
            unused.append(key)
            continue
        for path, x in entries.items():
            x, (layer, own) = _readable(x), _place(model, path)
            if len(order := _order(layer, own)) == x.ndim > 0:
                x = views.permute(x, order) if isinstance(x, Array) else x.transpose(order)
            is_by_input = not isinstance(layer, Dense) or own == "weight"
            if id(layer) in flattened and is_by_input and x.shape == getattr(layer, own).shape:
                x = exchange.to_numpy(x)
                x = (
                    x.reshape(flattened[id(layer)], -1, *x.shape[1:])
                    .swapaxes(0, 1)
                    .reshape(x.shape)
                )
            ours[path] = x
    # PyTorch has no counterpart of a random counter or a cache.
    targets = {
        path: x
        for path, x in state.targets_of(model, ours).items()
        if path in ours or not isinstance(_place(model, path)[0], (Generator, KVCache))
    }
    state.load(name, targets, ours, strict=strict)
    return unused


def _readable(x: Any) -> Any:
    if hasattr(x, "detach"):
        x = x.detach().cpu()
    return state.as_source(x)

"""The base class of layers and models."""

from __future__ import annotations

import copy
import difflib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from xtensor._compile.function import Compiled, unbound
from xtensor._core import dtypes, elementwise, state, trees, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.parameter import Parameter, unseen
from xtensor._core.trees import Stateful
from xtensor.autograd._rebinding import DeepCopy
from xtensor.nn import _places

_HABITS = {
    "forward": "call the model itself",
    "state_dict": "it is state()",
    "load_state_dict": "it is load_state, or load_torch_state for PyTorch's weights",
    "named_parameters": "parameters() gives a dict by name",
    **dict.fromkeys(("named_modules", "children", "apply"), "modules() gives a dict by name"),
    **dict.fromkeys(("to", "cuda", "cpu"), "they are to_device(device) and astype(dtype)"),
    **dict.fromkeys(("half", "bfloat16", "float", "double"), "it is astype(dtype)"),
    "requires_grad_": "they are freeze() and unfreeze()",
    "zero_grad": "xt.grad returns gradients, and stores none",
    **dict.fromkeys(
        ("register_buffer", "register_parameter", "add_module"), "assign to an attribute"
    ),
}


class Module(Stateful):
    """A layer or model. A subclass calls `super().__init__()` and defines `__call__`.

    Its children are the Modules, Parameters and other arrays in its attributes, also inside
    lists, tuples, dicts and dataclasses. Arrays that are not Parameters are saved and moved, but
    not learned. A place that holds a Parameter goes on holding one, whatever array is put there.
    """

    training = True
    _never_half: tuple[str, ...] = ()  # attributes that `astype` leaves in float32 at least

    def __init__(self) -> None:
        self.training = True

    if TYPE_CHECKING:
        __call__: Callable[..., Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "forward" in vars(cls) and not any("__call__" in vars(each) for each in cls.__mro__):
            cls.__call__ = _refuse_forward  # type: ignore[method-assign]
        for name in ("__init__", "__post_init__"):
            if name in vars(cls) and not cls.__module__.startswith("xtensor."):
                setattr(cls, name, _places.noting(vars(cls)[name]))

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name, trees.MISSING)
        value = _places.in_place_of(_places.note(old), value)
        if any(_hides_a_module(leaf) for _, leaf in trees.contents(value)):
            raise TypeError(
                f"{name!r} is an object around a Module, whose Parameters would get no gradient; "
                "store the Module itself, or xt.compile or xt.checkpoint of it. For a method, put "
                "@xt.compile on its definition"
            )
        if name in trees.slots_of(self) and trees.arrays(value):
            raise TypeError(f"{name!r} is in `__slots__`, where a Module finds no children")
        if trees.is_container(old):
            _places.settle(self, name)
        super().__setattr__(name, value)
        unseen.pop(id(value), None)
        if trees.is_container(value):
            _places.watch(self, name, value)

    def _settle(self) -> None:
        _places.settle(self)

    def _watch(self) -> None:
        for name, value in list(vars(self).items()):
            if trees.is_container(value):
                _places.watch(self, name, value)

    def __getstate__(self) -> tuple[dict[str, Any], list[Any]]:
        """Pickling and deep copies copy each array alone, which would part a view from its base."""
        plain = [x for x in trees.arrays(self).values() if not isinstance(x, Parameter)]
        ties = [
            (x, base, x._strides, x._offset, x._readonly)
            for group in state.sharing_memory(plain)
            if len(group) > 1
            for base in [next(filter(views.is_whole, group), views.whole(group[0]._storage))]
            for x in group
            if x is not base and not isinstance(x, Parameter)
        ]
        return vars(self), [*ties, self]  # by which `__setstate__` tells a deep copy from a shallow

    def __setstate__(self, saved: tuple[dict[str, Any], list[Any]] | dict[str, Any]) -> None:
        attributes, ties = (saved, []) if isinstance(saved, dict) else saved  # a subclass's own
        for view, base, *layout in (each for each in ties if type(each) is tuple):
            Array.__init__(view, base._storage, view.dtype, view.shape, *layout)
        if ties and ties[-1] is self and not vars(self):
            # The dict is a copy too. A compiled layer and the plain one get the same, and share it.
            object.__setattr__(self, "__dict__", attributes)
            attributes = dict(attributes)
            vars(self).clear()
        for name, value in attributes.items():
            setattr(self, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A stored lambda gets the copy's layers, where Python would leave it the original's."""
        twin = memo[id(self)] = object.__new__(type(self))
        for _, leaf in trees.contents(vars(self)):
            if isinstance(leaf, Compiled):  # whose own copy takes care of all but the function
                leaf = unbound(leaf._original)[0]
            is_function = inspect.isfunction(leaf) or isinstance(leaf, functools.partial)
            if is_function and id(leaf) not in memo:
                memo[id(leaf)] = DeepCopy(memo).copy(leaf)
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def parameters(self, *, trainable: bool | None = None) -> dict[str, Parameter]:
        """The Parameters by dotted path: all, or only the trainable or the frozen ones.

        A weight that several of them share is listed once.
        """
        return {
            path: x
            for path, x in trees.owned(self).items()
            if isinstance(x, Parameter) and trainable in (None, x.trainable)
        }

    def state(self) -> dict[str, Array]:
        """Every array by dotted path: Parameters, running statistics and random counters.

        These are the model's own arrays, which change as it trains.
        """
        return trees.owned(self)

    def load_state(self, values: Mapping[str, Any], *, strict: bool = True) -> Self:
        """Copy a `state()` into the model's arrays, which keep their device and dtype.

        Missing, extra and misshapen entries are one ValueError, and nothing is changed then.
        With `strict=False`, missing and extra entries are passed over, unless that leaves none.
        A tied weight may come under any of its paths.
        """
        from xtensor.nn import _from_torch  # it knows the layers, which are built on this class

        given = values if isinstance(values, Mapping) else {}
        _from_torch.refuse_unconverted(self, given)
        state.load(type(self).__name__, state.targets_of(self, given), values, strict=strict)
        return self

    def load_torch_state(
        self,
        values: Mapping[str, Any],
        *,
        strict: bool = True,
        flattened: Mapping[str, int] | None = None,
    ) -> list[str]:
        """`load_state` of a PyTorch state dict, converted by the type of each layer.

        It gives the names that it did not use. `flattened` has the paths of the layers that get
        flattened images with their channels last, and the number of channels; it is needed only
        where an error asks for it.
        """
        from xtensor.nn import _from_torch

        return _from_torch.load(self, values, strict, flattened)

    def get_submodule(self, path: str) -> Any:
        """The layer at a dotted path, as `modules` gives them."""
        layer = trees.find(self, path)
        if not callable(layer) and not isinstance(layer, Module):
            close = difflib.get_close_matches(path, self.modules(), 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise AttributeError(f"{type(self).__name__} has no layer at {path!r}{hint}")
        return layer

    def set_submodule(self, path: str, layer: Callable[..., Any]) -> Self:
        """Put `layer` in the place of the one at a dotted path, and return the model."""
        old, holder = self.get_submodule(path), path
        if not path:
            raise ValueError("set_submodule: the path must lead to a layer inside the model")
        while not isinstance(
            owner := trees.find(self, holder := holder.rpartition(".")[0]), Module
        ):
            pass
        rest = path[len(holder) :].lstrip(".")
        for keys, leaf in trees.contents(vars(owner)):
            if leaf is old and ".".join(map(str, keys)) == rest:
                trees.put(owner, keys, _as_layer(layer))
        return self

    def modules(self) -> dict[str, Module]:
        """The model itself, under "", and every Module inside it by dotted path."""
        return {path: node for path, node in trees.walk(self) if isinstance(node, Module)}

    def to_device(self, device: Device | str) -> Self:
        """Move every array to `device`, and return the model."""
        target = Device(device)
        _places.settle_all()
        state.convert(self, lambda x: x.to_device(target))
        return self

    def astype(self, dtype: DType) -> Self:
        """Convert the floating arrays to the precision of `dtype`, and return the model."""
        real = dtypes.as_dtype(dtype)
        if real.kind != "f":
            raise TypeError(
                f"astype: a model is float32 or float64, or of a half dtype, not {real}"
            )
        by_kind = {"f": real, "c": dtypes.COMPLEX_OF[real._wide]}
        _places.settle_all()
        wide = [getattr(m, name) for m in self.modules().values() for name in m._never_half]

        def converted(x: Array) -> Array:
            new = by_kind.get(x.dtype.kind, x.dtype)
            return elementwise.cast(x, new._wide if any(x is each for each in wide) else new)

        state.convert(self, converted)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on in every layer, and return the model."""
        for module in self.modules().values():
            module.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Switch dropout off and running statistics on in every layer, and return the model."""
        return self.train(False)

    def freeze(self) -> Self:
        """Keep gradients and updates from every Parameter inside, and return the model."""
        return self._set_trainable(False)

    def unfreeze(self) -> Self:
        """Let every Parameter inside learn, and return the model."""
        return self._set_trainable(True)

    def _set_trainable(self, trainable: bool) -> Self:
        for x in trees.arrays(self).values():
            if isinstance(x, Parameter):
                x.trainable = trainable
        return self

    def __repr__(self) -> str:
        rows = []
        ancestors: list[str] = []
        for path, module in self.modules().items():
            while len(ancestors) > 1 and not path.startswith(ancestors[-1]):
                ancestors.pop()
            label = f"{'  ' * len(ancestors)}{path.removeprefix(ancestors[-1])}: " if path else ""
            rows.append((f"{label}{type(module).__name__}({_options(module)})", _count(module)))
            ancestors.append(f"{path}." if path else "")
        return "\n".join(f"{text}  # {count}" if count else text for text, count in rows)


class _Habit:
    """In the place of one of PyTorch's methods. `__getattr__` would hide a property's errors."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, *_: Any) -> Any:
        raise AttributeError(f"a Module has no {self._name!r}; in xtensor, {_HABITS[self._name]}")


for _name in _HABITS:
    setattr(Module, _name, _Habit(_name))


def _refuse_forward(self: Module, *args: Any, **options: Any) -> Any:
    raise TypeError(f"{type(self).__name__} defines `forward`; in xtensor, name it `__call__`")


def _hides_a_module(value: Any) -> bool:
    """Whether it is an object around a Module or its method. Transforms see into functions."""
    is_function = inspect.isfunction(value) or inspect.ismethod(value)
    inner = getattr(value, "__wrapped__", None) if callable(value) and not is_function else None
    held = getattr(inner, "__self__", inner)
    return not isinstance(value, Module) and isinstance(held, Module) and bool(held.parameters())


def _options(module: Module) -> str:
    """The attributes that are plain settings, as they would be passed."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(is_plain, value))
        return isinstance(value, (int, float, str))

    return ", ".join(
        f"{name}={value!r}"
        for name, value in vars(module).items()
        if is_plain(value) and name != "training" and not name.startswith("_")
    )


def _count(module: Module) -> str:
    total = sum(x.size for x in module.parameters().values())
    frozen = sum(x.size for x in module.parameters(trainable=False).values())
    if not total:
        return ""
    return f"{total:,} parameter{'s' * (total > 1)}{f', {frozen:,} frozen' * bool(frozen)}"


class Sequential(Module):
    """Layers, or plain functions, applied one after another. Their paths are "0", "1" and so on."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        super().__init__()
        for layer in layers:
            self.append(layer)

    def __call__(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x

    def append(self, layer: Callable[[Any], Any]) -> Self:
        """Add a layer at the end, and return the model."""
        setattr(self, str(len(self)), _as_layer(layer))
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter([layer for name, layer in vars(self).items() if name.isdigit()])

    def __len__(self) -> int:
        return sum(map(str.isdigit, vars(self)))

    def __getitem__(self, key: int | slice) -> Any:
        layers = list(self)
        return Sequential(*layers[key]) if isinstance(key, slice) else layers[key]

    def __setitem__(self, position: int, layer: Callable[[Any], Any]) -> None:
        setattr(self, str(range(len(self))[position]), _as_layer(layer))


def _as_layer(layer: Any) -> Any:
    if isinstance(layer, type):
        raise TypeError(f"Sequential takes layers, not classes; write {layer.__name__}()")
    if not callable(layer):
        raise TypeError(
            f"Sequential takes layers or functions as separate arguments, not a "
            f"{type(layer).__name__}; unpack a list with Sequential(*layers)"
        )
    return layer

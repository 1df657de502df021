"""Dense layers, biases, embeddings and layers that only reshape."""

import math

from xtensor._core import dispatch, elementwise, indexing, views
from xtensor._core.array import Array
from xtensor._core.composite import Composite, composite, recorders_of
from xtensor._core.dtypes import DType, as_dtype, float32
from xtensor._core.elementwise import cast
from xtensor._core.layout import as_axis, is_contiguous
from xtensor._core.precision import are_single_or_half, autocast_dtype
from xtensor._namespace import checks
from xtensor._namespace.creation import iota
from xtensor.autograd import stop_gradient
from xtensor.autograd._tape import Tape
from xtensor.nn import _checks
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Initializer, Where, by_fan, normal, parameter

_LARGE = 1 << 26  # elements


def dense(x: Array, w: Array, b: Array | None = None) -> Array:
    """x @ w + b, for x (..., in), w (in, units) and b (units,) or (1, units)."""
    x = _checks.alike("dense", x, w, b)
    if len(w._shape) != 2 or x._shape[-1:] != w._shape[:1]:
        raise ValueError(
            f"dense: input {x.shape} and weights {w.shape} do not fit; "
            "they must be (..., in) and (in, units)"
        )
    if b is None:
        return x @ w
    units = w._shape[1]
    if b._shape not in ((units,), (1, units)):
        raise ValueError(
            f"dense: weights {w.shape} need a bias of shape ({units},) or (1, {units}), "
            f"not {b.shape}"
        )
    way = _as_one_op if _waits_for_python(x, w, b) else _affine
    dtype = (are_single_or_half(x) and autocast_dtype()) or x._dtype
    return way(x, w, b if len(b._shape) == 1 else b[0], dtype)


def _affine(x: Array, w: Array, b: Array, dtype: DType) -> Array:
    x, w, b = cast(x, dtype), cast(w, dtype), cast(b, dtype)
    return x @ w + b


_as_one_op = Composite("dense", _affine)


def _waits_for_python(x: Array, w: Array, b: Array) -> bool:
    """Whether one tape is to record a dozen small steps, for which a GPU would wait."""
    if x._storage.device.kind == "cpu" or dispatch.current_tracer():
        return False
    if [type(each) for each in recorders_of((x, w, b))] != [Tape]:
        return False
    is_small = 0 < w.size < _LARGE and x.size // len(w) * max(w._shape) < _LARGE
    return is_small and views.is_whole(w) and is_contiguous(x._shape, x._strides)


def bias_add(x: Array, b: Array, *, data_format: str = "NHWC") -> Array:
    """Add b (channels,) along the last axis, or along axis 1 for "NCHW"."""
    _checks.choice("bias_add", "data_format", data_format, "NHWC", "NCHW")
    x = _checks.alike("bias_add", x, b)
    axis = x.ndim - 1 if data_format == "NHWC" else 1
    if not 0 <= axis < x.ndim or b.shape != (x.shape[axis],):
        raise ValueError(
            f"bias_add: a bias of shape {b.shape} does not fit {data_format} input of shape "
            f"{x.shape}; it needs one value for each channel"
        )
    return x + views.reshape(cast(b, x.dtype), b.shape + (1,) * (x.ndim - 1 - axis))


def require_below(name: str, what: str, indices: Array, limit: int, hint: str = "") -> None:
    """Report any index outside [0, limit). Negative ones don't wrap: they are mistakes here."""
    message = f"{name}: {what} is out of range; it must be at least 0 and less than {limit}"
    _require_below(indices, limit, message + hint)


@composite("require")
def _require_below(indices: Array, limit: int, message: str) -> tuple[()]:
    elementwise.require((indices >= 0) & (indices < limit), IndexError, message)
    return ()


def one_hot(labels: Array, num_classes: int, *, dtype: DType = float32) -> Array:
    """For integer labels (...), rows (..., num_classes) with 1 at the label and 0 elsewhere."""
    labels = checks.integers("one_hot", "labels", labels)
    classes = _checks.size("one_hot", "num_classes", num_classes)
    require_below("one_hot", "a label", labels, classes)
    return cast(labels[..., None] == iota(classes, labels.device), as_dtype(dtype))


def embedding(indices: Array, table: Array, *, padding_idx: int | None = None) -> Array:
    """The rows of table (entries, features) at integer indices (...), as (..., features).

    The row `padding_idx` gets no gradient.
    """
    indices = checks.integers("embedding", "indices", indices)
    table = checks.array("embedding", table)
    dispatch.common_device("embedding", table, indices)
    if table.ndim != 2:
        raise ValueError(f"embedding: the table must be (entries, features), not {table.shape}")
    require_below("embedding", "an index", indices, len(table))
    rows = indexing.take(table, indices, 0)
    if padding_idx is None:
        return rows
    is_padding = indices[..., None] == _padding_row(padding_idx, len(table))
    return elementwise.where(is_padding, stop_gradient(rows), rows)


def _padding_row(padding_idx: int, entries: int) -> int:
    if not -entries <= padding_idx < entries:
        raise IndexError(f"embedding: padding_idx {padding_idx} is not one of {entries} entries")
    return padding_idx % entries


def flatten(x: Array, *, start_axis: int = 1) -> Array:
    """`x` with the axes from `start_axis` on as one: by default, (batch, everything else)."""
    x = checks.array("flatten", x)
    start = as_axis("flatten", start_axis, x.ndim)
    return views.reshape(x, (*x.shape[:start], math.prod(x.shape[start:])))


class Dense(Module):
    """`dense` with a `weight` (in_features, units) and a `bias` (units,)."""

    def __init__(
        self,
        in_features: int,
        units: int,
        *,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        self.in_features = _checks.size("Dense", "in_features", in_features)
        self.units = _checks.size("Dense", "units", units)
        shape, default = (self.in_features, self.units), by_fan(self.in_features)
        self.weight = parameter(weight_init or default, shape, dtype, device)
        self.bias = parameter(bias_init or default, shape[1:], dtype, device) if bias else None

    def __call__(self, x: Array) -> Array:
        return dense(x, self.weight, self.bias)


class Embedding(Module):
    """`embedding` with a `weight` (num_embeddings, features); row `padding_idx` starts as 0."""

    def __init__(
        self,
        num_embeddings: int,
        features: int,
        *,
        padding_idx: int | None = None,
        weight_init: Initializer | None = None,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = _checks.size("Embedding", "num_embeddings", num_embeddings)
        self.features = _checks.size("Embedding", "features", features)
        self.padding_idx = padding_idx
        shape = (self.num_embeddings, self.features)
        self.weight = parameter(weight_init or normal, shape, dtype, device)
        if padding_idx is not None:
            self.weight[_padding_row(padding_idx, self.num_embeddings)] = 0

    def __call__(self, indices: Array) -> Array:
        return embedding(indices, self.weight, padding_idx=self.padding_idx)


class Flatten(Module):
    """`flatten` as a layer."""

    def __init__(self, start_axis: int = 1) -> None:
        super().__init__()
        self.start_axis = start_axis

    def __call__(self, x: Array) -> Array:
        return flatten(x, start_axis=self.start_axis)


class Identity(Module):
    """Returns its input: a placeholder for a layer that is left out."""

    def __call__(self, x: Array) -> Array:
        return x

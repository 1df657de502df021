"""The geometry that convolution and pooling share: padding, and the two image layouts."""

from typing import Any

from xtensor._core import elementwise, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape
from xtensor.nn import _checks, _habits

Padding = str | int | tuple[int | tuple[int, int], ...]


def as_padding(name: str, padding: Any, axes: int) -> str | tuple[tuple[int, int], ...]:
    """The word "valid" or "same", or (before, after) for each axis."""
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ValueError(f"{name}: padding must be 'valid', 'same' or numbers, not {padding!r}")
        return padding
    items = list(padding) if isinstance(padding, (tuple, list)) else [padding] * axes
    if axes == 1 and len(items) == 2:
        items = [items]
    if len(items) != axes:
        raise ValueError(
            f"{name}: padding must be a number, or a number or (before, after) for each of "
            f"{axes} axes, not {padding!r}"
        )
    pairs = [_checks.sizes(name, "padding", item, 2, least=0) for item in items]
    return tuple((before, after) for before, after in pairs)


def reach(window: Shape, dilation: Shape) -> Shape:
    """How many cells a dilated window spans."""
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(window, dilation, strict=True))


def borders(
    name: str, padding: Padding, sizes: Shape, window: Shape, stride: Shape
) -> tuple[Shape, Shape]:
    """The cells to add before and after each axis, checked to make room for a window."""
    pairs: Any = as_padding(name, padding, len(sizes))
    if pairs == "valid":
        pairs = [(0, 0)] * len(sizes)
    elif pairs == "same":
        axes = zip(sizes, window, stride, strict=True)
        totals = [max((n - 1) // step * step + span - n, 0) for n, span, step in axes]
        pairs = [(total // 2, total - total // 2) for total in totals]
    if any(n + sum(pair) < span for n, pair, span in zip(sizes, pairs, window, strict=True)):
        raise ValueError(
            f"{name}: a window that spans {window} does not fit an input of size {sizes} with "
            f"padding {padding!r}; use a smaller window or more padding. Note that "
            f"{_habits.CHANNELS_LAST}"
        )
    before, after = zip(*pairs, strict=True)
    return before, after


def channels_last(name: str, x: Array, data_format: str) -> Array:
    """A batch of images as an NHWC view."""
    _checks.choice(name, "data_format", data_format, "NHWC", "NCHW")
    if x.ndim != 4:
        raise ValueError(
            f"{name}: images must have the 4 axes {data_format}, not shape {x.shape}; "
            "add a batch or channel axis by indexing with None"
        )
    return x if data_format == "NHWC" else views.permute(x, (0, 2, 3, 1))


def in_format(x: Array, data_format: str) -> Array:
    """An NHWC result in the caller's layout."""
    return x if data_format == "NHWC" else views.contiguous(views.permute(x, (0, 3, 1, 2)))


def as_row(name: str, x: Array) -> Array:
    """Sequences (batch, length, channels) as images of one row."""
    if x.ndim != 3:
        raise ValueError(f"{name}: the input must be (batch, length, channels), not {x.shape}")
    return x[:, None]


def row_padding(name: str, padding: Padding) -> Padding:
    """The padding of a sequence, for `as_row` of it."""
    checked = as_padding(name, padding, 1)
    return checked if isinstance(checked, str) else (0, *checked)


def padded(x: Array, before: Shape, after: Shape, value: float) -> Array:
    """x (N, ..., C) inside a border of `value`; `x` itself if there is no border."""
    if not any(before + after):
        return x
    axes = list(zip(before, x.shape[1:-1], after, strict=True))
    result = elementwise.fill((x.shape[0], *map(sum, axes), x.shape[-1]), value, x.dtype, x.device)
    result[:, *(slice(start, start + size) for start, size, _ in axes)] = x
    return result

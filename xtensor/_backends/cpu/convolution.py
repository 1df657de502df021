"""Convolution and its two transposes as BLAS products with matrices of image patches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.cpu import products
from xtensor._core.primitives import Convolution

# Patches are unfolded a few images at a time, so that they are still in cache for the product.
_PATCH_BYTES = 2 << 20


def padded(x: NDArray[Any], geometry: Convolution) -> NDArray[Any]:
    """`x` with its border of zeros; negative padding crops."""
    if not any(geometry.before + geometry.after):
        return x
    sizes, source, target = [], [], []
    for size, before, after in zip(x.shape[1:3], geometry.before, geometry.after, strict=True):
        sizes.append(size + before + after)
        kept = max(size + min(before, 0) + min(after, 0), 0)
        source.append(slice(max(-before, 0), max(-before, 0) + kept))
        target.append(slice(max(before, 0), max(before, 0) + kept))
    result = np.zeros((len(x), *sizes, x.shape[3]), x.dtype)
    result[:, target[0], target[1]] = x[:, source[0], source[1]]
    return result


def _windows(x: NDArray[Any], geometry: Convolution) -> NDArray[Any]:
    """Padded images as (group, image, row, column, tap row, tap column, channel)."""
    image, row, column, channel = x.strides
    (row_step, column_step), (row_gap, column_gap) = geometry.stride, geometry.dilation
    return np.lib.stride_tricks.as_strided(
        x,
        (geometry.groups, len(x), *geometry.output[1:3], *geometry.filter[:3]),
        (
            *(channel * geometry.filter[2], image, row * row_step, column * column_step),
            *(row * row_gap, column * column_gap, channel),
        ),
    )


def _chunks(geometry: Convolution, itemsize: int) -> Iterator[slice]:
    images, rows, columns, _ = geometry.output
    taps = geometry.filter[0] * geometry.filter[1] * geometry.image[3]
    step = max(_PATCH_BYTES // (rows * columns * taps * itemsize), 1)
    return (slice(start, start + step) for start in range(0, images, step))


def _patches(x: NDArray[Any], geometry: Convolution) -> NDArray[Any]:
    """(group, pixel, tap and channel)."""
    height, width, channels, _ = geometry.filter
    windows = _windows(padded(x, geometry), geometry)
    if channels == 1 and width < 8:  # copy along image rows: a patch's own rows are too short
        by_tap = np.ascontiguousarray(windows.transpose(0, 4, 5, 6, 1, 2, 3))
        return by_tap.reshape(geometry.groups, height * width, -1).swapaxes(1, 2)
    return np.ascontiguousarray(windows).reshape(geometry.groups, -1, height * width * channels)


def _by_group(x: NDArray[Any], groups: int) -> NDArray[Any]:
    """(..., channel) as (group, all other axes, channel within the group)."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def forward(x: NDArray[Any], w: NDArray[Any], geometry: Convolution) -> NDArray[Any]:
    """The convolution."""
    if not (x.size and w.size):
        return np.zeros(geometry.output, x.dtype)
    out = np.empty(geometry.output, x.dtype)
    filters = _by_group(w, geometry.groups)
    for chunk in _chunks(geometry, x.itemsize):
        np.matmul(_patches(x[chunk], geometry), filters, out=_by_group(out[chunk], geometry.groups))
    return out


def filter_grad(x: NDArray[Any], g: NDArray[Any], geometry: Convolution) -> NDArray[Any]:
    """The gradient for the filters, given the one for the result."""
    out = np.zeros(geometry.filter, x.dtype)
    if x.size and g.size:
        total = _by_group(out, geometry.groups)
        for chunk in _chunks(geometry, x.itemsize):
            patches = _patches(x[chunk], geometry)
            total += products.matmul(patches.swapaxes(1, 2), _by_group(g[chunk], geometry.groups))
    return out


def image_grad(g: NDArray[Any], w: NDArray[Any], geometry: Convolution) -> NDArray[Any]:
    """The gradient for the images, given the one for the result."""
    if not (g.size and w.size):
        return np.zeros(geometry.image, g.dtype)
    if geometry.stride == (1, 1):
        return forward(g, *_transposed(w, geometry))
    images, height, width, channels = geometry.image
    (top, left), (bottom, right) = geometry.before, geometry.after
    out = np.zeros((images, top + height + bottom, left + width + right, channels), g.dtype)
    filters = _by_group(w, geometry.groups).swapaxes(1, 2)
    for chunk in _chunks(geometry, g.itemsize):
        windows = _windows(out[chunk], geometry)
        patches = (_by_group(g[chunk], geometry.groups) @ filters).reshape(windows.shape)
        for row, column in np.ndindex(geometry.filter[:2]):
            windows[..., row, column, :] += patches[..., row, column, :]
    return out[:, top : top + height, left : left + width]


def _transposed(w: NDArray[Any], geometry: Convolution) -> tuple[NDArray[Any], Convolution]:
    """At stride 1 the transpose is a convolution too: these are its filters and geometry."""
    height, width, inputs, outputs = w.shape
    flipped = w[::-1, ::-1].reshape(height, width, inputs, geometry.groups, -1).swapaxes(2, 4)
    filters = flipped.reshape(height, width, outputs // geometry.groups, -1)
    reach = [(size - 1) * gap for size, gap in zip(w.shape, geometry.dilation, strict=False)]
    return filters, geometry._replace(
        image=geometry.output,
        filter=filters.shape,
        before=(reach[0] - geometry.before[0], reach[1] - geometry.before[1]),
        after=(reach[0] - geometry.after[0], reach[1] - geometry.after[1]),
    )

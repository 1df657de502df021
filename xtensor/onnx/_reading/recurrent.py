"""ONNX's RNN, GRU and LSTM."""

import functools
from collections.abc import Callable
from typing import Any

from xtensor._core import views
from xtensor._core.array import Array
from xtensor._core.elementwise import fill, where
from xtensor._core.precision import rounded_once
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import tanh
from xtensor._namespace.manipulation import stack
from xtensor.nn import relu, sigmoid
from xtensor.onnx._reading.operators import operator

Activation = Callable[[Array], Array]
State = tuple[Array, ...]
_ACTIVATIONS: dict[str, Activation] = {"sigmoid": sigmoid, "tanh": tanh, "relu": relu}
_ACCEPTED: dict[str, Any] = {
    "direction": ("forward", "reverse", "bidirectional"),
    "activations": lambda names: all(name.lower() in _ACTIVATIONS for name in names),
    "layout": (0, 1),
}


def _gates(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [x[..., n * size : (n + 1) * size] for n in range(count)]


def _rnn_cell(given: Array, r: Array, bias: Array, state: State, f: Activation) -> State:
    return (f(given + state[0] @ r + bias),)


def _gru_cell(
    linear_first: bool, given: Array, r: Array, bias: Array, state: State, f: Any, g: Any
) -> State:
    (h,), (z_x, r_x, n_x) = state, _gates(given, 3)
    z_h, r_h, n_h = _gates(h @ r + bias, 3)
    update, reset = f(z_x + z_h), f(r_x + r_h)
    recalled = reset * n_h if linear_first else (reset * h) @ _gates(r, 3)[2] + _gates(bias, 3)[2]
    candidate = g(n_x + recalled)
    return (candidate + update * (h - candidate),)


def _lstm_cell(
    peepholes: Array | None, given: Array, r: Array, bias: Array, state: State, *activations: Any
) -> State:
    (h, c), (f, g, last) = state, activations
    enter, leave, keep, candidate = _gates(given + h @ r + bias, 4)
    if peepholes is not None:
        enter, keep = enter + _gates(peepholes, 3)[0] * c, keep + _gates(peepholes, 3)[2] * c
    c = f(keep) * c + f(enter) * g(candidate)
    if peepholes is not None:
        leave = leave + _gates(peepholes, 3)[1] * c
    return f(leave) * last(c), c


def _recur(
    cells: list[Callable[..., State]],
    defaults: list[str],
    inputs: tuple[Any, ...],
    initial: tuple[Array | None, ...],
    direction: str,
    activations: list[str] | None,
    layout: int,
) -> tuple[Array, ...]:
    """Every hidden state (steps, directions, batch, hidden), then each part of the last state."""
    x, w, r, biases, lengths = inputs
    if layout:
        x = views.move_axis(x, 0, 1)
        initial = tuple(None if s is None else views.move_axis(s, 0, 1) for s in initial)
    steps, batch, _ = x.shape
    zeros = fill((batch, r.shape[2]), 0.0, x.dtype, x.device)
    biases = fill((len(w), 2 * w.shape[1]), 0.0, x.dtype, x.device) if biases is None else biases
    is_inside = None if lengths is None else (iota(steps, x.device)[:, None] < lengths)[..., None]
    names = activations or defaults * len(w)
    histories, finals = [], []
    for side in range(len(w)):
        own = names[side * len(defaults) : (side + 1) * len(defaults)]
        functions = [_ACTIVATIONS[name.lower()] for name in own]
        input_bias, state_bias = _gates(biases[side], 2)
        given, history = x @ w[side].mT + input_bias, {}
        state = tuple(zeros if part is None else part[side] for part in initial)
        for step in reversed(range(steps)) if side or direction == "reverse" else range(steps):
            new = cells[side](given[step], r[side].mT, state_bias, state, *functions)
            if is_inside is not None:
                new = tuple(where(is_inside[step], *pair) for pair in zip(new, state, strict=True))
            state, history[step] = new, new[0]
        hidden = stack([history[step] for step in range(steps)])
        histories.append(hidden if is_inside is None else where(is_inside, hidden, 0))
        finals.append(state)
    y = stack(histories, axis=1)
    lasts = (stack(parts, axis=layout) for parts in zip(*finals, strict=True))
    return (views.move_axis(y, 2, 0) if layout else y, *lasts)


@operator("RNN", most_outputs=2, **_ACCEPTED)
@rounded_once
def _rnn(
    x: Array,
    w: Array,
    r: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    /,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Any = None,
    layout: int = 0,
) -> tuple[Array, ...]:
    inputs = (x, w, r, biases, lengths)
    return _recur([_rnn_cell] * 2, ["tanh"], inputs, (h,), direction, activations, layout)


@operator("GRU", most_outputs=2, **_ACCEPTED)
@rounded_once
def _gru(
    x: Array,
    w: Array,
    r: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    /,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Any = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Array, ...]:
    cell, inputs = (
        functools.partial(_gru_cell, bool(linear_before_reset)),
        (x, w, r, biases, lengths),
    )
    return _recur([cell] * 2, ["sigmoid", "tanh"], inputs, (h,), direction, activations, layout)


@operator("LSTM", most_outputs=3, input_forget=(0,), **_ACCEPTED)
@rounded_once
def _lstm(
    x: Array,
    w: Array,
    r: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    c: Array | None = None,
    peepholes: Array | None = None,
    /,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Any = None,
    layout: int = 0,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    cells: list[Callable[..., State]] = [
        functools.partial(_lstm_cell, None if peepholes is None else peepholes[side])
        for side in range(len(w))
    ]
    defaults, inputs = ["sigmoid", "tanh", "tanh"], (x, w, r, biases, lengths)
    return _recur(cells, defaults, inputs, (h, c), direction, activations, layout)

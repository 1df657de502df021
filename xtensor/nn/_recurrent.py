"""Recurrent layers, with PyTorch's formulas and order of gates. Sequences are (N, T, features)."""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, ClassVar

from xtensor._control.loops import scan
from xtensor._core import elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.dtypes import DType, float32
from xtensor._core.precision import autocasted, rounded_once
from xtensor._namespace import checks
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import tanh
from xtensor._namespace.manipulation import concat, stack
from xtensor.nn import _checks
from xtensor.nn._activations import relu, sigmoid
from xtensor.nn._dropout import Dropout
from xtensor.nn._linear import dense
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Initializer, Where, by_fan, parameter

State = tuple[Array, ...]
# (the input's share of the gates, the hidden state's share, *state) -> the next state
Cell = Callable[..., State]
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _gates(x: Array, count: int) -> list[Array]:
    size = x.shape[1] // count
    return [x[:, gate * size : (gate + 1) * size] for gate in range(count)]


@composite("lstm")
@rounded_once
def _lstm_state(c: Array, i: Array, f: Array, g: Array, o: Array) -> State:
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def _lstm_cell(given: Array, recalled: Array, h: Array, c: Array) -> State:
    return _lstm_state(c, *_gates(given + recalled, 4))


@composite("gru")
@rounded_once
def _gru_state(h: Array, *gates: Array) -> State:
    r_x, z_x, n_x, r_h, z_h, n_h = gates
    candidate = tanh(n_x + sigmoid(r_x + r_h) * n_h)
    return (candidate + sigmoid(z_x + z_h) * (h - candidate),)


def _gru_cell(given: Array, recalled: Array, h: Array) -> State:
    return _gru_state(h, *_gates(given, 3), *_gates(recalled, 3))


_RNN_CELLS: dict[str, Cell] = {
    "tanh": lambda given, recalled, h: (tanh(given + recalled),),
    "relu": lambda given, recalled, h: (relu(given + recalled),),
}


def _step(
    cell: Cell, weight: Array, bias: Array | None, state: State, row: tuple[Array, Array | None]
) -> tuple[State, Array]:
    given, is_inside = row
    new = cell(given, dense(state[0], weight, bias), *state)
    new = tuple(elementwise.cast(x, old.dtype) for x, old in zip(new, state, strict=True))
    if is_inside is not None:
        new = tuple(elementwise.where(is_inside, *pair) for pair in zip(new, state, strict=True))
    return new, new[0]


def _along(
    name: str,
    cell: Cell,
    gates: int,
    x: Array,
    weights: tuple[Array, Array, Array | None, Array | None],
    initial: tuple[Array | None, ...],
    reverse: bool,
    lengths: Array | None,
) -> tuple[Array, State]:
    """Run `cell` along the sequences, and give every hidden state and the last whole state."""
    if not all(part is None or isinstance(part, Array) for part in initial):
        kinds = " and ".join(type(part).__name__ for part in initial)
        wanted = "one array" if len(initial) == 1 else "two arrays"
        raise TypeError(f"{name}: the state must be {wanted}, not {kinds}")
    x = _checks.alike(name, x, *weights, *initial)
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    if x.ndim != 3 or not x.shape[1]:
        raise ValueError(f"{name}: the input must be (batch, steps > 0, features), not {x.shape}")
    (batch, _, features), hidden = x.shape, weight_hh.shape[0]
    if (weight_ih.shape, weight_hh.shape) != ((features, gates * hidden), (hidden, gates * hidden)):
        raise ValueError(
            f"{name}: input {x.shape} does not fit weights {weight_ih.shape} and "
            f"{weight_hh.shape}; they must be (features, {gates} * hidden) and "
            f"(hidden, {gates} * hidden)"
        )
    # Under autocast, the state keeps the precision of the weights.
    zeros = elementwise.fill((batch, hidden), 0.0, weight_hh.dtype, x.device)
    state = tuple(
        zeros if part is None else elementwise.cast(part, zeros.dtype) for part in initial
    )
    if any(part.shape != zeros.shape for part in state):
        raise ValueError(f"{name}: a state must be {zeros.shape}, not {[s.shape for s in state]}")
    x, is_inside = views.move_axis(x, 1, 0), None if lengths is None else _inside(name, lengths, x)
    if is_inside is not None:
        x = elementwise.where(is_inside, x, 0)  # NaN in the padding would reach the gradients
    given = dense(x, weight_ih, bias_ih)  # one large product in place of one for each step
    weight_hh, bias_hh = autocasted(weight_hh, bias_hh)
    step = functools.partial(_step, cell, weight_hh, bias_hh)
    state, outputs = scan(step, state, (given, is_inside), reverse=reverse)
    outputs = outputs if is_inside is None else elementwise.where(is_inside, outputs, 0)
    return views.contiguous(views.move_axis(outputs, 0, 1)), state


def _inside(name: str, lengths: Array, x: Array) -> Array:
    """(T, N, 1): whether a step is part of its sequence, and not padding."""
    lengths = checks.integers(name, "lengths", lengths, beside=x)
    if lengths.shape != x.shape[:1]:
        raise ValueError(f"{name}: lengths must have shape {x.shape[:1]}, not {lengths.shape}")
    message = f"{name}: lengths must be between 0 and the number of steps"
    elementwise.require((lengths >= 0) & (lengths <= x.shape[1]), ValueError, message)
    return (iota(x.shape[1], x.device)[:, None] < lengths)[..., None]


def rnn(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    *,
    state: Array | None = None,
    nonlinearity: str = "tanh",
    reverse: bool = False,
    lengths: Array | None = None,
) -> tuple[Array, Array]:
    """h = tanh(x @ weight_ih + bias_ih + h @ weight_hh + bias_hh) along x (N, T, features).

    Gives every h (N, T, hidden) and the last one (N, hidden). `state` is the first h, or zeros.
    Steps from a sequence's entry in `lengths` (N,) on give zeros, and leave its state alone.
    """
    _checks.choice("rnn", "nonlinearity", nonlinearity, "tanh", "relu")
    cell = _RNN_CELLS[nonlinearity]
    weights = (weight_ih, weight_hh, bias_ih, bias_hh)
    outputs, (h,) = _along("rnn", cell, 1, x, weights, (state,), reverse, lengths)
    return outputs, h


def lstm(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    *,
    state: tuple[Array, Array] | None = None,
    reverse: bool = False,
    lengths: Array | None = None,
) -> tuple[Array, tuple[Array, Array]]:
    """Like `rnn`, with the state (h, c) and 4 * hidden columns of weights for i, f, g and o.

    c = sigmoid(f) * c + sigmoid(i) * tanh(g), and h = sigmoid(o) * tanh(c).
    """
    weights = (weight_ih, weight_hh, bias_ih, bias_hh)
    initial = (None, None) if state is None else _pair("lstm", state)
    outputs, (h, c) = _along("lstm", _lstm_cell, 4, x, weights, initial, reverse, lengths)
    return outputs, (h, c)


def _pair(name: str, state: Any) -> State:
    if not isinstance(state, (tuple, list)) or len(state) != 2:
        raise TypeError(f"{name}: the state must be a pair (h, c)")
    return tuple(state)


def gru(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    *,
    state: Array | None = None,
    reverse: bool = False,
    lengths: Array | None = None,
) -> tuple[Array, Array]:
    """Like `rnn`, with 3 * hidden columns of weights for r, z and n.

    n = tanh(n of x + sigmoid(r) * n of h), and h = (1 - sigmoid(z)) * n + sigmoid(z) * h.
    """
    weights = (weight_ih, weight_hh, bias_ih, bias_hh)
    outputs, (h,) = _along("gru", _gru_cell, 3, x, weights, (state,), reverse, lengths)
    return outputs, h


class _Recurrent(Module):
    """A stack of layers in one or both directions, with Parameters named as in PyTorch."""

    _gate_count: ClassVar[int]
    _run: Callable[..., tuple[Array, Any]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.input_size = _checks.size(name, "input_size", input_size)
        self.hidden_size = hidden = _checks.size(name, "hidden_size", hidden_size)
        self.num_layers = _checks.size(name, "num_layers", num_layers)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        columns, default = self._gate_count * hidden, by_fan(hidden)
        for layer in range(num_layers):
            features = hidden * len(self._suffixes(layer)) if layer else self.input_size
            shapes = ((features, columns), (hidden, columns), (columns,), (columns,))
            for suffix in self._suffixes(layer):
                for kind, shape in zip(_WEIGHTS, shapes if bias else shapes[:2], strict=False):
                    init = (weight_init if len(shape) == 2 else bias_init) or default
                    setattr(self, kind + suffix, parameter(init, shape, dtype, device))
        self.dropout = Dropout(dropout, device=device) if dropout else None

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def __call__(
        self, x: Array, state: Any = None, *, lengths: Array | None = None
    ) -> tuple[Array, Any]:
        """The last layer's outputs (N, T, directions * hidden), and the final state.

        A state is (layers * directions, N, hidden); for an LSTM, a pair (h, c) of these.
        """
        name = type(self).__name__
        x = checks.array(name, x)
        if x.ndim != 3:
            raise ValueError(f"{name}: the input must be (batch, steps, features), not {x.shape}")
        x = x if self.batch_first else views.move_axis(x, 0, 1)
        wanted = (self.num_layers * len(self._suffixes(0)), len(x), self.hidden_size)
        given = [getattr(part, "shape", part) for part in trees.leaves(state)]
        if state is not None and any(shape != wanted for shape in given):
            raise ValueError(f"{name}: a state must have shape {wanted}, not {given}")
        finals: list[Any] = []
        for layer in range(self.num_layers):
            if layer and self.dropout is not None:
                x = self.dropout(x)
            halves = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                weights = (getattr(self, kind + suffix, None) for kind in _WEIGHTS)
                own = None if state is None else trees.map_leaves(itemgetter(len(finals)), state)
                half, final = self._run(
                    x, *weights, state=own, reverse=bool(direction), lengths=lengths
                )
                halves.append(half)
                finals.append(final)
            x = concat(halves, axis=-1) if self.bidirectional else halves[0]
        x = x if self.batch_first else views.contiguous(views.move_axis(x, 0, 1))
        if isinstance(finals[0], tuple):
            return x, tuple(map(stack, zip(*finals, strict=True)))
        return x, stack(finals)


class RNN(_Recurrent):
    """Layers of `rnn`: `outputs, h = layer(x)`. It takes the options of `LSTM` too."""

    _gate_count = 1

    def __init__(
        self, input_size: int, hidden_size: int, *, nonlinearity: str = "tanh", **options: Any
    ) -> None:
        _checks.choice("RNN", "nonlinearity", nonlinearity, "tanh", "relu")
        super().__init__(input_size, hidden_size, **options)
        self.nonlinearity = nonlinearity

    def _run(self, *args: Any, **options: Any) -> tuple[Array, Any]:
        return rnn(*args, nonlinearity=self.nonlinearity, **options)


class LSTM(_Recurrent):
    """Layers of `lstm`: `outputs, (h, c) = layer(x)`. `dropout` acts between the layers."""

    _gate_count = 4
    _run = staticmethod(lstm)


class GRU(_Recurrent):
    """Layers of `gru`: `outputs, h = layer(x)`. `dropout` acts between the layers."""

    _gate_count = 3
    _run = staticmethod(gru)

"""The update rules, with PyTorch's options, defaults and formulas. `g` is the gradient."""

import math
from typing import Any

from xtensor._core import elementwise, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._namespace.elementwise import expm1, sqrt
from xtensor.nn import _checks
from xtensor.nn.optim._optimizer import Optimizer, Rate


def _blend(average: Array, value: Array, keep: float) -> None:
    """Move a running average towards `value`."""
    average *= keep
    average += value * (1 - keep)


def _bias_correction(beta: float, updates: Array) -> Array:
    """1 - beta ** updates, without the cancellation that costs float32 four digits."""
    return -expm1(updates * (math.log(beta) if beta else -math.inf))


class SGD(Optimizer):
    """v = momentum * v + (1 - dampening) * g, starting from v = g; then x -= lr * v.

    With `nesterov`, x -= lr * (g + momentum * v).
    """

    def __init__(
        self,
        tree: Any,
        lr: Rate = 1e-3,
        *,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        maximize: bool = False,
    ) -> None:
        self.momentum = self._at_least_zero("momentum", momentum)
        self.dampening, self.nesterov = self._constant("dampening", dampening), nesterov
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs a positive momentum, and no dampening")
        slots = {"momentum_buffer": 0.0} if momentum else {}
        super().__init__(tree, lr, weight_decay, maximize, slots)

    def _factors(self, lr: Array, updates: Array) -> tuple[Array, ...]:
        return lr, updates

    def _update(
        self, x: Array, g: Array, lr: Array, updates: Array, momentum_buffer: Array | None = None
    ) -> None:
        g = self._decayed(x, g)
        if (velocity := momentum_buffer) is not None:
            velocity *= self.momentum
            if self.dampening:
                velocity += elementwise.where(updates == 1, g, g * (1 - self.dampening))
            else:
                velocity += g
            g = g + velocity * self.momentum if self.nesterov else velocity
        elif self.momentum:
            raise ValueError("SGD: momentum was 0 when the optimizer was made; make a new one")
        x -= g * lr


class Adam(Optimizer):
    """x -= lr * m / (sqrt(v) + eps), for bias-corrected running averages m of g and v of g².

    With `amsgrad`, v is the largest such average so far.
    """

    def __init__(
        self,
        tree: Any,
        lr: Rate = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        maximize: bool = False,
    ) -> None:
        first, second = (self._at_least_zero("each of betas", beta, below=1) for beta in betas)
        self.betas = first, second
        self.eps = self._at_least_zero("eps", eps)
        names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(amsgrad)]
        super().__init__(tree, lr, weight_decay, maximize, dict.fromkeys(names, 0.0))

    def _factors(self, lr: Array, updates: Array) -> tuple[Array, ...]:
        # Both corrections go into the rate and eps, which saves two passes over each weight.
        root = sqrt(_bias_correction(self.betas[1], updates))
        return lr, lr * root / _bias_correction(self.betas[0], updates), root * self.eps

    def _decay(self, x: Array, g: Array, lr: Array) -> Array:
        return self._decayed(x, g)

    def _update(
        self,
        x: Array,
        g: Array,
        lr: Array,
        rate: Array,
        eps: Array,
        exp_avg: Array,
        exp_avg_sq: Array,
        max_exp_avg_sq: Array | None = None,
    ) -> None:
        g = self._decay(x, g, lr)
        _blend(exp_avg, g, self.betas[0])
        _blend(exp_avg_sq, g**2, self.betas[1])
        if max_exp_avg_sq is not None:
            elementwise.update(ops.MAXIMUM, max_exp_avg_sq, exp_avg_sq)
            exp_avg_sq = max_exp_avg_sq
        x -= exp_avg / (sqrt(exp_avg_sq) + eps) * rate


class AdamW(Adam):
    """`Adam` whose weight decay bypasses the averages: first x *= 1 - lr * weight_decay."""

    def __init__(
        self,
        tree: Any,
        lr: Rate = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            tree,
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )

    def _decay(self, x: Array, g: Array, lr: Array) -> Array:
        if self.weight_decay:
            x *= 1 - lr * self.weight_decay
        return g


class Adagrad(Optimizer):
    """x -= lr / (1 + earlier updates * lr_decay) * g / (sqrt(s) + eps), for the sum s of g²."""

    def __init__(
        self,
        tree: Any,
        lr: Rate = 1e-2,
        *,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        maximize: bool = False,
    ) -> None:
        self.lr_decay = self._at_least_zero("lr_decay", lr_decay)
        self.eps = self._at_least_zero("eps", eps)
        start = self._at_least_zero("initial_accumulator_value", initial_accumulator_value)
        super().__init__(tree, lr, weight_decay, maximize, {"sum": start})

    def _factors(self, lr: Array, updates: Array) -> tuple[Array, ...]:
        return (lr / (1 + (updates - 1) * self.lr_decay) if self.lr_decay else lr,)

    def _update(self, x: Array, g: Array, lr: Array, sum: Array) -> None:
        g = self._decayed(x, g)
        sum += g**2
        x -= g / (sqrt(sum) + self.eps) * lr


class Adadelta(Optimizer):
    """x -= lr * d, where d = g * sqrt((u + eps) / (v + eps)) for running averages of d² and g²."""

    def __init__(
        self,
        tree: Any,
        lr: Rate = 1.0,
        *,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        maximize: bool = False,
    ) -> None:
        self.rho = _checks.fraction("Adadelta", "rho", rho)
        self.eps = self._at_least_zero("eps", eps)
        super().__init__(tree, lr, weight_decay, maximize, {"square_avg": 0.0, "acc_delta": 0.0})

    def _update(self, x: Array, g: Array, lr: Array, square_avg: Array, acc_delta: Array) -> None:
        g = self._decayed(x, g)
        _blend(square_avg, g**2, self.rho)
        delta = sqrt(acc_delta + self.eps) / sqrt(square_avg + self.eps) * g
        _blend(acc_delta, delta**2, self.rho)
        x -= delta * lr


class RMSprop(Optimizer):
    """x -= lr * g / (sqrt(v) + eps), for the running average v of g², with optional momentum.

    If `centered`, the square of the running average of g is taken from v.
    """

    def __init__(
        self,
        tree: Any,
        lr: Rate = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        maximize: bool = False,
    ) -> None:
        self.alpha = _checks.fraction("RMSprop", "alpha", alpha)
        self.eps = self._at_least_zero("eps", eps)
        self.momentum = self._at_least_zero("momentum", momentum)
        used = {"square_avg": True, "grad_avg": centered, "momentum_buffer": momentum}
        super().__init__(tree, lr, weight_decay, maximize, {k: 0.0 for k in used if used[k]})

    def _update(
        self,
        x: Array,
        g: Array,
        lr: Array,
        square_avg: Array,
        grad_avg: Array | None = None,
        momentum_buffer: Array | None = None,
    ) -> None:
        g = self._decayed(x, g)
        _blend(square_avg, g**2, self.alpha)
        if grad_avg is not None:
            _blend(grad_avg, g, self.alpha)
            # Under a steady gradient, rounding can take the variance below zero.
            square_avg = elementwise.binary(ops.MAXIMUM, square_avg - grad_avg**2, 0.0)
        change = g / (sqrt(square_avg) + self.eps)
        if momentum_buffer is not None:
            momentum_buffer *= self.momentum
            momentum_buffer += change
            change = momentum_buffer
        elif self.momentum:
            raise ValueError("RMSprop: momentum was 0 when the optimizer was made; make a new one")
        x -= change * lr

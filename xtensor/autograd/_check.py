"""A test of derivatives against finite differences."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dtypes, trees
from xtensor._core.array import Array
from xtensor._core.errors import GradientError
from xtensor._core.exchange import to_numpy
from xtensor._namespace.conversion import asarray
from xtensor.autograd._rebinding import Rebinding
from xtensor.autograd._recording import as_floating, differentiable
from xtensor.autograd._transforms import jvp, vjp

Function = Callable[..., Any]


def check_grad(
    f: Function,
    *args: Any,
    order: int = 1,
    check_jvp: bool = True,
    step: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args` match central differences.

    `vjp` and `jvp` are checked along a random direction for each array in `args`, and so are
    their own derivatives up to `order`. Use float64: in float32 only gross errors show, and
    halves are refused. `jvp` differentiates a custom backward rule, so set `check_jvp=False` if
    that is your own kernel.
    """
    args = trees.map_leaves(
        lambda x: x if x is None or isinstance(x, trees.Stateful) else as_floating("check_grad", x),
        args,
    )
    inputs = trees.owned(differentiable(args))
    _refuse_halves("an argument", inputs.values())
    is_single = any(dtypes.real_of(x._dtype) is dtypes.float32 for x in inputs.values())
    step = step or (1e-2 if is_single else 1e-5)
    rtol = rtol or (2e-2 if is_single else 1e-5)
    random = np.random.default_rng(seed)

    def noise(x: Any) -> Array | None:
        if x is None or x._dtype.kind not in "fc":
            return None
        real, imaginary = random.normal(size=(2, *x._shape))
        values = real + 1j * imaginary if x._dtype.kind == "c" else real
        return asarray(values, dtype=x._dtype, device=x.device, copy=True)

    for level in range(1, order + 1):
        output, pullback = vjp(f, *_moved(args, None, None))
        _refuse_halves("a result", trees.leaves(output))
        cotangent = trees.map_leaves(noise, output)
        gradients = pullback(cotangent)
        for path, x in inputs.items():
            direction: Any = noise(x)
            tangents = _only(differentiable(args), x, direction)
            slopes, doubt = _differences(f, args, x, direction, step)
            allowed = rtol * np.abs(slopes).max(initial=0) + doubt
            where = f"order {level}, argument {path}"
            pairs = zip(trees.leaves(gradients), trees.leaves(tangents), strict=True)
            backward = sum(np.vdot(_flat(g), _flat(v)).real for g, v in pairs if v is not None)
            weights = _flat(cotangent)
            limit = allowed * np.linalg.norm(weights)
            _compare(f"vjp ({where})", np.array([backward]), np.vdot(weights, slopes).real, limit)
            if check_jvp:
                _compare(f"jvp ({where})", _forward(f, args, tangents), slopes, allowed)
        f = _with_pullback(f, cotangent)


def _refuse_halves(role: str, arrays: Iterable[Any]) -> None:
    """The allowance for their rounding would be so wide that a wrong derivative passes."""
    for x in arrays:
        if isinstance(x, Array) and x._dtype._is_half:
            raise TypeError(
                f"check_grad: {role} is {x._dtype}, which is too coarse for finite differences; "
                "check the function in float64, which autocast leaves alone"
            )


def _forward(f: Function, args: tuple[Any, ...], tangents: Any) -> NDArray[Any]:
    try:
        return _flat(jvp(f, _moved(args, None, None), tangents)[1])
    except GradientError as error:
        error.add_note("jvp differentiates backward rules; check_jvp=False checks vjp alone")
        raise


def _differences(
    f: Function, args: tuple[Any, ...], x: Array, direction: Array, step: float
) -> tuple[NDArray[Any], float]:
    """The slopes of `f` by fourth-order differences, and how far off they may be."""
    values = [_flat(f(*_moved(args, x, direction * (n * step)))) for n in (-2, -1, 1, 2)]
    near, far = (values[2] - values[1]) / (2 * step), (values[3] - values[0]) / (4 * step)
    rounding = np.finfo(x._dtype._numpy).eps * np.abs(values).max(initial=0) / step
    return (4 * near - far) / 3, 20 * rounding + np.abs(near - far).max(initial=0) / 100


def _only(tree: Any, x: Array, direction: Array) -> Any:
    """`tree` with `direction` in place of `x`, and None elsewhere; a Parameter counts once."""
    left = [direction]

    def leaf(each: Any) -> Array | None:
        if each is not x or not left:
            return None
        return left.pop() if isinstance(x, trees.Parameter) else direction

    return trees.map_leaves(leaf, tree)


def _with_pullback(f: Function, cotangent: Any) -> Function:
    def gradients(*args: Any) -> Any:
        # Tying the cotangent to the output also checks the rules as functions of `g`.
        output, pullback = vjp(f, *args)
        weights = iter(trees.leaves(cotangent))

        def weighted(y: Any) -> Any:
            weight = next(weights)
            return None if weight is None else weight * (1 + y / (1 + abs(y) ** 2))

        return pullback(trees.map_leaves(weighted, output))

    return gradients


def _moved(args: tuple[Any, ...], x: Array | None, shift: Array | None) -> Any:
    """A copy of `args`, so that their state stays as it is, with `x` moved by `shift`."""
    memo: dict[int, Any] = {}  # which keeps tied Parameters together

    def replace(each: Array) -> Array:
        twin = copy.deepcopy(each, memo)
        if each is x:
            twin += shift
        return twin

    return Rebinding(replace).copy(args)


def _flat(tree: Any) -> NDArray[Any]:
    arrays = [x for x in trees.leaves(tree) if x is not None and x._dtype.kind in "fc"]
    return np.concatenate([np.zeros(0), *(to_numpy(x).ravel() for x in arrays)])


def _compare(what: str, got: NDArray[Any], want: Any, limit: float) -> None:
    errors = np.abs(got - want)
    if not (errors <= limit).all():
        worst = np.argmax(errors)
        raise AssertionError(
            f"check_grad: {what} gives {got[worst]}, but finite differences give "
            f"{np.ravel(want)[worst]}; the allowed difference is {limit:.3g}"
        )

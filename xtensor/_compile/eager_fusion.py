"""Functions of `nn` that are one kernel on a GPU in eager code too, and so are their gradients.

Which way a call takes depends only on its arguments' layouts, never on earlier calls, so a resumed
run has the bits of an unbroken one.
"""

import functools
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

from xtensor._backends.kernels import render_gpu
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.schedule import VECTOR, is_worth_one_kernel
from xtensor._compile.profiler import wants_each_op
from xtensor._compile.single_kernel import SingleKernel, UnfitError
from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.dispatch import interceptor
from xtensor._core.primitives import Primitive
from xtensor._graph.dataflow import Value
from xtensor._graph.tracer import Tracer
from xtensor.autograd import vjp
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._rules.define import follow_results
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape

F = TypeVar("F", bound=Callable[..., Any])
_SETTINGS = (int, float, bool, str, tuple, type(None))


class _Launch:
    """The kernel of `function` for arguments with the layouts of `args`."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        arrays = [x for x in args if isinstance(x, Array)]
        if not all(x.size for x in arrays):
            raise UnfitError
        backend: Any = arrays[0].device._backend
        tracer, limits = Tracer(), backend.runtime.limits
        inputs = [Value(x._shape, x._dtype, x.device) for x in arrays]
        traced = map(tracer.array, inputs)
        interceptor.set(tracer)
        result = function(*[next(traced) if isinstance(x, Array) else x for x in args])
        results = [result] if isinstance(result, Array) else result
        single = SingleKernel(tracer.nodes, inputs, arrays, list(map(tracer.view, results)))
        if not is_worth_one_kernel(single.kernel, limits):
            raise UnfitError
        self._plan = render_gpu.plan(
            single.kernel,
            limits,
            aligned=all(x._offset % VECTOR == 0 for x in arrays),
            exact=False,
            scalar_words=len(single.scalars) // 8,
        )
        for each in self._plan.passes:
            if not limits.takes(len(each.pointers), single.scalars + each.words):
                raise UnfitError
        self._scalars, self._outputs = single.scalars, single.outputs
        self._results = 0 if isinstance(result, Array) else slice(len(results))

    def __call__(self, backend: Launcher, args: tuple[Any, ...]) -> Any:
        outputs = tuple(
            [backend.empty(shape=each.shape, dtype=each.dtype) for each in self._outputs]
        )
        arrays = [x for x in args if isinstance(x, Array)]
        backend.run_plan(self._plan, (*arrays, *outputs), self._scalars)
        return outputs[self._results]


class _Fused(Primitive):
    """A function as one primitive. Its gradient is another, which computes it again on the way."""

    def __init__(self, name: str, function: Callable[..., Any], is_idempotent: bool) -> None:
        super().__init__(name, None, register=False)
        self._function, self._is_idempotent = function, is_idempotent
        RULES[self] = self._rule

    def call(self, *args: Any) -> Any:
        """The function's result. Its first argument is an array."""
        device, hook = args[0]._storage.device, interceptor.get()
        if device.kind == "cpu" or (hook and wants_each_op(hook)):
            return self._function(*args)
        key: tuple[Any, ...] = (self,)
        for x in args:
            if isinstance(x, Array) and x._storage.device is device:
                key += (x._dtype, x._shape, x._strides, x._offset % VECTOR)
            elif type(x) in _SETTINGS:
                key += (repr(x),)
            else:
                return self._function(*args)
        launch = device._backend.shortcuts.get(key)
        if launch is None:
            try:
                # In a context of its own, so that no Ctrl-C can leave the tracer switched on.
                launch = copy_context().run(_Launch, self._function, args)
            except UnfitError:
                launch = False
            device._backend.remember(key, launch)
        if not launch:
            return self._function(*args)
        return dispatch.run(self, device, args, {"launch": launch})

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return params["launch"](backend, operands)

    def _rule(
        self, tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> Step:
        places = [tape.place(x) for x in operands]
        wanted = tuple([n for n, place in enumerate(places) if place is not None])
        given = (result,) if self._is_idempotent else operands
        kept = [save(x) if isinstance(x, Array) else x for x in given]
        take = follow_results(tape, result)

        def step(cotangents: Cotangents) -> None:
            if (g := take(cotangents)) is not None:
                gs = g if type(g) is tuple else (g,)
                shares = self._gradient.call(*map(restore, kept), *gs, len(kept), wanted)
                for number, share in zip(wanted, shares, strict=True):
                    cotangents.add(places[number], share, is_new=True)  # type: ignore[arg-type]

        return step

    @functools.cached_property
    def _gradient(self) -> "_Fused":
        def gradient(*everything: Any) -> Any:
            *values, count, wanted = everything

            def of_wanted(*arrays: Array) -> Any:
                args = values[:count]
                for number, x in zip(wanted, arrays, strict=True):
                    args[number] = x
                result = self._function(*args)
                return (result,) if isinstance(result, Array) else result

            return vjp(of_wanted, *(values[number] for number in wanted))[1](values[count:])

        return _Fused(f"{self.name} gradient", gradient, False)


def fused(name: str, *, is_idempotent: bool = False) -> Callable[[F], F]:
    """Make one kernel of a function that gives a new array, or a tuple of new arrays.

    It takes an array, and then arrays and settings, all by position. Where `SingleKernel` refuses
    it, it runs op by op. The gradient of one that `is_idempotent` can be taken at its result, so
    the argument need not be kept.
    """
    return lambda function: _Fused(name, function, is_idempotent).call  # type: ignore[return-value]

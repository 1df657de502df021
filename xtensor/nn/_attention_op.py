"""Attention as one step of a graph. It keeps no weights: its gradient computes them again.

A GPU has kernels for both passes. Anywhere else, and for other derivatives, it runs by blocks.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Self

from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.backend import Backend
from xtensor._core.composite import recorders_of
from xtensor._core.device import Device
from xtensor._core.elementwise import fill
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.dataflow import Value
from xtensor._graph.nested import Flags
from xtensor.autograd._graphs import Differentiable, Optional, Recorded
from xtensor.autograd._tape import Tape
from xtensor.nn import _attention_blocks as blocks


class _Pass(Differentiable):
    """Its operands are the `arrays` of `Operands`, and whatever a subclass adds."""

    is_program, is_linear, only_launches = False, True, True

    def __init__(self, name: str, form: Form, given: Operands, outputs: list[Value]) -> None:
        super().__init__(name, outputs)
        self.form, self._count = form, sum(form.present)
        self._has_kernels = len(outputs) == 3 and given.query.device._backend.attends(
            given, is_backward=isinstance(self, _Gradient)
        )
        # On cpu an offset can be read, and then the keys beyond it are left alone.
        self._reads_offsets = given.offsets is not None and given.query.device.kind == "cpu"

    @property
    def signature(self) -> Hashable:
        return self.name, self.form, len(self.outputs)

    @property
    def is_inlined(self) -> bool:  # type: ignore[override]
        return not (self._has_kernels or self._reads_offsets)

    def prepared(self, operands: Sequence[Array]) -> list[Array]:
        return list(operands)

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if self._has_kernels:
            return self._by_kernels(backend, operands)
        with dispatch.intercepting(None):
            return tuple(self.spelled_out([x._over(x._storage.alias()) for x in operands]))

    def _by_kernels(self, backend: Any, operands: Sequence[Array]) -> tuple[Array, ...]:
        raise NotImplementedError

    def _like(self, operands: Sequence[Array]) -> "_Pass":
        """The same pass for operands of another batch size."""
        raise NotImplementedError

    def on(self, device: Device) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self), outputs=[Value(y.shape, y.dtype, device) for y in self.outputs]
        )
        twin._has_kernels = False
        return twin

    def batched(self, size: int, operands: list[Array], mapped: Flags) -> tuple[list[Array], Flags]:
        """The rows are a larger batch."""
        batch, flags = self.outputs[0].shape[0], (True,) * len(self.outputs)
        if not size:
            return [fill((0, *y.shape), 0, y.dtype, y.device) for y in self.outputs], flags

        def merged(number: int, x: Array, has_rows: bool) -> Array:
            if self._is_shared_mask(number) and not has_rows and len(x) == 1:
                return x
            x = with_rows(x, has_rows, size)
            x = views.broadcast(x, (size, batch, *x._shape[2:]))
            return views.reshape(x, (size * batch, *x._shape[2:]))

        larger = [merged(n, *pair) for n, pair in enumerate(zip(operands, mapped, strict=True))]
        results = []
        for x, y in zip(self._like(larger)(larger), self.outputs, strict=True):
            x = views.reshape(x, (size, batch, *y.shape[1:]))
            results.append(x if y.shape[0] == batch else x.sum(1, keepdims=True))
        return results, flags

    def _is_shared_mask(self, number: int) -> bool:
        return number == 3 and self.form.present[3] and len(self.outputs) == 3


class Attention(_Pass):
    """Its results are an `Outcome`."""

    def __init__(self, form: Form, given: Operands) -> None:
        query, rows = given.query, given.query._shape[:3]
        result = Value(form.stored((*rows, given.value._shape[3])), query._dtype, query.device)
        numbers = [Value(rows, query._dtype._wide, query.device) for _ in range(2)]
        super().__init__("attention", form, given, [result, *numbers])

    def __call__(self, operands: Sequence[Array]) -> Sequence[Array]:
        inner = max(recorders_of(operands), key=lambda each: each.serial, default=None)
        if inner is None or isinstance(inner, Tape):
            return super().__call__(operands)
        return self.spelled_out(operands)

    def _like(self, operands: Sequence[Array]) -> _Pass:
        return Attention(self.form, self.form.operands(operands))

    def spelled_out(self, operands: Sequence[Array]) -> Sequence[Array]:
        return blocks.forward(self.form, self.form.operands(operands))

    def for_any_size(self, operands: Sequence[Array]) -> Sequence[Array]:
        result, _ = blocks.Block(self.form, self.form.operands(operands)).by_softmax()
        unread = (fill(y.shape, 0, y.dtype, y.device) for y in self.outputs[1:])
        return [views.contiguous(self.form.turned(result)), *unread]

    def _by_kernels(self, backend: Any, operands: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(backend.attention(self.form, self.form.operands(operands)))

    def forward(self, inputs: tuple[Array, ...], wanted: Flags, later: int) -> Recorded:
        outputs = self(inputs)
        return Recorded(outputs, (True, False, False), (*inputs, *outputs), self._pull)

    def _pull(self, kept: Sequence[Array], gs: Optional, wanted: Flags) -> Optional:
        form, (g,) = self.form, gs
        assert g is not None
        by_mask = form.present[3] and wanted[3]
        found = _Gradient(form, form.operands(kept), by_mask)([*kept, g])
        shares: list[Array | None] = [*map(form.turned, found[:3]), *found[3:]]
        return shares + [None] * (len(wanted) - len(shares))


class _Gradient(_Pass):
    """It also takes the outcome and the result's gradient, and gives as `blocks.backward`."""

    def __init__(self, form: Form, given: Operands, by_mask: bool) -> None:
        outputs = [Value(form.stored(x._shape), x._dtype, x.device) for x in given.arrays[:3]]
        outputs += [Value(x._shape, x._dtype, x.device) for x in given.arrays[3 : 3 + by_mask]]
        super().__init__("attention gradient", form, given, outputs)

    def __call__(self, operands: Sequence[Array]) -> Sequence[Array]:
        return self.spelled_out(operands) if recorders_of(operands) else self.compute((*operands,))

    def _like(self, operands: Sequence[Array]) -> _Pass:
        return _Gradient(self.form, self.form.operands(operands), len(self.outputs) > 3)

    def spelled_out(self, operands: Sequence[Array]) -> Sequence[Array]:
        form, by_mask = self.form, len(self.outputs) > 3
        return blocks.backward(form, form.operands(operands), form.turned(operands[-1]), by_mask)

    def for_any_size(self, operands: Sequence[Array]) -> Sequence[Array]:
        form, g = self.form, self.form.turned(operands[-1])
        return blocks.backward(
            form, form.operands(operands), g, len(self.outputs) > 3, at_once=True
        )

    def _by_kernels(self, backend: Any, operands: Sequence[Array]) -> tuple[Array, ...]:
        given, outcome = self.form.operands(operands), Outcome(*operands[self._count : -1])
        return tuple(backend.attention_gradient(self.form, given, outcome, operands[-1]))

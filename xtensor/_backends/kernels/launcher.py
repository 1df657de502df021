"""Where the launches of a GPU back end go: to the device's queue, or onto a command list."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

from xtensor._backends.commands import CommandList, Unbuilt, placeholder
from xtensor._backends.kernels import source
from xtensor._backends.kernels.gpu_passes import Plan
from xtensor._backends.kernels.runtime import Faults, Launch, Runtime, planned
from xtensor._backends.kernels.schedule import Limits, ceil_div
from xtensor._backends.kernels.specialization import EARLY_LAYOUTS, Specializer
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.storage import Storage


def eager_specializer(*, is_hot: bool) -> Specializer:
    """What chooses the kernels of an eager op on one layout."""
    return Specializer(None if is_hot else EARLY_LAYOUTS)


class Launcher:
    """Allocates and launches at once; or if it has `commands`, only notes that down."""

    def __init__(
        self, runtime: Runtime, faults: Faults, commands: CommandList | None = None
    ) -> None:
        self.runtime, self.faults, self.commands = runtime, faults, commands
        self.device = faults.buffer.device
        self.specializer = Specializer() if commands is None else commands.specializer
        self.tunes = commands is not None and commands.tunes

    def empty(self, *, shape: Shape, dtype: DType) -> Array:
        """An array for launches to fill."""
        if self.commands is not None:
            return placeholder(shape, dtype, self.device)
        size = math.prod(shape)
        buffer = self.runtime.allocate(size * dtype.itemsize or 1)
        storage = Storage(buffer, size, dtype, self.device)
        return Array(storage, dtype, shape, contiguous_strides(shape))

    def submit(self, launch: Launch | Unbuilt, *arrays: Array) -> None:
        """Queue `launch(*arrays)`."""
        if self.commands is not None:
            self.commands.add(launch, *arrays)
        else:
            assert not isinstance(launch, Unbuilt)
            launch(*arrays)

    def expect_fault(self) -> None:
        """Note that the last launch may write to the fault buffer."""
        if self.commands is not None:
            self.commands.faults.add(self.faults)
        else:
            self.faults.may_be_set = True

    def run_template(
        self,
        name: str | tuple[str, ...],
        threads: int,
        arrays: dict[str, Array],
        numbers: dict[str, int],
        *,
        exact: bool = False,
        group_size: int | None = None,
        **settings: Any,
    ) -> None:
        """Launch the kernel in the template file `name` with at least `threads` threads.

        It sees `arrays` as pointers and `numbers` as constants, which may be written into its
        source if `exact`. `$T` is the first array's dtype; `settings` fill the other placeholders.
        Whoever gives a `group_size` has to call it in `planned`.
        """
        if not threads:
            return
        pointers = tuple((key, x._dtype) for key, x in arrays.items())

        def kernel(limits: Limits) -> Launch | Unbuilt:
            size = group_size or limits.group_size
            text = source.from_template(
                limits.dialect, name, pointers, tuple(numbers), tuple(settings.items()), size
            )
            words = struct.pack(f"{len(numbers)}q", *numbers.values())
            if exact:
                text, words = self.specializer.form(text, words, len(arrays), limits)
            return self._kernel(text, ceil_div(threads, size), size, words)

        limits = self.runtime.limits
        self.submit(kernel(limits) if group_size else planned(kernel, limits), *arrays.values())

    def _kernel(self, text: str, groups: int, size: int, words: bytes) -> Launch | Unbuilt:
        runtime = self.runtime
        if self.commands is None:
            return functools.partial(runtime.launch, runtime.program(text), groups, size, words)
        runtime.refuse_if_too_large(text)
        return Unbuilt(
            runtime.program,
            text,
            lambda program: functools.partial(runtime.launch, program, groups, size, words),
        )

    def run_plan(self, plan: Plan, arrays: Sequence[Array], scalars: bytes = b"") -> Plan:
        """Launch a generated kernel, and give the plan that was followed in the end."""

        def kernels(limits: Limits) -> tuple[Plan, list[Launch | Unbuilt]]:
            own, launches = plan if limits is plan.limits else plan.again(limits), []
            for each in own.passes:
                text, words = each.source, scalars + each.words
                if each.exact:
                    pointers = len(each.pointers) + each.raises
                    text, words = self.specializer.form(text, words, pointers, limits)
                launches.append(self._kernel(text, each.groups, limits.group_size, words))
            return own, launches

        # All are built first, since one may write to its operands.
        plan, launches = planned(kernels, plan.limits)
        if plan.scratch:
            arrays = [*arrays, *(self.empty(shape=(n,), dtype=dtype) for n, dtype in plan.scratch)]
        for launch, each in zip(launches, plan.passes, strict=True):
            used = [arrays[pointer] for pointer in each.pointers]
            if each.raises:
                self.submit(launch, *used, self.faults.buffer)
                self.expect_fault()
            else:
                self.submit(launch, *used)
        return plan

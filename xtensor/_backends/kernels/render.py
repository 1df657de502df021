"""The statements of a kernel that read the same on every device."""

from collections.abc import Sequence

from xtensor._backends.kernels import source
from xtensor._backends.kernels.ir import COMBINERS, Kernel, Step
from xtensor._core import primitives

NO_POSITION = "(i64)0x7fffffffffffffffL"


class Renderer:
    """Collects lines of C, and knows which steps each loop over the reduced axes needs."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.levels, self.varies = kernel.phases()
        self.lines: list[str] = []
        self._depth = 1
        # Loop number n completes the reductions of level n. The last loop also makes the stores
        # along the rows: in an earlier one they could overwrite what a later one reads.
        self.sweeping = [store for store in kernel.stores if kernel.sweeps(store.access)]
        count = max(*self.levels, *(self.levels[store.step] + 1 for store in self.sweeping), 0)
        self.loops = [
            [arg for number in self.reductions(level) for arg in kernel.steps[number].args]
            for level in range(1, count + 1)
        ]
        if self.sweeping:
            self.loops[-1] += [store.step for store in self.sweeping]

    def emit(self, *lines: str) -> None:
        """Add lines, indented by their braces."""
        for line in lines:
            self._depth -= line.startswith("}")
            self.lines.append("    " * self._depth + line)
            self._depth += line.endswith("{")

    def reductions(self, level: int) -> list[int]:
        """The reduce steps that loop number `level` completes."""
        steps = enumerate(self.kernel.steps)
        return [n for n, step in steps if step.kind == "reduce" and self.levels[n] == level]

    def row_steps(self, level: int) -> list[int]:
        """The steps with one value to a row that can be computed after loop number `level`."""
        return [
            number
            for number, step in enumerate(self.kernel.steps)
            if self.levels[number] == level and not self.varies[number] and step.kind != "reduce"
        ]

    def column_steps(self, roots: list[int], known: frozenset[int] = frozenset()) -> list[int]:
        """The steps that a loop has to compute in order to have `roots`."""
        needed = set(roots)
        for number in reversed(range(len(self.kernel.steps))):
            if number in needed and self.varies[number] and number not in known:
                needed.update(self.kernel.steps[number].args)
        return [n for n in sorted(needed) if self.varies[n] and n not in known]

    def repeated_steps(self) -> list[int]:
        """The steps that several loops need."""
        needs = [number for roots in self.loops for number in self.column_steps(roots)]
        return [number for number in sorted(set(needs)) if needs.count(number) > 1]

    def is_costly(self, number: int) -> bool:
        """Whether a step is better kept than computed again."""
        step = self.kernel.steps[number]
        return step.kind == "compute" and bool(step.op.costly)

    def load(self, step: Step, address: str, names: list[str]) -> str:
        """C for a load step whose arguments are called `names`."""
        assert step.access
        element = f"p{step.access.pointer}[{address}]"
        return f"{names[0]} ? {element} : {names[1]}" if names else element

    def formula(self, step: Step, names: list[str]) -> str:
        """C for a constant, scalar or compute step whose arguments are called `names`."""
        return formula(step, names, self.kernel.steps)


def formula(step: Step, names: list[str], steps: Sequence[Step]) -> str:
    """As `Renderer.formula`, for one of `steps`."""
    if step.kind == "constant":
        return source.literal(step.value, step.dtype)
    if step.kind == "scalar":
        return source.from_words(step.value, step.dtype)
    return source.expression(step.op, names, steps[step.args[-1]].dtype, step.dtype)


def combine(step: Step, total: list[str], term: list[str]) -> str:
    """A statement that takes `term` into `total`. Each is a value, or a value and its position."""
    if not step.op.gives_position:
        formula = source.expression(COMBINERS[step.op], [total[0], term[0]], step.dtype, step.dtype)
        return f"{total[0]} = {formula};"
    (best, best_at), (value, at) = total, term
    beats = ">" if step.op is primitives.ARGMAX else "<"
    wins = f"{value} {beats} {best} || ({value} == {best} && {at} < {best_at})"
    if step.dtype.kind == "f":
        wins += f" || ({value} != {value} && ({best} == {best} || {at} < {best_at}))"
    return f"if ({wins}) {{ {best} = {value}; {best_at} = {at}; }}"

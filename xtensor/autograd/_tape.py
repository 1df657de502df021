"""The record of one differentiated call, and the walk back over it."""

from collections.abc import Callable, Iterable
from typing import Any

from xtensor._core.array import Array
from xtensor._core.errors import GradientError
from xtensor._core.origin import user_line
from xtensor._core.precision import without_autocast
from xtensor._core.primitives import CALL, Primitive
from xtensor.autograd._cotangents import Cotangents, Place, Slot
from xtensor.autograd._reads import REACH, with_marks
from xtensor.autograd._recorder import Recorder

# Takes the gradients of one operation's results, and adds those of its operands.
Step = Callable[[Cotangents], None]
# Given (tape, operands, params, result): the step for one operation, or None if it needs none.
Rule = Callable[["Tape", tuple[Any, ...], dict[str, Any], Any], Step | None]
RULES: dict[Primitive, Rule] = {}


class Tape(Recorder[Slot]):
    """Keeps a step for each operation, for the backward pass."""

    slot_type = Slot

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._is_watching = False
        self.is_linear = True  # the backward pass is sure to be, in the gradient that it gets

    def watch(self, result: Array) -> Place:
        """Note which elements of a followed result get read, for `was_read`."""
        place = self.place(result)
        assert place is not None
        place.slot.reach, self._is_watching = REACH, True
        return place

    def record(
        self, primitive: Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> None:
        if isinstance(result, Array) and result._dtype.kind not in "fc":
            return
        if primitive not in RULES:
            raise GradientError(
                f"{primitive.name} has no derivative; give it a gradient, or call it on "
                "xt.stop_gradient(x)"
            )
        step = RULES[primitive](self, operands, params, result)
        if step is not None:
            if self._is_watching:
                step = with_marks(self, primitive, operands, result, step)
            if primitive is CALL:
                self.is_linear &= params.get("is_linear", True)
            self.add(params["name"] if primitive is CALL else primitive.name, step)

    def add(self, name: str, step: Step) -> None:
        """Append the step for the operation `name`."""
        if self._detector is not None:
            step = self._detector.watched(step, name, user_line())
        self.steps.append(step)

    def close(self) -> list[Step]:
        """Stop recording, and hand over the steps, to which no storage then refers."""
        steps, self.steps, self.is_open = self.steps, [], False
        return steps


@without_autocast
def walk_back(steps: list[Step], seeds: Iterable[tuple[Place, Array]]) -> Cotangents:
    """Run the steps from last to first. Each is removed, which frees the values it saved."""
    cotangents = Cotangents()
    for place, g in seeds:
        cotangents.seed(place, g)
    while steps:
        steps.pop()(cotangents)
    return cotangents

"""What the two modes of differentiation have in common: they follow storages."""

import itertools
from typing import Any, Generic, TypeVar

from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.errors import GradientError
from xtensor._core.primitives import Primitive
from xtensor._core.storage import Storage
from xtensor.autograd._anomalies import Detector
from xtensor.autograd._cotangents import Place, Slot

S = TypeVar("S", bound=Slot)
_serials = itertools.count()


class Recorder(Generic[S]):
    """Follows the storages that depend on the differentiated arguments."""

    slot_type: type[S]
    order = 1  # how many derivatives a trace has to be ready for

    def __init__(self) -> None:
        self.is_open = True
        self.serial = next(_serials)  # of two open recorders, the inner one has the higher
        hook = dispatch.interceptor.get()
        detector = hook.find(Detector) if hook else None
        self._detector = None if detector is None or detector.is_paused else detector

    def record(
        self, primitive: Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> None:
        """Take in an operation of which it follows some operand."""
        raise NotImplementedError

    def follow(self, storage: Storage) -> S:
        """Start to follow a storage."""
        slot = self.slot_type(storage)
        storage.slots = {**storage.slots, self: slot} if storage.slots else {self: slot}
        return slot

    def place(self, x: Any) -> Place | None:
        """Where the derivative of `x` is kept; None if it needs none."""
        if not isinstance(x, Array):
            return None
        storage = x._storage
        slots = storage.slots
        if slots is None or self not in slots:
            return None
        if x._dtype is not storage.dtype and not views.holds_its_numbers(x):
            raise GradientError(
                f"the bits of a differentiated {storage.dtype} array have no gradient as "
                f"{x._dtype}; take the view of xt.stop_gradient(x) instead"
            )
        return Place(slots[self], x._dtype, x._shape, x._strides, x._offset)

    def written(self, target: Array) -> Place:
        """The place of a view that a followed array is written to."""
        if self.place(target) is None:
            if not views.holds_its_numbers(target):
                raise GradientError(
                    f"a {target._dtype} view of {target._storage.dtype} memory cannot carry a "
                    "gradient; write to an array that was made with that dtype"
                )
            self.follow(target._storage)
        place = self.place(target)
        assert place is not None
        return place

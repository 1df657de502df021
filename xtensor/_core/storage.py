"""The memory behind arrays, and the record of who depends on its contents."""

from __future__ import annotations

import contextvars
import weakref
from typing import TYPE_CHECKING, Any, Protocol

from xtensor._core.locks import new_lock

if TYPE_CHECKING:
    from xtensor._core.array import Array
    from xtensor._core.device import Device
    from xtensor._core.dtypes import DType
    from xtensor._core.mirrors import Mirror
    from xtensor._core.parameter import Ties
    from xtensor._core.primitives import Primitive
    from xtensor._core.terms import Term


class Recorder(Protocol):
    """What the core needs of a gradient tape."""

    is_open: bool

    def record(
        self, primitive: Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Any
    ) -> None:
        """Note that `primitive` gave `result`, or wrote to its first operand."""


# The open recorders that are not to see this thread's ops at present.
hidden = contextvars.ContextVar[tuple[Recorder, ...]]("hidden", default=())


class Dependent(Protocol):
    """Something that needs a storage's present contents later."""

    def detach(self) -> bool:
        """Take a copy now, since the contents are about to change. False to be asked again."""


class Storage:
    """A block of `size` elements on a device, shared by all the views of an array.

    The class attributes are defaults: most storages never set them.
    """

    # For each tape that follows this memory, the slot in which its gradient is collected.
    # The dict is replaced, never changed: aliases and other threads may hold it.
    slots: dict[Any, Any] | None = None
    # For an alias, which is the same memory under another identity, the storage that owns it.
    owner: Storage | None = None
    # For an alias that a traced function gets as an argument, what tells the tracer which.
    region: object = None
    # Another library can write to this memory at any time.
    is_shared = False
    # If that is only so through one NumPy array: our one view of it, whose `base` it is.
    loan: Any = None
    # It is a copy that a `state()` has made, so its owner would not see a write.
    is_snapshot = False
    # For a weight's memory, the Parameters that lie in it.
    ties: Ties | None = None
    # For a generator's counter, the lock that whoever advances it holds.
    turn: Any = None
    # If the memory is a copy that stands for a view, what keeps it level with its source.
    mirror: Mirror | None = None
    # The mirrors that this memory is either side of.
    mirrors: weakref.WeakValueDictionary[int, Mirror] | None = None
    # The views of this memory that are being differentiated, and so must not change.
    locks: list[Array] | None = None
    dependents: list[weakref.ref[Dependent]] | None = None
    # Its present contents, if pending results may refer to them.
    term: Term | None = None
    _prune_at = 64

    def __init__(self, buffer: Any, size: int, dtype: DType, device: Device) -> None:
        self.buffer = buffer
        self.size = size
        self.dtype = dtype
        self.device = device

    @property
    def root(self) -> Storage:
        """The storage that owns the memory."""
        return self.owner or self

    def alias(self) -> Storage:
        """The same memory with a gradient identity of its own."""
        other = object.__new__(type(self))
        other.size, other.dtype, other.device = self.size, self.dtype, self.device
        # Traced storages have none. A pending one has it a moment before it allows the assignment.
        if "buffer" in (own := vars(self)):
            vars(other)["buffer"] = own["buffer"]
        other.owner = self.owner or self
        if self.region is not None:
            other.region = self.region
        return other

    def rejoin(self, source: Storage) -> None:
        """End an alias's own identity: from now on tapes take it for `source`."""
        vars(self)["source"] = source.source if isinstance(source, _Rejoined) else source
        self.__class__ = _Rejoined
        vars(self).pop("slots", None)

    def open_tapes(self) -> list[Any]:
        """The tapes that are following this memory, and not hidden. Closed ones are forgotten."""
        slots = self.slots
        if slots is None:
            return []
        tapes = [tape for tape in slots if tape.is_open]
        if not tapes:
            self.slots = None
        elif len(tapes) < len(slots):
            self.slots = {tape: slots[tape] for tape in tapes}
        return [tape for tape in tapes if tape not in hidden.get()]

    def lock(self) -> Any:
        """`turn`, which is made at its first use."""
        root = self.owner or self
        return root.turn or vars(root).setdefault("turn", new_lock())

    def add_dependent(self, dependent: Dependent) -> None:
        """Have `dependent` told before the contents change, for as long as it lives."""
        if self.dependents is None:
            self.dependents = []
        elif len(self.dependents) > self._prune_at:
            self.dependents = [ref for ref in self.dependents if ref() is not None]
            self._prune_at = 2 * len(self.dependents) + 64
        self.dependents.append(weakref.ref(dependent))

    def detach_dependents(self) -> None:
        """Let everything that needs the present contents copy them."""
        waiting, self.dependents = self.dependents or [], None
        for ref in waiting:
            dependent = ref()
            if dependent is not None and not dependent.detach():
                self.add_dependent(dependent)


class _Rejoined(Storage):
    """A former alias. Arrays over it may live on, and a write through either must reach both.

    It is a class of its own so that `slots` stays a plain attribute of every other storage.
    """

    source: Storage

    @property
    def buffer(self) -> Any:
        return self.source.buffer

    @property
    def slots(self) -> dict[Any, Any] | None:
        return self.source.slots

    @slots.setter
    def slots(self, slots: dict[Any, Any] | None) -> None:
        self.source.slots = slots

    def alias(self) -> Storage:
        other = self.source.alias()
        if self.region is not None:
            other.region = self.region
        return other


def is_tracked(x: Array) -> bool:
    """Whether a gradient is being taken through `x`."""
    return x._storage.slots is not None and x._dtype.kind in "fc" and bool(x._storage.open_tapes())

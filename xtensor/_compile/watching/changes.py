"""What a traced call has changed, found by comparing the ledger's notes with the objects."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from xtensor._compile.watching import natures
from xtensor._compile.watching.ledger import Known, Ledger
from xtensor._compile.watching.natures import Nature, is_plain
from xtensor._compile.watching.places import APPENDED, peek, poke
from xtensor._core import trees
from xtensor._core.origin import Origin
from xtensor._core.stand_in import differences
from xtensor._core.trees import MISSING


class Change(NamedTuple):
    """What the function left at a place."""

    holder: Known
    key: Any
    value: Any
    origin: Origin | None

    @property
    def path(self) -> str:
        """The place, as the user knows it."""
        holder = self.holder
        is_named = holder.nature is not Nature.LIST and is_plain(self.key)
        return holder.style.format(holder.path, self.key) if is_named else holder.path


def changes(ledger: Ledger) -> list[Change]:
    """What a replay has to assign.

    A change that cannot be repeated is an obstacle. One that may be another thread's, or a new
    entry of a cache, makes the ledger unsure: the next trace will find it done.
    """
    found = []
    for known in list(ledger.known.values()):
        for change in _differences(known):
            if _is_the_functions(ledger, change):
                found.append(change)
            else:
                ledger.is_unsure = True
        if known.summary is None:
            continue
        if known.nature is Nature.CACHE:
            ledger.is_unsure |= known.value.cache_info().misses != known.summary
        elif _has_changed(known):
            cause = f"it changes `{known.path}` in a way that cannot be repeated"
            ledger.give_up(cause, known.origin)
    return found


def _differences(known: Known) -> Iterator[Change]:
    value, found = known.value, set()
    if known.children is not None:
        for key, new in differences(value, known.children):
            found.add(key)
            yield Change(known, key, new, known.stores.get(key, known.origin))
    elif known.length is not None:
        yield Change(known, APPENDED, value[known.length :], known.origin)
    elif known.names is not None:
        for name in value.keys() - known.names:
            if name in known.settings or not is_plain(value[name]):
                known.before.setdefault(name, MISSING)
    for key, old in known.before.items() if known.nature is not Nature.LIST else ():
        new = peek(value, key)
        # Assigning what was there counts too, unless a check makes sure that it always is.
        is_blind = key in known.stores and key not in known.checks
        if key not in found and (new is not old or is_blind):
            yield Change(known, key, new, known.stores.get(key, known.origin))


def _is_the_functions(ledger: Ledger, change: Change) -> bool:
    known = change.holder
    if change.key is APPENDED:
        return len(change.value) == known.appended
    if change.key in known.stores or known.is_changed:
        return True
    is_open_to_us = known.names is not None or known.nature is Nature.ARRAY
    return is_open_to_us or (known.is_loose and ledger.changes_unknown)


def _has_changed(known: Known) -> bool:
    if known.nature is Nature.BUFFER:
        return bool(natures.checksum(known.value) != known.summary)
    now = natures.entries(known.value)
    return len(now) != len(known.summary) or not all(map(operator.is_, now, known.summary))


def undo(made: list[Change]) -> None:
    """Put back what was there before."""
    for known, key, *_ in reversed(made):
        value, before = known.value, known.children
        if known.nature is Nature.LIST:
            poke(value, None, value[: known.length] if before is None else [*before.values()])
        elif before is None:
            poke(value, key, known.before[key])
        else:
            for each, old in differences(before, dict(trees.children(value))):
                poke(value, each, old)


def redo(made: list[Change]) -> None:
    """The reverse of `undo`."""
    for change in made:
        poke(change.holder.value, change.key, change.value)

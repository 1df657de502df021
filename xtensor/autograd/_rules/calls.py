"""The derivative of many ops at once: of a compiled function, a fused kernel or a user's rule.

Whoever has computed them, unseen by a recorder, records `CALL` with a tuple of new arrays as its
result, and with these parameters:

- `name`, for messages.
- `kept`: the arrays that the pullback needs, which later writes will not change.
- `pullback(kept, gs, wanted)`: from a gradient or None for each result, and a bool for each
  operand, a gradient or None for each operand. Nothing else may refer to their memory.
- `sums`, if the pullback can add to the gradients that some operands have so far, as a bool for
  each. It then also gets those as `totals`, with None for zeros.
- `is_linear`: False if the pullback may not be linear in `gs`.
- `pushforward(kept, tangents)`, if there is a better way than to transpose the pullback.
"""

import functools
from typing import Any

from xtensor._core.primitives import CALL
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._rules.define import follow_all
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Tape


class _Step:
    __slots__ = ("_kept", "_places", "_pullback", "_results", "_sums")

    def __init__(
        self, tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], results: Any
    ) -> None:
        self._places = tuple(map(tape.place, operands))
        self._pullback, self._kept = params["pullback"], save(params["kept"])
        self._results, self._sums = follow_all(tape, results), params.get("sums")

    def __call__(self, cotangents: Cotangents) -> None:
        if (gs := cotangents.pop_all(self._results)) is not None:
            wanted, pullback = tuple(map(bool, self._places)), self._pullback
            if self._sums:
                pairs = zip(self._places, self._sums, strict=True)
                totals = [cotangents.lend(place) if flag else None for place, flag in pairs]
                pullback = functools.partial(pullback, totals=totals)
            shares = pullback(restore(self._kept), gs, wanted)
            for place, share in zip(self._places, shares, strict=True):
                if place is not None and share is not None:
                    cotangents.add(place, share, is_new=True)


RULES[CALL] = _Step

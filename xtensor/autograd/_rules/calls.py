"""The derivative of many ops at once: of a compiled function, a fused kernel or a user's rule.

Whoever has computed them, unseen by a recorder, records `CALL` with a tuple of new arrays as its
result, and with these parameters:

- `name`, for messages.
- `kept`: the arrays that the pullback needs, which later writes will not change.
- `pullback(kept, gs, wanted)`: from a gradient or None for each result, and a bool for each
  operand, a gradient or None for each operand. Nothing else may refer to their memory.
- `is_linear`: False if the pullback may not be linear in `gs`.
- `pushforward(kept, tangents)`, if there is a better way than to transpose the pullback.
"""

from typing import Any

from xtensor._core.primitives import CALL
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._rules.define import follow_results
from xtensor.autograd._saved import restore, save
from xtensor.autograd._tape import RULES, Step, Tape


def _rule(tape: Tape, operands: tuple[Any, ...], params: dict[str, Any], result: Any) -> Step:
    places = [tape.place(x) for x in operands]
    wanted = tuple([place is not None for place in places])
    pullback, kept, take = params["pullback"], save(params["kept"]), follow_results(tape, result)

    def step(cotangents: Cotangents) -> None:
        if (gs := take(cotangents)) is not None:
            for place, share in zip(places, pullback(restore(kept), gs, wanted), strict=True):
                if place is not None and share is not None:
                    cotangents.add(place, share, is_new=True)

    return step


RULES[CALL] = _rule

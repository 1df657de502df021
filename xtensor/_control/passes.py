"""The gradient of a loop: one loop stacks what is needed, and another goes back over that."""

import itertools
from collections.abc import Sequence

from xtensor._control.body import Body
from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.origin import user_line
from xtensor._graph.dataflow import Dataflow, Value, fill_node
from xtensor._graph.nested import Flags
from xtensor.autograd._graphs import Backward, Memo, Optional, Split, are_given, scattered


def _either(first: Flags, second: Flags) -> Flags:
    return tuple(a or b for a, b in zip(first, second, strict=False))


class Passes(Memo):
    """`forward` is the body with further results. `depends` says which others have a gradient."""

    def __init__(self, body: Body, wanted: Flags, later: int) -> None:
        super().__init__()
        self._body, graph, carried = body, body.graph, body.carried
        while True:  # a part of the state needs a gradient if it does at any step
            split = Split(graph, wanted, later, carried, body.changing)
            state = _either(wanted[:carried], split.depends)
            if state == wanted[:carried]:
                break
            wanted = state + wanted[carried:]
        self._split, self._wanted, self.depends = split, wanted, state + split.depends[carried:]
        read = set(split.backward((True,) * sum(split.depends), later).graph.inputs)
        self._stacked = [*split.saved, *(v for v in graph.inputs[:carried] if v in read)]
        outputs = split.forward.outputs[: len(graph.outputs)] + self._stacked
        forward = Dataflow(graph.inputs, split.forward.nodes, outputs, {})
        self.forward = Body(forward, carried, body.scanned)

    def backward(
        self, kept: Sequence[Array], gs: Optional, totals: Optional, later: int
    ) -> tuple[Body, list[Array], list[int]]:
        """The body of the way back, its operands, and whose gradient each of its results is.

        `kept` has the further results, the scanned arrays and the constants. The gradients of
        those start as `totals`.
        """
        key = are_given(gs), later
        body, seeds, places = self.once(key, lambda: self._backward(*key))
        values = [*self._stacked, *self._body.graph.inputs[self._body.carried :]]
        known: dict[Value, Array | None] = dict(zip(values, kept, strict=True))
        known |= {value: gs[number] for number, value in seeds.items()}
        for value, number in zip(body.graph.inputs[: body.carried], places, strict=False):
            known.setdefault(value, totals[number])
        operands = [
            elementwise.fill(v.shape, 0, v.dtype, v.device) if (x := known.get(v)) is None else x
            for v in body.graph.inputs
        ]
        return body, operands, places

    def _walk_back(self, given: Flags, later: int) -> tuple[Backward, Flags]:
        """The pass, and the outputs that have a gradient at any step."""
        carried, changing = self._body.carried, self._body.changing
        summed = (False,) * changing + self._wanted[changing:]
        while True:
            seeded = tuple(itertools.compress(given, self._split.depends))
            found = self._split.backward(seeded, later, summed)
            state = _either(given[:carried], found.found)
            if state == given[:carried]:
                return found, given
            given = state + given[carried:]

    def _backward(self, given: Flags, later: int) -> tuple[Body, dict[int, Value], list[int]]:
        """Its state is the gradient of the state, and the totals for the constants."""
        graph, carried, changing = self._body.graph, self._body.carried, self._body.changing
        back, given = self._walk_back(given, later)
        seeded = [a and b for a, b in zip(given, self._split.depends, strict=True)]
        found, nodes = scattered(back.graph.outputs, back.found), list(back.graph.nodes)
        seeds = {
            number: seed or graph.inputs[number].like()
            for number, seed in enumerate(scattered(back.seeds, seeded))
            if given[number]
        }
        state = [number for number in seeds if number < carried]
        for number in state:
            if found[number] is None:
                found[number] = zeros = graph.inputs[number].like()
                nodes.append(fill_node(0, zeros, user_line()))
        places = state + [n for n in range(changing, len(found)) if self._wanted[n]]
        places += [n for n in range(carried, changing) if found[n]]
        read = set(back.graph.inputs)
        rows = [seed for number, seed in seeds.items() if number >= carried]
        rows += [v for v in (*self._stacked, *graph.inputs[carried:changing]) if v in read]
        first = [*(seeds[number] for number in state), *back.totals]
        inputs = [*first, *rows, *(v for v in graph.inputs[changing:] if v in read)]
        outputs = [value for number in places if (value := found[number])]
        return Body(Dataflow(inputs, nodes, outputs, {}), len(first), len(rows)), seeds, places

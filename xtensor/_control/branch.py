"""`xt.cond`."""

from typing import Any

from xtensor._compile.replay import holding
from xtensor._compile.stepping import Run
from xtensor._control.leaves import as_leaf, as_number, in_order, is_number, leaf_name, refusal
from xtensor._control.loops import Function, as_condition, body_of, check_functions, outer_inputs
from xtensor._control.scan import Scan
from xtensor._control.tracing import Traced, traced
from xtensor._core import dispatch, dtypes, elementwise, trees
from xtensor._core.array import Array
from xtensor._core.storage import Storage
from xtensor._core.weak import Weak, weak
from xtensor._graph.dataflow import Value
from xtensor._graph.inner import value_like


def _branch(f: Function, operands: tuple[Any, ...]) -> Any:
    """The result, what `f` has put into its own copy of the operands, and which are numbers."""
    before, spec = trees.flatten(operands)
    own = trees.unflatten(spec, before)
    result = f(*own)
    after, new_spec = trees.flatten(own)
    triples = zip(
        spec.paths, before, in_order("cond", "operands", spec, new_spec, after), strict=True
    )
    leaves, spec = trees.flatten(
        (result, {path: new for path, old, new in triples if new is not old})
    )
    numbers = " ".join(str(position) for position, x in enumerate(leaves) if type(x) is Weak)
    return trees.unflatten(spec, [x if is_number(x) else as_leaf(x) for x in leaves]), numbers


def _paired(
    sides: list[Any], operands: tuple[Any, ...]
) -> tuple[trees.TreeSpec, dict[Any, list[Any]]]:
    """The form of the result; and both sides' leaves, by their paths in it or in the operands."""
    (first, spec), (second, other) = (trees.flatten(result) for result, _ in sides)
    pairs = zip(first, in_order("cond", "result", spec, other, second), strict=True)
    found = {("result", path): list(pair) for path, pair in zip(spec.paths, pairs, strict=True)}
    for path, old in trees.keyed_leaves(operands):
        if any(path in changes for _, changes in sides):
            found["operands", path] = [changes.get(path, old) for _, changes in sides]
    return spec, found


def _check_alike(leaf: str, pair: list[Any]) -> None:
    """A Python number fits a 0-d array."""
    numbers = [x for x in pair if is_number(x)]
    others = [value_like(x) if isinstance(x, Array) else x for x in pair if not is_number(x)]
    forms = [
        f"{x.dtype} {x.shape} on {x.device}" if isinstance(x, Value) else repr(x)
        for x in (*others, *numbers)
    ]
    if not numbers:
        fits = others[0] is others[1] or (
            isinstance(others[0], (Value, str)) and forms[0] == forms[1]
        )
    else:
        kind = elementwise.scalar_kind(numbers[0])
        fits = all(
            isinstance(x, Value)
            and not x.shape
            and dtypes.promote_with_scalar(x.dtype, kind) is x.dtype
            for x in others
        )
    if not fits:
        cause = f"{leaf} is {forms[0]} in one branch and {forms[1]} in the other"
        raise refusal("cond", cause, "give both the same shape and dtype")


def _side(found: Traced, arrays: list[Any]) -> Any:
    """What `_branch` gave, around other arrays."""
    tree, numbers = found.trace.result(arrays)
    leaves, spec = trees.flatten(tree)
    for position in map(int, numbers.split()):
        leaves[position] = weak(leaves[position])
    return trees.unflatten(spec, leaves)


def _run(found: Traced, guard: Array) -> list[Array]:
    """The outputs of a branch, or zeros if it is not taken."""
    body = body_of(found, 0, 0)
    with holding(found.locks(0)):
        written, constants = outer_inputs(found, 0, 1)
        results = Scan(body, Run(1, is_guarded=True))([*written, *constants, guard])
        found.write_back(results[: body.carried], 0)
    return [y[0, ...] for y in results[body.carried :]]


def _forms(found: Traced) -> list[Array]:
    """For each output the outer array that it is, as the branch leaves that; or else an empty."""
    graph = found.trace.graph
    lasts = {graph.written.get(v, v): x for v, x in zip(graph.inputs, found.outer, strict=False)}
    passed = {
        node.results[0]: view.over(lasts[view.value])
        for node in graph.nodes
        if (view := node.copied) and view.value in lasts
    }
    return [
        passed[y] if y in passed else y.over(Storage(None, y.size, y.dtype, y.device))
        for y in graph.outputs
    ]


def _chosen(go: Array, a: Any, b: Any) -> Any:
    arrays = [x for x in (a, b) if isinstance(x, Array)]
    if not arrays and not is_number(a):
        return a
    chosen = elementwise.where(go.to_device(arrays[0].device) if arrays else go, a, b)
    return as_number(chosen) if is_number(a) and is_number(b) else chosen


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`, for a condition that is an array.

    Both functions are traced, and must give the same tree, shapes and dtypes. The branch that is
    not taken leaves no write, gradient or error.
    """
    check_functions("cond", if_true, if_false)
    go = as_condition("cond", pred)
    branches = [traced("cond", _branch, [f, operands], [], None) for f in (if_true, if_false)]
    # Nothing is written before the two are known to fit.
    forms = _paired([_side(each, _forms(each)) for each in branches], operands)[1]
    for (root, path), pair in forms.items():
        _check_alike(leaf_name(root, path), pair)
    spec, pairs = _paired(list(map(_side, branches, map(_run, branches, (go, ~go)))), operands)
    leaves = {}
    for key, (a, b) in forms.items():  # a choice between two whole arrays would cost all of them
        is_passed_on = type(a) is type(b) is Array and dispatch.same_view(a, b)
        leaves[key] = a.copy() if is_passed_on else _chosen(go, *pairs[key])
    for (root, path), x in leaves.items():
        if root == "operands":
            trees.put(operands, path, x)
    return trees.unflatten(spec, [leaves["result", path] for path in spec.paths])

"""The first half of fusion: elementwise nodes are computed inside the kernels that read them.

The graph is walked from its end. A node that would be computed too often that way, or that no
strides can follow, becomes the root of a kernel of its own; `merging` may join those again.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable

from xtensor._backends.kernels.boxes import Walk, compose, refined
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store
from xtensor._backends.kernels.patches import PATCH
from xtensor._backends.target import target_of
from xtensor._compile.tasks import HEAVY, MAX_POINTERS, MAX_STEPS, Steps, Task
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.device import Device
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, broadcast_strides, contiguous_strides, reduced_shape
from xtensor._core.primitives import IOTA, WRITE, Reduction
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View
from xtensor._graph.nested import bases

# The largest product of short axes that `unrolling` spells out.
UNROLLED = 4
# In additions: what may be computed again for free, and what costs as much as a launch.
_CHEAP = 6
_LAUNCH = 1 << 15
_REPEATS = 8
# A formula that moves by fewer nodes than this counts as staying in its place.
_FAR = 128
_DIVISIONS = {ops.DIVIDE, ops.RECIPROCAL, ops.FLOOR_DIVIDE, ops.REMAINDER}


def weight(op: Elementwise) -> int:
    """The cost of `op`, in rough units of an addition."""
    return 10 if op.costly else 4 if op in _DIVISIONS else int(op is not ops.CAST)


def has_two_forms(op: object, device: Device) -> bool:
    """Whether `op` may have a vector form whose last bit differs from the scalar form's.

    Such a value must be computed only once, or `y == max(y)` could be false everywhere.
    """
    is_approximate = isinstance(op, Elementwise) and op.costly and op is not ops.SQRT
    return is_approximate and target_of(device).has_two_forms


def _is_formula(node: Node) -> bool:
    return isinstance(node.primitive, Elementwise) or node.primitive is IOTA


def _widens(node: Node) -> bool:
    return node.primitive is ops.CAST and any(
        view.dtype.itemsize < node.results[0].dtype.itemsize for view in node.views
    )


def _is_fusable(node: Node) -> bool:
    return _is_formula(node) or node.primitive is WRITE or isinstance(node.primitive, Reduction)


def _operand_walks(layouts: Iterable[tuple[Shape, Shape, int]], shape: Shape) -> list[Walk]:
    return [
        Walk(broadcast_strides(own, strides, shape), offset) for own, strides, offset in layouts
    ]


def _through(node: Node, box: Shape, walk: Walk) -> tuple[Shape, list[Walk]] | None:
    layouts = tuple([view[2:] for view in node.views])
    return _composed(box, walk, node.results[0].shape, layouts)


@functools.lru_cache(4096)  # most nodes have the layouts of many others
def _composed(
    box: Shape, walk: Walk, shape: Shape, layouts: tuple[tuple[Shape, Shape, int], ...]
) -> tuple[Shape, list[Walk]] | None:
    return compose(box, walk, shape, _operand_walks(layouts, shape))


class _Root:
    """A node whose result is stored, and the box that its kernel runs over."""

    def __init__(self, node: Node, position: int) -> None:
        self.node, self.position, self.inlined = node, position, 0
        (result,), op = node.results, node.primitive
        self.sources, self.target = node.views, result.whole()
        shape, marks = result.shape, (0,) * len(result.shape)
        if op is WRITE:
            self.target, *self.sources = node.views
            shape, marks = self.target.shape, (0,) * len(self.target.shape)
        elif isinstance(op, Reduction):
            shape, axes = self.sources[0].shape, node.params["axes"]
            marks = tuple(int(axis in axes) for axis in range(len(shape)))
            kept = contiguous_strides(reduced_shape(shape, axes, True))
            strides = tuple(0 if mark else step for mark, step in zip(marks, kept, strict=True))
            self.target = self.target._replace(strides=strides)
        self._shape, self._marks = shape, Walk(marks, 0)
        self.box = self._first_box = tuple(size for size in shape if size > 1)
        self.frontier = {view.value for view in self.sources}

    def on_box(self, walk: Walk) -> Walk:
        """A walk over the node's own shape, as one over the present box."""
        strides = tuple(s for s, size in zip(walk.strides, self._shape, strict=True) if size > 1)
        return Walk(refined(strides, self._first_box, self.box), walk.offset)

    def source_walks(self) -> list[Walk]:
        layouts = (view[2:] for view in self.sources)
        return [self.on_box(walk) for walk in _operand_walks(layouts, self._shape)]

    def counter(self) -> Walk:
        """A walk that counts along the reduced axes, and stands still along the others."""
        return self.on_box(self._marks)

    def evaluations(self, walk: Walk) -> int:
        """How often the kernel would compute a value that it reads by `walk`."""
        axes = list(zip(self.box, walk.strides, self.counter().strides, strict=True))
        if not any(stride for _, stride, is_reduced in axes if is_reduced):
            axes = [axis for axis in axes if not axis[2]]  # once for each row
        short = math.prod(size for size, stride, _ in axes if size <= UNROLLED and not stride)
        return math.prod(size for size, _, _ in axes) // (short if short <= UNROLLED else 1)


class _Inliner:
    def __init__(self, graph: Dataflow, fusing: set[Device]) -> None:
        self._nodes, self._fusing = graph.nodes, fusing
        self._stored = set(graph.results)
        self._stored.update(n.views[-1].value for n in graph.nodes if n.primitive is PATCH)
        self._inlined: dict[Value, Node] = {}
        self._uses: dict[Value, dict[tuple[_Root, Shape, Walk], None]] = defaultdict(dict)
        self._last_read = {v.value: n for n, node in enumerate(graph.nodes) for v in node.views}
        self._last_read |= dict.fromkeys([*graph.inputs, *graph.results], len(graph.nodes))
        self._estimate()

    def _estimate(self) -> None:
        """What each formula would cost, and read, if all that it needs were computed with it."""
        self._weights: dict[Value, int] = {}
        self._leaves: dict[Value, frozenset[Value]] = {}
        # The position from which on computing it would read something that has been written over.
        self._expiry = {
            node.base: n for n, node in reversed(list(enumerate(self._nodes))) if node.base
        }
        # Large formulas that will be stored in any case, and so cost their readers only a load.
        kept, last_read = set[Value](), self._last_read
        called = {v.value for node in self._nodes if not _is_fusable(node) for v in node.views}
        for position, node in enumerate(self._nodes):
            if not _is_formula(node):
                continue
            (result,), op = node.results, node.primitive
            sources = {view.value for view in node.views}
            own = weight(op) if isinstance(op, Elementwise) else 1
            # A small operand is computed on the way only if it is cheap; otherwise it is stored.
            full = [
                value
                for value in sources
                if 2 * value.size > result.size or self._weights.get(value, math.inf) <= _CHEAP
            ]
            made = [value for value in full if value in self._weights and value not in kept]
            self._weights[result] = min(own + sum(self._weights[value] for value in made), 1000)
            leaves = frozenset().union(*(self._leaves[v] if v in made else {v} for v in full))
            self._leaves[result] = frozenset(v for v in leaves if 2 * v.size > result.size)
            if len(leaves) > 4:
                self._weights[result], self._leaves[result] = 1000, frozenset()
            is_needed_later = result in called or position + _FAR < last_read.get(result, 0)
            if is_needed_later and result.nbytes >= HEAVY and not self._is_cheap(result):
                kept.add(result)
            expiries = [self._expiry.get(value, math.inf) for value in (result, *sources)]
            self._expiry[result] = min((n for n in expiries if n > position), default=math.inf)

    def tasks(self) -> list[Task]:
        found: list[_Root | Node] = []
        for position, node in reversed(list(enumerate(self._nodes))):
            result = node.results[0]
            is_empty = not result.size or any(0 in view.shape for view in node.views)
            if not _is_fusable(node) or is_empty or result.device not in self._fusing:
                self._stored.update(view.value for view in node.views)
                found.append(node)
            elif not (_is_formula(node) and self._inline(node, position)):
                root = _Root(node, position)
                self._note(root, root.sources, root.source_walks())
                if node.base is not None:
                    self._stored.add(node.base)
                found.append(root)
        return [
            self._build(each) if isinstance(each, _Root) else _call(each) for each in found[::-1]
        ]

    def _note(self, root: _Root, views: list[View], walks: list[Walk]) -> None:
        for view, walk in zip(views, walks, strict=True):
            self._uses[view.value][root, root.box, walk] = None
            if view.dtype is not view.value.dtype:
                self._stored.add(view.value)

    def _current_uses(self, value: Value) -> list[tuple[_Root, Walk]]:
        uses = self._uses[value]
        return list(
            dict.fromkeys(
                (root, Walk(refined(walk.strides, box, root.box), walk.offset))
                for root, box, walk in uses
            )
        )

    def _would_hold(self, node: Node, position: int, root: _Root) -> bool:
        """Whether moving `node` to `root` keeps much more memory alive, and for long."""
        if root.position - position <= _FAR:
            return False
        held = sum(
            value.nbytes
            for value in {view.value for view in node.views}
            if root.position - self._last_read[value] > _FAR and not self._is_free(value)
        )
        return held - node.results[0].nbytes >= HEAVY

    def _is_cheap(self, formula: Value) -> bool:
        """Whether each reader may as well compute it."""
        return self._weights[formula] <= _CHEAP and len(self._leaves[formula]) <= 1

    def _is_free(self, value: Value) -> bool:
        """Whether it is a formula that needs no large array, such as a fill."""
        return self._weights.get(value, math.inf) <= _CHEAP and not self._leaves[value]

    def _inline(self, node: Node, position: int) -> bool:
        """Compute `node` in the kernels that read it, if that is possible and pays."""
        (result,) = node.results
        if result in self._stored or node.primitive.raises:
            return False
        uses, sources = self._current_uses(result), {view.value for view in node.views}
        if len(uses) > 1 and has_two_forms(node.primitive, result.device):
            return False
        if any(self._would_hold(node, position, root) for root, _ in uses):
            return False
        boxes = {root: root.box for root, _ in uses}
        for root, walk in uses:
            is_full = (
                2 * root.inlined > MAX_STEPS or 2 * len(root.frontier | sources) > MAX_POINTERS
            )
            if (is_full and sources) or root.position > self._expiry[result]:
                return False
            strides = refined(walk.strides, root.box, boxes[root])
            composed = _through(node, boxes[root], Walk(strides, walk.offset))
            if composed is None:
                return False
            boxes[root] = composed[0]
        evaluations = sum(root.evaluations(walk) for root, walk in uses)
        is_small = len(boxes) == 1 and evaluations * self._weights[result] <= _LAUNCH
        is_cheap = self._is_cheap(result) or _widens(node)  # its operand is the smaller to store
        if (
            evaluations > max(_REPEATS * result.size, _LAUNCH * _REPEATS)
            and self._weights[result] > 1
        ):
            return False  # as the rows of a product are, which every column reads
        if evaluations > result.size and not is_cheap and not is_small:
            return False
        for root, box in boxes.items():
            root.box, root.frontier = box, (root.frontier - {result}) | sources
        for root, walk in self._current_uses(result):
            composed = _through(node, root.box, walk)
            assert composed is not None
            root.inlined += 1
            self._note(root, node.views, composed[1])
        self._inlined[result] = node
        return True

    def _build(self, root: _Root) -> Task:
        steps, nodes = Steps(), {root.node.results[0]: root.node}
        numbers: dict[tuple[Value, Walk], int] = {}

        def read(view: View, walk: Walk) -> int:
            node = self._inlined.get(view.value)
            if node is None:
                return steps.add(
                    Step("load", view.dtype, access=Access((view.value, view.dtype), *walk))
                )
            if (view.value, walk) not in numbers:
                composed = _through(node, root.box, walk)
                assert composed is not None
                nodes[view.value] = node
                numbers[view.value, walk] = compute(node, node.operands, composed[1], walk)
            return numbers[view.value, walk]

        def compute(
            node: Node, operands: tuple[View | Scalar, ...], walks: list[Walk], own: Walk
        ) -> int:
            op, dtype, next_walk = node.primitive, node.results[0].dtype, iter(walks)
            args = tuple(
                read(x, next(next_walk))
                if isinstance(x, View)
                else steps.add(Step("constant", x.dtype, value=x.number))
                for x in (operands[:2] if op is PATCH else operands)
            )
            if op is PATCH:
                access = Access((node.views[-1].value, dtype), *walks[-1])
                return steps.add(Step("load", dtype, args=args, access=access))
            if op is IOTA:
                return steps.add(Step("position", dtype, access=Access(None, *own)))
            if op is WRITE or (op is ops.CAST and steps.steps[args[0]].dtype is dtype):
                return args[0]
            if not isinstance(op, Reduction):
                return steps.add(Step("compute", dtype, op, args))
            if not op.gives_position:
                return steps.add(Step("reduce", dtype, op, args))
            position = steps.add(
                Step("position", dtypes.int64, access=Access(None, *root.counter()))
            )
            best = steps.add(Step("reduce", steps.steps[args[0]].dtype, op, (*args, position)))
            return steps.add(Step("winner", dtype, args=(best,)))

        node, target = root.node, root.target
        (result,), walk = node.results, root.on_box(Walk(target.strides, target.offset))
        operands = node.operands[1:] if node.primitive is WRITE else node.operands
        last = compute(node, operands, root.source_walks(), walk)
        reduced = tuple(axis for axis, stride in enumerate(root.counter().strides) if stride)
        store = Store(last, Access((result, target.dtype), *walk))
        kernel = Kernel(root.box, reduced, tuple(steps.steps), (store,), ())
        return Task(list(nodes.values())[::-1], kernel, bases(node))


def _call(node: Node) -> Task:
    return Task([node], None, bases(node))


def inline(graph: Dataflow, fusing: set[Device]) -> list[Task]:
    """The tasks that compute `graph`, with kernels on the devices in `fusing`."""
    return _Inliner(graph, fusing).tasks()

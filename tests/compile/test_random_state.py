"""Random object graphs, read and changed in random ways: compiled equals eager."""

import collections
import dataclasses
import random
import types

import pytest
from compile_support import Runs

import xtensor as xt
from xtensor import nn

KEYS = ("a", "b", "c")


class Plain:
    pass


class Slotted:
    __slots__ = KEYS


class Indirect:
    a, b, c = (
        property(
            lambda self, key=key: vars(self)["_" + key],
            lambda self, value, key=key: vars(self).__setitem__("_" + key, value),
        )
        for key in KEYS
    )


@dataclasses.dataclass(eq=False)
class Record:
    a: object = None
    b: object = None
    c: object = None


def a_class():
    return type("Settings", (), {})


def three(kind):
    return lambda: kind([None] * 3)


MAKERS = (
    *(Plain, Slotted, Indirect, Record, types.SimpleNamespace, nn.Module, a_class),
    *(dict, collections.OrderedDict, collections.UserDict, three(list), three(collections.deque)),
)


def step_to(node, key):
    """The source of the step from `node` to its child `key`."""
    if isinstance(node, (list, collections.deque)):
        return f"[{KEYS.index(key)}]"
    return f"[{key!r}]" if isinstance(node, (dict, collections.UserDict)) else f".{key}"


class World:
    """A graph, a function over it, and changes to it, all of which the seed fixes."""

    def __init__(self, seed):
        self.rng, self.runs = random.Random(seed), Runs()
        self.nodes, self.children = [], {}
        roots = [self.grow(2) for _ in range(3)]
        self.argument = roots[0]
        self.scope = {"shared": roots[1], "xt": xt, "runs": self.runs, "log": [], "last": None}
        self.paths = [
            path for name, root in zip(("given", "shared", "held"), roots, strict=True)
            for path in self.leaves(name, root)
        ]  # fmt: skip
        exec(self.source(), self.scope)
        self.f = self.scope["make"](roots[2])

    def grow(self, depth):
        rng = self.rng
        if self.nodes and rng.random() < 0.15:
            return rng.choice(self.nodes)
        node = rng.choice(MAKERS)()
        for key in KEYS:
            child = self.grow(depth - 1) if depth and rng.random() < 0.6 else None
            self.children[id(node), key] = child
            self.assign(node, key, self.leaf() if child is None else child)
        self.nodes.append(node)
        return node

    def leaf(self):
        number = self.rng.randint(-3, 3)
        return self.rng.choice([number, number / 2, xt.asarray(float(number))])

    def assign(self, node, key, value):
        exec(f"node{step_to(node, key)} = value", {"node": node, "value": value})

    def leaves(self, path, node):
        for key in KEYS:
            inner, child = path + step_to(node, key), self.children[id(node), key]
            yield from [(path, inner)] if child is None else self.leaves(inner, child)

    def read(self):
        parent, path = self.rng.choice(self.paths)
        step = path.removeprefix(parent)
        return self.rng.choice(
            [
                path,
                f"same({parent}){step}",
                f"[{parent}][0]{step}",
                f"(lambda each: each{step})({parent})",
                f"sum(each{step} for each in ({parent},))",
                f"xt.grad(lambda y: y * {path})(x)",
            ]
        )

    def statement(self):
        target = self.rng.choice(self.paths)[1]
        return self.rng.choices(
            [
                f"x = x + {self.read()}",
                f"{target} = x * 0.5",
                f"{target} = {self.rng.randint(0, 2)}",
                f"{target} += 1",
                "log.append(x)",
                "last = x + 1",
            ],
            weights=[10, 1, 1, 1, 1, 1],
        )[0]

    def source(self):
        body = "".join(f"\n        {self.statement()}" for _ in range(5))
        return (
            "def same(each): return each\n"
            "def make(held):\n"
            "    def f(given, x):\n"
            "        global last\n"
            f"        runs.log('run'){body}\n"
            "        return x\n"
            "    return f\n"
        )

    def change(self):
        places = [(n, k) for n in self.nodes for k in KEYS if self.children[id(n), k] is None]
        for node, key in self.rng.sample(places, self.rng.randint(0, min(3, len(places)))):
            old = eval(f"node{step_to(node, key)}", {"node": node})
            if isinstance(old, xt.Array) and self.rng.random() < 0.5:
                old += 1
            else:
                self.assign(node, key, self.leaf())

    def contents(self):
        values = [
            eval(f"node{step_to(node, key)}", {"node": node})
            for node in self.nodes
            for key in KEYS
            if self.children[id(node), key] is None
        ]
        values += [*self.scope["log"], self.scope["last"]]
        return [(type(x), x.item() if isinstance(x, xt.Array) else x) for x in values]


@pytest.mark.filterwarnings("ignore:f runs eagerly", "ignore:f has been compiled")
@pytest.mark.parametrize("seed", range(40))
def test_compiled_equals_eager(seed):
    eager, traced = World(seed), World(seed)
    compiled = xt.compile(traced.f)
    for call in range(8):
        want = eager.f(eager.argument, xt.asarray(float(call)))
        runs = traced.runs.count
        assert compiled(traced.argument, xt.asarray(float(call))).item() == want.item()
        assert traced.contents() == eager.contents()
        assert traced.runs.count <= runs + 1
        eager.change(), traced.change()

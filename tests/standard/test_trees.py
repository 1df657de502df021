"""`flatten`, `unflatten` and the TreeSpec between them."""

import collections
import dataclasses
import time
import weakref

import pytest

import xtensor as xt
from xtensor import nn
from xtensor._core import trees

pytestmark = pytest.mark.devices("cpu")
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class State:
    value: object
    name: object = "state"
    owner: object = None


class Scaled(dict):
    def __init__(self, scale, **entries):
        super().__init__(entries)
        self.scale, self.main = scale, entries["w"]


def sample(a, b, c, layer=None):
    counts = collections.defaultdict(list, n=c)
    return {"pair": Pair(a, [(), b]), "state": State(counts, owner=layer), "own": Scaled(2, w=[a])}


def spec_of(tree):
    return trees.flatten(tree)[1]


def test_unflatten_puts_other_leaves_where_the_paths_lead():
    layer = nn.Dense(1, 1)
    leaves, spec = trees.flatten(sample(1.5, None, 3.5, layer))
    assert leaves == [1.5, None, 3.5, layer, 1.5]
    assert spec.paths == [
        ("pair", "first"),
        (
            "pair",
            "second",
            1,
        ),
        ("state", "value", "n"),
        ("state", "owner"),
        ("own", "w", 0),
    ]
    tree = trees.unflatten(spec, "abcde")
    assert tree == {
        "pair": ("a", [(), "b"]),
        "state": State({"n": "c"}, owner="d"),
        "own": {"w": ["e"]},
    }
    assert type(tree["pair"]) is Pair and tree["state"].value.default_factory is list
    assert (tree["own"].scale, tree["own"].main) == (2, ["e"])
    assert trees.unflatten(spec_of(3), [4]) == 4
    assert trees.map_leaves(int, time.gmtime(0)) == time.gmtime(0)


def test_a_spec_is_a_key_that_holds_no_leaf_and_ignores_later_changes():
    x = xt.ones(2)
    tree, gone = sample(x, x, x), weakref.ref(x)
    spec = spec_of(tree)
    tree["pair"].second.append(1)
    tree["state"].name = "other"
    del tree, x
    assert gone() is None
    assert {spec: "found"}[spec_of(sample(1.5, 2.5, 3.5))] == "found"


def test_specs_differ_where_unflatten_would():
    others = [
        *(0, [], (), [0], (0,), [[0]], [0, 0], (0, 0), Pair(0, 0), [[0], 0], [[0, 0]]),
        *({1: 0}, {True: 0}, {"a": 0, "b": 0}, {"b": 0, "a": 0}, collections.OrderedDict(a=0, b=0)),
        *(State(0.0), State(0.0, "other"), State(0.0, 1), State(0.0, True), State(0.0, 1.0)),
        *(Scaled(1, w=0.5), Scaled(2, w=0.5), Scaled([], w=0.5)),
        *(collections.defaultdict(list), collections.defaultdict(int)),
    ]
    assert len(set(map(spec_of, others))) == len(others)


def test_circles():
    state = State(1.5)
    state.owner = [state]
    assert trees.leaves(state) == [1.5] and trees.map_leaves(str, state).owner[0] is state
    ring = [xt.ones(1)]
    ring.append({"back": ring})
    assert list(trees.arrays(ring)) == ["0"]
    with pytest.raises(ValueError, match=r"list within itself, at \[1, 'back'\]"):
        trees.flatten(ring)

"""Graphs and profiles."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import arr, check

import xtensor as xt

HOSTILE = 'a"]; x -> y [label="<b>&amp;\\\n\x00é'


def layer(x, weights):
    hidden = x @ weights["w"]
    return xt.sum(xt.tanh(hidden[:, 1:]), axis=1)


def test_graph_needs_no_data_and_prints_shapes_dtypes_and_lines():
    huge = xt.ArraySpec((10**6, 10**6), xt.float32)
    graph = xt.trace(layer, huge, {"w": xt.ArraySpec((10**6, 3), xt.float32)})
    assert [node.op for node in graph.nodes] == ["input", "input", "matmul", "tanh", "sum"]
    line = layer.__code__.co_firstlineno + 1
    assert f"%0: float32[1000000, 3] = matmul(x, weights.w)  # test_inspection.py:{line}" in str(
        graph
    )
    assert graph.nodes[-1].shape == (10**6,)


def test_graph_runs_on_any_device(other_device):
    a, w, shift = np.arange(6.0).reshape(2, 3) / 9, np.eye(3), xt.ones(2)
    specs = xt.ArraySpec((2, 3), xt.float64), {"w": xt.ArraySpec((3, 3), xt.float64)}
    graph = xt.trace(lambda x, weights: layer(x, weights) + shift + xt.arange(2), *specs)
    for device in (None, other_device):
        result = graph(xt.asarray(a, device=device), {"w": xt.asarray(w, device=device)})
        assert result.device == (device or shift.device)
        check(result, np.tanh(a[:, 1:]).sum(axis=1) + np.array([1, 2]), rtol=1e-14)
    with pytest.raises(ValueError, match=r"x: float64\[2, 3\]"):
        graph(xt.ones((4, 3)), {"w": arr(w)})


def test_tracing_changes_nothing():
    x = xt.ones(2)
    assert "x[...] = %" in str(xt.trace(lambda x: x.__imul__(2), x))
    check(x, [1, 1])


def test_names_stay_text_in_files(tmp_path):
    graph = xt.trace(lambda tree: -tree[HOSTILE], {HOSTILE: xt.ones(2)})
    for name in ("g.dot", "g.graphml"):
        graph.save(tmp_path / name)
    dot = (tmp_path / "g.dot").read_text(encoding="utf-8")
    assert re.sub(r'"(\\.|[^"\\\n])*"', "", dot).count("->") == 1
    root = ElementTree.parse(tmp_path / "g.graphml").getroot()
    assert len(root.findall(".//{*}node")) == 2
    assert root.find(".//{*}data").text.startswith('tree.a"]; x -> y [label="<b>&amp;\\')
    with pytest.raises(ValueError, match=r"\.dot"):
        graph.save(tmp_path / "g.png")


def test_profile_of_eager_and_compiled_code(tmp_path, device, whole_products):
    x, weights, compiled = xt.ones((2, 9)), {"w": xt.eye(9)}, xt.compile(layer)
    with xt.profile() as profile:
        layer(x, weights)
        for _ in range(2):
            result = compiled(x, weights)
    check(result, [8 * np.tanh(1)] * 2, rtol=1e-14)
    assert [event.name for event in profile.events[:3]] == ["matmul", "tanh", "sum"]
    assert [event.is_compiled for event in profile.events[3:]] == [True] * 4
    assert all(event.seconds > 0 and event.device == device for event in profile.events)
    assert re.search(r"matmul \(compiled\) +2 .*float64 +\(2, 9\) \(9, 9\)", str(profile))
    profile.save_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["ph"] for event in events] == ["X"] * 7

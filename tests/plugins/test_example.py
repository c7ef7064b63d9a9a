import json

import numpy as np
import pytest

import neurun
from neurun import Graph, Padding, ops, placeholder
from neurun.plugin import Registry
from tests.environment import ROOT

EXAMPLE = ROOT / "examples" / "scipy_backend"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    import neurun_scipy

    return neurun_scipy


@pytest.fixture
def registry(example):
    import neurun_cpu

    registry = Registry()
    registry.add(neurun_cpu)
    registry.add(example)
    return registry


def test_it_passes_conformance_with_its_own_operation(site):
    site.add_project(EXAMPLE)
    process = site.python("-m", "neurun", "conformance", "--backend", "scipy", "--bit-exact", "--json")
    assert process.returncode == 0, process.stdout
    passed = {case["operation"] for case in json.loads(process.stdout)["cases"] if case["status"] == "passed"}
    assert passed - {"graph"} == {"Conv2D", "DepthwiseConv2D", "MedianFilter"}


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_tensors_cross_into_its_memory_and_back(registry, method):
    x = placeholder("x", (1, 1, 3, 2))
    blur = ops.DepthwiseConv2D(padding=Padding.same())
    weights = np.ones((1, 1, 3, 2), "float32")
    graph = Graph([x], {"y": blur(blur(x, weights) * [1, -1], weights)})
    session = neurun.Session(
        graph, ["scipy", "cpu"], options={"scipy": {"method": method}}, registry=registry, optimize=False
    )
    assert [placed.backend for placed in session.placement] == ["scipy", "cpu", "scipy"]
    y = session.run(np.float32([[[[1, 10], [2, 20], [3, 30]]]]))["y"]
    np.testing.assert_allclose(y, [[[[9, -90], [14, -140], [11, -110]]]], rtol=1e-5)


def test_its_rule_holds_for_every_backend(example, registry):
    x = placeholder("x", (1, 3, 32, 32), "uint8")
    with pytest.raises(neurun.NeurunError, match=r"MedianFilter.*exceeds the image of 3 by 32; is the input NCHW"):
        neurun.Session(Graph([x], example.MedianFilter(size=5)(x)), ["cpu"], registry=registry)

import json
from types import SimpleNamespace

import numpy as np
import pytest

import neurun
import neurun_cpu
from neurun import Graph, NeurunError, ops, placeholder
from neurun.errors import Invalid
from neurun.plugin import Backend, Composite, Operation, Registry, hookimpl

GOOD = """
from neurun.plugin import Backend, hookimpl
NEURUN_INTERFACE = 1
class Mine(Backend):
    name = "{}"
@hookimpl
def neurun_backends():
    return [Mine]
"""


def plugin(**offers):
    hooks = {f"neurun_{hook}": hookimpl(lambda offer=offer: offer) for hook, offer in offers.items()}
    return SimpleNamespace(NEURUN_INTERFACE=1, __name__="mine", **hooks)


def with_cpu(**offers):
    registry = Registry()
    registry.add(neurun_cpu)
    registry.add(plugin(**offers))
    return registry


def test_a_broken_plugin_is_named_and_stops_no_other(site):
    broken = {
        "a_missing_import": ("import no_such_driver", "No module named 'no_such_driver'"),
        "b_syntax": ("def", "SyntaxError"),
        "c_exits": ("raise SystemExit(3)", "SystemExit"),
        "d_newer": (GOOD.format("newer").replace("= 1", "= 2"), "NEURUN_INTERFACE = 2"),
        "e_unversioned": (GOOD.format("old").replace("NEURUN_INTERFACE = 1", ""), "add NEURUN_INTERFACE = 1"),
        "f_usurper": (GOOD.format("cpu"), "'cpu' is already taken"),
        "g_misspelt": (GOOD.format("typo").replace("neurun_backends", "neurun_backend"), "unknown hook"),
        "h_raises": (GOOD.format("raises").replace("[Mine]", "1 / 0"), "ZeroDivisionError"),
    }
    for name, (source, _) in broken.items():
        site.add_module(name, source)
    site.add_module("z_good", GOOD.format("good"))
    process = site.python("-m", "neurun", "backends", "--json")
    report = json.loads(process.stdout)
    details = {backend["name"]: backend["details"] for backend in report["backends"]}
    assert (details["cpu"], details["good"]) == ("NumPy reference", "")
    for name, (_, reason) in broken.items():
        assert reason in report["failed_plugins"][f"{name} ({name})"]
        assert process.stderr.count(f"the plugin {name} ") == 1


class Named(Backend):
    name = "named"


class Conv2D(Operation):
    pass


@pytest.mark.parametrize(
    ("offers", "reason"),
    [
        ({"operations": [Conv2D]}, "'Conv2D' is already taken"),
        ({"operations": [ops.Softmax()]}, "not a subclass of Operation"),
        ({"backends": [Named, Named]}, "'named' is already taken"),
        ({"rules": [lambda op, node: None]}, "must be annotated with an operation"),
    ],
)
def test_a_plugin_is_taken_whole_or_not_at_all(offers, reason):
    registry = Registry()
    with pytest.raises(NeurunError, match=reason):
        registry.add(plugin(**{"backends": [Named], **offers}))
    assert (registry.backends, registry.rules) == ({}, [])


class Double(Operation):
    def infer(self, x):
        return x


class Triple(Double):
    def reference(self, x):
        return x * 3


class Quadruple(Composite):
    def expand(self, x):
        return x * 4


def run(op, registry):
    x = placeholder("x", (2,))
    return neurun.Session(Graph([x], {"y": op(x)}), ["cpu"], registry=registry).run(np.float32([1, 2]))["y"].tolist()


def test_cpu_runs_an_operation_by_its_reference_or_its_expansion():
    registry = with_cpu(operations=[Double, Triple, Quadruple])
    assert (run(Triple(), registry), run(Quadruple(), registry)) == ([3, 6], [4, 8])
    with pytest.raises(NeurunError, match="Double has no reference implementation"):
        run(Double(), registry)


def test_a_pass():
    def as_sum(op: Double, node, uses):
        return node.inputs[0] + node.inputs[0]

    assert run(Double(), with_cpu(rewrites=[as_sum])) == [2, 4]


def test_a_rule_checks_the_operations_it_names():
    def gentle(op: ops.Softmax | ops.TopK, node):
        raise Invalid("not here")

    registry = with_cpu(rules=[gentle])
    assert run(Triple(), registry) == [3, 6]
    with pytest.raises(Invalid, match=r"Softmax.*not here"):
        run(ops.Softmax(), registry)


def test_a_loader():
    class Scaler:
        name = "scaler"

        def recognises(self, data):
            return data.startswith(b"times ")

        def load(self, file):
            x = placeholder("x", ())
            return Graph([x], {"y": x * float(file.data.split()[1])})

    session = neurun.Session(b"times 7", ["cpu"], registry=with_cpu(loaders=[Scaler()]))
    assert session.run(np.array(6, "float32"))["y"] == 42

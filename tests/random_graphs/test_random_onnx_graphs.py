"""A few of the graphs that `python -m tests.random_graphs` judges by the thousand; `--replay SEED` shows one."""

import pytest

from tests.acl_cl.support import require_device
from tests.environment import require_module

require_module("onnxruntime")

from neurun import Session  # noqa: E402
from tests.random_graphs.drawing import STEPS  # noqa: E402
from tests.random_graphs.generating import generate  # noqa: E402
from tests.random_graphs.judging import faults  # noqa: E402

SEEDS = range(50)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed):
    assert list(faults(generate(seed))) == []


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_random_graph_on_opencl(seed):
    require_device()
    assert list(faults(generate(seed), ["acl_cl"])) == []


def test_the_seeds_reach_most_steps_and_every_kind_of_input():
    examples = list(map(generate, SEEDS))
    assert len({name for example in examples for name in example.steps}) > 0.9 * len(set(STEPS))
    sizes = {size for example in examples for run in example.runs for array in run.values() for size in array.shape}
    assert {0, 1} < sizes
    assert {bool(output.step) for example in examples for output in example.outputs} == {False, True}
    assert generate(7).model == examples[7].model


def test_a_small_error_is_noticed(monkeypatch):
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *given: {name: y * 1.002 for name, y in run(*given).items()})
    assert "against ONNX Runtime" in next(faults(generate(0)))

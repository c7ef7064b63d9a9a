"""Conformance on every target. The default one also runs the whole suite with the other backends."""

import platform

import pytest

from neurun import Graph, NeurunError, Session, placeholder
from neurun.conformance import Runner, Status, Subject, all_cases, select
from neurun_acl_neon.targets import TARGETS, runnable_targets
from tests.acl_neon.arm import ArmPython

HOT = ["Conv2D", "DepthwiseConv2D", "TransposeConv", "FullyConnected", "MatMul", "graph"]


@pytest.mark.parametrize("target", [target.name for target in runnable_targets()[1:]])
def test_conformance_on_the_other_targets_of_this_machine(target):
    cases = (
        all_cases()
        if target == "avx2"
        else [*select(all_cases(), sample=300), *select(all_cases(), operations=HOT, sample=100)]
    )
    with Runner(Subject("acl_neon", {"target": target}, threads=2, bit_exact=True)) as runner:
        results = [runner.judge(case) for case in cases]
    assert [result for result in results if result.failed] == []
    assert sum(result.status is Status.PASSED for result in results) > len(results) / 2


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return ArmPython(tmp_path_factory.mktemp("arm"))


@pytest.mark.xdist_group("arm")
@pytest.mark.skipif(platform.machine().lower() in ("aarch64", "arm64"), reason="the test above runs NEON itself")
@pytest.mark.parametrize(("cpu", "target"), [("cortex-a76", "neon_dot"), ("cortex-a53", "neon")])
def test_conformance_on_arm_under_qemu(arm, cpu, target):
    assert (
        arm.run(cpu, "-c", "from neurun_acl_neon.targets import *; print(choose_target(None).name)").stdout
        == f"{target}\n"
    )
    names = {case.name for case in [*select(all_cases(), sample=110), *select(all_cases(), operations=HOT, sample=50)]}
    filters = [argument for name in names for argument in ("--case", name)]
    run = arm.run(
        cpu, "-m", "neurun", "conformance", "-b", "acl_neon", "--bit-exact", "--in-process", "--threads", "2", *filters
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(run.stdout.splitlines()[-1].split()[0]) > len(names) / 2


def test_a_target_that_the_processor_lacks_is_refused():
    foreign = next(name for name, target in TARGETS.items() if target not in runnable_targets())
    x = placeholder("x", (4,))
    with pytest.raises(NeurunError, match=f"cannot run the target {foreign}.*generic"):
        Session(Graph([x], x + 1), ["acl_neon"], options={"acl_neon": {"target": foreign}})

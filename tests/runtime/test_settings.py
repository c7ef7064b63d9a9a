import math
import os
import re

import pytest

from neurun import Limits, NeurunError, Session, ops, placeholder
from neurun.errors import BackendError, LimitExceeded, LoopTimeout
from neurun.plugin import Backend, BackendOptions, Graph
from neurun.runtime.cpus import usable_cpus
from neurun_cpu import Cpu
from tests.runtime.support import backend, countdown, doubler, floats, lists, registry_with, run_python, session_on


class Tuned(Cpu):
    name = "my_npu"

    class Options(BackendOptions):
        tile_size: int = 4

    def __init__(self, options, threads):
        super().__init__(options, threads)
        Tuned.opened_with = options.tile_size, threads


class Absent(Backend):
    name = "absent"

    def __init__(self, options, threads):
        raise OSError("no such device")


def test_the_defaults():
    session = Session(doubler())
    assert session.backends == ("acl_neon", "cpu")
    assert [placed.backend for placed in session.placement] == ["acl_neon"]
    assert session.threads == usable_cpus()


def test_variables_stand_in_for_arguments_and_yield_to_them(monkeypatch):
    monkeypatch.setenv("NEURUN_BACKENDS", "my_npu, cpu")
    monkeypatch.setenv("NEURUN_THREADS", "3")
    monkeypatch.setenv("NEURUN_MY_NPU_TILE_SIZE", "8")
    registry = registry_with(Tuned)
    assert Session(doubler(), registry=registry).backends == ("my_npu", "cpu")
    assert Tuned.opened_with == (8, 3)
    session = Session(doubler(), ["my_npu"], 5, options={"my_npu": {"tile_size": 2}}, registry=registry)
    assert session.backends == ("my_npu",)
    assert Tuned.opened_with == (2, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backends": ["neon", "cpu"]}, "no backend 'neon'.*choose from .*acl_neon"),
        ({"backends": []}, "must be a list of names"),
        ({"backends": ["absent", "cpu"]}, "'absent' is unavailable: .*no such device.*choose another"),
        ({"threads": 0}, "threads must be a whole number from 1 to 1024, got 0"),
        ({"threads": 1.5}, "got 1.5"),
        ({"executor": "eager"}, "no executor 'eager'; choose from 'linear', 'dataflow'"),
        ({"options": {"neon": {}}}, "no backend 'neon'"),
        ({"options": {"target": "avx2"}}, "must map each backend's name to its own options"),
        ({"options": {"acl_neon": {"targt": "avx2"}}}, "no option 'targt'; choose from .*'target'"),
        ({"options": {"acl_neon": {"target": "z80"}}}, "refuses target='z80'; .*avx2"),
        ({"outputs": []}, "must be the names of tensors"),
        ({"signature": "decode"}, "no signature 'decode'"),
        ({"shapes": {"z": (1,)}}, "no input 'z'"),
        ({"shapes": [(1, 2)]}, "must map inputs' names to shapes"),
        ({"limits": {"nodes": 1}}, "limits must be a Limits"),
        ({"registry": 3}, "registry must be a Registry"),
        ({"signature": ["a"]}, "signature must be a str"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(NeurunError, match=message):
        Session(doubler(), **{"registry": registry_with(Absent), **arguments})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("NEURUN_THREADS", "many", "NEURUN_THREADS must be a whole number from 1 to 1024, got 'many'"),
        ("NEURUN_BACKENDS", "gpu", "no backend 'gpu'"),
        ("NEURUN_ACL_NEON_TARGET", "z80", "refuses target='z80'"),
        ("NEURUN_PLACEMENT", "cpu", "cannot read the placement 'cpu'"),
    ],
)
def test_a_bad_variable_is_an_error_and_no_fallback(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(NeurunError, match=re.escape(message)):
        Session(doubler())


def test_backends_that_opened_are_closed_when_a_later_one_fails():
    first = backend("first")
    with pytest.raises(BackendError):
        session_on(doubler(), first, Absent)
    assert first.closings == 1


def test_without_the_code_generators_models_run_on_cpu_and_the_log_says_why_once():
    result = run_python("""
        import sys
        sys.modules.update(llvmlite=None, numba=None, pyopencl=None)
        import neurun
        from tests.runtime.support import doubler
        for _ in range(3):
            session = neurun.Session(doubler((2,)))
        print(session.backends, session.run([1, 2])["y"])
    """)
    assert result.stdout == "('cpu',) [2. 4.]\n"
    (line,) = result.stderr.splitlines()
    assert "slow" in line
    assert "llvmlite" in line


def test_a_run_imports_none_of_the_tools():
    result = run_python("""
        import sys, neurun, neurun.samples
        neurun.Session(neurun.samples.MODEL)
        print([name for name in ("neurun.tools", "neurun.runtime.dataflow", "rich", "typer") if name in sys.modules])
    """)
    assert result.stdout == "[]\n"


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "400000 100000\n"}, 4),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000\n", "pod/app/cpu.max": "max 100000\n"}, 3),
        ("4:cpu,cpuacct:/docker/abc\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        ("4:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 16),
        ("4:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "50000\n", "cpu/job/cpu.cfs_period_us": "10000\n"}, 5),
        (None, {}, 16),
    ],
)
def test_the_thread_count_respects_affinity_and_quota(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == expected


def chain(length, size):
    x = y = placeholder("x", (size,))
    for _ in range(length):
        y = ops.Unary(function="sin")(y)
    return Graph([x], y)


@pytest.mark.parametrize("backend", ["cpu", "acl_neon"])
@pytest.mark.parametrize(("limit", "needed"), [("tensor_bytes", 4000), ("memory_bytes", 8192), ("nodes", 11)])
def test_limits_refuse_a_model_and_can_be_raised(backend, limit, needed):
    with pytest.raises(LimitExceeded, match=f"above the limit .*Limits\\({limit}=...\\)"):
        Session(chain(10, 1000), [backend], limits=Limits(**{limit: needed // 2}))
    assert len(Session(chain(10, 1000), [backend], limits=Limits(**{limit: needed})).placement) == 10


def test_a_huge_tensor_is_refused_before_anything_is_allocated():
    x = placeholder("x", (1 << 40,))
    for graph in (chain(1, 1 << 40), Graph([x], {"y": x})):
        with pytest.raises(LimitExceeded):
            Session(graph)


@pytest.mark.parametrize("limits", [{"nodes": 0}, {"loop_seconds": float("nan")}, {"tensor_bytes": "1G"}])
def test_a_limit_must_be_positive(limits):
    with pytest.raises(NeurunError, match="must be a positive number"):
        Limits(**limits)


def test_running_out_of_memory_is_a_clean_error():
    x = placeholder("x", (1,))
    graph = Graph([x], ops.Broadcast(shape=(1 << 46,))(x))
    with pytest.raises(LimitExceeded, match="allocate"):
        Session(graph, ["cpu"], limits=Limits(tensor_bytes=math.inf, memory_bytes=math.inf)).run([1])


def test_an_endless_loop_times_out_and_the_session_goes_on():
    session = Session(countdown(), limits=Limits(loop_seconds=0.05))
    with pytest.raises(LoopTimeout, match=r"0\.05 s"):
        session.run(floats(float("inf"))[0])
    with pytest.raises(LoopTimeout, match=r"0\.01 s"):
        session.run(float("inf"), loop_seconds=0.01)
    assert lists(session.run(7, loop_seconds=60)) == {"turns": 7}

"""Choosing a device, and what happens when the driver cannot do its part."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from neurun import Graph, Session, ops, placeholder
from neurun.errors import BackendError
from neurun_acl_cl import devices, driver_check, programs
from neurun_acl_cl.codegen import dialect
from neurun_acl_cl.driver import calling
from neurun_acl_cl.memory import DeviceMemory
from tests.acl_cl.support import POCL, launches_of, open_session


def increment(size=4):
    x = placeholder("x", (size,))
    return Graph([x], {"y": x + 1})


def fake_device(name, kind, unified=True, units=1, **others):
    usual = {
        "version": "OpenCL 1.2", "opencl_c_version": "OpenCL C 1.2", "profile": "FULL_PROFILE", "extensions": "",
        "max_parameter_size": 1024, "available": True, "compiler_available": True, "endian_little": True,
    }  # fmt: skip
    platform = SimpleNamespace(name="Acme")
    return SimpleNamespace(
        name=name, type=kind, host_unified_memory=unified, max_compute_units=units, platform=platform, **usual | others
    )


DEVICES = [
    fake_device("Many cores", cl.device_type.CPU, units=128),
    fake_device("Integrated 770", cl.device_type.GPU, units=96),
    fake_device("Discrete 4060", cl.device_type.GPU, unified=False, units=24),
]


@pytest.mark.parametrize(("wanted", "position"), [(None, 2), (0, 0), ("1", 1), ("cpu", 0), ("INTEG", 1), ("770", 1)])
def test_choice_of_device(wanted, position):
    assert devices.choose(DEVICES, wanted) is DEVICES[position]


@pytest.mark.parametrize("wanted", [4, -1, "Mali"])
def test_an_absent_device_is_an_error_that_lists_the_others(wanted):
    with pytest.raises(BackendError, match=r"no OpenCL device.*device 2: Discrete 4060 \(GPU"):
        devices.choose(DEVICES, wanted)


def test_the_command_lists_the_devices(cli):
    (details,) = (b["details"] for b in cli("backends", "--json").json["backends"] if b["name"] == "acl_cl")
    assert all(device.name.strip() in details for device in devices.all_devices())


def platform_with(*found):
    def get_devices():
        return list(found)

    return SimpleNamespace(get_devices=get_devices)


@pytest.mark.parametrize(
    ("platforms", "message"),
    [
        ([], "no OpenCL driver.*install"),
        ([platform_with()], "no usable device.*check"),
        ([platform_with(fake_device("CPU", 2, version="PoCL HSTR: pthread-x86_64-gnu-generic"))], "older than.*newer"),
        ([platform_with(fake_device("Old", 4, opencl_c_version="OpenCL C 1.1 Mesa"))], "Old .* lacks OpenCL C 1.2"),
        ([platform_with(fake_device("Tiny", 4, profile="EMBEDDED_PROFILE"))], "Tiny .* lacks 64-bit integers"),
        ([platform_with(fake_device("Tiny", 4, max_parameter_size=256))], "256 bytes of arguments"),
    ],
)
def test_without_a_driver_other_backends_work(monkeypatch, platforms, message):
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    with pytest.raises(BackendError, match=message):
        open_session(increment())
    assert Session(increment(), ["cpu"]).run(np.zeros(4, np.float32))["y"].tolist() == [1] * 4


def test_a_usable_device_is_chosen_over_a_gpu_that_is_too_old(monkeypatch):
    old = fake_device("Old", cl.device_type.GPU, opencl_c_version="OpenCL C 1.1")
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform_with(old, DEVICES[0])])
    assert devices.choose(devices.all_devices(), None) is DEVICES[0]


def test_a_driver_is_checked_once_and_refused_if_it_computes_wrongly(monkeypatch, tmp_path):
    def as_a_new_process(cache):
        monkeypatch.setenv("NEURUN_CACHE_DIR", str(tmp_path / cache))
        monkeypatch.setattr(driver_check, "_passed", set())
        return open_session(increment())

    as_a_new_process("first")
    monkeypatch.setattr(dialect, "_COMMON", dialect._COMMON + "#undef convert_int_rte\n#define convert_int_rte (int)\n")
    assert as_a_new_process("first").run(np.zeros(4, np.float32))["y"].tolist() == [1] * 4
    for _ in range(2):
        with pytest.raises(BackendError, match=r"computes wrongly: rounding gives \[0, 4, 11, 12.*update the driver"):
            as_a_new_process("second")


def test_a_failed_build_quotes_the_compiler(monkeypatch):
    monkeypatch.setattr(dialect, "_PORTABLE", "#error out of cheese\n")
    monkeypatch.setattr(dialect, "_PTX", "#error out of cheese\n")
    with pytest.raises(BackendError, match=r"(?s)failed to build.*out of cheese.*update the driver"):
        open_session(increment())


def test_a_tensor_too_large_for_the_device_is_refused_before_anything_runs(monkeypatch):
    monkeypatch.setattr(cl.Device, "max_mem_alloc_size", 1000)
    with pytest.raises(BackendError, match=r"too little memory: one tensor needs 4,000 bytes.*smaller batch"):
        open_session(increment(1000))


def test_the_driver_refusing_memory_is_named_as_such():
    memory = DeviceMemory(devices.choose(devices.all_devices(), POCL))
    with pytest.raises(BackendError, match=r"too little memory to allocate"), calling("allocate"):
        cl.Buffer(memory.context, cl.mem_flags.READ_WRITE, 1 << 60)


def test_kernels_shrink_to_the_group_size_that_the_driver_allows(monkeypatch):
    monkeypatch.setattr(programs.Program, "fits", lambda program, kernel: kernel.group_size <= 40)
    launches, x = launches_of(monkeypatch), placeholder("x", (3, 700))
    ones = open_session(Graph([x], {"y": ops.Reduce(function="sum", axes=(0,))(x)})).run(np.ones((3, 700), np.float32))
    assert ones["y"].tolist() == [3] * 700
    assert [launch.kernel.group_size for launch in launches] == [32]


OPENING = """
import gc, os, sys, numpy as np, neurun
x = neurun.placeholder("x", (4,))
graph, zeros = neurun.Graph([x], {"y": x + 1}), np.zeros(4, np.float32)
session = neurun.Session(graph, ["acl_cl"])
"""

FORKING = """
session.run(zeros)
from neurun_acl_cl.driver import _owners
gc.collect()
held = len(_owners)
if os.fork() == 0:
    for attempt in (lambda: session.run(zeros), lambda: neurun.Session(graph, ["acl_cl"])):
        try:
            attempt()
        except neurun.NeurunError as error:
            print(error)
    session.close()
    del session, attempt
    gc.collect()
    print(len(_owners) >= held)
    print(neurun.Session(graph, ["cpu"]).run(zeros)["y"].sum())
    sys.exit()
print(os.wait()[1], session.run(zeros)["y"].sum())
"""


def test_use_after_a_fork_is_an_error_and_harms_nothing():
    run = subprocess.run(
        [sys.executable, "-c", OPENING + FORKING], capture_output=True, text=True, timeout=60, check=True
    )
    *errors, nothing_released, child, parent = run.stdout.splitlines()
    assert ["does not survive a fork" in error and "spawn" in error for error in errors] == [True, True]
    assert (nothing_released, child, parent) == ("True", "4.0", "0 4.0")


def test_a_home_that_cannot_be_written_to_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {"HOME": str(tmp_path / "file"), "POCL_CACHE_DIR": str(tmp_path)}
    script = OPENING + "print(session.run(zeros)['y'].sum())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "4.0\n"


def test_pyopencl_is_imported_only_when_the_backend_is_opened():
    script = "import sys, neurun.plugin as p; print('acl_cl' in p.installed().backends, 'pyopencl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]

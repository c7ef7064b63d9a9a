"""Tests run on whatever OpenCL device there is, usually PoCL's. `pretend` has it run the code written for a GPU."""

from dataclasses import replace

from neurun import Graph, Session, placeholder
from neurun.conformance import Case, Status, Subject
from neurun.errors import BackendError
from neurun_acl_cl import OpenCl, OpenClOptions
from tests.environment import unavailable

POCL = "Portable Computing Language"
LARGE_GPU = {"gpu": True, "units": 100, "group_limit": 256, "local_bytes": 32000}


def require_device():
    try:
        OpenCl(OpenClOptions(), 1).close()
    except BackendError as error:
        unavailable(str(error))
    # The driver's one check comes now, before any test has changed what the device seems to be.
    x = placeholder("x", (1,))
    open_session(Graph([x], x + 1)).close()


def pretend(monkeypatch, **traits):
    from neurun_acl_cl import devices

    real = devices.traits_of
    monkeypatch.setattr(devices, "traits_of", lambda *arguments: replace(real(*arguments), **(LARGE_GPU | traits)))


def check(case: Case, **options):
    result = Subject("acl_cl", options, bit_exact=True).judge(case)
    assert result.status is Status.PASSED, result.detail


def launches_of(monkeypatch):
    """A list that collects the launches of each partition compiled from now on."""
    from neurun_acl_cl.engine import Engine

    launches, compile_ = [], Engine.compile

    def spy(engine, partition, float16):
        stage = compile_(engine, partition, float16)
        launches.extend(stage.launches)
        return stage

    monkeypatch.setattr(Engine, "compile", spy)
    return launches


def open_session(model, **options):
    return Session(model, ["acl_cl"], options={"acl_cl": options})

import pytest

from neurun import Session
from tests.acl_cl.support import pretend, require_device


@pytest.fixture(params=["cpu", "acl_neon", "acl_cl", "acl_cl_gpu"])
def open_session(request, monkeypatch):
    """Opens a model on each backend alone. `acl_cl_gpu` runs the code written for a GPU on whatever device there is."""
    backend = request.param.removesuffix("_gpu")
    if backend == "acl_cl":
        require_device()
    if request.param == "acl_cl_gpu":
        pretend(monkeypatch)

    def open_(model, fallback=False, **arguments):
        return Session(model, list(dict.fromkeys([backend, "cpu"])) if fallback else [backend], **arguments)

    return open_


@pytest.fixture
def run(open_session):
    """The one output of a model."""
    return lambda model, *inputs, **arguments: next(iter(open_session(model, **arguments).run(list(inputs)).values()))

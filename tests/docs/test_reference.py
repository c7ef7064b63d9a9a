import inspect
import re

import neurun
import neurun.errors
import neurun.inputs
from tests.environment import ROOT

REFERENCE = (ROOT / "docs" / "api.md").read_text()
NAMES_SHOWN = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))


def test_every_public_name_is_in_the_reference():
    errors = [name for name, item in vars(neurun.errors).items() if inspect.isclass(item)]
    assert {*neurun.__all__, *neurun.inputs.__all__, *errors} - NAMES_SHOWN == set()


def test_every_argument_and_method_of_session_is_in_the_reference():
    methods = {name: item for name, item in vars(neurun.Session).items() if inspect.isfunction(item)}
    assert set(inspect.signature(neurun.Session).parameters) - NAMES_SHOWN == set()
    for name in methods:
        if not name.startswith("_"):
            (shown,) = re.findall(rf"`{name}\((.*?)\)`", REFERENCE)
            assert re.findall(r"\w+", shown) == list(inspect.signature(methods[name]).parameters)[1:]

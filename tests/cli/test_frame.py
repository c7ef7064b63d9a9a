import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import neurun.cli
from neurun.cli.commands import backends
from neurun.cli.options import backend_options
from neurun.cli.output import print_json, print_table
from neurun.errors import InputError
from neurun.plugin import INTERFACE_VERSION, Backend, Registry, hookimpl


def test_an_error_is_one_line_and_a_failing_status():
    result = subprocess.run([sys.executable, "-m", "neurun", "run", "absent.tflite"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: cannot read 'absent.tflite': No such file or directory; check the path\n"


def test_help_lists_the_commands(cli):
    listed = {line.split()[0] for line in cli("--help").stdout.partition("Commands:")[2].splitlines() if line}
    assert listed >= {"run", "bench", "inspect", "compare", "backends", "conformance", "new-backend", "demo"}


def test_a_plugin_adds_a_command(cli, monkeypatch):
    def greet(name: str):
        print("hello", name)

    registry = Registry()
    registry.add(
        SimpleNamespace(NEURUN_INTERFACE=INTERFACE_VERSION, neurun_commands=hookimpl(lambda: {"greet": greet}))
    )
    monkeypatch.setattr(neurun.cli, "installed", lambda: registry)
    assert cli("greet", "you").stdout == "hello you\n"


def test_backends_says_why_one_is_unavailable(cli, monkeypatch):
    class Unplugged(Backend):
        name = "unplugged"

        def __init__(self, options, threads):
            raise OSError("no such [bold]device")

    registry = Registry()
    registry.backends = {"cpu": backends.installed().backends["cpu"], "unplugged": Unplugged}
    registry.failures = {"broken (broken.plugin)": "ImportError: no driver"}
    monkeypatch.setattr(backends, "installed", lambda: registry)
    report = cli("backends", "--json").json
    assert [(backend["name"], backend["available"]) for backend in report["backends"]] == [
        ("cpu", True),
        ("unplugged", False),
    ]
    printed = cli("backends").stdout
    assert "no such [bold]device" in printed
    assert "ImportError: no driver" in printed


def test_text_in_a_table_stays_text(capsys):
    print_table(["name"], [["[red]a[/red] :smile: \x1b[2J\nb"]])
    assert capsys.readouterr().out.splitlines()[1] == r"[red]a[/red] :smile: \x1b[2J\nb"


def test_json_is_strict(capsys):
    print_json({"values": np.float32([1, np.nan, -np.inf])})
    assert "".join(capsys.readouterr().out.split()) == '{"values":[1.0,"nan","-inf"]}'


def test_backend_options():
    assert backend_options(["a.x=1", "a.y=p=q.r", "b.x="]) == {"a": {"x": "1", "y": "p=q.r"}, "b": {"x": ""}}
    with pytest.raises(InputError, match=r"BACKEND\.NAME=VALUE"):
        backend_options(["x=1.5"])

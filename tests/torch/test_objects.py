import math

import pytest

from neurun import Session
from neurun.errors import ModelError
from tests.environment import require_module

torch = require_module("torch")
programs = require_module("tests.torch.programs")


def test_a_session_takes_a_program_that_pytorch_could_not_save():
    def function(x):
        return torch.nn.functional.pad(x, (0, math.ceil(x.shape[1] / 4))).max(0)

    shapes = {"inputs": ({1: programs.FREE},)}
    program = torch.export.export(programs.Function(function), (torch.randn(2, 6),), dynamic_shapes=shapes)
    programs.assert_agrees(Session(program), function, torch.randn(2, 13))
    assert program.example_inputs is not None


def test_a_module_is_refused_with_a_remedy():
    with pytest.raises(ModelError, match=r"torch\.export\.export"):
        Session(torch.nn.ReLU())

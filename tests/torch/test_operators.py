import re

import pytest

from tests.environment import ROOT, require_module

torch = require_module("torch")
require_module("expecttest")
opinfo = require_module("tests.torch.opinfo")

PAGE = (ROOT / "docs" / "torch.md").read_text()
LISTED = re.search(r"```text\n(.*?)```", PAGE.partition("## Operators")[2], re.DOTALL)[1].split()
GROUPS = 4


@pytest.mark.parametrize("group", range(GROUPS))
def test_the_operators_that_the_manual_lists_agree_with_pytorch(group):
    """`benchmarks/torch_operators.py` runs every sample, and on any backend."""
    faults = []
    for entry in LISTED[group::GROUPS]:
        name, declined = entry.removesuffix("*"), 0
        for dtype, most in ((torch.float32, 6), (torch.int64, 2)):
            counts, found = opinfo.survey(name, dtype, ["cpu"], most)
            faults, declined = faults + found, declined + counts["declined"]
        if declined and name == entry:
            faults.append(f"{name} is declined")
    assert faults == []


def test_the_manual_lists_the_common_operators():
    assert {"add", "matmul", "nn.functional.conv2d", "nn.functional.layer_norm", "softmax", "cat"} <= set(LISTED)

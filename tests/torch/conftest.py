import pytest

from tests.environment import require_module


@pytest.fixture(autouse=True)
def _fresh_pytorch():
    torch = require_module("torch")
    from neurun_torch.fallback import report

    torch.manual_seed(0)
    torch.compiler.reset()
    report.cache_clear()

import pytest

from neurun.conformance import Draw
from tests.acl_cl.support import require_device


@pytest.fixture(scope="session", autouse=True)
def _device(_private_cache):
    require_device()


@pytest.fixture
def draw(request):
    return Draw(request.node.name)

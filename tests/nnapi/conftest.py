import pytest

from neurun_nnapi.library.build import build_library
from tests.environment import require_program


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The path of libneuralnetworks.so, with its header beside it."""
    require_program("cc")
    return build_library(tmp_path_factory.mktemp("nnapi"))

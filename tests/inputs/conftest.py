import numpy as np
import pytest

from neurun import TensorInfo


@pytest.fixture
def taking():
    """Describes an input of a model."""

    def describe(dtype, shape, quantization=None, name="x", signature=None):
        return TensorInfo(name, shape, signature or shape, np.dtype(dtype), quantization)

    return describe

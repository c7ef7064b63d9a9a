"""The small models that once went wrong, each with its inputs and right outputs, on every backend."""

import numpy as np
import pytest

from tests.environment import shared_files

# The .tflite files there are about the Interpreter, and tested with it.
MODELS = shared_files("faults/*.onnx")


def arrays(path, prefix):
    with np.load(path) as stored:
        return {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}


@pytest.mark.parametrize("path", MODELS)
def test_a_reported_model(open_session, path):
    session = open_session(path, fallback=True)
    if (earlier := path.with_suffix(".first.npz")).exists():
        session.run(arrays(earlier, "in:"))
    got = session.run(arrays(path.with_suffix(".npz"), "in:"))
    for name, wanted in arrays(path.with_suffix(".npz"), "out:").items():
        np.testing.assert_allclose(got[name], wanted, rtol=1e-5, atol=1e-6, strict=True)

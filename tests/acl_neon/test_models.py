import numpy as np
import pytest

from neurun import Session
from tests.environment import shared_files

# The reference takes minutes over its 540 by 960 input.
TOO_SLOW_ON_CPU = "edsr_x2_int8.tflite"


def random_input(info, rng):
    if info.dtype.kind in "iu" and info.dtype.itemsize <= 2:
        return rng.integers(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max, info.shape, info.dtype)
    return rng.random(info.shape).astype(info.dtype)


@pytest.mark.parametrize("model", [model for model in shared_files("models/*.tflite") if model.id != TOO_SLOW_ON_CPU])
def test_a_model_runs_in_generated_code_alone_and_integer_results_equal_cpu(model):
    session, reference = Session(model, ["acl_neon"], threads=2), Session(model, ["cpu"])
    inputs = [random_input(info, np.random.default_rng(0)) for info in session.inputs]
    all_integer = all(value.dtype.kind != "f" for placed in reference.placement for value in placed.node.inputs)
    got = session.run(inputs)
    for name, wanted in reference.run(inputs).items():
        if all_integer:
            np.testing.assert_array_equal(got[name], wanted)
        else:
            assert np.linalg.norm(got[name] - wanted.astype(float)) <= (
                3e-2 if "hybrid" in model.name else 1e-3
            ) * np.linalg.norm(wanted)

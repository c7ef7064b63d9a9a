import numpy as np
import pytest

from benchmarks.networks import IMAGE_MODELS
from neurun import Session
from neurun_acl_cl import OpenCl
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.scheduling import schedule
from tests.acl_cl.support import open_session


@pytest.mark.parametrize("name", IMAGE_MODELS.split())
def test_kernels_are_written_for_all_but_detection_post_processing(monkeypatch, shared, name):
    """PoCL would take minutes to compile them all; benchmarks/opencl.py runs and checks them."""
    launches = []

    def write_only(backend, partition):
        launches.extend(schedule(partition, Traits(132, 256, 48000, ptx=90)))
        return lambda buffers: lambda: None

    monkeypatch.setattr(OpenCl, "fuse", write_only)
    placement = Session(shared / "models" / f"{name}.tflite", ["acl_cl", "cpu"]).placement
    left = {placed.node.op.kind for placed in placement if placed.backend != "acl_cl"}
    assert left <= ({"NonMaxSuppression", "TopK"} if name == "ssd_mobilenet_v1_uint8" else set())
    assert 0 < len(launches) < len(placement)


@pytest.mark.parametrize(("name", "tolerance"), [("tiny_vww_mobilenet_int8", 0), ("tiny_resnet8_fp32", 1e-5)])
def test_results_match_the_reference(shared, name, tolerance):
    path = shared / "models" / f"{name}.tflite"
    session = open_session(path)
    (info,) = session.inputs
    image = np.random.default_rng(0).integers(0, 128, info.shape).astype(info.dtype)
    for got, wanted in zip(session.run(image).values(), Session(path, ["cpu"]).run(image).values(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=tolerance, rtol=0)

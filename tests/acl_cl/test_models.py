import numpy as np
import pytest

from neurun import Session
from neurun_acl_cl import OpenCl
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.scheduling import schedule
from tests.acl_cl.support import open_session

IMAGE_MODELS = """
    blazeface_full_sparse_fp16 blazeface_short_fp16 deeplab_v3_257_fp32 efficientnet_lite_objectron_fp16
    face_landmark_fp16 hand_landmark_lite_fp16 mobilenet_v1_025_224_fp32 mobilenet_v2_224_fp32
    pose_landmark_full_fp16 selfie_segmentation_fp16 tiny_resnet8_fp32 tiny_vww_mobilenet_fp32
    mobilenet_v1_075_192_uint8 mobilenet_v2_224_int8 mobilenet_v2_224_uint8 movenet_lightning_int8
    ssd_mobilenet_v1_uint8 ssd_mobilenet_v3_small_int8 tiny_resnet8_int8 tiny_vww_mobilenet_int8 unet_prisma_int8
"""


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

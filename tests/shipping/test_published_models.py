"""Libraries of real models give a Session's bits."""

import numpy as np
import pytest

from benchmarks.onnx_models import minilm, tokens
from neurun import Session
from neurun.tools import random_inputs
from tests.environment import shared_path
from tests.onnx.test_published import downloaded
from tests.shipping.libraries import Library, joined

ON_X86 = """
    captcha_crnn_while_hybrid.tflite face_landmark_fp16.tflite keyword_svdf_int8.tflite mnist_lstm_int8.tflite
    mobilenet_v2_224_int8.tflite ssd_mobilenet_v3_small_int8.tflite magika_v3_fp32.onnx yunet_320_fp32.onnx
"""


def runs_of(session):
    first = list(random_inputs(session).values())
    return [first, [np.ascontiguousarray(np.flip(array)).reshape(array.shape) for array in first]]


def assert_same_bits(library, session, runs):
    session.reset()
    wanted = joined([session.run(arrays).values() for arrays in runs])
    for threads in (1, 2):
        assert library.output(runs, threads) == wanted
    with library.model(2) as model:
        assert joined([model.run(arrays).values() for arrays in runs]) == wanted


@pytest.mark.parametrize("name", ON_X86.split())
def test_from_c_and_from_python(name, tmp_path):
    path = shared_path() / "models" / name
    session = Session(path)
    assert_same_bits(Library(path, tmp_path, threads=[2]), session, runs_of(session))


@pytest.mark.parametrize(
    ("name", "setting"),
    [("tiny_resnet8_int8", {"rounding": "litert"}), ("face_landmark_fp16", {"precision": "bfloat16"})],
)
def test_with_a_sessions_other_arithmetic(name, setting, tmp_path):
    path = shared_path() / "models" / f"{name}.tflite"
    session = Session(path, **setting)
    assert_same_bits(Library(path, tmp_path, threads=[2], unequal_cores=True, **setting), session, runs_of(session))


@pytest.mark.xdist_group("zig")
@pytest.mark.parametrize("name", ["tiny_resnet8_int8", "keyword_svdf_int8", "tiny_vww_mobilenet_int8"])
def test_for_arm_under_qemu(name, tmp_path):
    """Integer results are the same on every target. The library picks one of its two by the processor."""
    path = shared_path() / "models" / f"{name}.tflite"
    session, library = Session(path), Library(path, tmp_path, "cortex-a76", threads=[2])
    runs = runs_of(session)
    wanted = joined([session.run(arrays).values() for arrays in runs])
    assert library.output(runs, 2) == wanted
    assert library.start(runs, cpu="cortex-a53").stdout == wanted


def test_minilm_with_free_sizes(tmp_path):
    downloaded(minilm)
    session, library = Session(minilm()), Library(minilm(), tmp_path, threads=[2])
    for shape in (1, 1), (3, 21), (1, 130):
        assert_same_bits(library, session, [list(tokens(*shape).values())])
    assert b"cannot take these shapes" in library.start([list(tokens(1, 513).values())]).stderr


@pytest.mark.xdist_group("zig")
def test_minilm_with_free_sizes_for_arm_under_qemu(tmp_path):
    """Floats differ in their last bits from one target to another."""
    downloaded(minilm)
    session, library = Session(minilm()), Library(minilm(), tmp_path, "cortex-a76", targets=["neon"], threads=[1])
    for shape in (1, 1), (2, 5):
        arrays = list(tokens(*shape).values())
        (wanted,) = session.run(arrays).values()
        np.testing.assert_allclose(np.frombuffer(library.output([arrays]), "f4"), wanted.ravel(), atol=1e-4)

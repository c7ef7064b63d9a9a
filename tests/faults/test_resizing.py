"""Resizing picks the pixels that the scale means, and blends infinities without making NaN."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from neurun import Graph, Session, ops, placeholder
from tests.environment import require_module
from tests.faults.models import onnx_model

INF = np.inf


def resize_model(shape, scales, attributes, opset=21):
    inputs = "x, s" if opset < 11 else "x, , s"
    text = f"g (float{list(shape)} x) => (float[] y) {{ y = Resize<{attributes}>({inputs}) }}"
    return onnx_model(text, opset, s=np.float32(scales))


def resized(run, x, scales, attributes, opset=21):
    return run(resize_model(x.shape, scales, attributes, opset), np.float32(x))


# A vector is resized by a gather, and an image by the core's own operation.
@pytest.mark.parametrize("leading", [(), (1, 1, 1)], ids=["vector", "image"])
@pytest.mark.parametrize(("rounding", "up"), [("floor", 0), ("ceil", 3)])
def test_a_scale_that_float32_cannot_hold(run, leading, rounding, up):
    attributes = f'coordinate_transformation_mode="asymmetric", nearest_mode="{rounding}"'
    got = resized(run, np.arange(41).reshape(*leading, 41), [*leading, 0.8], attributes)
    assert got.ravel().tolist() == [(5 * i + up) // 4 for i in range(32)]


def test_opset_10_rounds_each_axis_its_own_way(run):
    got = resized(run, np.arange(15).reshape(1, 1, 5, 3), [1, 1, 0.6, 2], 'mode="nearest"', opset=10)
    assert got[0, 0].tolist() == [[0, 0, 1, 1, 2, 2], [6, 6, 7, 7, 8, 8], [12, 12, 13, 13, 14, 14]]


@pytest.mark.parametrize("leading", [(), (1, 1, 1)], ids=["vector", "image"])
@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ([-INF, -INF, 0, 2], [-INF, -INF, -INF, -INF, 0, 1, 2, 2]),
        ([4, INF, 2, np.nan], [4, INF, INF, INF, 2, np.nan, np.nan, np.nan]),
        ([-3e38, 3e38, 1, 1], [-3e38, 0, 3e38, 1.5e38, 1, 1, 1, 1]),
    ],
    ids=["masked", "infinity_and_nan", "huge"],
)
def test_a_pixel_reaches_only_the_outputs_that_weigh_it(run, leading, row, wanted):
    attributes = 'coordinate_transformation_mode="asymmetric", mode="linear"'
    got = resized(run, np.reshape(row, (*leading, 4)), [*leading, 2], attributes)
    np.testing.assert_array_equal(got.ravel(), np.float32(wanted))


def test_a_flat_image_stays_flat(run):
    x = placeholder("x", (1, 3, 3, 2))
    y = ops.Resize(size=(7, 11), mode="bilinear", coordinates="half_pixel")(x)
    assert (run(Graph([x], y), np.full(x.shape, 0.7, "float32")) == np.float32(0.7)).all()


@pytest.mark.parametrize("shape", [(60,), (1, 1, 1, 60)], ids=["vector", "image"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel"])
def test_scales_pick_the_pixels_that_onnx_runtime_picks(shape, coordinates):
    x = np.arange(60, dtype="float32").reshape(shape)
    for scale, rounding in itertools.product((0.3, 1 / 3, 0.6, 0.7, 1.2, 1.3), ("floor", "ceil", "round_prefer_floor")):
        model = resize_model(
            shape, [*shape[:-1], scale], f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
        )
        (wanted,) = require_module("onnxruntime").InferenceSession(model).run(None, {"x": x})
        np.testing.assert_array_equal(Session(model, ["cpu"]).run(x)["y"], wanted)


PICKS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "half_up": lambda position: math.floor(position + Fraction(1, 2)),
    "half_down": lambda position: math.ceil(position - Fraction(1, 2)),
}
POSITIONS = {
    "asymmetric": lambda i, extent, size: Fraction(i * extent, size),
    "half_pixel": lambda i, extent, size: (i + Fraction(1, 2)) * extent / size - Fraction(1, 2),
    "align_corners": lambda i, extent, size: Fraction(i * (extent - 1), max(size - 1, 1)),
}


@pytest.mark.parametrize("coordinates", POSITIONS)
def test_positions_are_exact(coordinates):
    for extent, size in itertools.product((1, 2, 7, 14, 49), (1, 2, 6, 21, 98)):
        x, op = (
            placeholder("x", (1, extent, 1, 1)).type,
            ops.Resize(size=(size, 1), mode="bilinear", coordinates=coordinates),
        )
        positions = [min(max(POSITIONS[coordinates](i, extent, size), 0), extent - 1) for i in range(size)]
        wanted = [[math.floor(p), math.ceil(p), np.float32(p % 1)] for p in positions]
        assert np.transpose(op.samples(x, 0)).tolist() == wanted
        for rounding, pick in PICKS.items():
            assert op.replace(mode="nearest", rounding=rounding).samples(x, 0).first.tolist() == list(
                map(pick, positions)
            )

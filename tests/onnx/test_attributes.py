"""Attributes and rare forms that are easy to drop or to apply by half."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import neurun
from tests.onnx.checks import assert_matches, onnx_runtime
from tests.onnx.models import build, edited, floats, integers


def assert_within_steps(data, feed, steps):
    (got,), (wanted,) = neurun.Session(data).run(feed).values(), onnx_runtime(data, optimize=False).run(None, feed)
    assert got.dtype == wanted.dtype
    np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-6, atol=steps)


def test_overloads_of_one_function_stay_apart():
    data = build(
        """(float[3] x) => (float[3] a, float[3] b, float[3] c) {
            a = local.F:negated (x)
            b = local.F:absolute (x)
            c = local.F (x)
        }
        <domain: "local", overload: "negated", opset_import: ["": 17]> F (u) => (v) { v = Neg (u) }
        <domain: "local", overload: "absolute", opset_import: ["": 17]> F (u) => (v) { v = Abs (u) }
        <domain: "local", opset_import: ["": 17]> F (u) => (v) { v = Relu (u) }"""
    )
    results = neurun.Session(data).run(np.float32([1, -2, 3]))
    assert [y.tolist() for y in results.values()] == [[-1, 2, -3], [1, 2, 3], [1, 0, 3]]


def test_an_argument_of_a_function_reaches_an_attribute_of_another_name():
    data = build(
        """(float[1, 2] x) => (float[1, 2] y) { y = local.Norm <guard = 5.0> (x, ones) }
        <domain: "local", opset_import: ["": 23]>
        Norm <guard> (u, w) => (v) { v = RMSNormalization <epsilon: float = @guard> (u, w) }""",
        opset=23,
        ones=np.ones(2, np.float32),
    )
    np.testing.assert_allclose(neurun.Session(data).run(np.float32([[2, -2]]))["y"], [[2 / 3, -2 / 3]], rtol=1e-6)


@pytest.mark.parametrize("bias_shape", [(3,), (), (1, 3), (2, 1), (2, 3)])
@pytest.mark.parametrize(
    ("alpha", "transposed", "scales"), [(2.0, 1, 0.25), (1.0, 0, [0.25, 0.5, 1]), (0.5, 1, [1, 2, 3])]
)
def test_qgemm_scales_its_bias_with_its_sums(alpha, transposed, scales, bias_shape):
    w, x = integers(np.int8, 4, 3) // 2, integers(np.uint8, 2, 4)
    bias = integers(np.int16, *bias_shape).astype(np.int32)
    data = build(
        f"""(uint8[2, 4] x) => (float[2, 3] y) {{
            y = com.microsoft.QGemm <alpha = {alpha}, transB = {transposed}> (x, step, zero, w, scales, zeros, bias)
        }}""",
        step=0.5,
        zero=np.uint8(7),
        w=w.T if transposed else w,
        scales=np.float32(scales),
        zeros=np.zeros(np.shape(scales), np.int8),
        bias=bias,
    )
    wanted = alpha * 0.5 * np.float32(scales) * ((x.astype(int) - 7) @ w + bias)
    np.testing.assert_allclose(neurun.Session(data).run(x)["y"], wanted, rtol=1e-5)


@pytest.mark.parametrize("model_opset", [11, 13])
@pytest.mark.parametrize("attributes", ["opset = 11, axis = 1", "opset = 13, axis = 1", "opset = 11", "opset = 13"])
def test_qlinear_softmax_follows_its_own_opset(attributes, model_opset):
    data = build(
        f"""(uint8[2, 3, 4] x) => (uint8[2, 3, 4] y) {{
            y = com.microsoft.QLinearSoftmax <{attributes}> (x, step, middle, share, zero)
        }}""",
        opset=model_opset,
        step=0.05,
        middle=np.uint8(128),
        share=1 / 256,
        zero=np.uint8(0),
    )
    assert_within_steps(data, {"x": integers(np.uint8, 2, 3, 4)}, 1)


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd (x, step, zero, x, other, zero, other, zero)",
        "QLinearLeakyRelu <alpha = 0.3> (x, step, zero, other, zero)",
        "QLinearWhere (chosen, x, step, zero, x, other, zero, other, zero)",
        "QLinearAveragePool <kernel_shape = [2, 2], pads = [1, 0, 0, 1], count_include_pad = 1>"
        " (x, step, zero, other, zero)",
    ],
)
def test_qlinear_operators_keep_their_attributes(call):
    data = build(
        f"(int8[1, 2, 3, 4] x) => (int8[] y) {{ y = com.microsoft.{call} }}",
        step=0.05,
        other=0.07,
        zero=np.int8(-3),
        chosen=floats(1, 2, 3, 4) > 0,
    )
    assert_within_steps(data, {"x": integers(np.int8, 1, 2, 3, 4)}, 1)


def test_a_qlinear_operator_without_zero_points_keeps_the_type_of_its_input():
    text = '(int8[2] x) => (int8[2] y) { y = com.microsoft.QLinearAdd (x, one, "", x, one, "", four) }'
    assert neurun.Session(build(text, one=1.0, four=4.0)).run(np.int8([-8, 6]))["y"].tolist() == [-4, 3]


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_onnx_runtimes_16_bit_conversions_in_an_opset_without_them(dtype):
    data = build(
        """(float[2, 3] x) => (float[2, 3] y) {
            q = com.microsoft.QuantizeLinear <axis = 1> (x, steps, zeros)
            y = com.microsoft.DequantizeLinear <axis = 1> (q, steps, zeros)
        }""",
        opset=11,
        steps=np.float32([1e-3, 1e-5, 0.3]),
        zeros=np.array([1000, 0, 7], dtype),
    )
    assert_within_steps(data, {"x": floats(2, 3)}, 0)


@pytest.mark.parametrize("padding", ["", ", pads = [1, 0, 1, 0, 1, 1], count_include_pad = 1"])
@pytest.mark.parametrize("step", [0.125, 1.0])
def test_a_quantized_mean_of_a_volume_is_rounded_once(step, padding):
    data = build(
        f"""(int8[1, 2, 5, 5, 5] q) => (int8[] y) {{
            x = DequantizeLinear (q, one, zero)
            mean = AveragePool <kernel_shape = [3, 3, 3] {padding}> (x)
            y = QuantizeLinear (mean, step, zero)
        }}""",
        opset=21,
        one=1.0,
        step=step,
        zero=np.int8(0),
    )
    # No sum of 27 integers lies halfway between two steps.
    feed = {"q": integers(np.int8, 1, 2, 5, 5, 5) // 8}
    np.testing.assert_array_equal(neurun.Session(data).run(feed)["y"], ReferenceEvaluator(data).run(None, feed)[0])


@pytest.mark.parametrize("weights", ["x", "w"])
@pytest.mark.parametrize("bias_shape", [(), (1,), (3,), (3, 1), (3, 3)])
def test_a_quantized_gemm_takes_any_bias_that_broadcasts(bias_shape, weights):
    data = build(
        f"""(int8[3, 3] q) => (int8[3, 3] y) {{
            x = DequantizeLinear (q, step, zero)
            w = DequantizeLinear (stored, step, zero)
            bias = DequantizeLinear (sums, sum_step)
            product = Gemm (x, {weights}, bias)
            y = QuantizeLinear (product, four, zero)
        }}""",
        opset=21,
        step=0.125,
        sum_step=0.125**2,
        four=4.0,
        zero=np.int8(0),
        stored=integers(np.int8, 3, 3),
        sums=np.asarray(integers(np.int16, *bias_shape) // 8, np.int32),
    )
    assert_within_steps(data, {"q": integers(np.int8, 3, 3)}, 0)


def test_a_loop_body_may_list_its_constants_among_its_inputs():
    def as_in_ir_3(model):
        model.ir_version = 3
        body = model.graph.node[0].attribute[0].g
        body.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "k"))

    text = """(int64 n, bool go, float[2] x) => (float[2] y) {
        y = Loop (n, go, x) <body = step (int64 i, bool going, float[2] total, float[2] k) => (bool on, float[2] next) {
            sum = Add (total, x)
            on = Identity (going)
            next = Mul (sum, k)
        }>
    }"""
    session = neurun.Session(edited(build(text, opset=9), as_in_ir_3))
    assert session.run([np.array(2), np.array(True), np.float32([1, 1])])["y"].tolist() == [3, 10]


@pytest.mark.parametrize("trips", ["three", "n"])
def test_a_loop_body_may_declare_its_counter_as_a_vector(trips):
    data = build(
        f"""(int64[1] n) => (float[] rows, bool[] flags) {{
            rows, flags = Loop ({trips}, yes) <body = step (int64[1] i, bool[1] going) => (
                bool[1] on, float[1, 2] row, bool[1] flag
            ) {{
                on = Identity (going)
                flag = Not (going)
                row = Gather (table, i)
            }}>
        }}""",
        three=np.int64([3]),
        yes=np.array([True]),
        table=floats(3, 2),
    )
    assert_matches(neurun.Session(data), onnx_runtime(data), {"n": np.int64([2])})

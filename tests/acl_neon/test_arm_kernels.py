"""The kernels that only Arm has. They are compiled here, which is quick, and run under qemu."""

import pickle

import numpy as np
import pytest

from neurun import ElementType, Graph, Padding, Quantization, Session, constant, ops, placeholder, quantized
from neurun_acl_neon.compiling import compile_image
from neurun_acl_neon.kernels.arm_gemm import BytePairGemm, HalfGemm, MatrixGemm
from neurun_acl_neon.targets import TARGETS
from tests.acl_neon.arm import CPUS
from tests.acl_neon.kernels import kernels_by_cost
from tests.acl_neon.narrow_layers import (
    LAYERS,
    assert_near,
    byte_layer,
    check_picked,
    float_layer,
    integer_library,
    picking_layer,
    rounded,
)
from tests.acl_neon.test_offset_totals import EVERY_BYTE, FORMS, offset_layer

pytestmark = pytest.mark.xdist_group("arm")

# Each input and output ends at a guard page.
RUN_IMAGES = """
import pathlib, pickle, sys
import numpy as np
from neurun.conformance.guards import Side, guarded_copy
from neurun_acl_neon.image import Image
from neurun_acl_neon.loading.loader import Context, LoadedImage
file, outputs = pathlib.Path(sys.argv[1]), []
for data, given in pickle.loads(file.read_bytes()):
    image = Image.from_bytes(data)
    context = Context(LoadedImage(image))
    context.resize(())
    output = guarded_copy(np.empty(context.output_shapes()[0], image.interface.outputs[0].dtype), Side.END)
    context.run_on((guarded_copy(given, Side.END), output))
    outputs.append(output.copy())
file.write_bytes(pickle.dumps(outputs))
"""


@pytest.fixture
def run_on_arm(arm, tmp_path):
    def run(target, cases, precision="float32"):
        """The output for each graph and its input."""
        plans = [(Session(graph, ["cpu"]).engine.main.plans()[0], given) for graph, given in cases]
        narrow = TARGETS[target].at_precision(precision)
        images = [(b"".join(compile_image(plan.graph, narrow, 1).blocks()), given) for plan, given in plans]
        (tmp_path / "cases").write_bytes(pickle.dumps(images))
        done = arm.run(CPUS[target], "-c", RUN_IMAGES, tmp_path / "cases")
        assert done.returncode == 0, done.stderr
        return pickle.loads((tmp_path / "cases").read_bytes())

    return run


def with_input(graph):
    (x,), rng = graph.inputs, np.random.default_rng(1)
    if x.dtype.kind == "f":
        return graph, rng.standard_normal(x.shape, "f4")
    return graph, rng.integers(0, 256, x.shape, "u1").view(x.dtype)


def on_cpu(graph, given):
    return Session(graph, ["cpu"]).run(given)["output_0"]


def depthwise(dtype, channels, width, kernel, stride):
    rng, shape = np.random.default_rng(0), (1, *kernel, channels)
    op = ops.DepthwiseConv2D(stride=(1, stride), padding=Padding.same())
    if dtype == "float32":
        x = placeholder("x", (1, 4, width, channels))
        return Graph([x], op(x, rng.integers(-4, 5, shape).astype("f4"), rng.standard_normal(channels, "f4")))
    x = placeholder("x", (1, 4, width, channels), quantized(dtype, 1, 7))
    weights = constant(rng.integers(0, 256, shape, "u1").view(dtype), quantized(dtype, 1, 90 * (dtype == "uint8")))
    return Graph([x], op.replace(output=quantized(dtype, 300, 20))(x, weights))


def extreme_product(weight, zero_point, scale):
    """Every input is -128, and the filters' sums run from one end of what they can be to the other."""
    x = placeholder("x", (7, 64), quantized("int8", 1, 0))
    weights = np.broadcast_to(np.linspace(weight, 127, 48).round()[:, None], (48, 64))
    element = ElementType("int8", Quantization([1] * 47 + [2], 0, 0))
    op = ops.FullyConnected(output=quantized("int8", scale, zero_point))
    return Graph([x], op(x, constant(weights, element))), np.full(x.shape, -128, "i1")


@pytest.mark.parametrize("target", CPUS)
def test_bytes_give_the_same_bits_as_cpu(run_on_arm, target):
    graphs = [*(byte_layer(name, "int8", -127) for name in LAYERS), byte_layer("many_rows", "uint8")]
    cases = [
        *map(with_input, graphs),
        # Two products of -128 overflow 16 bits. With a scale of 2**14 every other result is a tie, whatever the
        # zero point; with one of 2**4 the steps are far beyond int16.
        *(extreme_product(*form) for form in ((-128, 0, 2**14), (-127, 3, 2**14), (-127, -4, 2**14), (-127, 0, 2**4))),
    ]
    cases += [(offset_layer(bias, scale), EVERY_BYTE) for bias, scale, _ in FORMS]
    for case, got in zip(cases, run_on_arm(target, cases), strict=True):
        np.testing.assert_array_equal(got, on_cpu(*case))


@pytest.mark.parametrize("target", ["neon_dot", "neon"])
def test_depthwise_on_eight_channels_at_a_time(run_on_arm, target):
    forms = [(16, 61, (3, 3), 1), (35, 9, (3, 3), 2), (8, 12, (5, 5), 1), (8, 7, (2, 1), 3), (8, 6, (4, 2), 1)]
    cases = [with_input(depthwise(dtype, *form)) for form in forms for dtype in ("int8", "uint8", "float32")]
    for case, got in zip(cases, run_on_arm(target, cases), strict=True):
        np.testing.assert_allclose(got, on_cpu(*case), rtol=0, atol=2e-5)


@pytest.mark.parametrize(("target", "precision"), [("neon_i8mm", "bfloat16"), ("neon_dot", "float16")])
def test_narrow_floats(run_on_arm, target, precision):
    layers = [float_layer(name, precision) for name in LAYERS]
    cases = [with_input(graph) for graph, _ in layers]
    picked, *outputs = run_on_arm(target, [picking_layer(precision), *cases], precision)
    check_picked(picked, precision)
    for (_, reference), (_, given), got in zip(layers, cases, outputs, strict=True):
        assert_near(got, on_cpu(reference, rounded(given, precision)), precision)


def test_a_long_sum_of_float16_neither_stalls_nor_overflows_and_large_weights_stay_float32(run_on_arm):
    x, given = placeholder("x", (3, 8192)), np.ones((3, 8192), "f4")
    cases = [(Graph([x], ops.FullyConnected()(x, np.full((8, 8192), w, "f4"))), given) for w in (16, 2**17)]
    assert [set(got.flat) for got in run_on_arm("neon_dot", cases, "float16")] == [{2**17}, {2**30}]


@pytest.mark.parametrize(
    ("target", "precision", "kernel"),
    [
        ("neon_i8mm", None, MatrixGemm),
        ("neon_i8mm", "bfloat16", MatrixGemm),
        ("neon_dot", "float16", HalfGemm),
        ("neon", None, BytePairGemm),
    ],
)
def test_each_target_uses_its_own_instructions(target, precision, kernel):
    graph = float_layer("many_rows", precision)[0] if precision else byte_layer("many_rows", "int8", -127)
    assert type(kernels_by_cost(graph, target, precision or "float32")[0]) is kernel


def test_a_library_finds_i8mm_only_where_it_is(tmp_path):
    library, (given, wanted) = integer_library(tmp_path, cpu=CPUS["neon_i8mm"], targets=["neon_i8mm"])
    assert library.output([[given]]) == wanted
    assert b"none of the instruction sets" in library.start([[given]], cpu="cortex-a76").stderr

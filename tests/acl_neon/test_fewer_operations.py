"""Winograd and sparse products are used where they pay, and agree with the reference."""

import numpy as np
import pytest

from neurun import ElementType, Graph, Padding, Session, constant, ops, placeholder, quantized
from neurun_acl_neon.loading.host import runnable_targets
from neurun_acl_neon.targets import TARGETS
from tests.acl_neon.kernels import kernels_by_cost

TARGET_NAMES = [target.name for target in runnable_targets() if target.name not in ("avx512", "avx2_vnni")]


def layer(shape, kernel, filters, kept=1.0):
    """A convolution with a residual epilogue, and an input for it."""
    rng = np.random.default_rng(0)
    x, residual = placeholder("x", shape), placeholder("residual", (*shape[:3], filters))
    weights = rng.standard_normal((filters, *kernel, shape[3])) * (rng.random((filters, *kernel, shape[3])) < kept)
    weights /= np.sqrt(weights[0].size * kept)
    y = ops.Conv2D(padding=Padding.same())(x, weights.astype("f4"), rng.standard_normal(filters, "f4"))
    return Graph([x, residual], ops.Clamp(bounds=ops.RELU)(y + residual)), [
        rng.standard_normal(v.shape, "f4") for v in (x, residual)
    ]


def kinds(graph, target):
    return {type(kernel).__name__ for kernel in kernels_by_cost(graph, target)}


def check(graph, inputs, target, tolerance):
    (wanted,) = Session(graph, ["cpu"]).run(inputs).values()
    options = {"acl_neon": {"target": target}}
    alone, shared = (
        Session(graph, ["acl_neon"], threads, options=options).run(inputs)["output_0"] for threads in (1, 2)
    )
    np.testing.assert_allclose(alone, wanted, rtol=0, atol=tolerance)
    np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize(
    ("shape", "kernel", "filters"),
    [
        ((2, 19, 22, 33), (3, 3), 40),
        ((1, 9, 141, 16), (3, 3), 17),
        ((1, 1, 203, 64), (1, 5), 64),
        ((1, 14, 14, 32), (5, 5), 32),
    ],
)
def test_winograd(shape, kernel, filters, target):
    graph, inputs = layer(shape, kernel, filters)
    assert "SpreadTiles" in kinds(graph, target)
    check(graph, inputs, target, 2e-5)


@pytest.mark.parametrize("target", [name for name in TARGET_NAMES if not TARGETS[name].byte_dot])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_winograd_is_exact_even_at_the_extremes(dtype, target):
    rng, extremes = np.random.default_rng(0), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    x = placeholder("x", (2, 15, 41, 67), quantized(dtype, 1, extremes[0]))
    weights = constant(rng.choice(extremes, (40, 3, 3, 67)), quantized(dtype, 1, extremes[1]))
    conv = ops.Conv2D(padding=Padding.same(), output=ElementType("int32"))
    graph = Graph([x], conv(x, weights, rng.integers(-999, 999, 40, np.int32)))
    assert "SpreadTiles" in kinds(graph, target)
    check(graph, rng.choice(extremes, x.shape), target, 0)


def test_winograd_is_not_used_on_few_channels():
    assert "SpreadTiles" not in kinds(layer((1, 32, 32, 15), (3, 3), 64)[0], "avx2")


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize(("shape", "filters"), [((1, 13, 11, 70), 50), ((2, 40, 40, 64), 129), ((1, 1, 15, 300), 96)])
def test_sparse_weights(shape, filters, target):
    graph, inputs = layer(shape, (1, 1), filters, kept=0.15)
    assert "SparseProduct" in kinds(graph, target)
    check(graph, inputs, target, 1e-5)


def test_a_pruned_weight_hides_no_nan():
    weights, x = np.eye(64, dtype="f4"), placeholder("x", (100, 64))
    graph, given = Graph([x], ops.FullyConnected()(x, weights)), np.ones((100, 64), "f4")
    given[37, 5] = np.nan
    assert kinds(graph, TARGET_NAMES[0]) == {"SparseProduct"}
    np.testing.assert_array_equal(Session(graph, ["acl_neon"]).run(given)["output_0"], given @ weights)


def test_dense_weights_take_the_dense_product():
    assert kinds(layer((1, 16, 16, 64), (1, 1), 64, kept=0.8)[0], "avx2") == {"Gemm"}

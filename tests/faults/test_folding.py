"""Moving a constant into a product's weights or bias changes no more than the last bits."""

import numpy as np
import pytest

from neurun import Graph, Session, constant, ops, placeholder

ROUNDER = np.float32(1.5 * 2**23)
X = np.float32([[1, 1, 1, 1], [0.5, 0.25, 0, -1]])
WEIGHTS = np.float32([[0.4, 0.4, 0.4, 0.4], [-0.3, 2.1, 0.3, 0.2]])

PRODUCTS = {
    "fully_connected": lambda x, w: ops.FullyConnected()(x, w),
    "conv": lambda x, w: ops.Conv2D()(ops.Reshape(shape=(1, 1, 2, 4))(x), w.reshape(2, 1, 1, 4)),
}


def graph_of(function, product="fully_connected", weights=WEIGHTS):
    x = placeholder("x", X.shape)
    return Graph([x], function(PRODUCTS[product](x, weights)))


@pytest.mark.parametrize("product", PRODUCTS)
def test_rounding_by_a_large_addend(run, product):
    assert run(graph_of(lambda t: t + ROUNDER - ROUNDER, product), X).ravel().tolist() == [2, 2, 0, 0]


def test_rounding_after_a_layer_norm(run):
    x = placeholder("x", (1, 2))
    y = ops.LayerNorm(epsilon=0)(x, constant([1.7, 0.3], "float32"), constant([0, 0], "float32"))
    assert run(Graph([x], y + ROUNDER - ROUNDER), np.float32([[1, -1]])).tolist() == [[2, 0]]


@pytest.mark.parametrize("function", [lambda t: t * np.finfo("float32").min, lambda t: t / 1e-38])
def test_a_factor_that_would_overflow_the_weights(run, function):
    assert not run(graph_of(function, weights=WEIGHTS * 10), X * 0).any()


def test_a_factor_that_would_wipe_out_the_weights(run):
    got = run(graph_of(lambda t: t * 1e-25, weights=WEIGHTS * 1e-25), X * 1e25)
    np.testing.assert_allclose(got, X @ WEIGHTS.T * 1e-25, rtol=1e-5)


def test_a_batch_norm_still_folds_even_with_a_channel_switched_off():
    graph = graph_of(lambda t: (t - np.float32([3, -20])) * np.float32([0, 40]) / np.float32([2, 1e-3]) + 5)
    assert [placed.node.op.kind for placed in Session(graph, ["cpu"]).placement] == ["FullyConnected"]

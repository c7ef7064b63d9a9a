"""A spelled-out function is replaced only by one that gives the same results."""

import numpy as np

from neurun import Graph, ops, placeholder


def test_a_gate_on_a_rounded_input_is_not_silu(run):
    x, rounder = placeholder("x", (3,)), np.float32(1.5 * 2**23)
    y = x * ops.Unary(function="sigmoid")(x + rounder + -rounder)
    np.testing.assert_allclose(run(Graph([x], y), np.float32([0.4, -0.25, 0])), [0.2, -0.125, 0], atol=1e-6)

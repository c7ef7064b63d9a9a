"""Totals that are scaled without a conversion to float, at the ends of their range and at ties."""

import numpy as np
import pytest

from neurun import ElementType, Graph, Quantization, Session, constant, ops, placeholder, quantized
from neurun_acl_neon.codegen.offset_totals import SCALE_OFFSET_TOTAL
from neurun_acl_neon.loading.host import runnable_targets
from tests.acl_neon.kernels import kernels_by_cost

EVERY_BYTE = np.arange(-128, 128, dtype="i1")[:, None].repeat(4, 1)
# A bias, the output's scale, and whether the totals are in range. Each total is the bias plus an input.
FORMS = [
    (0, 2, True),
    (2**23 - 2**15 - 2**10, 2**16, True),
    (127 * 2**16 - 2**15, 2**16, True),
    (2**23 - 128, 33001.7, True),
    (2**23 + 2**22, 2**16, False),
    (-(2**23), 3, True),
    (-0x4B000000 + 128, 3, True),
    (-0x4B000000 - 128, 3, False),
    (0, 0.5, False),
]


def offset_layer(bias, scale):
    x, weights = placeholder("x", EVERY_BYTE.shape, quantized("int8", 1, 0)), np.tile([1, 0, 0, 0], (16, 1))
    op = ops.FullyConnected(output=quantized("int8", scale, -128))
    biases = constant([bias] * 16, ElementType("int32", Quantization(1)))
    return Graph([x], op(x, constant(weights, quantized("int8", 1, 0)), biases))


def expected(bias, scale):
    steps = (EVERY_BYTE[:, :1] + np.int64(bias)).astype("f4") * np.float32(1 / float(np.float32(scale)))
    return np.clip(np.rint(steps) - 128, -128, 127).astype("i1").repeat(16, 1)


@pytest.mark.parametrize(("bias", "scale", "is_in_range"), FORMS)
def test_only_totals_in_range_are_offset(bias, scale, is_in_range):
    terms = kernels_by_cost(offset_layer(bias, scale), "neon_dot")[0].epilogue.formula.terms
    assert any(term.primitive == SCALE_OFFSET_TOTAL for term in terms) == is_in_range


@pytest.mark.parametrize("target", [target.name for target in runnable_targets()])
def test_the_bits_are_those_of_a_conversion(target):
    for bias, scale, _ in FORMS:
        session = Session(offset_layer(bias, scale), ["acl_neon"], options={"acl_neon": {"target": target}})
        np.testing.assert_array_equal(session.run(EVERY_BYTE)["output_0"], expected(bias, scale))

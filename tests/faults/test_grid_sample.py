"""A pixel that GridSample gives no weight stays out of the result."""

import numpy as np

from tests.faults.models import onnx_model


def test_an_infinite_edge_reaches_neither_the_padding_nor_its_neighbour(run):
    text = "g (float[1,1,1,3] x, float[1,1,3,2] grid) => (float[] y) { y = GridSample<align_corners=1>(x, grid) }"
    got = run(onnx_model(text), np.float32([[[[1, 2, np.inf]]]]), np.float32([[[[0, 0], [1, 0], [5, 0]]]]))
    assert got.ravel().tolist() == [2, np.inf, 0]

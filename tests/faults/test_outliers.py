"""NaN, infinity or a huge value reaches only the outputs whose window reads it."""

import numpy as np
import pytest

from neurun import Graph, Padding, Session, ops, placeholder

SAME = Padding.same()


def weights(*shape):
    return np.random.default_rng(0).normal(0, 0.1, shape).astype("float32")


LAYERS = {
    "conv": lambda x: ops.Conv2D(padding=SAME)(x, weights(32, 3, 3, 16)),
    "conv_of_one_row": lambda x: ops.Conv2D(padding=SAME)(x, weights(32, 1, 5, 16)),
    "strided_conv": lambda x: ops.Conv2D(padding=SAME, stride=(2, 2), dilation=(1, 2))(x, weights(5, 3, 3, 16)),
    "grouped_conv": lambda x: ops.Conv2D(padding=SAME)(x, weights(6, 2, 3, 8)),
    "pointwise_conv": lambda x: ops.Conv2D()(x, weights(3, 1, 1, 16)),
    "depthwise": lambda x: ops.DepthwiseConv2D(padding=SAME)(x, weights(1, 3, 3, 16)),
    "transposed": lambda x: ops.TransposeConv(padding=SAME, stride=(2, 2))(x, weights(3, 3, 3, 16)),
    "average_pool": lambda x: ops.AvgPool2D(kernel=(3, 3), padding=SAME)(x),
    "max_pool": lambda x: ops.MaxPool2D(kernel=(5, 5), padding=SAME)(x),
    "resize": lambda x: ops.Resize(size=(48, 45), mode="bilinear")(x),
    "softmax": lambda x: ops.Softmax()(x),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_an_outlier_leaves_other_windows_alone(open_session, layer):
    x = placeholder("x", (1, 24, 30, 16))
    graph = Graph([x], {"y": LAYERS[layer](x)})
    session, clean = open_session(graph), np.random.default_rng(1).random(x.shape, "float32")

    def with_outliers(number):
        image = clean.copy()
        image[0, 0, 0, 0] = image[0, 9, 14, 7] = image[0, 18:, 22:, 15] = number
        return image

    # The reference sums each window by itself, so NaN marks those that read an outlier.
    reference = Session(graph, ["cpu"])
    reached, wanted = np.isnan(reference.run(with_outliers(np.nan))["y"]), reference.run(clean)["y"]
    assert 0 < reached.mean() < 0.3
    for number in (np.nan, np.inf, -np.inf, -9999, 1e9, 1e30):
        got = session.run(with_outliers(number))["y"]
        np.testing.assert_allclose(got[~reached], wanted[~reached], atol=1e-4, err_msg=f"with {number}")
        assert not np.isnan(number) or np.isnan(got[reached]).all()


def test_nan_stays_in_its_own_bin_of_a_region():
    x = placeholder("x", (1, 4, 4, 1))
    y = ops.RoiAlign(size=(2, 2), samples=(1, 1))(x, np.float32([[0, 0, 4, 4]]), np.int32([0]))
    image = np.ones(x.shape, "float32")
    image[0, 1, 1] = np.nan
    np.testing.assert_array_equal(Session(Graph([x], {"y": y})).run(image)["y"].ravel(), [np.nan, 1, 1, 1])

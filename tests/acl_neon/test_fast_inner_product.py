"""The fast inner product rounds about as little as a plain sum, whatever the inputs and the weights are."""

from dataclasses import replace

import numpy as np
import pytest

from neurun import Graph, Session, ops, placeholder
from neurun_acl_neon.loading import host
from neurun_acl_neon.lowering import matrices
from neurun_acl_neon.targets import Target
from tests.acl_neon.kernels import kernels_by_cost

BEST = host.runnable_targets()[0]
DEPTH, CHANNELS = 200, 150


@pytest.fixture(autouse=True)
def separate_adders(monkeypatch):
    """Without them it is only slower, so any machine can test it."""
    monkeypatch.setattr(Target, "has_separate_adders", True)
    monkeypatch.setattr(matrices, "_FAST_ENOUGH", 2)
    monkeypatch.setattr(host, "runnable_targets", lambda: [replace(BEST, cache_bytes=1 << 18)])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def layer(weights, bias=None, rows=None):
    x = placeholder("x", (rows, weights.shape[1]))
    return Graph([x], {"y": ops.FullyConnected()(x, weights, *([] if bias is None else [bias]))})


def kinds(graph, target=BEST.name):
    return {type(kernel).__name__ for kernel in kernels_by_cost(graph, target)}


def product(x, weights, bias=None, threads=1):
    assert kinds(layer(weights, bias, 64)) == {"Balance", "FastGemm"}
    return Session(layer(weights, bias), ["acl_neon"], threads).run(x)["y"]


def roundings(got, x, weights):
    """The worst error, in units of float32's rounding of the sum of the products' magnitudes."""
    x, weights = x.astype("f8"), weights.astype("f8")
    return (abs(got - x @ weights.T) / (2.0**-24 * (abs(x) @ abs(weights).T) + 2.0**-149)).max()


@pytest.mark.parametrize(("depth", "channels"), [(48, 384), (64, 200), (95, 97), (97, 96), (130, 129), (1537, 70)])
def test_every_depth_and_width(depth, channels):
    x, weights, bias = normal(45, depth), normal(channels, depth, seed=1), normal(channels, seed=2)
    assert roundings(product(x, weights), x, weights) < 8
    np.testing.assert_allclose(product(x, weights, bias), x @ weights.T + bias, atol=1e-5 * depth**0.5)


def spread(count, seed):
    return (10 ** np.random.default_rng(seed).uniform(-8, 8, count)).astype("f4")


X, W = normal(40, DEPTH), normal(CHANNELS, DEPTH, seed=1)
AWKWARD = {
    "all positive": (abs(X), abs(W)),
    "mostly zeros": (np.maximum(X - 1, 0), W),
    "a common offset": (X + 1000, W),
    "huge and tiny": (X * 1e30, W * 1e-30),
    "tiny": (X * 1e-33, W),
    "pixels of any size": (X * spread(40, 0)[:, None], W),
    "channels of any size": (X, W * spread(CHANNELS, 1)[:, None]),
    "inputs in any unit": (X * spread(DEPTH, 2), W / spread(DEPTH, 2)),
    "unused inputs and channels": (
        np.where(np.arange(DEPTH) % 9, X, 3e38),
        W * np.outer(W[:, 0] > -1, np.arange(DEPTH) % 9 > 0),
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_magnitudes(name):
    x, weights = (array.astype("f4") for array in AWKWARD[name])
    assert roundings(product(x, weights), x, weights) < 16


@pytest.mark.parametrize("huge", [1e6, 1e9, 1e20, 1e37])
@pytest.mark.parametrize("places", [[7], [6, 7], [0, 17, 150], [3, 19, 35, 199]], ids=str)
def test_a_huge_input_does_not_reach_the_channel_that_ignores_it(places, huge):
    x, weights = X.copy(), W.copy()
    x[::3, places], weights[5, places] = huge, 0
    # In the other channels, as in any plain sum, each small product is rounded as it joins the huge one.
    assert roundings(product(x, weights), x, weights) < DEPTH / 2


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 1, 140, 199])
def test_what_is_not_finite_stays_in_its_pixel(place, value):
    x, weights = X.copy(), W.copy()
    x[11, place], weights[5, place] = value, 0
    got = product(x, weights)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got[11], value * weights[:, place])
    np.testing.assert_array_equal(np.delete(got, 11, 0), np.delete(product(X, weights), 11, 0))


def test_zeros_give_the_bias_and_a_single_one_the_weights():
    bias = normal(CHANNELS, seed=2)
    np.testing.assert_array_equal(product(np.zeros_like(X), W, bias), np.tile(bias, (len(X), 1)))
    np.testing.assert_array_equal(product(np.eye(DEPTH, dtype="f4"), W), W.T)


@pytest.mark.usefixtures("eager_scheduling")
def test_a_pixel_depends_on_neither_the_others_nor_the_threads():
    x = X.copy()
    x[::5, 3] = 1e12
    together = product(x, W)
    np.testing.assert_array_equal(product(x, W, threads=3), together)
    for rows in (slice(0, 1), slice(1, 2), slice(3, 6), slice(9, 32)):
        np.testing.assert_array_equal(product(x[rows], W), together[rows])


@pytest.mark.parametrize("weights", [W * (abs(W) > 0.4), np.where(W > 3, np.inf, W), W * 1e20], ids=range(3))
def test_weights_that_it_does_not_suit_are_multiplied_plainly(weights):
    assert kinds(layer(weights.astype("f4"), rows=64)) == {"Gemm"}


def test_it_is_used_only_where_it_pays(monkeypatch):
    monkeypatch.undo()
    assert "FastGemm" in kinds(layer(W, rows=64), "avx512_amd")
    assert kinds(layer(W, rows=64), "avx512_bf16") == {"Gemm"}
    for small in (layer(W[:16], rows=64), layer(W[:, :16], rows=64), layer(W, rows=4)):
        assert kinds(small, "avx512_amd") == {"Gemm"}

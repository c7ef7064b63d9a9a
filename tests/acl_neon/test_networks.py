import os

import numpy as np
import pytest

from neurun import NeurunError, Session
from neurun_acl_neon.loading.host import runnable_targets
from tests.acl_neon.networks import Network

DTYPES = ["float32", "int8", "float32", "uint8", "int16"]
SEEDS = range(*map(int, os.environ.get("NETWORK_SEEDS", "0:120").split(":")))


def sessions(network, seed, **arguments):
    """The reference, then one thread, then three."""
    targets = runnable_targets()
    target = targets[seed // len(DTYPES) % len(targets)].name
    options = {"acl_neon": {"target": target, "unequal_cores": seed % 5 < 2}}
    fast = [
        Session(network.graph, ["acl_neon"], threads, options=options, optimize=bool(seed % 2), **arguments)
        for threads in (1, 3)
    ]
    return Session(network.graph, ["cpu"], optimize=False, **arguments), *fast


def assert_close(got, wanted):
    for name, array in wanted.items():
        tolerance = 1e-4 * max(np.abs(array).max(), 1) if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(got[name], array, rtol=0, atol=tolerance)


def assert_equal_bits(session, runs):
    """Inputs alternate, so that reading too early cannot find the right values left by the run before."""
    for given, expected in runs:
        for name, array in session.run(given).items():
            np.testing.assert_array_equal(array, expected[name])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("eager_scheduling")
def test_random_network_matches_cpu_whatever_the_thread_count(seed):
    network = Network(seed, DTYPES[seed % len(DTYPES)])
    reference, alone, shared = sessions(network, seed)
    assert_close(alone.run(network.input), reference.run(network.input))
    inputs = network.input, network.sample(network.input.shape, network.dtype)
    assert_equal_bits(shared, [(x, alone.run(x)) for x in inputs] * 10)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
@pytest.mark.usefixtures("eager_scheduling")
def test_random_network_matches_cpu_at_free_sizes(seed):
    network = Network(seed, DTYPES[seed % len(DTYPES)], is_free=True)
    batch, height, width, channels = network.input.shape
    reference, alone, shared = sessions(network, seed, shapes={"x": (None, None, None, channels)})
    shapes = [(batch + 1, height, width), (1, height + 9, width + 3), (2, height + 2, width + 20), (1, 3, 2), (3, 1, 1)]
    runs = []
    for x in (network.sample((*shape, channels), network.dtype) for shape in shapes):
        try:
            wanted = reference.run(x)
        except NeurunError:
            with pytest.raises(NeurunError):
                alone.run(x)
        else:
            runs.append((x, alone.run(x)))
            assert_close(runs[-1][1], wanted)
    assert_equal_bits(shared, runs[::-1] * 3)

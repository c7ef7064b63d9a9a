import os

import numpy as np
import pytest

from neurun import Session
from neurun_acl_neon.loading.host import runnable_targets
from tests.acl_neon.networks import Network

DTYPES = ["float32", "int8", "float32", "uint8", "int16"]
SEEDS = range(*map(int, os.environ.get("NETWORK_SEEDS", "0:120").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("eager_scheduling")
def test_random_network_matches_cpu_whatever_the_thread_count(seed):
    network, targets = Network(seed, DTYPES[seed % len(DTYPES)]), runnable_targets()
    options = {"acl_neon": {"target": targets[seed // len(DTYPES) % len(targets)].name}}
    wanted = Session(network.graph, ["cpu"], optimize=False).run(network.input)
    alone, shared = (
        Session(network.graph, ["acl_neon"], threads, options=options, optimize=bool(seed % 2)) for threads in (1, 3)
    )
    got = alone.run(network.input)
    for name, array in wanted.items():
        tolerance = 1e-4 * max(np.abs(array).max(), 1) if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(got[name], array, rtol=0, atol=tolerance)
    # Inputs alternate, so that reading too early cannot find the right values left by the run before.
    other = network.sample(network.input.shape, network.dtype)
    for given, expected in [(network.input, got), (other, alone.run(other))] * 10:
        for name, array in shared.run(given).items():
            np.testing.assert_array_equal(array, expected[name])

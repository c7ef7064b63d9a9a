import numpy as np

from neurun_cpu.fingerprint import fingerprints
from tests.environment import require_module


def test_every_length_agrees_with_farmhash():
    farmhash, generator = require_module("farmhash"), np.random.default_rng(0)
    for length in range(300):
        rows = generator.integers(0, 256, (4, length), np.uint8)
        assert fingerprints(rows).tolist() == [farmhash.Fingerprint64(row.tobytes()) for row in rows], length

"""PyTorch's own NNAPI client, which finds the library by name and so runs in a process of its own."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.environment import unavailable


def test_a_float_and_a_quantized_mobilenet_match_eager_pytorch(library, tmp_path):
    if not importlib.util.find_spec("torch"):
        unavailable("torch is not installed")
    command = [sys.executable, Path(__file__).with_name("pytorch_client.py"), tmp_path / "results.npz"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(library.parent)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    with np.load(tmp_path / "results.npz") as results:
        for layout in ("nchw", "nhwc"):
            got, wanted = results[f"float_{layout}"]
            np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())
            got, wanted = results[f"quantized_{layout}"].astype(int)
            assert np.ptp(wanted) > 100
            np.testing.assert_allclose(got, wanted, atol=2)

"""Comparing with ONNX Runtime."""

import numpy as np

from tests.environment import require_module


def onnx_runtime(model, optimize=True):
    runtime = require_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model if isinstance(model, bytes) else str(model), options)


def assert_matches(session, peer, feed, tolerance=1e-4):
    """Within `tolerance` of each output's largest magnitude; ONNX Runtime's sigmoid is only absolutely accurate."""
    for (name, got), wanted in zip(session.run(feed).items(), peer.run(None, feed), strict=True):
        largest = np.abs(wanted).max(initial=0.01) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest, strict=True, err_msg=name)


def kinds(session):
    """What each node of the latest run's plans computes."""
    return [getattr(placed.node.op, "function", placed.node.op.kind) for placed in session.placement]

"""PyTorch's own samples of its operators, run by neurun and compared with eager PyTorch."""

import itertools
import warnings
from collections import Counter

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from neurun import Graph, Limits, Session, Value
from neurun.errors import ModelError
from neurun_torch.tracing import Tracer, type_of

# Their results are not determined: uninitialised memory, or a choice among equal elements.
UNDETERMINED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
TIED = ("topk", "sort", "argsort")
OPERATORS = {info.full_name: info for info in op_db if info.name not in UNDETERMINED}


def lowered(function, arguments):
    """The graph of `function(arguments)` and the tensors among those, or None if neurun declines it."""
    leaves, structure = tree_flatten(arguments)
    tracer = Tracer(ShapeEnv(), Limits())
    tensors = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    try:
        inputs = {i: Value(type_of(tensor)) for i, tensor in tensors.items()}
        with tracer.active():
            fakes = [tracer.bind_like(inputs[i], leaf) if i in inputs else leaf for i, leaf in enumerate(leaves)]
            outputs = [tracer.value(result) for result in tree_leaves(function(tree_unflatten(fakes, structure)))]
    except Exception:
        return None
    return None if tracer.gaps or not outputs else (Graph(list(inputs.values()), outputs), list(tensors.values()))


def verdict(info, sample, backends):
    """ "right", "declined", or what is wrong."""

    def function(arguments):
        return info.op(arguments[0], *arguments[1], **arguments[2])

    arguments = [sample.input, list(sample.args), dict(sample.kwargs)]
    if not (found := lowered(function, arguments)):
        return "declined"
    graph, tensors = found
    try:
        with Session(graph, backends, threads=1) as session:
            results = list(session.run([tensor.numpy().copy() for tensor in tensors]).values())
    except ModelError:
        return "declined"
    expected = [np.asarray(result) for result in tree_leaves(function(arguments))]
    if info.name in TIED and not sample.kwargs.get("stable") and len(np.unique(sample.input)) < sample.input.numel():
        results, expected = results[:-1], expected[:-1]
    for result, wanted in zip(results, expected, strict=True):
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            return f"gives {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
        if wanted.dtype.kind != "f":
            is_close = np.array_equal(result, wanted)
        else:
            scale = min(np.abs(wanted[np.isfinite(wanted)]).max(initial=1), 1e3)
            is_close = np.allclose(result, wanted, rtol=1e-4, atol=2e-5 * scale, equal_nan=True)
        if not is_close:
            return f"gives {result.ravel()[:6]}, not {wanted.ravel()[:6]}"
    return "right"


def survey(name, dtype, backends, most=None):
    """The counts of the verdicts on an operator's samples, and the descriptions of the wrong ones."""
    info, counts, faults = OPERATORS[name], Counter(), []
    if dtype not in info.supported_dtypes("cpu"):
        return counts, faults
    with warnings.catch_warnings(action="ignore"):
        for sample in itertools.islice(info.sample_inputs("cpu", dtype), most):
            found = verdict(info, sample, backends)
            counts[found if found in ("right", "declined") else "wrong"] += 1
            if found not in ("right", "declined"):
                faults.append(f"{name} on {sample.summary()}: {found}")
    return counts, faults

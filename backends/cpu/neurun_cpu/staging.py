"""Turning functions on arrays into stages."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from neurun.plugin import Buffers, Declined, Node, Operation, Stage, StageGenerator, Step

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

stages = StageGenerator[Any]()


def _stage(node: Node, compute: Callable[..., Any]) -> Stage:
    def stage(buffers: Buffers) -> Step:
        inputs, outputs = ([buffers[value] for value in values] for values in (node.inputs, node.outputs))

        def step() -> None:
            with np.errstate(all="ignore"):
                results = compute(*inputs)
                for output, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=True):
                    output[...] = result

        return step if any(output.size for output in outputs) else lambda: None

    return stage


def kernel(function: Kernel) -> Kernel:
    """Register `function(op, node, *arrays)`, which returns the output array, or a tuple of them."""

    @wraps(function)
    def generate(op: Operation, node: Node, backend: object) -> Stage:
        return _stage(node, lambda *arrays: function(op, node, *arrays))

    stages.register(generate)
    return function


@stages.register
def plugin_operation(op: Operation, node: Node, backend: object) -> Stage | Declined:
    if op.reference is None:
        return Declined(f"{op.kind} has no reference implementation", remedy="select the backend that brought it")
    return _stage(node, op.reference)

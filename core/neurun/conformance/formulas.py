"""The arithmetic that a backend declares as its own, as a backend that `--bit-exact` can hold it to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neurun.backend import Backend, Buffers, Declined, Stage, StageGenerator, Step
from neurun.conformance.results import Wrong
from neurun.ir.graph import Node
from neurun.ir.operation import Operation
from neurun.ir.types import Array

Formula = Callable[..., Array | tuple[Array, ...]]
"""`formula(op, node, *arrays)` gives a node's results. The annotation of `op` says which operations it defines."""


def formulas_backend(formulas: Sequence[Formula]) -> type[Backend]:
    """It computes the quantized results of the operations that have a formula, and declines all else."""
    generator = StageGenerator[Backend]()
    for formula in formulas:
        generator.register(_stage_generator(formula))

    class Formulas(Backend):
        name = "formulas"
        stages = generator

    return Formulas


def _stage_generator(formula: Formula) -> Callable[..., Stage | Declined]:
    @functools.wraps(formula)  # So that it is registered under the formula's annotation.
    def generate(op: Operation, node: Node, backend: Backend) -> Stage | Declined:
        if not node.outputs[0].quantization:
            return Declined("formulas define quantized results only")

        def stage(buffers: Buffers) -> Step:
            def step() -> None:
                given: Any = formula(op, node, *(buffers[value] for value in node.inputs))
                for value, array in zip(node.outputs, given if isinstance(given, tuple) else (given,), strict=True):
                    if np.shape(array) != value.shape:
                        raise Wrong(f"the formula {formula.__name__} gave {list(np.shape(array))} for {value}")
                    buffers[value][...] = array

            return step

        return stage

    return generate

"""Finding the first node on which two backends disagree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np

from neurun.compiler.costs import operation_name
from neurun.compiler.placement import Pins, UnsupportedNodes, place
from neurun.compiler.plan import Plan
from neurun.errors import InputError, NeurunError
from neurun.ir.graph import Graph, Node
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.runtime.engine import Engine
from neurun.runtime.executors import Execute, linear
from neurun.runtime.forking import COMPILING
from neurun.runtime.messages import choose_from
from neurun.runtime.session import Session
from neurun.runtime.tensors import Tensors

Status = Literal["identical", "close", "declined", "diverges", "fails"]
_FROM_BEST_TO_WORST = get_args(Status)


@dataclass(frozen=True)
class Layer:
    """Errors are in stored units: the greatest in one element, and the L2 norm of all over that of the reference."""

    node: str
    operation: str
    status: Status
    max_error: float | None = None
    relative_error: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    """`layers` has each node run alone. `outputs` has the relative error of the whole model, fusion and all."""

    reference: str
    candidate: str
    layers: list[Layer]
    outputs: dict[str, float]

    @property
    def first_divergence(self) -> Layer | None:
        return next((layer for layer in self.layers if layer.status in ("diverges", "fails")), None)


def compare(session: Session, inputs: Tensors, reference: str, candidate: str) -> Comparison:
    """Run each node on both backends, from the reference's inputs, and judge by the conformance suite's tolerances.

    The session's other backends compute what the reference declines. Its state is left alone.
    """
    for name in (reference, candidate):
        if name not in session.backends:
            raise InputError(f"the session does not use a backend {name!r}", choose_from(name, session.backends))
    engine = session.engine
    judge = _Judge(engine, reference, candidate)
    wanted = engine.trial(engine.toolchain_for(Pins.preferring(reference))._replace(executor=judge.executor)).run(
        inputs
    )
    comparison = Comparison(reference, candidate, list(judge.layers.values()), {})
    if not any(layer.status == "fails" for layer in comparison.layers):
        got = engine.trial(engine.toolchain_for(Pins.preferring(candidate))).run(inputs)
        comparison.outputs.update({name: _errors(got[name], array)[1] for name, array in wanted.items()})
    return comparison


class _Judge:
    """An executor that runs each node alone on both backends. Of a node in a loop, the worst verdict stands."""

    def __init__(self, engine: Engine, reference: str, candidate: str) -> None:
        self._compiler, self._reference, self._candidate = engine.toolchain.compiler, reference, candidate
        self.layers: dict[Node, Layer] = {}
        self._compiled: dict[tuple[Node, str], Execute] = {}

    def executor(self, plan: Plan) -> Execute:
        return partial(self._execute, plan)

    def _execute(self, plan: Plan, arrays: Sequence[Array]) -> None:
        graph = plan.graph
        known = dict(zip(graph.inputs, arrays, strict=False))
        unread = Counter(graph.read_counts)
        for placement in plan.placements:
            node = placement.node
            wanted = self._run(node, placement.backend, known)
            if placement.backend == self._reference:
                layer = self._verdict(node, known, wanted)
            else:
                layer = _layer(node, "declined", detail=f"{self._reference}: {placement.declined[self._reference]}")
            self.layers[node] = max(self.layers.get(node, layer), layer, key=_severity)
            known.update(zip(node.outputs, wanted, strict=True))
            unread.subtract(node.inputs)
            known = {value: array for value, array in known.items() if unread[value]}
        for value, array in zip(graph.outputs, arrays[len(graph.inputs) :], strict=True):
            array[...] = known.get(value, value.data)

    def _run(self, node: Node, backend: str, known: Mapping[Value, Array]) -> list[Array]:
        graph = _alone(node)
        if (node, backend) not in self._compiled:
            backends = {backend: self._compiler.backends[backend]}
            with COMPILING:
                plan = Plan(graph, place(graph, backends, Pins({})), backends, self._compiler.limits)
                self._compiled[node, backend] = linear(plan)
        outputs = [np.zeros(value.shape, value.dtype) for value in node.outputs]
        # Copies, so that a backend that writes into its inputs cannot spoil later verdicts.
        self._compiled[node, backend]((*[known[value].copy() for value in graph.inputs], *outputs))
        return outputs

    def _verdict(self, node: Node, known: Mapping[Value, Array], wanted: Sequence[Array]) -> Layer:
        from neurun.conformance.tolerances import tolerance_for

        try:
            got = self._run(node, self._candidate, known)
        except UnsupportedNodes as refusal:
            (reasons,) = refusal.refusals.values()
            return _layer(node, "declined", detail=f"{self._candidate}: {reasons[self._candidate]}")
        except NeurunError as error:
            return _layer(node, "fails", detail=str(error))
        greatest, relative = map(max, zip(*map(_errors, got, wanted), strict=True))
        for value, actual, ideal in zip(node.outputs, got, wanted, strict=True):
            if mismatch := tolerance_for(_alone(node), value).mismatch(actual, ideal):
                return _layer(node, "diverges", greatest, relative, mismatch)
        return _layer(node, "close" if greatest else "identical", greatest, relative)


def _layer(
    node: Node, status: Status, greatest: float | None = None, relative: float | None = None, detail: str = ""
) -> Layer:
    return Layer(node.name, operation_name(node), status, greatest, relative, detail)


def _severity(layer: Layer) -> tuple[int, float]:
    return _FROM_BEST_TO_WORST.index(layer.status), layer.relative_error or 0


def _alone(node: Node) -> Graph:
    return Graph([value for value in dict.fromkeys(node.inputs) if value.data is None], node.outputs)


def _errors(got: Array, wanted: Array) -> tuple[float, float]:
    """NaN agrees with NaN, and is infinitely far from anything else."""
    if got.shape != wanted.shape:
        return np.inf, np.inf
    actual, ideal = (array.astype(np.result_type(array, np.float64)) for array in (got, wanted))
    with np.errstate(all="ignore"):
        same = (actual == ideal) | (np.isnan(actual) & np.isnan(ideal))
        errors = np.where(same, 0, np.nan_to_num(np.abs(actual - ideal), nan=np.inf, posinf=np.inf))
        relative = np.linalg.norm(errors) / np.linalg.norm(ideal[np.isfinite(ideal)]) if errors.any() else 0
    return float(errors.max(initial=0)), float(relative)

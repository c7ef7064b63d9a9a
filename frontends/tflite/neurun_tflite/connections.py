"""Joining the connected models of an nnpackage into one graph, which is then compiled as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter

from neurun import Graph, State, Value, ops
from neurun.errors import InputError, Invalid, Unsupported
from neurun.plugin import ModelFile, unique_names
from neurun_tflite.nnpackage import Manifest, Package, Port


def connected(package: Package, load: Callable[[ModelFile], Graph]) -> Graph:
    manifest = package.manifest
    if package.file.signature is not None:
        raise InputError(f"there is no signature {package.file.signature!r}", "connected models have none")
    sources = _sources(manifest)
    inputs: dict[Port, Value] = {}
    graphs: dict[int, Graph] = {}
    results: dict[int, Sequence[Value]] = {}
    states: list[State] = []
    node_count = 0

    def result(port: Port) -> Value:
        return _pick(results[port.model], port, "output")

    for index in _running_order(manifest, sources):
        graph = graphs[index] = package.open(index, load)
        node_count += len(graph.nodes)
        package.file.limits.check("nodes", node_count, "the number of operators")
        arguments = []
        for position, value in enumerate(graph.inputs):
            if (port := Port(index, 0, position)) not in sources:
                raise Invalid(f"nothing feeds the input {port} ({value}); list it in pkg-inputs or model-connect")
            if source := sources[port]:
                arguments.append(_adapted(result(source), value, f"{source} to {port}"))
            else:
                arguments.append(inputs.setdefault(port, value))
        results[index], own_states = _applied(graph, arguments, f"{index}/")
        states += own_states
    for port in sources:
        _pick(graphs[port.model].inputs, port, "input")
    outputs = list(map(result, manifest.outputs))
    names = unique_names([graphs[port.model].output_names[port.position] for port in manifest.outputs], "output")
    usual = {value: shape for graph in graphs.values() for value, shape in graph.default_shapes.items()}
    return Graph(
        [inputs[port] for port in manifest.inputs],
        dict(zip(names, outputs, strict=True)),
        states,
        default_shapes={value: usual[value] for value in inputs.values() if value in usual},
    )


def _sources(manifest: Manifest) -> dict[Port, Port | None]:
    """For each input of a model, the output that feeds it, or None where the caller does."""
    pairs: list[tuple[Port, Port | None]] = [(port, None) for port in manifest.inputs]
    pairs += [(target, connection.source) for connection in manifest.connections for target in connection.targets]
    for port in (*manifest.outputs, *(port for pair in pairs for port in pair if port)):
        if port.model >= len(manifest.models):
            raise Invalid(f"the MANIFEST refers to {port}, but lists {len(manifest.models)} models")
        if port.subgraph:
            raise Unsupported(f"the MANIFEST refers to {port}, but only a model's first subgraph can be connected")
    sources: dict[Port, Port | None] = {}
    for target, source in pairs:
        if target in sources:
            raise Invalid(f"the MANIFEST feeds the input {target} twice")
        sources[target] = source
    return sources


def _running_order(manifest: Manifest, sources: dict[Port, Port | None]) -> list[int]:
    order: TopologicalSorter[int] = TopologicalSorter({port.model: () for port in (*manifest.outputs, *sources)})
    for target, source in sources.items():
        if source:
            order.add(target.model, source.model)
    try:
        return list(order.static_order())
    except CycleError as error:
        raise Invalid(f"the MANIFEST connects the models {error.args[1]} in a circle") from None


def _pick(values: Sequence[Value], port: Port, side: str) -> Value:
    if port.position >= len(values):
        raise Invalid(f"the MANIFEST refers to the {side} {port}, but that model has {len(values)}")
    return values[port.position]


def _adapted(value: Value, wanted: Value, connection: str) -> Value:
    """A float model and a quantized one may be neighbours, so real numbers are converted."""
    are_real = all(x.quantization or x.dtype.kind == "f" for x in (value, wanted))
    fits = value.shape == wanted.shape or not (value.type.is_concrete and wanted.type.is_concrete)
    if not fits or not (are_real or value.element == wanted.element):
        raise Invalid(f"the connection from {connection} gives {value.type} where {wanted.type} is taken")
    return value if value.element == wanted.element else ops.Convert(output=wanted.element)(value)


def _applied(graph: Graph, arguments: Sequence[Value], prefix: str) -> tuple[Sequence[Value], list[State]]:
    """The model's outputs for these inputs, and its states, under names that no other model's have."""
    held = [Value(state.value.type, f"{prefix}{state.value.name}") for state in graph.states]
    stateless = Graph(
        [*graph.inputs, *(state.value for state in graph.states)],
        [*graph.outputs, *(state.update for state in graph.states)],
    )
    results, count = stateless.apply(*arguments, *held), len(graph.outputs)
    return results[:count], list(map(State, held, results[count:], (state.initial for state in graph.states)))

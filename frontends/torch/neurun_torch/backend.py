"""The backend of `torch.compile`. Runs of nodes that neurun can lower become sessions, and PyTorch runs the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx import GraphModule

from neurun.errors import InputError
from neurun_torch.calls import leaves
from neurun_torch.fallback import report
from neurun_torch.partitioning import partition

_OPTIONS = ("backends", "threads", "options", "placement", "executor", "limits", "optimize")


def compile_graph(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`options` are arguments of Session. `mode` chooses among Inductor's settings, and means nothing here."""
    if unknown := set(options or ()) - set(_OPTIONS):
        raise InputError(f"neurun has no option {sorted(unknown)[0]!r}", f"choose from {', '.join(_OPTIONS)}")
    if reason := _reason_to_decline(module):
        report(reason)
        return module.forward
    _fix_floats(module)
    return partition(module, examples, dict(options or {})).forward


def _reason_to_decline(module: GraphModule) -> str | None:
    """Dynamo compiles again when either of these changes."""
    nodes = module.graph.nodes
    results = leaves([node.meta.get("example_value") for node in nodes if node.op != "placeholder"])
    inputs = [node.meta.get("example_value") for node in nodes if node.op == "placeholder"]
    is_tracked = torch.is_grad_enabled() and any(isinstance(x, torch.Tensor) and x.requires_grad for x in inputs)
    if any(isinstance(x, torch.Tensor) and (x.grad_fn or (is_tracked and x.requires_grad)) for x in results):
        return "a graph whose gradients may be needed; call it under torch.no_grad() or torch.inference_mode()"
    if torch.is_autocast_enabled("cpu") or any(
        node.target is torch.amp.autocast_mode._enter_autocast and node.args[2] for node in nodes
    ):
        return "a graph under autocast"
    return None


def _fix_floats(module: GraphModule) -> None:
    """With `dynamic=True`, even a norm's epsilon is an input. Dynamo starts over, and makes constants of those."""
    numbers = [node.meta.get("example_value") for node in module.graph.nodes]
    floats = [number.node for number in numbers if isinstance(number, torch.SymFloat) and number.node.has_hint()]
    names = {str(symbol) for number in floats for symbol in number._expr.free_symbols if not symbol.is_integer}
    if fresh := [name for name in names if not TensorifyState.should_specialize(name)]:
        for name in fresh:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis

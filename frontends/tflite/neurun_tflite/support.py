"""Which of a model's operators can be run, and what to say about those that cannot."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from neurun import Value
from neurun.errors import Unsupported
from neurun.plugin import CustomOperator, Results
from neurun_tflite.circle_operators import CIRCLE_OPERATORS
from neurun_tflite.operators import BUILTINS, CUSTOM, Lowering
from neurun_tflite.records import Model, Use

# The importer resolves these itself: they concern variables and subgraphs rather than tensors.
STRUCTURAL = frozenset(
    {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE", "STABLEHLO_COMPOSITE"}
)


def lowerings_for(model: Model, custom: Mapping[str, CustomOperator]) -> dict[tuple[str, bool], Lowering]:
    """By an operator's name and whether it is custom. Names every unsupported operator at once."""
    plugins = {
        name: Lowering(partial(_from_plugin, function), required=0, accepted=None) for name, function in custom.items()
    }
    known = {(name, False): lowering for name, lowering in (BUILTINS | CIRCLE_OPERATORS).items()}
    known |= {(name, True): lowering for name, lowering in (CUSTOM | plugins).items()}
    used = _reachable_operators(model) - {(name, False) for name in STRUCTURAL}
    if missing := sorted(used - known.keys()):
        raise _refusal(missing)
    return known


def _from_plugin(function: CustomOperator, use: Use, *inputs: Value | None) -> Results:
    return function(use.custom_options, inputs, use.outputs)


def _reachable_operators(model: Model) -> set[tuple[str, bool]]:
    pending = {0, *(signature.subgraph for signature in model.signatures.values())}
    seen: set[int] = set()
    used = set()
    while pending:
        seen.add(index := pending.pop())
        for operator in model.subgraphs[index].operators:
            used.add((operator.name, operator.is_custom))
            pending.update(callee for callee in operator.subgraphs if callee not in seen)
    return used


def _refusal(missing: list[tuple[str, bool]]) -> Unsupported:
    names = ", ".join(f"custom {name!r}" if is_custom else name for name, is_custom in missing)
    custom = [name for name, is_custom in missing if is_custom]
    if "edgetpu-custom-op" in custom:
        return Unsupported(
            f"it is compiled for the Edge TPU and needs the operators {names}",
            "use the model from before edgetpu_compiler, usually the file without _edgetpu in its name",
        )
    if any(name.startswith("Flex") for name in custom):
        return Unsupported(
            f"it needs Flex (Select TensorFlow) operators, which only TensorFlow runs; unsupported: {names}",
            "convert it with TFLITE_BUILTINS alone, or export it to ONNX",
        )
    remedy = "a plugin can define custom operators with the hook neurun_tflite_operators"
    return Unsupported(f"unsupported operators: {names}", remedy if custom else "export the model without them")

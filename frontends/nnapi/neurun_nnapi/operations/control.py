"""IF and WHILE."""

from collections.abc import Sequence
from typing import Annotated

from neurun import ElementType, Graph, Value, ops
from neurun.errors import Invalid
from neurun_nnapi.codes import OperandCode
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.errors import bad_data
from neurun_nnapi.operands import Operand, OperandType, Subgraph
from neurun_nnapi.operations.kinds import BOOL8, only_number, repeated, tensor
from neurun_nnapi.operations.table import operation

_DATA = [code for code in OperandCode if code is not OperandCode.MODEL]
_CONDITION = OperandType(OperandCode.TENSOR_BOOL8, (1,))

Referenced = Annotated[Subgraph, tensor([OperandCode.MODEL])]
Arguments = Annotated[Sequence[Value | None], repeated(tensor(_DATA, optional=True))]


def _referenced(inputs: Sequence[Operand], place: int) -> Subgraph:
    number, _, value = inputs[place]
    if not isinstance(value, Subgraph):
        raise bad_data(f"input {place} (operand {number}) refers to no model", "set its value from a model first")
    return value


def _check_agreement(what: str, inner: Sequence[Operand], outer: Sequence[Operand]) -> None:
    if len(inner) != len(outer):
        raise bad_data(f"{what}s number {len(inner)}, but there are {len(outer)} operands for them")
    for place, ((_, declared, _), (number, given, _)) in enumerate(zip(inner, outer, strict=True)):
        if declared.encoding != given.encoding or not declared.agrees_with(given.dimensions):
            raise bad_data(f"{what} {place} is {declared!r}, but operand {number} is {given!r}")


def _check_if(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    if inputs[0].type != _CONDITION:
        raise bad_data(f"input 0 (condition, operand {inputs[0].number}) must be {_CONDITION}, got {inputs[0].type}")
    for place, name in (1, "then"), (2, "else"):
        branch = _referenced(inputs, place)
        _check_agreement(f"the {name} model's input", branch.inputs, inputs[3:])
        _check_agreement(f"the {name} model's output", branch.outputs, outputs)


@operation(Op.IF, BOOL8, repeated(tensor(_DATA)), check=_check_if, arithmetic=False)
def if_(
    condition: Annotated[bool, tensor(read=only_number)],
    then: Referenced,
    otherwise: Referenced,
    arguments: Arguments,
    *,
    name: str,
) -> Sequence[Value]:
    return (then if condition else otherwise).apply(arguments, f"{name}/")


def _check_while(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    condition, body, initial = _referenced(inputs, 0), _referenced(inputs, 1), inputs[2:]
    if [operand.type for operand in condition.outputs] != [_CONDITION]:
        raise bad_data(f"the condition model must have one output, a {_CONDITION}")
    _check_agreement("the condition model's input", condition.inputs, initial)
    _check_agreement("the body model's input", body.inputs, initial)
    _check_agreement("the body model's output", body.outputs, initial[: len(body.outputs)])
    _check_agreement("the body model's output", body.outputs[: len(outputs)], outputs)


@operation(Op.WHILE, [OperandCode.MODEL], repeated(tensor(_DATA)), check=_check_while, arithmetic=False)
def while_(
    condition: Referenced, body: Referenced, initial: Arguments, *, outputs: Sequence[ElementType], name: str
) -> Sequence[Value]:
    updated = len(body.outputs)
    if None in initial[:updated]:
        raise Invalid("an operand that the body updates has no initial value")
    # Constants that the body only reads stay constants in it, so that they can be packed and folded.
    carried = {i: x for i, x in enumerate(initial) if x is not None and (i < updated or x.data is None)}
    inner = {i: Value(body.inputs[i].type.tensor_type) for i in carried}
    arguments = [inner.get(i, x) for i, x in enumerate(initial)]
    variables = list(inner.values())
    loop = ops.While(
        condition=Graph(variables, condition.apply(arguments, f"{name}/condition/")),
        body=Graph(variables, [*body.apply(arguments, f"{name}/body/"), *variables[updated:]]),
    )
    return loop.apply(*carried.values())[: len(outputs)]

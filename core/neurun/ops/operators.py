"""What Python's operators on values stand for."""

from functools import partial

from neurun.formulas.functions import BinaryFunction
from neurun.ir.value import OPERATORS, Value
from neurun.ops.elementwise import Binary, Unary
from neurun.ops.products import MatMul
from neurun.ops.size_tensor import number_tensor


def _binary(function: BinaryFunction, a: Value, b: Value) -> Value:
    return Binary(function=function)(a, b)


OPERATORS.update(
    add=partial(_binary, "add"),
    sub=partial(_binary, "sub"),
    mul=partial(_binary, "mul"),
    div=partial(_binary, "div"),
    neg=lambda x: Unary(function="neg")(x),
    matmul=lambda a, b: MatMul()(a, b),
    number=number_tensor,
)

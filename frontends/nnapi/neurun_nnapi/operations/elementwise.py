"""Operations that compute each element alone."""

import math
from typing import Annotated

from neurun import ElementType, Value, ops
from neurun.errors import Invalid
from neurun.formulas.functions import BinaryFunction, UnaryFunction
from neurun.plugin import integer_range
from neurun.recipes.basic import binary, convert, reinterpret, stored, unary
from neurun_nnapi.codes import OperandCode
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.codes import OperationCodeEx as Ex
from neurun_nnapi.operations.kinds import (
    ANY_TENSOR,
    BOOL8,
    FLOAT,
    INT32,
    NUMBER,
    PER_CHANNEL,
    QUANT8,
    QUANT8_SYMM,
    REAL,
    UP_TO_4D,
    Clamp,
    Float,
    Mask,
    Tensor,
    UpTo4D,
    tensor,
)
from neurun_nnapi.operations.signature import ANY_RANK, Codes
from neurun_nnapi.operations.table import Code, operation


def _unary(code: Code, function: UnaryFunction, types: Codes, ranks: range = ANY_RANK) -> None:
    @operation(code, types)
    def lower(x: Annotated[Value, tensor(rank=ranks)], *, output: ElementType) -> Value:
        return ops.Unary(function=function, output=output)(x)


_unary(Op.ABS, "abs", FLOAT + INT32)
_unary(Op.EXP, "exp", FLOAT)
_unary(Op.FLOOR, "floor", FLOAT, UP_TO_4D)
_unary(Op.HARD_SWISH, "hard_swish", REAL)
_unary(Op.LOG, "log", FLOAT)
_unary(Op.LOGICAL_NOT, "not", BOOL8)
_unary(Op.LOGISTIC, "sigmoid", REAL, UP_TO_4D)
_unary(Op.NEG, "neg", FLOAT + INT32)
_unary(Op.RSQRT, "rsqrt", REAL)
_unary(Op.SIN, "sin", FLOAT)
_unary(Op.SQRT, "sqrt", FLOAT)
_unary(Op.TANH, "tanh", REAL, UP_TO_4D)
_unary(Ex.COS_EX, "cos", FLOAT)
_unary(Ex.ROUND_EX, "round", FLOAT)


def _clamp(code: Code, bounds: tuple[float, float]) -> None:
    @operation(code, REAL)
    def lower(x: UpTo4D, *, output: ElementType) -> Value:
        return ops.Clamp(bounds=bounds, output=output)(x)


_clamp(Op.RELU, ops.RELU)
_clamp(Op.RELU1, ops.RELU1)
_clamp(Op.RELU6, ops.RELU6)


def _arithmetic(code: Code, function: BinaryFunction, types: Codes) -> None:
    @operation(code, types)
    def lower(a: UpTo4D, b: UpTo4D, activation: Clamp, *, output: ElementType) -> Value:
        if a.dtype != "int32":
            return ops.Binary(function=function, clamp=activation, output=output)(a, b)
        if activation:
            raise Invalid("input 2 (activation) must be FUSED_NONE for TENSOR_INT32")
        return binary("floor_div" if function == "div" else function, a, b)


_arithmetic(Op.ADD, "add", NUMBER)
_arithmetic(Op.SUB, "sub", NUMBER)
_arithmetic(Op.MUL, "mul", NUMBER)
_arithmetic(Op.DIV, "div", FLOAT + INT32)


def _binary(code: Code, function: BinaryFunction, types: Codes) -> None:
    @operation(code, types)
    def lower(a: Tensor, b: Tensor, *, output: ElementType) -> Value:
        return ops.Binary(function=function, output=output)(a, b)


_binary(Op.LOGICAL_AND, "and", BOOL8)
_binary(Op.LOGICAL_OR, "or", BOOL8)
_binary(Op.MAXIMUM, "max", NUMBER)
_binary(Op.MINIMUM, "min", NUMBER)
_binary(Op.POW, "pow", FLOAT)
_binary(Op.PRELU, "prelu", REAL)
_binary(Ex.SQUARED_DIFFERENCE_EX, "squared_difference", NUMBER)


def _comparison(code: Code, function: BinaryFunction) -> None:
    @operation(code, NUMBER + BOOL8, tensor(BOOL8))
    def lower(a: Tensor, b: Tensor) -> Value:
        return binary(function, a, b)


_comparison(Op.EQUAL, "equal")
_comparison(Op.NOT_EQUAL, "not_equal")
_comparison(Op.GREATER, "greater")
_comparison(Op.GREATER_EQUAL, "greater_equal")
_comparison(Op.LESS, "less")
_comparison(Op.LESS_EQUAL, "less_equal")


@operation(Op.ELU, FLOAT)
def elu(x: Tensor, alpha: Float) -> Value:
    if alpha == 1:
        return unary("elu", x)
    return ops.Clamp(bounds=ops.RELU)(x) + unary("elu", ops.Clamp(bounds=(-math.inf, 0))(x)) * alpha


@operation(Ex.SELECT_V2_EX, NUMBER + BOOL8, arithmetic=False)
def select_broadcasting(condition: Mask, a: Tensor, b: Tensor, *, output: ElementType) -> Value:
    return ops.Select()(condition, convert(a, output), convert(b, output))


@operation(Op.SELECT, NUMBER, arithmetic=False)
def select(condition: Mask, a: Tensor, b: Tensor, *, output: ElementType) -> Value:
    if not condition.shape == a.shape == b.shape:
        raise Invalid(f"the inputs must have one shape, got {condition.type}, {a.type} and {b.type}")
    return select_broadcasting(condition, a, b, output=output)


@operation(Op.QUANTIZE, FLOAT, tensor(QUANT8))
def quantize(x: Tensor, *, output: ElementType) -> Value:
    return convert(x, output)


@operation(Op.DEQUANTIZE, QUANT8 + QUANT8_SYMM + PER_CHANNEL, tensor(FLOAT))
def dequantize(x: UpTo4D, *, output: ElementType) -> Value:
    return convert(x, output)


_CONVERTIBLE = (*FLOAT, *INT32, OperandCode.TENSOR_QUANT8_ASYMM)
_CASTABLE = [code for code in ANY_TENSOR if code not in PER_CHANNEL]


@operation(Op.CAST, _CASTABLE, tensor(lambda lead: _CONVERTIBLE if lead in _CONVERTIBLE else (lead,)))
def cast(x: Tensor, *, output: ElementType) -> Value:
    """Scales and zero points play no part."""
    if x.dtype == "int32" and output.quantization:
        x = ops.Clamp(bounds=integer_range(output.dtype))(x)
    return reinterpret(convert(stored(x), output.dtype), output)

"""Arithmetic on sizes as PyTorch spells it: in SymPy, or as text in a file. Nothing here passes text to `eval`.

Each function works on ints, on PyTorch's SymInts while tracing, and on neurun's free sizes while compiling.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

from neurun.errors import Unsupported
from neurun.plugin import sizes

# A product with a fraction of so few bits is exact in float64, so whole numbers can stand for it.
_EXACT_BELOW = 1 << 16
_GREATEST_POWER = 1 << 12


@dataclass(frozen=True)
class _Ratio:
    """A float made from a free size, held as a fraction so that rounding it leaves the size free."""

    above: int
    below: int = 1


def _settled(number: Any) -> Any:
    return number.above / number.below if isinstance(number, _Ratio) else number


def _as_ratio(number: Any) -> _Ratio | None:
    if isinstance(number, float) and math.isfinite(number):
        above, below = number.as_integer_ratio()
        return _Ratio(above, below) if max(abs(above), below) < _EXACT_BELOW else None
    return _Ratio(number) if isinstance(number, int | sizes.Size) else number if isinstance(number, _Ratio) else None


def _is_free(*numbers: Any) -> bool:
    return any(isinstance(number, _Ratio | sizes.Size) for number in numbers)


def _multiply(a: Any, b: Any) -> Any:
    if _Ratio in (type(a), type(b)) and (x := _as_ratio(a)) and (y := _as_ratio(b)) and x.below * y.below in _DYADIC:
        return _Ratio(x.above * y.above, x.below * y.below)
    return _settled(a) * _settled(b)


_DYADIC = frozenset(1 << bits for bits in range(16))


def _divide(a: Any, b: Any) -> Any:
    if _is_free(a) and not _is_free(b) and b > 0 and (x := _as_ratio(a)) and (y := _as_ratio(b)) and x.below in _DYADIC:
        return _Ratio(x.above * y.below, x.below * y.above)
    return _settled(a) / _settled(b)


def _floor(x: Any) -> Any:
    return x.above // x.below if isinstance(x, _Ratio) else math.floor(x)


def _ceil(x: Any) -> Any:
    return sizes.ceil_div(x.above, x.below) if isinstance(x, _Ratio) else math.ceil(x)


def _trunc(x: Any) -> Any:
    return (_floor(x) if x.above >= 0 else _ceil(x)) if isinstance(x, _Ratio) else math.trunc(x)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and base.bit_length() * exponent > _GREATEST_POWER:
        raise Unsupported(f"the size {base} ** {exponent}")
    if isinstance(base, sizes.Size) and isinstance(exponent, int) and 0 <= exponent < 8:
        return math.prod([base] * exponent)
    return base**exponent


def _extreme(free: Callable[[int, int], int], traced: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: free(a, b) if _is_free(a, b) and float not in (type(a), type(b)) else traced(a, b)


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


_ON_RATIOS: dict[str, Callable[..., Any]] = {
    "Mul mul Mult": _folding(_multiply),
    "IntTrueDiv FloatTrueDiv truediv Div": _divide,
    "ToFloat sym_float float": lambda x: _as_ratio(x) if _is_free(x) else torch.sym_float(x),
    "FloorToInt floor": _floor,
    "CeilToInt ceiling ceil": _ceil,
    "TruncToInt trunc sym_int int": _trunc,
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add add": _folding(operator.add), "sub Sub": operator.sub, "neg USub": operator.neg, "Abs abs": abs,
    "FloorDiv CleanDiv floordiv": operator.floordiv, "CeilDiv": sizes.ceil_div, "Mod PythonMod mod": operator.mod,
    "Pow PowByNatural FloatPow pow": _power, "OpaqueUnaryFn_sqrt _sym_sqrt sqrt": lambda x: x**0.5,
    "Max sym_max max": _folding(_extreme(sizes.maximum, torch.sym_max)),
    "Min sym_min min": _folding(_extreme(sizes.minimum, torch.sym_min)),
    "Equality eq Eq": operator.eq, "Unequality ne NotEq": operator.ne, "StrictLessThan lt Lt": operator.lt,
    "LessThan le LtE": operator.le, "StrictGreaterThan gt Gt": operator.gt, "GreaterThan ge GtE": operator.ge,
    "And and_ BitAnd": _folding(operator.and_), "Or or_ BitOr": _folding(operator.or_), "Not sym_not": torch.sym_not,
    "RoundToInt round": round, "Integer Identity pos UAdd": lambda x: x, "sym_sum": sum, "sym_ite": torch.sym_ite,
}  # fmt: skip

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: function for names, function in _ON_RATIOS.items() for name in names.split()},
    **{
        name: lambda *operands, function=function: function(*map(_settled, operands))
        for names, function in _ON_NUMBERS.items()
        for name in names.split()
    },
}
"""By their names in SymPy, in a program's nodes, and in Python's syntax trees."""


def _function(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise Unsupported(f"the function {name} of sizes")
    return FUNCTIONS[name]


def evaluate(expression: Any, known: Mapping[Any, Any]) -> Any:
    """A SymPy expression, given some of its parts."""

    def visit(part: Any) -> Any:
        if part in known:
            return known[part]
        if part.is_Number:
            return int(part) if part.is_Integer else float(part)
        return _function(type(part).__name__)(*map(visit, part.args)) if part.args else bool(part)

    return _settled(visit(expression))


def evaluate_text(text: str, symbol: Callable[[str], Any], tensor: Callable[[list[Any]], Any] | None = None) -> Any:
    """SymPy's `srepr`, or a guard such as `L['x'].size()[0] % 2 == 0`. `tensor` finds one by its keys within L."""

    def keys(node: ast.expr) -> list[Any]:
        match node:
            case ast.Subscript(value=inner, slice=ast.Constant(value=key)) | ast.Attribute(value=inner, attr=key):
                return [*keys(inner), key]
        return []

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
                return symbol(name)
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int(axis))) if tensor:
                return tensor(keys(source)).shape[axis]
            case ast.Subscript() if tensor:
                return tensor(keys(node))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=operands):
                return _function(name)(*map(visit, operands))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return _function(type(op).__name__)(visit(a), visit(b))
            case ast.BoolOp(joint, operands):
                return _function(type(joint).__name__)(*map(visit, operands))
            case ast.UnaryOp(sign, operand):
                return _function(type(sign).__name__)(visit(operand))
        raise Unsupported(f"the size expression {text[:200]!r}")

    return visit(ast.parse(text, mode="eval").body)

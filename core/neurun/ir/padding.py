"""Padding of the six windowed operations."""

from __future__ import annotations

from enum import Enum
from typing import Annotated, NamedTuple

from pydantic import NonNegativeInt

from neurun.errors import Invalid
from neurun.ir.parameters import MAY_VARY, Parameters
from neurun.ir.sizes import maximum

Pair = tuple[int, int]
_Amount = Annotated[NonNegativeInt, MAY_VARY]


class PaddingType(Enum):
    EXPLICIT = "explicit"
    SAME = "same"
    VALID = "valid"


class ExplicitPadding(NamedTuple):
    left: _Amount = 0
    right: _Amount = 0
    top: _Amount = 0
    bottom: _Amount = 0

    def grow(self, height: int, width: int) -> Pair:
        return height + self.top + self.bottom, width + self.left + self.right


def same_padding(size: int, window: int, stride: int) -> int:
    """What both ends together need for ceil(size / stride) outputs."""
    return maximum(window - 1 - (size - 1) % stride, 0)


class Padding(Parameters):
    """SAME gives ceil(size / stride) outputs, with any odd row or column of padding at the end."""

    type: PaddingType
    value: ExplicitPadding = ExplicitPadding()

    def model_post_init(self, context: object, /) -> None:
        if self.type is not PaddingType.EXPLICIT and any(self.value):
            raise Invalid(f"{self.type.name} padding takes no amounts", "use Padding.explicit")

    def __repr__(self) -> str:
        amounts = ", ".join(f"{side}={amount}" for side, amount in self.value._asdict().items() if amount)
        return f"Padding.{self.type.value}({amounts})"

    @classmethod
    def same(cls) -> Padding:
        return cls(type=PaddingType.SAME)

    @classmethod
    def valid(cls) -> Padding:
        return cls(type=PaddingType.VALID)

    @classmethod
    def explicit(cls, left: int = 0, right: int = 0, top: int = 0, bottom: int = 0) -> Padding:
        return cls(type=PaddingType.EXPLICIT, value=ExplicitPadding(left, right, top, bottom))

    def resolve(self, size: Pair, window: Pair, stride: Pair) -> ExplicitPadding:
        """Amounts for a `window` (dilation included) sliding over `size`; all pairs are height, width."""
        if self.type is PaddingType.EXPLICIT:
            return self.value
        if self.type is PaddingType.VALID:
            return ExplicitPadding()
        rows, columns = map(same_padding, size, window, stride)
        return ExplicitPadding(columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)

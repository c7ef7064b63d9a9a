"""Finding the outputs of a Winograd tile that an outlier would spoil.

The transforms mix all 6x6 inputs of a tile, so each of its 4x4 outputs gets a rounding error in proportion to the
greatest of them, even where its own 3x3 window holds nothing as large. NaN and infinity reach all sixteen. Magnitudes
are compared across all channels, since an output sums over them.

A magnitude is held as the bits of its float, which order as it does, with NaN above infinity.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from neurun_acl_cl.codegen.code import Code, Lanes
from neurun_acl_cl.codegen.index import Index

# Within this factor of a window's greatest input, the error stays near 1e-4 of that input at worst.
_RATIO = "128.0f"
# Beyond this, the transforms could overflow where the direct sum does not.
_HUGE = "0x1p100f"
_OUTPUTS = list(itertools.product(range(4), range(4)))


class OutlierSearch:
    """A team of work-items shares the channels of a tile, and each work-group holds `teams` of them."""

    def __init__(self, code: Code, teams: int, team: Index, member: Index) -> None:
        self._code, self._leads = code, member.inside(1)
        shared = code.local_array("uint", 2 * teams)
        self._greatest, self._found = (f"{shared}[{team * 2 + i}]" for i in range(2))
        self._windows = code.variables("uint32", 0, len(_OUTPUTS))
        with code.when(self._leads):
            code.assign([self._greatest, self._found], ["0", "0"])
        code.barrier()

    def add(self, square: Sequence[Sequence[Lanes]]) -> None:
        """Takes in some channels of the tile's inputs, by row and column."""
        sizes = [[self._max([f"(as_uint({x}) & 0x7fffffffU)" for x in pixel]) for pixel in row] for row in square]
        across = [[self._max(row[j : j + 3]) for j in range(4)] for row in sizes]
        for window, (i, j) in zip(self._windows, _OUTPUTS, strict=True):
            self._code.assign([window], [self._max([window, *(row[j] for row in across[i : i + 3])])])

    def spoiled(self) -> str:
        """Bit 4 i + j is set if output (i, j) must be summed directly. Every work-item must come here."""
        code = self._code
        # The four windows in the corners cover the tile.
        code.line(f"atomic_max(&{self._greatest}, {self._max([self._windows[i] for i in (0, 3, 12, 15)])});")
        code.barrier()
        greatest = code.let("float", f"as_float({self._greatest})")
        enough = code.let("uint", f"as_uint({greatest} / {_RATIO})")
        bits = (
            f"({window} >= {enough} ? {1 << bit}U : 0U) | ({window} ? {0x10000 << bit}U : 0U)"
            for bit, window in enumerate(self._windows)
        )
        code.line(f"atomic_or(&{self._found}, {' | '.join(bits)});")
        code.barrier()
        large, nonzero = self._found, f"({self._found} >> 16)"
        # A window of zeros has no size of its own to go by, and counts as one of size 1.
        at_risk = f"({greatest} > {_RATIO} ? 0xffffU : {nonzero})"
        return code.let("uint", f"{greatest} < {_HUGE} ? ~{large} & {at_risk} : 0xffffU")

    def _max(self, sizes: Sequence[str]) -> str:
        result, *others = sizes
        for size in others:
            result = f"max({result}, {size})"
        return self._code.let("uint", result)

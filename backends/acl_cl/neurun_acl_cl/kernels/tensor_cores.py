"""The 8-bit matrix product on NVIDIA's tensor cores.

In one `mma`, the 32 work-items of a warp multiply 16 rows by 8 columns over 8 words. Work-item 4 g + t gives two words
of rows g and g + 8 and of column g, and gets columns 2 t and 2 t + 1 of those rows. Which words and columns those stand
for is free, so it reads whole vectors: chunk t of its rows, and vector g of the weights for four `mma`s.
"""

from __future__ import annotations

import itertools

from neurun_acl_cl.codegen.code import Lanes
from neurun_acl_cl.codegen.dialect import lanes_of, vector_of
from neurun_acl_cl.codegen.index import Index
from neurun_acl_cl.kernels.gemm import Gemm, Read
from neurun_acl_cl.kernels.matrices import ONES, ByteWords


class TensorGemm(Gemm):
    adjacent = 2
    words: ByteWords

    def _share(self) -> tuple[Index, list[Index], list[Index]]:
        t = self.tiling
        slice_, down, across, g, self._chunk = self.item.unravel((t.slices, t.down // 8, t.across // 4, 8, 4))
        blocks = [across * (4 * t.vectors) + 8 * j for j in range(t.vectors // 2)]
        self._columns_read = [block + g for block in blocks]
        rows = [down * (8 * t.rows) + 8 * i + g for i in range(t.rows)]
        return slice_, rows, [block + self._chunk * 2 + j for block in blocks for j in range(2)]

    def _multiply(self, step: Index, inputs: Read, weights: Read) -> None:
        with self.code.loop(self.tiling.unroll) as turn:
            chunk = (turn * self.tiling.slices + self.slice) * 4 + self._chunk
            chunks = [lanes_of(inputs(step, row, chunk), 4) for row in self.rows]
            for words in ((0, 1), (2, 3)):
                blocks = [[lanes_of(weights(step, chunk * 4 + w, c), 4) for w in words] for c in self._columns_read]
                for i in range(0, len(self.rows), 2):
                    self._multiply_rows(i, [row[w] for w in words for row in chunks[i : i + 2]], blocks)

    def _multiply_rows(self, i: int, a: Lanes, blocks: list[list[Lanes]]) -> None:
        """Adds to the totals of rows `i` and `i + 1`."""
        for (j, block), lane in itertools.product(enumerate(blocks), range(4)):
            sums = [lanes_of(total, 4)[lane] for row in self.totals[i : i + 2] for total in row[2 * j : 2 * j + 2]]
            self._mma(a, [vector[lane] for vector in block], sums)
        if self.words.tallies:
            self._mma(a, [ONES] * 2, [total for total in self.row_totals[i : i + 2] for _ in range(2)])

    def _mma(self, a: Lanes, b: Lanes, sums: Lanes) -> None:
        operands = ", ".join(vector_of("uint", lanes) for lanes in (a, b, sums))
        self.code.assign(sums, lanes_of(self.code.let("uint4", f"{self.words.byte}_mma({operands})"), 4))

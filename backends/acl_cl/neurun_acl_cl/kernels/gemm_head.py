"""The kernels on offer for a batch of matrix products."""

from __future__ import annotations

from functools import partial

from neurun import ops
from neurun.plugin import Node, sizes
from neurun_acl_cl.codegen.code import Code
from neurun_acl_cl.kernels.gemm import Gemm
from neurun_acl_cl.kernels.head import Candidate, Head, Target
from neurun_acl_cl.kernels.matrices import Matrices, choose_words
from neurun_acl_cl.kernels.ranking import best_tilings
from neurun_acl_cl.kernels.sums import Sums
from neurun_acl_cl.kernels.tensor_cores import SplitGemm, TensorGemm
from neurun_acl_cl.kernels.tilings import Problem, Tiling


def gemm_head(op: ops.Product, node: Node, matrices: Matrices, pointwise: bool = False) -> Head:
    """A `pointwise` product's rows are the rows of its input."""

    def candidates(target: Target) -> list[Candidate]:
        words = choose_words(matrices, Sums(op, node), target.traits)

        def write(tiling: Tiling, code: Code) -> None:
            kind = Gemm if not tiling.tensor else SplitGemm if words.factors == 1 else TensorGemm
            kind(words, tiling, target, code).write()

        problem = Problem(
            batches=sizes.estimate(matrices.batches),
            rows=sizes.estimate(matrices.rows),
            chunks=sizes.estimate(words.chunks),
            vectors=sizes.estimate(words.vectors),
            word_bytes=words.dtype.itemsize,
            factors=words.factors,
            runs=4 * words.factors // words.run,
            windowed=matrices.run != matrices.depth,
            fed_reads=target.fed_reads,
            traffic=target.traffic,
            tensor=words.factors > 1 or words.dtype == "float32",
            gathered=node.inputs[1].data is None,
        )
        return [Candidate(cycles, partial(write, tiling)) for cycles, tiling in best_tilings(problem, target.traits)]

    return Head(candidates=candidates, fed=node.inputs[0] if pointwise else None)

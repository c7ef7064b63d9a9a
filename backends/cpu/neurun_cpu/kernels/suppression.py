import numpy as np

from neurun import ops
from neurun.formulas.evaluate import evaluate
from neurun.plugin import Array, Node
from neurun_cpu.staging import kernel


@kernel
def non_max_suppression(op: ops.NonMaxSuppression, node: Node, boxes: Array, scores: Array) -> tuple[Array, Array]:
    taken, counts = (np.zeros(value.shape, np.int32) for value in node.outputs)
    suppresses = op.suppresses()
    for row, row_scores in enumerate(scores):
        (left,) = np.nonzero((row_scores >= np.float32(op.score_threshold)) & (row_scores > -np.inf))
        while left.size and counts[row] < op.limit:
            best = left[row_scores[left].argmax()]
            taken[row, counts[row]] = best
            counts[row] += 1
            left = left[(left != best) & ~evaluate(suppresses, *boxes[best, :, None], *boxes[left].T)]
    return taken, counts

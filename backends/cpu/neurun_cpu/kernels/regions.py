import math
from collections.abc import Iterator

import numpy as np

from neurun import ops
from neurun.errors import IndexOutOfRange
from neurun.formulas.evaluate import evaluate
from neurun.plugin import Array, Node
from neurun_cpu.staging import kernel


def _regions(x: Array, boxes: Array, images: Array) -> Iterator[tuple[Array, Array]]:
    """Each box's image, and the box as ((top, bottom), (left, right))."""
    count, height, width, _ = x.shape
    for (left, top, right, bottom), image in zip(boxes, images, strict=True):
        if not 0 <= image < count:
            raise IndexOutOfRange(f"a box is in image {image}, but there are {count} images")
        if not (0 <= left <= right <= width and 0 <= top <= bottom <= height):
            raise IndexOutOfRange(f"the box ({left}, {top}, {right}, {bottom}) is not within {width} by {height}")
        yield x[image], np.array([[top, bottom], [left, right]])


@kernel
def roi_align(op: ops.RoiAlign, node: Node, x: Array, boxes: Array, images: Array) -> Array:
    result = np.empty(node.outputs[0].shape, x.dtype)
    for index, (image, spans) in enumerate(_regions(x, boxes, images)):
        rows, columns = map(_mean_weights, spans, op.size, op.samples, image.shape)
        first, last = np.flatnonzero(columns.any(0))[[0, -1]]
        by_rows = _weighted_sums(rows, image[:, first : last + 1])
        result[index] = _weighted_sums(columns[:, first : last + 1], by_rows.swapaxes(0, 1)).swapaxes(0, 1)
    return result


def _weighted_sums(weights: Array, lines: Array) -> Array:
    """`weights` times `lines`. Only the lines that a sum weighs take part, so that a NaN in another stays out."""
    return np.stack([np.tensordot(row[row != 0], lines[row != 0], 1) for row in weights])


def _mean_weights(span: Array, bins: int, samples: int, extent: int) -> Array:
    """The share of each pixel in each bin, along one axis."""
    step = max(span[1] - span[0], np.float32(1)) / bins
    samples = samples or math.ceil(step)
    positions = span[0] + (np.arange(bins * samples) + 0.5) * step / samples
    distances = abs(np.minimum(positions, extent - 1)[:, None] - np.arange(extent))
    return np.asarray(np.maximum(1 - distances, 0).reshape(bins, samples, extent).mean(1))


@kernel
def roi_max_pool(op: ops.RoiMaxPool, node: Node, x: Array, boxes: Array, images: Array) -> Array:
    result = np.zeros(node.outputs[0].shape, x.dtype)
    for index, (image, spans) in enumerate(_regions(x, boxes, images)):
        rows, columns = map(_bins, spans, op.size)
        for row, column in np.ndindex(op.size):
            pixels = image[rows[row], columns[column]]
            if pixels.size:
                result[index, row, column] = pixels.max((0, 1))
    return result


def _bins(span: Array, count: int) -> list[slice]:
    first, last = np.floor(span + 0.5)
    edges = (last - first + 1) / count * np.arange(count + 1, dtype=np.float32) + first
    return [slice(math.floor(edges[i]), math.ceil(edges[i + 1])) for i in range(count)]


@kernel
def soft_suppression(
    op: ops.SoftSuppression, node: Node, boxes: Array, scores: Array, images: Array
) -> tuple[Array, Array, int]:
    classes = scores.shape[1]
    positions = np.arange(scores.size).reshape(scores.shape)
    boxes, scores = boxes.reshape(-1, 4), scores.flatten()
    taken: list[int] = []
    for image in dict.fromkeys(images.tolist()):
        found = [best for left in positions[images == image].T for best in _suppress(op, boxes, scores, left)]
        kept = sorted(found, key=lambda position: -scores[position])[: op.limit]
        taken += sorted(kept, key=lambda position: position % classes)
    spare = (0, scores.size - len(taken))
    return np.pad(np.array(taken, int), spare), np.pad(scores[taken], spare), len(taken)


def _suppress(op: ops.SoftSuppression, boxes: Array, scores: Array, left: Array) -> list[int]:
    """The positions taken from among `left`, whose scores decay in place."""
    decay = op.decay()
    taken: list[int] = []
    left = left[scores[left] > np.float32(op.score_threshold)]
    while left.size and len(taken) < op.limit:
        best = left[scores[left].argmax()]
        taken.append(best)
        left = left[left != best]
        scores[left] *= evaluate(decay, *boxes[best, :, None], *boxes[left].T)
        left = left[scores[left] >= np.float32(op.keep_threshold)]
    return taken

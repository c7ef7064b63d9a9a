"""Walking several views together, a run of pixels at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from neurun.plugin import sizes
from neurun_acl_neon.jobs import Items, each
from neurun_acl_neon.views import View, collapse


class Grid:
    """Over the first `axes` axes of the views, merged as far as all allow. A line is all of the last that is left."""

    def __init__(self, views: Sequence[View], axes: int) -> None:
        self.extents, self.strides = collapse(views[0].shape[:axes], [view.strides for view in views])
        if not self.extents:
            self.extents, self.strides = [1], [[0] for _ in views]
        self.size = math.prod(self.extents)
        self.steps = [strides[-1] for strides in self.strides]

    def offsets(self, position: int) -> list[int]:
        index = []
        for extent in reversed(self.extents[1:]):
            position, rest = divmod(position, extent)
            index.append(rest)
        return [sum(map(operator.mul, [*index, position], reversed(strides))) for strides in self.strides]

    def runs(self, start: int, stop: int, body: Callable[[int, int], Items]) -> Items:
        """`body(position, count)` for each stretch within one line. The count is a plain int wherever it can be."""
        line, count = self.extents[-1], stop - start
        if len(self.extents) == 1 or None not in (
            sizes.exact_quotient(line, count),
            sizes.exact_quotient(start, count),
        ):
            return body(start, count)

        def whole_lines(first: int, last: int) -> Items:
            return each(first, last, lambda index: body(index * line, line))

        if None not in (sizes.exact_quotient(start, line), sizes.exact_quotient(stop, line)):
            return whole_lines(start // line, stop // line)
        if sizes.is_fixed(start, stop, line):
            low = min(sizes.ceil_div(start, line) * line, stop)
            high = max(stop // line * line, low)
            before, after = (body(a, b - a) if b > a else [] for a, b in ((start, low), (high, stop)))
            return [*before, *whole_lines(low // line, high // line), *after]

        def part_of_line(index: int) -> Items:
            first = sizes.maximum(start, index * line)
            return body(first, sizes.minimum(stop, (index + 1) * line) - first)

        return each(start // line, sizes.ceil_div(stop, line), part_of_line)


def image_and_row(unit: int, batch: int, height: int) -> tuple[int, int]:
    """Of a row that is counted through all the images."""
    return (0, unit) if sizes.same(batch, 1) else divmod(unit, height)

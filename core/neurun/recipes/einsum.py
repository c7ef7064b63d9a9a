"""Sums of products in Einstein's notation, as matrix products."""

from __future__ import annotations

import math
from collections import Counter
from functools import reduce
from typing import NamedTuple

from neurun import ops
from neurun.errors import Invalid
from neurun.ir import sizes
from neurun.ir.value import Value
from neurun.recipes import shapes
from neurun.recipes.basic import binary, reshape, transpose


def einsum(*xs: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_diagonal(x, _labels(text, x.rank)) for x, text in zip(xs, left.split(","), strict=True)]
    dots = sorted({label for term in terms for label in term.labels if label.isdigit()}, key=int, reverse=True)
    if arrow:
        wanted = _labels(right, len(right.replace("...", "")) + len(dots) * ("..." in right))
    else:
        wanted = dots + sorted(label for label, count in Counter(left).items() if count == 1 and label.isalpha())

    def contract(first: _Term, position: int) -> _Term:
        return _contract(first, terms[position], {*wanted, *(x for t in terms[position + 1 :] for x in t.labels)})

    result = reduce(contract, range(1, len(terms)), terms[0]).summed(set(wanted))
    return transpose(result.value, map(result.labels.index, wanted))


class _Term(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    value: Value
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Value:
        """With one axis for each group of labels."""
        moved = transpose(self.value, [self.labels.index(label) for group in groups for label in group])
        return reshape(moved, [math.prod(self.sizes(group)) for group in groups])

    def sizes(self, labels: list[str]) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def summed(self, kept: set[str]) -> _Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        total = ops.Reduce(function="sum", axes=axes)(self.value) if axes else self.value
        return _Term(total, [label for label in self.labels if label in kept])


def _labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, so that they broadcast."""
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots) or not all(map(str.isalpha, before + after)):
        raise Invalid(f"{text!r} does not label {rank} axes")
    return [*before, *map(str, reversed(range(hidden))), *after]


def _diagonal(x: Value, labels: list[str]) -> _Term:
    """A label that repeats takes the diagonal of its axes."""
    for axis in reversed(range(x.rank)):
        if (first := labels.index(labels[axis])) < axis:
            on_diagonal = binary("equal", shapes.positions_along(x.shape, first), shapes.positions_along(x.shape, axis))
            x = ops.Reduce(function="sum", axes=(axis,))(ops.Select()(on_diagonal, x, x.like(0)))
    return _Term(x, list(dict.fromkeys(labels)))


def _contract(a: _Term, b: _Term, kept: set[str]) -> _Term:
    # An axis of size 1 that broadcasts against a longer one is as good as absent.
    shared = [label for label in a.labels if label in b.labels]
    pairs = list(zip(shared, a.sizes(shared), b.sizes(shared), strict=True))
    in_a = set(a.labels) - {label for label, m, n in pairs if not sizes.same(m, n) and m == 1 != n}
    in_b = set(b.labels) - {label for label, m, n in pairs if not sizes.same(m, n) and n == 1 != m}
    a, b = a.summed(in_a & (kept | in_b)), b.summed(in_b & (kept | in_a))
    batch, inner = ([x for x in a.labels if x in b.labels and (x in kept) == stays] for stays in (True, False))
    rows, columns = ([x for x in one.labels if x not in other.labels] for one, other in ((a, b), (b, a)))
    product = ops.MatMul()(a.arranged(batch, rows, inner), b.arranged(batch, inner, columns))
    return _Term(reshape(product, (*a.sizes(batch + rows), *b.sizes(columns))), batch + rows + columns)

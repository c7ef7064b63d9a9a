import itertools
import random

import pytest

from neurun_acl_cl.codegen.index import Index

RANGES = {"a": (0, 6), "b": (0, 3), "c": (-2, 2)}
POINTS = [{"a": a, "b": b, "c": c} for a, b, c in itertools.product(*(range(i, j + 1) for i, j in RANGES.values()))]


def evaluate(index, point):
    functions = {"quotient": lambda a, b: a // b, "modulo": lambda a, b: a % b, "min": min}
    return eval(str(index).replace("(int)", ""), functions, point)


@pytest.mark.parametrize("seed", range(10))
def test_simplified_arithmetic_agrees_with_plain_arithmetic(seed):
    choose = random.Random(seed)
    for _ in range(25):
        factors = {name: choose.choice([0, 1, -1, 2, 3, 4, 8, 12, 28]) for name in RANGES}
        offset, divisor, extent = choose.randint(-9, 30), choose.choice([1, 2, 3, 4, 8, 12, 24]), choose.randint(1, 30)
        index = sum((Index.of(name, *RANGES[name]) * factor for name, factor in factors.items()), Index(offset))
        results = [*divmod(index, divisor), index.clipped(extent)]
        for point in choose.sample(POINTS, 20):
            value = offset + sum(factors[name] * point[name] for name in RANGES)
            if value >= 0:
                for result, wanted in zip(results, [*divmod(value, divisor), min(value, extent - 1)], strict=True):
                    assert evaluate(result, point) == wanted
                    assert result.low <= wanted <= result.high


def test_neighbouring_lanes_share_a_division():
    index = Index.of("task", 0, 999) * 4
    assert len({(index + lane) // 24 for lane in range(4)}) == 1


def test_a_check_that_cannot_fail_is_not_written():
    index = Index.of("i", 0, 7)
    assert (index.inside(8), index.inside(7), (index + 8).inside(8)) == ("1", "(uint)(i) < 7u", "0")

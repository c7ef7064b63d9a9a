"""Loads and runs seeded mutations of the test models: `python -m tests.fuzz --count 100000`."""

import argparse
import sys
from collections import Counter, defaultdict

from tests.fuzz.formats import FORMATS, format_of, mutation
from tests.fuzz.harness import fuzz


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutation")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--step", type=int, default=1, help=f"{len(FORMATS)} keeps to the first one's format")
    parser.add_argument("--backends", type=lambda names: names.split(","), help="as A,B")
    parser.add_argument("--replay", type=int, metavar="NUMBER", help="run one mutation in this process, uncapped")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        original, run = mutation(arguments.replay)
        print("a mutation of", original, flush=True)
        return run(backends=arguments.backends)
    numbers = range(arguments.first, arguments.first + arguments.count * arguments.step, arguments.step)
    endings, faults = Counter(), defaultdict(list)
    for ending in fuzz(numbers, arguments.backends):
        endings[format_of(ending.number).name, ending.kind] += 1
        if ending.is_fault:
            if ending.kind != "exception" or ending.place not in faults:
                print(ending, flush=True)
            faults[ending.place].append(ending.number)
    for place, found in faults.items():
        print(f"{len(found)} times {place}, such as", *found[:10])
    for (format, kind), count in sorted(endings.items()):
        print(f"{format:10}{kind:10}{count:7}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())

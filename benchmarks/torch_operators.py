"""Runs PyTorch's OpInfo samples through the frontend, and compares each with eager PyTorch.

python benchmarks/torch_operators.py [--dtypes float32 int64] [--backends cpu] [--samples N] [NAME...]
"""

import argparse
import sys
import textwrap
from collections import Counter
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.torch.opinfo import OPERATORS, survey


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPERATORS))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int64", "bool"])
    parser.add_argument("--backends", nargs="+", default=["cpu"])
    parser.add_argument("--samples", type=int, help="the most for each operator and dtype")
    arguments = parser.parse_args()
    totals: Counter[str] = Counter()
    accepted = []
    for name in arguments.names:
        own: Counter[str] = Counter()
        for dtype in arguments.dtypes:
            try:
                counts, faults = survey(name, getattr(torch, dtype), arguments.backends, arguments.samples)
            except Exception as error:
                counts, faults = Counter(wrong=1), [f"{name}: {error!r}"]
            own += counts
            for fault in faults[:2]:
                print(f"wrong ({len(faults)}), in {dtype}: {fault}", flush=True)
        totals += own
        if own["right"]:
            accepted.append(name + "*" * bool(own["declined"]))
    print(f"{len(accepted)} of {len(arguments.names)} operators; samples: {dict(totals)}. With *, some are declined.")
    print(textwrap.fill(" ".join(accepted), 120))
    sys.exit(bool(totals["wrong"]))


if __name__ == "__main__":
    main()

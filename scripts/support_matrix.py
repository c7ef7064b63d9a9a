"""Writes docs/support.md by running the conformance suite on each built-in backend."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "support.md"
BACKENDS = ("cpu", "acl_neon", "acl_cl")

INTRODUCTION = """\
# Support matrix

`python scripts/support_matrix.py` writes this page from the results of the [conformance suite](conformance.md).

The `cpu` column lists the types of first input that the suite covers; `q` marks a quantized type. The other columns
say on which of them a backend passes every case. A fraction counts the cases passed where it declines the rest, which
then run on the next backend in a session's list. `graph` stands for the cases of several nodes.
"""

Tally = dict[str, tuple[int, int]]


def run(backend: str) -> dict[str, Tally]:
    """By operation and dtype, the cases passed and all cases."""
    command = [sys.executable, "-m", "neurun", "conformance", "--backend", backend, "--bit-exact", "--json"]
    cases = json.loads(subprocess.check_output(command))["cases"]
    passed = Counter((case["operation"], case["dtype"]) for case in cases if case["status"] == "passed")
    tallies: dict[str, Tally] = {}
    for (operation, dtype), total in sorted(Counter((case["operation"], case["dtype"]) for case in cases).items()):
        tallies.setdefault(operation, {})[dtype] = passed[operation, dtype], total
    return tallies


def support(tally: Tally) -> str:
    partial = [f"{dtype} ({passed}/{total})" for dtype, (passed, total) in tally.items() if 0 < passed < total]
    whole = [dtype for dtype, (passed, total) in tally.items() if passed == total]
    absent = [dtype for dtype, (passed, _) in tally.items() if not passed]
    if len(whole) == len(tally):
        return "all"
    if len(absent) < len(whole):
        return f"all but {', '.join(absent + partial)}"
    return ", ".join(whole + partial) or "none"


def main() -> None:
    reference, *others = map(run, BACKENDS)
    rows = [["Operation", *(f"`{backend}`" for backend in BACKENDS)], ["---"] * (1 + len(BACKENDS))]
    for operation, tally in reference.items():
        rows.append([operation, ", ".join(tally), *(support(backend[operation]) for backend in others)])
    PAGE.write_text(INTRODUCTION + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows))


if __name__ == "__main__":
    main()

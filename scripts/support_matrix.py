"""Writes docs/support.md by running the conformance suite on each built-in backend."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[1] / "docs" / "support.md"
BACKENDS = ("cpu", "acl_neon", "acl_cl")

INTRODUCTION = """\
# Support matrix

`python scripts/support_matrix.py` writes this page from the results of the [conformance suite](conformance.md).

The `cpu` column lists the types of first input that the suite covers; `q` marks a quantized type. The other columns
say on which of them a backend passes every case. A fraction counts the cases passed where it declines the rest, which
then run on the next backend in a session's list. `graph` stands for the cases of several nodes. "core" marks an
operation that is never placed on the backend: the core resolves it, and hands on the nodes inside. It does the same
with each If or While that a backend does not take whole, as when its shapes change.
"""

Result = dict[str, Any]


def run(backend: str) -> list[Result]:
    command = [sys.executable, "-m", "neurun", "conformance", "--backend", backend, "--bit-exact", "--json"]
    results: list[Result] = json.loads(subprocess.check_output(command))["cases"]
    return results


def support(results: list[Result], operation: str) -> str:
    """A case counts only if the backend itself was given the operation."""
    own = [result for result in results if result["operation"] == operation]
    passes = [result for result in own if result["status"] == "passed"]
    counts = Counter(
        result["dtype"] for result in passes if {operation, f"{operation}Region"} & {*result["placed"], "graph"}
    )
    if passes and not counts:
        return "core"
    tally = {dtype: (counts[dtype], total) for dtype, total in sorted(Counter(r["dtype"] for r in own).items())}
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
    for operation in sorted({result["operation"] for result in reference}):
        covered = ", ".join(sorted({result["dtype"] for result in reference if result["operation"] == operation}))
        cpu = "core" if support(reference, operation) == "core" else covered
        rows.append([operation, cpu, *(support(results, operation) for results in others)])
    PAGE.write_text(INTRODUCTION + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows))


if __name__ == "__main__":
    main()

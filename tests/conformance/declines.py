"""The conformance cases that each built-in fast backend declines, as pinned in declines.txt.

A declined case is skipped, so without the pins a backend could lose an operation and fail no test.
`python -m tests.conformance.declines` writes the file again.
"""

from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import mock

from neurun.conformance import Subject, all_cases
from neurun.plugin import Composite
from neurun_acl_neon import targets
from neurun_acl_neon.loading import host

PINS = Path(__file__).with_suffix(".txt")
HEADER = """\
# The conformance cases that each acl_neon target, and acl_cl, declines. A heading names those that decline its cases.
# Written by `python -m tests.conformance.declines`. A line that is added here is work that falls back to `cpu`.
"""

DECLINERS = [*targets.TARGETS, "acl_cl"]


def declined_by(decliner, cases):
    """Asking compiles nothing, so any machine can ask for any target."""
    subject = Subject("acl_cl") if decliner == "acl_cl" else Subject("acl_neon", {"target": decliner})
    with (
        mock.patch.object(host, "runnable_targets", return_value=list(targets.TARGETS.values())),
        subject.asking() as accepts,
    ):
        return {case.name for case in cases if not all(map(accepts, _asked_nodes(case)))}


def _asked_nodes(case):
    return [node for node in case.graph.nodes if not isinstance(node.op, Composite)]


def pinned(decliner, cases):
    patterns, applies = [], False
    for line in PINS.read_text().splitlines():
        if line.startswith("["):
            applies = decliner in line.strip("[]").split()
        elif line and applies:
            patterns.append(line)
    return {case.name for case in cases if any(fnmatchcase(case.name, pattern) for pattern in patterns)}


def _patterns_for(names, cases):
    """Few patterns that match these names and no other case: the widest are tried first."""
    matches = defaultdict(set)
    for name in (case.name for case in cases):
        operation, dtype, label = name.split("/", 2)
        for pattern in (f"{operation}/*", f"*/{dtype}/*", f"{operation}/{dtype}/*", f"{operation}/*/{label}", name):
            matches[pattern].add(name)
    patterns, left = [], set(names)
    for pattern in sorted(matches, key=lambda pattern: (-len(matches[pattern]), pattern.count("*"), pattern)):
        if matches[pattern] <= names and matches[pattern] & left:
            patterns.append(pattern)
            left -= matches[pattern]
    return patterns


def write_pins():
    cases = all_cases()
    decliners_of = defaultdict(list)
    for decliner in DECLINERS:
        for pattern in _patterns_for(declined_by(decliner, cases), cases):
            decliners_of[pattern].append(decliner)
    sections = defaultdict(list)
    for pattern, decliners in sorted(decliners_of.items()):
        sections[" ".join(decliners)].append(pattern)
    texts = ["\n".join([f"[{heading}]", *patterns, ""]) for heading, patterns in sorted(sections.items())]
    PINS.write_text("\n".join([HEADER, *texts]))


if __name__ == "__main__":
    write_pins()

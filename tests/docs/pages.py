"""The Markdown pages of the project, and the Python in them."""

import os
import re
import subprocess
import sys

from tests.environment import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")])
NEEDS_A_CLUSTER = ROOT / "docs" / "batches.md"


def program(page):
    """The page's Python blocks, at the lines where they stand, so that a traceback points into the page."""
    text, lines = page.read_text(), []
    for block in re.finditer(r"^( *)```python\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE):
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        lines += [line.removeprefix(block[1]) for line in block[2].splitlines()]
    return "\n".join(lines)


def run_page(page, folder, **variables):
    """In a process of its own, as a reader would: a page may register plugins or set variables."""
    script = folder / f"page_{page.stem.replace('-', '_')}.py"
    script.write_text(program(page))
    return subprocess.run(
        [sys.executable, script], cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )

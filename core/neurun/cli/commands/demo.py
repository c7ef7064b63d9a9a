"""`neurun demo`."""

from __future__ import annotations

import shlex

from neurun import samples
from neurun.cli.commands import run


def command() -> None:
    """Read a handwritten digit with the model that comes with neurun."""
    model, image, labels = map(str, (samples.MODEL, samples.IMAGE, samples.LABELS))
    print("$", shlex.join(["neurun", "run", model, image, "--labels", labels]))
    run.command(model, [image], labels=samples.LABELS)

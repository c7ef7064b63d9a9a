"""Sharing a long build among processes. A driver compiles on one core, and NVIDIA's for one thread at a time."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyopencl as cl

from neurun_acl_cl import build_helper

# A driver compiles about so much source while a helper starts.
_CHARACTERS_EACH = 30_000
# Each helper opens the device, which takes some of its memory.
_DEVICE_BYTES_EACH = 2 << 30
# NVIDIA's driver opens it for one process after another, so more than this are slower.
_MOST_HELPERS = 6


def helper_count(device: cl.Device, characters: int, threads: int) -> int:
    # In an application that embeds or bundles Python, `sys.executable` may be the application itself.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        return 0
    worthwhile, room = characters // _CHARACTERS_EACH - 1, device.global_mem_size // _DEVICE_BYTES_EACH
    return max(min(threads - 1, worthwhile, room, _MOST_HELPERS), 0)


@contextmanager
def building(device: cl.Device, options: Sequence[str], source: str) -> Iterator[Callable[[], bytes | None]]:
    """Starts a helper. Gives a function that waits for its binary, which is None if it failed for any reason."""
    with ExitStack() as stack:
        try:
            request = Path(stack.enter_context(tempfile.TemporaryDirectory()), "request.json")
            request.write_text(
                json.dumps({"identity": build_helper.identity(device), "options": options, "source": source})
            )
            command = [sys.executable, "-P", build_helper.__file__, str(request)]
            environment = os.environ | {
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                "OPENBLAS_NUM_THREADS": "1",
            }
            quiet = subprocess.DEVNULL
            helper = subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, env=environment)
            stack.callback(_dismiss, helper)
        except OSError:
            helper = None

        def binary() -> bytes | None:
            done = helper and helper.stdout and any(line.endswith(build_helper.DONE) for line in helper.stdout)
            return request.with_suffix(".binary").read_bytes() if done else None

        yield binary


def _dismiss(helper: subprocess.Popen[bytes]) -> None:
    """A driver is slow to let a process go, so nothing waits for that."""
    helper.kill()
    threading.Thread(target=helper.communicate, daemon=True).start()

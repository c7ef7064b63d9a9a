"""Builds one program in a process of its own. It runs as a script, so that it starts without importing neurun.

Its argument is a JSON file with a device's `identity`, the `options` and the `source`. It writes the binary beside it,
and then prints DONE.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import pyopencl as cl

DONE = b"built\n"


def identity(device: cl.Device) -> str:
    """What compiled programs and tuning choices depend on."""
    return "\n".join([device.platform.version, device.vendor, device.name, device.version, device.driver_version])


def build(request: Path) -> None:
    job = json.loads(request.read_text())
    device = next(
        d for platform in cl.get_platforms() for d in platform.get_devices() if identity(d) == job["identity"]
    )
    context = cl.Context([device])
    (binary,) = cl.Program(context, job["source"]).build(job["options"]).binaries
    # NVIDIA's binary is only assembly text. Loading it leaves the machine code in the driver's cache for the parent.
    cl.Program(context, [device], [binary]).build(job["options"])
    request.with_suffix(".binary").write_bytes(binary)
    sys.stdout.buffer.write(DONE)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    build(Path(sys.argv[1]))

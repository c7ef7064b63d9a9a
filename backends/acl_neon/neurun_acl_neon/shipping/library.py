"""From a model to the files of its library."""

from __future__ import annotations

import keyword
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from neurun.errors import InputError, NeurunError
from neurun.plugin import Shape
from neurun_acl_neon.loading.host import host_triple, runnable_targets
from neurun_acl_neon.native.records import MOST_THREADS
from neurun_acl_neon.shipping.planning import plan_library
from neurun_acl_neon.shipping.tables import Tables
from neurun_acl_neon.targets import TARGETS, Target

# Each system as our code generator and as Zig name it. The C library is old enough for any distribution in use.
SYSTEMS = {
    "x86_64-linux": ("x86_64-unknown-linux-gnu", "x86_64-linux-gnu.2.17"),
    "aarch64-linux": ("aarch64-unknown-linux-gnu", "aarch64-linux-gnu.2.17"),
    "x86_64-windows": ("x86_64-pc-windows-elf", "x86_64-windows-gnu"),
}
_TEMPLATES = {"model.h": "NAME.h", "model.py.txt": "NAME.py", "runtime.c": "runtime.c", "system.c": "system.c"}


def build_library(
    model: str,
    output: Path,
    *,
    name: str | None = None,
    targets: Sequence[str] = (),
    system: str | None = None,
    threads: Sequence[int] = (),
    unequal_cores: bool = False,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    examples: Mapping[str, Shape] | None = None,
    precision: str | None = None,
    rounding: str | None = None,
    quantization: Path | None = None,
    static: bool = False,
) -> list[Path]:
    """Gives the files that it wrote. If it fails, those from before are still there."""
    name = _checked_name(name, model)
    system, chosen = _system_and_targets(system, targets)
    chosen = [replace(target, has_unequal_cores=unequal_cores) for target in chosen]
    if not all(1 <= count <= MOST_THREADS for count in threads):
        raise InputError(f"a count of threads must be from 1 to {MOST_THREADS}")
    compiler, archiver = _toolchain(system)
    counts = sorted({1, *(threads or [4])})[::-1]
    given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    settings = {"shapes": given, "precision": precision, "rounding": rounding, "quantization": quantization}
    signatures, plans = plan_library(model, chosen, counts, examples or {}, settings)
    output.mkdir(parents=True, exist_ok=True)
    # Beside the results, so that replacing them is atomic and spares processes that have the library loaded.
    with TemporaryDirectory(dir=output) as folder:
        scratch = Path(folder)
        Tables(scratch, chosen[0].triple).write(signatures, plans)
        for template, file in _TEMPLATES.items():
            text = Path(__file__).with_name(template).read_text()
            (scratch / file.replace("NAME", name)).write_text(re.sub(r"(?<![A-Z_])NAME(?![A-Z])", name, text))
        library = f"{name}.dll" if "windows" in system else f"lib{name}.so"
        linking = [] if "windows" in system else ["-pthread", "-lm", f"-Wl,-soname,{library}"]
        _run([*compiler, "-O2", "-g0", "-fPIC", "-c", "runtime.c", "-o", f"{name}.o"], scratch)
        _run([*compiler, "-shared", "-s", f"{name}.o", "-o", library, *linking], scratch)
        if static:
            _run([*archiver, "rcs", f"lib{name}.a", f"{name}.o"], scratch)
        made = [library, *[f"lib{name}.a"] * static, f"{name}.h", f"{name}.py"]
        return [(scratch / file).replace(output / file) for file in made]


def _checked_name(given: str | None, model: str) -> str:
    name = given or re.sub(
        r"^(?=[\d_])|\W", lambda match: "_" if match[0] else "model_", Path(model).stem, flags=re.ASCII
    )
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot be a name in both C and Python", "pass --name with letters, digits and _")
    if name in sys.stdlib_module_names or name in ("numpy", "native", "size", "thread", "semaphore", "pthread"):
        raise InputError(f"the name {name!r} is taken, in Python or in the library itself", "pass another with --name")
    return name


def _system_and_targets(system: str | None, names: Sequence[str]) -> tuple[str, list[Target]]:
    for kind, given, known in (("target", names, TARGETS), ("system", [system] if system else [], SYSTEMS)):
        if unknown := [item for item in given if item not in known]:
            raise InputError(f"there is no {kind} {unknown[0]!r}", f"choose from {', '.join(known)}")
    families = {target.family for target in TARGETS.values() if target.name in names} - {"any"}
    if system is None:
        own = next((name for name, (triple, _) in SYSTEMS.items() if triple == host_triple()), None)
        if own is None:
            raise InputError(f"libraries cannot be made for {host_triple()}", f"pass --system {' or '.join(SYSTEMS)}")
        is_foreign = families and ("arm" in families) != own.startswith("aarch64")
        system = own if not is_foreign else "aarch64-linux" if "arm" in families else "x86_64-linux"
    triple, family = SYSTEMS[system][0], "arm" if system.startswith("aarch64") else "x86"
    if families - {family}:
        raise InputError(f"not all of the targets {', '.join(names)} are for {system}", "make a library for each")
    if not names and triple == host_triple():
        return system, runnable_targets()[:1]
    known_here = {target.name: target for target in runnable_targets()} if triple == host_triple() else {}
    wanted = names or (["neon_dot", "neon"] if family == "arm" else ["avx2"])
    return system, [known_here.get(name, target.on(triple)) for name, target in TARGETS.items() if name in wanted]


def _toolchain(system: str) -> tuple[list[str], list[str]]:
    """The commands that compile and that archive."""
    named, (triple, zig_name) = shlex.split(os.environ.get("CC", "")), SYSTEMS[system]
    if named or (sys.platform == "linux" and triple == host_triple() and shutil.which("cc")):
        return named or ["cc"], shlex.split(os.environ.get("AR", "ar"))
    if find_spec("ziglang") is None:
        raise NeurunError(f"there is no C compiler for {system}", "pip install 'neurun[compile]', or name one in CC")
    zig = [sys.executable, "-m", "ziglang"]
    return [*zig, "cc", "-target", zig_name], [*zig, "ar"]


def _run(command: Sequence[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise NeurunError(f"{shlex.join(command)} failed with status {done.returncode}:\n{done.stderr.strip()}")

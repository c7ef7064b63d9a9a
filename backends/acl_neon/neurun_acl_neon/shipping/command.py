"""The command line of `neurun compile`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

from neurun.errors import InputError


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    """Every start imports this module, but only the command line reads the annotations and so needs Typer."""
    import typer

    return typer.Option(*names, metavar=metavar, help=help)


def _repeatable(metavar: str, help: str) -> Any:
    return _option(f"{help} Repeatable.", metavar)


def compile_model(
    model: str,
    output: Annotated[Path, _option("Where the files go.", "DIR", "--output", "-o")],
    name: Annotated[str | None, _option("Of the files and functions; by default the model's.")] = None,
    target: Annotated[list[str] | None, _repeatable("T", "An instruction set; by default this machine's.")] = None,
    system: Annotated[str | None, _option("x86_64-linux, aarch64-linux or x86_64-windows.")] = None,
    threads: Annotated[list[int] | None, _repeatable("N", "A count to plan for besides 1; by default 4.")] = None,
    unequal_cores: Annotated[bool, _option("Let fast cores take more of the work.", None, "--unequal-cores")] = False,
    shape: Annotated[list[str] | None, _repeatable("NAME=N,?,...", "Replaces an input's shape; ? is free.")] = None,
    example: Annotated[list[str] | None, _repeatable("NAME=N,N,...", "A typical shape of a free input.")] = None,
    precision: Annotated[str | None, _option("bfloat16 or float16: float products may use it.")] = None,
    rounding: Annotated[str | None, _option("litert: that of LiteRT's reference kernels.")] = None,
    quantization: Annotated[Path | None, _option("A table from `neurun quantize`.", "TABLE.json")] = None,
    static: Annotated[bool, _option("Also write a static library.", None, "--static")] = False,
) -> None:
    """Compile MODEL, a path or an hf:// address, to a library with a C header and a Python module."""
    from neurun_acl_neon.shipping.library import build_library

    files = build_library(
        model,
        output,
        name=name,
        targets=target or (),
        system=system,
        threads=threads or (),
        unequal_cores=unequal_cores,
        shapes=_shapes(shape, "--shape", r"\d+|\?"),
        examples=_shapes(example, "--example", r"\d+"),
        precision=precision,
        rounding=rounding,
        quantization=quantization,
        static=static,
    )
    print(*files, sep="\n")


def _shapes(settings: list[str] | None, option: str, size: str) -> dict[str, Any]:
    shapes = {}
    for setting in settings or ():
        name, _, text = setting.rpartition("=")
        parts = text.split(",") if text else []
        if not name or not all(re.fullmatch(size, part, re.ASCII) for part in parts):
            raise InputError(f"cannot read {option} {setting!r}", "write it like NAME=1,224,224,3")
        shapes[name] = tuple(None if part == "?" else int(part) for part in parts)
    return shapes

"""A session's nodes as a Graphviz graph, coloured by backend."""

from __future__ import annotations

import html
import itertools
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from neurun.compiler.costs import macs, operation_name
from neurun.compiler.placement import Placement
from neurun.compiler.plan import Plan
from neurun.errors import InputError
from neurun.ir.value import Value
from neurun.runtime.messages import shortened
from neurun.runtime.session import Session

_COLOURS = ("#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffff99")
_FORMATS = ("svg", "png", "pdf")


def to_dot(session: Session) -> str:
    """What waits for data, such as a loop's body, is drawn as a part of its own."""
    colours = dict(zip(session.backends, itertools.cycle(_COLOURS)))
    plans = session.engine.main.plans()
    legend = "".join(f'<td bgcolor="{colour}">{_text(name)}</td>' for name, colour in colours.items())
    lines = [
        f'graph [fontname=Helvetica, ranksep=0.25, labelloc=t, label=<<table border="0"><tr>{legend}</tr></table>>]',
        'node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", fillcolor=white, height=0.3]',
        "edge [fontname=Helvetica, fontsize=9, arrowsize=0.6]",
    ]
    for number, plan in enumerate(plans):
        inputs = [*(info.name for info in session.inputs), *session.state] if number == 0 else []
        outputs = [*(info.name for info in session.outputs), *session.state] if number == len(plans) - 1 else []
        lines += _part(plan, f"part{number}", inputs, outputs, colours)
    return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _part(
    plan: Plan, part: str, inputs: Sequence[str], outputs: Sequence[str], colours: Mapping[str, str]
) -> Iterator[str]:
    sources: dict[Value, str] = {}

    def edges(values: Sequence[Value], reader: str) -> Iterator[str]:
        return (f"{sources[v]} -> {reader} [label=< {_text(str(v.type))}>]" for v in values if v in sources)

    for position, value in enumerate(plan.graph.inputs):
        sources[value] = f"{part}_input{position}"
        yield _terminal(sources[value], inputs[position] if position < len(inputs) else f"{part} input")
    for position, placement in enumerate(plan.placements):
        key = f"{part}_node{position}"
        yield f'{key} [label=<{_label(placement)}>, fillcolor="{colours[placement.backend]}"]'
        yield from edges(placement.node.inputs, key)
        sources.update(dict.fromkeys(placement.node.outputs, key))
    for position, value in enumerate(plan.graph.outputs):
        key = f"{part}_output{position}"
        yield _terminal(key, outputs[position] if position < len(outputs) else f"{part} output")
        yield from edges([value], key)


def _terminal(key: str, name: str) -> str:
    return f"{key} [label=<{_text(name)}>, shape=ellipse]"


def _label(placement: Placement) -> str:
    node = placement.node
    work = f", {macs(node) / 1e6:.3g} MMAC" if macs(node) else ""
    return f'<b>{_text(operation_name(node))}</b>{work}<br/><font point-size="9">{_text(node.name)}</font>'


def _text(name: str) -> str:
    """For an HTML-like label, in which Graphviz also expands a backslash and a letter."""
    visible = repr(shortened(name))[1:-1]
    return html.escape(visible).replace("\\", "\\\\") or " "


def save_picture(session: Session, path: str | os.PathLike[str]) -> None:
    """An SVG, PNG or PDF file, drawn by Graphviz's `dot`."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InputError(f"cannot draw into {os.fspath(path)!r}", "name a .svg, .png or .pdf file")
    try:
        drawn = subprocess.run(["dot", f"-T{kind}"], input=to_dot(session).encode(), capture_output=True, check=True)
    except FileNotFoundError:
        raise InputError("a picture needs the program `dot`", "install Graphviz") from None
    except subprocess.CalledProcessError as error:
        raise InputError(f"Graphviz failed: {error.stderr.decode(errors='replace').strip()}") from None
    Path(path).write_bytes(drawn.stdout)

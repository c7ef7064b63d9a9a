"""What a pass is made of: functions that each replace one node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from neurun.ir.graph import Node
from neurun.ir.operation import Results
from neurun.ir.value import Call, Value


class Uses(Protocol):
    def sole_producer(self, value: Value) -> Call | None:
        """The call that makes `value`, provided that the value is read once and is not an output."""

    def readers(self, constant: Value) -> int:
        """How many nodes read the constant in the graph as it was given."""


Rewrite = Callable[[Any, Node, Uses], Results | None]
"""`rewrite(op, node, uses)` gives values equal to the node's outputs, or None.

The annotation of `op` says which operations it is offered. The node's inputs are already rewritten, and the
nodes it makes are rewritten in turn.
"""

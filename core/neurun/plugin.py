"""The plugin interface. With `neurun`, `neurun.ops`, `neurun.recipes`, `neurun.formulas` and `neurun.errors`,
this is all that a backend or frontend may import."""

from neurun.backend import (
    HOST,
    Backend,
    BackendOptions,
    Buffers,
    Declined,
    DirectStep,
    Memory,
    ProfiledStep,
    Stage,
    StageGenerator,
    Step,
    aligned_bytes,
)
from neurun.compiler.derived import derive
from neurun.compiler.fusion import Group, group_nodes
from neurun.compiler.memory_plan import MemoryPlan, plan_memory
from neurun.compiler.placement import UnsupportedNodes
from neurun.compiler.rewriting import Rewrite, Uses, rewrite_graph
from neurun.compiler.validator import OperationValidator, Rule
from neurun.disk_cache import DiskCache
from neurun.hooks import INTERFACE_VERSION, CustomOperator, VectorReader, hookimpl
from neurun.ir.graph import Graph, Node, State, unique_names
from neurun.ir.operation import Composite, Operation, Results, defer
from neurun.ir.types import UNKNOWN, Array, DType, Shape, TensorType, integer_range
from neurun.ir.value import Call, Value
from neurun.loading import Loader, ModelFile, loader_for, read_model
from neurun.ops.accumulation import Accumulation
from neurun.registry import Registry, installed
from neurun.runtime.backends import open_backend

__all__ = [
    "HOST", "INTERFACE_VERSION", "UNKNOWN", "Accumulation", "Array", "Backend", "BackendOptions", "Buffers", "Call",
    "Composite", "CustomOperator", "DType", "Declined", "DirectStep", "DiskCache", "Graph", "Group", "Loader",
    "Memory", "MemoryPlan", "ModelFile", "Node", "Operation", "OperationValidator", "ProfiledStep", "Registry",
    "Results", "Rewrite", "Rule", "Shape", "Stage", "StageGenerator", "State", "Step", "TensorType",
    "UnsupportedNodes", "Uses", "Value", "VectorReader", "aligned_bytes", "defer", "derive", "group_nodes",
    "hookimpl", "installed", "integer_range", "loader_for", "open_backend", "plan_memory", "read_model",
    "rewrite_graph", "unique_names",
]  # fmt: skip

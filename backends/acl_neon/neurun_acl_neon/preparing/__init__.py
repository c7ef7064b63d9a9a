"""Rewriting a partition into the few forms that the kernels take. No integer result changes."""

from neurun.plugin import Graph, rewrite_graph
from neurun_acl_neon.preparing import fourier, shapes
from neurun_acl_neon.preparing.retyping import retyped
from neurun_acl_neon.preparing.staging import stage_products
from neurun_acl_neon.targets import Target


def prepare(partition: Graph, target: Target) -> Graph:
    return rewrite_graph(retyped(partition, target), [*shapes.REWRITES, fourier.as_products, stage_products(target)])

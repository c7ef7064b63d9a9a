"""The rewrites that all backends share. None changes an integer result."""

from neurun.compiler.rewriting import Rewrite
from neurun.passes import activations, fusing, indexing, norms, reshaping, simplifying, transposing

EARLY_REWRITES: list[Rewrite] = [*simplifying.REWRITES, *activations.REWRITES, *norms.REWRITES]
"""A walk of their own, before the others move or fuse the parts of a spelled-out function."""

REWRITES: list[Rewrite] = [
    *EARLY_REWRITES,
    *indexing.REWRITES,
    *transposing.REWRITES,
    *reshaping.REWRITES,
    *fusing.REWRITES,
]

"""The rewrites that all backends share. None changes an integer result."""

from neurun.passes import activations, attention, fusing, norms, reshaping, simplifying, slicing, transposing
from neurun.passes.rewrite import Rewrite

EARLY_REWRITES: list[Rewrite] = [*simplifying.REWRITES, *activations.REWRITES, *norms.REWRITES, *attention.REWRITES]
"""A walk of their own, before the others move or fuse the parts of a spelled-out function."""

REWRITES: list[Rewrite] = [
    *EARLY_REWRITES,
    *slicing.REWRITES,
    *transposing.REWRITES,
    *reshaping.REWRITES,
    *fusing.REWRITES,
]

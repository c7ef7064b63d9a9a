"""The rewrites that all backends share."""

from neurun.compiler.rewriting import Rewrite
from neurun.passes import fusing, simplifying

REWRITES: list[Rewrite] = [*simplifying.REWRITES, *fusing.REWRITES]

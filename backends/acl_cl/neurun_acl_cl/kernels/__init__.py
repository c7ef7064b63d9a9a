"""One module for each family of operations. Importing a module registers it with `heads`."""

from neurun_acl_cl.kernels import depthwise, folds, indexing, movement, products, resize, rows
from neurun_acl_cl.kernels.head import heads

__all__ = ["depthwise", "folds", "heads", "indexing", "movement", "products", "resize", "rows"]

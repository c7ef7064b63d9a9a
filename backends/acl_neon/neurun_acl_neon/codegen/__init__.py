"""From kernels written against a vector builder to machine code."""

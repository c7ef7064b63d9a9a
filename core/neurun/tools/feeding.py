"""Inputs for a tool that was given none."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from neurun.errors import InputError
from neurun.ir.types import Array, Shape, integer_range
from neurun.runtime.interface import TensorInfo
from neurun.runtime.session import Session
from neurun.runtime.tensors import in_order


def random_inputs(session: Session, shapes: Mapping[str, Shape] | None = None, seed: int = 0) -> dict[str, Array]:
    """Noise of the given or the usual shapes, with 1 for any size left open.

    Wide integers may be indices, so they are 0 or 1.
    """
    generator = np.random.default_rng(seed)
    limits = session.engine.recipe.limits
    arrays = {}
    for info, given in zip(
        session.inputs, in_order(shapes or {}, session.inputs, "input", complete=False), strict=True
    ):
        sizes = info.shape if given is None else given
        if sizes is None:
            raise InputError(f"the model does not give the shape of input {info.name!r}", "state it, or pass a file")
        shape = tuple(1 if n is None else n for n in sizes)
        limits.check("tensor_bytes", math.prod(shape) * info.dtype.itemsize, f"the size in bytes of {info.name!r}")
        arrays[info.name] = np.asarray(_noise(generator, info, shape), info.dtype)
    return arrays


def _noise(generator: np.random.Generator, info: TensorInfo, shape: Shape) -> Array:
    if info.dtype.kind in "fc":
        return generator.random(shape, np.float32) * 2 - 1
    narrow = info.dtype.kind != "b" and info.dtype.itemsize <= 2
    low, high = integer_range(info.dtype) if narrow else (0, 1)
    return generator.integers(low, high, shape, info.dtype, endpoint=True)

"""Checking the caller's tensors against what the model takes and gives."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neurun.errors import InputError
from neurun.ir.types import Array, DType, Shape
from neurun.runtime.interface import TensorInfo, read_shape, shape_text
from neurun.runtime.messages import choose_from, quoted

Tensors = Any
"""One tensor, a sequence in the model's order, or a mapping by name."""

READABLE = 0x101
"""NumPy's flags for C-contiguous and aligned."""


def in_order(given: Tensors, infos: Sequence[TensorInfo], role: str, *, complete: bool = True) -> list[Any]:
    """One item for each of `infos`. Unless `complete`, a mapping may leave some out, which are then None."""
    names = [info.name for info in infos]
    if isinstance(given, Mapping):
        for name in given:
            if name not in names:
                raise InputError(f"the model has no {role} {name!r}", choose_from(name, names) if names else None)
        if complete and (missing := [name for name in names if name not in given]):
            raise InputError(f"no value was given for the {role} {quoted(missing)}", f"the model has {quoted(infos)}")
        return [given.get(name) for name in names]
    several = isinstance(given, list | tuple) and not (len(infos) == 1 and _is_one_tensor(given, infos[0]))
    items = list(given) if several else [given]
    if len(items) != len(infos):
        raise InputError(
            f"the model has {len(infos)} {role}{'s' * (len(infos) != 1)}, but {len(items)} came",
            f"pass {quoted(infos)} in that order or by name" if infos else "pass none",
        )
    return items


def shapes_in_order(given: Tensors, infos: Sequence[TensorInfo]) -> list[Shape]:
    shapes = in_order(given, infos, "input") if isinstance(given, Mapping) else given
    if not isinstance(shapes, Sequence) or len(shapes) != len(infos):
        raise InputError(f"cannot read {given!r} as the inputs' shapes", f"pass one for each of {quoted(infos)}")
    return [read_shape(shape, info.name, free=False) for shape, info in zip(shapes, infos, strict=True)]


def _is_one_tensor(items: Sequence[Any], info: TensorInfo) -> bool:
    """For a model of one input, a list may hold that input or be it. The depth of its nesting tells."""
    depth, leaf = _first_leaf(items)
    if not items or (hasattr(leaf, "__dlpack__") and not hasattr(leaf, "ndim")):
        return False
    leaf_rank: int = getattr(leaf, "ndim", 0)
    if info.signature is None:
        return depth > 1 or not hasattr(leaf, "ndim")
    if depth == 1 and leaf_rank:
        return leaf_rank + 1 == len(info.signature)
    return len(items) != 1 or depth + leaf_rank <= len(info.signature)


def _first_leaf(item: Any) -> tuple[int, Any]:
    depth = 0
    while isinstance(item, list | tuple):
        depth, item = depth + 1, item[0] if item else 0
    return depth, item


def readable(given: Any, info: TensorInfo, role: str = "input") -> Array:
    """The same numbers, C-contiguous, aligned and of the right dtype: the array itself where it is all that."""
    if type(given) is np.ndarray and given.dtype == info.dtype and given.flags.num & READABLE == READABLE:
        return given
    where = f"{role} {info.name!r}"
    array = _as_array(given, where)
    if type(_first_leaf(given)[1]) in (bool, int, float, complex):
        return _from_python_numbers(array, info, where)
    same_kind = array.dtype.kind == info.dtype.kind
    widens = array.dtype.itemsize < info.dtype.itemsize and not info.quantization
    if not same_kind or not (widens or array.dtype.itemsize == info.dtype.itemsize):
        raise InputError(f"{where} must be {info.dtype}, got {array.dtype}", _dtype_remedy(array.dtype, info))
    return np.require(array, info.dtype, ["C", "A", "E"])


def _as_array(given: Any, where: str) -> Array:
    try:
        if hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray):
            return np.from_dlpack(given)
        array = np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{where} cannot be read as an array: {error}", "pass a tensor in host memory") from None
    if array.dtype.kind in "OSU" and not isinstance(given, np.ndarray):
        raise InputError(f"{where} must hold numbers, got a {type(given).__name__}", "pass an array")
    return array


def _from_python_numbers(array: Array, info: TensorInfo, where: str) -> Array:
    """These have no dtype of their own, so it is their values that must fit."""
    with np.errstate(all="ignore"):
        converted = (array if info.dtype.kind == "c" else array.real).astype(info.dtype, order="C")
    if info.dtype.kind in "fc" and array.dtype.kind in ("f", info.dtype.kind):
        kept = np.isfinite(converted) == np.isfinite(array)
    else:
        kept = converted == array
    if not np.all(kept):
        raise InputError(
            f"{where} must be {info.dtype}, which cannot hold {array[~kept].flat[0]}", _dtype_remedy(array.dtype, info)
        )
    return converted


def _dtype_remedy(given: DType, info: TensorInfo) -> str:
    quantization = info.quantization
    if quantization is None or quantization.axis is not None:
        return f"convert it with .astype(np.{info.dtype}) if that is what you mean"
    real = "x" if given.kind == "f" else "real value"
    return f"quantize it: round({real} / {quantization.scale:.9g}) + {quantization.zero_point}, as {info.dtype}"


def wrong_shape(info: TensorInfo, shape: Shape, role: str = "input") -> InputError:
    remedy = "resize or reshape it"
    if info.admits((1, *shape)):
        remedy = "add a batch axis with x[None]"
    elif len(shape) == 4 and info.admits((shape[0], *shape[2:], shape[1]), 1):
        remedy = "move the channels last with x.transpose(0, 2, 3, 1)"
    elif len(shape) == 4 and info.admits((shape[0], shape[3], *shape[1:3]), 1):
        remedy = "move the channels first with x.transpose(0, 3, 1, 2)"
    expected = info.shape_text
    return InputError(f"{role} {info.name!r} must have shape {expected}, got {shape_text(shape)}", remedy)


def writable(given: Any, info: TensorInfo) -> Array:
    """An array over the caller's memory, of any strides, that takes the output."""
    where = f"the array for output {info.name!r}"
    if not isinstance(given, np.ndarray) and not hasattr(given, "__dlpack__"):
        raise InputError(f"{where} is a {type(given).__name__}", "pass a NumPy array or a DLPack tensor")
    array = _as_array(given, where)
    if array.dtype != info.dtype and array.dtype.newbyteorder() != info.dtype:
        raise InputError(f"{where} must be {info.dtype}, got {array.dtype}", "allocate it with that dtype")
    if not array.flags.writeable:
        raise InputError(f"{where} is read-only", "pass a writable one")
    return array


def require_apart(targets: Mapping[str, Array]) -> None:
    for (first, a), (second, b) in itertools.combinations(targets.items(), 2):
        if np.shares_memory(a, b):
            raise InputError(f"the arrays for outputs {first!r} and {second!r} overlap", "give each its own")


def require_room(array: Array, name: str, shape: Shape) -> None:
    if array.shape != shape:
        raise InputError(
            f"the array for output {name!r} must have shape {shape_text(shape)}, got {shape_text(array.shape)}",
            "allocate it with that shape",
        )

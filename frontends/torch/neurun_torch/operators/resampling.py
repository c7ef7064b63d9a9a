"""Interpolation and grid sampling."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from neurun import Value, ops
from neurun.plugin import sizes
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, unary
from neurun.recipes.grid_sampling import grid_sample
from neurun.recipes.interpolation import Axis, Mode, interpolate
from neurun_torch.operators.table import Sizes, cast, operator

Scales = Sequence[float | None]


def _axes(x: Value, shape: Sizes, scales: Scales | None) -> list[Axis]:
    given = [None, None, *(scales or [None] * (x.rank - 2))]
    return [
        Axis.scaled(extent, size, Fraction(scale)) if scale else Axis(extent, size)
        for extent, size, scale in zip(x.shape, shape, given, strict=True)
    ]


def _nearest(x: Value, plan: Sequence[Axis], centered: bool) -> Value:
    factors = [sizes.exact_quotient(axis.size, axis.extent) for axis in plan if not axis.scale]
    if len(factors) == len(plan) and all(isinstance(n, int) and n in (1, 2, 4, 8, 16, 32) for n in factors):
        return interpolate(x, plan, "nearest", "asymmetric")
    # PyTorch finds positions in float32, which at some sizes picks the neighbour of the exact one.
    for position, axis in enumerate(plan):
        if axis.is_idle:
            continue
        step = cast(float(1 / axis.scale), "float32") if axis.scale else cast(axis.extent, "float32") / axis.size
        index = shapes.arange(axis.size, "float32")
        places = convert(unary("floor", (index + 0.5 if centered else index) * step), "int64")
        x = ops.Gather(axis=position)(x, binary("min", places, axis.extent - 1))
    return x


def _register_nearest(stem: str, centered: bool) -> None:
    @operator(f"{stem}1d.vec {stem}2d.vec {stem}3d.vec")
    def by_list(x: Value, size: Sizes | None, scales: Scales | None, *, shape: Sizes) -> Value:
        return _nearest(x, _axes(x, shape, scales), centered)

    @operator(f"{stem}1d {stem}2d {stem}3d")
    def by_axis(x: Value, size: Sizes, a: Any, b: Any = None, c: Any = None, *, shape: Sizes) -> Value:
        return by_list(x, size, [a, b, c][: x.rank - 2], shape=shape)


def _register_smooth(mode: Mode, names: str, antialias: bool = False) -> None:
    def accepts(x: Any, size: Any, aligned: bool, *scales: Any) -> bool:
        return x.dtype.is_floating_point and not (antialias and aligned)

    @operator(" ".join(f"{name}.vec" for name in names.split()), accepts)
    def by_list(x: Value, size: Sizes | None, aligned: bool, scales: Scales | None, *, shape: Sizes) -> Value:
        plan = _axes(x, shape, None if aligned else scales)
        # PyTorch copies an axis whose size stays, whatever the scale.
        plan = [Axis(a.extent, a.extent) if a.scale and mode == "linear" and a.extent == a.size else a for a in plan]
        options: dict[str, Any] = {"antialias": True, "exclude_outside": True, "sharpness": -0.5} if antialias else {}
        return interpolate(x, plan, mode, "align_corners" if aligned else "half_pixel", **options)

    @operator(names, accepts)
    def by_axis(x: Value, size: Sizes, aligned: bool, a: Any, b: Any = None, c: Any = None, *, shape: Sizes) -> Value:
        return by_list(x, size, aligned, [a, b, c][: x.rank - 2], shape=shape)


_register_nearest("upsample_nearest", centered=False)
_register_nearest("_upsample_nearest_exact", centered=True)
_register_smooth("linear", "upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
_register_smooth("cubic", "upsample_bicubic2d")
_register_smooth("linear", "_upsample_bilinear2d_aa", antialias=True)
_register_smooth("cubic", "_upsample_bicubic2d_aa", antialias=True)


@operator("grid_sampler grid_sampler_2d grid_sampler_3d", accepts=lambda x, grid, mode, *others: mode in (0, 1, 2))
def grid_sampler(x: Value, grid: Value, mode: int, border: int, aligned: bool) -> Value:
    modes: Any = ("linear", "nearest", "cubic")
    borders: Any = ("zeros", "border", "reflection")
    return grid_sample(x, grid, align_corners=aligned, mode=modes[mode], padding_mode=borders[border])

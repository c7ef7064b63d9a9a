"""The operations."""

from neurun.ops import operators as _operators  # noqa: F401
from neurun.ops.checks import RELU, RELU1, RELU6
from neurun.ops.control import If, While
from neurun.ops.elementwise import Binary, Clamp, Convert, Elementwise, Select, Unary
from neurun.ops.fixed_point import FixedPointActivation
from neurun.ops.indexing import Gather, GatherND, ScatterND, UpdateSlice
from neurun.ops.movement import Broadcast, Concat, Pad, Reinterpret, Reshape, Slice, Transpose
from neurun.ops.products import FullyConnected, MatMul, Product
from neurun.ops.reductions import ArgReduce, CumSum, LayerNorm, Reduce, Softmax, TopK
from neurun.ops.regions import RegionPool, RoiAlign, RoiMaxPool, SoftSuppression
from neurun.ops.resize import Resize
from neurun.ops.sampling import Fingerprint, RandomWords
from neurun.ops.signal import RealFFT
from neurun.ops.suppression import NonMaxSuppression
from neurun.ops.windows import (
    AvgPool2D,
    Conv2D,
    DepthwiseConv2D,
    L2Pool2D,
    MaxPool2D,
    Pool2D,
    TransposeConv,
    Windowed,
)

__all__ = [
    "RELU", "RELU1", "RELU6", "ArgReduce", "AvgPool2D", "Binary", "Broadcast", "Clamp", "Concat", "Conv2D", "Convert",
    "CumSum", "DepthwiseConv2D", "Elementwise", "Fingerprint", "FixedPointActivation", "FullyConnected", "Gather",
    "GatherND", "If", "L2Pool2D", "LayerNorm", "MatMul", "MaxPool2D", "NonMaxSuppression", "Pad", "Pool2D", "Product",
    "RandomWords", "RealFFT", "Reduce", "RegionPool", "Reinterpret", "Reshape", "Resize", "RoiAlign", "RoiMaxPool",
    "ScatterND", "Select", "Slice", "SoftSuppression", "Softmax", "TopK", "Transpose", "TransposeConv", "Unary",
    "UpdateSlice", "While", "Windowed",
]  # fmt: skip

"""Each operation's meaning on real numbers, in float64 or Python integers, from its definition.

It shares no arithmetic with the formulas or with `cpu`: loops, Python's operators and SciPy stand in for them.
"""

import itertools
import math
import operator
from fractions import Fraction
from functools import singledispatch

import numpy as np
from scipy import ndimage, signal, special

from neurun import ops


def real(value, array):
    """Quantized elements as what they stand for, and floats in float64."""
    if q := value.quantization:
        shape = [-1 if axis == q.axis else 1 for axis in range(array.ndim)]
        return (array.astype(float) - np.reshape(q.zero_points, shape)) * np.reshape(q.scales, shape)
    return array.astype(float) if array.dtype.kind == "f" else array


def exact_results(node, arrays):
    inputs = [real(value, array) for value, array in zip(node.inputs, arrays, strict=True)]
    if isinstance(node.op, ops.Product) and node.inputs[0].quantization:
        unit = node.inputs[0].quantization.scale * np.array(node.inputs[1].quantization.scales)
        if len(inputs) == 3:
            inputs[2] = arrays[2] * unit
    with np.errstate(all="ignore"):
        results = meaning(node.op, node, *inputs)
    if clamp := getattr(node.op, "clamp", None):
        results = np.clip(results.astype(float), *clamp)
    return results if isinstance(results, tuple) else (results,)


@singledispatch
def meaning(op, node, *inputs):
    raise NotImplementedError(op.kind)


def _filled(shape, element_at, dtype=float):
    result = np.empty(shape, dtype)
    for index in np.ndindex(*shape):
        result[index] = element_at(index)
    return result


def _dilated(kernel, dilation):
    spread = np.zeros([(n - 1) * d + 1 for n, d in zip(kernel.shape[:2], dilation, strict=True)] + [*kernel.shape[2:]])
    spread[:: dilation[0], :: dilation[1]] = kernel
    return spread


def _correlated(op, image, kernel):
    left, right, top, bottom = op.padding.value
    padded = np.pad(image, ((top, bottom), (left, right), (0, 0)))
    return signal.correlate(padded, _dilated(kernel, op.dilation), "valid", "direct")[
        :: op.stride[0], :: op.stride[1], 0
    ]


def _by_filter(node, plane, bias):
    batch, height, width, filters = node.outputs[0].shape
    planes = np.reshape([plane(n, o) for n in range(batch) for o in range(filters)], (batch, filters, height, width))
    return planes.transpose(0, 2, 3, 1) + bias


@meaning.register
def _(op: ops.Conv2D, node, x, w, bias=0):
    depth = w.shape[3]
    per_group = len(w) // (x.shape[3] // depth)

    def plane(n, o):
        first = o // per_group * depth
        return _correlated(op, x[n, :, :, first : first + depth], w[o])

    return _by_filter(node, plane, bias)


@meaning.register
def _(op: ops.DepthwiseConv2D, node, x, w, bias=0):
    multiplier = w.shape[3] // x.shape[3]
    return _by_filter(node, lambda n, o: _correlated(op, x[n][..., [o // multiplier]], w[0][..., [o]]), bias)


@meaning.register
def _(op: ops.TransposeConv, node, x, w, bias=0):
    y = np.zeros(node.outputs[0].shape)
    for row, column, i, j in np.ndindex(*x.shape[1:3], *w.shape[1:3]):
        r = row * op.stride[0] + i * op.dilation[0] - op.padding.value.top
        c = column * op.stride[1] + j * op.dilation[1] - op.padding.value.left
        if 0 <= r < y.shape[1] and 0 <= c < y.shape[2]:
            y[:, r, c] += x[:, row, column] @ w[:, i, j].T
    return y + bias


@meaning.register
def _(op: ops.FullyConnected, node, x, w, bias=0):
    return np.einsum("...k,nk->...n", x, w) + bias


@meaning.register
def _(op: ops.MatMul, node, a, b):
    return np.einsum("...mk,...kn->...mn", a, b)


@meaning.register
def _(op: ops.Pool2D, node, x):
    y = np.empty(node.outputs[0].shape)
    for row, column in np.ndindex(*y.shape[1:3]):
        rows = [row * op.stride[0] + i * op.dilation[0] - op.padding.value.top for i in range(op.kernel[0])]
        columns = [column * op.stride[1] + j * op.dilation[1] - op.padding.value.left for j in range(op.kernel[1])]
        inside = [x[:, r, c] for r in rows for c in columns if 0 <= r < x.shape[1] and 0 <= c < x.shape[2]]
        if isinstance(op, ops.MaxPool2D):
            y[:, row, column] = np.max(inside, 0) if inside else -np.inf
        elif isinstance(op, ops.AvgPool2D):
            y[:, row, column] = np.mean(inside, 0) if inside else 0
        else:
            y[:, row, column] = np.sqrt(np.mean(np.square(inside), 0)) if inside else 0
    return y


_ON_REALS = {
    "neg": np.negative, "rsqrt": lambda x: np.sqrt(x) ** -1, "erf": special.erf, "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x), "softplus": lambda x: np.logaddexp(0, x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)), "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "sub": np.subtract, "mul": np.multiply, "div": np.divide, "floor_div": lambda a, b: np.floor(a / b),
    "floor_mod": np.mod, "trunc_mod": np.fmod, "min": np.minimum, "max": np.maximum,
    "squared_difference": lambda a, b: (a - b) ** 2, "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}  # fmt: skip


def _integer_power(a, b, bits):
    if abs(a) == 1:
        return a ** (b % 2)
    return pow(a, b, 2**bits) if 0 <= b < 64 else 0


def _integer_functions(bits):
    return {
        "abs": abs, "neg": operator.neg, "sign": lambda x: (x > 0) - (x < 0), "square": lambda x: x * x,
        "not": operator.invert, "add": operator.add, "sub": operator.sub, "mul": operator.mul,
        "div": lambda a, b: b and math.trunc(Fraction(a, b)), "floor_div": lambda a, b: b and a // b,
        "floor_mod": lambda a, b: b and a % b, "trunc_mod": lambda a, b: b and a - math.trunc(Fraction(a, b)) * b,
        "pow": lambda a, b: _integer_power(a, b, bits), "min": min, "max": max,
        "squared_difference": lambda a, b: (a - b) ** 2, "prelu": lambda x, slope: x * slope if x < 0 else x,
        "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le,
        "greater": operator.gt, "greater_equal": operator.ge, "and": operator.and_, "or": operator.or_,
        "xor": operator.xor, "shift_left": lambda a, n: a << (n if 0 <= n < bits else bits),
        "shift_right": lambda a, n: a >> (n if 0 <= n < bits else bits),
    }  # fmt: skip


def _wrapped(integers, dtype):
    """Python integers of any size, cut to the low bits."""
    return np.asarray(np.asarray(integers, object) % 2**64, np.uint64).astype(dtype)


@meaning.register
def _(op: ops.Unary | ops.Binary, node, *inputs):
    if inputs[0].dtype.kind == "f":
        return np.asarray((_ON_REALS.get(op.function) or getattr(np, op.function))(*inputs))
    if inputs[0].dtype == bool and op.function == "not":
        return np.where(inputs[0], False, True)
    function = np.frompyfunc(_integer_functions(8 * inputs[0].itemsize)[op.function], len(inputs), 1)
    return _wrapped(function(*(x.astype(object) for x in inputs)), node.outputs[0].dtype)


@meaning.register
def _(op: ops.Clamp, node, x):
    return np.select([x < op.bounds[0], x > op.bounds[1]], op.bounds, x)


@meaning.register
def _(op: ops.Convert, node, x):
    dtype = op.output.dtype
    if dtype.kind == "b":
        return x != 0
    if op.output.quantization or dtype.kind == "f":
        return x.astype(float)
    if x.dtype.kind != "f":
        return _wrapped(x.astype(object), dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return _filled(x.shape, lambda i: 0 if np.isnan(x[i]) else int(min(max(float(x[i]), low), high)), dtype)


@meaning.register
def _(op: ops.Select, node, *inputs):
    condition, a, b = np.broadcast_arrays(*inputs)
    return _filled(a.shape, lambda i: a[i] if condition[i] else b[i], a.dtype)


def _moved(node, x, source_of):
    return _filled(node.outputs[0].shape, lambda index: x[tuple(source_of(index))], x.dtype)


@meaning.register
def _(op: ops.Reshape, node, x):
    return np.array(list(x.flat), x.dtype).reshape(op.shape)


@meaning.register
def _(op: ops.Transpose, node, x):
    return _moved(node, x, lambda index: (index[op.permutation.index(axis)] for axis in range(x.ndim)))


@meaning.register
def _(op: ops.Slice, node, x):
    return _moved(node, x, lambda index: (s + i * d for s, i, d in zip(op.start, index, op.step, strict=True)))


@meaning.register
def _(op: ops.Broadcast, node, x):
    return _moved(node, x, lambda index: (index[axis] % x.shape[axis] for axis in range(-x.ndim, 0)))


@meaning.register
def _(op: ops.Concat, node, *parts):
    layers = [layer for part in parts for layer in np.moveaxis(part, op.axis, 0)]
    return np.stack(layers, op.axis)


@meaning.register
def _(op: ops.Pad, node, x):
    fill = 0 if op.value is None else real(node.inputs[0], np.array(op.value))
    mirror = {"reflect": 0, "symmetric": 1}.get(op.mode)

    def element_at(index):
        source = []
        for i, (before, _), n in zip(index, op.amounts, x.shape, strict=True):
            i -= before
            if not 0 <= i < n:
                if op.mode == "constant":
                    return fill
                i = min(max(i, 0), n - 1) if op.mode == "edge" else -i - mirror if i < 0 else 2 * n - 2 - i + mirror
            source.append(i)
        return x[tuple(source)]

    return _filled(node.outputs[0].shape, element_at, x.dtype)


@meaning.register
def _(op: ops.Gather, node, x, indices):
    end = op.axis + indices.ndim - op.batch_dims
    return _moved(node, x, lambda i: (*i[: op.axis], indices[i[: op.batch_dims] + i[op.axis : end]], *i[end:]))


@meaning.register
def _(op: ops.GatherND, node, x, indices):
    return _moved(node, x, lambda i: (*indices[i[: indices.ndim - 1]], *i[indices.ndim - 1 :]))


@meaning.register
def _(op: ops.ScatterND, node, x, indices, updates):
    combine = {"replace": lambda old, new: new, "add": operator.add, **_ON_REALS}[op.combine]
    y = x.copy()
    for i in np.ndindex(*indices.shape[:-1]):
        y[tuple(indices[i])] = combine(y[tuple(indices[i])], updates[i])
    return y


@meaning.register
def _(op: ops.UpdateSlice, node, x, update, start):
    corner = [min(max(int(s), 0), n - u) for s, n, u in zip(start, x.shape, update.shape, strict=True)]
    y = x.copy()
    for i in np.ndindex(*update.shape):
        y[tuple(map(operator.add, corner, i))] = update[i]
    return y


@meaning.register
def _(op: ops.Reduce, node, x):
    result = getattr(np, op.function)(x, op.axes, keepdims=op.keep_dims)
    return np.asarray(result) if x.dtype.kind == "f" else np.asarray(result).astype(np.int64).astype(x.dtype)


def _descending(row):
    """NaN first, and equals in their order."""
    return sorted(range(len(row)), key=lambda i: (False, 0) if np.isnan(row[i]) else (True, -row[i].item()))


@meaning.register
def _(op: ops.ArgReduce, node, x):
    return np.apply_along_axis(lambda row: _descending(row)[0], op.axis, x * (1.0 if op.function == "max" else -1.0))


@meaning.register
def _(op: ops.TopK, node, x):
    order = np.apply_along_axis(_descending, -1, x)[..., : op.k]
    return np.take_along_axis(x, order, -1), order


@meaning.register
def _(op: ops.CumSum, node, x):
    def sums(row):
        cuts = [slice(i + op.exclusive, None) if op.reverse else slice(i + 1 - op.exclusive) for i in range(len(row))]
        return np.array([row[cut].sum() for cut in cuts]).astype(x.dtype)

    return np.apply_along_axis(sums, op.axis, x)


@meaning.register
def _(op: ops.Softmax, node, x):
    return special.softmax(x * op.beta, op.axis)


@meaning.register
def _(op: ops.LayerNorm, node, x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + op.epsilon) * scale + bias


@meaning.register
def _(op: ops.RealFFT, node, x):
    n = x.shape[-1]
    angles = 2 * np.pi * np.outer(np.arange(n), np.arange(n // 2 + 1)) / n
    return np.stack([x @ np.cos(angles), -x @ np.sin(angles)], -1)


def _position(op, axis, extent, i):
    size, half = op.size[axis], Fraction(1, 2)
    ratio = 1 / Fraction(str(op.scales[axis])) if op.scales else Fraction(extent, size)
    position = {
        "asymmetric": i * ratio,
        "half_pixel": (i + half) * ratio - half,
        "align_corners": i * Fraction(extent - 1, size - 1 or 1),
    }[op.coordinates]
    if op.mode == "nearest":
        nearest = {"half_up": math.floor(position + half), "half_down": math.ceil(position - half)}
        position = {"floor": math.floor(position), "ceil": math.ceil(position), **nearest}[op.rounding]
    return float(position)


@meaning.register
def _(op: ops.Resize, node, x):
    rows, columns = ([_position(op, axis, x.shape[1 + axis], i) for i in range(op.size[axis])] for axis in (0, 1))
    grid = np.meshgrid(range(x.shape[0]), rows, columns, range(x.shape[3]), indexing="ij")
    return ndimage.map_coordinates(x * 1.0, grid, order=int(op.mode == "bilinear"), mode="nearest")


@meaning.register
def _(op: ops.NonMaxSuppression, node, boxes, scores):
    # The cases' boxes lie on a grid, so an overlap is a count of cells.
    cells = [set(itertools.product(range(a, c), range(b, d))) for a, b, c, d in boxes.astype(int)]
    taken, counts = np.zeros((len(scores), op.limit), int), np.zeros(len(scores), int)
    for row, row_scores in enumerate(scores):
        kept = []
        for i in _descending(row_scores):
            clear = all(len(cells[i] & cells[k]) <= op.iou_threshold * len(cells[i] | cells[k]) for k in kept)
            if clear and len(kept) < op.limit and -np.inf < row_scores[i] >= op.score_threshold:
                kept.append(i)
        taken[row, : len(kept)], counts[row] = kept, len(kept)
    return taken, counts

"""Steps that move elements, most of them by arithmetic on shapes."""

import numpy as np
from onnx import numpy_helper

from tests.random_graphs.building import require
from tests.random_graphs.drawing import step

END = 2**63 - 1


@step(2, exact=True)
def transpose(d):
    x = d.tensor(2, 3, 4, 5)
    return d.op("Transpose", x, perm=d.random.permutation(x.rank).tolist())


@step(2, exact=True)
def merge_axes(d):
    x = d.tensor(2, 3, 4, 5)
    axis = d.between(0, x.rank - 2)
    if d.chance(0.2):
        return d.op("Flatten", x, axis=axis + 1)
    sizes = [size if size and d.chance(0.5) else d.size(x, i) for i, size in enumerate(x.shape)]
    inferred = d.chance(0.5) and all(value.size for value in x.values)
    sizes[axis : axis + 2] = [-1 if inferred else d.op("Mul", d.size(x, axis), d.size(x, axis + 1))]
    return d.op("Reshape", x, d.sizes(*sizes), allowzero=int(not inferred))


@step(exact=True)
def split_axis(d):
    x, parts = d.tensor(), d.pick(2, 2, 3, 4)
    axis = d.axis(x) % x.rank
    sizes = d.op("Shape", x, end=axis), parts, d.op("Div", d.size(x, axis), parts), d.op("Shape", x, start=axis + 1)
    return d.op("Reshape", x, d.sizes(*sizes), allowzero=1)


@step(2, exact=True)
def image_as_sequence(d):
    x = d.tensor(4, fixed=[1])
    return d.op("Transpose", d.op("Reshape", x, d.sizes(d.size(x, 0), x.shape[1], -1)), perm=[0, 2, 1])


@step(2, exact=True)
def sequence_as_image(d):
    x = d.tensor(3, fixed=[2])
    turned = d.op("Transpose", x, perm=[0, 2, 1])
    if d.chance(0.5):
        return d.pick(turned, None) or d.op("Unsqueeze", turned, [d.pick(2, 3)])
    return d.op("Reshape", turned, d.sizes(d.size(x, 0), x.shape[2], d.op("Shape", d.tensor(4), start=2)))


@step(exact=True)
def squeeze(d):
    x = d.tensor(where=lambda x: 1 in x.shape)
    return d.op("Squeeze", x, [x.shape.index(1)])


@step(4, exact=True)
def cut(d):
    x = d.tensor()
    axis = d.axis(x)
    if d.chance(0.3):
        half = d.op("Div", d.op("Add", d.size(x, axis), d.pick(0, 1)), 2)
        return d.op("Slice", x, *d.pick(([0], half), (half, [END])), [axis])
    cuts = (0, -1, 1), (1, END, 1), (-1, END, 1), (0, 3, 1), (-4, END, 1), (0, END, 2), (1, -1, 3), (-1, -END, -1)
    start, end, stride = d.pick(*cuts)
    return d.op("Slice", x, [start], [end], [axis], [stride])


@step(exact=True)
def swap_halves(d):
    x = d.tensor()
    axis = d.axis(x)
    require(x.least(axis) >= 2)
    first, second = d.op("Split", x, axis=axis, num_outputs=2, outputs=2)
    return d.op("Concat", d.op("Neg", second), first, axis=axis)


@step(4, exact=True)
def concatenate(d):
    x = d.tensor()
    axis = d.axis(x) % x.rank

    def other_sizes(y):
        return [value.shape[:axis] + value.shape[axis + 1 :] for value in y.values]

    parts = [d.tensor(x.rank, where=lambda y: other_sizes(y) == other_sizes(x)) for _ in range(d.between(0, 1))]
    return d.op("Concat", d.like(x), *parts, x, axis=axis)


@step(3, exact=True)
def pad(d):
    x, mode = d.tensor(), d.pick("constant", "constant", "reflect", "edge")
    axes = sorted({d.axis(x) % x.rank for _ in range(2)})
    most = min(3, *(x.least(axis) - 1 for axis in axes)) if mode == "reflect" else 3
    require(mode == "constant" or all(value.size for value in x.values))
    return d.op("Pad", x, [d.between(0, most) for _ in axes * 2], d.pick(None, None, 0.5), axes, mode=mode)


@step(exact=True)
def pad_to_a_multiple(d):
    x, multiple = d.tensor(), d.pick(2, 4, 7)
    axis = d.axis(x)
    missing = d.op("Mod", d.op("Sub", multiple, d.op("Mod", d.size(x, axis), multiple)), multiple)
    return d.op("Pad", x, d.sizes(0, missing), None, [axis])


@step(2, exact=True)
def gather(d):
    x = d.tensor()
    axis = d.axis(x)
    last, least = d.op("Sub", d.scalar_size(x, axis), 1), x.least(axis)
    if not least or d.chance(0.3):
        return d.op("Gather", x, d.op("Range", last, -1, d.pick(-1, -2)), axis=axis)
    places = d.pick(last, d.random.integers(-least, least, d.pick((), (3,), (2, 2))))
    return d.op("Gather", x, places, axis=axis)


@step(exact=True)
def repeat(d):
    x = d.tensor(1, 2, 3, 4)
    if d.chance(0.5):
        return d.op("Tile", x, [d.pick(1, 1, 2) for _ in x.shape])
    other, axis = d.tensor(), d.between(0, x.rank)
    shape = d.sizes(d.size(other, d.axis(other)), *[1] * (x.rank - axis))
    return d.op("Expand", d.op("Unsqueeze", x, [axis]), shape)


@step(exact=True)
def keep_a_triangle(d):
    x = d.tensor(2, 3, 4)
    ones = d.op("ConstantOfShape", d.op("Shape", x, start=-2), value=numpy_helper.from_array(np.float32([1])))
    return d.op("Mul", x, d.op("Trilu", ones, d.between(-1, 1), upper=d.pick(0, 1)))


@step(exact=True)
def keep_the_positive(d):
    """A size that depends on the data."""
    x = d.tensor(where=lambda x: x.exact)
    return d.op("GatherND", x, d.op("Transpose", d.op("NonZero", d.op("Greater", x, 0.0))))

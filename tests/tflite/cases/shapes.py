from dataclasses import replace

from tests.tflite.building import const, fed, options
from tests.tflite.cases.case import BYTES, QUANTIZED, Case, ints, whole, x


def moved(name, inputs, table=None, count=1, dtypes=("int32", "int64"), forms=QUANTIZED):
    """An operator that only moves elements: quantized, and with plain `dtypes` in place of float32."""
    yield Case(name, inputs, table, ["float32"] * count, forms=forms, scales="shared")
    for dtype in dtypes:
        plain = [
            replace(t, dtype=dtype, data=(t.data.clip(min=0) * 9).astype(dtype)) if t.dtype == "float32" else t
            for t in inputs
        ]
        yield Case(name, plain, table, [dtype] * count)


def cases():
    yield from reshaping()
    yield from joining()
    yield from slicing()
    yield from padding()
    yield from making()


def reshaping():
    yield from moved("RESHAPE", [x(2, 3, 4), ints(4, -1)], dtypes=("int64", "bool", "complex64"))
    yield Case("RESHAPE", [x(2, 3, 4)], options("Reshape", newShape=[-1, 2]))
    yield Case("RESHAPE", [x(1, 1)], options("Reshape", newShape=[0]))
    yield Case("RESHAPE", [x(1, 1), ints()])
    yield Case("RESHAPE", [x(2, 3, 4), fed([6, 4])])
    for axes in ([], [0], [-1, 2]):
        yield from moved("SQUEEZE", [x(1, 3, 1, 2, 1)], options("Squeeze", squeezeDims=axes))
    for axis in (0, 2, -1, -3):
        yield from moved("EXPAND_DIMS", [x(2, 3), const(axis)])
    for order in [(1, 0, 2), (0, 3, 1, 2), (-1, 0, 1), (4, 2, 0, 5, 1, 3)]:
        yield from moved("TRANSPOSE", [x(*(2, 3, 4, 2, 3, 2)[: len(order)]), ints(*order)], dtypes=("int64", "bool"))
    for block in (2, 3):
        yield from moved("DEPTH_TO_SPACE", [x(2, 2, 3, 36)], options("DepthToSpace", blockSize=block), forms=BYTES)
        yield from moved("SPACE_TO_DEPTH", [x(2, 6, 12, 2)], options("SpaceToDepth", blockSize=block), forms=BYTES)
    yield from moved("SPACE_TO_BATCH_ND", [x(2, 5, 4, 3), ints(2, 3), const([[1, 0], [0, 2]])])
    yield from moved("SPACE_TO_BATCH_ND", [x(2, 5, 3), ints(4), const([[1, 2]])])
    yield from moved("BATCH_TO_SPACE_ND", [x(12, 3, 2, 3), ints(2, 3), const([[1, 0], [0, 2]])])
    yield from moved("BATCH_TO_SPACE_ND", [x(8, 2, 3), ints(4), const([[1, 2]])])


def joining():
    for axis, other in [(0, (1, 3, 4)), (1, (2, 5, 4)), (-1, (2, 3, 0))]:
        inputs = [x(2, 3, 4), x(*other), x(2, 3, 4, salt=1)]
        yield from moved("CONCATENATION", inputs, options("Concatenation", axis=axis), dtypes=("int64", "bool"))
    yield Case("CONCATENATION", [x(2, 3), x(2, 5, high=9)], options("Concatenation", axis=1), forms=("uint8",))
    for axis in (0, 2, -2):
        yield from moved("PACK", [x(2, 3, salt=salt) for salt in range(3)], options("Pack", valuesCount=3, axis=axis))
        yield from moved("UNPACK", [x(3, 3, 3)], options("Unpack", num=3, axis=axis), 3, dtypes=("int32", "bool"))
        yield from moved("SPLIT", [const(axis), x(4, 2, 6)], options("Split", numSplits=2), 2, dtypes=("int32",))
        yield from moved("SPLIT_V", [x(5, 6, 7), ints(1, -1, 3), const(axis)], options("SplitV", numSplits=3), 3)
    yield from moved("TILE", [x(2, 1, 3), ints(2, 3, 1)], dtypes=("int64", "bool"), forms=BYTES)
    yield Case("TILE", [x(2, 3), ints(0, 2, dtype="int64")])
    yield from moved("BROADCAST_TO", [x(3, 1), ints(2, 3, 4)], dtypes=("int64", "bool"))
    yield Case("BROADCAST_TO", [x(), fed([2, 3], "int64")])


def slicing():
    yield from moved("SLICE", [x(4, 5, 6), ints(1, 0, 2), ints(2, -1, 3)], dtypes=("int64", "bool"))
    yield from moved("SLICE", [x(4, 5, 6), fed([1, 0, 2]), ints(2, 5, 3)])
    yield Case("SLICE", [x(4, 5), fed([1, 3], "int64"), fed([-1, 0], "int64")])
    for begin, end, strides, masks in [
        ((1, 0, 2), (3, 5, 6), (1, 2, 3), {}),
        ((-1, 4, -9), (0, -9, 9), (-1, -2, 1), {}),
        ((1, 2, 2), (3, 3, 3), (1, -1, 1), {"beginMask": 0b011, "endMask": 0b110}),
        ((1, -1, 0), (2, 0, 4), (1, 1, 1), {"shrinkAxisMask": 0b011}),
        ((2, 1), (3, 4), (1, 1), {"shrinkAxisMask": 0b01, "beginMask": 0b01}),
        ((0, 1), (0, 4), (1, 2), {"ellipsisMask": 0b01}),
        ((1, 0, 0, 2), (3, 0, 0, 3), (1, 1, 1, 1), {"newAxisMask": 0b10, "ellipsisMask": 0b100, "shrinkAxisMask": 8}),
        ((0, 1), (0, 3), (1, 1), {"newAxisMask": 0b01}),
        ((1, 2, 1), (2, 2, 3), (1, 1, 1), {"offset": True}),
        ((3,), (1,), (1,), {}),
    ]:
        inputs = [x(4, 5, 6), ints(*begin), ints(*end), ints(*strides)]
        yield from moved("STRIDED_SLICE", inputs, options("StridedSlice", **masks), dtypes=("int64", "bool"))
    yield Case("STRIDED_SLICE", [x(4, 5), fed([1]), fed([3]), ints(1)], options("StridedSlice"))
    yield Case("STRIDED_SLICE", [x(4, 5), fed([-2]), fed([-1]), ints(1)], options("StridedSlice", shrinkAxisMask=1))
    table = options("StridedSlice", shrinkAxisMask=0b101, beginMask=0b010, endMask=0b010)
    yield Case("STRIDED_SLICE", [x(4, 5, 6), fed([3, 0, -6]), fed([4, 0, -5]), ints(1, 1, 1)], table)
    for axes in ([0], [-1], [1, 2]):
        yield from moved("REVERSE_V2", [x(2, 3, 4), ints(*axes)], dtypes=("int64", "bool"))


def padding():
    amounts = [[0, 1], [2, 1], [1, 2], [0, 0]]
    for dtype in ("int32", "int64"):
        yield from moved("PAD", [x(2, 3, 4, 2), const(amounts, dtype)])
        yield from moved("PADV2", [x(2, 3, 4, 2), const(amounts, dtype), const([1.5])])
        for mode in (0, 1):
            yield from moved("MIRROR_PAD", [x(2, 3, 4, 2), const(amounts, dtype)], options("MirrorPad", mode=mode))
    yield Case("PADV2", [x(3), fed([[2, 1]]), fed(float("-inf"))])
    yield Case("DILATE", [x(2, 3, 4), ints(1, 3, 2), const(7.0)])
    yield Case("DILATE", [whole(5), ints(2), const(-1)])


def making():
    for dtype, code in (("int32", 2), ("int64", 4)):
        yield Case("SHAPE", [x(2, 0, 3)], options("Shape", outType=code), [dtype])
        yield Case("BROADCAST_ARGS", [fed([2, 1, 3], dtype), ints(4, 1, dtype=dtype)])
        yield Case("ZEROS_LIKE", [whole(2, 3, dtype=dtype)])
        yield Case("RANGE", [fed(9, dtype), const(-4, dtype), const(-3, dtype)])
        yield from moved("FILL", [ints(2, 3, dtype=dtype), x(low=1)], dtypes=(dtype, "bool"), forms=("float32", "int8"))
    yield Case("RANK", [x(2, 1, 3)], outputs=["int32"])
    yield Case("ZEROS_LIKE", [fed([float("nan"), 1.0])])
    yield Case("FILL", [fed([3, 2]), const(1.5)])
    for start, limit, delta in [(0.0, 1.0, 0.1), (2.0, -1.0, -0.75), (3.0, 3.0, 1.0), (0.0, 0.3, 0.1)]:
        yield Case("RANGE", [const(start), fed(limit), const(delta)])

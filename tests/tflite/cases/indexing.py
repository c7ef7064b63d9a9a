from tests.tflite.building import const, fed, options
from tests.tflite.cases.case import BYTES, FLOAT, SIGNED, Case, ints, weights, whole, x
from tests.tflite.cases.shapes import moved


def cases():
    yield from gathering()
    yield from scattering()
    yield from selecting()


def gathering():
    for axis, batch, positions in [
        (0, 0, fed([[1, 0], [1, 1]])),
        (-1, 0, fed([3, 0, 3], "int64")),
        (1, 0, const(2)),
        (1, 0, fed([2, 1], "int16")),
        (2, 1, fed([[3, 0, 1], [2, 2, 0]])),
        (1, -1, fed([[2], [0]])),
    ]:
        table = options("Gather", axis=axis, batchDims=batch)
        yield from moved("GATHER", [x(2, 3, 4), positions], table, dtypes=("int64", "bool"))
    for positions in (fed([[1], [0]]), fed([[[1, 2]], [[0, 1]]], "int64"), fed([1, 2, 3], "int16")):
        yield from moved("GATHER_ND", [x(2, 3, 4), positions])
    forms = (*FLOAT, "hybrid", "hybrid/tensor", "hybrid/int4")
    yield Case("EMBEDDING_LOOKUP", [fed([4, 0, 4, 2]), weights(5, 6)], forms=forms)
    yield Case("EMBEDDING_LOOKUP", [fed([1, 0]), x(3, 2, 4)], forms=BYTES, scales="shared")
    yield Case("HASHTABLE_LOOKUP", [fed([7, 3, -2]), ints(-2, 0, 7), x(3, 2)], outputs=["float32", "uint8"])
    for axis in (-1, 0, 1):
        inputs = [fed([[0, 3], [-1, 4]]), const(4), const(2.0), fed(0.5)]
        yield from moved("ONE_HOT", inputs, options("OneHot", axis=axis), dtypes=("int32", "int64"), forms=FLOAT)
    for batch, time, lengths in [(0, 1, fed([4, 2])), (2, 1, fed([0, 1, 3], "int64"))]:
        table = options("ReverseSequence", seqDim=time, batchDim=batch)
        yield from moved("REVERSE_SEQUENCE", [x(2, 4, 3), lengths], table, forms=("float32", "uint8", "int16"))


def scattering():
    yield from moved("SCATTER_ND", [fed([[3], [0], [3]]), x(3, 2), ints(5, 2)], forms=FLOAT)
    yield Case("SCATTER_ND", [fed([[[1, 2]], [[0, 1]]]), x(2, 1), fed([2, 3])])
    for dtype in ("int8", "uint8", "bool"):
        yield Case("SCATTER_ND", [fed([[3], [0], [1]]), whole(3, dtype=dtype), ints(5)], outputs=[dtype])
    for positions, shape, values in [
        (fed([[0, 1], [2, 0]]), ints(3, 2), x(2)),
        (fed([1, 3], "int64"), ints(5, dtype="int64"), x()),
        (fed(2), fed([4]), x()),
    ]:
        yield from moved(
            "SPARSE_TO_DENSE", [positions, shape, values, const(0.5)], options("SparseToDense"), forms=FLOAT
        )
    for start in (fed([1, 0, 2]), fed([9, -3, 1], "int64")):
        yield from moved(
            "DYNAMIC_UPDATE_SLICE", [x(4, 3, 5), x(2, 3, 2), start], dtypes=("int64", "bool"), forms=SIGNED
        )
    yield from moved("DYNAMIC_UPDATE_SLICE", [x(1, 6, 2, 3), x(1, 2, 2, 3), fed([0, 5, 1, 0])], forms=FLOAT)
    for segments in (fed([0, 0, 1, 2, 2]), ints(0, 1, 1, 1, 1)):
        yield from moved("SEGMENT_SUM", [x(5, 3), segments], dtypes=("int32",), forms=FLOAT)
    for name in ("SUM", "PROD", "MAX", "MIN"):
        for segments in (fed([3, 0, -1, 3]), fed([[1, 0], [1, 1], [-1, 2], [0, 4]])):
            yield from moved(
                f"UNSORTED_SEGMENT_{name}", [x(4, 2, 3), segments, const(5)], dtypes=("int32",), forms=FLOAT
            )
    yield from moved("MATRIX_DIAG", [x(2, 3)], forms=FLOAT)
    for rows, columns in ((3, 3), (2, 4), (4, 2)):
        yield from moved("MATRIX_SET_DIAG", [x(2, rows, columns), x(2, min(rows, columns))], forms=FLOAT)


def selecting():
    for dtype in ("bool", "float32", "int32", "int64", "int8"):
        for shape in ((9,), (3, 2, 4)):
            yield Case("WHERE", [fed(x(*shape, dtype="int32").data, dtype)], outputs=["int64"])
    yield Case("WHERE", [fed([[False, False]])], outputs=["int64"])
    for dtype in ("float32", "int8", "int16", "int32", "int64"):
        for positions, code in (("int32", 2), ("int64", 4)):
            values = fed(whole(40, low=-6, high=6).data, dtype)
            yield Case("UNIQUE", [values], options("Unique", idxOutType=code), [dtype, positions])

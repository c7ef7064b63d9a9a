from tests.tflite.building import const, fed, options
from tests.tflite.cases.case import BYTES, QUANTIZED, SIGNED, Case, ints, whole, x
from tests.tflite.cases.elementwise import SIGNED_UNIT, UNIT
from tests.tflite.oracle import OPTIMIZED

AXES = [((1, 2), True), ((-1,), False), ((0, 2, 0), False), ((0, 1, 2, 3), False), ((), True)]


def cases():
    for axes, keep in AXES:
        table = options("Reducer", keepDims=keep)
        for name, scales in {"MEAN": "own", "SUM": "own", "REDUCE_MAX": "shared", "REDUCE_MIN": "shared"}.items():
            yield Case(name, [x(2, 3, 4, 5), ints(*axes)], table, forms=QUANTIZED, scales=scales)
            for dtype in ("int32", "int64"):
                yield Case(name, [whole(2, 3, 4, 5, dtype=dtype), ints(*axes)], table)
        yield Case("REDUCE_PROD", [x(2, 1, 2, 3, low=0.5, high=1.5), ints(*axes)], table, forms=SIGNED)
        yield Case("REDUCE_PROD", [whole(2, 1, 2, 3, low=1, high=4), ints(*axes)], table)
        for name in ("REDUCE_ANY", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN"):
            yield Case(name, [x(2, 3, 1, 2, dtype="bool"), ints(*axes)], table)
    yield Case("SUM", [x(3, 4), fed(1)], options("Reducer"))
    yield Case("SUM", [x(3, 0), const(1)], options("Reducer"))

    for name in ("ArgMax", "ArgMin"):
        for axis, output, code in [(0, "int32", 2), (-1, "int64", 4), (1, "int32", 2)]:
            table = options(name, outputType=code)
            yield Case(f"ARG_{name[3:].upper()}", [x(3, 4, 19), ints(axis)], table, [output], forms=BYTES)
            for dtype in ("int32", "bool"):
                ties = x(3, 4, 19, dtype=dtype)
                yield Case(f"ARG_{name[3:].upper()}", [ties, const(axis, "int64")], table, [output])
    for k in (1, 4, 9):
        yield Case("TOPK_V2", [x(2, 3, 9), const(k)], outputs=["float32", "int32"], forms=QUANTIZED, scales="shared")
    yield Case("TOPK_V2", [x(20, dtype="int64"), fed(7)], outputs=["int64", "int16"])
    for axis, exclusive, reverse in [(0, False, False), (1, True, False), (-1, False, True), (1, True, True)]:
        for dtype in ("float32", "int32", "int64"):
            table = options("Cumsum", exclusive=exclusive, reverse=reverse)
            yield Case("CUMSUM", [whole(2, 5, 3, dtype=dtype), const(axis)], table)

    for shape, beta in [((3, 21), 1.0), ((2, 2, 3, 5), 0.4), ((7,), 2.0)]:
        yield Case("SOFTMAX", [x(*shape)], options("Softmax", beta=beta), forms=QUANTIZED, scales=UNIT)
        scales = {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)}
        yield Case("LOG_SOFTMAX", [x(*shape)], forms=BYTES, scales=scales)
        yield Case("L2_NORMALIZATION", [x(*shape)], options("L2Norm"), forms=BYTES, scales=SIGNED_UNIT)
    yield Case("L2_NORMALIZATION", [fed([[0.0, 0.0], [1e-8, 0.0]])], options("L2Norm"))
    # LiteRT's reference kernel leaves the last element out of the window, unlike TensorFlow.
    for radius, beta in [(0, 0.5), (2, 0.75), (20, 1.0)]:
        table = options("LocalResponseNormalization", radius=radius, bias=1.5, alpha=0.3, beta=beta)
        yield Case("LOCAL_RESPONSE_NORMALIZATION", [x(1, 2, 3, 7)], table, kernels=OPTIMIZED)

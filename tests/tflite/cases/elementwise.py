import numpy as np

from tests.tflite.building import Tensor, const, fed, options
from tests.tflite.cases.case import (
    BYTES,
    FLOAT,
    INT8,
    QUANTIZED,
    SIGNED,
    Case,
    as_int4,
    calibrate,
    noise,
    quantize,
    weights,
    whole,
    x,
)  # fmt: skip

UNIT = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}
SIGNED_UNIT = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (2**-15, 0)}
BROADCASTS = [((2, 3, 4), (2, 3, 4)), ((2, 1, 5, 3), (4, 1, 3)), ((), (7,)), ((2, 1, 3, 1, 2), (3, 1, 4, 1))]


def cases():
    yield from unary()
    yield from arithmetic()
    yield from comparisons()
    yield from conversions()


def unary():
    signed = {
        "ABS": SIGNED, "CEIL": FLOAT, "COS": FLOAT, "ELU": INT8, "EXP": SIGNED, "FLOOR": FLOAT, "HARD_SWISH": BYTES,
        "NEG": FLOAT, "SIGN": FLOAT, "SIN": FLOAT, "SQUARE": FLOAT, "RELU": QUANTIZED, "RELU6": QUANTIZED,
        "RELU_N1_TO_1": BYTES, "RELU_0_TO_1": BYTES,
    }  # fmt: skip
    for name, forms in signed.items():
        yield Case(name, [x(3, 37, low=-7, high=7)], forms=forms)
    for name, forms in {"LOG": SIGNED, "SQRT": SIGNED, "RSQRT": SIGNED}.items():
        yield Case(name, [x(3, 37, low=0.2, high=9)], forms=forms)
    yield Case("LOGISTIC", [x(3, 37, low=-8, high=8)], forms=QUANTIZED, scales=UNIT)
    yield Case("TANH", [x(3, 37, low=-4, high=4)], forms=QUANTIZED, scales=SIGNED_UNIT)
    yield Case("ROUND", [fed([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.51, -0.49])])
    yield Case("LOGICAL_NOT", [x(9, dtype="bool")])
    for name, dtype in [("ABS", "int32"), ("NEG", "int32"), ("NEG", "int64"), ("SIGN", "int32")]:
        yield Case(name, [whole(30, dtype=dtype)])
    yield Case("SIGN", [x(9, dtype="float64")])
    for approximate in (False, True):
        yield Case("GELU", [x(99, low=-5, high=5)], options("Gelu", approximate=approximate), forms=BYTES)
    for alpha in (0.2, 0.0, 1.5, -0.3):
        yield Case("LEAKY_RELU", [x(99)], options("LeakyRelu", alpha=alpha), forms=QUANTIZED if alpha > 0 else FLOAT)
    for low, high, bits in [(-1.3, 1.1, 8), (0.4, 1.5, 4), (-1.5, -0.2, 16)]:
        yield Case("FAKE_QUANT", [x(99)], options("FakeQuant", min=low, max=high, numBits=bits))
    for dtype in ("float32", "int32", "int64", "float64"):
        values = fed([[-5, 0, 1], [2, 3, 100]], dtype)
        yield Case("BUCKETIZE", [values], options("Bucketize", boundaries=[0, 1.5, 3]), ["int32"])


def arithmetic():
    for activation, (first, second) in enumerate(BROADCASTS):
        for name in ("Add", "Sub", "Mul"):
            fused = options(name, fusedActivationFunction=activation)
            if name != "Mul":
                fused.potScaleInt16 = False
            yield Case(name.upper(), [x(*first), x(*second, salt=1)], fused, forms=QUANTIZED)
            for dtype in ("int32", "int64"):
                yield Case(name.upper(), [whole(*first, dtype=dtype), whole(*second, dtype=dtype, salt=1)], fused)
        fused = options("Div", fusedActivationFunction=activation)
        yield Case("DIV", [x(*first), x(*second, low=0.5)], fused, forms=BYTES)
        yield Case("DIV", [whole(*first), whole(*second, low=1, high=5)], fused)
        yield Case("SQUARED_DIFFERENCE", [x(*first), x(*second, salt=1)], forms=INT8 if activation < 3 else FLOAT)
        for name in ("MAXIMUM", "MINIMUM"):
            yield Case(name, [x(*first), x(*second, salt=1)], forms=QUANTIZED, scales="shared")
            yield Case(name, [whole(*first, dtype="int64"), whole(*second, dtype="int64", salt=1)])
    yield Case("MUL", [x(2, 2, 1), const(noise(1, 2, 2, 1))], options("Mul"), forms=QUANTIZED)
    yield Case("MUL", [x(2, 3, dtype="complex64"), x(3, dtype="complex64")], options("Mul"))
    yield Case("MUL", [whole(9, dtype="uint32"), whole(9, dtype="uint32", salt=1)], options("Mul"))
    yield Case("SQUARED_DIFFERENCE", [whole(2, 5), whole(5)])
    for name in ("FLOOR_DIV", "FLOOR_MOD"):
        for dtype in ("float32", "int8", "int16", "int32"):
            yield Case(name, [whole(9, 4, dtype=dtype), fed([3, -3, 7, -1], dtype)])
    yield Case("FLOOR_MOD", [whole(9, 2, dtype="int64"), fed([3, -4], "int64")])
    yield Case("POW", [x(4, 5, low=0.1), x(5)])
    yield Case("POW", [x(4, 5), const(3.0)])
    yield Case("POW", [whole(4, 5, low=-5, high=5), fed([0, 1, 2, 3, 7])])
    yield Case("ATAN2", [x(4, 5), x(4, 5, salt=1)])
    for slope in ((1, 1, 5), (5,), (3, 4, 5)):
        yield Case("PRELU", [x(2, 3, 4, 5), const(noise(*slope))], forms=BYTES)
    yield Case("ADD_N", [x(3, 4, salt=salt) for salt in range(4)])
    yield Case("ADD_N", [whole(3, 4, salt=salt) for salt in range(2)])
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32"):
        yield Case("BITWISE_XOR", [whole(3, 4, dtype=dtype), whole(4, dtype=dtype)])
        yield Case("RIGHT_SHIFT", [whole(3, 4, dtype=dtype, low=-120, high=120), fed([0, 1, 3, 7], dtype)])


def comparisons():
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        for dtype in ("float32", "int32", "int64"):
            pair = [fed(noise(*shape, dtype="int32"), dtype) for shape in ((2, 4, 5), (4, 1))]
            yield Case(name, pair, outputs=["bool"], forms=BYTES if dtype == "float32" else FLOAT, scales="shared")
    for name in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL"):
        yield Case(name, [x(4, 5, dtype="bool"), x(5, dtype="bool")])
    for condition in ((3, 4), (3,), ()):
        inputs = [x(*condition, dtype="bool"), x(3, 4), x(3, 4, salt=1)]
        yield Case("SELECT", inputs, forms=QUANTIZED, scales="shared")
    yield Case("SELECT_V2", [x(4, dtype="bool"), x(3, 1), x(2, 1, 4)], forms=QUANTIZED, scales="shared")
    for dtype in ("int32", "int64", "bool"):
        yield Case("SELECT_V2", [x(3, 1, dtype="bool"), whole(4, dtype=dtype), whole(dtype=dtype)], outputs=[dtype])


def conversions():
    dtypes = (
        "float32",
        "float16",
        "float64",
        "int8",
        "uint8",
        "int16",
        "int32",
        "uint32",
        "int64",
        "bool",
        "complex64",
    )
    for dtype in dtypes:
        for pair in {("float32", dtype), (dtype, "float32"), ("int32", dtype), (dtype, "int64")}:
            yield Case("CAST", [x(17, dtype=pair[0], low=0, high=5)], outputs=[pair[1]])
    yield Case("CAST", [fed([-1.9, -0.5, 2.9])], outputs=["int32"])
    yield Case("CAST", [fed([-1, 300, 70000])], outputs=["uint8"])
    yield Case("CAST", [as_int4(const([-8, -1, 0, 3, 7], "int8"))], outputs=["float32"])
    halves = Tensor("bfloat16", (3,), np.array([0x3FC0, 0xC2F7, 0], np.uint16))
    yield Case("CAST", [halves], outputs=["float32"])
    yield Case("BITCAST", [x(3, 2)], outputs=["int32"])
    yield Case("BITCAST", [whole(3, 2)], outputs=["uint8"])
    yield Case("BITCAST", [whole(3, 2, dtype="int16")], outputs=["uint32"])

    real = x(5, 13)
    narrow = {dtype: quantize(real, dtype, *calibrate(real.data, dtype)) for dtype in ("int8", "uint8", "int16")}
    for dtype, tensor in narrow.items():
        other = Tensor(dtype, scale=tensor.scale * 0.7, zero_point=0 if dtype == "int16" else 9)
        yield Case("QUANTIZE", [real], outputs=[other])
        yield Case("DEQUANTIZE", [tensor], outputs=["float32"])
        for source in narrow:
            if (source, dtype) != ("int16", "uint8"):
                yield Case("QUANTIZE", [narrow[source]], outputs=[other])
    yield Case("QUANTIZE", [narrow["int16"]], outputs=[Tensor("int32", scale=narrow["int16"].scale)])
    scales = np.array([0.01, 0.02, 0.003, 0.05, 0.1], np.float32)
    yield Case("QUANTIZE", [real], outputs=[Tensor("int8", (5, 13), scale=scales, zero_point=3)])
    yield Case("DEQUANTIZE", [quantize(weights(5, 3), "int8", scales)], outputs=["float32"])
    yield Case("DEQUANTIZE", [as_int4(quantize(weights(5, 3), "int8", 0.08))], outputs=["float32"])
    yield Case("DEQUANTIZE", [const(noise(7, dtype="float16"))], outputs=["float32"])

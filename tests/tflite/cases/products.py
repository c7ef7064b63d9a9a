from tests.tflite.building import const, fed, options
from tests.tflite.cases.case import BYTES, FLOAT, QUANTIZED, SIGNED, Case, bias, ints, noise, weights, whole, x
from tests.tflite.oracle import OPTIMIZED, XNNPACK

SAME, VALID = 0, 1
WEIGHTED = (*QUANTIZED, "int8/tensor", "hybrid")

# Padding, stride, dilation and activation; pairs are (height, width).
WINDOWS = [
    (SAME, (1, 1), (1, 1), 0),
    (VALID, (2, 1), (1, 1), 1),
    (SAME, (2, 3), (1, 1), 2),
    (SAME, (1, 1), (2, 1), 3),
    (VALID, (1, 2), (1, 3), 0),
]


def window(kind, padding, stride, dilation, activation, **fields):
    if dilation:
        fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    return options(
        kind, padding=padding, strideH=stride[0], strideW=stride[1], fusedActivationFunction=activation, **fields
    )


def cases():
    yield from convolutions()
    yield from volumes()
    yield from images()
    yield from matrices()


def convolutions():
    for setting in WINDOWS:
        inputs = [x(2, 8, 9, 3), weights(17, 3, 2, 3), bias(17)]
        yield Case("CONV_2D", inputs, window("Conv2D", *setting), forms=(*WEIGHTED, "int8/int4"))
        for multiplier in (1, 3):
            inputs = [x(2, 8, 9, 5), weights(1, 3, 2, 5 * multiplier, axis=3), bias(5 * multiplier)]
            table = window("DepthwiseConv2D", *setting, depthMultiplier=multiplier)
            yield Case("DEPTHWISE_CONV_2D", inputs, table, forms=(*WEIGHTED, "int8/int4"))
    plain = window("Conv2D", *WINDOWS[0])
    yield Case("CONV_2D", [x(1, 5, 5, 6), weights(4, 3, 3, 3), bias(4)], plain, forms=QUANTIZED)
    yield Case("CONV_2D", [x(1, 5, 5, 8), weights(4, 1, 1, 8), bias(4)], plain, forms=("hybrid/tensor",))
    yield Case("CONV_2D", [x(1, 5, 5, 3), x(4, 3, 3, 3), x(4)], plain)

    for padding, stride, kernel, size, activation in [
        (SAME, (2, 2), (3, 3), (6, 8), 0),
        (SAME, (2, 2), (3, 4), (5, 7), 1),
        (SAME, (2, 2), (1, 1), (6, 8), 0),
        (SAME, (1, 3), (2, 2), (3, 12), 3),
        (VALID, (2, 1), (3, 2), (7, 5), 0),
        (VALID, (2, 2), (2, 2), (7, 9), 2),
    ]:
        inputs = [ints(2, *size, 5), weights(5, *kernel, 3), x(2, 3, 4, 3), bias(5)]
        table = window("TransposeConv", padding, stride, None, activation)
        yield Case("TRANSPOSE_CONV", inputs, table, forms=QUANTIZED)
    yield Case("TRANSPOSE_CONV", inputs[:3], table, forms=(*QUANTIZED, "hybrid"))
    yield Case("TRANSPOSE_CONV", [fed([2, *size, 5]), *inputs[1:]], table)


def volumes():
    for (padding, stride, dilation, activation), (depth_stride, depth_dilation) in zip(
        WINDOWS, [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)], strict=True
    ):
        table = window(
            "Conv3D", padding, stride, dilation, activation, strideD=depth_stride, dilationDFactor=depth_dilation
        )
        inputs = [x(2, 6, 5, 7, 3), weights(3, 2, 2, 3, 4), bias(4)]
        yield Case("CONV_3D", inputs if activation else inputs[:2], table)
        spans = [(k - 1) * d + 1 for k, d in zip((3, 2, 2), (depth_dilation, *dilation), strict=True)]
        axes = zip((3, 2, 4), (depth_stride, *stride), spans, strict=True)
        size = [n * s if padding == SAME else (n - 1) * s + span for n, s, span in axes]
        inputs = [ints(2, *size, 4), weights(3, 2, 2, 4, 3), x(2, 3, 2, 4, 3), bias(4)]
        yield Case("CONV_3D_TRANSPOSE", inputs if activation else inputs[:3], table)


def images():
    for name, forms in {"AVERAGE_POOL_2D": QUANTIZED, "MAX_POOL_2D": QUANTIZED, "L2_POOL_2D": FLOAT}.items():
        for padding, stride, _, activation in WINDOWS:
            table = window("Pool2D", padding, stride, None, activation, filterHeight=3, filterWidth=2)
            yield Case(name, [x(2, 8, 7, 5)], table, forms=forms, scales="shared")
    pixels = whole(1, 4, 6, 2, dtype="uint8", high=255)
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        yield Case(name, [pixels], window("Pool2D", VALID, (1, 2), None, 0, filterHeight=3, filterWidth=1))
    yield Case("RESIZE_BILINEAR", [pixels, ints(12, 2)], options("ResizeBilinear"))
    for size in ((10, 9), (3, 2), (1, 14)):
        for aligned, centered in ((False, False), (True, False), (False, True), (True, True)):
            inputs, flags = [x(2, 5, 6, 3), ints(*size)], {"alignCorners": aligned, "halfPixelCenters": centered}
            table = options("ResizeNearestNeighbor", **flags)
            yield Case("RESIZE_NEAREST_NEIGHBOR", inputs, table, forms=QUANTIZED, scales="shared")
            if not (aligned and centered):
                table = options("ResizeBilinear", **flags)
                yield Case("RESIZE_BILINEAR", inputs, table, forms=QUANTIZED, scales="shared")
    for extent, size in ((14, 46), (26, 22), (2, 82)):
        for centered in (False, True):
            table = options("ResizeNearestNeighbor", halfPixelCenters=centered)
            yield Case("RESIZE_NEAREST_NEIGHBOR", [x(1, extent, 2, 1), ints(size, 2)], table)
    yield Case("RESIZE_BILINEAR", [x(1, 2, 2, 1), fed([5, 4])], options("ResizeBilinear"))


def matrices():
    forms = (*WEIGHTED, "hybrid/tensor", "int8/int4")
    for activation, (shape, keep) in enumerate([((3, 8), 0), ((2, 3, 8), 1), ((2, 3, 8), 0), ((2, 2, 4), 0)]):
        table = options("FullyConnected", fusedActivationFunction=activation, keepNumDims=bool(keep))
        yield Case("FULLY_CONNECTED", [x(*shape), weights(19, 8), bias(19)], table, forms=forms)
    plain = options("FullyConnected")
    yield Case("FULLY_CONNECTED", [x(3, 8), weights(5, 8), None], plain, forms=(*BYTES, "hybrid"))
    yield Case("FULLY_CONNECTED", [x(3, 8), x(5, 8)], plain)
    asymmetric = options("FullyConnected", asymmetricQuantizeInputs=True)
    inputs = [x(3, 64), weights(8, 64), bias(8)]
    yield Case("FULLY_CONNECTED", inputs, asymmetric, forms=("hybrid", "hybrid/int4"), kernels=OPTIMIZED)

    for left, right in [((2,), (2,)), ((2, 1), (3,)), ((2, 3), ()), ((), (2,))]:
        for adj_x, adj_y in ((False, False), (True, False), (False, True), (True, True)):
            a, b = (*left, *((7, 4) if adj_x else (4, 7))), (*right, *((5, 7) if adj_y else (7, 5)))
            table = options("BatchMatMul", adjX=adj_x, adjY=adj_y)
            yield Case("BATCH_MATMUL", [x(*a), x(*b)], table, forms=SIGNED)
            if not right:
                yield Case("BATCH_MATMUL", [x(*a), const(noise(*b))], table, forms=SIGNED)
                # LiteRT's own hybrid kernel goes wrong when the weights are broadcast.
                yield Case("BATCH_MATMUL", [x(*a), weights(*b)], table, forms=("hybrid/tensor",), kernels=XNNPACK)

"""What opencl.py times: the speed set's image models, and MobileNetV2 and ResNet-50 as torchvision defines them.

Those two have batch norm folded and random weights.
"""

import numpy as np

from neurun import ElementType, Graph, Padding, Quantization, Value, constant, ops, placeholder, quantized

IMAGE_MODELS = """
    blazeface_full_sparse_fp16 blazeface_short_fp16 deeplab_v3_257_fp32 efficientnet_lite_objectron_fp16
    face_landmark_fp16 hand_landmark_lite_fp16 mobilenet_v1_025_224_fp32 mobilenet_v2_224_fp32
    pose_landmark_full_fp16 selfie_segmentation_fp16 tiny_resnet8_fp32 tiny_vww_mobilenet_fp32
    mobilenet_v1_075_192_uint8 mobilenet_v2_224_int8 mobilenet_v2_224_uint8 movenet_lightning_int8
    ssd_mobilenet_v1_uint8 ssd_mobilenet_v3_small_int8 tiny_resnet8_int8 tiny_vww_mobilenet_int8 unet_prisma_int8
"""
ACTIVATION = quantized("int8", 0.05, -10)


class Builder:
    def __init__(self, int8: bool) -> None:
        self._int8, self._random = int8, np.random.default_rng(0)

    def image(self, batch: int) -> Value:
        return placeholder("image", (batch, 224, 224, 3), ACTIVATION if self._int8 else "float32")

    def parameters(self, shape: tuple[int, ...], axis: int, gain: float) -> tuple[Value, Value]:
        """Weights and a bias that keep the activations near 1. Output channels lie along `axis`."""
        deviation = gain * (shape[axis] / np.prod(shape)) ** 0.5
        weights = self._random.standard_normal(shape, np.float32)
        bias = self._random.standard_normal(shape[axis], np.float32) * 0.1
        if not self._int8:
            return constant(weights * np.float32(deviation)), constant(bias)
        scale = deviation / 32
        element = ElementType("int8", Quantization([scale] * shape[axis], 0, axis))
        steps = np.rint(weights * 32).clip(-127, 127)
        return constant(steps, element), constant(np.rint(bias / (scale * ACTIVATION.scale)), "int32")

    def conv(self, x: Value, filters: int, size: int = 1, stride: int = 1, clamp=None) -> Value:
        op = ops.Conv2D(stride=(stride, stride), padding=_around(size), clamp=clamp)
        return op(x, *self.parameters((filters, size, size, x.shape[3]), 0, 1.4 if clamp else 0.6))

    def depthwise(self, x: Value, stride: int) -> Value:
        op = ops.DepthwiseConv2D(stride=(stride, stride), padding=_around(3), clamp=ops.RELU6)
        return op(x, *self.parameters((1, 3, 3, x.shape[3]), 3, 1.4))

    def classifier(self, x: Value) -> Value:
        features = ops.Reduce(function="mean", axes=(1, 2))(x)
        return ops.FullyConnected()(features, *self.parameters((1000, x.shape[3]), 0, 1))


def _around(size: int) -> Padding:
    return Padding.explicit(*[size // 2] * 4)


def mobilenet_v2(batch: int, int8: bool = False) -> Graph:
    build = Builder(int8)
    image = build.image(batch)
    x = build.conv(image, 32, 3, 2, ops.RELU6)
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, filters, repeats, stride in stages:
        for repeat in range(repeats):
            wide = build.conv(x, x.shape[3] * expansion, clamp=ops.RELU6) if expansion > 1 else x
            narrow = build.conv(build.depthwise(wide, 1 if repeat else stride), filters)
            x = x + narrow if repeat else narrow
    return Graph([image], {"logits": build.classifier(build.conv(x, 1280, clamp=ops.RELU6))})


def resnet50(batch: int, int8: bool = False) -> Graph:
    build = Builder(int8)
    image = build.image(batch)
    x = ops.MaxPool2D(kernel=(3, 3), stride=(2, 2), padding=_around(3))(build.conv(image, 64, 7, 2, ops.RELU))
    for filters, repeats, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for repeat in range(repeats):
            shortcut = x if repeat else build.conv(x, 4 * filters, 1, stride)
            x = build.conv(build.conv(x, filters, clamp=ops.RELU), filters, 3, 1 if repeat else stride, ops.RELU)
            x = ops.Binary(function="add", clamp=ops.RELU)(build.conv(x, 4 * filters), shortcut)
    return Graph([image], {"logits": build.classifier(x)})

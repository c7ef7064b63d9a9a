"""Trains the model of `neurun.samples` on scikit-learn's digits, quantizes it and writes the package's files.

pip install scikit-learn ai-edge-litert
python scripts/train_sample.py
"""

from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

FOLDER = Path(__file__).resolve().parents[1] / "core" / "neurun" / "samples"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FILTERS = [(16, 3, 3, 1), (16, 3, 3, 16), (10, 4, 4, 16)]  # Without padding: 8x8, 6x6, 4x4, 1x1.
EPOCHS, BATCH, RATE = 60, 32, 0.05
OPERATORS = [schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.RESHAPE, schema.BuiltinOperator.SOFTMAX]


@dataclass
class Convolution:
    weights: np.ndarray
    bias: np.ndarray
    relu: bool

    def windows(self, x):
        return sliding_window_view(x, self.weights.shape[1:3], axis=(1, 2))

    def __call__(self, x):
        y = np.einsum("nhwcij,oijc->nhwo", self.windows(x), self.weights, optimize=True) + self.bias
        return np.maximum(y, 0) if self.relu else y

    def descend(self, x, y, gradient):
        """Take a step down the gradient at the output, and return the gradient at the input."""
        gradient = gradient * (y > 0) if self.relu else gradient
        margin = self.weights.shape[1] - 1
        padded = np.pad(gradient, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        before = np.einsum("nhwoij,oijc->nhwc", self.windows(padded), self.weights[:, ::-1, ::-1], optimize=True)
        self.weights -= RATE * np.einsum("nhwcij,nhwo->oijc", self.windows(x), gradient, optimize=True)
        self.bias -= RATE * gradient.sum((0, 1, 2))
        return before


def activations(layers, pixels):
    values = [pixels / 127.5 - 1]
    for layer in layers:
        values.append(layer(values[-1]))
    return values


def train(pixels, digits):
    random = np.random.default_rng(0)
    layers = [
        Convolution(random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), np.zeros(shape[0]), shape != FILTERS[-1])
        for shape in FILTERS
    ]
    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(pixels)), len(pixels) // BATCH):
            values = activations(layers, pixels[batch])
            scores = np.exp(values[-1] - values[-1].max(-1, keepdims=True))
            wanted = np.eye(len(NAMES))[digits[batch], None, None]
            gradient = (scores / scores.sum(-1, keepdims=True) - wanted) / len(batch)
            for index in reversed(range(len(layers))):
                gradient = layers[index].descend(values[index], values[index + 1], gradient)
    return layers


class Writer:
    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self.buffers = [schema.BufferT()]

    def tensor(self, name, shape, scale=None, zero_point=0, kind=schema.TensorType.INT8, buffer=0):
        tensor = schema.TensorT(shape=list(shape), type=kind, buffer=buffer, name=name)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[zero_point] * len(scales))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, name, array, scale=None):
        self.buffers.append(schema.BufferT(data=array.ravel().view(np.uint8)))
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        return self.tensor(name, array.shape, scale, kind=kind, buffer=len(self.buffers) - 1)

    def operator(self, code, options, inputs, output):
        kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(schema.OperatorT(OPERATORS.index(code), inputs, [output], kind, options))
        return output

    def finish(self, source, result):
        self.graph.inputs, self.graph.outputs = [source], [result]
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in OPERATORS]
        model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[self.graph], buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def quantize(layers, pixels):
    """Weights per channel; activations by the range that they reach on the training set."""
    writer, (convolve, reshape, softmax) = Writer(), OPERATORS
    scale = 1 / 127.5
    x = image = writer.tensor("image", (1, *pixels.shape[1:]), scale)
    for index, (layer, seen) in enumerate(zip(layers, activations(layers, pixels)[1:], strict=True), 1):
        steps = np.abs(layer.weights).max((1, 2, 3)) / 127
        stored = np.rint(layer.weights / steps[:, None, None, None]).astype(np.int8)
        weights = writer.constant(f"conv{index}/weights", stored, steps)
        bias = writer.constant(f"conv{index}/bias", np.rint(layer.bias / steps / scale).astype(np.int32), steps * scale)
        scale = np.ptp(seen) / 255
        zero_point = round(-128 - seen.min() / scale)
        y = writer.tensor(f"conv{index}", (1, *seen.shape[1:]), scale, zero_point)
        activation = schema.ActivationFunctionType.RELU if layer.relu else schema.ActivationFunctionType.NONE
        options = schema.Conv2DOptionsT(schema.Padding.VALID, strideW=1, strideH=1, fusedActivationFunction=activation)
        x = writer.operator(convolve, options, [x, weights, bias], y)
    row = (1, len(NAMES))
    shape = writer.constant("shape", np.int32(row))
    x = writer.operator(reshape, schema.ReshapeOptionsT(), [x, shape], writer.tensor("logits", row, scale, zero_point))
    scores = writer.operator(softmax, schema.SoftmaxOptionsT(beta=1), [x], writer.tensor("scores", row, 1 / 256, -128))
    return writer.finish(image, scores)


def accuracy(model, pixels, digits):
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    right = 0
    for picture, digit in zip(pixels, digits, strict=True):
        interpreter.set_tensor(source["index"], np.int8(picture[None] - 128))
        interpreter.invoke()
        right += interpreter.get_tensor(result["index"]).argmax() == digit
    return right / len(digits)


def main():
    data = load_digits()
    pixels = np.rint(255 - data.images[..., None] * 255 / 16)
    training, held_out, training_digits, held_out_digits = train_test_split(pixels, data.target, random_state=0)
    model = quantize(train(training, training_digits), training)
    (FOLDER / "digits.tflite").write_bytes(model)
    (FOLDER / "labels.txt").write_text("".join(f"{name}\n" for name in NAMES))
    Image.fromarray(np.uint8(held_out[held_out_digits == 7][0, ..., 0])).save(FOLDER / "seven.png")
    print(f"{len(model)} bytes, {accuracy(model, held_out, held_out_digits):.1%} right on {len(held_out)} held out")


if __name__ == "__main__":
    main()

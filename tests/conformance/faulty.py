"""Backends with one deliberate fault each. Apart from it they compute with `cpu`."""

import os
import signal
import time

import numpy as np
from numpy.lib.stride_tricks import as_strided

import neurun
from neurun import Graph, Padding, ops, placeholder, quantized
from neurun.errors import Unsupported
from neurun.plugin import Backend, Declined, Memory


def on_cpu(op, node, arrays, elements=None):
    elements = elements or [value.element for value in node.inputs]
    inputs = [placeholder(None, array.shape, element) for array, element in zip(arrays, elements, strict=True)]
    return neurun.Session(Graph(inputs, op(*inputs)), ["cpu"], optimize=False).run(arrays)["output_0"]


class Honest(Backend):
    """`symptom` is a pattern for what the suite should say of the fault."""

    name = "faulty"
    accepts = ops.Conv2D
    symptom = r"elements differ; the worst is at \[[\d, ]+\]: got \S+, wanted \S+"

    def claim(self, node):
        if not isinstance(node.op, self.accepts):
            return Declined("not this one")

        def stage(buffers):
            inputs, output = [buffers[value] for value in node.inputs], buffers[node.outputs[0]]
            return lambda: self.step(node, inputs, output)

        return stage

    def step(self, node, inputs, output):
        output[...] = self.compute(node.op, node, *inputs)

    def compute(self, op, node, *arrays):
        return on_cpu(op, node, arrays)


class SwapsPadding(Honest):
    def compute(self, op, node, *arrays):
        left, right, top, bottom = op.padding.value
        return on_cpu(op.replace(padding=Padding.explicit(right, left, bottom, top)), node, arrays)


class PadsTransposeConvFromTheInput(Honest):
    accepts = ops.TransposeConv

    def compute(self, op, node, x, weights, *bias):
        same, span = Padding.same(), op.span(*(value.type for value in node.inputs))
        if op.padding.value == same.resolve(op.output_size, span, op.stride):
            op = op.replace(padding=Padding.explicit(*same.resolve(x.shape[1:3], span, op.stride)))
        return on_cpu(op, node, (x, weights, *bias))


class DropsActivation(Honest):
    def compute(self, op, node, *arrays):
        return on_cpu(op.replace(clamp=None), node, arrays)


class IgnoresZeroPoint(Honest):
    def compute(self, op, node, *arrays):
        x, *others = (value.element for value in node.inputs)
        return on_cpu(op, node, arrays, [quantized(x.dtype, x.scale) if x.quantization else x, *others])


class UsesTheFirstChannelsScale(Honest):
    accepts = ops.DepthwiseConv2D

    def compute(self, op, node, *arrays):
        x, w, *bias = (value.element for value in node.inputs)
        if w.quantization:
            w = quantized(w.dtype, w.quantization.scales[0], w.quantization.zero_points[0])
        return on_cpu(op, node, arrays, [x, w, *bias])


class SkipsTailChannels(Honest):
    def step(self, node, inputs, output):
        whole = output.shape[3] // 16 * 16 or None
        output[..., :whole] = self.compute(node.op, node, *inputs)[..., :whole]


class RepeatsTheFirstImage(Honest):
    def compute(self, op, node, x, *others):
        return on_cpu(op, node, (x[:1], *others))


class PadsMaxPoolWithZeros(Honest):
    accepts = ops.MaxPool2D

    def compute(self, op, node, x):
        if not x.size:
            return on_cpu(op, node, [x])
        left, right, top, bottom = op.padding.value
        padded = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)))
        return on_cpu(op.replace(padding=Padding.valid()), node, [padded])


class CountsPaddingInAverages(PadsMaxPoolWithZeros):
    accepts = ops.AvgPool2D


class LosesNaN(Honest):
    accepts = ops.MaxPool2D

    def compute(self, op, node, x):
        return on_cpu(op, node, [np.where(np.isnan(x), -np.inf, x) if x.dtype.kind == "f" else x])


class ComputesInHalfPrecision(Honest):
    accepts = ops.FullyConnected

    def compute(self, op, node, x, *others):
        return on_cpu(op, node, (x.astype("float16").astype(x.dtype) if x.dtype == "float32" else x, *others))


class BreaksTiesBackwards(Honest):
    accepts = ops.ArgReduce

    def compute(self, op, node, x):
        return x.shape[op.axis] - 1 - on_cpu(op, node, [np.flip(x, op.axis)])


class ClampsIndices(Honest):
    accepts = ops.Gather
    symptom = "should have raised IndexOutOfRange"

    def compute(self, op, node, x, indices):
        return on_cpu(op, node, [x, indices if op.wrap else indices.clip(0, x.shape[op.axis] - 1)])


class OverwritesInput(Honest):
    symptom = "overwrote its input 0"

    def step(self, node, inputs, output):
        super().step(node, inputs, output)
        inputs[0][...] = 0


class AddsToOutput(Honest):
    def step(self, node, inputs, output):
        output += self.compute(node.op, node, *inputs)


class KeepsFedWeights(Honest):
    def compute(self, op, node, x, weights, *bias):
        return on_cpu(op, node, (x, vars(self).setdefault("packed", weights.copy()), *bias))


class PacksConstantsInPlace(Honest):
    """Before `cpu` has seen them, so that the two agree."""

    accepts = ops.MatMul
    symptom = "changed the model's constant"

    def claim(self, node):
        if node.inputs[-1].data is not None and isinstance(node.op, self.accepts):
            node.inputs[-1].data[...] = np.flip(node.inputs[-1].data).copy()
        return super().claim(node)


class Wobbles(Honest):
    """By far less than the tolerance."""

    symptom = "changed on a second run"
    runs = 0

    def compute(self, op, node, *arrays):
        self.runs += 1
        return on_cpu(op, node, arrays) * (1 + self.runs % 2 * 2e-7)


class FailsOnEmptyTensors(Honest):
    symptom = "ZeroDivisionError"

    def step(self, node, inputs, output):
        super().step(node, inputs, output)
        return output.size // len(output)


class ClaimsThenRefuses(Honest):
    symptom = "Unsupported.*after all"

    def step(self, node, inputs, output):
        raise Unsupported("not after all")


class FusesAwayAnOutput(Honest):
    """Applies a Clamp in the convolution's own buffer."""

    accepts = (ops.Conv2D, ops.Clamp)

    def fuse(self, partition):
        if len(partition.nodes) == 1:
            return None

        def stage(buffers):
            def step():
                held = {value: buffers[value] for value in partition.inputs}
                for node in partition.nodes:
                    result = on_cpu(node.op, node, [held.get(value, value.data) for value in node.inputs])
                    held[node.outputs[0]] = result
                    if isinstance(node.op, ops.Clamp):
                        held[node.inputs[0]] = result
                for value in partition.outputs:
                    buffers[value][...] = held[value]

            return step

        return stage


class OwnMemory(Memory):
    def allocate(self, type):
        return np.empty(type.shape, type.dtype)

    def upload(self, array, buffer):
        buffer[...] = array

    def download(self, buffer, array):
        array[...] = buffer


class OverwritesInputInItsOwnMemory(OverwritesInput):
    memory = OwnMemory()


def one_past_the_end(array):
    return as_strided(array.reshape(-1), (array.size + 1,))[-1:]


class WritesPastTheEnd(Honest):
    symptom = "signal 11.*guard pages"

    def step(self, node, inputs, output):
        super().step(node, inputs, output)
        one_past_the_end(output)[...] = 0


class ReadsPastTheEnd(WritesPastTheEnd):
    def step(self, node, inputs, output):
        one_past_the_end(inputs[0]).copy()
        Honest.step(self, node, inputs, output)


class ReadsBeforeTheStart(WritesPastTheEnd):
    def step(self, node, inputs, output):
        one_past_the_end(inputs[0].reshape(-1)[::-1]).copy()
        Honest.step(self, node, inputs, output)


class DirectStepWritesPastTheEnd(WritesPastTheEnd):
    """Right in the core's buffers, and wrong only in the caller's arrays."""

    def fuse(self, partition):
        (node,) = partition.nodes

        def compute(arrays):
            held = dict(zip(partition.inputs, arrays, strict=False))
            arrays[-1][...] = on_cpu(node.op, node, [held.get(value, value.data) for value in node.inputs])

        class Step:
            def __init__(self, buffers):
                self.arrays = [buffers[value] for value in (*partition.inputs, *partition.outputs)]

            def __call__(self):
                compute(self.arrays)

            def run_on(self, arrays):
                compute(arrays)
                one_past_the_end(arrays[-1])[...] = 0

        return Step


class Segfaults(Honest):
    """On uint8 alone."""

    symptom = "signal 11"

    def step(self, node, inputs, output):
        if output.dtype == "uint8":
            os.kill(os.getpid(), signal.SIGSEGV)
        super().step(node, inputs, output)


class Exits(Honest):
    symptom = "exited with status 0"

    def step(self, node, inputs, output):
        os._exit(0)


class Hangs(Honest):
    """On uint8 alone."""

    def step(self, node, inputs, output):
        if output.dtype == "uint8":
            time.sleep(3600)
        super().step(node, inputs, output)


class OneStepOff(Honest):
    def compute(self, op, node, *arrays):
        result = on_cpu(op, node, arrays)
        return result ^ 1 if node.outputs[0].quantization else result


class Chatters(Honest):
    def claim(self, node):
        print("claiming", node)
        return super().claim(node)


class DeclinesEverything(Honest):
    accepts = ()


class CannotStart(Honest):
    def __init__(self, options, threads):
        raise OSError("no such device")


WRONG = [
    SwapsPadding, PadsTransposeConvFromTheInput, DropsActivation, IgnoresZeroPoint, UsesTheFirstChannelsScale,
    SkipsTailChannels, RepeatsTheFirstImage, PadsMaxPoolWithZeros, CountsPaddingInAverages, LosesNaN,
    ComputesInHalfPrecision, BreaksTiesBackwards, ClampsIndices, OverwritesInput, AddsToOutput, KeepsFedWeights,
    PacksConstantsInPlace,
    Wobbles, FailsOnEmptyTensors, ClaimsThenRefuses, FusesAwayAnOutput, OverwritesInputInItsOwnMemory,
]  # fmt: skip
CRASHING = [WritesPastTheEnd, ReadsPastTheEnd, ReadsBeforeTheStart, DirectStepWritesPastTheEnd, Segfaults, Exits]
